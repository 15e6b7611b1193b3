"""Data for ops that work along an axis. Each of these fills draws rows, and `along` turns the rows into lanes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness import fills
from opconform.harness.dtypes import Array, DType, accumulator, float_format, is_inexact, narrow, real_dtype
from opconform.harness.fills import Draw, Fill, cycle, named, partwise
from opconform.harness.shapes import normalize_axes

_PERIOD = 2039  # a prime, so that no block of a repeated row is like the next
_ANY_LAYOUT = (fills.normal, fills.moderate, fills.mixed, fills.specials, fills.small_integers, fills.offset)


def along(axis: int | tuple[int, ...] | None, rows: Fill) -> Fill:
    def fill(draw: Draw) -> Any:
        if not draw.size:
            return np.zeros(draw.shape)
        axes = normalize_axes(axis, len(draw.shape))
        order = [each for each in range(len(draw.shape)) if each not in axes] + sorted(axes)
        length = math.prod(draw.shape[each] for each in axes)
        values = replace(draw, shape=(draw.size // length, length)).values(rows)
        return np.array(values.reshape([draw.shape[each] for each in order]).transpose(np.argsort(order)), order="C")

    return rows if rows in _ANY_LAYOUT else named(rows.__name__, fill)


def repeated(fill: Fill) -> Fill:
    """The same fill, at little cost for a large array."""

    def cheap(draw: Draw) -> Any:
        return fill(draw) if draw.size <= _PERIOD else replace(draw, shape=(_PERIOD,)).values(fill)

    return named(fill.__name__, cheap)


def in_turn(*kinds: Fill) -> Fill:
    """The rows take these fills in turn."""

    def fill(draw: Draw) -> Any:
        rows = np.empty(draw.shape, draw.dtype)
        for index, kind in enumerate(kinds[: len(rows)]):
            part = rows[index :: len(kinds)]
            part[...] = replace(draw, shape=part.shape).values(kind)
        return rows

    return named(",".join(kind.__name__ for kind in kinds), fill)


def outliers(values: Sequence[Any], among: Fill, start: int = 0) -> Fill:
    """One of the values in each row: each at the tail, the start and the middle, and in later rows anywhere."""

    def fill(draw: Draw) -> Any:
        rows, (count, length) = np.array(draw.values(repeated(among))), draw.shape
        turn, choice = np.divmod(start + np.arange(count), len(values))
        ends = np.array([length - 1, 0, length // 2])[(turn + choice) % 3]
        places = np.where(np.arange(count) < 3 * len(values), ends, draw.rng.integers(length, size=count))
        rows[np.arange(count), places] = np.array(values, draw.dtype)[choice]
        return rows

    return named(f"{among.__name__}+outlier{start}", fill)


def extreme_values(dtype: DType) -> list[Any]:
    if not is_inexact(dtype):
        return list(fills.limits(dtype))
    if dtype.kind == "c":
        return [complex(math.nan, 1), complex(2, math.inf), complex(-math.inf, 0)]
    return [math.nan, math.inf, -math.inf]


def _marked(draw: Draw, rest: Any, marks: Array) -> Array:
    """Marks at both ends, beside the powers of two where blocks end, and at a few other places."""
    (count, length), rows = draw.shape, np.full(draw.shape, rest, draw.dtype)
    edges = [0, length // 2, length - 1, *(2**bits - side for bits in range(3, 18, 2) for side in (0, 1))]
    places = np.hstack([np.tile(edges, (count, 1)) % length, draw.rng.integers(length, size=(count, 8))])
    rows[np.arange(count)[:, None], places] = marks[draw.rng.integers(len(marks), size=places.shape)]
    return rows


@partwise
def sparse(draw: Draw) -> Any:
    """Few terms, so that the bound is tight at any length."""
    return _marked(draw, 0, replace(draw, shape=(64,)).values(fills.normal))


def sparse_factors(draw: Draw) -> Any:
    """Ones, and a few factors that each change the product."""
    factors = [1.25, 0.75, -1.1, 0.9] if is_inexact(draw.dtype) else [3, 5, 7]
    return _marked(draw, 1, narrow(np.array(factors + [0.6 + 0.8j] * (draw.dtype.kind == "c")), draw.dtype))


@partwise
def cancelling(draw: Draw) -> Any:
    """Integers whose running total grows large and comes back, so that even a half type shows one lost term."""
    if draw.dtype.kind in "bu":
        return draw.values(repeated(fills.positive))
    (count, length), half = draw.shape, draw.shape[1] // 2
    rising = replace(draw, shape=(count, half)).values(repeated(fills.integers(1, 6)))
    return np.hstack([rising, np.ones((count, length % 2), draw.dtype), -np.roll(rising, 5, axis=1)])


def twins(draw: Draw) -> Any:
    """The largest value twice and the smallest twice, anywhere in the row."""
    rows, (count, length) = np.ones(draw.shape, draw.dtype), draw.shape
    for value in (0, 2, 0, 2):
        rows[np.arange(count), draw.rng.integers(length, size=count)] = value
    return rows


def twin_nans(draw: Draw) -> Any:
    rows = twins(draw)
    return np.where(rows == 2, np.array(math.nan, draw.dtype), rows) if is_inexact(draw.dtype) else rows


def units(draw: Draw) -> Any:
    """Factors that round nothing; odd ones for integers, whose product then never wraps to zero."""
    if not is_inexact(draw.dtype):
        return draw.integers(-2, 1) | 1
    return draw.pick([1, -1, 1j, -1j] if draw.dtype.kind == "c" else [1.0, -1.0])


def near_one(draw: Draw) -> Any:
    """Factors whose product stays in range."""
    if not is_inexact(draw.dtype):
        return draw.integers(-3, 3) | 1
    logs = draw.rng.standard_normal(draw.shape) / math.sqrt(max(draw.size, 16))
    return np.exp(logs + 1j * draw.rng.uniform(0, 6.3, draw.shape)) if draw.dtype.kind == "c" else np.exp(logs)


def _ladder(draw: Draw, low: float, high: float) -> Array:
    """A power of two for each row, rising from 2^low to 2^high."""
    return np.exp2(np.round(np.linspace(low, high, draw.shape[0])))[:, None]


@partwise
def scaled(draw: Draw) -> Any:
    """Each row at a scale of its own, over the whole range."""
    if not is_inexact(draw.dtype):
        return fills.wide(draw)
    form = float_format(draw.dtype)
    return draw.rng.uniform(-1, 1, draw.shape) * _ladder(draw, math.log2(form.tiny) - 2, math.log2(form.max) - 1)


@partwise
def squarable(draw: Draw) -> Any:
    """Each row at a scale of its own, as far as a sum of squares stays in the accumulator's range."""
    if not is_inexact(draw.dtype):
        return fills.moderate(draw)
    reach = min(math.log2(float_format(accumulator(draw.dtype)).max) / 2 - 8, math.log2(float_format(draw.dtype).max))
    return draw.rng.uniform(-1, 1, draw.shape) * _ladder(draw, -reach, reach - 1)


@partwise
def shifted(draw: Draw) -> Any:
    """Ordinary values around an offset of either sign, which grows from row to row until it swallows them."""
    if not is_inexact(draw.dtype):
        return fills.near_ties(draw)
    offsets = 0.8 * _ladder(draw, 2, float_format(draw.dtype).digits + 3)
    return offsets * (-1) ** np.arange(draw.shape[0])[:, None] + 3 * draw.rng.random(draw.shape)


@partwise
def outermost(draw: Draw) -> Any:
    """Rows at each end of the range, where a maximum that starts from a finite value goes wrong."""
    if not is_inexact(draw.dtype):
        ends = np.array(fills.limits(draw.dtype), draw.dtype)[np.arange(draw.shape[0]) % 2, None]
        inward = draw.integers(0, 1) * (np.arange(draw.shape[0]) > 1)[:, None] * np.where(ends > 0, -1, 1)
        return fills.step(cycle(np.repeat(ends, draw.shape[1]), draw.shape), inward)
    top = float_format(draw.dtype).max
    levels = cycle(np.array([-top, top, -math.inf, math.inf, -top / 2, top / 2, -0.0, 0.0]), (draw.shape[0], 1))
    return levels * np.where(np.abs(levels) == top, 1, draw.rng.uniform(0.5, 1, draw.shape))


def large_ties(draw: Draw) -> Any:
    return draw.pick([1000.0, 1000.0, 992.0, -1000.0])


def signed_zeros(draw: Draw) -> Any:
    return draw.pick([0.0, -0.0]) if is_inexact(draw.dtype) else np.zeros(1)


def past_float_digits(draw: Draw) -> Any:
    """Odd integers just past the digits of each floating dtype, among small ones; for floats, every digit in use."""
    if is_inexact(draw.dtype):
        return draw.values(fills.near_ties)
    most = fills.limits(draw.dtype)[1]
    rows = np.array(draw.values(fills.integers(1, 3)))
    large = [value for value in (2**53 + 1, 2**31 + 1, 2**24 + 1, 2**11 + 1, 2**8 + 1, most // 2) if value <= most]
    places = draw.rng.integers(draw.shape[1], size=len(rows))
    rows[np.arange(len(rows)), places] = cycle(np.array(large, draw.dtype), (len(rows),))
    return rows


def steep(draw: Draw) -> Any:
    """Gaps from none up to those whose exponential underflows."""
    reach = -math.log(float_format(accumulator(real_dtype(draw.dtype))).subnormal)
    return draw.rng.uniform(-1.2, 0, draw.shape) * reach * draw.rng.random((draw.shape[0], 1)) ** 2


def rising(draw: Draw) -> Any:
    """A new maximum at every step, so that an online algorithm rescales every time."""
    return np.broadcast_to(np.linspace(-8, 8, draw.shape[1]), draw.shape)


def masked(draw: Draw) -> Any:
    """A run of -inf, of any length short of the row's, before ordinary values."""
    hidden = np.arange(draw.shape[1]) < draw.rng.integers(draw.shape[1], size=(draw.shape[0], 1))
    return np.where(hidden, np.array(-math.inf, draw.dtype), draw.values(repeated(fills.normal)))


def faint(draw: Draw) -> Any:
    """So small a spread that an epsilon decides the result."""
    return draw.rng.standard_normal(draw.shape) * _ladder(draw, -24, -4)


def fractions(draw: Draw) -> Any:
    """In [0, 1], with both ends."""
    return np.clip(draw.rng.uniform(-0.5, 1.5, draw.shape), 0, 1)
