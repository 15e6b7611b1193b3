"""Statistics of a row that neither cancel nor leave the range before their result does."""

from math import inf, nan
from typing import Any, NamedTuple

from opconform.device_kernels.engine import Monoid
from opconform.device_kernels.formulas.exponential import exp_limit, exponential, log
from opconform.device_kernels.formulas.floats import (
    at_least,
    bias,
    clamp,
    isfinite,
    ldexp,
    mantissa_bits,
    power_of_two,
    rough_exponent,
)
from opconform.device_kernels.formulas.power import power
from opconform.device_kernels.formulas.trace import Complex, Operand, Value, const, copysign, fma, rarely, sqrt, where
from opconform.device_kernels.rows import Row
from opconform.harness.dtypes import float64, float_format, int64

_HEADROOM = 2.0**40  # more than any count


def mean(row: Row, x: Any) -> Any:
    if isinstance(x, Complex):
        return Complex(mean(row, x.real), mean(row, x.imag))
    usual = row.mean(x)
    return where(isfinite(usual), usual, row.mean(x * (1 / _HEADROOM)) * _HEADROOM)


class Spread(NamedTuple):
    """A row's deviations and the sum of their squares, in units of 1 / scale."""

    scale: Value
    deviation: Value
    squares: Value


def spread(row: Row, x: Value, *, centred: bool = True, floor: Operand = 0) -> Spread:
    """Two passes, of which the second also finds the error in the first one's mean. `floor` bounds the unit."""
    scale = power_of_two(-rough_exponent(at_least(row.peak(abs(x)), floor)), x)
    if not centred:
        return Spread(scale, scaled := x * scale, row.sum(scaled * scaled))
    rough = fma(x, scale, -(mean(row, x) * scale))
    total = row.sum(rough)
    error = total / row.count.astype(x.dtype)
    return Spread(scale, rough - error, at_least(row.sum(rough * rough) - total * error, 0))


def freedom(row: Row, correction: Value, like: Value) -> Value:
    left = row.count.astype(float64) - correction
    return where(left > 0, left, nan).astype(like.dtype)


def standardized(row: Row, x: Value, epsilon: Value, *, centred: bool) -> tuple[Value, Value]:
    """x less its mean, over sqrt(variance + epsilon); and the reciprocal of that root."""
    epsilon = epsilon.astype(x.dtype)
    scale, deviation, squares = spread(row, x, centred=centred, floor=sqrt(epsilon))
    radicand = squares / row.count.astype(x.dtype) + epsilon * scale * scale
    is_flat = (squares == 0) & (scale < 1) & (epsilon > 0)  # large and equal, beside which epsilon may underflow
    factor = 1 / sqrt(radicand)
    return deviation * where(is_flat & (radicand == 0), 0, factor), where(is_flat, 1 / sqrt(epsilon), factor * scale)


def euclidean_norm(row: Row, x: Value) -> Value:
    """In one pass: the squares are summed as they are, shrunk and enlarged, and a sum that is in range is used."""
    size, root_of_range = abs(x), 2.0 ** (bias(x) // 2)
    factor = root_of_range * 2.0 ** mantissa_bits(x)
    shrunk = at_least(size, factor / root_of_range) * (1 / factor)  # kept from subnormals, which are slow
    usual, large, small = (row.sum(each * each) for each in (size, shrunk, size * factor))
    chosen = where(usual == inf, large, where(usual < 1 / root_of_range, small, usual))
    unit = where(usual == inf, const(factor, x.dtype), where(usual < 1 / root_of_range, const(1 / factor, x.dtype), 1))
    return sqrt(chosen) * unit


def power_norm(row: Row, x: Value, order: Value) -> Value:
    """The terms are measured against the one that weighs the most."""
    heaviest = where(order > 0, row.max(abs(x)), row.min(abs(x)))
    unit = where(isfinite(heaviest) & (heaviest > 0), heaviest, 1)
    return unit * power(row.sum(power(abs(x) / unit, order)), 1 / order)


class Exponentials(NamedTuple):
    """e^x is `term` times e^shift."""

    shift: Value
    shifted: Value
    term: Value
    total: Value

    @property
    def weight(self) -> Value:
        return self.term * (1 / self.total)

    @property
    def log_weight(self) -> Value:
        return self.shifted - log(self.total)


def exponentials(row: Row, x: Value, largest: Value | None = None) -> Exponentials:
    most = float_format(x.dtype).max
    shift = clamp(row.peak(x) if largest is None else largest, -most, most)
    shifted = x - shift
    return Exponentials(shift, shifted, term := _decay(shifted), row.sum(term))


def _decay(x: Value) -> Value:
    """e^x for x <= 0, which needs one clamp and no halving of the exponent."""
    parts, lift = exponential(at_least(x, -exp_limit(x))), 2 * mantissa_bits(x)
    return parts.mantissa * power_of_two(parts.n + lift, x) * 2.0**-lift


def _near_one(x: Value) -> tuple[Value, Value]:
    """m and the integer e for which x = m 2^e, where a product or a quotient of two such m is normal."""
    e = rough_exponent(abs(x))
    return x * power_of_two(-e, x), e


def _unbounded_product(m: Value, e: Value, n: Value, f: Value) -> tuple[Value, Value]:
    """Of m 2^e and n 2^f. The exponents absorb something only when the plain product leaves the normal range."""
    plain, (first, first_exponent), (second, second_exponent) = m * n, _near_one(m), _near_one(n)
    one, reach = 1 << mantissa_bits(m), 1 << 8 * m.dtype.itemsize - 3
    strays = ((plain.bits + one) & (2 * bias(m) * one)) == 0  # the exponent's bits are all 0, or all 1
    absorbed = clamp(e + f + first_exponent + second_exponent, -reach, reach)
    return rarely(strays, first * second, plain), rarely(strays, absorbed, e + f)


_UNBOUNDED_PRODUCT = Monoid(_unbounded_product, lambda *dtypes: (1, 0))


def product(row: Row, x: Any) -> Any:
    """A lane that meets only the large factors of real floats does not overflow."""
    if x.dtype.kind != "f":
        return row.prod(x)
    return ldexp(*row.fold(_UNBOUNDED_PRODUCT, x, const(0, x.bits.dtype)))


def product_of_others(row: Row, x: Value) -> Value:
    """Zeros, infinities and NaNs are counted apart, so that a factor can be divided out."""
    factor = where(isfinite(x) & (x != 0), x, copysign(1, x))
    whole, whole_exponent = row.fold(_UNBOUNDED_PRODUCT, factor, const(0, x.bits.dtype))
    zeros, infinities, nans = (
        row.sum(found.astype(int64)) > found.astype(int64) for found in (x == 0, abs(x) == inf, x != x)
    )
    (whole, excess), (own, own_exponent) = _near_one(whole), _near_one(factor)
    ratio = whole / own
    usual = ldexp(ratio, whole_exponent + excess - own_exponent)
    return where(nans | (zeros & infinities), nan, where(zeros, ratio * 0, where(infinities, ratio * inf, usual)))
