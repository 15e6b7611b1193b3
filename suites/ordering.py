"""Sorts, searches and sets."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from opconform import Case, Data, Op, case, generate_tests
from opconform.harness import fills
from opconform.harness.dtypes import NAME, Array, DType, Shape, accumulator, is_inexact
from opconform.harness.fills import Draw, Fill
from opconform.suites.elementwise_cases import LONG, PARTNERS
from opconform.suites.movement_cases import (
    EMPTIES,
    LENGTHS,
    RANKS,
    TILES,
    assorted,
    axes_of,
    bad_axes,
    refused,
    scalars,
    some,
    specials_at_the_ends,
)


def _ascending(values: Array) -> Array:
    """The order of a flat array, with -0 before +0 and NaN last, so that every place takes it as sorted."""
    keys = values.astype(accumulator(values.dtype))
    return np.lexsort((~np.signbit(keys), keys)) if is_inexact(keys.dtype) else np.argsort(keys, stable=True)


def _arranged(name: str, source: Fill, step: int = 1) -> Fill:
    """Sorted, forwards or backwards. A long array repeats each value of a short one."""

    def fill(draw: Draw) -> Any:
        values = replace(draw, shape=(min(draw.size, 4099),)).values(source)
        return values[_ascending(values)][np.arange(draw.size) * values.size // max(draw.size, 1)][::step]

    return fills.named(name, fill)


def numbers(draw: Draw) -> Any:
    """Any values but NaN."""
    values = assorted(draw)
    return np.where(values == values, values, np.ones((), draw.dtype))


def zeros(draw: Draw) -> Any:
    return draw.pick([-0.0, 0.0, 1.0, -0.0, 0.0])


_NEGATIVE_ZEROS = fills.named("negative_zeros", lambda draw: draw.pick([-0.0, 1.0, -0.0, -1.0]))


def close(draw: Draw) -> Any:
    """Clusters of neighbours all over the range, which a narrower key or a tolerance would merge."""
    centres = replace(draw, shape=(8,)).values(fills.wide)
    return fills.step(draw.pick(centres), draw.rng.integers(-2, 3, draw.shape))


def _kinds(dtype: DType) -> list[Fill]:
    kinds = [assorted, fills.small_integers, fills.near_ties, close, fills.wide, fills.specials, fills.negative]
    kinds += [fills.equal, _arranged("ascending", numbers), _arranged("descending", numbers, -1)]
    return kinds + [zeros, _NEGATIVE_ZEROS, fills.constant(np.nan)] * is_inexact(dtype)


def _with_one_extreme(dtype: DType) -> Iterator[Fill]:
    """What a sorting network pads with, and NaN, at the start, middle and tail."""
    extremes = (np.nan, np.inf, -np.inf) if is_inexact(dtype) else fills.limits(dtype)
    return (fills.planted(value, where) for value in extremes for where in (0, 0.5, 1))


def sort_cases(op: Op, dtype: DType) -> Iterator[Case]:
    """For sort, argsort and topk. Each turn takes another direction, stability and k."""

    def over(check: str, shape: Shape, turn: int, axis: int = -1, **options: Any) -> Case:
        attrs: dict[str, Any] = {"descending": turn % 2 == 1, "stable": turn % 5 != 4}
        if op.name == "topk":
            length = shape[axis]
            attrs = {"k": min((5, length // 2 + 1, length, 1, 70)[turn % 5], length), "largest": turn % 2 == 0}
        return case(check, **({"x": Data(shape), "axis": axis} | attrs | options))

    yield over("output", (3, 7, 4, 6), 0, 1, typical=True)
    yield over("output", (9, 33), 1, fill=fills.small_integers, typical=True)
    for turn, shape in enumerate(RANKS[1:] + EMPTIES + TILES):
        for axis in some(axes_of(shape), 2, turn):
            yield over("output", shape, turn + axis, axis, fill=(fills.small_integers, assorted)[axis % 2])
    for turn, fill in enumerate(_kinds(dtype)):
        yield over("output", (3, 13), turn, fill=fill)
        yield over("output", (521,), turn + 1, fill=fill)
    for turn, length in enumerate(LENGTHS):
        yield over("output", (length,), turn, fill=assorted)
        yield over("output", (length,), turn + 1, fill=fills.small_integers)
    yield from (over("output", (67,), turn, fill=fill) for turn, fill in enumerate(_with_one_extreme(dtype)))
    yield over("output", (LONG,), 2, fill=assorted)
    yield over("output", (LONG,), 1, fill=fills.small_integers)
    yield over("output", (LONG,), 0, fill=fills.integers(-(2**30), 2**30))  # few ties, so a misplaced element shows
    yield over("output", (8209, 2), 0, 0, fill=fills.near_ties)
    yield over("output", (4099, 3), 3, fill=assorted)
    yield over("memory", (9,), 2, fill=_arranged("ascending", numbers))
    yield over("memory", (3, 1), 0)
    for turn, fill in enumerate([fills.small_integers, fills.equal, fills.near_ties, numbers]):
        yield over("grad", (67, 3), turn, turn % 2, fill=fill)
    yield over("grad", (4099,), 1, fill=fills.wide, cotangent=fills.extremes)
    yield over("grad", (0, 3), 0)
    yield from (
        replace(each := over("errors", (3, 7), 3), arguments=each.arguments | {"axis": axis})
        for axis in bad_axes((3, 7))
    )
    if op.name == "topk":
        yield over("output", (3, 7), 0, k=0)
        yield from (over("errors", (3, 7), 0, k=k) for k in (8, -1))


def drawn_from_x(draw: Draw) -> Any:
    """Elements of the first operand, its last and first among them, and their neighbours."""
    if not draw.earlier or not draw.earlier[0].size:
        return assorted(draw)
    known = draw.earlier[0].ravel().astype(draw.dtype)
    values = np.asarray(fills.step(draw.pick(known), draw.rng.integers(-1, 2, draw.shape) * draw.integers(0, 1)))
    values = np.where(draw.rng.random(draw.shape) < 0.125, draw.values(assorted), values)
    if values.size > 1:
        values.flat[0], values.flat[-1] = known[-1], known[0]
    return values


def _mixed_operands(dtype: DType, x: Data) -> Iterator[dict[str, Any]]:
    """Python scalars, which here must not need rounding, and another dtype."""
    yield from ({"x": x, "y": value} for value in scalars(dtype) if value != 0.1)
    for partner in PARTNERS.get(NAME[dtype], "").split()[:1]:
        yield {"x": x, "y": Data((67,), partner, drawn_from_x), "unless": "no_promotion"}


def searchsorted_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(length: int, shape: Shape, source: Fill, side: str, **options: Any) -> Case:
        x = Data((length,), fill=_arranged(f"sorted_{source.__name__}", source))
        return case("output", x=x, y=Data(shape, fill=drawn_from_x), side=side, **options)

    sides, sorter = ("left", "right"), fills.named("order", lambda draw: _ascending(draw.earlier[0]))
    yield over(33, (3, 5, 4), numbers, "left", typical=True)
    yield from (over(9, shape, numbers, sides[turn % 2]) for turn, shape in enumerate(RANKS + EMPTIES))
    yield from (over(n, (67,), numbers, side) for n, side in product((0, 1, *LENGTHS, LONG), sides))
    yield from (over(67, (131,), fill, side) for fill, side in product(_kinds(dtype)[:8], sides))
    yield from (over(9, (33,), zeros, side) for side in sides)
    yield from (over(257, (length,), numbers, "right") for length in (1025, LONG))
    for length, index_dtype, side in [(9, "int64", "left"), (300, "int32", "right"), (4099, "int64", "left")]:
        x, y = Data((length,), fill=numbers), Data((67,), fill=drawn_from_x)
        yield case("attrs", x=x, y=y, side=side, sorter=Data((length,), index_dtype, sorter))
    yield from (case("output", **each) for each in _mixed_operands(dtype, over(33, (), numbers, "").arguments["x"]))
    yield case("errors", x=Data((5,), fill=fills.equal), y=Data((3,)), sorter=Data((4,), "int64", fills.constant(0)))
    yield refused("rank", x=Data((2, 3), fill=fills.equal), y=Data((2, 3)))


def isin_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(shape: Shape, members: Shape, turn: int, fill: Fill = assorted, **options: Any) -> Case:
        y = Data(members, fill=drawn_from_x)
        return case("output", x=Data(shape), y=y, invert=turn % 2 == 1, fill=fill, **options)

    yield over((3, 5, 4), (4, 5), 0, typical=True)
    for turn, shape in enumerate(RANKS + EMPTIES):
        yield from (over(shape, (3,), turn), over((9,), shape, turn + 1))
    for turn, fill in enumerate(_kinds(dtype)):
        yield from (over((67,), members, turn, fill) for members in [(3,), (67,)])  # short lists are often scanned
    yield from (over((length,), (length // 2,), turn) for turn, length in enumerate(LENGTHS))
    yield case("memory", x=Data((67,)), y=Data((1,)), fill=fills.small_integers)
    yield from (over((LONG,), (5,), 0), over((LONG,), (131,), 1))
    yield case(
        "output", x=Data((3,), fill=fills.integers(0, 3)), y=Data((LONG,)), fill=fills.planted(1, 1, fills.constant(0))
    )
    yield from (case("output", **each) for each in _mixed_operands(dtype, Data((67,), fill=fills.specials)))
    yield from (case("output", x=value, y=Data((67,)), fill=fills.specials) for value in scalars(dtype)[1:3])


def unique_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield case("output", x=Data((3, 5, 4, 6)), fill=fills.small_integers, typical=True)
    for turn, shape in enumerate(RANKS + EMPTIES + [(length,) for length in LENGTHS]):
        yield case("output", x=Data(shape), fill=(assorted, fills.small_integers)[turn % 2])
    yield from (case("output", x=Data((length,)), fill=fill) for fill in _kinds(dtype) for length in (13, 521))
    yield from (case("output", x=Data((67,)), fill=fill) for fill in _with_one_extreme(dtype))
    yield case("output", x=Data((LONG,)), fill=fills.planted(1, 1, fills.constant(0)))  # a count and an index past 2^16
    yield case("output", x=Data((LONG,)), fill=_counting)
    yield from (case("output", x=Data((length,)), fill=specials_at_the_ends) for length in (4103, LONG))
    yield case("output", x=Data((4103,)), fill=fills.wide)
    yield case("memory", x=Data((9,)), fill=fills.equal)
    yield case("memory", x=Data((9,)), fill=fills.wide)
    yield case("memory", x=Data((2,)), fill=_counting)


def _counting(draw: Draw) -> Any:
    """Neighbouring values from 1 up: a quarter of a small dtype's, and past 65,536 of another's."""
    if draw.dtype.kind == "b":
        return np.arange(draw.size) % 2
    steps = np.arange(draw.size) % (2 ** min(8 * draw.dtype.itemsize - 2, 20) - 3)
    return fills.step(np.ones(draw.size, draw.dtype), steps)


generate_tests(globals(), "sort argsort topk", sort_cases)
generate_tests(globals(), "searchsorted", searchsorted_cases)
generate_tests(globals(), "isin", isin_cases)
generate_tests(globals(), "unique_values unique_counts unique_inverse unique_all", unique_cases)
