"""The references against mpmath and Python integers, and their gradients against finite differences."""

import operator
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from mpmath import mp, mpf

import opconform
from opconform import fills
from opconform.harness.call import Call
from opconform.harness.compare import ulp
from opconform.harness.differences import finite_differences
from opconform.harness.dtypes import FLOAT, INT, complex128, float32, float64, narrow
from opconform.harness.expectation import Expectation, evaluate
from opconform.suites.elementwise_fills import landmarks


def clamp(x, low, high):
    return min(max(x, low), high)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def tail(x):
    return mp.erfc(x) if abs(x) < 200 else mpf(2 * (x < 0))


NAMED = "sqrt exp expm1 log log1p log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot erfinv"
REAL = {name: getattr(mpmath, name) for name in NAMED.split()} | {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "pow": lambda x, y: mp.exp(clamp(y * mp.log(abs(x)), -2e4, 2e4)) * (1 if x > 0 else (-1) ** y),
    "remainder": lambda x, y: x - y * mp.floor(x / y),
    "fmod": lambda x, y: x - y * int(x / y),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "erf": lambda x: mp.erf(x) if abs(x) < 200 else mp.sign(x),
    "erfc": tail,
    "logaddexp": lambda x, y: max(x, y) + mp.log1p(mp.exp(-abs(x - y))),
    "ceil": mp.ceil,
    "floor": mp.floor,
    "round": mp.nint,
    "trunc": int,
    "scale": lambda x: x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: clamp(x, 0, 6),
    "leaky_relu": lambda x: x if x > 0 else x * 0.01,
    "elu": lambda x: x if x > 0 else mp.expm1(x),
    "gelu": lambda x: x * tail(-x / mp.sqrt(2)) / 2,
    "silu": lambda x: x * sigmoid(x),
    "sigmoid": sigmoid,
    "log_sigmoid": lambda x: -mp.log1p(mp.exp(-x)),
    "softplus": lambda x: x if x > 20 else mp.log1p(mp.exp(x)),
    "hard_sigmoid": lambda x: clamp(x * (1 / 6) + 0.5, 0, 1),
    "hard_swish": lambda x: x * clamp(x + 3, 0, 6) / 6,
}
COMPLEX = {name: REAL[name] for name in ("multiply", "divide", "reciprocal", "square", "sqrt", "exp", "log")}
COMPLEX |= {"abs": abs, "sign": mp.sign, "pow": operator.pow, "conj": mp.conj}
COMPARISONS = dict(equal=operator.eq, not_equal=operator.ne, less=operator.lt, less_equal=operator.le)
COMPARISONS |= dict(greater=operator.gt, greater_equal=operator.ge)
INTEGER = {name: REAL[name] for name in ("add", "subtract", "multiply", "square", "relu", "relu6")} | COMPARISONS
INTEGER |= dict(floor_divide=operator.floordiv, remainder=operator.mod, negative=operator.neg, abs=abs, pow=pow)
INTEGER |= dict(
    maximum=max, minimum=min, sign=lambda x: (x > 0) - (x < 0), fmod=lambda x, y: x - y * int(Fraction(x, y))
)
INTEGER |= dict(
    bitwise_and=operator.and_, bitwise_or=operator.or_, bitwise_xor=operator.xor, bitwise_invert=operator.inv
)
INTEGER |= dict(bitwise_left_shift=operator.lshift, bitwise_right_shift=operator.rshift, logical_not=operator.not_)
INTEGER |= dict(logical_and=lambda x, y: bool(x and y), logical_or=lambda x, y: bool(x or y), clip=clamp)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def drawn(name, dtype, fill, size):
    op = opconform.get_op(name)
    operands = {each: opconform.Data((size,)) for each in op.data_operands}
    return opconform.Case("output", operands, fill, id=name).build(op, dtype, seed=0)


def exactly(value):
    if np.iscomplexobj(value):
        return mp.mpc(exactly(value.real), exactly(value.imag))
    numerator, denominator = value.as_integer_ratio()
    return mpf(numerator) / denominator


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
@pytest.mark.parametrize("name", REAL)
def test_a_real_reference_uses_little_of_its_ops_bound(name, dtype):
    """It is within a twentieth of an ULP or of the op's slack; or, with nothing wider, it is correctly rounded."""
    compared = 0
    for fill in (fills.wide, fills.moderate, landmarks):
        expectation = Expectation(drawn(name, dtype, fill, 40))
        want, slack = expectation.wants[0], expectation.allowed[0].slack
        limits = (
            0.5 * ulp(want, dtype)
            if want.dtype == dtype
            else 0.05 * (ulp(want, dtype).astype(want.dtype) + (0 if slack is None else slack))
        )
        operands = [array for _, array in expectation.call.arrays()]
        for index in np.flatnonzero((np.abs(want) <= np.finfo(dtype).max) & np.all(operands, axis=0)):
            with mp.workprec(2400 if name in ("remainder", "fmod") else 200):
                truth = REAL[name](*(exactly(array[index]) for array in operands))
                limit = max(exactly(limits[index]), mpf(2) ** -1075)
                assert abs(exactly(want[index]) - truth) <= limit, [array[index] for array in operands]
            compared += 1
    assert compared > 10


@pytest.mark.parametrize("name", COMPLEX)
def test_a_complex_reference_is_good_to_a_tenth_of_a_roundoff(name):
    for fill in (fills.normal, fills.normal if name in ("exp", "pow") else fills.wide):
        call = drawn(name, complex128, fill, 30)
        for index, want in enumerate(Expectation(call).wants[0]):
            with mp.workprec(200):
                truth = COMPLEX[name](*(exactly(array[index]) for _, array in call.arrays()))
                assert abs(exactly(want) - truth) <= abs(truth) * 2.0**-53 / 10


@pytest.mark.parametrize("name", INTEGER)
def test_an_integer_reference_is_pythons_result_wrapped(name):
    for dtype in INT:
        for fill in (fills.specials, fills.wide, fills.small_integers):
            call = drawn(name, dtype, fill, 150)
            (result,) = evaluate(call)
            for got, *operands in zip(result.tolist(), *(array.tolist() for _, array in call.arrays()), strict=True):
                assert (got - INTEGER[name](*operands)) % 2 ** (8 * dtype.itemsize) == 0, (dtype, operands)


@pytest.mark.parametrize("target", FLOAT[:3], ids=str)
@pytest.mark.parametrize("source", [np.int64, np.float64, np.longdouble])
def test_narrowing_rounds_once(source, target):
    """Just beside a tie, where a first rounding to float32 would land on it."""
    top = 14 if target == np.float16 else 50
    below = narrow(np.random.default_rng(0).uniform(2.0 ** (top - 1), 2.0**top, 200), target)
    above = fills.step(below, 1)
    tie = ((below.astype(float) + above.astype(float)) / 2).astype(source)
    nudge = 1 if source == np.int64 else np.spacing(tie)
    assert (narrow(tie + nudge, target) == above).all() and (narrow(tie - nudge, target) == below).all()


@pytest.mark.parametrize("name", [op.name for op in opconform.all_ops().values() if op.is_elementwise and op.gradient])
def test_an_analytic_gradient_matches_finite_differences(name):
    op = opconform.get_op(name)
    arguments = {each.name: opconform.Data((24,), None if each.role == "data" else bool) for each in op.operands}
    case = opconform.Case("grad", arguments | ({"dtype": "float64"} if name == "astype" else {}), id=name)
    call = case.build(op, float64, seed=0)
    compared = 0
    for analytic, (numeric, error) in zip(
        Expectation(call).wants, finite_differences(Expectation(call).wide), strict=True
    ):
        defined = np.isfinite(evaluate(Call(op, call.arguments))[0]) & np.isfinite(numeric)
        assert (np.abs(analytic - numeric) <= error + 1e-12)[defined].all()
        compared += np.count_nonzero(defined & (error < 1e-6))
    assert compared > 2


@pytest.mark.parametrize(
    ("name", "operands", "want"),
    [
        ("pow", (-np.inf, 0.5), np.inf),
        ("pow", (np.nan, 0.0), 1.0),
        ("pow", (-0.0, -3.0), -np.inf),
        ("remainder", (-6.0, 3.0), 0.0),
        ("remainder", (6.0, -3.0), -0.0),
        ("remainder", (-1.0, np.inf), np.inf),
        ("nextafter", (0.0, -0.0), -0.0),
        ("hypot", (np.nan, -np.inf), np.inf),
        ("logaddexp", (-np.inf, -np.inf), -np.inf),
        ("rsqrt", (-0.0,), -np.inf),
        ("erf", (-0.0,), -0.0),
        ("erfinv", (-1.0,), -np.inf),
        ("erfc", (-np.inf,), 2.0),
        ("gelu", (np.inf,), np.inf),
        ("gelu", (-np.inf,), 0.0),
        ("silu", (-np.inf,), 0.0),
        ("round", (-0.5,), -0.0),
        ("relu", (np.nan,), np.nan),
    ],
)
def test_special_values(name, operands, want):
    op = opconform.get_op(name)
    for dtype in FLOAT:
        (got,) = evaluate(Call.bind(op, dict(zip("xy", (np.array(x, dtype) for x in operands), strict=False))))
        assert repr(float(got)) == repr(want)
