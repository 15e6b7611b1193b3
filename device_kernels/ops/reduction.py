"""Reductions over any set of axes."""

from collections.abc import Callable
from functools import cache, lru_cache, reduce
from math import inf, prod
from operator import add, gt, lt
from typing import Any

import numpy as np

from opconform.device_kernels.engine import Axis, Buffer, Engine, Formula, Monoid
from opconform.device_kernels.formulas import statistics
from opconform.device_kernels.formulas.arithmetic import sign
from opconform.device_kernels.formulas.exponential import log
from opconform.device_kernels.formulas.power import power
from opconform.device_kernels.formulas.trace import Complex, Value, cast, copysign, sqrt, where, widen
from opconform.device_kernels.layout import axes_of
from opconform.device_kernels.ops import gradient, kernel, reducing_kernel
from opconform.device_kernels.ops.manipulation import copy
from opconform.device_kernels.plan import MAX_PLANS
from opconform.device_kernels.rows import MAXIMUM, MINIMUM, Row
from opconform.harness.dtypes import BOOL, INEXACT, SIGNED, UNSIGNED, DType, Shape, accumulator, bool_, int64

TOTAL_DTYPES: dict[DType, DType] = {
    **dict.fromkeys(BOOL + SIGNED, int64),
    **dict.fromkeys(UNSIGNED, np.dtype(np.uint64)),
    **{dtype: dtype for dtype in INEXACT},
}
_MOST_ADDENDS = 8


@lru_cache(MAX_PLANS)
def _with_kept_axes(shape: Shape, axis: Axis) -> Shape:
    axes = axes_of(axis, len(shape))
    return tuple(1 if each in axes else size for each, size in enumerate(shape))


def per_row(g: Buffer, x: Buffer, axis: Axis) -> Buffer:
    """A reduced array, with the axes that it needs to broadcast against `x`."""
    return g.reshape(_with_kept_axes(x.shape, axis))


def _backward(engine: Engine, slope: Formula, g: Buffer, x: Buffer, axis: Axis, *scalars: float) -> Buffer:
    return engine.reduce(slope, x.dtype, x, per_row(g, x, axis), *scalars, axis=axis)


def _register_gradient(name: str, slope: Formula) -> None:
    """`slope(row, x, g)`, and then the correction if the op has one."""

    @gradient(name)
    def backward(engine: Engine, g: Buffer, x: Buffer, *, axis: Axis, keepdims: bool, **attrs: Any) -> Buffer:
        scalars = [float(attrs["correction"])] if "correction" in attrs else []
        return _backward(engine, slope, g, x, axis, *scalars)


def _register(name: str, formula: Formula, slope: Formula | None = None, dtype: DType | None = None) -> None:
    @reducing_kernel(name)
    def forward(engine: Engine, x: Buffer, *, axis: Axis, keepdims: bool) -> Buffer:
        return engine.reduce(formula, x.dtype if dtype is None else dtype, x, axis=axis, keepdims=keepdims)

    if slope is not None:
        _register_gradient(name, slope)


def _register_total(name: str, fold: Formula, logical: Formula, slope: Formula) -> None:
    @cache
    def formula(dtype: DType) -> Formula:
        def converted(row: Row, x: Any) -> Any:
            term = cast(x, dtype)
            return (logical if dtype == bool_ else fold)(row, term if isinstance(term, Complex) else widen(term))

        return converted

    @reducing_kernel(name)
    def forward(engine: Engine, x: Buffer, *, axis: Axis, dtype: DType | None, keepdims: bool) -> Buffer:
        dtype = TOTAL_DTYPES[x.dtype] if dtype is None else dtype
        return engine.reduce(fold if dtype is x.dtype else formula(dtype), dtype, x, axis=axis, keepdims=keepdims)

    _register_gradient(name, slope)


def _register_spread(name: str, formula: Formula, slope: Formula) -> None:
    @reducing_kernel(name)
    def forward(engine: Engine, x: Buffer, *, axis: Axis, correction: float, keepdims: bool) -> Buffer:
        return engine.reduce(formula, x.dtype, x, float(correction), axis=axis, keepdims=keepdims)

    _register_gradient(name, slope)


def _variance(row: Row, x: Value, correction: Value) -> Value:
    scale, _, squares = statistics.spread(row, x)
    return squares / statistics.freedom(row, correction, x) / scale / scale


def _variance_slope(row: Row, x: Value, g: Value, correction: Value) -> Value:
    scale, deviation, _ = statistics.spread(row, x)
    return g * (deviation * (2 / statistics.freedom(row, correction, x)) * (1 / scale))


def _deviation(row: Row, x: Value, correction: Value) -> Value:
    scale, _, squares = statistics.spread(row, x)
    return sqrt(squares / statistics.freedom(row, correction, x)) / scale


def _deviation_slope(row: Row, x: Value, g: Value, correction: Value) -> Value:
    _, deviation, squares = statistics.spread(row, x)
    divisor = sqrt(squares * statistics.freedom(row, correction, x))
    return g * (deviation * where(divisor == 0, 0, 1 / divisor))


def _shared_evenly(find: Callable[[Row, Value], Value]) -> Formula:
    def slope(row: Row, x: Value, g: Value) -> Value:
        chosen = (x == find(row, x)) | (x != x)  # a NaN in a row is its extreme
        return g * where(chosen, 1 / row.sum(chosen.astype(int64)).astype(x.dtype), 0)

    return slope


def _register_counting(name: str, formula: Callable[[DType], Formula]) -> None:
    """An index or a count is kept in int32 where it fits, which doubles the lanes."""
    narrow, wide = formula(np.dtype(np.int32)), formula(int64)

    @reducing_kernel(name)
    def forward(engine: Engine, x: Buffer, *, axis: Axis, keepdims: bool) -> Buffer:
        return engine.reduce(narrow if prod(x.shape) < 2**31 else wide, int64, x, axis=axis, keepdims=keepdims)


def _register_search(name: str, extreme: Monoid, is_better: Callable[[Value, Value], Value]) -> None:
    def combine(best: Value, position: Value, x: Value, index: Value) -> tuple[Value, Value]:
        wins, earliest = is_better(x, best), where(x == best, where(index < position, index, position), position)
        return where(wins, x, best), where(wins, index, earliest)

    first = Monoid(combine, lambda dtype, index: (*extreme.identity(dtype), *MINIMUM.identity(index)))

    def search(dtype: DType) -> Formula:
        def formula(row: Row, x: Value) -> Value:
            index, nowhere = row.index.astype(dtype), np.iinfo(dtype).max
            if x.dtype.kind != "f":
                return row.fold(first, x, index)[1]
            first_nan = row.min(where(x != x, index, nowhere))
            return where(first_nan != nowhere, first_nan, row.fold(first, x, index)[1])

        return formula

    _register_counting(name, search)


def _is_nonzero(x: Any) -> Any:
    return cast(x, bool_)


def _count_nonzero(dtype: DType) -> Formula:
    return lambda row, x: row.sum(_is_nonzero(x).astype(dtype))


def _logsumexp(row: Row, x: Value) -> Value:
    shift, _, _, total = statistics.exponentials(row, x, largest := row.max(x))
    return where(largest == inf, inf, shift + log(total))


_register_total("sum", Row.sum, Row.max, lambda row, x, g: g)
_register_total(
    "prod", statistics.product, Row.min, lambda row, x, g: g * statistics.product_of_others(row, x.astype(g.dtype))
)
_register("mean", statistics.mean, lambda row, x, g: g / row.count.astype(g.dtype))
_register_spread("var", _variance, _variance_slope)
_register_spread("std", _deviation, _deviation_slope)
_register("max", Row.max, _shared_evenly(Row.max))
_register("min", Row.min, _shared_evenly(Row.min))
_register_search("argmax", MAXIMUM, gt)
_register_search("argmin", MINIMUM, lt)
_register("all", lambda row, x: row.min(_is_nonzero(x)), dtype=bool_)
_register("any", lambda row, x: row.max(_is_nonzero(x)), dtype=bool_)
_register_counting("count_nonzero", _count_nonzero)
_register("logsumexp", _logsumexp, lambda row, x, g: g * statistics.exponentials(row, x).weight)


def _euclidean_slope(row: Row, x: Value, g: Value) -> Value:
    _, scaled, squares = statistics.spread(row, x, centred=False)
    return g * (scaled * where(squares == 0, 0, 1 / sqrt(squares)))


def _power_slope(row: Row, x: Value, g: Value, order: Value) -> Value:
    size = statistics.power_norm(row, x, order)
    return where(size == 0, 0, g * copysign(power(abs(x) / size, order - 1), x))


def _extreme_slope(find: Callable[[Row, Value], Value]) -> Formula:
    return lambda row, x, g: sign(x) * _shared_evenly(find)(row, abs(x), g)


_NORMS: dict[float, tuple[Formula, Formula]] = {
    0: (_count_nonzero(int64), lambda row, x, g: (x.bits & 0).view(x.dtype)),
    1: (lambda row, x: row.sum(abs(x)), lambda row, x, g: g * sign(x)),
    2: (statistics.euclidean_norm, _euclidean_slope),
    inf: (lambda row, x: where(row.count == 0, 0, row.max(abs(x))), _extreme_slope(Row.max)),
    -inf: (lambda row, x: row.min(abs(x)), _extreme_slope(Row.min)),
}


@reducing_kernel("vector_norm")
def vector_norm(engine: Engine, x: Buffer, *, axis: Axis, keepdims: bool, ord: float) -> Buffer:
    if ord in _NORMS:
        return engine.reduce(_NORMS[ord][0], x.dtype, x, axis=axis, keepdims=keepdims)
    return engine.reduce(statistics.power_norm, x.dtype, x, float(ord), axis=axis, keepdims=keepdims)


@gradient("vector_norm")
def vector_norm_gradient(engine: Engine, g: Buffer, x: Buffer, *, axis: Axis, keepdims: bool, ord: float) -> Buffer:
    if ord in _NORMS:
        return _backward(engine, _NORMS[ord][1], g, x, axis)
    return _backward(engine, _power_slope, g, x, axis, float(ord))


def _sum_of_squares(row: Row, x: Value) -> Value:
    return row.sum(x * x)


def _twice_the_product(g: Value, x: Value) -> Value:
    return where(abs(g) < 1, (2 * g) * x, 2 * (g * x))


@reducing_kernel("squared_l2_norm")
def squared_l2_norm(engine: Engine, x: Buffer) -> Buffer:
    return engine.reduce(_sum_of_squares, x.dtype, x, axis=None)


@gradient("squared_l2_norm")
def squared_l2_norm_gradient(engine: Engine, g: Buffer, x: Buffer) -> Buffer:
    return engine.map(_twice_the_product, x.dtype, g, x)


def _added(*terms: Any) -> Any:
    return reduce(add, terms)


@kernel("add_n")
def add_n(engine: Engine, arrays: list[Buffer]) -> Buffer:
    dtype = arrays[0].dtype
    while len(arrays) > _MOST_ADDENDS:
        arrays = [*arrays[_MOST_ADDENDS:], engine.map(_added, accumulator(dtype), *arrays[:_MOST_ADDENDS])]
    return engine.map(_added, dtype, *arrays)


@gradient("add_n")
def add_n_gradient(engine: Engine, g: Buffer, arrays: list[Buffer]) -> Any:
    copies = tuple(copy(engine, g) for _ in arrays)
    return copies if len(copies) > 1 else copies[0]
