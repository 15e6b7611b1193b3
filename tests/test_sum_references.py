"""The references of the ops that sum, against mpmath, Python's integers and finite differences."""

import math
from importlib import import_module

import mpmath
import numpy as np
import pytest

import opconform
from opconform.harness.call import Call
from opconform.harness.derive import plan_cases
from opconform.harness.differences import finite_differences
from opconform.harness.dtypes import float64
from opconform.harness.expectation import Expectation, evaluate

FAMILIES = ("reduction", "scan", "normalization", "product", "attention", "loss", "optimizer")
OPS = [op for op in opconform.all_ops().values() if op.family in FAMILIES]
exp, log, sqrt = (np.vectorize(each, otypes=[object]) for each in (mpmath.exp, mpmath.log, mpmath.sqrt))


def mean(x, axis):
    return x.sum(axis, keepdims=True) / (x.size // np.size(x.sum(axis)))


def softmax(x, axis=-1):
    return exp(x) / exp(x).sum(axis, keepdims=True)


def standardized(x, axis):
    return (x - mean(x, axis)) / sqrt(mean((x - mean(x, axis)) ** 2, axis) + 1e-5)


def adam(param, grad, moment1, moment2, decay=0):
    rate, beta1, beta2 = map(mpmath.mpf, (0.3, 0.9, 0.999))
    first, second = beta1 * moment1 + (1 - beta1) * grad, beta2 * moment2 + (1 - beta2) * grad**2
    update = first / (1 - beta1**4) / (sqrt(second / (1 - beta2**4)) + 1e-8)
    return param * (1 - rate * decay) - rate * update, first, second


def rope(x, cos, sin):
    turned = (x[..., :2] + 1j * x[..., 2:]) * (cos + 1j * sin)
    return np.concatenate([np.vectorize(part, otypes=[object])(turned) for part in (mpmath.re, mpmath.im)], -1)


MATRIX, IMAGE, HEADS, STEP = (3, 4), (2, 4, 3), (1, 2, 3, 4), {"learning_rate": 0.3, "step": 4}
DEFINITIONS = [
    ("sum", [MATRIX], {"axis": 0}, lambda x: x.sum(0)),
    ("prod", [MATRIX], {"axis": -1}, lambda x: x.prod(-1)),
    ("mean", [IMAGE], {"axis": (0, 2), "keepdims": True}, lambda x: mean(x, (0, 2))),
    ("var", [MATRIX], {"axis": 1, "correction": 1.5}, lambda x: ((x - mean(x, 1)) ** 2).sum(1) / 2.5),
    ("std", [MATRIX], {"axis": 1, "keepdims": True}, lambda x: sqrt(mean(x * x, 1) - mean(x, 1) ** 2)),
    ("logsumexp", [MATRIX], {"axis": 0}, lambda x: log(exp(x).sum(0))),
    ("vector_norm", [MATRIX], {"axis": 0}, lambda x: sqrt((x * x).sum(0))),
    ("vector_norm", [MATRIX], {"axis": 0, "ord": -2.5}, lambda x: (x**-2.5).sum(0) ** (1 / mpmath.mpf(-2.5))),
    ("squared_l2_norm", [MATRIX], {}, lambda x: (x * x).sum()),
    ("cumulative_sum", [MATRIX], {"axis": 1}, lambda x: x.cumsum(1)),
    ("cumulative_prod", [(4,)], {"include_initial": True}, lambda x: [math.prod(x[:n]) for n in range(5)]),
    ("diff", [(5,)], {"n": 2}, lambda x: x[2:] - 2 * x[1:-1] + x[:-2]),
    ("softmax", [MATRIX], {"axis": 0}, lambda x: softmax(x, 0)),
    ("log_softmax", [MATRIX], {}, lambda x: log(softmax(x))),
    ("layer_norm", [IMAGE, (4, 3), (4, 3)], {"axis": 1}, lambda x, w, b: standardized(x, (1, 2)) * w + b),
    ("rms_norm", [MATRIX, (4,)], {}, lambda x, w: x / sqrt(mean(x * x, 1) + 1e-5) * w),
    (
        "group_norm",
        [IMAGE, (4,)],
        {"groups": 2},
        lambda x, w: np.hstack([standardized(x[:, :2], (1, 2)), standardized(x[:, 2:], (1, 2))]) * w[:, None],
    ),
    ("batch_norm", [IMAGE, (3,), (3,)], {"layout": "NHWC"}, lambda x, m, v: (x - m) / sqrt(v + 1e-5)),
    ("batch_norm", [IMAGE, (4,), (4,)], {"training": True}, lambda x, m, v: standardized(x, (0, 2))),
    ("matmul", [IMAGE, (3, 2)], {}, lambda x, y: (x[..., None] * y).sum(-2)),
    ("vecdot", [IMAGE, (4, 1)], {"axis": -2}, lambda x, y: (x * y).sum(1)),
    ("tensordot", [IMAGE, MATRIX], {"axes": ((1, 2), (1, 0))}, lambda x, y: (x * y.T).sum((1, 2))),
    ("attention", [HEADS] * 3 + [(3, 3)], {}, lambda q, k, v, mask: softmax(q @ k.mT / 2 + mask) @ v),
    (
        "attention",
        [(1, 1, 2, 4), (1, 1, 3, 4), (1, 1, 3, 4)],
        {"causal": True, "scale": -0.3},
        lambda q, k, v: softmax(q @ k.mT * -0.3 - np.array([[0, 999, 999], [0, 0, 999]])) @ v,
    ),
    ("rope", [HEADS, (3, 2), (3, 2)], {}, rope),
    ("softmax_cross_entropy", [MATRIX] * 2, {}, lambda x, y: -(y * log(softmax(x))).sum(1)),
    ("sigmoid_cross_entropy", [MATRIX] * 2, {}, lambda x, y: y * log(1 + exp(-x)) + (1 - y) * log(1 + exp(x))),
    ("huber_loss", [MATRIX] * 2, {}, lambda x, y: np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5)),
    ("sgd", [MATRIX] * 2, {"learning_rate": 0.3}, lambda p, g: p - 0.3 * g),
    (
        "momentum",
        [MATRIX] * 3,
        {"learning_rate": 0.3, "nesterov": True},
        lambda p, g, v: (p - 0.3 * (g + 0.9 * (0.9 * v + g)), 0.9 * v + g),
    ),
    ("adam", [MATRIX] * 4, STEP, adam),
    ("adamw", [MATRIX] * 4, STEP, lambda *state: adam(*state, decay=0.01)),
]


def exactly(array):
    return np.vectorize(lambda value: mpmath.fdiv(*value.as_integer_ratio()), otypes=[object])(array.astype(object))


@pytest.mark.parametrize(("name", "shapes", "attrs", "definition"), DEFINITIONS)
@mpmath.workdps(50)
def test_a_float64_reference_has_digits_to_spare(name, shapes, attrs, definition):
    op, rng = opconform.get_op(name), np.random.default_rng(0)
    operands = [rng.uniform(0.1, 3, shape) for shape in shapes]
    wants = Expectation(Call.bind(op, dict(zip(op.parameters, operands, strict=False)) | attrs)).wants
    truths = definition(*map(exactly, operands))
    for want, truth in zip(wants, truths if isinstance(truths, tuple) else (truths,), strict=True):
        assert want.shape == np.shape(truth)
        assert np.max(abs(exactly(want) - truth)) < 2.0**-60 * np.max(np.abs(truth))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("sum", sum),
        ("prod", math.prod),
        ("max", max),
        ("argmin", lambda x: x.index(min(x))),
        ("cumulative_sum", lambda x: [sum(x[: n + 1]) for n in range(len(x))]),
        ("matmul", lambda x: sum(value * value for value in x)),
    ],
)
def test_integers_are_exact_and_wrap(name, definition, dtype):
    op, limits = opconform.get_op(name), np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, 9, dtype) | 1
    (got,) = evaluate(Call.bind(op, dict.fromkeys(op.data_operands, x)))
    assert not np.any((got.astype(object) - np.array(definition(x.tolist()), object)) % 2 ** (8 * got.itemsize))


def test_class_indices_pick_a_log_weight_or_are_ignored():
    logits, labels = np.log([[1.0, 3.0], [1.0, 1.0], [2.0, 6.0]]), np.array([1, -100, 0])
    (got,) = evaluate(Call.bind(opconform.get_op("softmax_cross_entropy"), {"logits": logits, "labels": labels}))
    assert got.tolist() == pytest.approx([math.log(4 / 3), 0, math.log(4)], rel=1e-15)


def cases_of(op):
    suite = getattr(import_module(f"opconform.suites.{op.family}"), f"Test{op.name.title().replace('_', '')}")
    return plan_cases(suite.cases, op, float64)


@pytest.mark.parametrize("op", [op for op in OPS if op.gradient], ids=repr)
@np.errstate(all="ignore")
def test_gradients_match_finite_differences(op):
    tame = ("normal", "near_one", "mild", "small_integers")
    small = [case for case in cases_of(op) if case.check == "grad" and not case.base and case.size <= 216]
    chosen = [case for case in small if case.fill.__name__ in tame and "squarable" not in case.id]
    assert chosen
    for case in chosen:
        expectation = Expectation(case.build(op, float64, 0))
        for want, (estimate, error) in zip(expectation.wants, finite_differences(expectation.wide), strict=True):
            assert np.all(np.abs(want - estimate) <= 1.001 * error + 1e-7 * (1 + np.abs(want).max(initial=0))), case.id


@pytest.mark.parametrize(
    ("name", "shapes", "attrs", "cause"),
    [
        ("sum", [(2, 3)], {"axis": (1, -1)}, "names an axis twice"),
        ("sum", [(2,)], {"dtype": "bool"}, "dtype=bool"),
        ("max", [(2, 0)], {"axis": 1}, "no element"),
        ("vector_norm", [(2,)], {"ord": math.nan}, "ord=nan"),
        ("cumulative_sum", [(2, 3)], {}, "axis=None"),
        ("diff", [(3,)], {"n": -1}, "n=-1"),
        ("layer_norm", [(2, 3), (2,)], {}, r"weight has shape \[2\]"),
        ("rms_norm", [(2, 3)], {"epsilon": -1.0}, "epsilon=-1.0"),
        ("group_norm", [(2, 6)], {"groups": 4}, "groups=4"),
        ("matmul", [(2, 3), (4, 2)], {}, r"\[3\] and \[4\] differ"),
        ("tensordot", [(2,), (2,)], {}, "axes=2"),
        ("attention", [(2, 3)] * 3, {}, "query has shape"),
        ("rope", [(1, 1, 2, 3), (2, 1), (2, 1)], {}, "must be even"),
        ("huber_loss", [(2,)] * 2, {"delta": 0.0}, "delta=0.0"),
        ("adam", [(2,)] * 4, STEP | {"step": 0}, "step=0"),
        ("adam", [(2,)] * 4, STEP | {"beta2": 1.0}, "beta2=1.0"),
    ],
)
def test_invalid_arguments_are_named(name, shapes, attrs, cause):
    op = opconform.get_op(name)
    with pytest.raises((TypeError, ValueError), match=cause):
        Call.bind(op, dict(zip(op.parameters, map(np.ones, shapes), strict=False)) | attrs).specs()
