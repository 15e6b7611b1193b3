"""The suites of the ops that sum pass every correct algorithm, and fail each planted fault."""

from importlib import import_module

import numpy as np
import pytest
from summing_kernels import CORRECT, OnePass, Parallel, Serial, reducing

import opconform
from opconform.harness.call import Call
from opconform.harness.checks import Examiner
from opconform.harness.derive import plan_cases
from opconform.harness.dtypes import as_dtype
from opconform.harness.expectation import Expectation
from opconform.harness.fills import step
from opconform.harness.settings import Settings

NORMS = "layer_norm group_norm batch_norm"
SOFTMAXES = "softmax log_softmax logsumexp softmax_cross_entropy"
SUMS = f"sum mean var std vector_norm squared_l2_norm rms_norm matmul vecdot attention {NORMS} {SOFTMAXES}"


def failures(place, name, dtype, level="standard", checks=("output", "attrs", "broadcast"), **settings):
    op, dtype = opconform.get_op(name), as_dtype(dtype)
    suite = getattr(import_module(f"opconform.suites.{op.family}"), f"Test{name.title().replace('_', '')}")
    examiner = Examiner(op, dtype, opconform.get_place(place), Settings(**settings))
    cases = [case for case in plan_cases(suite.cases, op, dtype, level) if case.check in checks]
    for result in map(examiner.examine, filter(examiner.applies, cases)):
        assert result.cases
        yield from result.failures


def first_failure(*args, **kwargs):
    return next(failures(*args, **kwargs), None)


@pytest.mark.parametrize("name", Serial().place().kernels)
def test_correct_algorithms_pass(name):
    dtypes = [each for each in opconform.get_op(name).dtypes if each in opconform.INEXACT]
    for turn, algorithm in enumerate(CORRECT):
        level = "standard" if turn == len(name) % 3 else "quick"
        assert first_failure(algorithm().place(), name, dtypes[turn % len(dtypes)], level, seed=turn) is None


class LosesLastTerm(Serial):
    def total(self, rows):
        return super().total(rows[..., :-1] if rows.shape[-1] > 65536 else rows)

    def average(self, rows):
        return self.total(rows) / rows.shape[-1]


class DoublesFirstTerm(Serial):
    def total(self, rows):
        return super().total(rows) + (rows[..., 0] if rows.shape[-1] > 1024 else 0)


class LosesCarry(Serial):
    def scan(self, ufunc, rows):
        return np.concatenate([Serial.scan(self, ufunc, part) for part in np.split(rows, [65536], axis=-1)], -1)


class LosesLastFactor(Serial):
    def fold(self, ufunc, rows):
        return super().fold(ufunc, rows[..., :-1] if rows.shape[-1] > 65536 else rows)


class NarrowAccumulator(Parallel):
    def total(self, rows):
        return super().total(rows.astype(np.float16 if rows.dtype == np.float32 else np.float32)).astype(rows.dtype)


class NarrowWhenLong(Serial):
    def total(self, rows):
        return NarrowAccumulator().total(rows) if rows.shape[-1] > 4096 else super().total(rows)


class ThroughDouble(Serial):
    def fold(self, ufunc, rows):
        return super().fold(ufunc, rows.astype(np.float64)).astype(rows.dtype)


class TotalRoundedToHalf(Serial):
    def total(self, rows):
        return super().total(rows).astype(np.float16).astype(rows.dtype)


class NaiveVariance(Serial):
    def moments(self, rows):
        mean = self.average(rows)
        return mean, np.maximum(self.total(rows * rows) - rows.shape[-1] * mean * mean, 0)


class UnbiasedVariance(Serial):
    def moments(self, rows):
        mean, squares = super().moments(rows)
        return mean, squares * rows.shape[-1] / max(rows.shape[-1] - 1, 1)


class Unshifted(Serial):
    def largest(self, rows):
        return np.zeros(rows.shape[:-1], rows.dtype)


class FiniteStart(Serial):
    def largest(self, rows):
        return rows.max(-1, initial=-1e30)


class DropsNanInTheBody(Serial):
    def largest(self, rows):
        return np.fmax.reduce(rows, -1) if rows.shape[-1] >= 4096 else super().largest(rows)


class ClampedLogits(Serial):
    def log_softmax(self, x, *, axis):
        return np.maximum(super().log_softmax(x, axis=axis), -64)


class RoughExponential(Serial):
    def softmax(self, x, *, axis):
        return step(super().softmax(x, axis=axis), 30)


class OnlineWithoutGuard(OnePass):
    def exponentials(self, rows):
        shift, total = super().exponentials(rows)
        return shift, np.where(
            rows[..., :16].max(-1, initial=-np.inf) == -np.inf, np.nan, total
        ) if rows.size else total


class SingleAttributes(Serial):
    def constant(self, value, like):
        return like.dtype.type(np.float32(value))


class EpsilonOutsideRoot(Serial):
    def normalized(self, rows, mean, variance, epsilon):
        return (rows - mean) / (np.sqrt(variance) + epsilon)


class FixedEpsilon(Serial):
    def normalized(self, rows, mean, variance, epsilon):
        return super().normalized(rows, mean, variance, 1e-5)


class Tf32(Serial):
    def dot(self, x, y):
        if x.dtype != np.float32:
            return super().dot(x, y)
        return super().dot(*((each.copy().view(np.int32) & -(2**13)).view(np.float32) for each in (x, y)))


class SkipsZeros(Serial):
    def dot(self, x, y):
        return self.total(np.where(y == 0, 0, x * y))


class FinitePenalty(Serial):
    def hidden(self, scores, kept):
        return scores + np.where(kept, 0, -1e9).astype(scores.dtype)


class LastOfTies(Serial):
    argmax = reducing(lambda self, rows: rows.shape[-1] - 1 - rows[..., ::-1].argmax(-1))


class LaterBlockWinsTies(Serial):
    argmax = reducing(lambda self, rows: (LastOfTies if rows.shape[-1] > 65536 else Serial)().argmax(rows, **_LAST))


class AnyBySum(Serial):
    any = reducing(lambda self, rows: rows.sum(-1) != 0)


class LogOfOnePlus(Serial):
    def sigmoid_cross_entropy(self, logits, labels):
        return np.maximum(logits, 0) - logits * labels + np.log(1 + np.exp(-np.abs(logits)))


_LAST = {"axis": -1, "keepdims": False}
FAULTS = [
    (LosesLastTerm, "float32", SUMS),
    (LosesLastTerm, "bfloat16", "sum mean matmul"),
    (DoublesFirstTerm, "float32", SUMS),
    (LosesCarry, "float32", "cumulative_sum cumulative_prod"),
    (LosesLastFactor, "float16", "prod"),
    (NarrowAccumulator, "float16", SUMS),
    (NarrowWhenLong, "float64", SUMS),
    (ThroughDouble, "int64", "sum prod matmul add_n"),
    (TotalRoundedToHalf, "float16", f"mean var std rms_norm {NORMS} {SOFTMAXES}"),
    (NaiveVariance, "float32", f"var std {NORMS}"),
    (NaiveVariance, "float64", f"var {NORMS}"),
    (UnbiasedVariance, "bfloat16", NORMS),
    (Unshifted, "float16", f"attention {SOFTMAXES}"),
    (FiniteStart, "float32", f"max attention {SOFTMAXES}"),
    (DropsNanInTheBody, "float32", "max"),
    (ClampedLogits, "float32", "log_softmax softmax_cross_entropy"),
    (RoughExponential, "float32", "softmax"),
    (OnlineWithoutGuard, "float32", "softmax logsumexp attention"),
    (SingleAttributes, "float64", f"var vector_norm rms_norm attention huber_loss sgd momentum adam adamw {NORMS}"),
    (EpsilonOutsideRoot, "float16", f"rms_norm {NORMS}"),
    (FixedEpsilon, "float32", f"rms_norm {NORMS}"),
    (Tf32, "float32", "matmul vecdot attention"),
    (SkipsZeros, "float32", "matmul vecdot"),
    (FinitePenalty, "float32", "attention"),
    (LastOfTies, "int8", "argmax"),
    (LaterBlockWinsTies, "float32", "argmax"),
    (AnyBySum, "float32", "any"),
    (LogOfOnePlus, "float32", "sigmoid_cross_entropy"),
]


@pytest.mark.parametrize(("fault", "dtype", "names"), FAULTS)
def test_planted_faults_fail(fault, dtype, names):
    found = {name: first_failure(fault().place(), name, dtype) for name in names.split()}
    assert [name for name, failure in found.items() if failure is None or failure.kind == "exception"] == []


def test_products_that_underflow_in_float64_may_each_lose_a_subnormal():
    x, y = np.full(8, 5e-324), np.full(8, 0.49)
    call = Call.bind(opconform.get_op("vecdot"), {"x": x, "y": y})
    with np.errstate(all="ignore"):
        assert not Expectation(call).judge((np.array(0.0),)).wrong


@pytest.mark.parametrize("name", ["matmul", "attention"])
def test_the_fast_profile_allows_tf32(name):
    assert first_failure(Tf32().place(), name, "float32", profile="fast") is None


@pytest.mark.parametrize(
    ("name", "gradient"),
    [
        ("prod", lambda g, x, total: g * total(x, np.prod) / x),
        ("max", lambda g, x, total: g * (x == total(x, np.max))),
        ("logsumexp", lambda g, x, total: g * np.exp(x - total(x, np.logaddexp.reduce))),
        ("vector_norm", lambda g, x, total: g * x / np.sqrt(total(x * x, np.sum))),
    ],
)
def test_gradients_that_are_wrong_only_at_zeros_ties_or_large_inputs_fail(name, gradient):
    def kernel(g, x, *, axis, **attrs):
        def total(values, reduce):
            return reduce(values, axis=axis, keepdims=True)

        return gradient(g.reshape(total(x, np.sum).shape), x, total).astype(x.dtype)

    place = opconform.Place({name: None}, {name: kernel})
    failed = [failure.case for failure in failures(place, name, "float32", checks=["grad"])]
    assert any(case.endswith(("small_integers", "shifted", "moderate")) for case in failed)
    assert not any(case.endswith("x=7x33/axis=-1/fill=normal") for case in failed)


@pytest.mark.parametrize(
    ("trait", "dtype", "total"),
    [
        ("signed_integer_sum", "uint8", lambda rows: rows.sum(-1, np.int64)),
        ("narrow_integer_sum", "int32", lambda rows: np.clip(rows.sum(-1), -(2**31), 2**31 - 1).astype(np.int32)),
    ],
)
def test_another_integer_sum_needs_its_trait(trait, dtype, total):
    kernel = reducing(lambda _, rows, dtype: total(rows) if dtype is None else rows.sum(-1, dtype))
    kernels = {"sum": lambda x, **attrs: kernel(None, x, **attrs)}
    assert first_failure(opconform.Place(kernels), "sum", dtype).kind == "dtype"
    assert first_failure(opconform.Place(kernels, traits=[trait]), "sum", dtype) is None
