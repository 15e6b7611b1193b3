"""Faults of every kind behind `array-api:`, and correct variants beside them."""

import sys
import types

import numpy as np
import pytest

import opconform
from opconform.harness.checks import Examiner
from opconform.harness.derive import plan_cases
from opconform.harness.dtypes import as_dtype
from opconform.harness.runner import generators
from opconform.harness.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def failure_kinds(name, dtype, function, traits=(), **settings):
    module = types.ModuleType(f"namespace{id(function)}")
    vars(module).update({key: value for key, value in vars(np).items() if key != "__name__"} | {name: function})
    module.bfloat16 = opconform.bfloat16.type
    sys.modules[module.__name__] = module
    op, dtype, place = opconform.get_op(name), as_dtype(dtype), opconform.get_place(f"array-api:{module.__name__}")
    place.traits = traits
    __import__(f"opconform.suites.{op.family}")
    generator = next(each for key, each in generators.items() if key.startswith("opconform.") and f":{name}:" in key)
    examiner = Examiner(op, dtype, place, Settings(**settings))
    results = [examiner.examine(case) for case in plan_cases(generator, op, dtype) if examiner.applies(case)]
    assert sum(result.cases for result in results) > 20
    return {failure.kind for result in results for failure in result.failures}


def in_dtype(function, wide):
    return lambda *xs, **kw: np.asarray(function(*(np.asarray(x, wide) for x in xs), **kw)).astype(np.result_type(*xs))


def off_by(function, ulps):
    def kernel(x):
        result = in_dtype(function, np.longdouble)(x)
        moved = opconform.fills.step(result, ulps)
        return np.where((result == 0) | (np.abs(result) == 1), result, moved)

    return kernel


def with_tail(function, tail, past):
    def kernel(*xs):
        result = np.array(function(*xs), order="C")
        if result.size > past and (count := result.size % 16):
            result.reshape(-1)[-count:] = np.asarray(tail(*xs), result.dtype).reshape(-1)[-count:]
        return result

    return kernel


def changes_input(x):
    return np.abs(x, out=x).copy() if x.flags.writeable else np.abs(x)


def keeps_its_buffer(x, buffers={}):  # noqa: B006
    return np.negative(x, out=buffers.setdefault(x.shape, np.empty(x.shape, x.dtype)))


def remembers_by_identity(x, seen={}):  # noqa: B006
    return seen.setdefault(id(x), (x, np.negative(x)))[1].copy()


def flushes(x, y):
    def flush(values):
        return np.where(np.abs(values) < np.finfo(values.dtype).tiny, values * np.float32(0), values)

    return flush(
        np.multiply(*(flush(each) if isinstance(each, np.ndarray) else flush(np.float32(each)) for each in (x, y)))
    )


def serial_sum(order):
    def kernel(x, axis=None, dtype=None, keepdims=False):
        axes = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        shape = np.sum(x, axis, keepdims=keepdims).shape
        rows = np.moveaxis(x.astype(dtype or x.dtype), axes, range(len(axes)))
        rows = rows.reshape(int(np.prod(rows.shape[: len(axes)])), int(np.prod(shape)))
        return np.cumulative_sum(order(rows), axis=0, include_initial=True)[-1].reshape(shape)

    return kernel


def one_pass_variance(x, axis=None, correction=0.0, keepdims=False):
    if correction or not x.size:
        return np.var(x, axis, correction=correction, keepdims=keepdims)
    return np.mean(x * x, axis, keepdims=keepdims) - np.mean(x, axis, keepdims=keepdims) ** 2


def last_argmax(x, axis=None, keepdims=False):
    return (x.size if axis is None else x.shape[axis]) - 1 - np.argmax(np.flip(x, axis), axis, keepdims=keepdims)


FAULTS = {
    "NaN dropped": ("maximum", "float32", np.fmax, "special-value"),
    "wrong zero": ("negative", "float64", lambda x: 0 - x, "signed-zero"),
    "overflow": (
        "hypot",
        "float32",
        lambda x, y: np.sqrt(np.square(x) + np.square(y), dtype=np.result_type(x, y)),
        "special-value",
    ),
    "cancellation": ("log1p", "float64", lambda x: np.log(1 + x), "accuracy"),
    "one-pass variance": ("var", "float32", one_pass_variance, "wrong-value"),
    "range reduction": ("sin", "float32", in_dtype(lambda x: np.sin(np.fmod(x, 2 * np.pi)), np.float64), "wrong-value"),
    "30 ULP": ("exp", "float32", off_by(np.exp, 30), "accuracy"),
    "3 ULP in a half type": ("tanh", "bfloat16", off_by(np.tanh, 3), "accuracy"),
    "through float32": ("sqrt", "float64", in_dtype(np.sqrt, np.float32), "accuracy"),
    "through a float": ("less", "int64", lambda x, y: np.less(np.float64(x), np.float64(y)), "wrong-value"),
    "float32 scalar": (
        "add",
        "float64",
        lambda x, y: x + (float(np.float32(y)) if type(y) is float else y),
        "accuracy",
    ),
    "C's remainder": ("remainder", "int32", np.fmod, "wrong-value"),
    "unsigned as signed": (
        "greater",
        "uint8",
        lambda x, y: np.asarray(x).astype("i1") > np.asarray(y).astype("i1"),
        "wrong-value",
    ),
    "epsilon": ("equal", "float64", lambda x, y: np.isclose(x, y, rtol=3e-16, atol=0), "wrong-value"),
    "finite start": ("max", "float32", lambda x, **kw: np.max(x, initial=-1e30, **kw), "wrong-value"),
    "tail of a long array": ("minimum", "float32", with_tail(np.minimum, np.fmin, 60000), "special-value"),
    "rounding in the tail": ("round", "float32", with_tail(np.round, lambda x: np.floor(x + 0.5), 16), "wrong-value"),
    "strides": ("abs", "int16", lambda x: np.abs(x.ravel("K").reshape(x.shape)), "wrong-value"),
    "broadcasting": (
        "add",
        "int8",
        lambda x, y: x + (np.resize(y, np.shape(x + y)) if np.ndim(y) > 1 else y),
        "wrong-value",
    ),
    "long broadcast": (
        "add",
        "int8",
        lambda x, y: x + (np.resize(y[:128], y.shape) if np.shape(y) == np.shape(x)[1:] != () else y),
        "wrong-value",
    ),
    "one array twice": ("equal", "float32", lambda x, y: np.equal(x, y) | (x is y), "wrong-value"),
    "early underflow": ("exp", "float64", lambda x: np.where(x < -740, 0, np.exp(x)), "accuracy"),
    "0-d": ("floor", "float32", lambda x: np.atleast_1d(np.floor(x)), "shape"),
    "ties": ("argmax", "int32", last_argmax, "wrong-value"),
    "input changed": ("abs", "float32", changes_input, "memory"),
    "buffer reused": ("negative", "float32", keeps_its_buffer, "memory"),
    "stale result": ("negative", "float32", remembers_by_identity, "memory"),
    "aliased output": ("astype", "float32", lambda x, dtype: x.astype(dtype, copy=False), "memory"),
    "dtype": ("isnan", "float32", lambda x: np.isnan(x).astype(np.uint8), "dtype"),
    "invalid accepted": (
        "equal",
        "int8",
        lambda x, y: x == y if np.size(x) != 3 else np.zeros(3, bool),
        "missing-error",
    ),
    "valid refused": ("sign", "int8", lambda x: np.sign(x) + 0 * x.max(), "exception"),
    "undeclared flush": ("multiply", "float32", flushes, "wrong-value"),
}
CORRECT = {
    "1 ULP off": ("exp", "float32", off_by(np.exp, 1)),
    "1 ULP off in float64": ("atan", "float64", off_by(np.arctan, -1)),
    "wider intermediate": ("multiply", "float32", in_dtype(np.multiply, np.float64)),
    "any memory order": ("subtract", "float32", lambda x, y: np.array(x - y, order="F")),
    "either zero": ("maximum", "float32", lambda x, y: np.maximum(y, x)),
    "floor of the rounded quotient": ("floor_divide", "float32", lambda x, y: np.floor(np.divide(x, y))),
    "Python's floor": ("floor_divide", "float16", np.floor_divide),
    "raises on x % 0": ("remainder", "int32", lambda x, y: x % y if np.all(y) else 1 // 0),
    "serial sum": ("sum", "float32", serial_sum(lambda rows: rows)),
    "reversed sum": ("sum", "float32", serial_sum(lambda rows: rows[::-1])),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault):
    *planted, kind = FAULTS[fault]
    assert kind in failure_kinds(*planted)


@pytest.mark.parametrize("variant", CORRECT)
def test_a_correct_variant_passes(variant):
    assert not failure_kinds(*CORRECT[variant])


def test_a_trait_excuses_its_difference_except_under_the_ieee_profile():
    assert not failure_kinds("multiply", "float32", flushes, ["flushes_subnormals"])
    assert failure_kinds("multiply", "float32", flushes, ["flushes_subnormals"], profile="ieee")
    assert failure_kinds("multiply", "float32", flushes, ["flushes_subnormals:add"])


def test_profiles_tighten_and_loosen_the_budgets():
    sqrt, exp = off_by(np.sqrt, 1), off_by(np.exp, 30)
    assert not failure_kinds("sqrt", "float32", sqrt)
    assert failure_kinds("sqrt", "float32", sqrt, profile="ieee") == {"accuracy"}
    assert not failure_kinds("exp", "float32", exp, profile="fast")
