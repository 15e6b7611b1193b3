"""The map template: one formula at every element of its broadcast operands."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from opconform.device_kernels.cpu import jit
from opconform.device_kernels.cpu.function import Function, lanes_of
from opconform.device_kernels.cpu.movers import counter, mover
from opconform.device_kernels.cpu.native import entries
from opconform.device_kernels.cpu.native.refusals import too_many
from opconform.device_kernels.cpu.native.tiles import BUFFER_BYTES, MOST_OPERANDS
from opconform.device_kernels.cpu.runtime import bind_map
from opconform.device_kernels.cpu.shuffles import item_dtype, load_spaced
from opconform.device_kernels.formulas.floats import clamp
from opconform.device_kernels.formulas.trace import Formula, Value, results, widen
from opconform.harness.dtypes import ALL, BY_NAME, Array, DType, bfloat16, bool_, float64, int64

DTypes = DType | tuple[DType, ...] | None

# NumPy has two type numbers for each 64-bit integer.
_ARRAYS = {
    entries.BFLOAT16_CODE if dtype == bfloat16 else dtype.num: BY_NAME[dtype.name]
    for dtype in (*ALL, np.dtype("q"), np.dtype("Q"))
}
_STREAMS = _ARRAYS | {entries.INDEX_CODE: int64}
_SCALARS = {entries.BOOL_CODE: bool_, entries.INT_CODE: int64, entries.FLOAT_CODE: float64}

_UNROLLING = ((64, 4), (100, 2))  # (the most instructions, the factor)
_MOST_LANES = 64
_GRAIN_NANOSECONDS = 2000
_NANOSECONDS_PER_INSTRUCTION = 0.1
_NANOSECONDS_PER_BYTE = 0.008


def _read(f: Function, start: Value, spacing: Value, index: Value, dtype: DType, lanes: int) -> Any:
    address = f.pin(start + index * f.pin(spacing * dtype.itemsize))
    if dtype.kind == "c":
        return f.load(address, dtype, lanes)
    item, is_spaced = item_dtype(dtype.itemsize), spacing == 2
    bits = f.variable(f.load(address, item, lanes))
    with f.rarely(is_spaced):
        bits.set(load_spaced(f, address, item, lanes, 2))
    return bits.get() != 0 if dtype == bool_ else widen(bits.get().view(dtype))


def _write(f: Function, formula: Formula, codes: bytes, dtype: DTypes, lanes: int) -> list[DType]:
    """Write the loop, and give the results' dtypes. The first and last vectors step inwards, so there is no tail."""
    words = [(f.argument(), f.argument()) for _ in codes]
    addresses, spacings = [address for address, _ in words], [spacing for _, spacing in words]
    scalars = {k: f.load(addresses[k], _SCALARS[code]) for k, code in enumerate(codes) if code in _SCALARS}
    with f.range(f.begin, f.end, lanes) as index:
        index = clamp(index, 0, f.end - lanes)
        operands = [
            Value("leaf", _SCALARS[code], payload=f.emit(scalars[k]), weak=True)
            if k in scalars
            else _read(f, addresses[k], spacings[k], index, _STREAMS[code], lanes)
            for k, code in enumerate(codes)
        ]
        values = results(formula, operands, dtype)
        if len(codes) + len(values) > MOST_OPERANDS:
            too_many(*codes, *values)
        for value in values:
            address, _ = f.argument(), f.argument()
            f.store(address + index * value.dtype.itemsize, value, value.dtype, lanes)
    return [BY_NAME[value.dtype.name] for value in values]


class _Kernels(dict[bytes, Array]):
    """One formula's compiled maps, each as the words of a `tiles.Kernel`, by the codes of the arguments."""

    def __init__(self, formula: Formula, dtype: DTypes, outs: int, keeps_order: bool) -> None:
        self._formula, self._dtype, self._outs, self._keeps_order = formula, dtype, outs, keeps_order

    def __missing__(self, codes: bytes) -> Array:
        inputs, outs = codes[: len(codes) - self._outs], codes[len(codes) - self._outs :]
        for position, code in enumerate(codes):
            if code not in (_STREAMS | _SCALARS if position < len(inputs) else _ARRAYS):
                raise TypeError(
                    f"argument {position} of a map is neither a bool, int or float, nor an array of a supported dtype "
                    "in native byte order"
                )
        dtype = tuple(_ARRAYS[code] for code in outs) or self._dtype
        streamed = [_STREAMS[code] for code in inputs if code in _STREAMS]
        declared = () if dtype is None else dtype if isinstance(dtype, tuple) else (dtype,)
        lanes = min(map(lanes_of, (*streamed, *declared)), default=lanes_of(int64))
        stored = _write(f := Function(), self._formula, inputs, dtype, lanes)
        instructions = f.vector_instructions() / lanes
        # Wider vectors span several registers, which hides the loop's own cost and a formula's latency.
        unroll = next((factor for longest, factor in _UNROLLING if f.vector_instructions() <= longest), 1)
        if (wider := min(lanes * unroll, _MOST_LANES)) > lanes:
            _write(f := Function(), self._formula, inputs, dtype, lanes := wider)
        sizes = [each.itemsize for each in (*streamed, *stored)]
        cost = max(instructions * _NANOSECONDS_PER_INSTRUCTION, sum(sizes) * _NANOSECONDS_PER_BYTE)
        body = jit.load(f.source(), ["kernel"])[0]
        grain, tile = int(_GRAIN_NANOSECONDS / cost) + 1, BUFFER_BYTES // max(sizes)
        header = [body, lanes, grain, tile, len(inputs), len(inputs) + len(stored), self._keeps_order, 0]
        streams = [_stream(code) for code in inputs] + [_array_stream(each) for each in stored]
        words = np.array(header + [word for stream in streams for word in stream], np.int64)
        words[len(header) - 1] = words[len(header) :].ctypes.data
        return self.setdefault(codes, words)


def _array_stream(dtype: DType) -> tuple[int, ...]:
    return dtype.itemsize, mover(dtype.itemsize), id(dtype), 2 * dtype.itemsize * (dtype.kind != "c")


def _stream(code: int) -> tuple[int, ...]:
    if code in _ARRAYS:
        return _array_stream(_ARRAYS[code])
    return (0, 0, 0, 0) if code in _SCALARS else (int64.itemsize, counter(), 0, 0)


@cache
def _bound(formula: Formula, dtype: DTypes, outs: int = 0, keeps_order: bool = False) -> Callable[..., Any]:
    return bind_map((_Kernels(formula, dtype, outs, keeps_order), np.zeros(4, np.int64)))


@cache
def mapper(formula: Formula, dtype: DTypes = None) -> Callable[..., Any]:
    """A map as a builtin, with no Python in its call. Its results follow the operands' memory order."""
    return _bound(formula, dtype, 0, True)


def map_(formula: Formula, dtype: DTypes, *operands: Any, out: Any = None) -> Any:
    if out is None:
        return _bound(formula, dtype)(*operands)
    outs = out if isinstance(out, tuple | list) else (out,)
    return _bound(formula, None, len(outs))(*operands, *outs)
