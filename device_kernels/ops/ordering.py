"""Sorts and searches, on the library's. It is spared half types, and is given integer keys where ties matter."""

from typing import Any

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.trace import Value, where
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.creation import zeros_like
from opconform.device_kernels.ops.indexing import scatter, take, take_along_axis
from opconform.device_kernels.ops.manipulation import converted, dense, flip
from opconform.device_kernels.rows import Row
from opconform.harness.dtypes import SIGNED, accumulator, bool_, is_inexact

_SIGNED_BY_SIZE = {dtype.itemsize: dtype for dtype in SIGNED}


def _key(x: Value, inversion: Value) -> Value:
    """An integer in the same order, in which the zeros tie, and the NaNs tie above all else."""
    if x.dtype.kind != "f":
        return x ^ inversion
    bits: Value = x.stored.bits
    largest = 2 ** (8 * bits.dtype.itemsize - 1) - 1
    ordered: Value = where(x != x, largest, where(bits < 0, -(bits & largest), bits))
    return ordered ^ inversion


def _order(engine: Engine, x: Buffer, axis: int, descending: bool, count: int) -> Buffer:
    """The first `count` indices of the stable order."""
    keys = x.swapaxes(axis, -1)
    if is_inexact(x.dtype):
        keys = engine.map(_key, _SIGNED_BY_SIZE[x.itemsize], keys, -descending)
    elif descending:
        keys = engine.map(_key, x.dtype, keys, -1)
    return dense(engine, engine.argsort(keys, count).swapaxes(axis, -1))


def _widened(engine: Engine, x: Buffer) -> Buffer:
    return converted(engine, x, accumulator(x.dtype))


def _has_negative_zero(row: Row, x: Value) -> Value:
    return row.min(x.bits) == -1 << 8 * x.dtype.itemsize - 1


@kernel("argsort", library="numpy")
def argsort(engine: Engine, x: Buffer, *, axis: int, descending: bool, stable: bool) -> Buffer:
    return _order(engine, x, axis, descending, x.shape[axis])


@kernel("sort", library="numpy")
def sort(engine: Engine, x: Buffer, *, axis: int, descending: bool, stable: bool) -> Buffer:
    """The fast sort is not stable, which shows only in the order of -0 and +0."""
    if is_inexact(x.dtype) and x.size and engine.item(engine.reduce(_has_negative_zero, bool_, x, axis=None)):
        return take_along_axis(engine, x, _order(engine, x, axis, descending, x.shape[axis]), axis=axis)
    kind = "stable" if x.itemsize == 1 else None  # a radix sort
    ascending = converted(engine, engine.library().sort(_widened(engine, x), axis, kind), x.dtype)
    return flip(engine, ascending, axis=axis) if descending else ascending


def _unsorted(engine: Engine, g: Buffer, x: Buffer, axis: int, descending: bool) -> Buffer:
    order = _order(engine, x, axis, descending, g.shape[axis])
    return scatter(engine, zeros_like(engine, x, dtype=None), order, g, axis=axis)


@gradient("sort")
def sort_gradient(engine: Engine, g: Buffer, x: Buffer, *, axis: int, descending: bool, stable: bool) -> Buffer:
    return _unsorted(engine, g, x, axis, descending)


@kernel("topk", library="numpy")
def topk(engine: Engine, x: Buffer, k: int, *, axis: int, largest: bool) -> tuple[Buffer, Buffer]:
    order = _order(engine, x, axis, largest, k)
    return take_along_axis(engine, x, order, axis=axis), order


@gradient("topk")
def topk_gradient(engine: Engine, g: Buffer, x: Buffer, k: int, *, axis: int, largest: bool) -> Buffer:
    return _unsorted(engine, g, x, axis, largest)


@kernel("searchsorted", library="numpy")
def searchsorted(engine: Engine, x: Buffer, y: Buffer, *, side: str, sorter: Buffer | None) -> Buffer:
    x = x if sorter is None else take(engine, x, sorter, axis=0)
    return engine.library().searchsorted(_widened(engine, x), _widened(engine, y).reshape(-1), side).reshape(y.shape)


@kernel("isin", library="numpy")
def isin(engine: Engine, x: Buffer, y: Buffer, *, invert: bool) -> Buffer:
    return engine.library().isin(_widened(engine, x), _widened(engine, y), invert=invert)


def _unique(engine: Engine, x: Buffer, **wanted: bool) -> tuple[Any, ...]:
    values, *others = engine.library().unique(_widened(engine, x).reshape(-1), equal_nan=False, **wanted)
    return converted(engine, values, x.dtype), *others


@kernel("unique_counts", library="numpy")
def unique_counts(engine: Engine, x: Buffer) -> tuple[Buffer, ...]:
    return _unique(engine, x, return_counts=True)


@kernel("unique_values", library="numpy")
def unique_values(engine: Engine, x: Buffer) -> Buffer:
    return converted(engine, engine.library().unique(_widened(engine, x).reshape(-1), equal_nan=False), x.dtype)


@kernel("unique_inverse", library="numpy")
def unique_inverse(engine: Engine, x: Buffer) -> tuple[Buffer, ...]:
    values, inverse = _unique(engine, x, return_inverse=True)
    return values, inverse.reshape(x.shape)


@kernel("unique_all", library="numpy")
def unique_all(engine: Engine, x: Buffer) -> tuple[Buffer, ...]:
    values, first, inverse, counts = _unique(engine, x, return_index=True, return_inverse=True, return_counts=True)
    return values, first, inverse.reshape(x.shape), counts
