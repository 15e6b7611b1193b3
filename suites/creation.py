"""Ops that make arrays. Defaults differ by framework, so each case names its dtype or takes an operand's."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from opconform import ALL, Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import DType, Shape, float64, float_format, is_inexact
from opconform.suites.elementwise_cases import LONG
from opconform.suites.movement_cases import EMPTIES, HUGE, LARGE, LENGTHS, RANKS, assorted, refused, scalars

_SHAPES: list[Shape] = [*RANKS, *EMPTIES, *((length,) for length in LENGTHS), *LARGE, HUGE]


def constant_cases(op: Op, dtype: DType) -> Iterator[Case]:
    """For full, zeros and ones, and for each of them like another array."""
    like = "x" in op.parameters

    def over(check: str, shape: Any, turn: int = 0, target: DType | None = None, **options: Any) -> Case:
        values = scalars(target or dtype)
        arguments: dict[str, Any] = {"x": Data(shape), "dtype": target} if like else {"shape": shape, "dtype": dtype}
        if "fill_value" in op.parameters:
            arguments["fill_value"] = values[turn % len(values)]
        return case(check, **arguments, fill=assorted, **options)

    yield over("output", (3, 5, 4), typical=True)
    yield from (over("output", shape, turn) for turn, shape in enumerate(_SHAPES))
    yield from (over("attrs", (67,), turn) for turn in range(len(scalars(dtype))) if "fill_value" in op.parameters)
    if like:
        yield from (over("attrs", (2, 3), 0, target) for target in ALL)
    else:
        yield from (over("attrs", 5), over("errors", (2, -1)), over("errors", (-2, -3)))


def eye_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield case("output", n_rows=5, n_cols=7, k=1, dtype=dtype, typical=True)
    for (rows, columns), k in product([(4, 4), (3, 6), (6, 3)], (0, 1, -1, 2, -2, 5, -5, 7, -7)):
        yield case("attrs", n_rows=rows, n_cols=columns, k=k, dtype=dtype)
    yield from (case("output", n_rows=rows, dtype=dtype) for rows in (0, 1, 17, 65, 257))
    for rows, columns, k in [(0, 3, 0), (3, 0, 0), (2, LONG, LONG - 2), (LONG, 2, 2 - LONG), (547, 541, -3)]:
        yield case("output", n_rows=rows, n_cols=columns, k=k, dtype=dtype)
    yield from (case("errors", n_rows=rows, n_cols=columns, dtype=dtype) for rows, columns in [(-1, 2), (2, -1)])


def _ranges(dtype: DType) -> Iterator[tuple[float, float | None, float]]:
    """A stop lies exactly on a step or well between two, so that every way of finding the length agrees."""
    form = float_format(dtype) if is_inexact(dtype) else None
    least, most = (-(2**form.digits), 2**form.digits) if form else fills.limits(dtype)
    yield from ((length, None, 1) for length in (0, 1, *LENGTHS, LONG, 300_007) if length <= most)
    yield from [(3, 3, 1), (5, 2, 1), (2, 5, -1)]
    yield from [(1, 10, 3), (1, 11, 3), (1, 12, 3), (10, 1, -3), (100, 0, -7), (1, 2, 9)]
    yield from [(most - 9, most, 2), (most, most - 9, -2), (0, most, most // 4 + 9)]
    if least:
        yield from [(-7, 8, 2), (-2, -12, -3), (least, least + 9, 1), (least + 9, most // 2, most // 4)]
    yield from ((2**bits - 3, 2**bits + 4, 1) for bits in (11, 24, 31, 53) if 2**bits < most)
    if form:
        yield from [(0.0, 1.0, 0.125), (-1.5, 2.0, 0.25), (0.0, 1.05, 0.1), (1.0, -1.05, -0.3), (0.5, None, 1)]
        yield from [(0.0, 410.35, 0.1), (0.0, 65.5995, 0.001), (100.1, 103.0, 0.7), (1 / 3, 9.0, 1 / 7)]
        yield from [(0.0, form.max / 2, form.max / 17), (0.0, 9.5 * form.tiny, form.tiny)]


def arange_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield case("output", start=2, stop=101, step=3, dtype=dtype, typical=True)
    yield from (case("output", start=start, stop=stop, step=step, dtype=dtype) for start, stop, step in _ranges(dtype))
    yield case("errors", start=0, stop=5, step=0, dtype=dtype)
    yield refused("stop", start=0, stop=float("inf"), dtype=dtype)


def linspace_cases(op: Op, dtype: DType) -> Iterator[Case]:
    form = float_format(dtype)
    spans = [(0, 1), (0.1, -0.7), (-3.0, 3.0), (2.5, 2.5), (1000.1, 1000.9), (-form.max / 4, form.max / 3)]
    spans += [(0.0, 1024 * form.tiny)] + [(-0.75 * form.max, 0.75 * form.max)] * (dtype != float64)
    yield case("output", start=0.1, stop=2.3, num=33, dtype=dtype, typical=True)
    for (start, stop), num, endpoint in product(spans, (1, 2, 5, 67), (True, False)):
        yield case("output", start=start, stop=stop, num=num, dtype=dtype, endpoint=endpoint)
    for turn, num in enumerate((0, *LENGTHS, LONG, 300_007)):
        yield case("output", start=-0.1, stop=7.3, num=num, dtype=dtype, endpoint=turn % 2 == 0)
    yield case("errors", start=0.0, stop=1.0, num=-1, dtype=dtype)


def meshgrid_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(check: str, lengths: Shape, indexing: str, **options: Any) -> Case:
        return case(check, arrays=[Data((n,)) for n in lengths], indexing=indexing, fill=assorted, **options)

    yield over("output", (3, 5, 4), "xy", typical=True)
    for lengths in RANKS[1:] + EMPTIES + [(17, 33), (129, 2), (2, 1025), (263, 257)]:
        yield from (over("output", lengths, indexing) for indexing in ("xy", "ij"))
    yield over("output", (LONG, 2), "xy")
    yield refused("rank", arrays=[Data((2, 3)), Data((2,))])


generate_tests(globals(), "full full_like zeros zeros_like ones ones_like", constant_cases)
generate_tests(globals(), "eye", eye_cases)
generate_tests(globals(), "arange", arange_cases)
generate_tests(globals(), "linspace", linspace_cases)
generate_tests(globals(), "meshgrid", meshgrid_cases)
