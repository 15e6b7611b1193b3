"""The strided copy. One kernel walks the blocks, and calls for each the body that was compiled for its strides."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from opconform.device_kernels.cpu import jit
from opconform.device_kernels.cpu.function import Function, template
from opconform.device_kernels.cpu.nest import (
    BLOCK_BYTES,
    LONG_BYTES,
    THREAD_BYTES,
    Axis,
    Nest,
    blocks,
    move_item,
    piece_of,
    prefetch,
    prepare,
)
from opconform.device_kernels.cpu.shuffles import item_dtype, load_picked, load_spaced, overlapped, transposed
from opconform.device_kernels.formulas.trace import Value
from opconform.device_kernels.layout import Loop, coalesce
from opconform.device_kernels.regions import Launch, Region

TRANSPOSED_SIDE = 64  # of a block, in items
SLAB_BYTES, MOST_SLABS = 1 << 19, 128  # each takes time to plan
SHORT = 8  # a scalar loop of fewer items costs more than its moves

# The (target, source) steps, in items, that have a vector body. A target with gaps needs masked stores.
_STEPS = {(1, source) for source in (-1, 0, 2, 3, 4)}
_STEPS |= {(target, source) for target in (2, 3, 4) for source in (0, 1) if jit.has("avx512bw")}


def copy(moves: Sequence[tuple[Region, Region]]) -> Launch:
    itemsize = moves[0][0].dtype.itemsize
    nests = [nest for target, source in _in_slabs(moves) for nest in _nests(target, source, itemsize)]
    return prepare(_walk(), nests, THREAD_BYTES // itemsize)


def _in_slabs(moves: Sequence[tuple[Region, Region]]) -> Sequence[tuple[Region, Region]]:
    """Large moves of one shape may interleave, as in a stack. They take turns, so that a line is fetched only once."""
    first = moves[0][0]
    slabs = min(len(moves) * first.size * first.dtype.itemsize // SLAB_BYTES, MOST_SLABS // len(moves))
    if len(moves) == 1 or slabs < 2 or any(target.shape != first.shape for target, _ in moves):
        return moves
    axis = max(range(first.ndim), key=lambda axis: (first.shape[axis] >= slabs, abs(first.strides[axis])))
    edges = sorted({first.shape[axis] * slab // slabs for slab in range(slabs + 1)})
    return [
        (target.narrow(axis, start, stop - start), source.narrow(axis, start, stop - start))
        for start, stop in pairwise(edges)
        for target, source in moves
    ]


def _nests(target: Region, source: Region, itemsize: int) -> list[Nest]:
    order = sorted(range(target.ndim), key=lambda axis: -abs(target.strides[axis]))
    *outer, columns = coalesce(target.shape, (target.strides, source.strides), order)
    outer = outer or [Loop(1, (0, 0))]
    # If the source is read fastest along another loop, that loop makes the rows, so that a block reuses its lines.
    nearest = min(reversed(outer), key=lambda loop: abs(loop.strides[1]) or float("inf"))
    crossed = 0 < abs(nearest.strides[1]) < abs(columns.strides[1])
    rows = outer.pop(outer.index(nearest) if crossed else -1)
    items = BLOCK_BYTES // itemsize
    width = min(columns.size, max(TRANSPOSED_SIDE, items // rows.size) if crossed else items)
    nest = Nest((target, source), tuple(outer), rows, columns)
    return [_fitted(tile, itemsize) for tile in nest.tiled(max(items // width, 1), width)]


def _fitted(nest: Nest, itemsize: int) -> Nest:
    """With the fastest body that can do its blocks."""
    rows, columns = nest.rows, nest.columns
    lanes = jit.VECTOR_BYTES // itemsize
    if rows.size >= 8 * lanes > 8 and _is_interleaved(rows, columns, itemsize):
        steps = rows.strides[1] // itemsize, columns.strides[1] // itemsize
        return nest._replace(body=_interleaved(itemsize, columns.size, *steps))
    if columns.strides == (itemsize, 0) and columns.size * itemsize >= LONG_BYTES and itemsize <= 8:
        return nest._replace(body=_long_fills(itemsize))
    if columns.strides == (itemsize, itemsize):
        size = columns.size * itemsize
        body = _long_rows() if size >= LONG_BYTES else _stepped(1, piece_of(size), 1, 1)
        return nest._replace(body=body, columns=Loop(size, (1, 1)))
    is_crossed = columns.strides[0] == itemsize and rows.strides[1] in (itemsize, 2 * itemsize)
    if is_crossed and min(rows.size, columns.size) >= _side(itemsize):
        return nest._replace(body=_transposed(itemsize, rows.strides[1] // itemsize))
    if columns.size < min(SHORT, rows.size):
        rows, columns = columns, rows
    target_step, source_step = (stride / itemsize for stride in columns.strides)
    if (target_step, source_step) in _STEPS and columns.size >= lanes > 1:
        return nest._replace(
            body=_stepped(itemsize, lanes, int(target_step), int(source_step)), rows=rows, columns=columns
        )
    return nest._replace(body=_scalar(itemsize), rows=rows, columns=columns)


def _is_interleaved(rows: Loop, columns: Loop, itemsize: int) -> bool:
    """Whether tiny rows, such as pixels, lie end to end in the target and close together in the source."""
    dense = columns.size <= 4 and (rows.strides[0], columns.strides[0]) == (columns.size * itemsize, itemsize)
    return dense and abs(rows.strides[1]) / itemsize in range(1, 5) and columns.strides[1] / itemsize in (-1, 0, 1)


def _side(itemsize: int) -> int:
    """Of the square that is transposed in registers."""
    return min(jit.VECTOR_BYTES // itemsize, 16)


@template
def _walk(f: Function) -> None:
    """A body reads its arguments with `_block`."""
    arguments = f.stack(8 * 8)
    with blocks(f, 2) as (body, addresses, rows, columns):
        for position, word in enumerate((*addresses, rows.size, *rows.strides, columns.size, *columns.strides)):
            f.store(arguments + 8 * position, word, word.dtype)
        callee = f.pure(f"inttoptr {f.emit(body)} to ptr", "ptr")
        f.lines.append(f"call void {callee.name}({f.emit(arguments)}, i64 0, i64 0)")


def _block(f: Function) -> tuple[list[Value], Axis, Axis]:
    addresses = [f.argument(), f.argument()]
    rows, columns = (Axis(f.argument(), [f.argument(), f.argument()]) for _ in range(2))
    return addresses, rows, columns


@contextmanager
def _each_row(f: Function) -> Iterator[tuple[Value, Value, Axis]]:
    addresses, rows, columns = _block(f)
    with f.range(0, rows.size) as row:
        target, source = map(f.pin, rows.at(addresses, row))
        yield target, source, columns


@template
def _long_rows(f: Function) -> None:
    with _each_row(f) as (target, source, columns):
        f.copy(target, source, columns.size)


@template
def _long_fills(f: Function, itemsize: int) -> None:
    """memset writes whole lines without reading them first, but can only repeat a byte."""
    lanes, dtype = jit.VECTOR_BYTES // itemsize, item_dtype(itemsize)
    with _each_row(f) as (target, source, columns):
        item = f.load(source, dtype)
        with f.when(item == 0):
            f.clear(target, columns.size * itemsize)
        with f.when(item != 0), f.range(0, columns.size, lanes) as at:
            f.store(target + overlapped(at, columns.size, lanes) * itemsize, item, dtype, lanes)


@template
def _scalar(f: Function, itemsize: int) -> None:
    with _each_row(f) as (*addresses, columns):
        whole = f.pin(columns.size & -4)
        for start, stop, count in (0, whole, 4), (whole, columns.size, 1):
            with f.range(start, stop, count) as column:
                first = list(map(f.pin, columns.at(addresses, column)))
                for ahead in range(count):
                    target, source = columns.at(first, ahead)
                    move_item(f, target, source, itemsize)


@template
def _stepped(f: Function, itemsize: int, lanes: int, target_step: int, source_step: int) -> None:
    """The last vector overlaps the one before it, so there is no tail."""
    dtype = item_dtype(itemsize)

    def move(at: Value, items: Value | None) -> None:
        address = target + at * (target_step * itemsize)
        if items is None:
            items = load_spaced(f, source + at * (source_step * itemsize), dtype, lanes, source_step)
        if target_step == 1:
            return f.store(address, items, dtype)
        for line in range(target_step):
            prefetch(f, address + line * jit.VECTOR_BYTES)
        span = 1 << (lanes * target_step - 1).bit_length()
        spread, slot = f.shuffle([min(slot // target_step, lanes - 1) for slot in range(span)], items), f.iota(span)
        f.store(address, spread, dtype, mask=(slot % target_step == 0) & (slot < lanes * target_step))

    with _each_row(f) as (target, source, columns):
        filling = None if source_step else f.splat(f.load(source, dtype), lanes)
        with f.range(0, columns.size - lanes, lanes) as at:
            move(at, filling)
        move(columns.size - lanes, filling)


@template
def _interleaved(f: Function, itemsize: int, width: int, row_step: int, column_step: int) -> None:
    addresses, rows, _ = _block(f)
    lanes, dtype = jit.VECTOR_BYTES // itemsize, item_dtype(itemsize)
    items = [row * row_step + column * column_step for row in range(lanes) for column in range(width)]
    with f.range(0, rows.size, lanes) as row:
        target, source = rows.at(addresses, overlapped(row, rows.size, lanes))
        for position, vector in enumerate(load_picked(f, source, dtype, lanes, items)):
            f.store(target + position * jit.VECTOR_BYTES, vector, dtype)


@template
def _transposed(f: Function, itemsize: int, source_step: int) -> None:
    addresses, rows, columns = _block(f)
    side, dtype = _side(itemsize), item_dtype(itemsize)
    with f.range(0, rows.size, side) as row, f.range(0, columns.size, side) as column:
        corner = rows.at(addresses, overlapped(row, rows.size, side))
        target, source = columns.at(corner, overlapped(column, columns.size, side))
        loaded = [load_spaced(f, source + lane * columns.strides[1], dtype, side, source_step) for lane in range(side)]
        for lane, vector in enumerate(transposed(f, loaded)):
            f.store(target + lane * rows.strides[0], vector, dtype)
