"""Moving items through vector registers, whatever their dtype."""

import numpy as np

from opconform.device_kernels.cpu.function import Function
from opconform.device_kernels.formulas.trace import Value, where
from opconform.harness.dtypes import DType, complex128


def item_dtype(size: int) -> DType:
    """One that is loaded and stored bit for bit."""
    return complex128 if size == 16 else np.dtype(f"i{size}")


def overlapped(index: Value, size: Value, lanes: int) -> Value:
    """The last vector steps back to end with the row."""
    return where(index < size - lanes, index, size - lanes)


def load_spaced(f: Function, address: Value, dtype: DType, lanes: int, spacing: int) -> Value:
    """Elements `spacing` items apart. Nothing is read below the lowest of them or above the highest."""
    picked: Value
    if spacing in (0, 1):
        picked = f.load(address, dtype, lanes if spacing else 1)
        return picked
    wanted = [lane * spacing for lane in range(lanes)]
    starts = [min(start, max(wanted) + 1 - lanes) for start in range(min(wanted), max(wanted) + 1, lanes)]
    vectors = [f.load(address + start * dtype.itemsize, dtype, lanes) for start in starts]
    picked = vectors[0]
    for start, vector in zip(starts, vectors, strict=True):
        order = [lanes + at - start if 0 <= at - start < lanes else lane for lane, at in enumerate(wanted)]
        picked = f.shuffle(order, picked, vector)
    return picked


def transposed(f: Function, vectors: list[Value]) -> list[Value]:
    """Interleaving each vector with the one half way on, log2(n) times over, transposes n by n."""
    n = len(vectors)
    halves = [[start + i // 2 + n * (i % 2) for i in range(n)] for start in (0, n // 2)]
    for _ in range(n.bit_length() - 1):
        vectors = [f.shuffle(half, vectors[i], vectors[i + n // 2]) for i in range(n // 2) for half in halves]
    return vectors
