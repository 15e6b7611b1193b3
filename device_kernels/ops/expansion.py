"""The manipulation ops that repeat elements or put new ones around them. A repeat's gradient is a sum."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.trace import Value, where
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.creation import scalar
from opconform.device_kernels.ops.indexing import take, take_gradient, taken
from opconform.device_kernels.ops.manipulation import Ints, as_tuple, converted, copy, dense
from opconform.device_kernels.plan import MAX_PLANS, Plan, planned
from opconform.device_kernels.regions import Region
from opconform.device_kernels.rows import SUM, Row
from opconform.harness.dtypes import Array, Scalar, Shape, accumulator, float64, int64

Widths = tuple[tuple[int, int], ...]


def _summed(engine: Engine, g: Buffer, split: Shape, axes: tuple[int, ...], shape: Shape) -> Buffer:
    """`g`, seen in the shape `split`, summed over `axes` into an array of `shape`."""
    return dense(engine, engine.reduce(Row.sum, g.dtype, dense(engine, g).reshape(split), axis=axes)).reshape(shape)


@kernel("broadcast_to")
@planned
def broadcast_to(plan: Plan, x: Region, shape: Ints) -> Region:
    return plan.copied(x.broadcast_to(as_tuple(shape)))


@gradient("broadcast_to")
def broadcast_to_gradient(engine: Engine, g: Buffer, x: Buffer, shape: Ints) -> Buffer:
    own = (1,) * (g.ndim - x.ndim) + x.shape
    return _summed(engine, g, g.shape, tuple(axis for axis, size in enumerate(own) if size == 1), x.shape)


def _tiling(shape: Shape, repetitions: Ints) -> list[tuple[int, int]]:
    """The repetitions and the size of each axis of the result."""
    counts = as_tuple(repetitions)
    rank = max(len(shape), len(counts))
    return list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - len(shape)) + shape, strict=True))


@kernel("tile")
@planned
def tile(plan: Plan, x: Region, repetitions: Ints) -> Region:
    tiling = _tiling(x.shape, repetitions)
    x = x.broadcast_to(tuple(size for _, size in tiling))
    for axis, (count, _) in enumerate(tiling):
        x = x.splice(2 * axis, 0, (count,))
    return plan.copied(x, tuple(map(prod, tiling)))


@gradient("tile")
def tile_gradient(engine: Engine, g: Buffer, x: Buffer, repetitions: Ints) -> Buffer:
    split = sum(_tiling(x.shape, repetitions), ())
    return _summed(engine, g, split, tuple(range(0, len(split), 2)), x.shape)


@kernel("repeat")
def repeat(engine: Engine, x: Buffer, repeats: int | Buffer, *, axis: int | None) -> Buffer:
    if isinstance(count := _one_count(engine, repeats), int):
        return _repeat_evenly(engine, x, count, axis)
    return take(engine, dense(engine, x).reshape(-1) if axis is None else x, _sources(engine, repeats), axis=axis)


@gradient("repeat")
def repeat_gradient(engine: Engine, g: Buffer, x: Buffer, repeats: int | Buffer, *, axis: int | None) -> Buffer:
    if isinstance(count := _one_count(engine, repeats), int):
        after = x.ndim if axis is None else axis % x.ndim + 1
        return _summed(engine, g, (*x.shape[:after], count, *x.shape[after:]), (after,), x.shape)
    like = engine.view(x, (x.size,), (0,)) if axis is None else x
    return take_gradient(engine, g, like, _sources(engine, repeats), axis=axis).reshape(x.shape)


def _one_count(engine: Engine, repeats: int | Buffer) -> int | None:
    if not isinstance(repeats, int) and repeats.size != 1:
        return None
    return _non_negative(repeats if isinstance(repeats, int) else engine.item(repeats))


def _non_negative(count: int) -> int:
    if count < 0:
        raise ValueError(f"repeats has the negative count {count}")
    return count


@planned
def _repeat_evenly(plan: Plan, x: Region, count: int, axis: int | None) -> Region:
    if axis is None:
        return plan.copied(x.splice(x.ndim, 0, (count,)), (x.size * count,))
    axis %= x.ndim
    return plan.copied(x.splice(axis + 1, 0, (count,)), x.splice(axis, 1, (x.shape[axis] * count,)).shape)


def _count_summary(row: Row, count: Value) -> tuple[Value, Value]:
    """The least count, and a total that cannot wrap."""
    return row.min(count), row.sum(count.astype(float64))


def _sources(engine: Engine, repeats: Buffer) -> Buffer:
    """The index that each output repeats: how many runs have ended by then."""
    if not repeats.size:
        return engine.empty((0,), int64)
    least, length = map(engine.item, engine.reduce(_count_summary, (repeats.dtype, float64), repeats, axis=None))
    _non_negative(least)
    if length >= 2**53:
        raise ValueError(f"repeats adds up to {length:.3g} elements, which is too many")
    ends, sources = engine.empty(repeats.shape, int64), engine.empty((int(length) + 1,), int64)
    engine.scan(SUM, ends, converted(engine, repeats, int64), axis=0)
    engine.scan(SUM, sources, _histogram(engine, ends, sources.size), axis=0)
    return sources[:-1]


@planned
def _histogram(plan: Plan, values: Region, bins: int) -> Region:
    out = plan.zeros((bins,), int64)
    plan.scatter(taken(out, values, 0)[0], plan.constant(np.ones((), int64)).broadcast_to(values.shape), add=True)
    return out


@kernel("pad")
@planned
def pad(plan: Plan, x: Region, widths: Widths, *, mode: str, value: Scalar) -> Region:
    out = plan.empty(tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)), x.dtype)
    borders, inner = [], out
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        whole, inner = inner, inner.narrow(axis, before, size)
        sides = (0, before), (before + size, after)
        borders += [(whole.narrow(axis, at, width), inner, axis, at - before) for at, width in sides if width]
    moves = [(inner, x)]
    if mode == "constant":
        filling = plan.constant(scalar(value, x.dtype))
        plan.copy(moves + [(border, filling) for border, *_ in borders])
        return out
    plan.copy(moves)
    for border, filled, axis, start in reversed(borders):  # each draws on the borders of the axes after it
        if border.size:
            indices = _origins(start + np.arange(border.shape[axis]), x.shape[axis], mode)
            plan.gather(border, taken(filled, plan.constant(indices), axis)[0])
    return out


def _origins(positions: Array, size: int, mode: str) -> Array:
    """The index that each position outside [0, size) shows."""
    if mode == "wrap":
        return positions % size
    if mode == "edge" or size == 1:
        return positions.clip(0, size - 1)
    period = 2 * size - 2
    return np.where(positions % period < size, positions % period, -positions % period)


@gradient("pad")
def pad_gradient(engine: Engine, g: Buffer, x: Buffer, widths: Widths, *, mode: str, value: Scalar) -> Buffer:
    if mode == "constant" or not x.size:
        return copy(engine, g[*(slice(at, at + size) for size, (at, _) in zip(x.shape, widths, strict=True)), ...])
    return converted(engine, _folded(engine, converted(engine, g, accumulator(g.dtype)), widths, mode), x.dtype)


@planned
def _folded(plan: Plan, g: Region, widths: Widths, mode: str) -> Region:
    """Each border added to the elements that it shows."""
    g = plan.copied(g)
    for axis, (before, after) in enumerate(widths):
        size = g.shape[axis] - before - after
        whole, g = g, g.narrow(axis, before, size)
        for at, width in (0, before), (before + size, after):
            indices = plan.constant(_origins(at - before + np.arange(width), size, mode))
            plan.scatter(taken(g, indices, axis)[0], whole.narrow(axis, at, width), add=True)
    return plan.copied(g)


def _kept(keep: Value, x: Any) -> Any:
    return where(keep, x, 0)


def _diagonal_mask(engine: Engine, rows: int, columns: int, k: int, lower: bool) -> Buffer:
    """A mask that is constant along each diagonal, and so takes one byte for each."""
    diagonals = np.arange(-rows, columns + 1)
    return engine.view(engine.upload(diagonals <= k if lower else diagonals >= k)[rows:], (rows, columns), (-1, 1))


_triangle: Callable[..., Buffer] = lru_cache(MAX_PLANS)(_diagonal_mask)


@kernel("tril")
def tril(engine: Engine, x: Buffer, *, k: int) -> Buffer:
    return engine.map(_kept, x.dtype, _triangle(engine, *x.shape[-2:], k, True), x)


@kernel("triu")
def triu(engine: Engine, x: Buffer, *, k: int) -> Buffer:
    return engine.map(_kept, x.dtype, _triangle(engine, *x.shape[-2:], k, False), x)


@gradient("tril")
def tril_gradient(engine: Engine, g: Buffer, x: Buffer, *, k: int) -> Buffer:
    return tril(engine, g, k=k)


@gradient("triu")
def triu_gradient(engine: Engine, g: Buffer, x: Buffer, *, k: int) -> Buffer:
    return triu(engine, g, k=k)
