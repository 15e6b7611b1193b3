"""Selection by a mask: count each block's hits, then pack the blocks side by side."""

from collections.abc import Callable

import numpy as np

from opconform.device_kernels.cpu import buffers, jit
from opconform.device_kernels.cpu.function import Function, template
from opconform.device_kernels.cpu.lowering import leaf
from opconform.device_kernels.cpu.nest import least, prefetch, words_of
from opconform.device_kernels.cpu.runtime import launch
from opconform.device_kernels.formulas.trace import Value
from opconform.harness.dtypes import Array, bool_, int64

BLOCK = 1 << 16
_INT8 = np.dtype(np.int8)


def compress(mask: Array, x: Array | None) -> Array:
    count = -(-mask.size // BLOCK)
    hits = np.empty(count, int64)
    launch(_count(), count, 8, mask, mask.size, hits)
    out = buffers.empty((sum(hits.tolist()),), int64 if x is None else x.dtype)
    launch(_pack(out.itemsize, x is None), count, 1, mask, mask.size, hits, out, 0 if x is None else x)
    return out


def _each_vector(f: Function, mask: Value, size: Value, block: Value, lanes: int, visit: Callable[..., None]) -> None:
    """Call `visit(position, chosen lanes, existing lanes or None for all)` along a block."""
    stop = f.pin(least(size, (block + 1) * BLOCK))
    whole = f.pin(stop & -lanes)
    with f.range(block * BLOCK, whole, lanes) as at:
        visit(at, f.load(mask + at, bool_, lanes), None)
    with f.when(whole < stop):
        existing = f.iota(lanes, _INT8) < (stop - whole).astype(_INT8)
        visit(whole, f.load(mask + whole, bool_, lanes, existing), existing)


def _population(f: Function, chosen: Value) -> Value:
    register = f.emit(chosen)
    bits = f.pure(f"bitcast {register} to i{register.lanes}", f"i{register.lanes}")
    if register.lanes < 64:
        bits = f.pure(f"zext {bits} to i64", "i64")
    return leaf(f.pure(f.declare("i64", "llvm.ctpop.i64", bits), "i64"), int64)


@template
def _count(f: Function) -> None:
    mask, size, hits = f.argument(), f.argument(), f.argument()
    with f.range(f.begin, f.end) as block:
        total = f.variable(0)
        _each_vector(
            f,
            mask,
            size,
            block,
            jit.VECTOR_BYTES,
            lambda _, chosen, __: total.set(total.get() + _population(f, chosen)),
        )
        f.store(hits + 8 * block, total.get(), int64)


@template
def _pack(f: Function, itemsize: int, positions: bool) -> None:
    mask, size, hits, out, x = (f.argument() for _ in range(5))
    (word, count), lanes = words_of(itemsize), max(min(jit.VECTOR_BYTES // itemsize, 32), 2)
    target = f.variable(out)

    def visit(at: Value, chosen: Value, existing: Value | None) -> None:
        words = f.shuffle([lane // count for lane in range(lanes * count)], chosen)
        if positions:
            values = f.emit(at + f.iota(lanes))
        else:
            values = f.emit(f.load(x + at * itemsize, word, lanes * count, None if existing is None else words))
        prefetch(f, target.get())
        pointer = f.pure(f"inttoptr {f.emit(target.get())} to ptr", "ptr")
        f.lines.append(f.declare("void", f"llvm.masked.compressstore.{values.mangled}", values, pointer, f.emit(words)))
        target.set(target.get() + _population(f, chosen) * itemsize)

    with f.range(0, f.begin) as block:
        target.set(target.get() + f.load(hits + 8 * block, int64) * itemsize)
    with f.range(f.begin, f.end) as block:
        _each_vector(f, mask, size, block, lanes, visit)
