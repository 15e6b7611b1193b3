"""Ops that pick or place elements by index or by mask. An index out of range raises IndexError."""

from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import ALL, FLOAT, INT, NUMERIC, Array, DType, float32, int64, native
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import UNKNOWN, Spec, broadcast_shapes, normalize_axis
from opconform.harness.signature import Indices, Mask
from opconform.reference_kernels.linear_rules import carried_back, sums
from opconform.reference_kernels.moves import counts, exact_indices, first_of, move, require_rank, same, with_length


def in_range(indices: Array, length: int, *, negative: bool = True) -> Array:
    """The indices, counted from the start."""
    outside = (indices >= length) | (indices < (-length if negative else 0))
    if outside.any():
        raise IndexError(f"index {indices[first_of(outside)]} is out of range for an axis of length {length}")
    indices = indices.astype(int64)
    return np.where(indices < 0, indices + length, indices)


def _take_shape(x: Spec, indices: Spec, *, axis: int | None) -> Spec:
    require_rank("indices", indices.shape, 1, 1)
    if axis is None and x.ndim != 1:
        raise ValueError(f"axis=None is for a 1-D x, and x has shape {list(x.shape)}")
    return replace(x, shape=with_length(x.shape, normalize_axis(axis or 0, x.ndim), indices.size))


@move(_take_shape)
def take(x: Array, indices: Indices, *, axis: int | None = None) -> Any:
    return np.take(x, in_range(indices, x.shape[axis or 0]), axis or 0)


def _take_along_axis_shape(x: Spec, indices: Spec, *, axis: int) -> Spec:
    along = normalize_axis(axis, x.ndim)
    require_rank("indices", indices.shape, x.ndim, x.ndim)
    return replace(x, shape=broadcast_shapes(with_length(x.shape, along, indices.shape[along]), indices.shape))


@move(_take_along_axis_shape)
def take_along_axis(x: Array, indices: Indices, *, axis: int = -1) -> Any:
    return np.take_along_axis(x, in_range(indices, x.shape[axis]), axis)


def _gather_nd_shape(x: Spec, indices: Spec) -> Spec:
    require_rank("indices", indices.shape, 1)
    if indices.shape[-1] > x.ndim:
        raise ValueError(f"indices has shape {list(indices.shape)}, which addresses more than the {x.ndim} axes of x")
    return replace(x, shape=indices.shape[:-1] + x.shape[indices.shape[-1] :])


@move(_gather_nd_shape)
def gather_nd(x: Array, indices: Indices) -> Any:
    """The last axis of `indices` addresses the leading axes of `x`."""
    components = tuple(map(in_range, np.moveaxis(indices, -1, 0), x.shape))
    return x[components] if components else np.broadcast_to(x, indices.shape[:-1] + x.shape)


def _scatter_shape(x: Spec, indices: Spec, updates: Spec, *, axis: int) -> Spec:
    along = normalize_axis(axis, x.ndim)
    if indices.shape != updates.shape:
        raise ValueError(f"indices has shape {list(indices.shape)}, but updates has {list(updates.shape)}")
    if indices.ndim != x.ndim or with_length(indices.shape, along) != with_length(x.shape, along):
        raise ValueError(f"indices has shape {list(indices.shape)}, which differs from {list(x.shape)} off axis={axis}")
    return x


def _targets(x: Array, indices: Array, axis: int) -> Array:
    """The flat position in `x` of each update."""
    return np.asarray(take_along_axis(np.arange(x.size).reshape(x.shape), indices, axis=axis))


def _hits(x: Array, targets: Array) -> Array:
    return np.bincount(targets.ravel(), minlength=x.size).reshape(x.shape)


def _any_duplicate_wins(trial: Trial, x: Array, indices: Array, updates: Array, *, axis: int) -> Allowed:
    targets = _targets(x, indices, axis)
    contested = _hits(x, targets) > 1

    def holds(out: Array) -> str | None:
        strays = contested & (_hits(x, targets[same(out.ravel()[targets], updates)]) == 0)
        if not strays.any():
            return None
        return f"out{list(first_of(strays))} is {out[first_of(strays)]}, which is none of the updates sent there"

    return Allowed(free=contested, holds=holds)


def _scatter_gradient(g: Array, x: Array, indices: Array, updates: Array, *, axis: int) -> Any:
    return carried_back(g, lambda base, sent: scatter(base, indices, sent, axis=axis), x, updates)


def _any_duplicate_learns(trial: Trial, g: Array, x: Array, indices: Array, updates: Array, *, axis: int) -> Any:
    targets = _targets(x, indices, axis)
    sent, contested = g.ravel()[targets], _hits(x, targets).ravel()[targets] > 1
    return Allowed(), Allowed(also=[sent, np.where(contested, 0, sent)])


@move(_scatter_shape, rule=_any_duplicate_wins, gradient=Gradient(_scatter_gradient, _any_duplicate_learns))
def scatter(x: Array, indices: Indices, updates: Array, *, axis: int = 0) -> Any:
    """A copy of `x` with the updates put along the axis. Among duplicates, any one wins."""
    out = x.flatten()
    out[_targets(x, indices, axis).ravel()] = updates.ravel()
    return out.reshape(x.shape)


def _scatter_add_gradient(g: Array, x: Array, indices: Array, updates: Array, *, axis: int) -> Any:
    return g, take_along_axis(g, indices, axis=axis)


@op(NUMERIC, sums, infer=_scatter_shape, gradient=Gradient(_scatter_add_gradient, sums))
def scatter_add(x: Array, indices: Indices, updates: Array, *, axis: int = 0) -> Any:
    out = x.flatten()
    np.add.at(out, _targets(x, indices, axis).ravel(), updates.ravel())
    return out.reshape(x.shape)


def _masked_select_shape(x: Spec, mask: Spec) -> Spec:
    if mask.shape != x.shape:
        raise ValueError(f"mask has shape {list(mask.shape)}, but x has {list(x.shape)}")
    return replace(x, shape=(UNKNOWN,))


@move(_masked_select_shape)
def masked_select(x: Array, mask: Mask) -> Any:
    return x[mask]


def _embedding_shape(weight: Spec, indices: Spec, *, padding_idx: int | None) -> Spec:
    require_rank("weight", weight.shape, 2, 2)
    rows, width = weight.shape
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"padding_idx={padding_idx} is out of range for {rows} rows")
    return replace(weight, shape=(*indices.shape, width))


def _embedding_gradient(g: Array, weight: Array, indices: Array, *, padding_idx: int | None) -> Any:
    (gradient,) = carried_back(g, lambda labels: embedding(labels, indices), weight)
    if padding_idx is not None:
        gradient[padding_idx] = 0
    return gradient


@move(_embedding_shape, dtypes=FLOAT, gradient=Gradient(_embedding_gradient, sums))
def embedding(weight: Array, indices: Indices, *, padding_idx: int | None = None) -> Any:
    """The row `padding_idx` is looked up like any other, and gets no gradient."""
    return weight[in_range(indices, len(weight), negative=False)]


def _one_hot_shape(x: Spec, num_classes: int, *, dtype: DType) -> Spec:
    return Spec(x.shape + counts(num_classes, "num_classes", 1), dtype)


@op(INT, infer=_one_hot_shape)
def one_hot(x: Array, num_classes: int, *, dtype: DType = float32) -> Any:
    return (in_range(x, num_classes, negative=False)[..., None] == np.arange(num_classes)).astype(dtype)


def _nonzero_shape(x: Spec) -> list[Spec]:
    require_rank("x", x.shape, 1)
    return [Spec((UNKNOWN,), int64)] * x.ndim


@op(ALL, exact_indices, infer=_nonzero_shape, computes_in=native)
def nonzero(x: Array) -> Any:
    return np.nonzero(x != 0)
