"""Output arrays. Large ones reuse memory, because faulting in fresh pages costs more than most kernels do."""

import sys
from collections import deque
from math import prod

import numpy as np

from opconform.harness.dtypes import Array, DType, Shape

SMALLEST = 1 << 17  # below this, malloc reuses memory by itself
_LARGEST = 1 << 28
_KEPT_BYTES = 1 << 29
_ALIGNMENT = 64

_blocks: deque[tuple[Array, int]] = deque(maxlen=16)


def _references(entry: tuple[Array, int]) -> int:
    block = entry[0]  # held while counting, so that of two threads that look at once, neither finds it free
    return sys.getrefcount(block)


def empty(shape: Shape, dtype: DType, strides: Shape | None = None) -> Array:
    """Like `np.empty`. A block is reused only once every array that views it is gone."""
    size = prod(shape) * dtype.itemsize
    if not SMALLEST <= size <= _LARGEST:
        return np.ndarray(shape, dtype, strides=strides)
    for block, offset in tuple(_blocks):
        # A free block is held by its entry, by `block` and by the call. Another thread's look only adds to that.
        if size + _ALIGNMENT <= block.size <= 2 * size and sys.getrefcount(block) == _FREE:
            return np.ndarray(shape, dtype, block, offset, strides)
    block = np.empty(size + _ALIGNMENT, np.uint8)
    offset = -block.ctypes.data % _ALIGNMENT
    _blocks.append((block, offset))
    while sum(kept.size for kept, _ in tuple(_blocks)) > _KEPT_BYTES:
        _blocks.popleft()
    return np.ndarray(shape, dtype, block, offset, strides)


_FREE = _references((np.empty(0), 0))
