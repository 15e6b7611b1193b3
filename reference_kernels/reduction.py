"""Reductions over any set of axes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial, amended, exact
from opconform.harness.dtypes import (
    ALL,
    BOOL,
    FLOAT,
    INEXACT,
    NUMERIC,
    ORDERED,
    REAL,
    Array,
    DType,
    accumulator,
    bool_,
    int64,
)
from opconform.harness.estimate import algorithms, analyse
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import Spec, normalize_axes
from opconform.reference_kernels import sum_rules
from opconform.reference_kernels.exponentials import indeterminate, log_total, peak, softmax_weights
from opconform.reference_kernels.extremum_rules import any_shares, either_zero, even_shares, exact_index
from opconform.reference_kernels.lanes import Axes, infinite_lanes, lane_length, one_shape, per_lane, reduced_shape
from opconform.reference_kernels.moments import average, powers_may_overflow, variance
from opconform.reference_kernels.moves import exact_indices
from opconform.reference_kernels.norms import NORM_GRADIENT, norm, norm_rule
from opconform.reference_kernels.sum_rules import Fold, any_order_product, any_order_sum, terms_of, total_dtype


def _reduced(result: DType | None = None, *, needs_elements: bool = False) -> Callable[..., Spec]:
    def infer(x: Spec, *, axis: Axes, keepdims: bool, **attrs: Any) -> Spec:
        if needs_elements and not lane_length(x.shape, axis):
            raise ValueError(f"x has shape {list(x.shape)}, which leaves no element to choose over axis={axis}")
        dtype = total_dtype(x.dtype, attrs["dtype"]) if "dtype" in attrs else x.dtype if result is None else result
        return Spec(reduced_shape(x.shape, axis, keepdims), dtype)

    return infer


def _fold(axis: Axes, keepdims: bool) -> Fold:
    return lambda ufunc, terms: ufunc.reduce(terms, axis=axis, keepdims=keepdims, initial=ufunc.identity or 0)


@op(
    BOOL + NUMERIC,
    lambda trial, x, *, axis, dtype, keepdims: any_order_sum(trial, x, dtype, _fold(axis, keepdims)),
    infer=_reduced(),
    gradient=Gradient(lambda g, x, *, axis, **_: per_lane(g, x, axis), exact),
)
def sum(x: Array, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Any:
    terms = terms_of(x, dtype)
    return np.sum(terms, axis=axis, dtype=terms.dtype, keepdims=keepdims)


def _prod_gradient(g: Array, x: Array, *, axis: Axes, **_: Any) -> Any:
    """The product of the factors before each one, times that of those after it."""
    axes = normalize_axes(axis, x.ndim)
    last = range(x.ndim - len(axes), x.ndim)
    moved = np.moveaxis(x, axes, last)
    rows = moved.reshape(*moved.shape[: last.start], lane_length(x.shape, axis))
    before, after = (np.cumulative_prod(r, axis=-1, include_initial=True)[..., :-1] for r in (rows, rows[..., ::-1]))
    return per_lane(g, x, axis) * np.moveaxis((before * after[..., ::-1]).reshape(moved.shape), last, axes)


def _prod_gradient_rule(trial: Trial, g: Array, x: Array, *, axis: Axes, **_: Any) -> Allowed:
    fold, length = _fold(axis, True), lane_length(x.shape, axis)
    return sum_rules.product_gradient_rule(trial, per_lane(g, x, axis), x, fold, np.abs(trial.want), length)


@op(
    BOOL + NUMERIC,
    lambda trial, x, *, axis, dtype, keepdims: any_order_product(trial, x, dtype, _fold(axis, keepdims)),
    infer=_reduced(),
    gradient=Gradient(_prod_gradient, _prod_gradient_rule),
)
def prod(x: Array, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Any:
    terms = terms_of(x, dtype)
    return np.prod(terms, axis=axis, dtype=terms.dtype, keepdims=keepdims)


def _mean_rule(trial: Trial, x: Array, *, axis: Axes, keepdims: bool) -> Allowed:
    """The sum or each term is divided. Integer terms stay exact in both ways if the count is a power of two."""
    length, division = lane_length(x.shape, axis), 2 * trial.budget("divide", trial.accumulator) + 1
    error = sum_rules.sum_error(trial, x, _fold(axis, keepdims), division, may_be_exact=length.bit_count() == 1)
    slack = error / length + trial.growth(division) * np.abs(sum_rules.finite_part(trial.want))
    # A complex division by the count spreads an infinity or a NaN to the other part.
    spread = np.where(np.isfinite(trial.want), trial.want, complex(np.nan, np.nan)) if x.dtype.kind == "c" else None
    return Allowed(
        slack=slack + (length + 1) * trial.underflow_in(trial.accumulator),
        also=[] if spread is None else [spread],
        free=sum_rules.overflowing(trial, error),
        any_zero_sign=True,
    )


@op(
    INEXACT,
    _mean_rule,
    infer=_reduced(),
    gradient=Gradient(lambda g, x, *, axis, **_: per_lane(g, x, axis) / lane_length(x.shape, axis)),
)
def mean(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Any:
    total, length = np.array(np.sum(x, axis=axis, keepdims=keepdims)), lane_length(x.shape, axis)
    for part in (total.real, total.imag) if x.dtype.kind == "c" else (total,):
        part /= length
    return total


def _spread_rule(trial: Trial, x: Array, *, axis: Axes, correction: float, keepdims: bool) -> Allowed:
    """Beside an infinity, or with no degree of freedom, inf is as right as NaN."""
    allowed = analyse(trial)
    undefined = infinite_lanes(x, axis) | (lane_length(x.shape, axis) <= correction)
    also = np.where(per_lane(undefined, x, axis, keepdims), np.inf, trial.want)
    return replace(allowed, also=[also], free=np.isinf(allowed.slack), within=(0, np.inf))


def _var_gradient(g: Array, x: Array, *, axis: Axes, correction: float, **_: Any) -> Any:
    freedom = lane_length(x.shape, axis) - correction
    return 2 * per_lane(g, x, axis) / (freedom if freedom > 0 else np.nan) * (x - average(x, axis))


def _var_gradient_rule(trial: Trial, g: Array, x: Array, *, axis: Axes, **_: Any) -> Allowed:
    """The division by the count may come last."""
    return replace(analyse(trial), free=powers_may_overflow(trial, per_lane(g, x, axis) * x, axis, 1))


@op(FLOAT, _spread_rule, infer=_reduced(), gradient=Gradient(_var_gradient, _var_gradient_rule))
def var(x: Array, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Any:
    return per_lane(variance(x, axis, lane_length(x.shape, axis) - correction), x, axis, keepdims)


def _std_gradient(g: Array, x: Array, *, axis: Axes, correction: float, **_: Any) -> Any:
    deviation = std(x, axis=axis, correction=correction, keepdims=True)
    slope = _var_gradient(per_lane(g, x, axis) / (2 * deviation), x, axis=axis, correction=correction)
    return np.where(deviation == 0, 0, slope)


def _std_gradient_rule(trial: Trial, g: Array, x: Array, *, axis: Axes, correction: float, **_: Any) -> Allowed:
    """Where all are equal there is a kink, and no subgradient exceeds |g| / sqrt(n - correction)."""
    allowed = analyse(trial)
    kink, free = variance(x, axis, 1) == 0, powers_may_overflow(trial, x, axis, 2)
    steepest = np.abs(per_lane(g, x, axis)) / np.sqrt(lane_length(x.shape, axis) - correction)
    return replace(allowed, slack=np.where(kink, steepest * (1 + 16 * trial.roundoff), allowed.slack), free=free)


@op(FLOAT, _spread_rule, infer=_reduced(), gradient=Gradient(_std_gradient, _std_gradient_rule))
def std(x: Array, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Any:
    return np.sqrt(var(x, axis=axis, correction=correction, keepdims=keepdims))


def _extremum(find: Callable[..., Any]) -> Callable[..., Any]:
    def shares(x: Array, axis: Axes) -> Any:
        return even_shares(x, find(x, axis=axis, keepdims=True), axis)

    gradient = Gradient(
        lambda g, x, *, axis, **_: per_lane(g, x, axis) * shares(x, axis),
        lambda trial, g, x, *, axis, **_: any_shares(trial, per_lane(g, x, axis), shares(x, axis), axis),
    )
    return op(ORDERED, either_zero, infer=_reduced(needs_elements=True), computes_in=accumulator, gradient=gradient)


@_extremum(np.max)
def max(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.max(x, axis=axis, keepdims=keepdims)


@_extremum(np.min)
def min(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.min(x, axis=axis, keepdims=keepdims)


@op(REAL, exact_index, infer=_reduced(int64, needs_elements=True), computes_in=accumulator)
def argmax(x: Array, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The first of equal elements, and the first NaN before any number."""
    return np.argmax(x, axis=axis, keepdims=keepdims)


@op(REAL, exact_index, infer=_reduced(int64, needs_elements=True), computes_in=accumulator)
def argmin(x: Array, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The first of equal elements, and the first NaN before any number."""
    return np.argmin(x, axis=axis, keepdims=keepdims)


@op(ALL, infer=_reduced(bool_), computes_in=accumulator)
def all(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.all(x != 0, axis=axis, keepdims=keepdims)


@op(ALL, infer=_reduced(bool_), computes_in=accumulator)
def any(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.any(x != 0, axis=axis, keepdims=keepdims)


@op(ALL, exact_indices, infer=_reduced(int64), computes_in=accumulator)
def count_nonzero(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return np.sum(x != 0, axis=axis, keepdims=keepdims)


@op(
    FLOAT,
    algorithms(),
    infer=_reduced(),
    gradient=Gradient(
        lambda g, x, *, axis, **_: per_lane(g, x, axis) * softmax_weights(x, axis),
        amended(algorithms(), free=lambda g, x, *, axis, **_: indeterminate(x, axis)),
    ),
)
def logsumexp(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return per_lane(peak(x, axis) + log_total(x, axis), x, axis, keepdims)


def _infer_norm(x: Spec, *, ord: float, **attrs: Any) -> Spec:
    if math.isnan(ord):
        raise ValueError(f"ord={ord} is not the order of a norm")
    return _reduced(needs_elements=ord == -math.inf)(x, **attrs)


@op(FLOAT, norm_rule, infer=_infer_norm, gradient=NORM_GRADIENT)
def vector_norm(x: Array, *, axis: Axes = None, keepdims: bool = False, ord: float = 2.0) -> Any:
    return per_lane(norm(x, axis, ord), x, axis, keepdims)


@op(
    FLOAT,
    lambda trial, x: sum_rules.sum_of_products(trial, np.vdot, x, x),
    infer=lambda x: Spec((), x.dtype),
    gradient=Gradient(lambda g, x: 2 * g * x),
)
def squared_l2_norm(x: Array) -> Any:
    return np.sum(x * x)


@op(
    NUMERIC,
    lambda trial, arrays: any_order_sum(trial, np.stack(arrays), trial.dtype, _fold(0, False)),
    infer=lambda arrays: one_shape(**{f"arrays[{index}]": each for index, each in enumerate(arrays)}),
    gradient=Gradient(lambda g, arrays: [g] * len(arrays), exact),
)
def add_n(arrays: list[Array]) -> Any:
    return np.sum(arrays, axis=0, dtype=arrays[0].dtype)
