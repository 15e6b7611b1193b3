"""Scaled dot-product attention, as a fused softmax between library products, and rotary position embedding."""

from math import inf
from operator import mul, neg
from typing import Any

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.statistics import exponentials
from opconform.device_kernels.formulas.trace import INDEX, Value, where
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.manipulation import converted, same
from opconform.device_kernels.ops.normalization import softmax_slope
from opconform.device_kernels.rows import Row
from opconform.harness.dtypes import accumulator, bool_, int64


def _masked_softmax(row: Row, score: Value, *masks: Value) -> Value:
    """A mask keeps where it is true, or is the position of the last key that is kept, or is added."""
    for mask in masks:
        keeps = row.index <= mask if mask.dtype == int64 else mask
        score = where(keeps, score, -inf) if keeps.dtype == bool_ else score + mask
    return exponentials(row, score).weight


def _scaled_slope(row: Row, weight: Value, g: Value, scale: Value) -> Value:
    return softmax_slope(row, weight, g) * scale


def _factor(query: Buffer, scale: float | None) -> float:
    return float(max(query.shape[-1], 1) ** -0.5 if scale is None else scale)


def _widened(engine: Engine, *arrays: Buffer) -> list[Buffer]:
    return [converted(engine, x, accumulator(x.dtype)) for x in arrays]


def _weights(engine: Engine, query: Buffer, key: Buffer, mask: Buffer | None, causal: bool, scale: float) -> Buffer:
    """`key` is already wide."""
    masks = [] if mask is None else [mask]
    if causal:
        masks.append(engine.empty((query.shape[-2], 1), int64))
        engine.map(same, int64, INDEX, out=masks[-1])
    scores = engine.matmul(engine.map(mul, key.dtype, query, scale), key.swapaxes(-1, -2))
    return engine.reduce(_masked_softmax, key.dtype, scores, *masks, axis=-1)


@kernel("attention", library="blas")
def attention(
    engine: Engine, query: Buffer, key: Buffer, value: Buffer, mask: Buffer | None, *, causal: bool, scale: float | None
) -> Buffer:
    key, value = _widened(engine, key, value)
    weights = _weights(engine, query, key, mask, causal, _factor(query, scale))
    return converted(engine, engine.matmul(weights, value), query.dtype)


@gradient("attention")
def attention_gradient(engine: Engine, g: Buffer, *operands: Buffer, causal: bool, scale: float | None) -> Any:
    (g, query, key, value), mask = _widened(engine, g, *operands[:3]), operands[3]
    weights = _weights(engine, query, key, mask, causal, factor := _factor(query, scale))
    slopes = engine.reduce(_scaled_slope, g.dtype, weights, engine.matmul(g, value.swapaxes(-1, -2)), factor, axis=-1)
    pairs = (slopes, key), (slopes.swapaxes(-1, -2), query), (weights.swapaxes(-1, -2), g)
    return tuple(converted(engine, engine.matmul(*pair), operands[0].dtype) for pair in pairs)


def _rotated(first: Value, second: Value, cos: Value, sin: Value) -> tuple[Value, Value]:
    return first * cos - second * sin, second * cos + first * sin


def _pairs(x: Buffer, interleaved: bool) -> tuple[Buffer, Buffer]:
    half = x.shape[-1] // 2
    return (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])


@kernel("rope")
def rope(engine: Engine, x: Buffer, cos: Buffer, sin: Buffer, *, interleaved: bool) -> Buffer:
    out = engine.empty(x.shape, x.dtype)
    engine.map(_rotated, (x.dtype, x.dtype), *_pairs(x, interleaved), cos, sin, out=_pairs(out, interleaved))
    return out


@gradient("rope")
def rope_gradient(engine: Engine, g: Buffer, x: Buffer, cos: Buffer, sin: Buffer, *, interleaved: bool) -> Buffer:
    return rope(engine, g, cos, engine.map(neg, sin.dtype, sin), interleaved=interleaved)
