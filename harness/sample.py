"""A case's data and what it should give, with the shortcuts that make a long case cheap to judge."""

from contextlib import suppress
from functools import cached_property
from itertools import pairwise

import numpy as np

from opconform.harness.case import Case
from opconform.harness.compare import BLOCK, SEVERITY, Comparison, identical
from opconform.harness.dtypes import Array, DType
from opconform.harness.errors import Nonconforming
from opconform.harness.expectation import Expectation, Mismatch
from opconform.harness.op import Op
from opconform.harness.shapes import broadcast_shapes

_MAX_DISTINCT_PERIODS = 8


class Sample:
    """Cases that differ only in how the call is made share one."""

    def __init__(self, case: Case, op: Op, dtype: DType, seed: int, profile: str, traits: frozenset[str]) -> None:
        self.case, self.profile, self.traits = case, profile, traits
        self.short = case.build(op, dtype, seed)
        self.call = case.lengthen(self.short)

    @cached_property
    def expectation(self) -> Expectation:
        return Expectation(self.call, self.profile, self.traits, self.case.given)

    @cached_property
    def short_expectation(self) -> Expectation:
        return Expectation(self.short, self.profile, self.traits) if self.case.period else self.expectation

    def judge(self, outputs: tuple[Array, ...]) -> Comparison:
        """A shortcut gives None where it does not apply. Any fault but wrong elements is explained on the whole."""
        try:
            shortcut = self._judge_by_period if self.case.period else self._judge_inexact_elements
            if measured := shortcut(outputs):
                return measured
        except Mismatch:
            raise
        except Nonconforming:
            pass
        return self.expectation.judge(outputs)

    def _judge_inexact_elements(self, outputs: tuple[Array, ...]) -> Comparison | None:
        """Only an element that is not correctly rounded needs its bound, which can cost far more than the reference."""
        if len(outputs) != 1 or (got := outputs[0]).size < 2 * BLOCK or got.itemsize > 8:
            return None
        if not self.call.op.is_elementwise or self.case.given or self.call.cotangents:
            return None
        right, operands = self.expectation.rounded[0], [x for _, x in self.call.arrays()]
        if got.dtype != right.dtype or got.shape != right.shape:
            return None
        if identical(got, right):
            return Comparison()
        if len(operands) != len(self.expectation.promoted.arrays()):  # a Python scalar
            return None
        differs = got.view(f"u{got.itemsize}") != right.view(f"u{got.itemsize}")
        rest = self.call.map(lambda _, array: np.broadcast_to(array, got.shape)[differs])
        try:
            return Expectation(rest, self.profile, self.traits).judge((got[differs],))
        except Mismatch as fault:
            raise fault.within(got.shape, int(np.flatnonzero(differs)[fault.index]), fault.comparison.wrong) from None

    def _judge_by_period(self, outputs: tuple[Array, ...]) -> Comparison | None:
        """A period that repeats the one before it is not judged again."""
        expectation, shape = self.short_expectation, broadcast_shapes(*(x.shape for _, x in self.call.arrays()))
        flat, short = [output.reshape(-1) for output in outputs], expectation.specs[0]
        if [output.shape for output in outputs] != [shape] * len(expectation.specs):
            return None
        if flat[0].size < 2 * (period := short.size) or any(each.shape != short.shape for each in expectation.specs):
            return None
        size, starts = flat[0].size, sorted({0}.union(*(_changes(each, period) for each in flat)))
        if len(starts) > _MAX_DISTINCT_PERIODS:
            return None

        def judged(start: int) -> Comparison:
            parts = [each[start : start + period] for each in flat]
            if start + period > size:  # the last is cut short, and right values make up for that
                pairs = zip(parts, expectation.rounded, strict=True)
                parts = [np.concatenate([part, right.ravel()[part.size :].astype(part.dtype)]) for part, right in pairs]
            return expectation.judge(tuple(part.reshape(short.shape) for part in parts))

        with suppress(Mismatch):
            return max(map(judged, starts), key=lambda each: each.max_ulp)
        faults = []
        for start, stop in pairwise(sorted({*starts, size - size % period, size})):
            try:
                judged(start)
            except Mismatch as fault:
                wrong = fault.comparison.wrong * max((stop - start) // period, 1)
                faults.append(fault.within(shape, start + fault.comparison.first, wrong))
        worst = min(faults, key=lambda fault: (fault.output, -SEVERITY.index(fault.kind)))
        alike = [fault.comparison for fault in faults if fault.output == worst.output]
        worst.comparison.max_ulp = max(each.max_ulp for each in alike)
        worst.comparison.bound_share = max(each.bound_share for each in alike)
        raise worst.within(shape, worst.comparison.first, sum(each.wrong for each in alike))


def _changes(flat: Array, period: int) -> list[int]:
    """Where each period starts that differs from the one before it; of very many, only the first."""
    if identical(flat[period:], flat[:-period]):
        return []
    words = np.ascontiguousarray(flat).view(f"u{min(flat.itemsize, 8)}")
    step = period * words.size // flat.size
    changed = np.unique(np.flatnonzero(words[step:] != words[:-step]) // step + 1)
    return [period * index for index in changed[: _MAX_DISTINCT_PERIODS + 1].tolist()]
