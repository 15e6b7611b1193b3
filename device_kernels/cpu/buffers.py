"""Output arrays. Large ones reuse memory, because faulting in fresh pages costs more than most kernels do."""

import sys
from itertools import accumulate, count
from math import prod

import numpy as np

from opconform.harness.dtypes import Array, DType, Shape

SMALLEST = 1 << 18  # below this, malloc reuses memory by itself
LARGEST = 1 << 28
PAGE = 4096
_KEPT_BYTES = 1 << 29
_KEPT_BLOCKS = 16

blocks: list[Array] = []  # newest first. Native code looks for a free one here before it calls `block`.
# Native code's own ring of blocks below SMALLEST, which spares it a malloc and a second array for each result.
recent: list[Array] = [np.empty(0, np.uint8) for _ in range(4)]


def _first_with(references: int, among: list[Array], size: int) -> Array | None:
    """A block is held while it is counted, so of two threads that look at once, at most one finds it free."""
    for kept in among:
        if sys.getrefcount(kept) == references and size + PAGE <= kept.size <= 2 * size:
            return kept
    return None


_FREE = next(n for n in count() if _first_with(n, [np.empty(2 * PAGE)], PAGE) is not None)  # it varies with Python


def block(size: int) -> Array:
    """At least `size + PAGE` bytes. Every view of a block refers to it, so one with no references is free."""
    if (found := _first_with(_FREE, blocks, size)) is not None:
        return found
    fresh = np.empty(size + PAGE, np.uint8)
    newest = [fresh, *blocks[: _KEPT_BLOCKS - 1]]
    blocks[:] = newest[: sum(total <= _KEPT_BYTES for total in accumulate(kept.size for kept in newest))]
    return fresh


def empty(shape: Shape, dtype: DType, strides: Shape | None = None) -> Array:
    """An array that is dense, in C order or under `strides`."""
    size = prod(shape) * dtype.itemsize
    if not SMALLEST <= size <= LARGEST:
        return np.ndarray(shape, dtype, None, 0, strides)
    memory = block(size)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % PAGE, strides)
