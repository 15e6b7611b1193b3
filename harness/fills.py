"""Kinds of data. A fill makes the values of one operand, and its name goes into the case id."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, wraps
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.dtypes import Array, DType, Shape, float_format, is_inexact, narrow, real_dtype


@dataclass(slots=True)
class Draw:
    rng: np.random.Generator
    shape: Shape
    dtype: DType
    earlier: tuple[Array, ...] = ()  # the operands drawn before this one

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self, fill: "Fill") -> Array:
        """The fill's values, in this dtype and shape."""
        values = np.asarray(fill(self))
        if values.dtype != self.dtype:
            values = narrow(values, self.dtype)
        return values if values.shape == self.shape else cycle(values, self.shape)

    def pick(self, table: Any) -> Array:
        return np.asarray(np.asarray(table)[self.rng.integers(len(table), size=self.shape)])

    def signs(self) -> Array:
        return np.where(self.rng.random(self.shape) < 0.5, -1.0, 1.0)

    def integers(self, low: int, high: int) -> Array:
        """Uniform over as much of [low, high] as the dtype holds."""
        if not is_inexact(self.dtype):
            least, most = limits(self.dtype)
            low, high = min(max(low, least), most), max(min(high, most), least)
        return np.asarray(self.rng.integers(low, high, self.shape, endpoint=True))


Fill: TypeAlias = Callable[[Draw], Any]


def cycle(values: Array, shape: Shape) -> Array:
    """Repeat the values until they fill the shape."""
    size = math.prod(shape)
    rows = np.empty((-(-size // max(values.size, 1)), values.size), values.dtype)
    filled = 0
    if size:
        rows[0], filled = values.reshape(-1), 1
    while filled < len(rows):  # doubling is far faster than broadcasting a short row
        count = min(filled, len(rows) - filled)
        rows[filled : filled + count] = rows[:count]
        filled += count
    return rows.reshape(-1)[:size].reshape(shape)


def named(name: str, fill: Fill) -> Fill:
    """Give a fill that a function made its name in case ids."""
    fill.__name__ = name
    return fill


def partwise(fill: Fill) -> Fill:
    """Extend a fill of real values to complex dtypes, by drawing each part."""

    @wraps(fill)
    def extended(draw: Draw) -> Any:
        if draw.dtype.kind != "c":
            return fill(draw)
        values = np.empty(draw.shape, draw.dtype)
        for part in (np.real, np.imag):
            earlier = tuple(part(array) for array in draw.earlier)
            part(values)[...] = Draw(draw.rng, draw.shape, real_dtype(draw.dtype), earlier).values(fill)
        return values

    return extended


@cache
def limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def step(values: Array, ulps: Any) -> Array:
    """Move finite floats away from zero by so many ULPs (towards it if negative), or integers up."""
    if values.dtype.kind == "b":
        return np.asarray(values ^ (np.asarray(ulps) % 2 == 1))
    bits = values.view(f"i{values.itemsize}")
    moved = np.asarray(bits + np.asarray(ulps).astype(bits.dtype)).view(values.dtype)
    if is_inexact(values.dtype):
        return np.where(np.isfinite(moved) & np.isfinite(values), moved, values)
    return np.asarray(moved)


@cache
@np.errstate(all="ignore")
def special_values(dtype: DType) -> Array:
    """The values at which ops change behaviour, the most telling first."""
    if dtype.kind == "c":
        parts = special_values(real_dtype(dtype))[:10]
        table = np.empty((parts.size, parts.size), dtype)
        table.real, table.imag = parts[:, None], parts
        row, shift = np.divmod(np.arange(table.size), parts.size)[::-1]
        return np.asarray(table[row, (row + 3 * shift + 5) % parts.size])  # any ten hold each part in both positions
    if not is_inexact(dtype):
        least, most = limits(dtype)
        edges = [2**bits + nudge for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63) for nudge in (-1, 0, 1)]
        values = [least, most, 0, -1, 1, 2, most - 1, most // 2 + 1, least + 1, -2, 3, -3, 7, -7, 6, -6, most // 2]
        values += edges + [-(2**bits) - 1 for bits in (7, 15, 24, 31, 53)]
        return np.array([value for value in dict.fromkeys(values) if least <= value <= most], dtype)
    form = float_format(dtype)
    epsilon, whole = 2 * form.roundoff, 2.0**form.digits
    first = [math.nan, math.inf, -math.inf, -0.0, 0.0, 1, -1, form.max, -2.5, form.subnormal, -form.max, 0.5]
    both = [form.tiny, form.tiny - form.subnormal, 2, 3, 6, 0.25, 1.5, 1 + epsilon, 1 - epsilon / 2, whole, whole - 1]
    both += [2 * math.sqrt(form.max), math.sqrt(form.tiny) / 4, 2.0 ** (math.frexp(form.max)[1] - 1), 100]
    rest = [-form.subnormal, -0.5, 2.5, -math.nan, *(sign * value for value in both for sign in (1, -1))]
    return narrow(np.array(first + rest), dtype)


@partwise
def normal(draw: Draw) -> Any:
    """Ordinary values of both signs."""
    return 2 * draw.rng.standard_normal(draw.shape) if is_inexact(draw.dtype) else draw.integers(-100, 100)


@partwise
def wide(draw: Draw) -> Any:
    """Finite values of any magnitude that the dtype holds."""
    dtype, rng = draw.dtype, draw.rng
    if dtype.kind == "b":
        return draw.integers(0, 1)
    if not is_inexact(dtype):
        values = rng.integers(*limits(dtype), draw.shape, dtype, endpoint=True)
        return values >> np.maximum(rng.integers(-8, 8 * dtype.itemsize, draw.shape), 0).astype(dtype)
    return _in_binades(draw, rng.integers(*_binade_range(dtype), draw.shape), draw.signs())


@partwise
def binades(draw: Draw) -> Any:
    """Each binade in turn, in both signs, for the first operand; any binade for the others."""
    if draw.earlier or not is_inexact(draw.dtype):
        return wide(draw)
    lowest, end = _binade_range(draw.dtype)
    rounds, position = np.divmod(np.arange(draw.size).reshape(draw.shape), end - lowest)
    return _in_binades(draw, lowest + position, 1 - 2.0 * (rounds % 2))


def _binade_range(dtype: DType) -> tuple[int, int]:
    form = float_format(dtype)
    return math.frexp(form.subnormal)[1] - 1, math.frexp(form.max)[1]


def _in_binades(draw: Draw, exponents: Any, signs: Any) -> Any:
    values = np.ldexp(1 + draw.rng.random(draw.shape), np.asarray(exponents, np.int32))
    return signs * np.minimum(values, float_format(draw.dtype).max)


@partwise
def moderate(draw: Draw) -> Any:
    """Both signs, at scales from 2^-10 to 2^10: where functions curve, saturate and overflow."""
    if not is_inexact(draw.dtype):
        return draw.integers(-40, 40) * draw.integers(0, 3)
    return draw.rng.uniform(-1, 1, draw.shape) * np.exp2(
        draw.rng.integers(-10, 11, draw.shape) // (1 + draw.integers(0, 1))
    )


def specials(draw: Draw) -> Any:
    return draw.pick(special_values(draw.dtype))


def extremes(draw: Draw) -> Any:
    """The finite special values."""
    table = special_values(draw.dtype)
    return draw.pick(table[np.isfinite(table)])


def mixed(draw: Draw) -> Any:
    """Ordinary values, with a special one in every fourth place or so."""
    return np.where(draw.rng.random(draw.shape) < 0.25, specials(draw), draw.values(normal))


def crossed(count: int | None = None, start: int = 0) -> Fill:
    """The cross product of the first `count` special values over the operands, from its combination `start` on."""

    def fill(draw: Draw) -> Any:
        table = special_values(draw.dtype)[:count]
        combination = (start + np.arange(draw.size)).reshape(draw.shape)
        # Skewed, so that each operand changes from one element to the next.
        digits = [combination // table.size**position for position in range(len(draw.earlier) + 1)]
        return table[(digits[-1] + (digits[0] if draw.earlier else 0)) % table.size]

    return named("specials" + (f"{count}" if count else "") + (f"+{start}" if start else ""), fill)


def every(draw: Draw) -> Any:
    """Every bit pattern of a small dtype, crossed over the operands."""
    patterns = np.arange(draw.size, dtype=np.uint32) >> (8 * draw.dtype.itemsize * len(draw.earlier))
    return patterns.astype(f"u{draw.dtype.itemsize}").view(draw.dtype)


def near(fill: Fill, name: str) -> Fill:
    """Each later operand is the first one, or its negative, moved by at most two ULPs."""

    @partwise
    def nudged(draw: Draw) -> Any:
        if not draw.earlier:
            return fill(draw)
        first = cycle(draw.earlier[-1].real.astype(draw.dtype), draw.shape)
        if draw.dtype.kind != "b":
            first = np.where(draw.rng.random(draw.shape) < 0.25, -first, first)
        return step(first, draw.rng.integers(-2, 3, draw.shape))

    return named(name, nudged)


neighbours = near(wide, "neighbours")


@partwise
def near_ties(draw: Draw) -> Any:
    """All within three ULPs of one value, which for integers is too large for a float to tell them apart."""
    centre = 1.5 if is_inexact(draw.dtype) else limits(draw.dtype)[1] // 2
    return step(np.full(draw.shape, centre, draw.dtype), draw.rng.integers(-3, 4, draw.shape))


@partwise
def offset(draw: Draw) -> Any:
    """A small spread around a large common value."""
    if not is_inexact(draw.dtype):
        return near_ties(draw)
    return 0.8 * 2.0 ** (float_format(draw.dtype).digits * 2 // 3) + 3 * draw.rng.random(draw.shape)


@partwise
def positive(draw: Draw) -> Any:
    return 0.25 + 2 * draw.rng.random(draw.shape) if is_inexact(draw.dtype) else draw.integers(1, 9)


@partwise
def negative(draw: Draw) -> Any:
    return -positive(draw) if is_inexact(draw.dtype) else draw.integers(-100, -1)


def equal(draw: Draw) -> Any:
    return replace(draw, shape=(1,)).values(normal)


@partwise
def small_integers(draw: Draw) -> Any:
    """Integers with many ties and some zeros, on which every order of summation is exact."""
    return draw.integers(-3, 4)


def constant(value: Any, name: str | None = None) -> Fill:
    return named(name or f"all{value}", lambda draw: np.full(1, value))


def integers(low: int, high: int) -> Fill:
    """Uniform over [low, high)."""
    return named(f"in{low}:{high}", lambda draw: draw.integers(low, high - 1))


def planted(value: Any, where: float, among: Fill = normal, name: str | None = None) -> Fill:
    """One value among others, at a share `where` of the way through: 0 is the start and 1 the tail."""

    def fill(draw: Draw) -> Any:
        values = draw.values(among).copy()
        if values.size:
            values.flat[round(where * (values.size - 1))] = value
        return values

    return named(f"{among.__name__}+{name or value}@{where}", fill)
