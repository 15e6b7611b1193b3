"""Ops that rearrange elements and compute nothing."""

from typing import Any, Literal

import numpy as np

import opconform.reference_kernels.manipulation_shapes as shapes
from opconform.harness.dtypes import Array, Scalar
from opconform.harness.signature import Indices
from opconform.reference_kernels.linear_rules import adjoint
from opconform.reference_kernels.moves import Ints, element, move


@move(shapes.reshape, may_alias=True)
def reshape(x: Array, shape: Ints) -> Any:
    return np.reshape(x, shape)


@move(shapes.permute_dims, may_alias=True)
def permute_dims(x: Array, axes: tuple[int, ...]) -> Any:
    return np.permute_dims(x, axes)


@move(shapes.matrix_transpose, may_alias=True)
def matrix_transpose(x: Array) -> Any:
    return np.swapaxes(x, -1, -2)


@move(shapes.moveaxis, may_alias=True)
def moveaxis(x: Array, source: Ints, destination: Ints) -> Any:
    return np.moveaxis(x, source, destination)


@move(shapes.expand_dims, may_alias=True)
def expand_dims(x: Array, axis: Ints) -> Any:
    return np.expand_dims(x, axis)


@move(shapes.squeeze, may_alias=True)
def squeeze(x: Array, axis: Ints) -> Any:
    return np.squeeze(x, axis)


@move(shapes.broadcast_to, may_alias=True)
def broadcast_to(x: Array, shape: tuple[int, ...]) -> Any:
    return np.broadcast_to(x, shape)


@move(shapes.concat)
def concat(arrays: list[Array], *, axis: int | None = 0) -> Any:
    """With no axis, the arrays are flattened first."""
    return np.concatenate(arrays, axis)


@move(shapes.stack)
def stack(arrays: list[Array], *, axis: int = 0) -> Any:
    return np.stack(arrays, axis)


@move(shapes.unstack, may_alias=True)
def unstack(x: Array, *, axis: int = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


@move(shapes.split, may_alias=True)
def split(x: Array, sections: Ints, *, axis: int = 0) -> Any:
    """Into so many equal parts, or into parts of these lengths."""
    return tuple(np.split(x, sections if isinstance(sections, int) else np.cumsum(sections)[:-1], axis))


@move(shapes.sliced, may_alias=True)
def slice(
    x: Array,
    *,
    axes: tuple[int, ...],
    starts: tuple[int, ...],
    ends: tuple[int, ...],
    steps: tuple[int, ...] | None = None,
) -> Any:
    """Python's `start:end:step` along each of the axes."""
    return x[shapes.slices(x.ndim, axes, starts, ends, steps)]


@move(shapes.flip, may_alias=True)
def flip(x: Array, *, axis: Ints | None = None) -> Any:
    return np.flip(x, axis)


@move(shapes.roll)
def roll(x: Array, shift: Ints, *, axis: Ints | None = None) -> Any:
    """With no axis, the elements roll in row-major order."""
    return x if axis == () else np.roll(x, shift, axis)


@move(shapes.repeat)
def repeat(x: Array, repeats: int | Indices, *, axis: int | None = None) -> Any:
    if np.any(np.less(repeats, 0)):
        raise ValueError(f"repeat: repeats has the negative count {np.min(repeats)}")
    return np.repeat(x, np.asarray(repeats).astype(np.int64), axis)


@move(shapes.tile)
def tile(x: Array, repetitions: tuple[int, ...]) -> Any:
    return np.tile(x, repetitions)


def _padded(x: Array, widths: Any, *, mode: Any, value: Scalar) -> Any:
    if mode != "constant":
        return np.pad(x, widths, mode) if x.ndim else x
    sides = list(zip(x.shape, widths, strict=True))
    out = np.full([before + length + after for length, (before, after) in sides], element(value, x.dtype, "value"))
    out[tuple(np.s_[before : before + length] for length, (before, _) in sides)] = x
    return out


@move(shapes.pad, gradient=adjoint(lambda x, widths, *, mode, value: _padded(x, widths, mode=mode, value=0)))
def pad(
    x: Array,
    widths: tuple[tuple[int, int], ...],
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: Scalar = 0,
) -> Any:
    """`widths` has a (before, after) pair for each axis. Reflection does not repeat the edge."""
    return _padded(x, widths, mode=mode, value=value)


def _diagonal_numbers(x: Array) -> Array:
    rows, columns = x.shape[-2:]
    return np.arange(columns) - np.arange(rows)[:, None]


@move(shapes.matrices)
def tril(x: Array, *, k: int = 0) -> Any:
    return np.where(_diagonal_numbers(x) <= k, x, np.zeros((), x.dtype))


@move(shapes.matrices)
def triu(x: Array, *, k: int = 0) -> Any:
    return np.where(_diagonal_numbers(x) >= k, x, np.zeros((), x.dtype))
