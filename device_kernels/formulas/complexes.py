"""Complex functions over the whole range, with the special values of C99's Annex G."""

from math import inf

from opconform.device_kernels.formulas.exponential import exp_limit, exponential, log1p
from opconform.device_kernels.formulas.floats import (
    LN2,
    clamp,
    exponent,
    isfinite,
    isinf,
    ldexp,
    ordered,
    power_of_two,
    rough_exponent,
    scaled,
)
from opconform.device_kernels.formulas.power import hypot, larger_magnitude
from opconform.device_kernels.formulas.trace import Complex, Value, copysign, fma, rarely, where
from opconform.device_kernels.formulas.trace import sqrt as real_sqrt
from opconform.device_kernels.formulas.trigonometric import atan2, sincos


def is_zero(z: Complex) -> Value:
    return (z.real == 0) & (z.imag == 0)


def _is_lost(z: Complex) -> Value:
    return (z.real != z.real) & (z.imag != z.imag)


def _direction(z: Complex) -> Complex:
    """An infinity as a corner or an edge of the unit square, and a NaN part as 0."""
    parts = (
        where(isinf(z), copysign(isinf(part).astype(part.dtype), part), where(part != part, 0, part))
        for part in (z.real, z.imag)
    )
    return Complex(*parts)


def _near_one(z: Complex) -> tuple[Complex, Value]:
    """z / 2^n, whose square neither overflows nor underflows, and n."""
    n = rough_exponent(larger_magnitude(z.real, z.imag))
    return z * power_of_two(-n, z.real), n


def _norm(z: Complex) -> Value:
    return fma(z.real, z.real, z.imag * z.imag)


def multiply(x: Complex, y: Complex) -> Complex:
    """No partial product exceeds the modulus, so only the infinities need care."""
    product = x * y
    return rarely(_is_lost(product), where(isinf(x) | isinf(y), _direction(x) * _direction(y) * inf, product), product)


def divide(x: Complex, y: Complex) -> Complex:
    (top, m), (bottom, n) = _near_one(x), _near_one(y)
    ratio = top * bottom.conj() / _norm(bottom)
    quotient = Complex(ldexp(ratio.real, m - n), ldexp(ratio.imag, m - n))
    aimed = where(isinf(x), _direction(x), top) * where(isinf(y), _direction(y), bottom).conj()
    limit = where(isinf(x) & isfinite(y), aimed * inf, where(isfinite(x) & isinf(y), aimed * 0.0, quotient))
    return rarely(_is_lost(quotient), where(is_zero(y), x * copysign(inf, y.real), limit), quotient)


def sign(z: Complex) -> Complex:
    near, _ = _near_one(z)
    return where(is_zero(z), z, near / real_sqrt(_norm(near)))


def sqrt(z: Complex) -> Complex:
    x, y = z.real, z.imag
    half = rough_exponent(larger_magnitude(x, y)) >> 1
    near = z * power_of_two(-2 * half, x)
    major = real_sqrt(0.5 * (abs(near.real) + hypot(near.real, near.imag))) * power_of_two(half, x)
    minor = where(major == 0, 0, abs(y) / (2 * major))
    root = Complex(where(x < 0, minor, major), copysign(where(x < 0, major, minor), y))
    return Complex(where(isinf(y), inf, root.real), where(isinf(y), y, root.imag))


def exp(z: Complex) -> Complex:
    x, y, limit = z.real, z.imag, 2 * exp_limit(z.real)  # a tiny sine can bring back what e^x alone overflows
    growth = exponential(clamp(x, -limit, limit))
    imag, real = (ldexp(part * 2.0**64 * growth.mantissa, growth.n - 64) for part in sincos(y))
    aimless = isinf(x) & ~isfinite(y)
    real = where(aimless, where(x > 0, x, 0), real)
    return Complex(real, where(y == 0, y, where(aimless & (x < 0), 0, imag)))


def log(z: Complex) -> Complex:
    small, large = ordered(abs(z.real), abs(z.imag))
    n = where((large > 0.5) & (large < 2), 0, exponent(large))
    small, large = scaled(small, -n), scaled(large, -n)
    size = fma(n.astype(large.dtype), float(LN2), 0.5 * log1p(fma(small, small, (large - 1) * (large + 1))))
    return Complex(where(isinf(z), inf, size), atan2(z.imag, z.real))


def power(x: Complex, y: Complex) -> Complex:
    return where(is_zero(y), 1.0, where(is_zero(x) & (y.real > 0), 0.0, exp(y * log(x))))
