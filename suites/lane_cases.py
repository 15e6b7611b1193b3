"""The cases of any op that works along an axis: reductions, scans, softmax, the norms and dot products."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from opconform.harness import fills
from opconform.harness.case import Case, Data, case
from opconform.harness.dtypes import DType, Shape, is_inexact
from opconform.harness.fills import Fill
from opconform.suites import lane_fills
from opconform.suites.elementwise_cases import LENGTHS, LONG
from opconform.suites.lane_fills import along, extreme_values, in_turn, outliers, repeated

# `over(check, shape, axis, rows, **more)` makes the case whose lanes lie along that axis and hold those rows.
Over: TypeAlias = Callable[..., Case]

MEDIUM = 4096 + 7
RANKS: list[tuple[Shape, int]] = [
    ((1,), 0), ((1, 1), 1), ((5, 1), -1), ((1, 5), -2), ((2, 3, 4), 0), ((2, 3, 4), -2), ((2, 3, 4), 2),
    ((2, 1, 3, 2, 3), -3), ((2, 3, 1, 2, 2, 3), 1), ((2, 3, 1, 2, 2, 3), -2),
]  # fmt: skip
EMPTIES: list[tuple[Shape, int]] = [((0, 3, 2), 1), ((3, 2, 0), 1), ((0, 3), -1)]
EMPTY_LANES: list[tuple[Shape, int]] = [((0,), 0), ((3, 0, 2), 1), ((3, 0), -1)]
VALUES = (
    fills.moderate, fills.mixed, fills.negative, fills.equal, fills.small_integers, lane_fills.scaled,
    lane_fills.shifted, lane_fills.outermost, lane_fills.past_float_digits,
)  # fmt: skip
GRADIENT_VALUES = (
    fills.small_integers, lane_fills.large_ties, lane_fills.shifted, lane_fills.squarable, lane_fills.scaled,
    lane_fills.outermost,
)  # fmt: skip


@dataclass(frozen=True)
class Lanes:
    """What to put in an op's lanes."""

    telling: Sequence[Fill]  # at every length: rows in which one lost or doubled element shows
    among: Fill = fills.normal  # what surrounds an outlier
    outliers: Sequence[Any] = ()  # besides the dtype's extreme values
    values: Sequence[Fill] = ()  # besides VALUES
    usual: Fill = fills.normal
    long_rows: int = 3  # how many lanes of the greatest length the reference can afford in one case
    needs_elements: bool = False


def on_x(**attrs: Any) -> Over:
    """For an op with one operand and an `axis`."""

    def over(check: str, shape: Shape, axis: Any, rows: Fill, /, **more: Any) -> Case:
        return case(check, **{"x": Data(shape), "axis": axis, **attrs, **more}, fill=along(axis, rows))

    return over


def with_views(base: Case, *views: str) -> Iterator[Case]:
    """A large case, and the checks that share its data. A typical one would also get a costly gradient."""
    yield base
    names = [name for name, value in base.arguments.items() if isinstance(value, Data | list)]
    yield from (replace(base, check="layout", base=base, views=dict.fromkeys(names, view)) for view in views)
    yield replace(base, check="memory", base=base)


def lane_cases(over: Over, dtype: DType, lanes: Lanes) -> Iterator[Case]:
    yield over("output", (7, 33), -1, lanes.usual, typical=True)
    yield over("output", (3, 5, 4, 6), 1, lanes.usual, typical=True)
    yield from (over("output", shape, axis, lanes.usual) for shape, axis in RANKS + EMPTIES)
    for shape, axis in EMPTY_LANES:
        if lanes.needs_elements:
            yield over("errors", shape, axis, lanes.usual, unless="empty_extremum_is_identity")
        else:
            yield over("output", shape, axis, lanes.usual)
    yield from _values(over, dtype, lanes)
    yield from _lengths(over, dtype, lanes)
    yield from _gradients(over, lanes)


def _values(over: Over, dtype: DType, lanes: Lanes) -> Iterator[Case]:
    for rows in (*VALUES, *lanes.values) if dtype.kind != "b" else lanes.values:
        yield over("output", (24, 21), -1, rows)
        yield over("output", (5, 19), 0, rows)
    for rows in (fills.offset, lane_fills.outermost):
        yield over("output", (67,), 0, rows)
    yield over("output", (2, 19, 4, 5), 1, fills.offset, views={"x": "channels_last"})
    yield over("output", (min(len(fills.special_values(dtype)), 12) ** 2, 2), -1, _special_pairs)
    yield over("output", (3, 131), 0, fills.specials)
    yield over("output", (len(fills.special_values(dtype)), 1), -1, fills.crossed())


def _special_pairs(draw: fills.Draw) -> Any:
    table = fills.special_values(draw.dtype)[:12]
    return table[[(first, second) for first in range(len(table)) for second in range(len(table))]]


def _lengths(over: Over, dtype: DType, lanes: Lanes) -> Iterator[Case]:
    # The first value, which long single lanes get in every place, is NaN or else the op's own.
    values = [*extreme_values(dtype), *lanes.outliers][:: 1 if is_inexact(dtype) else -1]
    combinations, telling = 3 * len(values), in_turn(*lanes.telling)

    def odd(start: int = 0) -> Fill:
        return outliers(values, lanes.among, start % combinations)

    def both(count: int) -> Fill:
        """Every outlier in every place, and then the telling rows."""

        def fill(draw: fills.Draw) -> Any:
            rows = replace(draw, shape=(min(count, draw.shape[0]), draw.shape[1])).values(odd())
            return np.vstack([rows, replace(draw, shape=(draw.shape[0] - len(rows), draw.shape[1])).values(telling)])

        return fills.named(f"{lanes.among.__name__}+outliers,{telling.__name__}", fill)

    width, cheap = combinations + 2 * len(lanes.telling), lanes.long_rows >= 3
    for index, length in enumerate(LENGTHS if cheap else [each for each in LENGTHS if each < 130 or each == 1025]):
        if index % 3 < 2:
            yield over("output", (width, length), -1, both(combinations))
        else:
            yield over("output", (length, width), 0, both(combinations))
    yield over("output", (2, 257, width // 2), 1, both(combinations))
    for length in (7, 127, MEDIUM):  # one lane alone is often another kernel
        for turn in range(3):
            yield over("output", (length,), 0, odd(turn * len(values)))
        yield from (over("output", (length,), 0, odd(start)) for start in range(1, len(values)))
        yield over("output", (length,), 0, lanes.telling[length % len(lanes.telling)])
    if cheap:
        yield over("output", (width, MEDIUM), -1, both(combinations))
        yield over("output", (MEDIUM, width), 0, both(combinations))
    yield from (over("output", (LONG,), 0, rows) for rows in lanes.telling)
    yield from (over("output", (LONG,), 0, odd(turn * len(values))) for turn in range(3))
    yield over("output", (LONG,), 0, fills.named("tail_outlier", outliers(values[-1:], lanes.among)))
    yield over("output", (LONG, max(len(lanes.telling[: lanes.long_rows]), 2)), 0, telling)
    if cheap:
        yield over("output", (lanes.long_rows, LONG), -1, odd(1))
        yield over("output", (LONG, 2), 0, odd(len(values)))
        yield over("output", (2**18 + 35 if lanes.long_rows > 3 else 2**17,), 0, lanes.telling[0])
        yield over("output", (2, LONG // 2), 0, repeated(lanes.among))
    many = in_turn(repeated(lanes.among), odd())
    yield from with_views(over("output", (LONG // 31, 31), -1, many), "transposed", "stepped")


def _gradients(over: Over, lanes: Lanes) -> Iterator[Case]:
    for rows in GRADIENT_VALUES:
        yield over("grad", (12, 5), -1, rows)
    yield over("grad", (4, 19), 0, in_turn(lane_fills.signed_zeros, fills.equal, lane_fills.twins, fills.moderate))
    yield over("grad", (9, 6), -1, outliers([0], lanes.usual))
    yield from (over("grad", shape, axis, lanes.usual) for shape, axis in (*RANKS[:3], RANKS[-1], EMPTIES[0]))
    yield over("grad", (2100, 2), 0, in_turn(lanes.usual, lanes.among), cotangent=fills.positive)
    yield over("grad", (MEDIUM,), 0, lanes.usual)


def axis_errors(over: Over) -> Iterator[Case]:
    for shape, axis in (((3,), 1), ((2, 3), 2), ((2, 3), -3), ((2, 3, 4), 5)):
        yield over("errors", shape, -1, fills.normal, axis=axis)
