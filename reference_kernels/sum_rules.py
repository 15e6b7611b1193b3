"""The rules of sums and products whose terms may be combined in any order. docs/accuracy.md derives them."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.bounds import Allowed, Trial, are_integers, summation_error
from opconform.harness.dtypes import NUMERIC, Array, DType, float_format, int64, is_inexact, narrow, wider

# `fold(np.add, terms)` combines the terms of each result: a reduction, or a scan.
Fold: TypeAlias = Callable[[np.ufunc, Array], Array]


def total_dtype(source: DType, dtype: DType | None) -> DType:
    """The dtype of a sum or product."""
    if dtype is None:
        return source if is_inexact(source) else np.dtype(np.uint64) if source.kind == "u" else int64
    if dtype not in NUMERIC or (source.kind == "c" and dtype.kind != "c"):
        raise TypeError(f"dtype={dtype} cannot hold a total of {source} values")
    return dtype


def terms_of(x: Array, dtype: DType | None) -> Array:
    """The wide terms, after the cast that the dtype attribute asks for."""
    if dtype is None:
        return x.astype(total_dtype(x.dtype, None), copy=False)
    return narrow(x, dtype).astype(wider(dtype))


def finite_part(x: Array) -> Array:
    """Zero in place of each infinity and NaN, for each part of a complex number."""
    if x.dtype.kind == "c":
        return x if np.isfinite(x).all() else finite_part(x.real) + 1j * finite_part(x.imag)
    finite = np.isfinite(x)
    return x if finite.all() else np.where(finite, x, 0)


def overflowing(trial: Trial, error: Any) -> Any:
    """Finite terms that overflow give anything, even beside an infinity; but nothing undoes a NaN."""
    want = trial.want
    return np.isinf(error) & ~(np.isnan(want.real) & (np.isnan(want.imag) | np.isrealobj(want)))


def sum_error(trial: Trial, terms: Array, fold: Fold, roundings_per_term: float = 0, may_be_exact: bool = True) -> Any:
    """Adding a zero rounds nothing, so only the other terms count."""
    terms = finite_part(terms)
    sizes = np.maximum(np.abs(terms.real), np.abs(terms.imag)) if terms.dtype.kind == "c" else np.abs(terms)
    magnitude, count = fold(np.add, sizes), fold(np.add, sizes != 0)
    integers = may_be_exact and are_integers(terms.astype(np.complex128 if terms.dtype.kind == "c" else np.float64))
    return summation_error(trial, magnitude, count, roundings_per_term, integers)


def any_order_sum(trial: Trial, x: Array, dtype: DType | None, fold: Fold, roundings_per_term: float = 0) -> Allowed:
    if not is_inexact(trial.want.dtype):
        return _integer_total(trial, x, dtype, lambda sizes: fold(np.add, sizes))
    error = sum_error(trial, terms_of(x, dtype), fold, roundings_per_term)
    return Allowed(slack=error, free=overflowing(trial, error), any_zero_sign=True)


def any_order_product(trial: Trial, x: Array, dtype: DType | None, fold: Fold) -> Allowed:
    if not is_inexact(trial.want.dtype):
        return _integer_total(trial, x, dtype, lambda sizes: fold(np.multiply, np.maximum(sizes, 1)))
    factors, want = terms_of(x, dtype), trial.want
    sizes = np.abs(factors)
    highest, lowest = partial_product_range(sizes, fold)
    if factors.dtype.kind == "c":
        inexact = (factors.real != 0) & (factors.imag != 0) | _not_powers_of_two(sizes)
        roundings = math.sqrt(5) * fold(np.add, inexact)
    else:
        roundings = np.maximum(fold(np.add, _not_powers_of_two(sizes)) - 1, 0)
    growth, limits = np.expm1(roundings * trial.roundoff), float_format(trial.dtype)
    underflows = lowest * (1 - growth) < limits.tiny
    lost = np.where(underflows, 2 * fold(np.add, sizes != 1) * trial.underflow * highest * (1 + growth), 0)
    if factors.dtype.kind == "c":  # a part can underflow while the modulus is normal, in each of three operations
        lost = 3 * math.sqrt(2) * fold(np.add, sizes != 1) * trial.underflow * highest * (1 + growth)
        lost = np.where(lowest * trial.roundoff < limits.tiny, lost, 0)
    has_infinity, has_nan = fold(np.add, np.isinf(factors)) > 0, fold(np.add, np.isnan(factors)) > 0
    free = ~has_nan & ((highest * (1 + growth) > limits.max) | (underflows & has_infinity))
    allowed = Allowed(slack=growth * np.abs(want) + lost, free=free)
    if factors.dtype.kind == "c":  # which parts an infinity or a NaN reaches depends on the order
        allowed.free, allowed.any_zero_sign = free | has_infinity | has_nan, True
        allowed.holds = lambda out: None if np.all(np.isnan(out) | ~has_nan | has_infinity) else "a NaN was dropped"
    return allowed


def partial_product_range(sizes: Array, fold: Fold) -> tuple[Array, Array]:
    """The largest and smallest that a product of some of the finite, nonzero factors can be."""
    sizes = np.where((sizes > 0) & (sizes < np.inf), sizes, 1)
    return fold(np.multiply, np.maximum(sizes, 1)), fold(np.multiply, np.minimum(sizes, 1))


def product_gradient_rule(trial: Trial, g: Array, x: Array, fold: Fold, magnitude: Array, steps: int) -> Allowed:
    """Products of the other factors, or the whole product divided by one. `fold` keeps the lane's axes."""
    sizes, limits = np.abs(x), float_format(trial.dtype)
    highest, lowest = partial_product_range(sizes, fold)
    g_highest = np.maximum(fold(np.maximum, np.abs(g)), 1)
    growth = np.expm1((steps + 2 * trial.budget("divide") + 1) * trial.roundoff)
    divisor = np.where(sizes > 0, np.minimum(sizes, 1), 1)
    lost = (steps + 2) * (1 + growth) * trial.underflow * highest * g_highest / divisor
    free = (highest * g_highest * (1 + growth) > limits.max * lowest) | (fold(np.add, ~np.isfinite(x)) > 0)
    return Allowed(slack=growth * magnitude + lost, free=free)


def _not_powers_of_two(sizes: Array) -> Array:
    return np.frexp(sizes.astype(np.float64))[0] > 0.5


def _integer_total(trial: Trial, x: Array, dtype: DType | None, magnitude: Callable[[Array], Array]) -> Allowed:
    if dtype is None and "narrow_integer_sum" in trial.traits and x.dtype.kind != "b":
        return Allowed(dtypes=[x.dtype, int64], free=magnitude(np.abs(x.astype(np.longdouble))) > np.iinfo(x.dtype).max)
    if dtype is None and "int32_sums" in trial.traits:
        return Allowed(dtypes=[np.dtype(np.uint32 if x.dtype.kind == "u" else np.int32)])
    return Allowed(dtypes=[int64] if dtype is None and "signed_integer_sum" in trial.traits else [])


def sum_of_products(trial: Trial, contract: Callable[[Array, Array], Any], x: Array, y: Array) -> Allowed:
    """The rule of `contract(x, y)`, each element of which is a sum of products."""
    if not is_inexact(x.dtype):
        return Allowed()
    is_complex = x.dtype.kind == "c"
    factors = [finite_part(each).astype(np.complex128 if is_complex else np.float64) for each in (x, y)]
    sizes = [np.abs(each.real) + np.abs(each.imag) if is_complex else np.abs(each) for each in factors]
    magnitude = contract(*sizes)
    count = contract(*((each != 0).astype(np.float64) for each in sizes))
    error = summation_error(trial, magnitude, count * (1 + is_complex), 1 + 2 * is_complex, are_integers(*factors))
    error = np.where(np.isfinite(magnitude), error + ((1 + trial.factor_roundoff) ** 2 - 1) * magnitude, np.inf)
    free = overflowing(trial, error)
    if is_complex and (np.isinf(x).any() or np.isinf(y).any()):  # C99 may recover an infinity from NaN parts
        free = free | (
            contract(np.isinf(x) * 1.0, np.ones(y.shape)) + contract(np.ones(x.shape), np.isinf(y) * 1.0) > 0
        )
    return Allowed(slack=error, free=free, any_zero_sign=True)
