"""Losses, unreduced."""

from typing import Any

import numpy as np

from opconform.harness.bounds import amended
from opconform.harness.dtypes import FLOAT, Array, is_inexact, kind
from opconform.harness.estimate import algorithms
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import Spec, normalize_axis
from opconform.harness.signature import AnyArray
from opconform.reference_kernels.exponentials import indeterminate, log_weights, softmax_weights
from opconform.reference_kernels.lanes import lane_any, lane_sum, one_shape, per_lane, reduced_shape


def _infer_cross_entropy(logits: Spec, labels: Spec, *, axis: int, ignore_index: int) -> Spec:
    shape = reduced_shape(logits.shape, normalize_axis(axis, logits.ndim), keepdims=False)
    if kind(labels.dtype) == "integer":
        if labels.shape != shape:
            raise ValueError(f"labels has shape {list(labels.shape)}; class indices must have shape {list(shape)}")
    elif labels.dtype == logits.dtype:
        one_shape(logits=logits, labels=labels)
    else:
        raise TypeError(f"labels is {labels.dtype}; it must be of integer dtype, or {logits.dtype} as logits is")
    return Spec(shape, logits.dtype)


def _chosen(logits: Any, labels: Array, axis: int, ignore_index: int) -> Any:
    """A mask of each lane's class, which is empty for an ignored lane."""
    classes, counted = logits.shape[axis], labels != ignore_index
    if np.any(wrong := counted & ((labels < 0) | (labels >= classes))):
        raise IndexError(f"softmax_cross_entropy: labels holds {labels[wrong][0]}, out of range for {classes} classes")
    return np.moveaxis((labels[..., None] == np.arange(classes)) & np.asarray(counted)[..., None], -1, axis)


def _undefined(logits: Array, labels: Array, axis: int, ignore_index: int) -> Any:
    """Where a zero weight meets a logarithm that is not finite, or the softmax itself is indeterminate."""
    if is_inexact(labels.dtype):
        unweighted = lane_any(np.isinf(logits) & (labels == 0), axis)
    else:
        unweighted = lane_any(~np.isfinite(logits), axis) & per_lane(labels == ignore_index, logits, axis)
    return unweighted | indeterminate(logits, axis)


def _cross_entropy_gradient(weights_of: Any) -> Any:
    def gradient(g: Array, logits: Array, labels: Array, *, axis: int, ignore_index: int) -> Any:
        g, weights = per_lane(g, logits, axis), weights_of(logits, axis)
        if is_inexact(labels.dtype):
            return weights * lane_sum(g * labels, axis) - g * labels
        chosen = _chosen(logits, labels, axis, ignore_index)
        return np.where(lane_any(chosen, axis), g * weights - np.where(chosen, g, 0), 0)

    return gradient


_CROSS_ENTROPY_GRADIENTS = [
    _cross_entropy_gradient(softmax_weights),
    _cross_entropy_gradient(lambda logits, axis: np.exp(log_weights(logits, axis))),
]


@op(
    FLOAT,
    amended(algorithms(), free=lambda logits, labels, **at: np.squeeze(_undefined(logits, labels, **at), at["axis"])),
    infer=_infer_cross_entropy,
    gradient=Gradient(
        _CROSS_ENTROPY_GRADIENTS[0],
        amended(algorithms(*_CROSS_ENTROPY_GRADIENTS), free=lambda g, *args, **attrs: _undefined(*args, **attrs)),
        ("logits",),
    ),
)
def softmax_cross_entropy(logits: Array, labels: AnyArray, *, axis: int = -1, ignore_index: int = -100) -> Any:
    """Labels are class indices, or a weight for each class."""
    losses = -log_weights(logits, axis)
    if is_inexact(labels.dtype):
        return np.sum(labels * losses, axis=axis)
    chosen = _chosen(logits, labels, axis, ignore_index)
    if not logits.shape[axis]:
        return np.zeros(labels.shape, logits.dtype)
    picked = np.take_along_axis(losses, np.argmax(chosen, axis, keepdims=True), axis)
    return np.where(labels == ignore_index, 0, np.squeeze(picked, axis))


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _from_the_larger_side(logits: Array, labels: Array) -> Any:
    product = np.where(labels == 1, logits, logits * labels)  # which rounds nothing for a label of 1
    return np.maximum(logits, 0) - product + np.log1p(np.exp(-np.abs(logits)))


def _sigmoid_gradient(g: Array, logits: Array, labels: Array) -> Any:
    small = np.exp(-np.abs(logits))
    return g * (np.where(logits < 0, small, 1) / (1 + small) - labels)


def _sigmoid_gradient_from_one(g: Array, logits: Array, labels: Array) -> Any:
    return g * (1 - labels) - g / (1 + np.exp(logits))


@op(
    FLOAT,
    amended(
        algorithms(_from_the_larger_side, lambda logits, labels: (1 - labels) * logits + _softplus(-logits)),
        free=lambda logits, labels: np.isinf(logits) | np.isinf(labels),
    ),
    infer=lambda logits, labels: one_shape(logits=logits, labels=labels),
    gradient=Gradient(_sigmoid_gradient, algorithms(_sigmoid_gradient, _sigmoid_gradient_from_one), ("logits",)),
)
def sigmoid_cross_entropy(logits: Array, labels: Array) -> Any:
    return labels * _softplus(-logits) + (1 - labels) * _softplus(logits)


def _infer_huber(x: Spec, y: Spec, *, delta: float) -> Spec:
    if not delta > 0:
        raise ValueError(f"delta={delta} must be positive")
    return one_shape(x=x, y=y)


def _huber_gradient(g: Array, x: Array, y: Array, *, delta: float) -> tuple[Any, Any]:
    slope = g * np.clip(x - y, -delta, delta)
    return slope, -slope


def _huber_by_cases(x: Array, y: Array, *, delta: float) -> Any:
    return huber_loss(x, y, delta=delta)


def _huber_by_parts(x: Array, y: Array, *, delta: float) -> Any:
    gap = np.abs(x - y)
    inner = np.minimum(gap, delta)
    return 0.5 * inner * inner + delta * (gap - inner)


@op(
    FLOAT,
    algorithms(_huber_by_cases, _huber_by_parts, may_overflow=True),
    infer=_infer_huber,
    gradient=Gradient(_huber_gradient),
)
def huber_loss(x: Array, y: Array, *, delta: float = 1.0) -> Any:
    gap = np.abs(x - y)
    return np.where(gap <= delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))
