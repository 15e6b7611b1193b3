"""The terms in which data movement is planned, before any array is at hand."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from opconform.harness.dtypes import Array, DType, Shape

# Called with every array of a plan, in order. The result is true if an index was out of range. It is tested only when
# the indices are the user's, so a device may return a flag that it has yet to compute.
Launch: TypeAlias = Callable[..., Any]
Pooling: TypeAlias = Literal["sum", "max", "argmax"]


class Region(NamedTuple):
    """A view of array number `array` of a launch. `offset` (from its first element) and `strides` are bytes."""

    array: int
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, array: int, dtype: DType, shape: Shape, offset: int = 0) -> Self:
        strides = tuple(prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
        return cls(array, dtype, shape, strides, offset)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dense(self) -> bool:
        steps = zip(self.shape, self.strides, self.reshape(self.shape).strides, strict=True)
        return all(size == 1 or own == dense for size, own, dense in steps)

    def reshape(self, shape: Shape) -> Self:
        """The same memory under another shape; the region must be dense."""
        return self.dense(self.array, self.dtype, shape, self.offset)

    def transpose(self, axes: Sequence[int]) -> Self:
        """The axes given, in that order. An axis left out stays at its first element."""
        return self._replace(shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def splice(self, axis: int, removed: int, shape: Shape = (), strides: tuple[int, ...] | None = None) -> Self:
        """With `removed` axes from `axis` on replaced by new ones, which broadcast unless they are given strides."""
        strides = strides or (0,) * len(shape)
        return self._replace(
            shape=(*self.shape[:axis], *shape, *self.shape[axis + removed :]),
            strides=(*self.strides[:axis], *strides, *self.strides[axis + removed :]),
        )

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> Self:
        """`length` elements along `axis`, from `start` on, `step` apart."""
        size, stride = self.shape[axis], self.strides[axis]
        if length and not (0 <= start < size and 0 <= start + (length - 1) * step < size):
            raise ValueError(f"{length} elements from {start} on, with step={step}, do not fit in an axis of {size}")
        moved = self._replace(offset=self.offset + start * stride)
        return moved.splice(axis % self.ndim, 1, (length,), (stride * step if length > 1 else stride,))

    def select(self, axis: int, index: int) -> Self:
        return self.narrow(axis, index, 1).splice(axis % self.ndim, 1)

    def broadcast_to(self, shape: Shape) -> Self:
        if self.shape != shape and np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"shape {list(self.shape)} does not broadcast to {list(shape)}")
        own = tuple(stride if size != 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - self.ndim) + own)


class Lookup(NamedTuple):
    """An array that is addressed by indices: element `p` lies at `base[p]` plus each `indices[p][k] * strides[k]`.

    `indices` has the shape of `base`, then one axis of components. Component k is in range in [0, lengths[k]); with
    `wrap`, a negative one counts from the end first. An element with a component out of range is not accessed.
    """

    base: Region
    indices: Region
    lengths: tuple[int, ...]
    strides: tuple[int, ...]
    wrap: bool


class Taps(NamedTuple):
    """Which inputs each output draws on along one axis, as host arrays. A source of -1 stands for no input."""

    source: Array  # int64 [outputs, taps]
    weight: Array  # float64 [outputs, taps]
    divisor: Array  # float64 [outputs]
