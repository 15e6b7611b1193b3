"""The gradient formulas of the elementwise ops: from the cotangent and the arguments, one value for each operand."""

from math import log as ln
from math import pi
from math import sqrt as root

from opconform.device_kernels.formulas import activations
from opconform.device_kernels.formulas.activations import sigmoid, sigmoid_slope, sigmoids, step
from opconform.device_kernels.formulas.arithmetic import sign
from opconform.device_kernels.formulas.exponential import exp, exp2, log
from opconform.device_kernels.formulas.floats import at_most, power_of_two, rough_exponent, signbit
from opconform.device_kernels.formulas.gaussian import bell, erfinv
from opconform.device_kernels.formulas.hyperbolic import cosh, sinh
from opconform.device_kernels.formulas.power import hypot, larger_magnitude, power, rsqrt
from opconform.device_kernels.formulas.trace import Formula, Value, const, floor, fma, sqrt, trunc, where
from opconform.device_kernels.formulas.trigonometric import cos, sin, tan

_GAUSSIAN = 2 / root(pi)


def chain(slope: Formula) -> Formula:
    return lambda g, x, *parameters: g * slope(x, *parameters)


def _passed(g: Value, x: Value) -> Value:
    return g


def _flat(g: Value, x: Value) -> Value:
    return const(0, g.dtype)


def _either(g: Value, first: Value) -> tuple[Value, Value]:
    return where(first, g, 0), where(first, 0, g)


def _shared(g: Value, x: Value, y: Value, x_wins: Value) -> tuple[Value, ...]:
    """A tie splits the cotangent evenly."""
    return tuple(where(x == y, 0.5 * g, share) for share in _either(g, x_wins | (x != x)))


def _divide(g: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return g / y, -g * (x / y / y)


def _pow(g: Value, x: Value, y: Value) -> tuple[Value, Value]:
    lowered = power(x, y - 1)
    lowered = where((y - 1 == y) & (x < 0), -lowered, lowered)  # a huge y is even, so y - 1 was odd before it rounded
    return where(y == 0, 0, g * (y * lowered)), where((x == 0) & (y >= 0), 0, g * (power(x, y) * log(x)))


def _near_one(x: Value, y: Value) -> tuple[Value, Value, Value]:
    """x and y times a power of two that makes their squares safe, and that factor."""
    factor = power_of_two(-rough_exponent(larger_magnitude(x, y)), x)
    return x * factor, y * factor, factor


def _hypot(g: Value, x: Value, y: Value) -> tuple[Value, Value]:
    x, y, _ = _near_one(x, y)
    radius = sqrt(fma(x, x, y * y))
    radius = where(radius == 0, 1, radius)
    return g * (x / radius), g * (y / radius)


def _atan2(g: Value, x: Value, y: Value) -> tuple[Value, Value]:
    x, y, factor = _near_one(x, y)
    square = fma(x, x, y * y)
    return g * (y / square * factor), -g * (x / square * factor)


def _logaddexp(g: Value, x: Value, y: Value) -> tuple[Value, ...]:
    return tuple(g * share for share in sigmoids(where(x == y, 0, x - y)))


def _reciprocal(g: Value, x: Value) -> Value:
    return -(g / x) / x


def _atan(g: Value, x: Value) -> Value:
    return where(abs(x) > 2.0**30, g / x / x, g / fma(x, x, 1))


def _tan_slope(x: Value) -> Value:
    value = tan(x)
    return fma(value, value, 1)


def _erfinv_slope(x: Value) -> Value:
    value = erfinv(x)
    return exp(value * value) * (1 / _GAUSSIAN)


def raised(g: Value, x: Value, low: Value) -> tuple[Value, Value]:
    return _either(g, ~(x < low))


def lowered(g: Value, x: Value, high: Value) -> tuple[Value, Value]:
    return _either(g, ~(x > high))


def clipped(g: Value, x: Value, low: Value, high: Value) -> tuple[Value, Value, Value]:
    kept, to_high = lowered(g, where(x < low, low, x), high)
    return *raised(kept, x, low), to_high


def selected(g: Value, condition: Value) -> tuple[Value, Value]:
    return _either(g, condition)


UNARY: dict[str, Formula] = {
    **dict.fromkeys(("positive", "conj", "real"), _passed),
    **dict.fromkeys(("sign", "ceil", "floor", "round", "trunc"), _flat),
    "negative": lambda g, x: -g,
    "square": lambda g, x: 2 * (g * x),
    "reciprocal": _reciprocal,
    "abs": chain(sign),
    "sqrt": lambda g, x: g / (2 * sqrt(x)),
    "rsqrt": chain(lambda x: -0.5 * rsqrt(x) / x),
    "exp": chain(exp),
    "exp2": chain(lambda x: exp2(x) * ln(2)),
    "expm1": chain(exp),
    "log": lambda g, x: g / x,
    "log1p": lambda g, x: g / (1 + x),
    "log2": lambda g, x: g / x * (1 / ln(2)),
    "log10": lambda g, x: g * (1 / ln(10)) / x,
    "sin": chain(cos),
    "cos": lambda g, x: -g * sin(x),
    "tan": chain(_tan_slope),
    "asin": lambda g, x: g / sqrt(fma(-x, x, 1)),
    "acos": lambda g, x: -g / sqrt(fma(-x, x, 1)),
    "atan": _atan,
    "sinh": chain(cosh),
    "cosh": chain(sinh),
    "tanh": chain(lambda x: 4 * sigmoid_slope(2 * x)),
    "asinh": lambda g, x: g / hypot(x, const(1, x.dtype)),
    "acosh": lambda g, x: g / sqrt(x - 1) / sqrt(x + 1),
    "atanh": lambda g, x: g / fma(-x, x, 1),
    "erf": chain(lambda x: _GAUSSIAN * bell(x)),
    "erfc": chain(lambda x: -_GAUSSIAN * bell(x)),
    "erfinv": chain(_erfinv_slope),
    "relu": chain(step),
    "relu6": chain(lambda x: step(at_most(x, 6 - x))),
    "sigmoid": chain(sigmoid_slope),
    "silu": chain(activations.silu_slope),
    "log_sigmoid": chain(lambda x: sigmoid(-x)),
    "hard_swish": chain(activations.hard_swish_slope),
}

BINARY: dict[str, Formula] = {
    "add": lambda g, x, y: (g, g),
    "subtract": lambda g, x, y: (g, -g),
    "multiply": lambda g, x, y: (g * y, g * x),
    "divide": _divide,
    "remainder": lambda g, x, y: (g, -g * floor(x / y)),
    "fmod": lambda g, x, y: (g, -g * trunc(x / y)),
    "pow": _pow,
    "copysign": lambda g, x, y: (where(signbit(y), -g, g) * sign(x), const(0, g.dtype)),
    "maximum": lambda g, x, y: _shared(g, x, y, x > y),
    "minimum": lambda g, x, y: _shared(g, x, y, x < y),
    "logaddexp": _logaddexp,
    "hypot": _hypot,
    "atan2": _atan2,
}
