"""A stable argsort of integers from NumPy's vectorized sort and partition, neither of which is stable."""

import numpy as np

from opconform.harness.dtypes import Array, int64

FEW = 256  # up to this many elements, NumPy's own stable sort is the quickest


def argsort(x: Array, count: int) -> Array:
    length = x.shape[-1]
    if x.size <= 16 * FEW or not 0 < count <= length // 8 or (length <= FEW and x.itemsize <= 4):
        return _stable(x)[..., :count]
    keys, positions = _candidates(x.reshape(-1, length), count)
    return np.take_along_axis(positions, _stable(keys)[:, :count], 1).reshape(*x.shape[:-1], count)


def _stable(x: Array) -> Array:
    if x.size <= FEW or x.itemsize > 4 or x.shape[-1] > 2**32 or (x.itemsize < 4 and x.shape[-1] > FEW):
        return x.argsort(kind="stable")
    packed: Array = np.left_shift(x, 32, dtype=x.dtype.kind + "8", order="C")  # below the key, the position breaks ties
    packed |= np.arange(x.shape[-1], dtype=packed.dtype)
    packed.sort()
    packed &= 2**32 - 1
    return packed.view(int64)


def _candidates(x: Array, count: int) -> tuple[Array, Array]:
    """The keys and positions of a few elements of each row, in order, among which are its `count` smallest."""
    rows, length = x.shape
    groups = min(max(4 * count, 128), length)
    minima = x[:, : length - length % groups].reshape(rows, -1, groups).min(axis=1)
    minima.partition(count - 1)  # so at least `count` elements are no greater than the one now in that place
    row, position = np.divmod(np.flatnonzero(x <= minima[:, count - 1 : count]), length)
    found = np.bincount(row)
    filled = np.arange(found.max()) < found[:, None]
    keys, positions = np.full(filled.shape, np.iinfo(x.dtype).max, x.dtype), np.zeros(filled.shape, int64)
    keys[filled], positions[filled] = x[row, position], position
    return keys, positions
