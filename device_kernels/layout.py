"""How strided operands become the fewest and longest loops. Every engine plans its templates with this."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from opconform.device_kernels.engine import Axis
from opconform.harness.dtypes import Shape

Strides: TypeAlias = tuple[int, ...]
Layout: TypeAlias = tuple[Shape, Strides]  # a scalar's is ((), ())


class Loop(NamedTuple):
    """An axis of the iteration, with each operand's step along it."""

    size: int
    strides: Strides


class RowPlan(NamedTuple):
    """The loops of a reduction, outermost first. Neither nest is empty, though a loop may have size 0 or 1.

    Each loop has a stride for every operand, then for every result, then for `row.index`, which is addressed like an
    array whose offsets are its values. The results are dense, with their axes in the operands' memory order.
    """

    kept: tuple[Loop, ...]
    reduced: tuple[Loop, ...]
    results: tuple[Layout, ...]
    along: bool  # whether the innermost axis in memory is a reduced one

    @property
    def lanes(self) -> Loop:
        """The innermost loop in memory, along which vectors lie."""
        return (self.reduced if self.along else self.kept)[-1]


def volume(loops: Iterable[Loop]) -> int:
    return prod(loop.size for loop in loops)


def axes_of(axis: Axis, rank: int) -> tuple[int, ...]:
    """The axes that `axis` names, non-negative and in order."""
    if axis is None or rank == 0:
        return tuple(range(rank))
    return tuple(sorted(each % rank for each in axis)) if isinstance(axis, tuple) else (axis % rank,)


def broadcast_strides(layout: Layout, shape: Shape) -> Strides:
    own = tuple(stride if size != 1 else 0 for size, stride in zip(*layout, strict=True))
    return (0,) * (len(shape) - len(own)) + own


def dense_strides(shape: Shape, order: Sequence[int], itemsize: int) -> Strides:
    """The strides of an array that holds only the axes in `order`, outermost first; the others get 0."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(operands: Sequence[Strides]) -> list[int]:
    """The axes from the longest step to the shortest, going by the first operand that is broadcast the least."""
    leader = min(operands, key=lambda strides: strides.count(0))
    moving = iter(sorted((axis for axis, step in enumerate(leader) if step), key=lambda axis: -abs(leader[axis])))
    return [next(moving) if step else axis for axis, step in enumerate(leader)]


def coalesce(shape: Shape, operands: Sequence[Strides], order: Iterable[int]) -> tuple[Loop, ...]:
    """Loops over the axes in `order`, with neighbours joined wherever every operand steps evenly across both."""
    loops: list[Loop] = []
    for axis in order:
        size, strides = shape[axis], tuple(operand[axis] for operand in operands)
        if size == 0:
            return (Loop(0, strides),)
        if size > 1 and loops and loops[-1].strides == tuple(size * stride for stride in strides):
            loops[-1] = Loop(loops[-1].size * size, strides)
        elif size > 1:
            loops.append(Loop(size, strides))
    return tuple(loops) or (Loop(1, (0,) * len(operands)),)


def plan_rows(
    operands: Sequence[Layout], results: Sequence[tuple[int, bool]], axis: Axis, keepdims: bool, indexed: bool
) -> RowPlan:
    """`results` gives each result's item size and whether it is one per row. `indexed`: `row.index` is used."""
    shape = np.broadcast_shapes(*(own_shape for own_shape, _ in operands))
    axes = axes_of(axis, len(shape))
    strides = [broadcast_strides(layout, shape) for layout in operands]
    order = memory_order(strides)
    kept = [each for each in order if each not in axes]
    layouts = []
    for itemsize, per_row in results:
        strides.append(dense_strides(shape, kept if per_row else order, itemsize))
        shown = [each for each in range(len(shape)) if keepdims or not per_row or each not in axes]
        sizes = tuple(1 if per_row and each in axes else shape[each] for each in shown)
        layouts.append((sizes, tuple(strides[-1][each] or itemsize for each in shown)))
    strides.append(dense_strides(shape, axes if indexed else (), 1))
    reduced = [each for each in order if each in axes]
    along = next((each in axes for each in reversed(order) if shape[each] > 1), True)
    return RowPlan(coalesce(shape, strides, kept), coalesce(shape, strides, reduced), tuple(layouts), along)
