"""Activation functions and their slopes. At an infinity each gives its limit."""

from math import inf, pi, sqrt

from opconform.device_kernels.formulas.exponential import exp, expm1, log1p, softplus1
from opconform.device_kernels.formulas.floats import at_least, at_most, clamp
from opconform.device_kernels.formulas.gaussian import bell, normal_cdf
from opconform.device_kernels.formulas.trace import Operand, Value, fma, where

_FAR = 1000  # every gate is 0 or 1 by here, so a factor held to this gives no inf * 0
_LINEAR = 2 * sqrt(2 / pi)
_CUBIC = _LINEAR * 0.044715


def step(x: Value, below: Operand = 0.0, above: Operand = 1.0) -> Value:
    """A slope that changes at 0, where it takes the value below."""
    return where(x != x, x, where(x > 0, above, below))


def relu(x: Value) -> Value:
    return at_least(x, 0)


def relu6(x: Value) -> Value:
    return clamp(x, 0, 6)


def leaky_relu(x: Value, negative_slope: Value) -> Value:
    return where(x > 0, x, at_least(x, where(negative_slope == 0, negative_slope - 1, -inf)) * negative_slope)


def elu(x: Value, alpha: Value) -> Value:
    return where(x > 0, x, alpha * expm1(x))


def elu_slope(x: Value, alpha: Value) -> Value:
    return step(x, alpha * exp(x))


def sigmoids(x: Value) -> tuple[Value, Value]:
    """sigmoid(x) and sigmoid(-x)."""
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small), where(x < 0, 1, small) / (1 + small)


def sigmoid(x: Value) -> Value:
    return sigmoids(x)[0]


def sigmoid_slope(x: Value) -> Value:
    small = exp(-abs(x))
    return small / ((1 + small) * (1 + small))


def silu(x: Value) -> Value:
    return at_least(x, -_FAR) * sigmoid(x)


def _gated_slope(x: Value, argument: Value, argument_slope: Operand) -> Value:
    """The slope of x sigmoid(argument)."""
    gate, complement = sigmoids(argument)
    return gate * fma(x * argument_slope, complement, 1)


def silu_slope(x: Value) -> Value:
    return _gated_slope(clamp(x, -_FAR, _FAR), x, 1)


def gelu(x: Value) -> Value:
    return at_least(x, -_FAR) * normal_cdf(x)


def gelu_slope(x: Value) -> Value:
    return fma(clamp(x, -_FAR, _FAR) * (1 / sqrt(2 * pi)), bell(x, 0.5), normal_cdf(x))


def _cubic(x: Value) -> Value:
    return x * fma(x * x, _CUBIC, _LINEAR)


def tanh_gelu(x: Value) -> Value:
    return at_least(x, -_FAR) * sigmoid(_cubic(x))


def tanh_gelu_slope(x: Value) -> Value:
    x = clamp(x, -_FAR, _FAR)
    return _gated_slope(x, _cubic(x), fma(x * x, 3 * _CUBIC, _LINEAR))


def softplus(x: Value, beta: Value, threshold: Value) -> Value:
    sharpened = beta * x
    smooth = where(sharpened > 0, x, 0) + log1p(exp(-abs(sharpened))) / beta
    return where(sharpened > threshold, x, smooth)


def softplus_slope(x: Value, beta: Value, threshold: Value) -> Value:
    return where(beta * x > threshold, 1, sigmoid(beta * x))


def log_sigmoid(x: Value) -> Value:
    return -softplus1(-x)


def hard_sigmoid(x: Value, slope: Value, offset: Value) -> Value:
    return clamp(fma(x, slope, offset), 0, 1)


def hard_sigmoid_slope(x: Value, slope: Value, offset: Value) -> Value:
    line = fma(x, slope, offset)
    return step(at_most(line, 1 - line), 0, slope)


def hard_swish(x: Value) -> Value:
    return where(x >= 3, x, at_least(x, -3) * (at_least(x + 3, 0) * (1 / 6)))


def hard_swish_slope(x: Value) -> Value:
    return where(x <= -3, 0, where(x >= 3, 1, (x + 1.5) * (1 / 3)))
