"""Launches of the kernels that move data: copy, transpose, gather, scatter, compress and resample."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from opconform.device_kernels.cuda.device import (
    THREADS,
    Device,
    Frame,
    Kernel,
    Source,
    ceil_div,
    geometry,
    limit_blocks,
    structure,
)
from opconform.device_kernels.cuda.lowering import Code, bits_type, leaf, read, stored_type
from opconform.device_kernels.engine import Buffer
from opconform.device_kernels.layout import Loop, coalesce, memory_order, volume
from opconform.device_kernels.regions import Launch, Lookup, Pooling, Region, Taps
from opconform.harness.dtypes import DType, accumulator, bool_

_SHORTEST_TILED = 8  # a plane narrower than this leaves most of a tile idle
_LONGEST_SERIAL = 64  # up to this many updates of one element are made in order by one thread, and so repeatably
_PLANES = 4  # that one thread resamples, so that they share its divisions and taps
_FLAT = Frame(operands=1, rank=1, width=1)
_COPY_PARAMETERS = {
    "copy": ["Nest plan", "T* target", "const T* source"],
    "transpose": ["Planes plan", "T* target", "const T* source"],
    "compress": ["i64 size", "const u8* mask", "const i64* ranks", "T* target", "const T* source", "i64* positions"],
}


def copy(device: Device, moves: Sequence[tuple[Region, Region]]) -> Launch:
    launches = [(*_plan_copy(device, target, source), target.array, source.array) for target, source in moves]

    def launch(*arrays: Buffer) -> None:
        for kernel, grid, block, plan, target, source in launches:
            kernel(grid, block, (plan, arrays[target], arrays[source]))

    return launch


def _plan_copy(device: Device, target: Region, source: Region) -> tuple[Kernel, Any, Any, Any]:
    itemsize, origin = target.dtype.itemsize, (target.offset, source.offset)
    loops = coalesce(target.shape, (target.strides, source.strides), memory_order([target.strides]))
    frame, columns = Frame.of(itemsize, loops), loops[-1]
    rows = min(loops, key=lambda loop: abs(loop.strides[1]) or np.inf)
    if columns.strides[1] and rows is not columns and min(rows.size, columns.size) >= _SHORTEST_TILED:
        batch = [loop for loop in loops[:-1] if loop is not rows] or [Loop(1, (0, 0))]
        plan = structure([*frame.nest(batch, 1, origin), rows.size, *rows.strides, columns.size, *columns.strides])
        tiles = volume(batch) * prod(ceil_div(loop.size, _tile(itemsize)) for loop in (rows, columns))
        return _copy_kernel(device, frame, "transpose", itemsize), (limit_blocks(device, tiles),), (THREADS,), plan
    nest = frame.nest(loops, frame.width, origin)
    return _copy_kernel(device, frame, "copy", itemsize), *geometry(device, nest[0]), structure(nest)


def _tile(itemsize: int) -> int:
    return 64 if itemsize <= 4 else 32


@cache
def _copy_kernel(device: Device, frame: Frame, name: str, itemsize: int) -> Kernel:
    code, parameters = Code(), _COPY_PARAMETERS[name]
    code.line(f"{name}({', '.join(parameter.split()[-1] for parameter in parameters)});")
    definitions = [f"using T = {bits_type(itemsize)};", f"constexpr int TILE = {_tile(itemsize)};"]
    return device.load(frame.source(f"{name}_{itemsize}", parameters, code, template="copy", definitions=definitions))


def compress(device: Device, mask: Buffer, ranks: Buffer, x: Buffer | None, out: Buffer) -> None:
    kernel = _copy_kernel(device, Frame(operands=2, rank=1, width=1), "compress", out.itemsize)
    arrays = (None, None, out) if x is None else (out, x, None)
    kernel(*geometry(device, mask.size), (np.int64(mask.size), mask, ranks, *arrays))


def gather(device: Device, out: Region, source: Lookup) -> Launch:
    frame, plan, items = _plan_lookup(out, source, out.dtype.itemsize, serial=[], contended=False)
    kernel = _gather_kernel(device, frame, out.dtype.itemsize, source.indices.dtype)
    return _lookup_launch(device, kernel, plan, items, out, source)


def scatter(device: Device, target: Lookup, updates: Region, add: bool) -> Launch:
    colliding = [axis for axis, stride in enumerate(target.base.strides) if stride == 0]
    has_atomics = not add or target.base.dtype.itemsize >= 4
    contended = has_atomics and prod(updates.shape[axis] for axis in colliding) > _LONGEST_SERIAL
    frame, plan, items = _plan_lookup(updates, target, 16, serial=[] if contended else colliding, contended=contended)
    kernel = _scatter_kernel(device, frame, updates.dtype if add else updates.dtype.itemsize, target.indices.dtype)
    return _lookup_launch(device, kernel, plan, items, updates, target)


def _plan_lookup(
    plain: Region, lookup: Lookup, itemsize: int, *, serial: list[int], contended: bool
) -> tuple[Frame, Any, int]:
    *index_strides, component_stride = lookup.indices.strides
    strides = (plain.strides, lookup.base.strides, tuple(index_strides))
    parallel = [axis for axis in memory_order([plain.strides]) if axis not in serial]
    outer, inner = (coalesce(plain.shape, strides, axes) for axes in (parallel, serial))
    frame = Frame.of(itemsize, outer, inner, rank=len(lookup.lengths))
    words = frame.nest(outer, frame.width, (plain.offset, lookup.base.offset, lookup.indices.offset))
    words += (*frame.nest(inner, 1), len(lookup.lengths), component_stride, lookup.wrap, contended)
    words += (word for component in zip(lookup.lengths, lookup.strides, strict=True) for word in component)
    return frame, structure(words + [0, 0] * (frame.rank - len(lookup.lengths))), words[0]


def _lookup_launch(device: Device, kernel: Kernel, plan: Any, items: int, plain: Region, lookup: Lookup) -> Launch:
    grid, block = geometry(device, items)

    def launch(*arrays: Buffer) -> Buffer:
        failed = device.arrays.zeros((), bool_)
        operands = arrays[plain.array], arrays[lookup.base.array], arrays[lookup.indices.array]
        kernel(grid, block, (plan, *operands, failed))
        return failed

    return launch


def _lookup_source(frame: Frame, name: str, arrays: list[str], index: DType, code: Code) -> Source:
    parameters = ["Lookup plan", *arrays, "const Index* indices", "u8* failed"]
    definitions = [f"using Index = {stored_type(index)};"]
    return frame.source(f"{name}_by_{index}", parameters, code, template="lookup", definitions=definitions)


@cache
def _gather_kernel(device: Device, frame: Frame, itemsize: int, index: DType) -> Kernel:
    code, bits = Code(), bits_type(itemsize)
    code.line("gather(plan, out, source, indices, failed);")
    arrays = [f"{bits}* out", f"const {bits}* source"]
    return device.load(_lookup_source(frame, f"gather_{itemsize}", arrays, index, code))


@cache
def _scatter_kernel(device: Device, frame: Frame, element: DType | int, index: DType) -> Kernel:
    """Adds elements of a dtype, or assigns elements of a size."""
    code = Code()
    if isinstance(element, int):
        update = target = bits_type(element)
        statement = "target = update;"
    elif element.kind in "iu":  # an unsigned sum has a signed one's bits, and has atomics
        update = target = bits_type(element.itemsize)
        statement = "add(target, update, plan.contended);"
    else:
        update, target = stored_type(element), stored_type(accumulator(element))
        widened = "update" if update == target else f"from_{element}(update)"
        statement = f"add(target, {widened}, plan.contended);"
    apply = f"[&]({target}& target, {update} update) {{ {statement} }}"
    code.line(f"scatter(plan, updates, out, indices, failed, {apply});")
    source = _lookup_source(frame, f"scatter_{element}", [f"const {update}* updates", f"{target}* out"], index, code)
    return device.load(source._replace(repeatable=not isinstance(element, int)))


def resample(device: Device, out: Region, x: Region, rows: Taps, columns: Taps, pooling: Pooling) -> Launch:
    items = ceil_div(out.shape[0], _PLANES) * prod(out.shape[1:])
    kernel, (grid, block) = _resample_kernel(device, x.dtype, out.dtype, pooling), geometry(device, items)
    words = [items, x.shape[0], x.shape[3], x.offset, out.offset]
    tables: list[Buffer] = []
    for inputs, taps in ((x.shape[1], rows), (x.shape[2], columns)):
        words += (inputs, *taps.source.shape)
        weights = np.concatenate([taps.weight.ravel(), taps.divisor]).astype(accumulator(x.dtype))
        tables += (device.upload(taps.source), device.upload(weights))
    plan = structure(words)
    return lambda *arrays: kernel(grid, block, (plan, arrays[out.array], arrays[x.array], *tables))


@cache
def _resample_kernel(device: Device, dtype: DType, result: DType, pooling: Pooling) -> Kernel:
    code, element, wide = Code(), stored_type(dtype), accumulator(dtype)
    real = stored_type(wide)
    with code.block(f"auto widen = []({element} x)", ";"):
        code.line(f"return {code.stored(read('x', dtype), wide)};")
    with code.block(f"auto write = [&](i64 item, {real} result, i64 position)", ";"):
        value = "position" if pooling == "argmax" else code.stored(leaf("result", wide), result)
        code.line(f"(&element(out, plan.out_offset))[item] = {value};")
    code.line(
        f"resample<{pooling.upper()}, {_PLANES}>(plan, x, rows, row_weights, columns, column_weights, widen, write);"
    )
    parameters = ["Resampling plan", f"{stored_type(result)}* out", f"const {element}* x"]
    parameters += (f"const i64* {axis}s, const {real}* {axis}_weights" for axis in ("row", "column"))
    return device.load(_FLAT.source(f"resample_{pooling}_{dtype}", parameters, code, template="resample"))
