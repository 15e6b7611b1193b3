"""Whole quotients and exact remainders. No integer division here can trap."""

from math import inf

from opconform.device_kernels.formulas.floats import at_least, exponent, ldexp, mantissa_bits
from opconform.device_kernels.formulas.trace import Value, copysign, floor, fma, iterate, rarely, trunc, where
from opconform.harness.dtypes import float32, float64


def _truncated_quotient(x: Value, y: Value) -> Value:
    """Vector units divide only floats, which is exact while the dividend fits the mantissa."""
    signed, wide = x.dtype.kind == "i", float32 if x.dtype.itemsize <= 2 else float64
    divisor = where((y == 0) | (y == -1) if signed else y == 0, 1, y)
    dividend = x.astype(wide)
    quotient = (dividend / divisor.astype(wide)).astype(x.dtype)
    if x.dtype.itemsize == 8:
        quotient = rarely(abs(dividend) >= 2.0**53, x // divisor, quotient)
    return where(y == -1, -x, quotient) if signed else quotient


def _subtract_multiple(x: Value, y: Value) -> Value:
    """x mod y, for positive operands whose quotient fits the mantissa. The rounded quotient is at most one over."""
    rest = fma(-trunc(x / y), y, x)
    return where(rest < 0, rest + y, rest)


def fmod(x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return x - _truncated_quotient(x, y) * y
    size, divisor, digits = abs(x), abs(y), mantissa_bits(x)
    long = (size / divisor >= 2.0**digits) & (size < inf) & (divisor > 0)
    floor_exponent = exponent(divisor) + (digits - 1)

    def shorten(rest: Value) -> list[Value]:
        return [_subtract_multiple(rest, ldexp(divisor, at_least(exponent(rest) - floor_exponent, 0)))]

    (stepwise,) = iterate(lambda rest: long & (rest >= divisor), shorten, size)
    return copysign(rarely(long, stepwise, where(size < divisor, size, _subtract_multiple(size, divisor))), x)


def _opposes(rest: Value, y: Value) -> Value:
    return (rest < 0) & (y > 0) | (rest > 0) & (y < 0)


def remainder(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    rest = where(_opposes(rest, y), rest + y, rest)
    return copysign(rest, y) if x.dtype.kind == "f" else rest


def floor_divide(x: Value, y: Value) -> Value:
    """The floor of the exact quotient, as in Python; with an infinite operand, the floor of x / y."""
    if x.dtype.kind == "f":
        quotient = floor(x / y)
        rest = fma(-quotient, y, x)
    else:
        quotient, rest = _truncated_quotient(x, y), fmod(x, y)
    return where(_opposes(rest, y), quotient - 1, quotient)
