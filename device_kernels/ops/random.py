"""Random ops. Each element is a hash of the seed and its position, so threads, strides and devices all agree."""

from functools import cache, lru_cache
from math import inf, prod, tau
from typing import TypeVar

import numpy as np

from opconform.device_kernels.engine import Buffer, Engine, Formula
from opconform.device_kernels.formulas.exponential import log
from opconform.device_kernels.formulas.trace import INDEX, Value, fma, sqrt, where
from opconform.device_kernels.formulas.trigonometric import sincos
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.creation import scalar
from opconform.device_kernels.ops.manipulation import Ints, as_tuple, copy
from opconform.device_kernels.plan import MAX_PLANS
from opconform.harness.dtypes import DType, accumulator, float32, float64

Word = TypeVar("Word", int, Value)
_UINT64 = np.dtype(np.uint64)
_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def _mix(word: Word) -> Word:
    """The output function of SplitMix64 (Steele, Lea and Flood)."""
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _MASK
    return word ^ word >> 31


@lru_cache(MAX_PLANS)
def _key(seed: int) -> int:
    """Where a seed starts in the one sequence; mixed, so that neighbouring seeds start far apart."""
    return _mix(seed + _GOLDEN & _MASK)


def _draw(counter: Value, key: Value) -> Value:
    return _mix(counter.astype(_UINT64) * _GOLDEN + key)


def _fraction(word: Value, bits: int, dtype: DType) -> Value:
    """The top bits, as a number in [0, 1]."""
    return (word >> 64 - bits).bits.astype(dtype) * 2.0**-bits


@cache
def _uniform(dtype: DType) -> Formula:
    def formula(index: Value, key: Value, low: Value, high: Value, least: Value, greatest: Value) -> Value:
        share = _fraction(_draw(index, key), 53, float64)
        value = fma(share, high, (1 - share) * low).astype(dtype)  # high - low may overflow
        return where(value < least, least, where(value > greatest, greatest, value))

    return formula


@lru_cache(MAX_PLANS)
def _representable(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """The first and the last value of a dtype in [low, high), so that rounding cannot leave the interval."""
    least, greatest = scalar(low, dtype), scalar(high, dtype)
    if float(least) < low:
        least = np.nextafter(least, scalar(inf, dtype))
    if float(greatest) >= high:
        greatest = np.nextafter(greatest, scalar(-inf, dtype))
    return float(least), max(float(least), float(greatest))


@kernel("uniform")
def uniform(engine: Engine, shape: Ints, *, low: float, high: float, seed: int, dtype: DType | None) -> Buffer:
    out = engine.empty(as_tuple(shape), dtype or float32)
    limits = float(low), float(high), *_representable(low, high, out.dtype)
    return engine.map(_uniform(accumulator(out.dtype)), out.dtype, INDEX, _key(seed), *limits, out=out)


@cache
def _normal_pair(dtype: DType) -> Formula:
    def formula(index: Value, key: Value, mean: Value, std: Value) -> tuple[Value, ...]:
        """Box and Muller's. For float32, one word is enough for the radius and the angle."""
        if dtype == float32:
            word = _draw(index, key)
            share, turn = _fraction(word, 40, dtype) + 2.0**-41, _fraction(word << 40, 24, dtype)
        else:
            share, turn = (_fraction(_draw(2 * index + half, key), 53, dtype) for half in (0, 1))
            share += 2.0**-54
        radius = sqrt(-2 * log(share))
        return tuple(fma(radius * part, std, mean) for part in sincos(tau * turn))

    return formula


@kernel("normal")
def normal(engine: Engine, shape: Ints, *, mean: float, std: float, seed: int, dtype: DType | None) -> Buffer:
    size, dtype = prod(as_tuple(shape)), dtype or float32
    halves = engine.empty((2, (size + 1) // 2), dtype)
    formula, out = _normal_pair(accumulator(dtype)), (halves[0], halves[1])
    engine.map(formula, (dtype, dtype), INDEX, _key(seed), float(mean), float(std), out=out)
    return halves.reshape(-1)[:size].reshape(shape)


def _dropout(x: Value, index: Value, key: Value, threshold: Value, kept: Value) -> Value:
    return where(_draw(index, key) >> 2 < threshold, 0, x / kept)


@kernel("dropout")
def dropout(engine: Engine, x: Buffer, *, p: float, training: bool, seed: int) -> Buffer:
    if not training:
        return copy(engine, x)
    return engine.map(_dropout, x.dtype, x, INDEX, _key(seed), int(p * 2**62), 1.0 - p)


@gradient("dropout")
def dropout_gradient(engine: Engine, g: Buffer, x: Buffer, *, p: float, training: bool, seed: int) -> Buffer:
    return dropout(engine, g, p=p, training=training, seed=seed)
