"""Powers and roots of real numbers."""

from math import inf, nan

import numpy as np

from opconform.device_kernels.formulas.exponential import exp, fine_log
from opconform.device_kernels.formulas.floats import exact_product, isinf, power_of_two, rough_exponent, signbit
from opconform.device_kernels.formulas.trace import Value, const, fma, iterate, rarely, sqrt, trunc, unify, where


def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


def larger_magnitude(x: Value, y: Value) -> Value:
    return where(abs(x) > abs(y), abs(x), abs(y))


def hypot(x: Value, y: Value) -> Value:
    n = rough_exponent(larger_magnitude(x, y))
    a, b = x * power_of_two(-n, x), y * power_of_two(-n, x)
    return where(isinf(x) | isinf(y), inf, sqrt(fma(a, a, b * b)) * power_of_two(n, x))


def _integer_power(x: Value, y: Value) -> Value:
    """By squaring. A negative exponent counts as its unsigned bits."""

    def step(result: Value, square: Value, bits: Value) -> tuple[Value, Value, Value]:
        return where((bits & 1) != 0, result * square, result), square * square, bits >> 1

    bits = y.view(np.dtype(f"u{y.dtype.itemsize}"))
    return iterate(lambda result, square, bits: bits != 0, step, const(1, x.dtype), x, bits)[0]


def power(x: Value, y: Value) -> Value:
    x, y = unify(x, y)
    if x.dtype.kind != "f":
        return _integer_power(x, y)
    size = abs(x)
    logarithm, logarithm_low = fine_log(size)
    product, product_low = exact_product(logarithm, y)
    usual = exp(product, fma(logarithm_low, y, product_low))

    ordinary = (size > 0) & (size < inf)
    limit = where((size != size) | (y != y), nan, where((size > 1) == (y > 0), const(inf, x.dtype), 0))
    magnitude = where((y == 0) | (size == 1) & ((x > 0) | (y == y)), 1, where(ordinary, usual, limit))
    whole = trunc(y) == y
    odd = whole & (trunc(0.5 * y) != 0.5 * y)
    signed = where(ordinary & (x < 0) & ~whole, nan, where(odd & signbit(x), -magnitude, magnitude))
    return rarely(~((x > 0) & (x < inf) & (abs(y) < inf)), signed, usual)
