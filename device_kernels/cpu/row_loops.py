"""The loops that run a program over rows: its tiles, passes and stages, whichever way the lanes lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from opconform.device_kernels.cpu.function import Function
from opconform.device_kernels.cpu.sweeps import (
    MOST_LANES,
    Cell,
    Nest,
    Vector,
    absorb,
    identity,
)
from opconform.device_kernels.engine import Formula
from opconform.device_kernels.formulas.floats import at_least, at_most
from opconform.device_kernels.formulas.trace import Value, const, scalar_dtype
from opconform.device_kernels.rows import Fold, Pass, Program, parts, trace_rows
from opconform.harness.dtypes import DType, int64

Addresses: TypeAlias = Mapping[int, Value]  # by position among the operands, the results and the index

ALL_STAGES = -1
_AHEAD_BYTES = 4096
_COSTLY = 12  # steps


class Variant(NamedTuple):
    """All that a kernel is compiled for. `steps` says how many items apart each operand's lanes lie.

    Only a kernel for `large` arrays can cut rows into chunks, and it is longer for the sake of speed. Fetching
    ahead pays only for an operand that is `uncached`, being larger than any cache.
    """

    formula: Formula
    kinds: tuple[Any, ...]
    dtypes: tuple[DType, ...]
    steps: tuple[int, ...]
    along: bool
    large: bool
    uncached: bool


class RowLoops(ABC):
    """Rows that threads share are cut into chunks, and take one launch, a stage, for each pass and one to finish.

    A stage leaves each chunk's states among the partials, and later stages merge these in the chunks' order.
    """

    lanes = 1  # of a value that holds for a row

    def __init__(self, f: Function, variant: Variant) -> None:
        self.f, self.kinds, self.steps, self.large = f, variant.kinds, variant.steps, variant.large
        self.uncached = variant.uncached
        self.program = trace_rows(variant.formula, variant.kinds, variant.dtypes)
        self.index = len(variant.kinds) + len(variant.dtypes)
        self.kept, self.reduced = Nest(f, self.index + 1), Nest(f, self.index + 1)
        sizes = [f.argument() for _ in range(6)]
        self.stage, self.spread, self.chunks, self.chunk_length, self.most_rows, self.count = sizes
        self.totals = [total for each in self.program.passes for fold in each.folds for total in fold.totals]
        self.settled: list[Value] = []
        self.stash = _stash(self.program)

    def write(self) -> None:
        f, program = self.f, self.program
        words = [f.argument(scalar_dtype(kind()) if kind is float else int64) for kind in self.kinds]
        words += [f.argument() for _ in range(len(program.results) + 1)]
        arrays, addresses = f.remaining_arguments(), {self.index: const(0, int64)}
        for k, kind in enumerate([*self.kinds, *program.results]):
            if isinstance(kind, type):
                f.bind(parts([program.operands[k]])[0], words[k].astype(scalar_dtype(kind())))
            else:
                addresses[k] = f.load(arrays + 8 * words[k], int64)
        f.bind(program.count, self.count)
        with f.range(f.begin, f.end) as tile:
            self.chunk, self.low, self.high = const(0, int64), const(0, int64), self.count
            if self.large:
                tile, self.chunk = f.pin(tile // self.spread), f.pin(tile % self.spread)
                self.low = f.pin(self.chunk * self.chunk_length)
                self.high = f.pin(at_most(self.low + self.chunk_length, self.count))
            self.pitch = 8 * (self.most_rows + MOST_LANES)
            self.partials = f.load(arrays + 8 * words[-1], int64) + tile * self.chunks * len(self.totals) * self.pitch
            size = at_least(self.reduced.size, 1)
            self.runs = f.pin(self.low // size), f.pin((self.high + size - 1) // size)
            start, self.width = self.kept.tile(tile, self.most_rows, addresses)
            with self.rows_in_step(start) as self.start:
                for number, each in enumerate(program.passes):
                    self._pass(number, each)
                with self._when_due(len(program.passes)):
                    self._finish()

    def _when_due(self, stage: int) -> AbstractContextManager[None]:
        return self.f.when((self.stage == ALL_STAGES) | (self.stage == stage)) if self.large else nullcontext()

    def _pass(self, number: int, walk: Pass) -> None:
        f, totals = self.f, [total for fold in walk.folds for total in fold.totals]
        self.declare(totals)
        with self.each_row() as row:
            for total, value in zip(totals, chain(*map(initial_state, walk.folds)), strict=True):
                self.cell(total, row).set(value)
        with self._when_due(number):
            self.accumulate(walk)
        if self.large:
            with f.when(self.stage == number), self.each_row() as row:
                for total in totals:
                    self._partial(total, self.chunk, row).set(self.cell(total, row).get())
            with f.when(self.stage > number), f.range(0, self.chunks) as chunk, self.each_row() as row:
                for fold in walk.folds:
                    later = [self._partial(total, chunk, row).get() for total in fold.totals]
                    absorb(fold.monoid, [self.cell(total, row) for total in fold.totals], later)
        self.settled += totals

    def _partial(self, total: Value, chunk: Value, row: Value) -> Cell:
        slot = chunk * len(self.totals) + next(k for k, each in enumerate(self.totals) if each is total)
        return Cell(self.f, self.partials + slot * self.pitch + row * total.dtype.itemsize, total.dtype, self.lanes)

    def _finish(self) -> None:
        results = dict(enumerate(self.program.results, len(self.kinds)))
        per_row = [k for k, once in zip(results, self.program.per_row, strict=True) if once]

        def store(chosen: Sequence[int], addresses: Addresses, vector: Vector) -> None:
            for k in chosen:
                vector.store(addresses[k], results[k], results[k].dtype)

        if per_row:
            with self.f.when(self.chunk == 0):
                self.each_real_row(partial(store, per_row, self.start))
        if per_element := [k for k in results if k not in per_row]:
            self.each_element(self.program.final, partial(store, per_element))

    @contextmanager
    def each_run(self, walk: Pass) -> Iterator[tuple[Addresses, Value, Value]]:
        """The chunk's stretches of the innermost reduced loop: where each loop starts, and the range within it."""
        f, size = self.f, self.reduced.size
        inputs = [*(parts([x]) for x in self.program.operands), [self.program.index]]
        numbers = [*range(len(self.kinds)), self.index]
        used = [k for k, values in zip(numbers, inputs, strict=True) if walk.varying.intersection(values)]
        if not walk.folds or (self.stash is not None and walk is self.program.passes[-1]):
            used += [k for k, once in enumerate(self.program.per_row, len(self.kinds)) if not once]
        with f.range(*self.runs) as run:
            addresses = self.reduced.locate(run, {k: self.start[k] for k in used})
            yield addresses, f.pin(at_least(self.low - run * size, 0)), f.pin(at_most(self.high - run * size, size))

    def read(self, walk: Pass, nest: Nest, addresses: Addresses, vector: Vector) -> None:
        """Bind the inputs to a vector of elements."""
        f = self.f
        for k, address in addresses.items():
            if k == self.index:
                for node in (self.program.index, *_conversions(walk, self.program.index)):
                    first = (address + vector.at * nest.strides[k]).astype(node.dtype)
                    f.bind(node, first + self._offsets(nest, vector.lanes, node.dtype))
            elif k < len(self.kinds):
                value = vector.load(address, self.kinds[k], self.steps[k])
                if self.uncached and k == 0 and walk is next(iter(self.program.passes), None):
                    vector.prefetch(address + _AHEAD_BYTES, self.steps[k] * self.kinds[k].itemsize)
                for node, part in zip(parts([self.program.operands[k]]), parts([value]), strict=True):
                    f.bind(node, part)
        if self.stash is not None and self.stash[0] in addresses:
            k, value = self.stash
            if walk.folds:
                vector.store(addresses[k], value, value.dtype)
            else:
                f.bind(value, vector.load(addresses[k], value.dtype))

    def _offsets(self, nest: Nest, lanes: int, dtype: DType) -> Value:
        stride: Value = nest.strides[self.index]
        return self.f.iota(lanes, dtype) * stride.astype(dtype)

    def prepare(self, walk: Pass, nest: Nest, lanes: int) -> None:
        """Compute ahead of a loop the lanes' offsets from the first index."""
        if self.program.index in walk.varying:
            for node in (self.program.index, *_conversions(walk, self.program.index)):
                self.f.emit(self._offsets(nest, lanes, node.dtype))

    def recall(self, values: Sequence[Value], row: Value) -> None:
        for value in values:
            self.f.bind(value, self.cell(value, row).get())

    @abstractmethod
    def rows_in_step(self, start: Addresses) -> AbstractContextManager[Addresses]:
        """A block for each group of the tile's rows that share lanes."""

    @abstractmethod
    def each_row(self) -> AbstractContextManager[Value]:
        """A block for each vector of the group's rows, with the settled totals bound. The last may overrun."""

    @abstractmethod
    def each_real_row(self, body: Callable[[Vector], None]) -> None: ...

    @abstractmethod
    def each_element(self, walk: Pass, body: Callable[[Addresses, Vector], None]) -> None: ...

    @abstractmethod
    def declare(self, values: Sequence[Value]) -> None:
        """Make room for values that hold for a row."""

    @abstractmethod
    def cell(self, value: Value, row: Value) -> Any: ...

    @abstractmethod
    def accumulate(self, walk: Pass) -> None:
        """Merge the chunk's terms into the cells of their totals."""


def initial_state(fold: Fold) -> list[Value]:
    return identity(fold.monoid, [total.dtype for total in fold.totals])


def _conversions(walk: Pass, index: Value) -> list[Value]:
    """The index in other integer dtypes, which is cheaper to count in than to convert."""
    found = [value for value in walk.varying if value.op == "convert" and value.args[0] is index]
    return sorted((value for value in found if value.dtype.kind in "iu"), key=lambda value: value.dtype.num)


def _stash(program: Program) -> tuple[int, Value] | None:
    """A costly value that the last pass leaves in the only result for the final one, and that result's position."""
    if not program.passes or program.per_row != (False,):
        return None
    shared = program.final.varying & program.passes[-1].varying
    needed = {arg for value in program.final.varying - shared for arg in value.args if arg in shared}
    if len(shared) < _COSTLY or len(needed) != 1 or (value := needed.pop()).dtype != program.results[0].dtype:
        return None
    return len(program.operands), value
