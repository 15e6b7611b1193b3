"""Vector norms of any order: their values, gradients and rules."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import Array, float_format
from opconform.harness.estimate import analyse
from opconform.harness.op import Gradient
from opconform.reference_kernels.extremum_rules import any_shares, even_shares
from opconform.reference_kernels.lanes import Axes, lane_any, lane_sum, per_lane
from opconform.reference_kernels.moments import sum_of_squares


def norm(x: Any, axis: Axes, ord: float) -> Any:
    if ord == 0:
        return lane_sum(x != 0, axis).astype(x.dtype)
    if ord == 1:
        return lane_sum(np.abs(x), axis)
    if ord == 2:
        return np.sqrt(sum_of_squares(x, axis, 1))
    if ord == math.inf:
        return np.max(np.abs(x), axis=axis, keepdims=True, initial=0)
    if ord == -math.inf:
        return np.min(np.abs(x), axis=axis, keepdims=True)
    return lane_sum(np.abs(x) ** ord, axis) ** (1 / x.dtype.type(ord))


def _scaled_norm(x: Any, *, axis: Axes, keepdims: bool, ord: float) -> Any:
    largest = norm(x, axis, math.inf)
    return per_lane(largest * norm(x / largest, axis, ord), x, axis, keepdims)


def norm_rule(trial: Trial, x: Array, *, axis: Axes, keepdims: bool, ord: float) -> Allowed:
    """The powers are summed as they are, or after scaling by the largest magnitude."""
    if ord == 0 or math.isinf(ord):
        return Allowed()
    stable = [trial.call.op.reference] + [_scaled_norm] * (ord not in (1, 2))  # `sum_of_squares` covers both
    return analyse(trial, *stable)


def _shares(x: Array, axis: Axes, ord: float) -> Any:
    return even_shares(np.abs(x), norm(x, axis, ord), axis)


def _gradient(g: Array, x: Array, *, axis: Axes, ord: float, **_: Any) -> Any:
    g = per_lane(g, x, axis)
    if ord == 0:
        return np.zeros_like(x)
    if ord == 1:
        return g * np.sign(x)
    if math.isinf(ord):
        return g * np.sign(x) * _shares(x, axis, ord)
    size = norm(x, axis, ord)
    slope = x / size if ord == 2 else np.where(x < 0, -1.0, 1.0) * (np.abs(x) / size) ** (x.dtype.type(ord) - 1)
    return np.where(size == 0, 0, g * slope)


def _gradient_of_powers(g: Array, x: Array, *, axis: Axes, ord: float, **_: Any) -> Any:
    """The chain rule as it comes, in which a small cotangent or a large norm may underflow."""
    if ord == 2:
        return x * (per_lane(g, x, axis) / norm(x, axis, ord))
    outer = per_lane(g, x, axis) * lane_sum(np.abs(x) ** ord, axis) ** (1 / x.dtype.type(ord) - 1)
    return np.where(x < 0, -1.0, 1.0) * np.abs(x) ** (x.dtype.type(ord) - 1) * outer


def _gradient_rule(trial: Trial, g: Array, x: Array, *, axis: Axes, ord: float, **_: Any) -> Allowed:
    g = per_lane(g, x, axis)
    if math.isinf(ord):
        return any_shares(trial, g, _shares(x, axis, ord), axis, np.sign(x))
    allowed = analyse(trial, _gradient, *[_gradient_of_powers] * (ord not in (0, 1)))
    if ord < 1:  # not convex, so that a zero is a pole and no kink
        return replace(allowed, free=lane_any((x == 0) | ~np.isfinite(x), axis) & (ord != 0))
    slack = np.where(lane_any(x != 0, axis), allowed.slack, np.abs(g))
    overflows = ~(2 * norm(x, axis, ord) <= float_format(trial.dtype).max)  # a kernel may start from the rounded norm
    return replace(allowed, slack=slack, free=overflows)


NORM_GRADIENT = Gradient(_gradient, _gradient_rule)
