"""The traced formulas against mpmath and Python's own arithmetic, on this CPU and on a plain one."""

import cmath
import itertools
import math
import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest

from opconform.device_kernels.cpu import GRADIENTS, KERNELS
from opconform.device_kernels.cpu.map import map_
from opconform.device_kernels.formulas import halves
from opconform.device_kernels.formulas.trace import Value, where
from opconform.harness.dtypes import COMPLEX, HALF, INT, float32, float64, narrow

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The most ULPs of error, the exact function, and where its operands lie.
ACCURACY = {
    "exp": (1.1, mpmath.exp, (-100, 88)),
    "exp2": (1.1, lambda x: 2**x, (-149, 127)),
    "expm1": (1.6, mpmath.expm1, (-88, 88)),
    "log": (1, mpmath.log, (0, math.inf)),
    "log2": (1.2, lambda x: mpmath.log(x, 2), (0, math.inf)),
    "log10": (1.2, mpmath.log10, (0, math.inf)),
    "log1p": (1.6, mpmath.log1p, (-1, math.inf)),
    "sin": (1.3, mpmath.sin, (-math.inf, math.inf)),
    "cos": (1.3, mpmath.cos, (-math.inf, math.inf)),
    "tan": (3.2, mpmath.tan, (-math.inf, math.inf)),
    "asin": (2.5, mpmath.asin, (-1, 1)),
    "acos": (1.5, mpmath.acos, (-1, 1)),
    "atan": (2.6, mpmath.atan, (-math.inf, math.inf)),
    "sinh": (2.5, mpmath.sinh, (-89.4, 89.4)),
    "cosh": (1.7, mpmath.cosh, (-89.4, 89.4)),
    "tanh": (2.6, mpmath.tanh, (-1000, 1000)),
    "asinh": (2.2, mpmath.asinh, (-math.inf, math.inf)),
    "acosh": (2.3, mpmath.acosh, (1, math.inf)),
    "atanh": (2, mpmath.atanh, (-1, 1)),
    "erf": (1.5, mpmath.erf, (-10, 10)),
    "erfc": (4.5, mpmath.erfc, (-10, 28)),
    "erfinv": (2.5, mpmath.erfinv, (-1, 1)),
}


def any_bits(dtype, count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)


def samples(dtype, low, high, count=60):
    """Every binade, an even spread, and the approach to 1."""
    rng = np.random.default_rng(1)
    even = rng.uniform(max(low, -100), min(high, 100), count), rng.uniform(-3, 3, count)
    near_one = 1 + rng.normal(size=count) * 10 ** rng.uniform(-16, 0, count)
    x = np.concatenate([any_bits(dtype, count), *even, near_one]).astype(dtype)
    return x[(low < x) & (x < high)]


def worst_ulps(got, exact, *operands):
    with mpmath.workprec(160):
        wants = [exact(*map(mpmath.mpf, values)) for values in zip(*(x.tolist() for x in operands), strict=True)]
        spacings = np.spacing(np.abs(np.array(wants, float).astype(got.dtype))).tolist()
        return np.max([float(abs(a - b) / ulp) for a, b, ulp in zip(got.tolist(), wants, spacings, strict=True)])


def assert_same(got, want):
    """Equal, with the sign of zero."""
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
@pytest.mark.parametrize("name", ACCURACY)
def test_accuracy(name, dtype):
    budget, exact, domain = ACCURACY[name]
    x = samples(dtype, *domain)
    assert worst_ulps(KERNELS[name](x), exact, x) <= budget


@pytest.mark.parametrize(
    ("dtype", "x"), [(float32, 16367173 * 2.0**72), (float64, 6381956970095103 * 2.0**797)], ids=["float32", "float64"]
)
def test_the_float_nearest_a_quarter_turn_is_reduced_exactly(dtype, x):
    x = np.array([x], dtype)
    assert abs(KERNELS["cos"](x)[0]) < 1e-8
    assert worst_ulps(KERNELS["cos"](x), mpmath.cos, x) <= 1


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
def test_pow_keeps_its_accuracy_up_to_overflow(dtype):
    x = samples(dtype, 0, math.inf)
    x = x[x != 1]
    y = (np.linspace(-0.99, 0.99, x.size) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    assert worst_ulps(KERNELS["pow"](x, y), mpmath.power, x, y) <= 1.5


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
@pytest.mark.parametrize("name", ["fmod", "remainder", "divide", "nextafter"])
def test_exact_over_the_full_range(name, dtype):
    x, y = any_bits(dtype, 20_000), any_bits(dtype, 20_000, seed=1)
    y[::5] = np.finfo(dtype).smallest_subnormal * np.arange(4000)
    assert_same(KERNELS[name](x, y), getattr(np, name)(x, y))


def test_floor_divide_floors_the_exact_quotient():
    pairs = [(1.0, 0.1), (-1.0, 0.1), (-1e-300, 1e300), (6.0, -3.0), (-0.0, 2.0)]
    assert_same(KERNELS["floor_divide"](*np.transpose(pairs)), np.array([x // y for x, y in pairs]))


@pytest.mark.parametrize("dtype", INT, ids=str)
def test_integer_division_is_pythons_and_never_traps(dtype):
    info = np.iinfo(dtype)
    values = np.concatenate(
        [
            any_bits(dtype, 20) >> np.arange(20, dtype=dtype),
            np.array([info.min, info.max, 0, 1], dtype),
            ~np.zeros(1, dtype),
        ]
    )
    quotients, rests = (KERNELS[name](values[:, None], values).ravel() for name in ("floor_divide", "remainder"))
    for (x, y), *got in zip(itertools.product(values.tolist(), repeat=2), quotients, rests, strict=True):
        assert y == 0 or x // y > info.max or tuple(got) == divmod(x, y)


@pytest.mark.parametrize("dtype", HALF, ids=str)
def test_half_conversions_by_bits(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = every.astype(float32)
    assert_same(map_(lambda x: halves.decode(x.stored), float32, every), wide)
    ties = wide[:-1] / 2 + wide[1:] / 2
    x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), any_bits(float32, 9999)])
    assert_same(map_(lambda x: halves.encode(x, dtype), dtype, x).astype(float32), x.astype(dtype).astype(float32))


@pytest.mark.parametrize("half", HALF, ids=str)
@pytest.mark.parametrize("source", ["int64", "uint64", "int32", "float64"])
def test_a_cast_to_a_half_type_rounds_once(source, half):
    bits = 8 * np.dtype(source).itemsize - 2
    x = np.array([(1 << n) + (1 << n - k) + d for n in range(12, bits) for k in (8, 11) for d in (-1, 0, 1)], source)
    x = x / 2**40 if source == "float64" else x
    assert_same(KERNELS["astype"](x, half).astype(float32), narrow(x, half).astype(float32))


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_complex_infinities_survive_products_and_quotients(dtype):
    infinite = np.array([complex(math.inf, math.inf), complex(math.inf, math.nan), complex(math.nan, -math.inf)], dtype)
    finite, zero = np.array(1j, dtype), np.array(0, dtype)
    for got in KERNELS["multiply"](infinite, finite), KERNELS["divide"](infinite, finite):
        assert np.isinf(got).all()
    assert cmath.isinf(KERNELS["divide"](finite, zero))
    assert (KERNELS["divide"](finite, infinite) == 0).all()


@pytest.mark.parametrize("name", ["relu", "sigmoid", "silu", "hard_swish", "log_sigmoid", "tanh", "erf", "atan"])
def test_a_gradient_has_its_limit_at_the_infinities(name):
    x = np.float32([-np.inf, -3e38, 3e38, np.inf])
    got = GRADIENTS[name](np.ones_like(x), x)
    assert set(got) <= {0, 1}
    assert (got[0], got[3]) == (got[1], got[2])


def test_a_formula_cannot_branch_on_a_traced_value():
    x = Value("leaf", float32)
    with pytest.raises(TypeError, match="use where"):
        max(x, 0)
    assert where(x > 0, x, 0).dtype == float32


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the features are x86's")
@pytest.mark.parametrize("features", ["+sse2", "+avx2,+fma,+f16c"])
def test_older_processors_give_the_same_bits(features):
    script = """
import sys, numpy as np
from opconform.device_kernels.cpu import KERNELS
from opconform.harness.dtypes import BY_NAME
raw = np.random.default_rng(0).integers(0, 256, 8008, np.uint8)
for call in "sin float16,exp bfloat16,round float32,fmod float64,floor_divide int8,multiply complex64".split(","):
    name, dtype = call.split()
    x = raw.view(BY_NAME[dtype])
    out = KERNELS[name](*(x, x[::-1])[: 1 + (name in ("fmod", "floor_divide", "multiply"))])
    sys.stdout.buffer.write(out[out == out].tobytes())
"""
    here, there = (
        subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], env=os.environ | extra)
        for extra in ({}, {"OPCONFORM_CPU_FEATURES": features})
    )
    assert here == there
