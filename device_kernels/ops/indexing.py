"""Ops that move elements by index or by mask. A gather's gradient adds through the same lookup."""

import numpy as np

from opconform.device_kernels.engine import Buffer, Engine, Formula
from opconform.device_kernels.formulas.trace import Value, floor
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.manipulation import converted, dense
from opconform.device_kernels.plan import Plan, planned
from opconform.device_kernels.regions import Lookup, Region
from opconform.harness.dtypes import DType, accumulator, bool_, float32, float64, int64

Addressed = tuple[Lookup, Region]  # with the indices as given, and an axis of components


def along(x: Region, indices: Region, axis: int, *, wrap: bool = True) -> Addressed:
    """Each index picks along `axis`; the other axes broadcast."""
    axis %= x.ndim
    base, given = x.splice(axis, 1, (1,)), indices.splice(indices.ndim, 0, (1,))
    shape = np.broadcast_shapes(base.shape, indices.shape)
    spread = given.broadcast_to((*shape, 1))
    return Lookup(base.broadcast_to(shape), spread, (x.shape[axis],), (x.strides[axis],), wrap), given


def slabs(x: Region, given: Region, axis: int, *, wrap: bool = True) -> Addressed:
    """Each tuple of components picks all of `x` but the axes that it addresses, which start at `axis`."""
    *shape, components = given.shape
    addressed = slice(axis, axis + components)
    base = x.splice(axis, components, tuple(shape))
    spread = given.splice(len(shape), 0, x.shape[addressed.stop :]).splice(0, 0, x.shape[:axis])
    return Lookup(base, spread, x.shape[addressed], x.strides[addressed], wrap), given


def taken(x: Region, indices: Region, axis: int | None, *, wrap: bool = True) -> Addressed:
    return slabs(x, indices.splice(indices.ndim, 0, (1,)), (axis or 0) % x.ndim, wrap=wrap)


def _gathered(plan: Plan, lookup: Lookup, given: Region) -> Region:
    out = plan.empty(lookup.base.shape, lookup.base.dtype)
    plan.gather(out, lookup, given)
    return out


def _taken_whole(plan: Plan, x: Region, indices: Region, axis: int | None, *, wrap: bool = True) -> Region:
    """If most of `x` is read, a dense copy repays itself: whole rows then move at once, and from fewer lines."""
    if 2 * indices.size >= x.shape[axis or 0] and 0 not in x.strides:
        x = plan.dense(x)
    return _gathered(plan, *taken(x, indices, axis, wrap=wrap))


@kernel("take")
@planned
def take(plan: Plan, x: Region, indices: Region, *, axis: int | None) -> Region:
    return _taken_whole(plan, x, indices, axis)


@kernel("take_along_axis")
@planned
def take_along_axis(plan: Plan, x: Region, indices: Region, *, axis: int) -> Region:
    return _gathered(plan, *along(x, indices, axis))


@kernel("gather_nd")
@planned
def gather_nd(plan: Plan, x: Region, indices: Region) -> Region:
    return _gathered(plan, *slabs(x, indices, 0))


@kernel("embedding")
@planned
def embedding(plan: Plan, weight: Region, indices: Region, *, padding_idx: int | None) -> Region:
    return _taken_whole(plan, weight, indices, 0, wrap=False)


@planned
def _sums(plan: Plan, g: Region, x: Region, indices: Region, address: Formula, axis: int | None) -> Region:
    """The gradient of a gather, not yet rounded."""
    out = plan.zeros(x.shape, accumulator(x.dtype))
    lookup, given = address(out, indices, axis)
    plan.scatter(lookup, g, given, add=True)
    return out


@gradient("take")
def take_gradient(engine: Engine, g: Buffer, x: Buffer, indices: Buffer, *, axis: int | None) -> Buffer:
    return converted(engine, _sums(engine, g, x, indices, taken, axis), x.dtype)


@gradient("take_along_axis")
def take_along_axis_gradient(engine: Engine, g: Buffer, x: Buffer, indices: Buffer, *, axis: int) -> Buffer:
    return converted(engine, _sums(engine, g, x, indices, along, axis), x.dtype)


@gradient("gather_nd")
def gather_nd_gradient(engine: Engine, g: Buffer, x: Buffer, indices: Buffer) -> Buffer:
    return converted(engine, _sums(engine, g, x, indices, slabs, 0), x.dtype)


@planned
def _embedding_sums(plan: Plan, g: Region, weight: Region, indices: Region, padding_idx: int | None) -> Region:
    out = plan.zeros(weight.shape, accumulator(weight.dtype))
    lookup, given = taken(out, indices, 0, wrap=False)
    plan.scatter(lookup, g, given, add=True)
    if padding_idx is not None:
        plan.copy([(out.select(0, range(out.shape[0])[padding_idx]), plan.constant(np.zeros((), out.dtype)))])
    return out


@gradient("embedding")
def embedding_gradient(
    engine: Engine, g: Buffer, weight: Buffer, indices: Buffer, *, padding_idx: int | None
) -> Buffer:
    return converted(engine, _embedding_sums(engine, g, weight, indices, padding_idx), weight.dtype)


def _scattered(plan: Plan, x: Region, indices: Region, updates: Region, axis: int, *, add: bool) -> Region:
    out = plan.copied(x)
    lookup, given = along(out, indices, axis)
    plan.scatter(lookup, updates.broadcast_to(lookup.base.shape), given, add=add)
    return out


@kernel("scatter")
@planned
def scatter(plan: Plan, x: Region, indices: Region, updates: Region, *, axis: int) -> Region:
    return _scattered(plan, x, indices, updates, axis, add=False)


@gradient("scatter")
@planned
def scatter_gradient(plan: Plan, g: Region, x: Region, indices: Region, updates: Region, *, axis: int) -> list[Region]:
    zero = plan.constant(np.zeros((), g.dtype))
    return [_scattered(plan, g, indices, zero, axis, add=False), _gathered(plan, *along(g, indices, axis))]


@planned
def _scatter_add(plan: Plan, x: Region, indices: Region, updates: Region, axis: int) -> Region:
    return _scattered(plan, x, indices, updates, axis, add=True)


@kernel("scatter_add")
def scatter_add(engine: Engine, x: Buffer, indices: Buffer, updates: Buffer, *, axis: int) -> Buffer:
    wide = converted(engine, x, accumulator(x.dtype))
    return converted(engine, _scatter_add(engine, wide, indices, updates, axis), x.dtype)


@gradient("scatter_add")
@planned
def scatter_add_gradient(
    plan: Plan, g: Region, x: Region, indices: Region, updates: Region, *, axis: int
) -> list[Region]:
    return [plan.copied(g), _gathered(plan, *along(g, indices, axis))]


@kernel("one_hot")
@planned
def one_hot(plan: Plan, x: Region, num_classes: int, *, dtype: DType | None) -> Region:
    out = plan.zeros((*x.shape, num_classes), dtype or float32)
    lookup, given = along(out, x.splice(x.ndim, 0, (1,)), -1, wrap=False)
    plan.scatter(lookup, plan.constant(np.ones((), out.dtype)).broadcast_to(lookup.base.shape), given, add=False)
    return out


@kernel("masked_select")
def masked_select(engine: Engine, x: Buffer, mask: Buffer) -> Buffer:
    return engine.compress(dense(engine, mask), dense(engine, x))


@planned
def _placed(plan: Plan, values: Region, positions: Region, like: Region) -> Region:
    out = plan.zeros(like.shape, like.dtype)
    plan.scatter(along(out.reshape((out.size,)), positions, 0)[0], values, add=False)
    return out


@gradient("masked_select")
def masked_select_gradient(engine: Engine, g: Buffer, x: Buffer, mask: Buffer) -> Buffer:
    return _placed(engine, g, engine.compress(dense(engine, mask), None), x)


def _coordinates(position: Value, *sizes: Value) -> tuple[Value, ...]:
    """Divided as floats, which vectorizes, and is exact for positions below 2^53."""
    inner = []
    for size in reversed(sizes):
        outer = floor(position.astype(float64) / size).astype(int64)
        inner.append(position - outer * size)
        position = outer
    return position, *reversed(inner)


@kernel("nonzero")
def nonzero(engine: Engine, x: Buffer) -> tuple[Buffer, ...]:
    positions = engine.compress(dense(engine, converted(engine, x, bool_)), None)
    if x.ndim <= 1:
        return (positions,)
    return tuple(engine.map(_coordinates, (int64,) * x.ndim, positions, *x.shape[1:]))
