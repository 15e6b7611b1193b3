"""Shape and dtype inference shared by the ops. An op's `infer` also refuses invalid arguments."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.harness.dtypes import DType, Shape, bool_, native

UNKNOWN = -1  # a dimension that depends on the data or on what is fed


@dataclass(frozen=True, slots=True)
class Spec:
    """An array without its data."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def admits(self, shape: Shape) -> bool:
        if shape == self.shape or len(shape) != self.ndim:
            return shape == self.shape
        return all(ours in (theirs, UNKNOWN) for ours, theirs in zip(self.shape, shape, strict=True))


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast") from None


def normalize_axis(axis: int, ndim: int, name: str = "axis") -> int:
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name}={axis} is out of range for {ndim} dimensions")
    return axis % ndim


def normalize_axes(axes: int | tuple[int, ...] | None, ndim: int, name: str = "axis") -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    normalized = tuple(normalize_axis(axis, ndim, name) for axis in (axes if isinstance(axes, tuple) else (axes,)))
    if len(set(normalized)) < len(normalized):
        raise ValueError(f"{name}={axes} names an axis twice")
    return normalized


@dataclass(frozen=True)
class Elementwise:
    """The inference of an op whose every output element depends on the matching input elements alone."""

    result: Callable[[DType], DType] = native

    def __call__(self, *operands: Any, **attrs: Any) -> Spec:
        specs = [operand for operand in operands if isinstance(operand, Spec)]
        return Spec(broadcast_shapes(*(spec.shape for spec in specs)), self.result(specs[-1].dtype))


elementwise = Elementwise()
predicate = Elementwise(lambda _: bool_)


def sum_to_shape(values: Any, shape: Shape) -> Any:
    """Undo broadcasting, as a gradient must."""
    if values.shape == shape:
        return values
    values = np.broadcast_to(values, np.broadcast_shapes(values.shape, shape))
    extra = values.ndim - len(shape)
    axes = (*range(extra), *(extra + axis for axis, length in enumerate(shape) if length == 1))
    return np.reshape(np.sum(values, axis=axes), shape)
