"""Pooling and interpolation, a vector of one output row at a time.

The lanes are one of three things. With many channels they are channels, and a tap is one load. With few, they are
neighbouring outputs, and a tap is two loads from which each lane picks its input. When those lie too far apart, as in
global pooling, the lanes are the taps of one output, and are merged at the end.
"""

from functools import partial
from math import inf
from typing import Literal, NamedTuple

import numpy as np

from opconform.device_kernels.cpu.function import Function, Variable, lanes_of, template
from opconform.device_kernels.cpu.lowering import Register, leaf
from opconform.device_kernels.cpu.nest import least, prefetch
from opconform.device_kernels.cpu.runtime import launch
from opconform.device_kernels.cpu.sweeps import HAS_CHEAP_MASKS
from opconform.device_kernels.formulas.trace import Formula, Value, const, fma, rarely, where
from opconform.device_kernels.regions import Launch, Pooling, Region, Taps
from opconform.harness.dtypes import Array, DType, accumulator, int64

Across = Literal["channels", "outputs", "taps"]

THREAD_TAPS = 1 << 17  # fewer are not worth a second thread
_UINT64 = np.dtype(np.uint64)


class Vectors(NamedTuple):
    """The vectors of an output row. Positions count elements from the start of a row."""

    start: Array  # [vector], and then the row's end
    base: Array  # [vector, tap]: where to load, or -1
    weight: Array  # [vector, tap], and [lane] when lanes pick
    divisor: Array  # [vector], and [lane] when lanes pick
    pick: Array  # [vector, tap, lane]: the input's distance from the base, or -1


def resample(out: Region, x: Region, rows: Taps, columns: Taps, pooling: Pooling) -> Launch:
    planes, height, width, channels = x.shape
    wide, lanes = accumulator(x.dtype), lanes_of(x.dtype)
    across: Across
    if channels >= lanes:
        lanes *= 4 if channels % (4 * lanes) == 0 and pooling != "argmax" else 1
        across, vectors = "channels", _along_channels(columns, channels, lanes)
    else:
        across, vectors = "outputs", _along_row(columns, channels, lanes)
        if channels == 1 and (folded := _along_window(columns, lanes)) and 2 * folded.base.size < vectors.base.size:
            across, vectors = "taps", folded
    layout = x.array, x.offset, out.array, out.offset, height, width * channels, *rows.source.shape, *vectors.base.shape
    tables = zip((*rows, *vectors), (int64, wide, wide, int64, int64, wide, wide, _index_dtype(x.dtype)), strict=True)
    grain = -(-THREAD_TAPS // max(rows.source.shape[1] * vectors.base.size * lanes, 1))
    kernel = _kernel(x.dtype, pooling, across, lanes)
    arguments = *layout, *(np.ascontiguousarray(*table) for table in tables)
    return partial(launch, kernel, planes * len(rows.source), grain, *arguments)


def _along_channels(columns: Taps, channels: int, lanes: int) -> Vectors:
    outputs = len(columns.source)
    column, channel = np.divmod(np.arange(outputs * -(-channels // lanes)), -(-channels // lanes))
    index = columns.source[column]
    start = np.append(column * channels + channel * lanes, outputs * channels)
    base = np.where(index < 0, -1, index * channels + channel[:, None] * lanes)
    return Vectors(start, base, columns.weight[column], columns.divisor[column], np.empty(0))


def _along_row(columns: Taps, channels: int, lanes: int) -> Vectors:
    """Each vector has as many outputs as keeps every tap's inputs within two loads."""
    outputs = len(columns.source) * channels
    for used in range(min(lanes, outputs), 0, -1):
        start = np.arange(0, outputs, used)
        position = start[:, None] + np.arange(lanes)
        column, channel = np.divmod(np.minimum(position, outputs - 1), channels)
        index = columns.source[column].swapaxes(1, 2)
        missing = (index < 0) | ((position >= outputs) | (np.arange(lanes) >= used))[:, None]
        base, pick = _near(np.where(missing, -1, index * channels + channel[:, None]))
        if pick.max(initial=0) < 2 * lanes:
            break
    return Vectors(
        np.append(start, outputs), base, columns.weight[column].swapaxes(1, 2), columns.divisor[column], pick
    )


def _along_window(columns: Taps, lanes: int) -> Vectors | None:
    outputs, taps = columns.source.shape
    index, weight = np.full((outputs, taps + -taps % lanes), -1), np.zeros((outputs, taps + -taps % lanes))
    index[:, :taps], weight[:, :taps] = columns.source, columns.weight
    base, pick = _near(index.reshape(outputs, -1, lanes))
    return Vectors(np.arange(outputs + 1), base, weight, columns.divisor, pick) if pick.max() < 2 * lanes else None


def _near(inputs: Array) -> tuple[Array, Array]:
    """The least of each vector of inputs, and each one's distance from it."""
    base = inputs.view(_UINT64).min(axis=2).view(int64)  # unsigned, -1 is the greatest
    return base, np.where(inputs < 0, -1, inputs - base[..., None])


def _index_dtype(dtype: DType) -> DType:
    return np.dtype(f"i{accumulator(dtype).itemsize}")


@template
def _kernel(f: Function, dtype: DType, pooling: Pooling, across: Across, lanes: int) -> None:
    x_array, x_offset, out_array, out_offset, height, width, rows, row_taps, vectors, taps = (
        f.argument() for _ in range(10)
    )
    row_index, row_weight, row_divisor, start, base, weight, divisor, pick = (f.argument() for _ in range(8))
    x, out = (f.load(f.arguments + 8 * (18 + array), int64) for array in (x_array, out_array))
    wide, index_dtype, out_dtype = accumulator(dtype), _index_dtype(dtype), int64 if pooling == "argmax" else dtype
    picking, merge = across != "channels", _MERGES[pooling]
    neutral = const(0 if pooling == "sum" else -inf, wide)
    nothing = [neutral, const(-1, int64)] if pooling == "argmax" else [neutral]

    def entry(table: Value, at: Value, dtype: DType = int64, lanes: int = 1) -> Value:
        loaded: Value = f.load(table + at * (lanes * dtype.itemsize), dtype, lanes)
        return loaded

    def first_lanes(count: Value) -> Value:
        return f.pin(f.iota(lanes, index_dtype) < least(count, const(lanes, int64)).astype(index_dtype))

    def absorb(state: list[Variable], *terms: Value) -> None:
        merged = list(map(f.pin, merge(*(each.get() for each in state), *terms)))
        for variable, value in zip(state, merged, strict=True):
            variable.set(value)

    def pool_tap(state: list[Variable], tap: Value, at: Value) -> None:
        """One column tap, over all the row taps."""
        chosen = entry(pick, tap, index_dtype, lanes) if picking else f.iota(lanes, index_dtype)
        masks = [first_lanes(width - at - half) for half in (0, lanes)] if picking else [active]
        column_weight = entry(weight, tap, wide, lanes if picking else 1)
        with f.range(row * row_taps, (row + 1) * row_taps) as other, f.when((i := entry(row_index, other)) >= 0):
            address = f.pin(plane + (i * width + at) * dtype.itemsize)
            for k in range(len(masks) if active is not None else 0):
                prefetch(f, address + k * lanes * dtype.itemsize)
            loads = [f.load(address + k * lanes * dtype.itemsize, dtype, lanes, mask) for k, mask in enumerate(masks)]
            value = where(chosen < 0, neutral, _picked(f, chosen, *loads)) if picking else loads[0]
            if pooling == "sum":
                state[0].set(fma(value, column_weight * entry(row_weight, other, wide), state[0].get()))
            else:
                absorb(state, *(value, where(chosen < 0, -1, i * width + at + chosen.astype(int64)))[: len(state)])

    def store(address: Value, result: Value, count: Value, active: Value | None) -> None:
        if active is None or HAS_CHEAP_MASKS:
            return f.store(address, result, out_dtype, lanes, active)
        with f.when(count >= lanes):
            f.store(address, result, out_dtype, lanes)
        with f.when(count < lanes):
            f.store(address, result, out_dtype, lanes, active)

    out_width = entry(start, vectors)
    with f.range(f.begin, f.end) as item:
        row, plane = f.pin(item % rows), f.pin(x + x_offset + item // rows * height * width * dtype.itemsize)
        with f.range(0, vectors) as vector:
            state = [f.variable(each, lanes) for each in nothing]
            column = entry(start, vector)
            count = entry(start, vector + 1) - column
            active = None if lanes > lanes_of(dtype) else first_lanes(count)
            with f.range(vector * taps, (vector + 1) * taps) as tap, f.when((at := entry(base, tap)) >= 0):
                pool_tap(state, tap, at)
            for bit in range(lanes.bit_length() - 1 if across == "taps" else 0):
                absorb(state, *(f.shuffle([lane ^ 1 << bit for lane in range(lanes)], each.get()) for each in state))
            result = state[-1].get()
            if pooling == "sum":
                total = entry(row_divisor, row, wide) * entry(
                    divisor, vector, wide, lanes if across == "outputs" else 1
                )
                result = rarely(total != 1, result / total, result)
            address = out + out_offset + (item * out_width + column) * out_dtype.itemsize
            prefetch(f, address)
            store(address, f.pin(result), count, active)


def _picked(f: Function, index: Value, low: Value, high: Value) -> Value:
    """Each lane's choice among the lanes of two vectors. LLVM turns this spelling into a permute instruction."""
    lanes = f.emit(index).lanes
    within = [f.emit(f.shuffle([lane], index & (lanes - 1))) for lane in range(lanes)]

    def permuted(vector: Value) -> Value:
        source = f.emit(vector)
        result = Register("poison", source.element, lanes)
        for lane, chosen in enumerate(within):
            element = f.pure(f"extractelement {source}, {chosen}", source.element)
            result = f.pure(f"insertelement {result}, {element}, i32 {lane}", source.element, lanes)
        return leaf(result, vector.dtype)

    return where(index < lanes, permuted(low), permuted(high))


def _first_largest(old: Value, old_position: Value, new: Value, new_position: Value) -> tuple[Value, Value]:
    earlier = new_position.view(_UINT64) < old_position.view(_UINT64)  # -1, for no tap, comes last
    tied = (new == old) | ((new != new) & (old != old))
    wins = (tied & earlier) | (~tied & ((new > old) | (new != new)))
    return where(wins, new, old), where(wins, new_position, old_position)


_MERGES: dict[Pooling, Formula] = {
    "sum": lambda old, new: (old + new,),
    "max": lambda old, new: (where(new != new, new, where(new > old, new, old)),),
    "argmax": _first_largest,
}
