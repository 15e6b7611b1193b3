"""The scan template: a prefix within each vector along a row, or rows side by side in the lanes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from opconform.device_kernels.cpu.function import Function, lanes_of, template
from opconform.device_kernels.cpu.runtime import launch
from opconform.device_kernels.cpu.sweeps import (
    MOST_COLUMNS,
    MOST_LANES,
    Cell,
    Nest,
    Vector,
    absorb,
    dense_like,
    each_vector,
    identity,
    packed,
    table,
    tile_buffer,
    tiling,
)
from opconform.device_kernels.engine import Monoid
from opconform.device_kernels.formulas.trace import Value, cast, where
from opconform.device_kernels.layout import RowPlan, memory_order, plan_rows
from opconform.device_kernels.plan import Plan, Step
from opconform.device_kernels.regions import Region
from opconform.device_kernels.rows import merged
from opconform.harness.dtypes import DType, accumulator, int64

_GRAIN = 1 << 14  # elements that a thread takes at a time
_ENOUGH_TILES = 4
_LEAST_COLUMNS = 128


def scan(plan: Plan, monoid: Monoid, out: Region, *terms: Region, axis: int) -> tuple[Region]:
    if not out.size:
        return (out,)

    def loops_of(*arrays: Region) -> RowPlan:
        return plan_rows([(x.shape, x.strides) for x in arrays], (), axis, keepdims=False, indexed=False)

    loops = loops_of(out, *terms)
    size, strides = loops.lanes
    apart = [size > 1 and stride != x.dtype.itemsize for x, stride in zip((out, *terms), strides, strict=False)]
    order = memory_order([out.strides])
    target = dense_like(plan, out, order) if apart[0] else out
    arrays = [target, *(packed(plan, x, order) if gaps else x for x, gaps in zip(terms, apart[1:], strict=True))]
    loops, length = loops_of(*arrays), out.shape[axis]
    width, tiles = tiling(loops.kept, _GRAIN // length if loops.along else MOST_COLUMNS)
    if not loops.along and tiles < _ENOUGH_TILES and width * length > 2 * _GRAIN:  # threads can share only columns
        width, tiles = tiling(loops.kept, max(-(-width // (_ENOUGH_TILES * MOST_LANES)) * MOST_LANES, _LEAST_COLUMNS))
    kernel = _kernel(monoid, tuple(x.dtype for x in arrays), loops.along)
    arguments = table(loops.kept), table(loops.reduced), width, *(x.array for x in arrays)
    plan.steps.append(Step(partial(launch, kernel, tiles, max(_GRAIN // (width * length), 1), *arguments)))
    if apart[0]:
        plan.copy([(out, target)])
    return (out,)


@template
def _kernel(f: Function, monoid: Monoid, dtypes: tuple[DType, ...], along: bool) -> None:
    """The first array is the output."""
    kept, reduced, most_rows = Nest(f, len(dtypes) + 1), Nest(f, len(dtypes) + 1), f.argument()
    numbers = [f.argument() for _ in dtypes]
    arrays = {k: f.load(f.remaining_arguments() + 8 * number, int64) for k, number in enumerate(numbers)}
    wide = accumulator(dtypes[0])
    lanes, empty = lanes_of(wide), identity(monoid, [wide] * len(dtypes[1:]))

    # Beside zeros that it can see, LLVM shifts lanes with `vexpand`, which on Zen waits for its destination.
    fill = [f.splat(where(most_rows > 0, x, x + 1), lanes) for x in empty]

    def read(vector: Vector) -> list[Any]:
        terms: list[Any] = [cast(vector.load(addresses[k], dtype), wide) for k, dtype in enumerate(dtypes[1:], 1)]
        return [f.splat(term, lanes) for term in terms]

    def along_vector(vector: Vector) -> None:
        prefixes = _prefixes(f, monoid, read(vector), fill, lanes)
        vector.store(addresses[0], merged(monoid, [each.get() for each in carry], prefixes)[0], dtypes[0])
        absorb(monoid, carry, [f.shuffle([lanes - 1] * lanes, x) for x in prefixes])

    def cells(at: Value) -> list[Cell]:
        return [Cell(f, buffer + at * wide.itemsize, wide, lanes) for buffer in buffers]

    def across_vector(vector: Vector) -> None:
        vector.store(addresses[0], absorb(monoid, cells(vector.at), read(vector))[0], dtypes[0])

    with f.range(f.begin, f.end) as tile:
        start, width = kept.tile(tile, most_rows, arrays)
        if along:
            with f.range(0, width) as row:
                addresses, carry = kept.advanced(row, start), [f.variable(x, lanes) for x in empty]
                each_vector(f, 0, reduced.size, lanes, along_vector)
        else:
            buffers = [tile_buffer(f, wide) for _ in empty]
            with f.range(0, width, lanes) as at:
                for cell, value in zip(cells(at), empty, strict=True):
                    cell.set(value)
            with f.range(0, reduced.size) as step:
                addresses = reduced.advanced(step, start)
                each_vector(f, 0, width, lanes, across_vector)


def _prefixes(f: Function, monoid: Monoid, state: Sequence[Any], empty: Sequence[Any], lanes: int) -> Sequence[Any]:
    """Each lane merged with those before it, at doubling distances."""
    for distance in (1 << level for level in range(lanes.bit_length() - 1)):
        order = [lane - distance if lane >= distance else lanes + lane for lane in range(lanes)]
        state = merged(monoid, [f.shuffle(order, x, fill) for x, fill in zip(state, empty, strict=True)], state)
    return state
