"""The rules of maxima and minima, where ties leave a choice."""

from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import Array, float_format, is_inexact
from opconform.reference_kernels.lanes import Axes, lane_any, lane_sum, per_lane
from opconform.reference_kernels.moves import exact_indices


def either_zero(trial: Trial, x: Array, *, axis: Axes, keepdims: bool) -> Allowed:
    """Exact; of -0 and +0, either is the extremum."""
    if not is_inexact(x.dtype):
        return Allowed()
    zeros, negative = x == 0, np.signbit(x)
    both = lane_any(zeros & negative, axis) & lane_any(zeros & ~negative, axis)
    return Allowed(any_zero_sign=per_lane(both, x, axis, keepdims))


def exact_index(trial: Trial, x: Array, *, axis: Axes, keepdims: bool) -> Allowed:
    unordered = np.any(np.isnan(x), axis=axis, keepdims=keepdims) if "unordered_nans" in trial.traits else None
    return replace(exact_indices(trial), free=unordered)


def even_shares(x: Array, extremum: Array, axis: Axes) -> Any:
    tied = (x == extremum).astype(x.dtype)
    return tied / lane_sum(tied, axis)


def any_shares(trial: Trial, g: Array, shares: Array, axis: Axes, signs: Any = 1) -> Allowed:
    """Tied elements may split the cotangent in any way. Where `signs` is 0 the kink has two sides."""
    tied = shares > 0
    count = lane_sum(tied, axis)
    growth = np.expm1((2 * trial.budget("divide") + 2) * trial.roundoff)
    whole = tied * (1 + growth) * g
    low, high = np.minimum(whole * signs, 0), np.maximum(whole * signs, 0)
    kink = np.abs(whole) * (signs == 0)
    judged = (count > 0) & np.isfinite(g) & ~lane_any(tied & (signs == 0), axis)

    def add_up(dx: Array) -> str | None:
        error = np.abs(lane_sum(dx.astype(g.dtype) * signs, axis) - g)
        right = error <= growth * np.abs(g) + count * max(trial.underflow, float_format(trial.dtype).subnormal)
        return None if np.all(right | ~judged) else "the gradients of tied elements do not add up to the cotangent"

    slack = np.where((count > 1) | (signs == 0), 1, growth) * np.abs(whole)
    return Allowed(slack=slack, within=(low - kink, high + kink), holds=add_up)
