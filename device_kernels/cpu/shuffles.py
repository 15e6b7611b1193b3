"""Moving items through vector registers, whatever their dtype."""

from collections.abc import Sequence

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
    """Elements `spacing` items apart."""
    if spacing in (0, 1):
        loaded: Value = f.load(address, dtype, lanes if spacing else 1)
        return loaded
    return load_picked(f, address, dtype, lanes, [lane * spacing for lane in range(lanes)])[0]


def load_picked(f: Function, address: Value, dtype: DType, lanes: int, items: Sequence[int]) -> list[Value]:
    """The items at these distances, a vector for every `lanes` of them. Nothing beyond the outermost is read."""
    last = max(items) + 1 - lanes
    starts = [*range(min(items), last, lanes), last]
    loaded = [f.load(address + start * dtype.itemsize, dtype, lanes) for start in starts]
    vectors = []
    for first in range(0, len(items), lanes):
        picked, wanted = loaded[0], items[first : first + lanes]
        for start, vector in zip(starts, loaded, strict=True):
            order = [lanes + at - start if 0 <= at - start < lanes else lane for lane, at in enumerate(wanted)]
            picked = f.shuffle(order, picked, vector) if max(order) >= lanes else picked
        vectors.append(picked)
    return vectors


def transposed(f: Function, vectors: list[Value]) -> list[Value]:
    """Interleaving each vector with the one half way on, log2(n) times over, transposes n by n."""
    n = len(vectors)
    halves = [[start + i // 2 + n * (i % 2) for i in range(n)] for start in (0, n // 2)]
    for _ in range(n.bit_length() - 1):
        vectors = [f.shuffle(half, vectors[i], vectors[i + n // 2]) for i in range(n // 2) for half in halves]
    return vectors
