"""Data that finds the faults of elementwise ops."""

import math
from typing import Any

import numpy as np

from opconform.harness import fills
from opconform.harness.dtypes import DType, float_format, is_inexact, narrow
from opconform.harness.fills import Draw, Fill, partwise, step


def _nudged(draw: Draw, values: Any) -> Any:
    """In the dtype; half of them exactly, the others a few ULPs off."""
    return step(narrow(np.asarray(values), draw.dtype), draw.rng.integers(-3, 4, draw.shape) * draw.integers(0, 1))


@partwise
def landmarks(draw: Draw) -> Any:
    """Around where functions cross zero, switch method or overflow: halves, powers, multiples of pi/2 and ln 2."""
    if not is_inexact(draw.dtype):
        return _nudged(
            draw, np.ones(draw.shape, draw.dtype) << draw.integers(0, 8 * draw.dtype.itemsize - 1).astype(draw.dtype)
        )
    form, rng = float_format(draw.dtype), draw.rng
    whole = np.floor(np.exp2(rng.uniform(0, form.digits + 1, draw.shape) * rng.random(draw.shape)))
    ends = [scale(limit) for limit in (form.max, form.tiny, form.subnormal) for scale in (math.log, math.log2)]
    fading = rng.uniform(math.log(form.subnormal), math.log(form.tiny), draw.shape)  # the log of a subnormal result
    choices = [
        fading * draw.pick([1, 1 / math.log(2)]),
        np.sqrt(-fading * draw.pick([1, 2])),
        whole - 0.5,
        np.exp2(form.digits - draw.integers(0, 3)) - draw.integers(0, 8) / 2,
        whole * (math.pi / 2),
        draw.integers(1, 300) * (math.log(2) / 2),
        np.exp2(draw.integers(-form.digits - 2, form.digits + 2)),
        10.0 ** draw.integers(-4, 4),
        1 + draw.signs() * np.exp2(-rng.uniform(1, form.digits, draw.shape)),
        draw.pick(ends) + rng.uniform(-1, 1, draw.shape) * draw.integers(0, 1),
        draw.integers(0, 24),
    ]
    return _nudged(draw, draw.signs() * np.choose(rng.integers(len(choices), size=draw.shape), choices))


@partwise
def multiples(draw: Draw) -> Any:
    """The first operand is a multiple of the second, or nearly."""
    if not draw.earlier:
        return draw.values(fills.moderate if is_inexact(draw.dtype) else fills.wide)
    count = draw.integers(-12, 12)
    count = np.where(count == 0, 1, count).astype(draw.dtype)
    return _nudged(draw, draw.earlier[0] / count if is_inexact(draw.dtype) else draw.earlier[0] // count)


def powers(draw: Draw) -> Any:
    """A base, and an exponent that takes the power anywhere in the dtype's range."""
    if draw.dtype.kind == "c":
        return fills.moderate(draw)
    if not draw.earlier:
        sources = (
            (landmarks, fills.wide, fills.normal)
            if is_inexact(draw.dtype)
            else (fills.small_integers, fills.normal, fills.wide)
        )
        return np.choose(draw.rng.integers(3, size=draw.shape), [draw.values(source) for source in sources])
    base = draw.earlier[0].astype(np.float64)
    if not is_inexact(draw.dtype):
        highest = np.floor(math.log2(fills.limits(draw.dtype)[1]) / np.log2(np.maximum(np.abs(base), 2)))
        return np.maximum(highest - draw.integers(0, 3), 0)
    exponent = draw.rng.uniform(-1.1, 1.1, draw.shape) * math.log2(float_format(draw.dtype).max) / np.log2(np.abs(base))
    return np.where(base < 0, np.rint(exponent), exponent)


def few(draw: Draw) -> Any:
    """So few values that ties, zeros, NaNs and infinities are all common."""
    table = fills.special_values(draw.dtype)
    return np.where(draw.rng.random(draw.shape) < 0.4, np.zeros((), draw.dtype), draw.pick(table[:7]))


def shift_counts(draw: Draw) -> Any:
    return draw.integers(0, 8 * draw.dtype.itemsize - 1) if draw.earlier else fills.wide(draw)


def around_threshold(draw: Draw) -> Any:
    """The second operand differs from the first by a relative or absolute amount of any small size."""
    if not draw.earlier:
        return draw.values(fills.moderate) * draw.integers(0, 3).astype(bool)
    gap = draw.signs() * 10.0 ** draw.rng.uniform(-10, 0, draw.shape)
    first = draw.earlier[0].astype(np.float64)
    return first + gap * np.where(first == 0, 1, first)


def fitting(target: DType) -> Fill:
    """Values all over the range of another dtype, and beside the points halfway between its neighbouring values."""

    @partwise
    def fill(draw: Draw) -> Any:
        there = Draw(draw.rng, draw.shape, np.dtype(target.char.lower()) if target.kind == "c" else target)
        values = there.values(fills.wide)
        if is_inexact(there.dtype) and not is_inexact(draw.dtype):
            values = narrow(draw.values(fills.wide), there.dtype)
        low, high = (each.astype(np.float64) for each in (values, step(values, 1)))
        halfway = np.where(draw.rng.random(draw.shape) < 0.75, low / 2 + high / 2, low)
        return _nudged(draw, halfway if is_inexact(draw.dtype) else np.clip(halfway, *fills.limits(draw.dtype)))

    return fills.named("halfway", fill)


def signs(draw: Draw) -> Any:
    """As a cotangent it rounds nothing, so extreme inputs alone decide what overflows."""
    return draw.signs()
