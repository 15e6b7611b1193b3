"""Scaled dot-product attention, as a fused softmax between library products, and rotary position embedding."""

from collections.abc import Callable, Sequence
from itertools import product
from math import inf
from operator import mul, neg
from typing import Any

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.arithmetic import identity
from opconform.device_kernels.formulas.statistics import exponentials
from opconform.device_kernels.formulas.trace import INDEX, Value, where
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.manipulation import converted
from opconform.device_kernels.ops.normalization import softmax_slope
from opconform.device_kernels.rows import Row
from opconform.harness.dtypes import accumulator, bool_, int64

_MOST_SCORES = 1 << 21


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


def _weights(engine: Engine, query: Buffer, key: Buffer, masks: list[Buffer], scale: float) -> Buffer:
    scores = engine.matmul(engine.map(mul, key.dtype, query, scale), key.swapaxes(-1, -2))
    return engine.reduce(_masked_softmax, key.dtype, scores, *masks, axis=-1)


def _masks(engine: Engine, query: Buffer, mask: Buffer | None, causal: bool) -> list[Buffer]:
    masks = [] if mask is None else [mask[(None,) * (4 - mask.ndim)]]
    if causal:
        masks.append(engine.empty((1, 1, query.shape[-2], 1), int64))
        engine.map(identity, int64, INDEX, out=masks[-1])
    return masks


def _by_blocks(
    engine: Engine, compute: Callable[..., list[Buffer]], arrays: Sequence[Buffer], masks: list[Buffer], scale: float
) -> list[Buffer]:
    """`compute` in the accumulator's dtype, for a few heads at a time, so that the scores take bounded memory."""
    (batch, heads, length, _), dtype = arrays[0].shape, arrays[0].dtype
    wide = [converted(engine, x, accumulator(dtype)) for x in arrays]
    at_once = max(_MOST_SCORES // max(length * arrays[1].shape[2], 1), 1)
    if batch * heads <= at_once:
        return [converted(engine, result, dtype) for result in compute(engine, masks, scale, *wide)]
    samples, results = max(at_once // heads, 1), list[Buffer]()
    for sample, head in product(range(0, batch, samples), range(0, heads, at_once)):
        block = slice(sample, sample + samples), slice(head, head + at_once)
        own = [m[tuple(s if n > 1 else slice(None) for s, n in zip(block, m.shape, strict=False))] for m in masks]
        found = compute(engine, own, scale, *(x[block] for x in wide))
        results = results or [engine.empty((batch, heads, *part.shape[2:]), dtype) for part in found]
        for result, part in zip(results, found, strict=True):
            engine.map(identity, dtype, part, out=result[block])
    return results


def _attend(engine: Engine, masks: list[Buffer], scale: float, query: Buffer, key: Buffer, value: Buffer) -> Any:
    return [engine.matmul(_weights(engine, query, key, masks, scale), value)]


def _slopes(
    engine: Engine, masks: list[Buffer], scale: float, query: Buffer, key: Buffer, value: Buffer, g: Buffer
) -> Any:
    weights = _weights(engine, query, key, masks, scale)
    slopes = engine.reduce(_scaled_slope, g.dtype, weights, engine.matmul(g, value.swapaxes(-1, -2)), scale, axis=-1)
    pairs = (slopes, key), (slopes.swapaxes(-1, -2), query), (weights.swapaxes(-1, -2), g)
    return [engine.matmul(*pair) for pair in pairs]


@kernel("attention", library="blas")
def attention(engine: Engine, *operands: Buffer, causal: bool, scale: float | None) -> Buffer:
    query, key, value, mask = operands
    masks = _masks(engine, query, mask, causal)
    return _by_blocks(engine, _attend, (query, key, value), masks, _factor(query, scale))[0]


@gradient("attention")
def attention_gradient(engine: Engine, g: Buffer, *operands: Buffer, causal: bool, scale: float | None) -> Any:
    query, key, value, mask = operands
    masks = _masks(engine, query, mask, causal)
    return tuple(_by_blocks(engine, _slopes, (query, key, value, g), masks, _factor(query, scale)))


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
