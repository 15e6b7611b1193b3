"""A lane is the set of elements that one result depends on. These helpers treat all the lanes of an array at once."""

import math
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.dtypes import Shape
from opconform.harness.shapes import Spec, normalize_axes

Axes: TypeAlias = int | tuple[int, ...] | None


def lane_length(shape: Shape, axis: Axes) -> int:
    return math.prod(shape[each] for each in normalize_axes(axis, len(shape)))


def reduced_shape(shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    axes = normalize_axes(axis, len(shape))
    return tuple(1 if each in axes else length for each, length in enumerate(shape) if keepdims or each not in axes)


def per_lane(values: Any, x: Any, axis: Axes, keepdims: bool = True) -> Any:
    """One value for each lane of x, with or without the reduced axes."""
    return np.reshape(values, reduced_shape(x.shape, axis, keepdims))


def lane_sum(x: Any, axis: Axes) -> Any:
    return np.sum(x, axis=axis, keepdims=True)


def lane_any(mask: Any, axis: Axes) -> Any:
    return np.any(mask, axis=axis, keepdims=True)


def infinite_lanes(x: Any, axis: Axes) -> Any:
    """The lanes that hold an infinity and no NaN."""
    return lane_any(np.isinf(x), axis) & ~lane_any(np.isnan(x), axis)


def one_shape(**operands: Spec | None) -> Spec:
    """The first operand, whose shape all that are given must have."""
    (first_name, first), *others = ((name, each) for name, each in operands.items() if each is not None)
    for name, each in others:
        if each.shape != first.shape:
            raise ValueError(f"{name} has shape {list(each.shape)}, but {first_name} has {list(first.shape)}")
    return first
