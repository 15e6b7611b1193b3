"""Exponentials and logarithms."""

from fractions import Fraction
from math import inf, nan, sqrt
from typing import NamedTuple

from opconform.device_kernels.formulas.coefficients import EXP, LOG, LOG_FINE
from opconform.device_kernels.formulas.floats import (
    LN2,
    LN10,
    at_least,
    bias,
    clamp,
    exact_product,
    exact_sum,
    mantissa_bits,
    nearest_integer,
    normalized,
    polynomial,
    power_of_two,
    scaled,
    split,
)
from opconform.device_kernels.formulas.trace import Value, const, fma, rarely, where
from opconform.harness.dtypes import float_format


class Exponential(NamedTuple):
    """(1 + head + rest) 2^n, where `head` is exact and `rest` is small beside it."""

    n: Value
    head: Value
    rest: Value

    @property
    def mantissa(self) -> Value:
        return 1 + (self.head + self.rest)

    def value(self, doublings: int = 0) -> Value:
        return scaled(self.mantissa, self.n + doublings if doublings else self.n)

    def minus_one(self) -> Value:
        """For n in the normal range."""
        scale = power_of_two(self.n, self.head)
        return fma(scale, self.rest, fma(scale, self.head, scale - 1))


def _series(n: Value, head: Value, correction: Value) -> Exponential:
    r = head + correction
    return Exponential(n, head, fma(r * r, polynomial(r, EXP), correction))


def exponential(x: Value, tail: Value | None = None) -> Exponential:
    """e^(x + tail), for an x that the caller has clamped, and a tail of a few of its ULPs."""
    high, low = split(LN2, x.dtype)
    multiple, n = nearest_integer(x, float(1 / LN2))
    return _series(n, fma(multiple, -high, x), multiple * -low if tail is None else fma(multiple, -low, tail))


def exp_limit(x: Value) -> float:
    """Past this, e^x is 0 or infinite."""
    return (bias(x) + mantissa_bits(x) + 3) * float(LN2)


def exp(x: Value, tail: Value | None = None) -> Value:
    limit = exp_limit(x)
    return exponential(clamp(x, -limit, limit), None if tail is None else where(abs(x) < limit, tail, 0)).value()


def exp2(x: Value) -> Value:
    limit = exp_limit(x) / float(LN2)
    x = clamp(x, -limit, limit)
    multiple, n = nearest_integer(x, 1)
    high, low = split(LN2, x.dtype)
    head, error = exact_product(x - multiple, high)
    return _series(n, head, fma(x - multiple, low, error)).value()


def expm1(x: Value) -> Value:
    return rarely(abs(x) > 80, exp(x) - 1, where(x == 0, x, exponential(x).minus_one()))


def _binade(x: Value) -> Value:
    """The n that brings a positive normal x / 2^n between sqrt(1/2) and sqrt(2)."""
    return (x.bits - const(sqrt(0.5), x.dtype).bits) >> mantissa_bits(x)


def _over_power_of_two(x: Value, n: Value) -> Value:
    return (x.bits - (n << mantissa_bits(x))).view(x.dtype)


def _log_of_parts(n: Value, f: Value, log_of_base: Fraction = Fraction(1)) -> Value:
    """The logarithm of (1 + f) 2^n. With s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2s = f - sf."""
    s, n = f / (2 + f), n.astype(f.dtype)
    z = s * s
    deficit = fma(z, polynomial(z, LOG), -f)
    step, step_low = split(LN2 / log_of_base, f.dtype)
    if log_of_base == 1:
        return fma(n, step, f + fma(s, deficit, n * step_low))
    unit, unit_low = split(1 / log_of_base, f.dtype)
    return fma(n, step, fma(f, unit, fma(s * deficit, unit, fma(f, unit_low, n * step_low))))


def _within_domain(x: Value, logarithm: Value) -> Value:
    return where((x > 0) & (x < inf), logarithm, where(x == 0, -inf, where(x < 0, nan, x)))


def _logarithm(x: Value, log_of_base: Fraction) -> Value:
    def of_normal(x: Value, shift: Value | None = None) -> Value:
        n = _binade(x)
        return _log_of_parts(n if shift is None else n + shift, _over_power_of_two(x, n) - 1, log_of_base)

    usual = (x >= float_format(x.dtype).tiny) & (x < inf)
    return rarely(~usual, _within_domain(x, of_normal(*normalized(x))), of_normal(x))


def log(x: Value) -> Value:
    return _logarithm(x, Fraction(1))


def log2(x: Value) -> Value:
    return _logarithm(x, LN2)


def log10(x: Value) -> Value:
    return _logarithm(x, LN10)


def log1p(x: Value) -> Value:
    n = _binade(1 + x)
    f = _over_power_of_two(x, n) + (power_of_two(at_least(-n, 1 - bias(x)), x) - 1)
    usual = where(x == 0, x, _log_of_parts(n, f))
    return rarely(~((x > -1) & (x < inf)), _within_domain(1 + x, usual), usual)


def fine_log(x: Value, shift: Value | None = None) -> tuple[Value, Value]:
    """log(x 2^shift) as a sum of two floats, to about 12 more bits than one holds. x is positive and normal."""
    n = _binade(x)
    f, n = _over_power_of_two(x, n) - 1, (n if shift is None else n + shift).astype(x.dtype)
    inverse = 1 / (2 + f)
    s = f * inverse
    s_low = fma(-s, f, fma(s, -2, f)) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    two_thirds, two_thirds_low = split(Fraction(2, 3), x.dtype)
    cubic, cubic_low = exact_product(cube, two_thirds)
    rest = fma(
        cube, fma(z, polynomial(z, LOG_FINE), two_thirds_low), fma(fma(z_low, s, cube_low), two_thirds, cubic_low)
    )
    rest = fma(2 * s_low, fma(z, 1 + z, 1), rest)  # the slope of 2 atanh(s) is 2 / (1 - z)
    step, step_low = split(LN2, x.dtype)
    whole, whole_low = exact_product(n, step)
    series, series_low = exact_sum(2 * s, cubic)
    total, total_low = exact_sum(whole, series)
    return exact_sum(total, (fma(n, step_low, whole_low) + total_low) + (series_low + rest))


def softplus1(x: Value) -> Value:
    """log(1 + e^x)."""
    return at_least(x, 0) + log1p(exp(-abs(x)))


def logaddexp(x: Value, y: Value) -> Value:
    return where(x > y, x, y) + log1p(exp(where(x == y, 0, -abs(x - y))))
