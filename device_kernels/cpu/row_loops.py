"""The kernel that runs a program over rows, with its lanes along one row or across a tile of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from opconform.device_kernels.cpu.function import Function, lanes_of, template
from opconform.device_kernels.cpu.sweeps import (
    MOST_LANES,
    Cell,
    Nest,
    Vector,
    absorb,
    each_vector,
    identity,
    tile_buffer,
)
from opconform.device_kernels.engine import Formula
from opconform.device_kernels.formulas.floats import at_least, at_most
from opconform.device_kernels.formulas.trace import Value, const, scalar_dtype
from opconform.device_kernels.rows import Fold, Pass, Program, merged, parts, trace_rows
from opconform.harness.dtypes import DType, int64

Addresses: TypeAlias = Mapping[int, Value]  # by position among the operands, the results and the index

ALL_STAGES = -1
_COSTLY = 12  # steps


class _Rows:
    """Rows that threads share are cut into chunks, and take one launch, a stage, for each pass and one to finish.

    A stage leaves each chunk's states among the partials, and later stages merge these in the chunks' order.
    """

    lanes = 1  # of a value that holds for a row

    def __init__(
        self, f: Function, formula: Formula, kinds: tuple[Any, ...], dtypes: tuple[DType, ...], steps: Sequence[int]
    ) -> None:
        self.f, self.kinds, self.steps, self.program = f, kinds, steps, trace_rows(formula, kinds, dtypes)
        self.index = len(kinds) + len(dtypes)
        self.kept, self.reduced = Nest(f, self.index + 1), Nest(f, self.index + 1)
        self.stage, self.spread, self.chunks, self.chunk_length, self.most_rows, self.count = (
            f.argument() for _ in range(6)
        )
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
                f.bind(*parts([program.operands[k]]), words[k].astype(scalar_dtype(kind())))
            else:
                addresses[k] = f.load(arrays + 8 * words[k], int64)
        f.bind(program.count, self.count)
        with f.range(f.begin, f.end) as item:
            tile, self.chunk = f.pin(item // self.spread), f.pin(item % self.spread)
            self.pitch = 8 * (self.most_rows + MOST_LANES)
            self.partials = f.load(arrays + 8 * words[-1], int64) + tile * self.chunks * len(self.totals) * self.pitch
            self.low = f.pin(self.chunk * self.chunk_length)
            self.high = f.pin(at_most(self.low + self.chunk_length, self.count))
            size = at_least(self.reduced.size, 1)
            self.runs = f.pin(self.low // size), f.pin((self.high + size - 1) // size)
            start, self.width = self.kept.tile(tile, self.most_rows, addresses)
            with self.rows_in_step(start) as self.start:
                for number, each in enumerate(program.passes):
                    self._pass(number, each)
                with f.when(self._due(len(program.passes))):
                    self._finish()

    def _due(self, stage: int) -> Value:
        return (self.stage == ALL_STAGES) | (self.stage == stage)

    def _pass(self, number: int, walk: Pass) -> None:
        f = self.f
        self.declare([total for fold in walk.folds for total in fold.totals])
        with self.each_row() as row:
            for fold in walk.folds:
                for total, value in zip(fold.totals, _identity(fold), strict=True):
                    self.cell(total, row).set(value)
        with f.when(self._due(number)):
            self.accumulate(walk)
            with f.when(self.stage == number), self.each_row() as row:
                for total in (total for fold in walk.folds for total in fold.totals):
                    self._partial(total, self.chunk, row).set(self.cell(total, row).get())
        with f.when(self.stage > number), f.range(0, self.chunks) as chunk, self.each_row() as row:
            for fold in walk.folds:
                later = [self._partial(total, chunk, row).get() for total in fold.totals]
                absorb(fold.monoid, [self.cell(total, row) for total in fold.totals], later)
        self.settled += [total for fold in walk.folds for total in fold.totals]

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
                first, stride = address + vector.at * nest.strides[k], nest.strides[k]
                for node in (self.program.index, *_conversions(walk, self.program.index)):
                    f.bind(
                        node, first.astype(node.dtype) + f.iota(vector.lanes, node.dtype) * stride.astype(node.dtype)
                    )
            elif k < len(self.kinds):
                value = vector.load(address, self.kinds[k], self.steps[k])
                for node, part in zip(parts([self.program.operands[k]]), parts([value]), strict=True):
                    f.bind(node, part)
        if self.stash is not None and self.stash[0] in addresses:
            k, value = self.stash
            if walk.folds:
                vector.store(addresses[k], value, value.dtype)
            else:
                f.bind(value, vector.load(addresses[k], value.dtype))

    def recall(self, values: Sequence[Value], row: Value) -> None:
        for value in values:
            self.f.bind(value, self.cell(value, row).get())

    # What follows differs with the direction of the lanes.

    rows_in_step: Callable[[Addresses], Any]  # a context for each group of rows that share lanes
    each_row: Callable[[], Any]  # a context for each vector of the group's rows, which may overrun it
    each_real_row: Callable[[Callable[[Vector], None]], None]
    each_element: Callable[[Pass, Callable[[Addresses, Vector], None]], None]
    declare: Callable[[Sequence[Value]], None]
    cell: Callable[[Value, Value], Any]
    accumulate: Callable[[Pass], None]


def _identity(fold: Fold) -> list[Value]:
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


def _register_lanes(program: Program, *walks: Pass) -> int:
    values = [value for walk in walks for value in (*walk.varying, *(t for fold in walk.folds for t in fold.totals))]
    return min((lanes_of(value.dtype) for value in values if value is not program.index), default=lanes_of(int64))


class _Along(_Rows):
    """One row at a time, with its states in registers."""

    @contextmanager
    def rows_in_step(self, start: Addresses) -> Iterator[Addresses]:
        self._variables: dict[Value, Any] = {}
        with self.f.range(0, self.width) as row:
            yield self.kept.advanced(row, start)

    @contextmanager
    def each_row(self) -> Iterator[Value]:
        self.recall(self.settled, row := const(0, int64))
        yield row

    def each_real_row(self, body: Callable[[Vector], None]) -> None:
        with self.each_row() as row:
            body(Vector(self.f, row, 1))

    def declare(self, values: Sequence[Value]) -> None:
        self._variables |= {value: self.f.variable(const(0, value.dtype)) for value in values}

    def cell(self, value: Value, row: Value) -> Any:
        return self._variables[value]

    def _lanes_for(self, walk: Pass) -> int:
        """A short body spans several registers, which hides the latency of its folds."""
        registers = 4 if len(walk.varying) <= 3 else 2 if len(walk.varying) <= 16 else 1
        return min(registers * _register_lanes(self.program, walk), MOST_LANES)

    def each_element(self, walk: Pass, body: Callable[[Addresses, Vector], None]) -> None:
        f, lanes = self.f, self._lanes_for(walk)

        def visit(vector: Vector) -> None:
            self.read(walk, self.reduced, addresses, vector)
            body(addresses, vector)

        with self.each_row():
            for value in walk.steady:
                f.emit(value)
        with self.each_run(walk) as (addresses, start, stop):
            each_vector(f, start, stop, lanes, visit)

    def accumulate(self, walk: Pass) -> None:
        f, lanes = self.f, self._lanes_for(walk)
        states = [[f.variable(value, lanes) for value in _identity(fold)] for fold in walk.folds]

        def body(addresses: Addresses, vector: Vector) -> None:
            for fold, state in zip(walk.folds, states, strict=True):
                absorb(fold.monoid, state, fold.terms, vector.mask)

        self.each_element(walk, body)
        for fold, state in zip(walk.folds, states, strict=True):
            values, half = tuple(each.get() for each in state), lanes
            while half := half // 2:
                low, high = ([f.shuffle(range(first, first + half), x) for x in values] for first in (0, half))
                values = merged(fold.monoid, low, high)
            for total, value in zip(fold.totals, values, strict=True):
                self._variables[total].set(value)


class _Across(_Rows):
    """A tile of rows that lie side by side in memory, one in each lane, with their states in buffers."""

    @contextmanager
    def rows_in_step(self, start: Addresses) -> Iterator[Addresses]:
        self._buffers: dict[Value, Value] = {}
        self.lanes = _register_lanes(self.program, *self.program.passes, self.program.final)
        yield start

    @contextmanager
    def each_row(self) -> Iterator[Value]:
        with self.f.range(0, self.width, self.lanes) as row:
            self.recall(self.settled, row)
            yield row

    def each_real_row(self, body: Callable[[Vector], None]) -> None:
        def visit(vector: Vector) -> None:
            self.recall(self.settled, vector.at)
            body(vector)

        each_vector(self.f, 0, self.width, self.lanes, visit)

    def declare(self, values: Sequence[Value]) -> None:
        self._buffers |= {value: tile_buffer(self.f, value.dtype) for value in values}

    def cell(self, value: Value, row: Value) -> Cell:
        return Cell(self.f, self._buffers[value] + row * value.dtype.itemsize, value.dtype, self.lanes)

    def each_element(self, walk: Pass, body: Callable[[Addresses, Vector], None]) -> None:
        def visit(vector: Vector) -> None:
            self.recall([value for value in walk.steady if value in self._buffers], vector.at)
            self.read(walk, self.kept, addresses, vector)
            body(addresses, vector)

        if derived := [value for value in walk.steady if value.args]:
            self.declare(derived)
            with self.each_row() as row:
                for value in derived:
                    self.cell(value, row).set(value)
        with self.each_run(walk) as (first, start, stop), self.f.range(start, stop) as step:
            addresses = self.reduced.advanced(step, first)
            each_vector(self.f, 0, self.width, self.lanes, visit)

    def accumulate(self, walk: Pass) -> None:
        def body(addresses: Addresses, vector: Vector) -> None:
            for fold in walk.folds:
                absorb(fold.monoid, [self.cell(total, vector.at) for total in fold.totals], fold.terms)

        self.each_element(walk, body)


@template
def rows_kernel(
    f: Function,
    formula: Formula,
    kinds: tuple[Any, ...],
    dtypes: tuple[DType, ...],
    steps: tuple[int, ...],
    along: bool,
) -> None:
    (_Along if along else _Across)(f, formula, kinds, dtypes, steps).write()
