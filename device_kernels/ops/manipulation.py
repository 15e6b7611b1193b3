"""Ops that rearrange elements. Nearly all are one planned copy between two strided views."""

import builtins
from collections.abc import Sequence
from itertools import accumulate, product
from math import prod

from opconform.device_kernels.engine import Axis, Buffer, Engine
from opconform.device_kernels.formulas.arithmetic import identity
from opconform.device_kernels.layout import axes_of
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.plan import Plan, planned
from opconform.device_kernels.regions import Region
from opconform.harness.dtypes import DType, Shape

Ints = int | tuple[int, ...]
Parts = Region | Sequence[Region]  # a single one comes bare


@planned
def copy(plan: Plan, x: Region) -> Region:
    return plan.copied(x)


def dense(engine: Engine, x: Buffer) -> Buffer:
    """`x` itself if it is C-ordered, or else a copy that is."""
    return x if x.flags.c_contiguous else copy(engine, x)


def converted(engine: Engine, x: Buffer, dtype: DType) -> Buffer:
    """`x` itself if it has the dtype, or else a copy that has."""
    return x if x.dtype == dtype else engine.map(identity, dtype, x)


@kernel("reshape")
@planned
def reshape(plan: Plan, x: Region, shape: Ints) -> Region:
    shape = as_tuple(shape)
    return plan.copied(x, tuple(x.size // -prod(shape) if size == -1 else size for size in shape))


@gradient("reshape")
@planned
def reshape_gradient(plan: Plan, g: Region, x: Region, shape: Ints) -> Region:
    return plan.copied(g, x.shape)


@kernel("expand_dims")
@planned
def expand_dims(plan: Plan, x: Region, axis: Ints) -> Region:
    for each in axes_of(axis, x.ndim + len(as_tuple(axis))):
        x = x.splice(each, 0, (1,))
    return plan.copied(x)


@kernel("squeeze")
@planned
def squeeze(plan: Plan, x: Region, axis: Ints) -> Region:
    return plan.copied(x.transpose([each for each in range(x.ndim) if each not in axes_of(axis, x.ndim)]))


@gradient("expand_dims")
@gradient("squeeze")
@planned
def _unit_axes_gradient(plan: Plan, g: Region, x: Region, axis: Ints) -> Region:
    return plan.copied(g, x.shape)


@kernel("permute_dims")
@planned
def permute_dims(plan: Plan, x: Region, axes: tuple[int, ...]) -> Region:
    return plan.copied(x.transpose(axes))


@gradient("permute_dims")
@planned
def permute_dims_gradient(plan: Plan, g: Region, x: Region, axes: tuple[int, ...]) -> Region:
    return plan.copied(_moved(g, tuple(range(g.ndim)), axes))


@kernel("matrix_transpose")
@planned
def matrix_transpose(plan: Plan, x: Region) -> Region:
    return plan.copied(_moved(x, -1, -2))


@gradient("matrix_transpose")
@planned
def matrix_transpose_gradient(plan: Plan, g: Region, x: Region) -> Region:
    return plan.copied(_moved(g, -1, -2))


@kernel("moveaxis")
@planned
def moveaxis(plan: Plan, x: Region, source: Ints, destination: Ints) -> Region:
    return plan.copied(_moved(x, source, destination))


@gradient("moveaxis")
@planned
def moveaxis_gradient(plan: Plan, g: Region, x: Region, source: Ints, destination: Ints) -> Region:
    return plan.copied(_moved(g, destination, source))


@kernel("concat")
@planned
def concat(plan: Plan, arrays: list[Region], *, axis: int | None) -> Region:
    if axis is None:
        shape: Shape = (sum(x.size for x in arrays),)
    else:
        shape = arrays[0].splice(axis % arrays[0].ndim, 1, (sum(x.shape[axis] for x in arrays),)).shape
    out = plan.empty(shape, arrays[0].dtype)
    plan.copy(zip(_places(out, arrays, axis), arrays, strict=True))
    return out


@gradient("concat")
@planned
def concat_gradient(plan: Plan, g: Region, arrays: list[Region], *, axis: int | None) -> Parts:
    parts = _each_copied(plan, _places(plan.dense(g) if axis is None else g, arrays, axis))
    return parts if len(parts) > 1 else parts[0]


@kernel("stack")
@planned
def stack(plan: Plan, arrays: list[Region], *, axis: int) -> Region:
    first = arrays[0]
    out = plan.empty(first.splice(axis % (first.ndim + 1), 0, (len(arrays),)).shape, first.dtype)
    plan.copy(zip(_layers(out, axis), arrays, strict=True))
    return out


@gradient("stack")
@planned
def stack_gradient(plan: Plan, g: Region, arrays: list[Region], *, axis: int) -> Parts:
    parts = _each_copied(plan, _layers(g, axis))
    return parts if len(parts) > 1 else parts[0]


@kernel("unstack")
@planned
def unstack(plan: Plan, x: Region, *, axis: int) -> list[Region]:
    return _each_copied(plan, _layers(x, axis))


@gradient("unstack")
@planned
def unstack_gradient(plan: Plan, g: Parts, x: Region, *, axis: int) -> Region:
    out = plan.empty(x.shape, x.dtype)
    plan.copy(zip(_layers(out, axis), _listed(g), strict=True))
    return out


@kernel("split")
@planned
def split(plan: Plan, x: Region, sections: Ints, *, axis: int) -> list[Region]:
    sizes = sections if isinstance(sections, tuple) else (x.shape[axis] // sections,) * sections
    return _each_copied(plan, _sections(x, sizes, axis))


@gradient("split")
@planned
def split_gradient(plan: Plan, g: Parts, x: Region, sections: Ints, *, axis: int) -> Region:
    out = plan.empty(x.shape, x.dtype)
    plan.copy(zip(_places(out, _listed(g), axis), _listed(g), strict=True))
    return out


@kernel("slice")
@planned
def slice(plan: Plan, x: Region, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape | None) -> Region:
    return plan.copied(_sliced(x, axes, starts, ends, steps))


@gradient("slice")
@planned
def slice_gradient(
    plan: Plan, g: Region, x: Region, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape | None
) -> Region:
    out = plan.zeros(x.shape, x.dtype)
    plan.copy([(_sliced(out, axes, starts, ends, steps), g)])
    return out


@kernel("flip")
@planned
def flip(plan: Plan, x: Region, *, axis: Axis) -> Region:
    return plan.copied(_flipped(x, axis))


@gradient("flip")
@planned
def flip_gradient(plan: Plan, g: Region, x: Region, *, axis: Axis) -> Region:
    return plan.copied(_flipped(g, axis))


@kernel("roll")
@planned
def roll(plan: Plan, x: Region, shift: Ints, *, axis: Axis) -> Region:
    return _rolled(plan, x, as_tuple(shift), axis)


@gradient("roll")
@planned
def roll_gradient(plan: Plan, g: Region, x: Region, shift: Ints, *, axis: Axis) -> Region:
    return _rolled(plan, g, tuple(-each for each in as_tuple(shift)), axis)


def as_tuple(value: Ints) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,)


def _listed(parts: Parts) -> list[Region]:
    return [parts] if isinstance(parts, Region) else list(parts)


def _moved(x: Region, source: Ints, destination: Ints) -> Region:
    placed = {to % x.ndim: at % x.ndim for at, to in zip(as_tuple(source), as_tuple(destination), strict=True)}
    others = (axis for axis in range(x.ndim) if axis not in placed.values())
    return x.transpose([placed[axis] if axis in placed else next(others) for axis in range(x.ndim)])


def _sections(x: Region, sizes: Sequence[int], axis: int) -> list[Region]:
    return [x.narrow(axis, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _places(whole: Region, parts: list[Region], axis: int | None) -> list[Region]:
    """Where each of the parts lies in their concatenation."""
    if axis is not None:
        return _sections(whole, [part.shape[axis] for part in parts], axis)
    runs = _sections(whole, [part.size for part in parts], 0)
    return [run.reshape(part.shape) for run, part in zip(runs, parts, strict=True)]


def _layers(x: Region, axis: int) -> list[Region]:
    return [x.select(axis, index) for index in range(x.shape[axis])]


def _each_copied(plan: Plan, parts: list[Region]) -> list[Region]:
    outs = [plan.empty(part.shape, part.dtype) for part in parts]
    plan.copy(zip(outs, parts, strict=True))
    return outs


def _sliced(x: Region, axes: Shape, starts: Shape, ends: Shape, steps: Shape | None) -> Region:
    for axis, *bounds in zip(axes, starts, ends, steps or (1,) * len(axes), strict=True):
        chosen = range(x.shape[axis])[builtins.slice(*bounds)]
        x = x.narrow(axis, chosen.start, len(chosen), chosen.step)
    return x


def _flipped(x: Region, axis: Axis) -> Region:
    for each in axes_of(axis, x.ndim):
        x = x.narrow(each, x.shape[each] - 1, x.shape[each], -1)
    return x


def _rolled(plan: Plan, x: Region, shifts: tuple[int, ...], axis: Axis) -> Region:
    target = out = plan.empty(x.shape, x.dtype)
    if axis is None:
        target, x, axis = out.reshape((x.size,)), plan.dense(x).reshape((x.size,)), 0
    axes = as_tuple(axis)
    totals = [0] * x.ndim
    for each, shift in product(axes, shifts) if 1 in (len(axes), len(shifts)) else zip(axes, shifts, strict=True):
        totals[each] += shift
    moves = [(target, x)]
    for each, (size, shift) in enumerate(zip(x.shape, totals, strict=True)):
        if size and (shift := shift % size):
            pieces = (0, size - shift, shift), (shift, 0, size - shift)
            moves = [(to.narrow(each, a, n), at.narrow(each, b, n)) for to, at in moves for a, b, n in pieces]
    plan.copy(moves)
    return out
