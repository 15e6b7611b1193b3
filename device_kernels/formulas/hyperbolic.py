"""Hyperbolic functions and their inverses."""

from math import nan

from opconform.device_kernels.formulas.exponential import exp_limit, exponential, log1p
from opconform.device_kernels.formulas.floats import LN2, at_most
from opconform.device_kernels.formulas.trace import Value, copysign, fma, rarely, sqrt, where

_FAR = 20  # beside e^20, e^-20 is lost even in float64
_HUGE = 2.0**30  # and so is 1 beside the square of this


def _half_exp(x: Value) -> Value:
    """e^|x| / 2, which is finite a little further than e^|x|."""
    return exponential(at_most(abs(x), exp_limit(x))).value(-1)


def sinh(x: Value) -> Value:
    excess = exponential(abs(x)).minus_one()
    return copysign(rarely(abs(x) > _FAR, _half_exp(x), 0.5 * (excess + excess / (excess + 1))), x)


def cosh(x: Value) -> Value:
    half = _half_exp(x)
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    excess = exponential(2 * at_most(abs(x), _FAR)).minus_one()
    return copysign(excess / (excess + 2), x)


def _log_of_root_sum(size: Value, excess: Value) -> Value:
    """log(1 + excess), which for a huge size is log(2 size)."""
    return log1p(where(size > _HUGE, size - 1, excess)) + where(size > _HUGE, float(LN2), 0.0)


def asinh(x: Value) -> Value:
    size = abs(x)
    return copysign(_log_of_root_sum(size, fma(size, size / (1 + sqrt(fma(x, x, 1))), size)), x)


def acosh(x: Value) -> Value:
    t = x - 1
    return where(x < 1, nan, _log_of_root_sum(x, t + sqrt(fma(t, t, 2 * t))))


def atanh(x: Value) -> Value:
    size = abs(x)
    ratio = 2 * size / (1 - size)
    return copysign(0.5 * log1p(where(size < 0.5, fma(ratio, size, 2 * size), ratio)), x)
