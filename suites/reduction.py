"""Reductions."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import DType, Shape, float_format, is_inexact
from opconform.harness.fills import Fill
from opconform.suites import lane_fills
from opconform.suites.elementwise_cases import LONG
from opconform.suites.lane_cases import Lanes, axis_errors, lane_cases, on_x, with_views
from opconform.suites.lane_fills import outliers, repeated, sparse, squarable, twin_nans, twins
from opconform.suites.pointwise_cases import pointwise_cases
from opconform.suites.total_cases import dtype_cases, product_lanes, sum_lanes

HUGE = 2**31 + 63  # elements, past what a 32-bit index reaches
AXES: list[tuple[Shape, Any]] = [
    ((2, 3, 4), (0, 2)), ((2, 3, 4), (-1, 0)), ((2, 3, 4), (1,)), ((3, 3, 3), (0, 1)), ((2, 3, 4), (2, 0, 1)),
    ((2, 3), ()), ((), ()), ((2, 3, 1, 2, 2, 3), (1, -1, 3)), ((3, 4, 5, 17), (0, 2, 3)), ((0, 3, 2), (1, 2)),
]  # fmt: skip


def reduction_cases(op: Op, dtype: DType, lanes: Lanes, attrs: Sequence[Mapping[str, Any]] = ()) -> Iterator[Case]:
    over, takes_tuples = on_x(), op.name not in ("argmax", "argmin")

    def alone_if_one_lane(check: str, shape: Shape, axis: int, rows: Fill, /, **more: Any) -> Case:
        """Long single lanes go to the reduction over all axes, and short ones to either."""
        return over(check, shape, None if len(shape) == 1 and shape[0] > 100 else axis, rows, **more)

    yield from lane_cases(alone_if_one_lane, dtype, lanes)
    yield over("output", (6, 7, 5), None, lanes.usual, typical=True)
    yield from (over("output", (), None, rows) for rows in (lanes.usual, fills.crossed(), fills.crossed(None, 3)))
    yield over("errors" if lanes.needs_elements else "output", (2, 0), None, lanes.usual, unless=_empty(lanes))
    yield over("output", (9, 31), None, lanes.telling[0], views={"x": "transposed"})
    forms = [((2, 3, 4), None), ((2, 3, 4), -2), ((), None), ((0, 3), 1)]
    for shape, axis in forms + AXES[:6] * takes_tuples:
        yield over("attrs", shape, axis, lanes.usual, keepdims=True)
    for shape, axis in AXES * takes_tuples:
        yield over("attrs", shape, axis, lanes.usual)
    if takes_tuples:
        yield over("output", (5, 9, 13), (0, 2), outliers(lane_fills.extreme_values(dtype), lanes.among))
        yield over("output", (3, 4, 5, 6), (2, 3), fills.offset, views={"x": "channels_last"})
        yield from (over("grad", shape, axis, lanes.usual) for shape, axis in (AXES[1], AXES[5], ((), None)))
        yield over("errors", (2, 3), None, lanes.usual, axis=(0, 2))
        # Some frameworks read the axes as a set, so only the front end must refuse one that is named twice.
        yield replace(over("errors", (2, 3), None, lanes.usual, axis=(1, -1)), refusal=(ValueError, "axis"))
    yield over("grad", (3, 3, 3), 1, lanes.usual, keepdims=True)
    for each in attrs:
        yield over("attrs", (3, 7), -1, lanes.usual, **each)
        yield over("grad", (5, 4), 0, lanes.usual, **each)
    yield from axis_errors(over)
    if dtype == np.int8 and op.name in ("max", "argmax", "count_nonzero") and _memory() >= 8 * HUGE:
        yield case("output", x=Data((HUGE,)), fill=_one_near_the_end, level="exhaustive")


def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _one_near_the_end(draw: fills.Draw) -> Any:
    values = np.zeros(draw.shape, draw.dtype)
    values[-9] = 1
    return values


def _empty(lanes: Lanes) -> str:
    return "empty_extremum_is_identity" if lanes.needs_elements else ""


def total_cases(op: Op, dtype: DType) -> Iterator[Case]:
    lanes = product_lanes(dtype) if op.name == "prod" else sum_lanes(dtype)
    if op.name == "mean":
        lanes = replace(lanes, values=[*lanes.values, squarable])
    yield from reduction_cases(op, dtype, lanes)
    if "dtype" in op.parameters:
        yield from dtype_cases(on_x(), dtype, lanes)


SPREADS = Lanes([repeated(fills.normal), repeated(fills.offset)], outliers=[3000], values=[squarable], long_rows=2)


def spread_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield from reduction_cases(op, dtype, SPREADS, [{"correction": 1.0}, {"correction": 1.3}, {"correction": 2.0}])
    over = on_x()
    yield over("attrs", (2, 3, 4), (0, 2), fills.normal, correction=1.0, keepdims=True)
    yield from (over("attrs", (3, n), -1, fills.normal, correction=c) for n, c in ((1, 1.0), (2, 2.0), (2, 3.0)))


def extremum_cases(op: Op, dtype: DType) -> Iterator[Case]:
    winner = ((-200, 200) if is_inexact(dtype) else fills.limits(dtype))["max" in op.name]
    lanes = Lanes(
        [twins, twin_nans if is_inexact(dtype) else repeated(fills.wide), repeated(fills.near_ties)],
        fills.positive if dtype.kind == "u" else fills.normal,
        [winner],
        [fills.positive, fills.near_ties, fills.wide, lane_fills.signed_zeros],
        long_rows=6,
        needs_elements=True,
    )
    if dtype.kind == "b":
        lanes = replace(lanes, among=fills.constant(op.name == "min"))
    yield from reduction_cases(op, dtype, lanes)


def truth_cases(op: Op, dtype: DType) -> Iterator[Case]:
    """One element decides: a zero among others for `all`, and else a nonzero that a cast or a sum would lose."""
    if op.name == "all":
        lanes = Lanes([repeated(_nonzero), twins], _nonzero, [0], [_nonzero], usual=_mostly_nonzero)
    else:
        lanes = Lanes([sparse, repeated(_nonzero), _opposites], lane_fills.signed_zeros, _faint_values(dtype))
        lanes = replace(lanes, values=[_opposites, lane_fills.signed_zeros], usual=_mostly_zero)
    yield from reduction_cases(op, dtype, lanes)


def _faint_values(dtype: DType) -> list[Any]:
    if not is_inexact(dtype):
        return [fills.limits(dtype)[1] // 2 + 1]
    tiny = float_format(dtype).tiny
    return [tiny * 1j if dtype.kind == "c" else -tiny]


def _nonzero(draw: fills.Draw) -> Any:
    table = fills.special_values(draw.dtype)
    return draw.pick(table[table != 0])


def _mostly_nonzero(draw: fills.Draw) -> Any:
    return draw.values(fills.positive) * (draw.rng.random(draw.shape) > 0.7 / (1 + draw.shape[1]))


def _mostly_zero(draw: fills.Draw) -> Any:
    return draw.values(fills.normal) * (draw.rng.random(draw.shape) < 0.9 / (1 + draw.shape[1]))


def _opposites(draw: fills.Draw) -> Any:
    """Zeros but for a pair that adds up to zero."""
    return (twins(draw) - 1).astype(draw.dtype) if draw.dtype.kind != "b" else ~twins(draw)


def logsumexp_cases(op: Op, dtype: DType) -> Iterator[Case]:
    values = [lane_fills.steep, lane_fills.masked, lane_fills.rising]
    yield from reduction_cases(
        op, dtype, Lanes([fills.equal, lane_fills.masked], outliers=[30], values=values, long_rows=1)
    )


def vector_norm_cases(op: Op, dtype: DType) -> Iterator[Case]:
    lanes = Lanes([sparse, repeated(fills.positive)], values=[squarable, lane_fills.signed_zeros], long_rows=2)
    yield from reduction_cases(op, dtype, lanes)
    for order in (0.0, 1.0, math.inf, -math.inf, 3.0, 2.3, 0.5, -1.0, -2.0):
        over, odd = on_x(ord=order), outliers([*lane_fills.extreme_values(dtype), 0, 300], fills.normal)
        yield over("attrs", (15, 35), -1, odd)
        yield over("attrs", (5, 19), 0, squarable, keepdims=True)
        yield over("attrs", (2, 3, 4), (0, 2), fills.normal)
        yield over("grad", (4, 5), -1, lane_fills.in_turn(fills.normal, fills.small_integers, lane_fills.signed_zeros))
        if order in (0, 1, math.inf):
            yield over("output", (15, 1025), -1, odd)
            yield over("output", (LONG,), None, repeated(fills.positive) if order < 2 else odd)
    yield on_x(ord=1.0)("output", (3, 0), -1, fills.normal)


def squared_l2_norm_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(check: str, shape: Shape, rows: Fill = fills.normal, **more: Any) -> Case:
        return case(check, x=Data(shape), fill=lane_fills.along(None, rows), **more)

    yield from (over("output", shape, typical=True) for shape in [(7, 33), (3, 5, 4, 6)])
    yield from (over("output", shape) for shape in [(), (1,), (2, 3, 1, 2, 2, 3), (0,), (3, 0, 2)])
    values = (fills.small_integers, fills.moderate, fills.offset, lane_fills.large_ties, squarable)
    yield from (over(check, (21,), rows) for rows in values for check in ("output", "grad"))
    yield from (over("output", (), fills.crossed(None, start)) for start in range(12))
    for length in (3, 8, 17, 33, 64, 127, 257, 1025, 4103, LONG):
        yield from (over("output", (length,), rows) for rows in (sparse, repeated(fills.integers(-1, 2))))
        yield over("output", (length,), repeated(_small))
        for start in (0, 3, 6, 1) if length % 8 == 7 else (length % 9,):
            yield over("output", (length,), outliers(lane_fills.extreme_values(dtype), _small, start))
    yield from with_views(over("output", (263, 257), sparse), "transposed", "stepped")
    yield from (over("grad", shape, fills.wide) for shape in [(), (0, 3), (1025,)])


def _small(draw: fills.Draw) -> Any:
    return draw.rng.standard_normal(draw.shape) / 8


def add_n_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield from pointwise_cases(lambda shape: {"arrays": [Data(shape)] * 3}, [{}], [fills.offset, fills.extremes])
    for count in (1, 2, 4, 5, 9, 17, 67):
        yield case("output", arrays=[Data((35,))] * count, fill=fills.small_integers if count % 2 else fills.mixed)
    yield case("output", arrays=[Data((35,))] * 33, fill=fills.positive)
    yield case("memory", arrays=[Data((5, 7))])
    yield case("grad", arrays=[Data((5,))] * 2)


generate_tests(globals(), "sum prod mean", total_cases)
generate_tests(globals(), "var std", spread_cases)
generate_tests(globals(), "max min argmax argmin", extremum_cases)
generate_tests(globals(), "all any count_nonzero", truth_cases)
generate_tests(globals(), "logsumexp", logsumexp_cases)
generate_tests(globals(), "vector_norm", vector_norm_cases)
generate_tests(globals(), "squared_l2_norm", squared_l2_norm_cases)
generate_tests(globals(), "add_n", add_n_cases)
