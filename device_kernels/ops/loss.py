"""Losses, unreduced."""

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.exponential import exp, log, log1p
from opconform.device_kernels.formulas.floats import clamp
from opconform.device_kernels.formulas.statistics import exponentials
from opconform.device_kernels.formulas.trace import Value, where
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.reduction import per_row
from opconform.device_kernels.rows import Row
from opconform.harness.dtypes import bool_, int64, is_inexact


def _is_counted(label: Value, ignored: Value) -> Value:
    wide = label.astype(int64)
    return (wide != ignored) | (wide < 0) if label.dtype.kind == "u" else wide != ignored


def _has_stray_label(row: Row, label: Value, classes: Value, ignored: Value) -> Value:
    wide = label.astype(int64)
    return row.max(_is_counted(label, ignored) & ((wide < 0) | (wide >= classes)))


def _checked(engine: Engine, labels: Buffer, logits: Buffer, axis: int, ignore_index: int) -> Buffer:
    classes = logits.shape[axis]
    if engine.item(engine.reduce(_has_stray_label, bool_, labels, classes, ignore_index, axis=None)):
        host = engine.download(labels)
        stray = host[(host != ignore_index) & ((host < 0) | (host >= classes))]
        raise IndexError(f"labels holds {stray[0]}, which is out of range for {classes} classes")
    return per_row(labels, logits, axis)


def _class_loss(row: Row, x: Value, label: Value, ignored: Value) -> Value:
    found, picked = exponentials(row, x), row.sum(where(row.index == label.astype(int64), x, 0))
    return where(row.max(_is_counted(label, ignored)), log(found.total) - (picked - found.shift), 0)


def _class_slope(row: Row, x: Value, label: Value, g: Value, ignored: Value) -> Value:
    weight = exponentials(row, x).weight
    return where(_is_counted(label, ignored), g * where(row.index == label.astype(int64), weight - 1, weight), 0)


def _soft_loss(row: Row, x: Value, label: Value) -> Value:
    return row.sum(label * -exponentials(row, x).log_weight)


def _soft_slope(row: Row, x: Value, label: Value, g: Value) -> Value:
    return exponentials(row, x).weight * row.sum(g * label) - g * label


@kernel("softmax_cross_entropy")
def softmax_cross_entropy(engine: Engine, logits: Buffer, labels: Buffer, *, axis: int, ignore_index: int) -> Buffer:
    if is_inexact(labels.dtype):
        return engine.reduce(_soft_loss, logits.dtype, logits, labels, axis=axis)
    labels = _checked(engine, labels, logits, axis, ignore_index)
    return engine.reduce(_class_loss, logits.dtype, logits, labels, ignore_index, axis=axis)


@gradient("softmax_cross_entropy")
def softmax_cross_entropy_gradient(
    engine: Engine, g: Buffer, logits: Buffer, labels: Buffer, *, axis: int, ignore_index: int
) -> Buffer:
    g = per_row(g, logits, axis)
    if is_inexact(labels.dtype):
        return engine.reduce(_soft_slope, logits.dtype, logits, labels, g, axis=axis)
    labels = _checked(engine, labels, logits, axis, ignore_index)
    return engine.reduce(_class_slope, logits.dtype, logits, labels, g, ignore_index, axis=axis)


def _binary_loss(x: Value, label: Value) -> Value:
    return where(x > 0, 1 - label, -label) * x + log1p(exp(-abs(x)))


def _binary_slope(g: Value, x: Value, label: Value) -> Value:
    """The smaller of sigmoid(x) and its complement is the one that keeps its digits."""
    small = exp(-abs(x))
    lesser = small / (1 + small)
    return g * where(x > 0, (1 - label) - lesser, lesser - label)


@kernel("sigmoid_cross_entropy")
def sigmoid_cross_entropy(engine: Engine, logits: Buffer, labels: Buffer) -> Buffer:
    return engine.mapper(_binary_loss)(logits, labels)


@gradient("sigmoid_cross_entropy")
def sigmoid_cross_entropy_gradient(engine: Engine, g: Buffer, logits: Buffer, labels: Buffer) -> Buffer:
    return engine.mapper(_binary_slope)(g, logits, labels)


def _huber(x: Value, y: Value, delta: Value) -> Value:
    gap = abs(x - y)
    return where(gap <= delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))


def _huber_slopes(g: Value, x: Value, y: Value, delta: Value) -> tuple[Value, Value]:
    slope = g * clamp(x - y, -delta, delta)
    return slope, -slope


@kernel("huber_loss")
def huber_loss(engine: Engine, x: Buffer, y: Buffer, *, delta: float) -> Buffer:
    return engine.mapper(_huber)(x, y, float(delta))


@gradient("huber_loss")
def huber_loss_gradient(engine: Engine, g: Buffer, x: Buffer, y: Buffer, *, delta: float) -> Buffer:
    return engine.mapper(_huber_slopes)(g, x, y, float(delta))
