"""Running totals and differences."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import DType, Shape
from opconform.suites.lane_cases import Lanes, axis_errors, lane_cases, on_x
from opconform.suites.lane_fills import outliers, repeated
from opconform.suites.total_cases import dtype_cases, product_lanes, sum_lanes


def cumulative_cases(op: Op, dtype: DType) -> Iterator[Case]:
    over, lanes = on_x(), (sum_lanes if op.name == "cumulative_sum" else product_lanes)(dtype, long_rows=1)
    if op.name == "cumulative_sum":  # every partial sum is a result, so one exact long lane tells all
        lanes = replace(lanes, telling=lanes.telling[::2])
    yield from lane_cases(over, dtype, lanes)
    yield from dtype_cases(over, dtype, lanes)
    for shape, axis in (((5,), None), ((0,), None), ((3, 0), 1), ((0, 3), 1), ((2, 3, 4), 1), ((4, 33), -1)):
        yield over("attrs", shape, axis, lanes.usual, include_initial=True)
    yield over("attrs", (67,), None, lanes.usual)
    yield over("attrs", (9, 17), -1, outliers([0, *fills.special_values(dtype)[:2]], lanes.among), include_initial=True)
    yield over("attrs", (8191,), 0, lanes.telling[0], include_initial=True)
    yield from (over("grad", (4, 5), axis, fills.small_integers, include_initial=True) for axis in (0, -1))
    yield from axis_errors(over)
    yield over("errors", (2, 3), None, lanes.usual)


def diff_cases(op: Op, dtype: DType) -> Iterator[Case]:
    over = on_x()
    lanes = Lanes([repeated(fills.moderate)], values=[fills.near_ties, fills.wide], long_rows=1)
    yield from (each for each in lane_cases(over, dtype, lanes) if each.arguments["x"].shape[each.arguments["axis"]])

    def joined(check: str, x: Shape, axis: int, n: int, before: int | None, after: int | None, **more: Any) -> Case:
        ends = {"prepend": before, "append": after}
        shapes = {name: (*x[:axis], count, *x[axis:][1:]) for name, count in ends.items() if count is not None}
        return case(check, x=Data(x), axis=axis, n=n, **{name: Data(shape) for name, shape in shapes.items()}, **more)

    yield joined("output", (3, 9, 4), 1, 2, 2, 1, typical=True)
    for n, before, after in ((2, None, None), (3, None, None), (5, None, None), (1, 1, None), (1, None, 3), (6, 0, 2)):
        yield joined("attrs", (4, 5), -1, n, before, after)
        yield joined("attrs", (7, 19), 0, n, before, after, fill=fills.mixed)
        yield joined("grad", (3, 6), -1, n, before, after)
    yield joined("attrs", (3, 0), 1, 1, 2, 2)
    yield joined("attrs", (1025,), 0, 4, 1, 1, fill=fills.small_integers)
    yield from axis_errors(over)
    yield case("errors", x=Data(()))
    yield case("errors", x=Data((4,)), n=-1)
    yield from (case("errors", x=Data((2, 3)), **{name: Data((3, 1))}) for name in ("prepend", "append"))


generate_tests(globals(), "cumulative_sum cumulative_prod", cumulative_cases)
generate_tests(globals(), "diff", diff_cases)
