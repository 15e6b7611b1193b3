"""Output arrays. Large ones reuse memory, because faulting in fresh pages costs more than most kernels do."""

import sys
from collections import deque
from contextlib import suppress
from math import prod

import numpy as np

from opconform.harness.dtypes import Array, DType, Shape

SMALLEST = 1 << 18  # below this, malloc reuses memory by itself
LARGEST = 1 << 28
ALIGNMENT = 64
_KEPT_BYTES = 1 << 29

_blocks: deque[Array] = deque(maxlen=16)


def _references(blocks: deque[Array]) -> list[tuple[Array, int]]:
    """Each block is held while it is counted, so of two threads that look at once, at most one finds it free."""
    return [(kept, sys.getrefcount(kept)) for kept in blocks.copy()]


_FREE = _references(deque([np.empty(0)]))[0][1]


def block(size: int) -> Array:
    """At least `size + ALIGNMENT` bytes. Every view of a block refers to it, so one with no references is free."""
    size += ALIGNMENT
    for kept, references in _references(_blocks):
        if references == _FREE and size <= kept.size <= 2 * size:
            return kept
    fresh = np.empty(size, np.uint8)
    _blocks.appendleft(fresh)
    while sum(kept.size for kept in _blocks.copy()) > _KEPT_BYTES:
        with suppress(IndexError):
            _blocks.pop()
    return fresh


def empty(shape: Shape, dtype: DType, strides: Shape | None = None) -> Array:
    """An array that is dense, in C order or under `strides`."""
    size = prod(shape) * dtype.itemsize
    if not SMALLEST <= size <= LARGEST:
        return np.ndarray(shape, dtype, None, 0, strides)
    memory = block(size)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % ALIGNMENT, strides)
