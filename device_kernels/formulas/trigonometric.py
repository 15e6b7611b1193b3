"""Circular functions and their inverses."""

from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from math import inf, pi
from typing import NamedTuple

import numpy as np

from opconform.device_kernels.formulas.coefficients import ASIN, ATAN, COS, SIN, TWO_OVER_PI
from opconform.device_kernels.formulas.floats import (
    PI,
    at_least,
    bias,
    exact_product,
    exact_sum,
    mantissa_bits,
    nearest_integer,
    ordered,
    polynomial,
    signbit,
    split,
)
from opconform.device_kernels.formulas.trace import Value, const, copysign, fma, lookup, rarely, sqrt, where
from opconform.harness.dtypes import float32, float64, int64

_UINT64 = np.dtype(np.uint64)
_LIMB = 0xFFFF_FFFF
_WINDOWS = [high << 32 | low for high, low in pairwise((0, 0, *TWO_OVER_PI))]


class _Angle(NamedTuple):
    """`quadrant` quarter turns, plus r + tail, which is within an eighth of a turn."""

    quadrant: Value
    r: Value
    tail: Value

    def near(self) -> tuple[Value, Value]:
        """The sine and the cosine of r + tail."""
        r, tail, z = self.r, self.tail, self.r * self.r
        return r + fma(r * z, polynomial(z, SIN), tail), 1 + fma(z, polynomial(z, COS), -r * tail)

    def sine(self, quarter_turns: int = 0) -> Value:
        quadrant = self.quadrant + quarter_turns
        value = where((quadrant & 1) == 0, *self.near())
        return where((quadrant & 2) == 0, value, -value)

    def tangent(self) -> Value:
        (sine, cosine), even = self.near(), (self.quadrant & 1) == 0
        return where(even, sine, -cosine) / where(even, cosine, sine)


def _reduce_small(x: Value) -> _Angle:
    """Cody and Waite's reduction."""
    first, second, third = split(PI / 2, x.dtype, 3)
    multiple, quadrant = nearest_integer(x, 2 / pi)
    step, step_low = exact_product(multiple, -second)
    exact = fma(multiple, -first, x)
    r = exact + step
    return _Angle(quadrant, r, fma(multiple, -third, ((exact - r) + step) + step_low))


def _reduce_large(x: Value) -> _Angle:
    """Payne and Hanek's: the mantissa, in 32-bit limbs, times just those bits of 2 / pi that matter modulo 4."""
    digits, limbs, bits = mantissa_bits(x), 3 if x.dtype == float32 else 6, x.bits.astype(int64)
    start = at_least((bits >> digits & 2 * bias(x) + 1) - bias(x) - digits + 62, 0)
    shift = (32 - (start & 31)).view(_UINT64)
    window = [lookup(_WINDOWS, _UINT64, (start >> 5) + i) >> shift & _LIMB for i in range(limbs)]
    mantissa = (bits & (1 << digits) - 1 | 1 << digits).view(_UINT64)

    product, carry = [], const(0, _UINT64)
    for i in reversed(range(limbs)):
        column = window[i] * (mantissa & _LIMB) + (carry & _LIMB)
        product.append((column & _LIMB).view(int64))
        carry = (column >> 32) + (carry >> 32)
        if digits >= 32:
            carry += window[i] * (mantissa >> 32)
    top, *lower = product[::-1][:5]

    quadrant = (top + (1 << 29)) >> 30
    turn, turn_low = (top - (quadrant << 30)).astype(float64) * 2.0**-30, const(0, float64)
    for i, limb in enumerate(lower):
        turn, error = exact_sum(turn, limb.astype(float64) * 2.0 ** (-62 - 32 * i))
        turn_low += error
    high, low = split(PI / 2, float64)
    r, error = exact_product(turn, high)
    tail = fma(turn, low, fma(turn_low, high, error))
    if x.dtype == float32:
        tail = r - r.astype(float32).astype(float64)
    return _Angle(quadrant.astype(x.bits.dtype), r.astype(x.dtype), tail.astype(x.dtype))


def _of_magnitude(x: Value, function: Callable[[_Angle], Value]) -> Value:
    size = abs(x)
    large = (size > (2.0**16 if x.dtype == float32 else 2.0**40)) & (size < inf)
    return rarely(large, function(_reduce_large(size)), function(_reduce_small(size)))


def _odd(x: Value, value: Value) -> Value:
    return (value.bits ^ x.bits & const(-0.0, x.dtype).bits).view(x.dtype)


def sin(x: Value) -> Value:
    return _odd(x, _of_magnitude(x, _Angle.sine))


def cos(x: Value) -> Value:
    return _of_magnitude(x, lambda angle: angle.sine(1))


def sincos(x: Value) -> tuple[Value, Value]:
    return sin(x), cos(x)


def tan(x: Value) -> Value:
    return _odd(x, _of_magnitude(x, _Angle.tangent))


def _short_of(turn: Fraction, angle: Value) -> Value:
    high, low = split(turn, angle.dtype)
    return high - (angle - low)


def _arcsine(x: Value) -> tuple[Value, Value]:
    """Whether |x| is at most 1/2; if so asin |x|, and if not, half of acos |x|."""
    central = abs(x) <= 0.5
    z = where(central, x * x, fma(abs(x), -0.5, 0.5))
    s = where(central, abs(x), sqrt(z))
    return central, fma(s * z, polynomial(z, ASIN), s)


def asin(x: Value) -> Value:
    central, angle = _arcsine(x)
    return copysign(where(central, angle, _short_of(PI / 2, 2 * angle)), x)


def acos(x: Value) -> Value:
    central, angle = _arcsine(x)
    return where(central, _short_of(PI / 2, copysign(angle, x)), where(x > 0, 2 * angle, _short_of(PI, 2 * angle)))


def _arctangent(t: Value, steep: Value) -> Value:
    z = t * t
    angle = fma(t * z, polynomial(z, ATAN), t)
    return where(steep, _short_of(PI / 2, angle), angle)


def atan(x: Value) -> Value:
    steep = abs(x) > 1
    return copysign(_arctangent(where(steep, 1 / abs(x), abs(x)), steep), x)


def atan2(y: Value, x: Value) -> Value:
    small, large = ordered(abs(y), abs(x))
    angle = _arctangent(where(small == large, where(large == 0, small, 1), small / large), abs(y) > abs(x))
    return copysign(where(signbit(x), _short_of(PI, angle), angle), y)
