"""Powers and roots of real numbers."""

from math import inf, nan

import numpy as np

from opconform.device_kernels.formulas.exponential import exp, fine_log
from opconform.device_kernels.formulas.floats import (
    exact_product,
    isinf,
    normalized,
    power_of_two,
    rough_exponent,
    signbit,
)
from opconform.device_kernels.formulas.trace import Value, const, fma, iterate, rarely, sqrt, trunc, unify, where
from opconform.harness.dtypes import float_format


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


def _raise(logarithm: Value, logarithm_low: Value, y: Value) -> Value:
    product, product_low = exact_product(logarithm, y)
    return exp(product, fma(logarithm_low, y, product_low))


def power(x: Value, y: Value) -> Value:
    x, y = unify(x, y)
    if x.dtype.kind != "f":
        return _integer_power(x, y)
    size = abs(x)
    subnormal = (size > 0) & (size < float_format(x.dtype).tiny)
    raised = rarely(subnormal, _raise(*fine_log(*normalized(size)), y), _raise(*fine_log(size), y))

    ordinary = (size > 0) & (size < inf)
    limit = where((size != size) | (y != y), nan, where((size > 1) == (y > 0), const(inf, x.dtype), 0))
    magnitude = where((y == 0) | (size == 1) & ((x > 0) | (y == y)), 1, where(ordinary, raised, limit))
    whole = trunc(y) == y
    odd = whole & (trunc(0.5 * y) != 0.5 * y)
    signed = where(ordinary & (x < 0) & ~whole, nan, where(odd & signbit(x), -magnitude, magnitude))
    return rarely(~((x > 0) & (x < inf)) | (x == 1), signed, raised)


def power_by_scalar(x: Value, y: Value) -> Value:
    """`power`, for an exponent that all elements share, and that is most often 2 or 3."""
    square = x * x
    return rarely((y != 2) & (y != 3), power(x, y), where(y == 2, square, square * x))
