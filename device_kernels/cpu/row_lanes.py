"""The two ways to fill vectors in a reducing kernel: along one row, or across a tile of rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opconform.device_kernels.cpu.function import Function, lanes_of, template
from opconform.device_kernels.cpu.row_loops import Addresses, RowLoops, Variant, initial_state
from opconform.device_kernels.cpu.sweeps import (
    MOST_LANES,
    Cell,
    Vector,
    absorb,
    each_vector,
    tile_buffer,
)
from opconform.device_kernels.formulas.trace import Value, const
from opconform.device_kernels.rows import Pass, Program, merged
from opconform.harness.dtypes import int64


def _register_lanes(program: Program, *walks: Pass) -> int:
    values = [value for walk in walks for value in (*walk.varying, *(t for fold in walk.folds for t in fold.totals))]
    return min((lanes_of(value.dtype) for value in values if value is not program.index), default=lanes_of(int64))


class _Along(RowLoops):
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
        is_short = len(walk.varying) <= 3 and all(len(fold.totals) == 1 for fold in walk.folds)
        registers = 4 if is_short else 2 if len(walk.varying) <= 16 else 1
        return min(registers * _register_lanes(self.program, walk), MOST_LANES)

    def each_element(self, walk: Pass, body: Callable[[Addresses, Vector], None]) -> None:
        f, lanes = self.f, self._lanes_for(walk)

        def visit(vector: Vector) -> None:
            self.read(walk, self.reduced, addresses, vector)
            body(addresses, vector)
            if self.large and vector.present is None and walk is self._longest_later_walk():
                self._fetch_next_row(addresses, vector)

        self.prepare(walk, self.reduced, lanes)
        with self.each_row():
            for value in walk.steady:
                f.emit(value)
        with self.each_run(walk) as (addresses, start, stop):
            each_vector(f, start, stop, lanes, visit, peeled=self.large)

    def _longest_later_walk(self) -> Pass | None:
        walks = (*self.program.passes, self.program.final)[1:]
        return max(walks if self.stash is None else walks[:-1], key=lambda walk: len(walk.varying), default=None)

    def _fetch_next_row(self, addresses: Addresses, vector: Vector) -> None:
        """Only the first pass waits for memory, which would stand idle during the others."""
        if 0 in addresses:
            vector.prefetch(addresses[0] + self.kept.strides[0], self.steps[0] * self.kinds[0].itemsize)

    def accumulate(self, walk: Pass) -> None:
        f, lanes = self.f, self._lanes_for(walk)
        states = [[f.variable(value, lanes) for value in initial_state(fold)] for fold in walk.folds]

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


class _Across(RowLoops):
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

        self.prepare(walk, self.kept, self.lanes)
        if derived := [value for value in walk.steady if value.args]:
            self.declare(derived)
            with self.each_row() as row:
                for value in derived:
                    self.cell(value, row).set(value)
        with self.each_run(walk) as (first, start, stop), self.f.range(start, stop) as step:
            addresses = self.reduced.advanced(step, first)
            each_vector(self.f, 0, self.width, self.lanes, visit, peeled=self.large)

    def accumulate(self, walk: Pass) -> None:
        def body(addresses: Addresses, vector: Vector) -> None:
            for fold in walk.folds:
                absorb(fold.monoid, [self.cell(total, vector.at) for total in fold.totals], fold.terms)

        self.each_element(walk, body)


@template
def rows_kernel(f: Function, variant: Variant) -> None:
    (_Along if variant.along else _Across)(f, variant).write()
