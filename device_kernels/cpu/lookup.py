"""Gather and scatter: a copy in which checked indices move one of the two sides."""

from typing import Literal

import numpy as np

from opconform.device_kernels.cpu import jit
from opconform.device_kernels.cpu.function import Function, Variable, lanes_of, template
from opconform.device_kernels.cpu.nest import (
    BLOCK_BYTES,
    LONG_BYTES,
    THREAD_BYTES,
    Axis,
    Nest,
    blocks,
    least,
    move_item,
    prepare,
)
from opconform.device_kernels.formulas.trace import Value, const, where
from opconform.device_kernels.layout import Loop, coalesce
from opconform.device_kernels.regions import Launch, Lookup, Region
from opconform.harness.dtypes import DType, accumulator, bool_, int64

Action = Literal["gather", "scatter", "add"]
ELEMENTS, BATCHES, ROWS = range(3)  # indices move one element each, in batches if they are adjacent, or a row each
BATCH = 16
SHORTEST_ROW = 8
_UINT64 = np.dtype(np.uint64)
_ONCE = Loop(1, (0, 0, 0))


def gather(out: Region, source: Lookup) -> Launch:
    *outer, rows, columns = _ONCE, *_loops(out, source)
    nest = _nest(out, source, outer, rows, columns)
    elements = BLOCK_BYTES // out.dtype.itemsize
    width = min(columns.size, elements)
    return _launch("gather", out, source, nest.tiled(elements // width, width), parallel=True)


def scatter(target: Lookup, updates: Region, add: bool) -> Launch:
    """A block holds the whole of the loop along which updates collide, so that threads never meet."""
    loops = [_ONCE, *_loops(updates, target)]
    colliding = [loop for loop in loops if loop.size > 1 and loop.strides[1] == 0]
    *outer, columns = loops
    rows = outer.pop(outer.index(colliding[0]) if len(colliding) == 1 and colliding != [columns] else -1)
    elements = BLOCK_BYTES // updates.dtype.itemsize
    height = rows.size if rows in colliding else max(elements // columns.size, 1)
    width = columns.size if columns in colliding else max(elements // height, 1024 // updates.dtype.itemsize)
    nests = _nest(updates, target, outer, rows, columns).tiled(height, width)
    return _launch("add" if add else "scatter", updates, target, nests, parallel=len(colliding) <= 1)


def _loops(plain: Region, lookup: Lookup) -> tuple[Loop, ...]:
    return coalesce(plain.shape, (plain.strides, lookup.base.strides, lookup.indices.strides), range(plain.ndim))


def _nest(plain: Region, lookup: Lookup, outer: list[Loop], rows: Loop, columns: Loop) -> Nest:
    kind, (own, base, index) = ELEMENTS, columns.strides
    if own == plain.dtype.itemsize and index == lookup.indices.dtype.itemsize:
        kind = BATCHES
    elif (
        own == plain.dtype.itemsize
        and (base, index) == (lookup.base.dtype.itemsize, 0)
        and columns.size >= SHORTEST_ROW
    ):
        kind = ROWS
    return Nest(kind, (plain, lookup.base, lookup.indices), tuple(outer), rows, columns)


def _launch(action: Action, plain: Region, lookup: Lookup, nests: list[Nest], parallel: bool) -> Launch:
    itemsize = plain.dtype.itemsize
    # Only a float sum needs to know more of a dtype than its size.
    dtype = plain.dtype if action == "add" and plain.dtype.kind not in "iu" else _BY_SIZE[itemsize]
    kernel = _kernel(action, dtype, lookup.indices.dtype, len(lookup.lengths))
    parameters = [lookup.indices.strides[-1]]
    for length, stride in zip(lookup.lengths, lookup.strides, strict=True):
        parameters += length, stride, length if lookup.wrap else 0
    share = THREAD_BYTES // (itemsize if nests[0].kind == ROWS else 16)
    return prepare(kernel, nests, share if parallel else plain.size, *parameters)


_BY_SIZE = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)} | {16: np.dtype(np.complex128)}


@template
def _kernel(f: Function, action: Action, dtype: DType, index_dtype: DType, components: int) -> None:
    spacing = f.argument()
    axes = [(f.argument(), f.argument(), f.argument()) for _ in range(components)]
    done = f.variable(0)

    def look_up(indices: Value, lanes: int) -> tuple[Value, Value]:
        """The offset that the indices stand for, and whether they are in range."""
        offset, valid = const(0, int64), const(True, bool_)
        for component, (length, stride, wrap) in enumerate(axes):
            index = f.load(indices + component * spacing, index_dtype, lanes).astype(int64)
            if index_dtype.kind == "i":
                index += (index >> 63) & wrap
            offset, valid = offset + index * stride, valid & (index.view(_UINT64) < length.view(_UINT64))
        return offset, valid

    def move(plain: Value, found: Value, row_length: Value | None = None) -> None:
        target, source = (plain, found) if action == "gather" else (found, plain)
        if action == "add":
            _add(f, target, source, dtype, row_length)
        elif row_length is None:
            move_item(f, target, source, dtype.itemsize)
        else:
            _copy_row(f, target, source, row_length * dtype.itemsize)

    def visit(addresses: list[Value], row_length: Value | None = None) -> None:
        plain, base, indices = addresses
        offset, valid = look_up(indices, 1)
        with f.when(valid):
            done.set(done.get() + 1)
            move(plain, base + offset, row_length)

    def batches(addresses: list[Value], columns: Axis, column: Variable) -> None:
        """Indices are checked a vector at a time. This stops at the tail, or at one that is negative or too large."""
        stop, ((length, stride, _),) = f.variable(columns.size - BATCH), axes
        with f.repeat(lambda: column.get() <= stop.get()):
            plain, base, indices = map(f.pin, columns.at(addresses, column.get()))
            with f.when(f.load(indices, index_dtype, BATCH).astype(int64).view(_UINT64) >= length.view(_UINT64)):
                stop.set(-1)
            with f.when(stop.get() >= 0):
                for lane in range(BATCH):
                    index = f.load(indices + lane * index_dtype.itemsize, index_dtype).astype(int64)
                    move(plain + lane * dtype.itemsize, base + index * stride)
                    base += columns.strides[1]
                column.set(column.get() + BATCH)
        done.set(done.get() + column.get())

    with blocks(f, 3, 1 + 3 * components) as (kind, origins, rows, columns):
        done.set(0)
        with f.when(kind == ROWS), f.range(0, rows.size) as row:
            visit(rows.at(origins, row), columns.size)
        with f.when(kind != ROWS), f.range(0, rows.size) as row:
            addresses, start = list(map(f.pin, rows.at(origins, row))), f.variable(0)
            if components == 1:
                with f.when(kind == BATCHES):
                    batches(addresses, columns, start)
            with f.range(start.get(), columns.size) as column:
                visit(columns.at(addresses, column))
        with f.when(done.get() != where(kind == ROWS, rows.size, rows.size * columns.size)):
            f.report(1)


def _copy_row(f: Function, target: Value, source: Value, size: Value) -> None:
    inline = f.pin((size >= jit.VECTOR_BYTES) & (size < LONG_BYTES))
    with f.when(~inline):
        f.copy(target, source, size)
    with f.when(inline), f.range(0, size, jit.VECTOR_BYTES) as at:
        at = least(at, size - jit.VECTOR_BYTES)
        move_item(f, target + at, source + at, jit.VECTOR_BYTES)


def _add(f: Function, target: Value, source: Value, dtype: DType, length: Value | None) -> None:
    wide = accumulator(dtype)

    def add(at: Value | int, lanes: int, mask: Value | None = None) -> None:
        address = target + at * wide.itemsize
        total = f.load(address, wide, lanes, mask) + f.load(source + at * dtype.itemsize, dtype, lanes, mask)
        f.store(address, total, wide, lanes, mask)

    if length is None:
        return add(0, 1)
    lanes = lanes_of(dtype)
    whole = f.pin(length & -lanes)
    with f.range(0, whole, lanes) as at:
        add(at, lanes)
    with f.when(whole < length):
        add(whole, lanes, f.iota(lanes, dtype=np.dtype(np.int8)) < (length - whole).astype(np.dtype(np.int8)))
