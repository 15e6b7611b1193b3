"""Running totals and differences along one axis."""

from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import NUMERIC, Array, DType, float_format, is_inexact
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import Spec, normalize_axis
from opconform.reference_kernels import sum_rules
from opconform.reference_kernels.moves import with_length
from opconform.reference_kernels.sum_rules import Fold, any_order_product, any_order_sum, terms_of, total_dtype


def _infer_scan(x: Spec, *, axis: int | None, dtype: DType | None, include_initial: bool) -> Spec:
    if axis is None and x.ndim != 1:
        raise ValueError(f"axis=None needs x to have one dimension, and it has {x.ndim}; name an axis")
    axis = normalize_axis(axis or 0, x.ndim)
    return Spec(with_length(x.shape, axis, x.shape[axis] + include_initial), total_dtype(x.dtype, dtype))


def _fold(axis: int | None, include_initial: bool) -> Fold:
    def fold(ufunc: np.ufunc, terms: Array) -> Array:
        scan = np.cumulative_sum if ufunc is np.add else np.cumulative_prod
        dtype = None if terms.dtype.kind == "b" else terms.dtype
        return scan(terms, axis=axis, dtype=dtype, include_initial=include_initial)

    return fold


def _part(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)]


def _cumulative_sum_gradient(g: Array, x: Array, *, axis: int | None, include_initial: bool, **_: Any) -> Any:
    axis = axis or 0
    return np.flip(np.cumsum(np.flip(_part(g, axis, int(include_initial), None), axis), axis=axis), axis)


@op(
    NUMERIC,
    lambda trial, x, *, axis, dtype, include_initial: any_order_sum(trial, x, dtype, _fold(axis, include_initial)),
    infer=_infer_scan,
    gradient=Gradient(_cumulative_sum_gradient),
)
def cumulative_sum(
    x: Array, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Any:
    return _fold(axis, include_initial)(np.add, terms_of(x, dtype))


def _cumulative_prod_gradient(g: Array, x: Array, *, axis: int | None, include_initial: bool, **_: Any) -> Any:
    """dx[i] = x[0] ... x[i-1] * (g[i] + x[i+1] * (g[i+1] + ...)), which divides by nothing."""
    axis = axis or 0
    factors, later = np.moveaxis(x, axis, 0), np.moveaxis(_part(g, axis, int(include_initial), None), axis, 0).copy()
    for index in reversed(range(len(factors) - 1)):
        later[index] += factors[index + 1] * later[index + 1]
    return np.moveaxis(np.cumulative_prod(factors, axis=0, include_initial=True)[:-1] * later, 0, axis)


def _cumulative_prod_gradient_rule(trial: Trial, g: Array, x: Array, *, axis: int | None, **attrs: Any) -> Allowed:
    def fold(ufunc: np.ufunc, terms: Array) -> Any:
        return ufunc.reduce(terms, axis=axis, keepdims=True, initial=ufunc.identity or 0)

    magnitude = _cumulative_prod_gradient(np.abs(g), np.abs(x), axis=axis, **attrs)
    total = np.sum(np.abs(g), axis=axis, keepdims=True)
    return sum_rules.product_gradient_rule(trial, total, x, fold, magnitude, 2 * x.shape[axis or 0])


@op(
    NUMERIC,
    lambda trial, x, *, axis, dtype, include_initial: any_order_product(trial, x, dtype, _fold(axis, include_initial)),
    infer=_infer_scan,
    gradient=Gradient(_cumulative_prod_gradient, _cumulative_prod_gradient_rule),
)
def cumulative_prod(
    x: Array, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Any:
    return _fold(axis, include_initial)(np.multiply, terms_of(x, dtype))


def _infer_diff(x: Spec, *, axis: int, n: int, prepend: Spec | None, append: Spec | None) -> Spec:
    if n < 0:
        raise ValueError(f"n={n} must not be negative")
    axis = normalize_axis(axis, x.ndim)
    length = x.shape[axis]
    for name, part in {"prepend": prepend, "append": append}.items():
        if part is not None:
            if part.ndim != x.ndim or with_length(part.shape, axis) != with_length(x.shape, axis):
                raise ValueError(f"{name} has shape {list(part.shape)}, which differs from {list(x.shape)} off {axis=}")
            length += part.shape[axis]
    return Spec(with_length(x.shape, axis, max(length - n, 0)), x.dtype)


def _joined(x: Array, axis: int, prepend: Array | None, append: Array | None) -> Array:
    return np.concatenate([part for part in (prepend, x, append) if part is not None], axis=axis)


def _difference_rule(trial: Trial, values: Array, axis: int, n: int) -> Allowed:
    """One subtraction is correctly rounded. More may be repeated subtractions, or one sum with binomial weights."""
    if not is_inexact(values.dtype):
        return Allowed()
    if n <= 1:  # the slack is the reference's own rounding
        return Allowed(slack=np.finfo(values.dtype).eps * np.abs(sum_rules.finite_part(trial.want)))
    magnitude = np.abs(sum_rules.finite_part(values))
    for _ in range(n):
        magnitude = _part(magnitude, axis, 1, None) + _part(magnitude, axis, None, -1)
    slack = np.expm1((n + 1) * trial.roundoff) * magnitude + 2**n * trial.underflow
    return Allowed(slack=slack, free=magnitude + slack > float_format(trial.dtype).max, any_zero_sign=True)


def _padded(g: Array, axis: int, n: int) -> Array:
    return np.pad(g, [(n, n) if each == axis % g.ndim else (0, 0) for each in range(g.ndim)])


def _split_like(joined: Any, x: Array, axis: int, prepend: Array | None, append: Array | None) -> tuple[Any, ...]:
    start = 0 if prepend is None else prepend.shape[axis]
    stop = start + x.shape[axis]
    end = stop + (0 if append is None else append.shape[axis])
    return _part(joined, axis, start, stop), _part(joined, axis, 0, start), _part(joined, axis, stop, end)


def _diff_gradient(g: Array, x: Array, *, axis: int, n: int, prepend: Array | None, append: Array | None) -> Any:
    spread = _padded(g, axis, n)
    for _ in range(n):
        spread = _part(spread, axis, None, -1) - _part(spread, axis, 1, None)
    return _split_like(spread, x, axis, prepend, append)


@op(
    NUMERIC,
    lambda trial, x, *, axis, n, prepend, append: _difference_rule(trial, _joined(x, axis, prepend, append), axis, n),
    infer=_infer_diff,
    gradient=Gradient(_diff_gradient),
)
def diff(x: Array, *, axis: int = -1, n: int = 1, prepend: Array | None = None, append: Array | None = None) -> Any:
    return np.diff(_joined(x, axis, prepend, append), n=n, axis=axis)
