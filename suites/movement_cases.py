"""The shapes, data and case helpers of the ops that move, pick or order elements."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness import fills
from opconform.harness.case import Case, case
from opconform.harness.dtypes import DType, Scalar, Shape, float_format, is_inexact
from opconform.harness.fills import Draw
from opconform.suites.elementwise_cases import LONG

RANKS: list[Shape] = [(), (1,), (5,), (4, 4), (2, 3, 4), (3, 2, 4, 5), (2, 1, 3, 2, 3), (2, 3, 1, 2, 2, 3)]
EMPTIES: list[Shape] = [(0,), (0, 3, 2), (3, 0, 2), (3, 2, 0)]
LENGTHS = [2, 7, 16, 17, 33, 64, 127, 129, 257, 1025, 4103]
TILES: list[Shape] = [(8, 16), (17, 15), (33, 65), (3, 259), (259, 3)]  # around the blocks of a tiled copy
LARGE: list[Shape] = [(LONG,), (263, 257)]
HUGE: Shape = (3, 331, 317)  # enough work for several threads, and no multiple of their count
# A gradient that reads its operands, needlessly or not, may go wrong at zeros, ties and extreme magnitudes.
GRADIENT_OPERANDS = (fills.small_integers, fills.constant(1000), fills.extremes, fills.wide)
_PERIOD = 2039  # a prime, so that an offset that wraps at a power of two lands on another value
_CORE_SPECIALS = 12
_ENDS = 7


def assorted(draw: Draw) -> Any:
    """Random bits with special values among them: whatever narrows, converts or computes will change some."""
    count, rng = min(draw.size, _PERIOD), draw.rng
    if draw.dtype.kind == "b":
        return rng.random(count) < 0.5
    values = rng.bit_generator.random_raw(2 * count).view(draw.dtype)[:count]
    table = fills.special_values(draw.dtype)[: None if draw.dtype.kind == "c" else _CORE_SPECIALS]
    picks = rng.integers(4 * table.size, size=count)
    values = fills.cycle(np.where(picks < table.size, table[picks % table.size], values), (draw.size,))
    if draw.size >= 4 * _ENDS:  # long enough for a vector body and a tail, which both get the most telling ones
        values[:_ENDS], values[-_ENDS:] = np.resize(table, _ENDS), np.resize(table, _ENDS)[::-1]
    return values.reshape(draw.shape)


def digits(draw: Draw) -> Any:
    """Small integers but zero, which cost little to make and whose period divides no row or block."""
    return draw.rng.integers(1, 10, 509) * draw.rng.choice([1, 1, -1], 509)


def specials_at_the_ends(draw: Draw) -> Any:
    """NaN and infinity, or an integer's limits, where a vector body starts and in its tail, and nowhere else."""
    values = draw.values(digits if draw.dtype.kind != "b" else fills.constant(True))
    table = fills.special_values(draw.dtype)
    values.flat[:1], values.flat[-3:] = table[0], table[[1, 1, 0]]
    return values


@fills.partwise
def subnormals(draw: Draw) -> Any:
    """Large enough that a few roundings cannot explain a zero."""
    return draw.rng.uniform(0.5, 1, draw.shape) * float_format(draw.dtype).tiny if is_inexact(draw.dtype) else 1


def sparse(draw: Draw) -> Any:
    """Zeros, but for small integers at both ends and in a few other places: each term of a long sum then shows."""
    values = np.zeros(draw.size)
    if draw.size:
        values[[0, -1, *draw.rng.integers(draw.size, size=14)]] = draw.rng.integers(1, 8, 16)
    return values


def some(options: Iterable[Any], count: int, turn: int = 0) -> list[Any]:
    """So many of the options, evenly spread. Each turn starts at another."""
    listed: Sequence[Any] = list(options)
    count = min(count, len(listed))
    return [listed[(turn + index * len(listed) // count) % len(listed)] for index in range(count)]


def axes_of(shape: Shape) -> list[int]:
    """Each axis once, counted from either end in turn."""
    return [axis - len(shape) * ((axis + len(shape)) % 2) for axis in range(len(shape))]


def bad_axes(shape: Shape) -> tuple[int, int]:
    return len(shape), -len(shape) - 1


def refused(word: str, /, **arguments: Any) -> Case:
    """A call that the front end refuses, with this word in its message, though other libraries give it a meaning."""
    return replace(case("errors", **arguments), refusal=(ValueError, word))


def each_of(check: str, variants: Iterable[dict[str, Any]], /, **common: Any) -> Iterator[Case]:
    return (case(check, **(common | variant)) for variant in variants)


def scalars(dtype: DType) -> list[Scalar]:
    """Python values of the dtype's kind, for an attribute that must keep every digit and special value."""
    if dtype.kind == "b":
        return [True, False]
    if not is_inexact(dtype):
        least, most = fills.limits(dtype)
        return list(dict.fromkeys([most - 2, most // 2 - 2, most, least, 7]))
    form = float_format(dtype)
    reals: list[Scalar] = [0.1, -0.0, math.nan, -math.inf, form.max, form.tiny, 3]
    return [complex(0.1, -2.5), complex(-0.0, math.inf), *reals[:1]] if dtype.kind == "c" else reals
