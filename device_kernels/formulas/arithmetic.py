"""Arithmetic and comparison for every dtype. Where complex values differ, each formula hands them on."""

from collections.abc import Callable
from typing import Any

from opconform.device_kernels.formulas import complexes, exponential, trace
from opconform.device_kernels.formulas import power as powers
from opconform.device_kernels.formulas.floats import isfinite
from opconform.device_kernels.formulas.trace import Complex, Formula, Number, Value, const, copysign, unify, where


def _by_kind(real: Formula, complex_: Formula) -> Formula:
    def formula(*operands: Any) -> Any:
        return (complex_ if all(isinstance(x, Complex) for x in operands) else real)(*operands)

    return formula


def identity(x: Number) -> Number:
    return x


def _magnitude(x: Value) -> Value:
    return abs(x) if x.stored is x else (x.stored.bits & 0x7FFF).view(x.stored.dtype)


def with_sign_of(x: Value, y: Value) -> Value:
    """`copysign`. Like `_magnitude`, it leaves half types as they are stored, which spares their rounding."""
    if x.stored is x or y.stored is y:
        return copysign(x, y)
    return ((x.stored.bits & 0x7FFF) | (y.stored.bits & ~0x7FFF)).view(x.stored.dtype)


multiply = _by_kind(lambda x, y: x * y, complexes.multiply)
divide = _by_kind(lambda x, y: x / y, complexes.divide)
reciprocal = _by_kind(lambda x: 1 / x, lambda z: complexes.divide(Complex(*unify(1, 0, z.real)[:2]), z))
power = _by_kind(powers.power, complexes.power)
power_by_scalar = _by_kind(powers.power_by_scalar, complexes.power)
sqrt = _by_kind(trace.sqrt, complexes.sqrt)
exp = _by_kind(exponential.exp, complexes.exp)
log = _by_kind(exponential.log, complexes.log)
absolute = _by_kind(_magnitude, lambda z: powers.hypot(z.real, z.imag))
sign = _by_kind(lambda x: where(x > 0, 1, where(x < 0, -1, x)), complexes.sign)
conj = _by_kind(identity, Complex.conj)
real = _by_kind(identity, lambda z: z.real)
equal = _by_kind(lambda x, y: x == y, lambda x, y: (x.real == y.real) & (x.imag == y.imag))


def maximum(x: Value, y: Value) -> Value:
    """NaN propagates, here and in `minimum`."""
    return where(x != x, x, where(x > y, x, y))


def minimum(x: Value, y: Value) -> Value:
    return where(x != x, x, where(x < y, x, y))


def isclose(x: Value, y: Value, rtol: Value, atol: Value, equal_nan: Value) -> Value:
    near = (abs(x - y) <= atol + rtol * abs(y)) & isfinite(x) & isfinite(y)
    return near | (x == y) | (equal_nan & (x != x) & (y != y))


def rounding(to_integer: Callable[[Value], Value]) -> Formula:
    return lambda x: to_integer(x) if x.dtype.kind == "f" else x


def shift_left(x: Value, y: Value) -> Value:
    """As in NumPy, a count that is out of range shifts every bit out."""
    last = 8 * x.dtype.itemsize - 1
    return where((y & ~last) == 0, x << (y & last), 0)


def shift_right(x: Value, y: Value) -> Value:
    last = 8 * x.dtype.itemsize - 1
    return where((y & ~last) == 0, x >> (y & last), x >> last >> 1)


def choose(condition: Value, x: Number, y: Number) -> Number:
    """`where`, which leaves half types as they are stored."""
    if isinstance(x, Complex) or x.stored is x or y.stored is y:
        return where(condition, x, y)
    return where(condition, x.stored.bits, y.stored.bits).view(x.stored.dtype)


def nextafter(x: Value, y: Value) -> Value:
    bits, dtype = x.stored.bits, x.stored.dtype
    least = copysign(const(0, x.dtype), y).astype(dtype).bits | 1
    stepped = where(x == 0, least, where((x < y) == (x > 0), bits + 1, bits - 1))
    return where(x != x, bits, where((x == y) | (y != y), y.stored.bits, stepped)).view(dtype)
