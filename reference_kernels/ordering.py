"""Sorts, searches and sets. NaN is the largest value, and -0 ties with +0."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

import opconform.reference_kernels.ordering_rules as rules
from opconform.harness.dtypes import ORDERED, REAL, Array, accumulator, bool_, int64
from opconform.harness.op import Function, Gradient, op
from opconform.harness.shapes import UNKNOWN, Spec, normalize_axis
from opconform.harness.signature import Indices, Operand
from opconform.reference_kernels.indexing import in_range
from opconform.reference_kernels.linear_rules import adjoint
from opconform.reference_kernels.moves import require_rank, with_length
from opconform.reference_kernels.ordering_rules import shared_among_ties, stable_order

_ordering_op = partial(op, computes_in=accumulator)  # NumPy does not order bfloat16's NaNs


def _sort_shape(x: Spec, *, axis: int, **attrs: Any) -> Spec:
    normalize_axis(axis, x.ndim)
    return x


def _leading(x: Array, k: int, axis: int, descending: bool) -> Array:
    return np.take(stable_order(x, axis, descending), np.arange(k), axis)


def _unsorted(g: Array, x: Array, axis: int, descending: bool) -> Any:
    return adjoint(np.take_along_axis).reference(g, x, _leading(x, g.shape[axis], axis, descending), axis)


_SORT_GRADIENT = Gradient(
    lambda g, x, *, axis, descending, stable: _unsorted(g, x, axis, descending),
    lambda trial, g, x, *, axis, descending, stable: shared_among_ties(trial, x, axis, descending),
)
_TOPK_GRADIENT = Gradient(
    lambda g, x, k, *, axis, largest: _unsorted(g, x, axis, largest),
    lambda trial, g, x, k, *, axis, largest: shared_among_ties(trial, x, axis, largest),
)


@_ordering_op(REAL, rules.sorted_values, infer=_sort_shape, gradient=_SORT_GRADIENT)
def sort(x: Array, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return np.take_along_axis(x, stable_order(x, axis, descending), axis)


@_ordering_op(REAL, rules.sorting_indices, infer=lambda x, **attrs: Spec(_sort_shape(x, **attrs).shape, int64))
def argsort(x: Array, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return stable_order(x, axis, descending)


def _topk_shape(x: Spec, k: int, *, axis: int, largest: bool) -> tuple[Spec, Spec]:
    length = x.shape[normalize_axis(axis, x.ndim)]
    if not 0 <= k <= length:
        raise ValueError(f"k={k} is out of range for an axis of length {length}")
    shape = with_length(x.shape, axis, k)
    return Spec(shape, x.dtype), Spec(shape, int64)


@_ordering_op(REAL, rules.top_elements, infer=_topk_shape, gradient=_TOPK_GRADIENT)
def topk(x: Array, k: int, *, axis: int = -1, largest: bool = True) -> Any:
    """The values, in order, and their indices. Among ties the lowest index comes first."""
    indices = _leading(x, k, axis, largest)
    return np.take_along_axis(x, indices, axis), indices


def _searchsorted_shape(x: Spec, y: Spec, *, side: str, sorter: Spec | None) -> Spec:
    require_rank("x", x.shape, 1, 1)
    if sorter is not None and sorter.shape != x.shape:
        raise ValueError(f"sorter has shape {list(sorter.shape)}, but x has {list(x.shape)}")
    return Spec(y.shape, int64)


@_ordering_op(REAL, rules.insertion_points, infer=_searchsorted_shape)
def searchsorted(
    x: Array, y: Operand, *, side: Literal["left", "right"] = "left", sorter: Indices | None = None
) -> Any:
    """Where each of `y` goes in `x`, which is ascending, or is so in the order `sorter`."""
    return np.searchsorted(x if sorter is None else x[in_range(sorter, x.size)], y, side)


@_ordering_op(ORDERED, infer=lambda x, y, *, invert: Spec(x.shape, bool_))
def isin(x: Operand, y: Operand, *, invert: bool = False) -> Any:
    members = np.sort(y, axis=None)
    found = np.searchsorted(members, x, "left") < np.searchsorted(members, x, "right")
    return (found & np.equal(x, x)) != invert


def _unique_op(*parts: str) -> Callable[[Function], Function]:
    def infer(x: Spec) -> Spec | list[Spec]:
        values = replace(x, shape=(UNKNOWN,))
        others = [Spec(x.shape if part == "inverse" else values.shape, int64) for part in parts]
        return [values, *others] if parts else values

    return _ordering_op(ORDERED, rules.unique_elements(*parts), infer=infer)


@_unique_op("indices", "inverse", "counts")
def unique_all(x: Array) -> Any:
    """The values, where each first occurs, the indices that rebuild `x`, and the counts. Each NaN is distinct."""
    values, first, inverse, counts = np.unique(x.ravel(), True, True, True, equal_nan=False)
    return values, first, inverse.reshape(x.shape), counts


@_unique_op()
def unique_values(x: Array) -> Any:
    return unique_all(x)[0]


@_unique_op("counts")
def unique_counts(x: Array) -> Any:
    values, _, _, counts = unique_all(x)
    return values, counts


@_unique_op("inverse")
def unique_inverse(x: Array) -> Any:
    values, _, inverse, _ = unique_all(x)
    return values, inverse
