"""Scaled dot-product attention and rotary position embedding, on [batch, heads, length, depth]."""

from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import FLOAT, Array, bool_, float_format
from opconform.harness.estimate import algorithms, analyse
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import Spec, broadcast_shapes
from opconform.harness.signature import AnyArray
from opconform.reference_kernels.exponentials import indeterminate, softmax_weights
from opconform.reference_kernels.lanes import lane_any, lane_sum, one_shape

_HEAD = (-2, -1)


def _check_rank(**operands: Spec) -> None:
    for name, each in operands.items():
        if each.ndim != 4:
            raise ValueError(f"{name} has shape {list(each.shape)}; it must be [batch, heads, length, depth]")


def _infer_attention(query: Spec, key: Spec, value: Spec, mask: Spec | None, **_: Any) -> Spec:
    _check_rank(query=query, key=key, value=value)
    if key.shape != (*query.shape[:2], key.shape[2], query.shape[3]):
        raise ValueError(f"key has shape {list(key.shape)} and query {list(query.shape)}; only the length may differ")
    if value.shape[:3] != key.shape[:3]:
        raise ValueError(f"value has shape {list(value.shape)} and key {list(key.shape)}; only the depth may differ")
    scores = (*query.shape[:3], key.shape[2])
    if mask is not None:
        if mask.dtype not in (bool_, query.dtype):
            raise TypeError(f"mask is {mask.dtype}; it must be bool or {query.dtype}")
        if broadcast_shapes(mask.shape, scores) != scores:
            raise ValueError(f"mask has shape {list(mask.shape)}, which does not broadcast to {list(scores)}")
    return Spec((*query.shape[:3], value.shape[3]), query.dtype)


def _scale(query: Any, scale: float | None) -> Any:
    return 1 / np.sqrt(query.dtype.type(max(query.shape[-1], 1))) if scale is None else query.dtype.type(scale)


def _scores(query: Any, key: Any, mask: Any, causal: bool, scale: float | None) -> Any:
    """The scale is split between the factors: of the places where it may go, that rounds the most."""
    factor = _scale(query, scale)
    root = np.sqrt(np.abs(factor))
    scores = (query * np.copysign(root, factor)) @ np.matrix_transpose(key * root)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool_ else scores + mask
    return np.where(np.tri(*scores.shape[-2:], dtype=bool_), scores, -np.inf) if causal else scores


def _attention_rule(trial: Trial, query: Array, key: Array, value: Array, mask: Any, **attrs: Any) -> Allowed:
    """It depends on the algorithm whether a masked NaN reaches a row, and what any infinity does."""
    allowed = analyse(trial)
    unusual = (lambda x: ~np.isfinite(x)) if attrs["causal"] or mask is not None else np.isinf
    free = lane_any(np.isinf(query), -1) | lane_any(unusual(key), _HEAD) | lane_any(unusual(value), _HEAD)
    # A kernel may scale the scores, and divide by the total weight, only after it has summed.
    keys = np.max(np.abs(key), axis=_HEAD, keepdims=True, initial=0)
    scores = lane_sum(np.abs(query), -1) * keys * max(abs(_scale(query, attrs["scale"])), 1)
    free = free | (2 * np.fmax(scores, lane_sum(np.abs(value), -2)) > float_format(trial.accumulator).max)
    if mask is not None or not key.shape[-2]:
        free = free | indeterminate(
            _scores(np.zeros_like(query[..., :1]), np.zeros_like(key[..., :1]), mask, **attrs), -1
        )
    return replace(allowed, free=free)


def _attention_gradient(g: Array, query: Array, key: Array, value: Array, mask: Any, **attrs: Any) -> tuple[Any, ...]:
    weights = softmax_weights(_scores(query, key, mask, **attrs), -1, True)
    # The weighted mean of g @ value.T, from the output as a fused kernel has it; summing the weights rounds less.
    centre = lane_sum(g * (weights @ value), -1)
    slopes = weights * (g @ np.matrix_transpose(value) - centre) * _scale(query, attrs["scale"])
    return slopes @ key, np.matrix_transpose(slopes) @ query, np.matrix_transpose(weights) @ g


def _attention_gradient_rule(trial: Trial, *operands: Any, **attrs: Any) -> list[Allowed]:
    """A head is free if a product of a cotangent, a value and a query or key may overflow the accumulator."""
    g, query, key, value = (np.max(np.abs(x), axis=_HEAD, keepdims=True, initial=1) for x in operands[:4])
    terms = 2 * operands[3].shape[-1] * operands[1].shape[-2]
    free = terms * g * value * np.maximum(query, key) > float_format(trial.accumulator).max
    return [replace(each, free=free) for each in algorithms()(trial)]


@op(
    FLOAT,
    _attention_rule,
    infer=_infer_attention,
    gradient=Gradient(_attention_gradient, _attention_gradient_rule, ("query", "key", "value")),
)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: AnyArray | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Any:
    """softmax(query @ key.T * scale + mask) @ value. A bool mask keeps where True; `causal` is aligned top left."""
    return softmax_weights(_scores(query, key, mask, causal, scale), -1, True) @ value


def _rope_gradient(g: Array, x: Array, cos: Array, sin: Array, *, interleaved: bool) -> Any:
    return rope(g, cos, -sin, interleaved=interleaved)


def _infer_rope(x: Spec, cos: Spec, sin: Spec, *, interleaved: bool) -> Spec:
    _check_rank(x=x)
    if x.shape[3] % 2:
        raise ValueError(f"x has shape {list(x.shape)}; its depth must be even")
    if one_shape(cos=cos, sin=sin).shape != (wanted := (x.shape[2], x.shape[3] // 2)):
        raise ValueError(f"cos and sin have shape {list(cos.shape)}; they must have shape {list(wanted)}")
    return x


@op(
    FLOAT,
    algorithms(may_overflow=True),
    infer=_infer_rope,
    gradient=Gradient(_rope_gradient, operands=("x",)),
)
def rope(x: Array, cos: Array, sin: Array, *, interleaved: bool = False) -> Any:
    """Rotate pairs of features: neighbours if `interleaved`, else one from each half."""
    half = x.shape[-1] // 2
    first, second = (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])
    rotated = [first * cos - second * sin, second * cos + first * sin]
    return np.reshape(np.stack(rotated, axis=-1 if interleaved else -2), x.shape)
