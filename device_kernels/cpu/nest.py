"""Loop nests as a table that one compiled kernel walks, whatever their ranks and strides.

A nest is some outer loops around a block of rows and columns. Each block is one item of parallel work.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from opconform.device_kernels.cpu import jit
from opconform.device_kernels.cpu.function import Function
from opconform.device_kernels.cpu.runtime import launch
from opconform.device_kernels.formulas.trace import Value, where
from opconform.device_kernels.layout import Loop, volume
from opconform.device_kernels.regions import Launch, Region
from opconform.harness.dtypes import DType, int64

BLOCK_BYTES = 1 << 15
LONG_BYTES = 2048  # from here on memcpy, which aligns its stores, repays its call
PREFETCH_BYTES = 2048
THREAD_BYTES = 1 << 18  # less than this is not worth a second thread


class Nest(NamedTuple):
    operands: tuple[Region, ...]  # only their arrays and offsets count
    outer: tuple[Loop, ...]
    rows: Loop
    columns: Loop
    body: int = 0  # the address of the code for a block, if the kernel has none of its own

    def tiled(self, height: int, width: int) -> list["Nest"]:
        """The same iteration in blocks of at most that size. What is left at the edges becomes nests of its own."""
        return [
            Nest(operands, (*self.outer, down, across), rows, columns)
            for moved, down, rows in _tiles(self.operands, self.rows, height)
            for operands, across, columns in _tiles(moved, self.columns, width)
        ]


def _tiles(operands: tuple[Region, ...], loop: Loop, size: int) -> Iterator[tuple[tuple[Region, ...], Loop, Loop]]:
    whole, rest = divmod(loop.size, size)
    steps = tuple(size * stride for stride in loop.strides)
    if whole:
        yield operands, Loop(whole, steps), Loop(size, loop.strides)
    if rest:
        moved = (x._replace(offset=x.offset + whole * step) for x, step in zip(operands, steps, strict=True))
        yield tuple(moved), Loop(1, steps), Loop(rest, loop.strides)


def prepare(kernel: int, nests: Sequence[Nest], thread_elements: int, *parameters: int) -> Launch:
    """The kernel reads `parameters` as its first arguments, and then walks `blocks`."""
    table: list[int] = []
    count = elements = 0
    for operands, outer, rows, columns, body in nests:
        loops = [loop for loop in reversed(outer) if loop.size > 1] or [Loop(1, rows.strides)]
        table += volume(loops), body, len(loops)
        for operand in operands:
            table += operand.array, operand.offset
        for loop in (rows, columns, *loops):
            table += loop.size, *loop.strides
        count += volume(loops)
        elements += volume((*loops, rows, columns))
    grain = min(count, -(-count * thread_elements // elements))
    return partial(launch, kernel, count, grain, *parameters, np.array(table, int64))


class Axis(NamedTuple):
    """A `Loop` inside a kernel."""

    size: Value
    strides: list[Value]

    def at(self, addresses: Sequence[Value], index: Value | int) -> list[Value]:
        return [address + stride * index for address, stride in zip(addresses, self.strides, strict=True)]


class Block(NamedTuple):
    body: Value
    addresses: list[Value]
    rows: Axis
    columns: Axis


@contextmanager
def blocks(f: Function, operands: int, parameters: int = 0) -> Iterator[Block]:
    """Run the body for each of this thread's blocks."""

    def words(address: Value, count: int) -> list[Value]:
        return [f.load(address + 8 * position, int64) for position in range(count)]

    def axis(address: Value) -> Axis:
        size, *strides = words(address, 1 + operands)
        return Axis(size, strides)

    header, loop_bytes = 3 + 2 * operands, 8 * (1 + operands)
    record, arrays = f.variable(f.argument()), f.arguments + 8 * (parameters + 1)
    first, item = f.variable(0), f.variable(f.begin)
    with f.repeat(lambda: item.get() < f.end):
        count, body, rank, *places = words(record.get(), header)
        rows, columns, run = (axis(record.get() + 8 * header + position * loop_bytes) for position in range(3))
        outer = f.pin(record.get() + 8 * header + 2 * loop_bytes)
        stop = f.pin(least(first.get() + count, f.end))
        with f.repeat(lambda: item.get() < stop):
            # The outer indices are found by division once per run of the innermost outer loop.
            origins = [f.load(arrays + 8 * places[at], int64) + places[at + 1] for at in range(0, len(places), 2)]
            addresses = [f.variable(origin) for origin in origins]
            start, rest = (
                f.pin((item.get() - first.get()) % run.size),
                f.variable((item.get() - first.get()) // run.size),
            )
            with f.range(1, rank) as level:
                loop = axis(outer + level * loop_bytes)
                moved = loop.at([address.get() for address in addresses], rest.get() % loop.size)
                for address, value in zip(addresses, moved, strict=True):
                    address.set(value)
                rest.set(rest.get() // loop.size)
            length = f.pin(least(run.size - start, stop - item.get()))
            with f.range(start, start + length) as index:
                yield Block(body, [f.pin(each) for each in run.at([a.get() for a in addresses], index)], rows, columns)
            item.set(item.get() + length)
        first.set(first.get() + count)
        record.set(outer + rank * loop_bytes)


def least(x: Value, y: Value) -> Value:
    return where(x < y, x, y)


def prefetch(f: Function, address: Value) -> None:
    """Fetch what comes a little after an address. The hardware does not do so for a stream of masked accesses."""
    pointer = f.pure(f"inttoptr {f.emit(address + PREFETCH_BYTES)} to ptr", "ptr")
    f.lines.append(f.declare("void", "llvm.prefetch.p0", pointer, "i32 0", "i32 3", "i32 1"))


def piece_of(size: int) -> int:
    """The widest register, in bytes, that a row of `size` bytes fills."""
    return min(1 << size.bit_length() - 1, jit.VECTOR_BYTES)


def words_of(itemsize: int) -> tuple[DType, int]:
    """An item of any dtype, as so many unsigned integers."""
    return np.dtype(f"u{min(itemsize, 8)}"), max(itemsize // 8, 1)


def move_item(f: Function, target: Value, source: Value, itemsize: int) -> None:
    word, count = words_of(itemsize)
    f.store(target, f.load(source, word, count), word)
