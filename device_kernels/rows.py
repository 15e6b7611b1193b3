"""Formulas that merge values over a row, traced into the passes that a reducing kernel makes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from math import inf
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from opconform.device_kernels.engine import Formula, Monoid
from opconform.device_kernels.formulas.arithmetic import maximum, minimum
from opconform.device_kernels.formulas.trace import Complex, Number, Value, cast, scalar_dtype, where
from opconform.harness.dtypes import DType, accumulator, bool_, int64, real_dtype


def _limits(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == bool_ else (-inf, inf)


def _greater(x: Value, y: Value) -> Value:
    return x | y if x.dtype == bool_ else maximum(x, y) if x.dtype.kind == "f" else _peak(x, y)


def _lesser(x: Value, y: Value) -> Value:
    return x & y if x.dtype == bool_ else minimum(x, y) if x.dtype.kind == "f" else where(y < x, y, x)


def _peak(x: Value, y: Value) -> Value:
    return where(y > x, y, x)


def _complex_product(a: Value, b: Value, c: Value, d: Value) -> tuple[Value, Value]:
    product = Complex(a, b) * Complex(c, d)
    return product.real, product.imag


SUM = Monoid(add, lambda dtype: (0,))
PRODUCT = Monoid(mul, lambda dtype: (1,))
MAXIMUM = Monoid(_greater, lambda dtype: _limits(dtype)[:1])
MINIMUM = Monoid(_lesser, lambda dtype: _limits(dtype)[1:])
_PEAK = Monoid(_peak, MAXIMUM.identity)
_COMPLEX_PRODUCT = Monoid(_complex_product, lambda *dtypes: (1, 0))


def merged(monoid: Monoid, earlier: Sequence[Any], later: Sequence[Any]) -> tuple[Any, ...]:
    state = monoid.combine(*earlier, *later)
    return state if isinstance(state, tuple) else (state,)


def parts(values: Iterable[Value | Complex]) -> list[Value]:
    return [part for x in values for part in ((x.real, x.imag) if isinstance(x, Complex) else (x,))]


class Fold(NamedTuple):
    """`totals` stand for the `terms` merged over the row. All are real."""

    monoid: Monoid
    terms: tuple[Value, ...]
    totals: tuple[Value, ...]


class Row:
    """What a reducing formula knows of its row.

    `count` is its length, and `index` an element's row-major position in it. Both are int64.
    """

    def __init__(self) -> None:
        self.count, self.index = Value("input", int64), Value("input", int64)
        self.folds: list[Fold] = []

    def fold(self, monoid: Monoid, *terms: Value) -> tuple[Value, ...]:
        """The monoid must commute."""
        self.folds.append(Fold(monoid, terms, tuple(Value("input", term.dtype) for term in terms)))
        return self.folds[-1].totals

    def sum(self, term: Number) -> Number:
        if isinstance(term, Complex):
            return Complex(self.sum(term.real), self.sum(term.imag))
        return self.fold(SUM, term)[0]

    def mean(self, term: Number) -> Number:
        return self.sum(term) / self.count.astype(real_dtype(term.dtype))

    def prod(self, term: Number) -> Number:
        if isinstance(term, Complex):
            return Complex(*self.fold(_COMPLEX_PRODUCT, term.real, term.imag))
        return self.fold(PRODUCT, term)[0]

    def max(self, term: Value) -> Value:
        """NaN propagates, here and in `min`."""
        return self.fold(MAXIMUM, term)[0]

    def min(self, term: Value) -> Value:
        return self.fold(MINIMUM, term)[0]

    def peak(self, term: Value) -> Value:
        """A cheaper `max`, for a shift or a scale: a NaN may or may not reach it."""
        return self.fold(_PEAK, term)[0]


class Pass(NamedTuple):
    """One walk over a row. `varying` is what it computes per element, from `steady` values that hold for the row."""

    folds: tuple[Fold, ...]
    varying: frozenset[Value]
    steady: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """A traced formula. A target gives a value to each node whose op is "input", and lowers the rest as usual.

    `operands` are in `accumulator` of an array's dtype, or `scalar_dtype`; `results` are in the dtypes that store them.
    `final` computes the results that are not `per_row`, and has no folds.
    """

    operands: tuple[Value | Complex, ...]
    count: Value
    index: Value
    passes: tuple[Pass, ...]
    final: Pass
    results: tuple[Value | Complex, ...]
    per_row: tuple[bool, ...]

    @property
    def indexed(self) -> bool:
        return any(self.index in each.varying for each in (*self.passes, self.final))


def _input(kind: DType | type) -> Value | Complex:
    dtype = scalar_dtype(kind()) if isinstance(kind, type) else accumulator(kind)
    if dtype.kind == "c":
        return Complex(Value("input", real_dtype(dtype)), Value("input", real_dtype(dtype)))
    return Value("input", dtype)


def _pass(folds: Sequence[Fold], roots: list[Value], varies: Callable[[Value], bool]) -> Pass:
    reached = dict.fromkeys(roots)
    for value in roots:  # it grows as it is walked
        if varies(value):
            roots += (unseen := dict.fromkeys(arg for arg in value.args if arg not in reached))
            reached |= unseen
    steady = tuple(value for value in reached if not varies(value) and value.op != "const")
    return Pass(tuple(folds), frozenset(filter(varies, reached)), steady)


@cache
def trace_rows(formula: Formula, kinds: tuple[DType | type, ...], dtypes: tuple[DType, ...]) -> Program:
    """`kinds` holds an array's dtype, or a scalar's type. Each fold joins the first pass that can compute its terms."""
    row, operands = Row(), tuple(map(_input, kinds))
    arrays = [x for x, kind in zip(operands, kinds, strict=True) if not isinstance(kind, type)]
    streamed = {row.index, *parts(arrays)}
    given = [x if any(x is array for array in arrays) else _weak(*parts([x])) for x in operands]
    returned = formula(row, *given)
    values = returned if isinstance(returned, tuple) else (returned,)
    results = tuple(cast(value, dtype) for value, dtype in zip(values, dtypes, strict=True))
    sources = {total: fold for fold in row.folds for total in fold.totals}

    @cache
    def varies(value: Value) -> bool:
        return value in streamed or any(map(varies, value.args))

    @cache
    def passes_before(value: Value) -> int:
        if value in sources:
            return 1 + max(map(passes_before, sources[value].terms))
        return max(map(passes_before, value.args), default=0)

    @cache
    def needed(value: Value) -> frozenset[Value]:
        if value in sources:
            return frozenset(sources[value].totals).union(*map(needed, sources[value].terms))
        return frozenset().union(*map(needed, value.args))

    used = frozenset().union(*map(needed, parts(results)))
    passes = []
    for number in range(max(map(passes_before, parts(results)))):
        folds = [fold for fold in row.folds if fold.totals[0] in used and passes_before(fold.totals[0]) == number + 1]
        passes.append(_pass(folds, [term for fold in folds for term in fold.terms], varies))
    per_row = tuple(not any(map(varies, parts([result]))) for result in results)
    final = _pass((), parts(result for result, once in zip(results, per_row, strict=True) if not once), varies)
    return Program(operands, row.count, row.index, tuple(passes), final, results, per_row)


def _weak(scalar: Value) -> Value:
    """A weak value may be copied, so the input itself, which is known by identity, stays behind it."""
    return Value("bitcast", scalar.dtype, (scalar,), weak=True)
