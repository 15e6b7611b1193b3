"""What the reducing and scanning loops share: nests of any rank, tiles of rows, and masked vectors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from opconform.device_kernels.cpu import jit
from opconform.device_kernels.cpu.function import Function
from opconform.device_kernels.engine import Monoid
from opconform.device_kernels.formulas.floats import at_most
from opconform.device_kernels.formulas.trace import Complex, Value, cast, const, where
from opconform.device_kernels.layout import Loop, dense_strides, volume
from opconform.device_kernels.plan import Plan
from opconform.device_kernels.regions import Region
from opconform.device_kernels.rows import merged
from opconform.harness.dtypes import Array, DType, int64, real_dtype

MOST_LANES = 64
MOST_COLUMNS = 4096  # rows that advance side by side: enough to read memory in long runs
LONGEST_STEP = 4
_CACHE_LINE = 64
HAS_CHEAP_MASKS = jit.has("avx512bw")
NARROWEST_MASKED_LOAD = 1 if HAS_CHEAP_MASKS else 4 if jit.has("avx2") else inf  # bytes in an item


def table(loops: Sequence[Loop]) -> Array:
    """The words that a `Nest` reads."""
    return np.array([len(loops), *(word for loop in loops[::-1] for word in (loop.size, *loop.strides))], np.int64)


class Nest:
    """A kernel's next argument, a `table`. `size` and `strides` are the innermost loop's."""

    def __init__(self, f: Function, operands: int) -> None:
        self._f, self._pitch, words = f, 8 * (1 + operands), f.argument()
        self._start, self._stop = words + 8 + self._pitch, words + 8 + self._pitch * f.load(words, int64)
        self.size, *self.strides = (f.load(words + 8 * k, int64) for k in range(1, operands + 2))

    def locate(self, number: Value, addresses: Mapping[int, Value]) -> dict[int, Value]:
        """The operands' addresses at that iteration of the outer loops."""
        f = self._f
        rest, moved = f.variable(number), {k: f.variable(address) for k, address in addresses.items()}
        with f.range(self._start, self._stop, self._pitch) as loop:
            size, position = f.load(loop, int64), rest.get()
            rest.set(position // size)
            for k, address in moved.items():
                address.set(address.get() + position % size * f.load(loop + 8 * (k + 1), int64))
        return {k: address.get() for k, address in moved.items()}

    def advanced(self, steps: Value, addresses: Mapping[int, Value]) -> dict[int, Value]:
        return {k: self._f.pin(address + steps * self.strides[k]) for k, address in addresses.items()}

    def tile(self, number: Value, width: Value, addresses: Mapping[int, Value]) -> tuple[dict[int, Value], Value]:
        """Where a tile of up to `width` iterations of the innermost loop starts, and how many it has."""
        across = (self.size + width - 1) // width
        first = number % across * width
        start = self.advanced(first, self.locate(number // across, addresses))
        return start, self._f.pin(at_most(self.size - first, width))


def tiling(kept: Sequence[Loop], most_rows: int) -> tuple[int, int]:
    """The width of a tile, and the number of tiles."""
    size = kept[-1].size
    width = min(size, max(most_rows, 1))
    return width, -(-size // width) * volume(kept[:-1])


class Vector(NamedTuple):
    """`lanes` neighbouring positions of a loop, from `at` on. Only the first `present` exist, if that is given."""

    f: Function
    at: Value
    lanes: int
    present: Value | None = None

    @property
    def mask(self) -> Value | None:
        return None if self.present is None else self._first(self.present, self.lanes)

    def load(self, address: Value, dtype: DType, step: int = 1) -> Any:
        """From an array whose elements are `step` items apart. The items between are read too, but none beyond."""
        address = address + self.at * (step * dtype.itemsize)
        if step <= 1:
            return self.f.load(address, dtype, self.lanes, self.mask) if step else self.f.load(address, dtype)
        span = self.lanes << (step - 1).bit_length()
        present = const(self.lanes, int64) if self.present is None else self.present
        items = self.f.load(address, dtype, span, self._first((present - 1) * step + 1, span))
        return self.f.shuffle(range(0, self.lanes * step, step), items)

    def store(self, address: Value, value: Value | Complex, dtype: DType) -> None:
        self.f.store(address + self.at * dtype.itemsize, value, dtype, self.lanes, self.mask)

    def prefetch(self, address: Value, pitch: int) -> None:
        """The lines that `load` would read there, where elements are `pitch` bytes apart."""
        for offset in range(0, self.lanes * pitch, _CACHE_LINE):
            self.f.prefetch(address + self.at * pitch + offset)

    def _first(self, count: Value, lanes: int) -> Value:
        dtype = np.dtype(np.uint8)
        return self.f.iota(lanes, dtype) < count.astype(dtype)


def each_vector(
    f: Function, start: Any, stop: Value, lanes: int, body: Callable[[Vector], None], *, peeled: bool = False
) -> None:
    """Where masks cost little, one masked body serves the tail too, unless that is `peeled`."""
    if peeled or not HAS_CHEAP_MASKS:
        whole = f.pin(stop - ((stop - start) & (lanes - 1)))
        with f.range(start, whole, lanes) as at:
            body(Vector(f, at, lanes))
        start = whole
    with f.range(start, stop, lanes) as at:
        body(Vector(f, at, lanes, f.pin(at_most(stop - at, lanes))))


class Cell(NamedTuple):
    """Lanes in memory, which stand in for a variable."""

    f: Function
    address: Value
    dtype: DType
    lanes: int

    def get(self) -> Any:
        return self.f.load(self.address, self.dtype, self.lanes)

    def set(self, value: Value | Complex) -> None:
        self.f.store(self.address, value, self.dtype, self.lanes)


def tile_buffer(f: Function, dtype: DType) -> Value:
    return f.stack((MOST_COLUMNS + MOST_LANES) * dtype.itemsize)  # the excess keeps buffers off each other's sets


def identity(monoid: Monoid, dtypes: Sequence[DType]) -> list[Any]:
    pairs = zip(monoid.identity(*dtypes), dtypes, strict=True)
    return [cast(const(value, real_dtype(dtype)), dtype) for value, dtype in pairs]


def absorb(monoid: Monoid, state: Sequence[Any], later: Iterable[Any], mask: Value | None = None) -> tuple[Any, ...]:
    """Merge into the variables or cells of a state, and give its new values."""
    earlier = [each.get() for each in state]
    values = merged(monoid, earlier, list(later))
    for each, old, new in zip(state, earlier, values, strict=True):
        each.set(new if mask is None else where(mask, new, old))
    return values


def dense_like(plan: Plan, x: Region, order: Sequence[int]) -> Region:
    """An empty array in the shape of `x`, which holds the axes in `order` and repeats along the others."""
    own = plan.empty(tuple(x.shape[axis] for axis in order), x.dtype)
    return own._replace(shape=x.shape, strides=dense_strides(x.shape, order, x.dtype.itemsize))


def packed(plan: Plan, x: Region, order: Sequence[int]) -> Region:
    copy = dense_like(plan, x, order)
    plan.copy([(copy.transpose(order), x.transpose(order))])
    return copy
