"""Gather and scatter: a copy in which checked indices move one of the two sides."""

from typing import Literal

import numpy as np

from opconform.device_kernels.cpu.function import Function, lanes_of, template
from opconform.device_kernels.cpu.nest import (
    BLOCK_BYTES,
    LONG_BYTES,
    THREAD_BYTES,
    Axis,
    Nest,
    blocks,
    move_item,
    piece_of,
    prepare,
)
from opconform.device_kernels.cpu.shuffles import item_dtype
from opconform.device_kernels.formulas.trace import Value, const
from opconform.device_kernels.layout import Loop, coalesce
from opconform.device_kernels.regions import Launch, Lookup, Region
from opconform.harness.dtypes import DType, accumulator, bool_, int64

Action = Literal["gather", "scatter", "add"]
Unit = Literal["element", "batch", "row"]  # what one check of the indices covers

BATCH = 8
_INT8, _UINT64 = np.dtype(np.int8), np.dtype(np.uint64)
_ONCE = Loop(1, (0, 0, 0))


def gather(out: Region, source: Lookup) -> Launch:
    *outer, rows, columns = _loops(out, source)
    items = BLOCK_BYTES // out.dtype.itemsize
    width = min(columns.size, items)
    nest = Nest((out, source.base, source.indices), tuple(outer), rows, columns)
    return _launch("gather", source, nest, items // width, width, parallel=True)


def scatter(target: Lookup, updates: Region, add: bool) -> Launch:
    """A block holds the whole of the loop along which updates collide, so that threads never meet."""
    *outer, columns = loops = _loops(updates, target)
    colliding = [loop for loop in loops if loop.size > 1 and loop.strides[1] == 0]
    rows = outer.pop(outer.index(colliding[0]) if len(colliding) == 1 and colliding != [columns] else -1)
    items = BLOCK_BYTES // updates.dtype.itemsize
    height = rows.size if rows in colliding else max(items // columns.size, 1)
    width = columns.size if columns in colliding else max(items // height, LONG_BYTES // updates.dtype.itemsize)
    nest = Nest((updates, target.base, target.indices), tuple(outer), rows, columns)
    return _launch("add" if add else "scatter", target, nest, height, width, parallel=len(colliding) <= 1)


def _loops(plain: Region, lookup: Lookup) -> list[Loop]:
    """At least two."""
    strides = plain.strides, lookup.base.strides, lookup.indices.strides
    return [_ONCE, *coalesce(plain.shape, strides, range(plain.ndim))]


def _unit(action: Action, plain: Region, lookup: Lookup, columns: Loop) -> Unit:
    own, base, index = columns.strides
    if own != plain.dtype.itemsize:
        return "element"
    if index == 0 and base == lookup.base.dtype.itemsize and columns.size >= (BATCH if action == "add" else 2):
        return "row"
    adjacent = len(lookup.lengths) == 1 and index == lookup.indices.dtype.itemsize
    return "batch" if adjacent and columns.size >= 4 * BATCH else "element"


def _launch(action: Action, lookup: Lookup, nest: Nest, height: int, width: int, parallel: bool) -> Launch:
    plain, nests = nest.operands[0], nest.tiled(height, width)
    itemsize, unit = plain.dtype.itemsize, _unit(action, plain, lookup, nest.columns)
    # Only a float sum needs to know more of a dtype than its size, and a row is moved as bytes, in pieces.
    dtype = plain.dtype if action == "add" and plain.dtype.kind not in "iu" else item_dtype(itemsize)
    share = THREAD_BYTES // (itemsize if unit == "row" else 16)
    if unit == "row" and action != "add":
        nests = [each._replace(columns=each.columns._replace(size=each.columns.size * itemsize)) for each in nests]
        dtype, share = np.dtype(f"V{piece_of(min(each.columns.size for each in nests))}"), THREAD_BYTES // 2
    kernel = _kernel(action, unit, dtype, lookup.indices.dtype, len(lookup.lengths))
    parameters = [lookup.indices.strides[-1]]
    for length, stride in zip(lookup.lengths, lookup.strides, strict=True):
        parameters += length, stride, length if lookup.wrap else 0
    return prepare(kernel, nests, share if parallel else plain.size * itemsize, *parameters)


@template
def _kernel(f: Function, action: Action, unit: Unit, dtype: DType, index_dtype: DType, components: int) -> None:
    spacing = f.argument()
    axes = [(f.argument(), f.argument(), f.argument()) for _ in range(components)]

    def move(plain: Value, found: Value, row_length: Value | None = None) -> None:
        target, source = (plain, found) if action == "gather" else (found, plain)
        if action == "add":
            _add(f, target, source, dtype, row_length)
        elif row_length is None:
            move_item(f, target, source, dtype.itemsize)
        else:
            _copy_row(f, target, source, row_length, dtype.itemsize)

    def visit(plain: Value, found: Value, indices: Value, row_length: Value | None = None) -> None:
        valid = const(True, bool_)
        for component, (length, stride, wrap) in enumerate(axes):
            index = f.load(indices + component * spacing, index_dtype).astype(int64)
            if index_dtype.kind == "i":
                index += (index >> 63) & wrap
            found, valid = found + index * stride, valid & _is_below(index, length)
        with f.when(valid):
            move(plain, found, row_length)
        with f.when(~valid):
            f.report(1)

    def batches(addresses: list[Value], columns: Axis) -> Value:
        """Go on until the tail, or an index that is negative or too large, and give the column reached."""
        column, last, ((length, stride, _),) = f.variable(0), f.variable(columns.size - BATCH), axes
        with f.repeat(lambda: column.get() <= last.get()):
            plain, base, indices = map(f.pin, columns.at(addresses, column.get()))
            with f.when(~_is_below(f.load(indices, index_dtype, BATCH).astype(int64), length)):
                last.set(-1)
            with f.when(last.get() >= 0):
                for lane in range(BATCH):
                    index = f.load(indices + lane * index_dtype.itemsize, index_dtype).astype(int64)
                    move(plain + lane * dtype.itemsize, base + index * stride)
                    base += columns.strides[1]
                column.set(column.get() + BATCH)
        reached: Value = column.get()
        return reached

    with blocks(f, 3, 1 + 3 * components) as (_, origins, rows, columns), f.range(0, rows.size) as row:
        plain, base, indices = addresses = list(map(f.pin, rows.at(origins, row)))
        if unit == "row":
            visit(plain, base, indices, columns.size)
        else:
            with f.range(batches(addresses, columns) if unit == "batch" else 0, columns.size) as column:
                visit(*columns.at(addresses, column))


def _is_below(index: Value, length: Value) -> Value:
    """And not negative."""
    return index.view(_UINT64) < length.view(_UINT64)


def _copy_row(f: Function, target: Value, source: Value, size: Value, piece: int) -> None:
    with f.when(size >= LONG_BYTES):
        f.copy(target, source, size)
    with f.when(size < LONG_BYTES):
        with f.range(0, size - piece, piece) as at:
            move_item(f, target + at, source + at, piece)
        move_item(f, target + size - piece, source + size - piece, piece)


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
        add(whole, lanes, f.iota(lanes, _INT8) < (length - whole).astype(_INT8))
