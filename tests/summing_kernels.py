"""Kernels for the ops that sum, written apart from the references. Each subclass is another correct algorithm."""

import math

import numpy as np

from opconform import Place, all_ops
from opconform.harness.call import Call, as_tuple


def lanes_last(x, axis):
    """x with the reduced axes merged into the last, and the shape of the result with them kept."""
    axes = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    length = math.prod(x.shape[each] for each in axes)
    kept = [1 if each in axes else n for each, n in enumerate(x.shape)]
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], length), kept


def reducing(of_rows):
    def kernel(self, x, *, axis, keepdims, **attrs):
        rows, kept = lanes_last(x, axis)
        result = np.asarray(of_rows(self, rows, **attrs))
        return result.reshape(kept) if keepdims else result

    return kernel


def in_blocks(rows, width, padding=0):
    count = max(-(-rows.shape[-1] // width), 1)
    padded = np.full((*rows.shape[:-1], count * width), padding, rows.dtype)
    padded[..., : rows.shape[-1]] = rows
    return padded.reshape(*rows.shape[:-1], count, width)


class Serial:
    """Left to right, two passes, in the accumulator."""

    def working(self, dtype):
        return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind in "fV" else dtype

    def scan(self, ufunc, rows):
        return ufunc.accumulate(rows, axis=-1, dtype=rows.dtype)

    def fold(self, ufunc, rows):
        if not rows.shape[-1]:
            return np.full(rows.shape[:-1], ufunc.identity, rows.dtype)
        return Serial.scan(self, ufunc, rows)[..., -1]

    def total(self, rows):
        return self.fold(np.add, rows)

    def average(self, rows):
        return self.total(rows) / rows.dtype.type(rows.shape[-1])

    def moments(self, rows):
        """The mean, and the sum of squared deviations."""
        mean = self.average(rows)
        return mean, self.total(np.square(rows - mean[..., None]))

    def largest(self, rows):
        return rows.max(-1, initial=-np.inf)

    def exponentials(self, rows):
        """The shift, and the sum of the shifted exponentials."""
        shift = np.where(np.isfinite(top := self.largest(rows)), top, 0).astype(rows.dtype)
        return shift, self.total(np.exp(rows - shift[..., None]))

    def dot(self, x, y):
        return self.total(x * y)

    def constant(self, value, like):
        return like.dtype.type(value)

    def normalized(self, rows, mean, variance, epsilon):
        return (rows - mean) / np.sqrt(variance + self.constant(epsilon, rows))

    def standardized(self, rows, epsilon):
        mean, squares = self.moments(rows)
        return self.normalized(rows, mean[..., None], squares[..., None] / rows.shape[-1], epsilon)

    def cast(self, x, dtype):
        if dtype is not None:
            return x.astype(dtype).astype(self.working(dtype))
        return x.astype({"b": np.int64, "i": np.int64, "u": np.uint64}.get(x.dtype.kind, x.dtype))

    sum = reducing(lambda self, rows, dtype: self.total(self.cast(rows, dtype)))
    prod = reducing(lambda self, rows, dtype: self.fold(np.multiply, self.cast(rows, dtype)))
    mean = reducing(lambda self, rows: self.average(rows))
    max = reducing(lambda self, rows: self.largest(rows) if rows.dtype.kind == "f" else rows.max(-1))
    argmax = reducing(lambda self, rows: rows.argmax(-1))
    any = reducing(lambda self, rows: rows.any(-1))

    @reducing
    def var(self, rows, correction):
        return self.moments(rows)[1] / self.constant(max(rows.shape[-1] - correction, 0), rows)

    def std(self, x, **attrs):
        return np.sqrt(self.var(x, **attrs))

    @reducing
    def logsumexp(self, rows):
        shift, total = self.exponentials(rows)
        return shift + np.log(total)

    @reducing
    def vector_norm(self, rows, ord):
        if ord == 0:
            return (rows != 0).sum(-1)
        if math.isinf(ord):
            return np.abs(rows).max(-1) if ord > 0 else np.abs(rows).min(-1)
        total = self.total(np.abs(rows) ** self.constant(ord, rows))
        return np.sqrt(total) if ord == 2 else total ** self.constant(1 / ord, rows)

    def squared_l2_norm(self, x):
        return self.dot(x.ravel(), x.ravel())

    def add_n(self, arrays):
        return self.total(np.stack(arrays, -1))

    def cumulative(self, ufunc, x, axis, dtype, include_initial):
        rows = self.scan(ufunc, np.moveaxis(self.cast(x, dtype), axis or 0, -1))
        first = np.full((*rows.shape[:-1], int(include_initial)), ufunc.identity, rows.dtype)
        return np.moveaxis(np.concatenate([first, rows], -1), -1, axis or 0)

    def cumulative_sum(self, x, **attrs):
        return self.cumulative(np.add, x, **attrs)

    def cumulative_prod(self, x, **attrs):
        return self.cumulative(np.multiply, x, **attrs)

    def softmax(self, x, *, axis):
        shift, total = (np.expand_dims(each, axis) for each in self.exponentials(np.moveaxis(x, axis, -1)))
        return np.exp(x - shift) * (1 / total)

    def log_softmax(self, x, *, axis):
        shift, total = (np.expand_dims(each, axis) for each in self.exponentials(np.moveaxis(x, axis, -1)))
        return x - shift - np.log(total)

    def affine(self, x, weight, bias, shape):
        x = x if weight is None else x * weight.reshape(shape)
        return x if bias is None else x + bias.reshape(shape)

    def layer_norm(self, x, weight, bias, *, axis, epsilon):
        rows, _ = lanes_last(x, tuple(range(axis % x.ndim, x.ndim)))
        return self.affine(self.standardized(rows, epsilon), weight, bias, -1).reshape(x.shape)

    def rms_norm(self, x, weight, *, axis, epsilon):
        rows, _ = lanes_last(x, tuple(range(axis % x.ndim, x.ndim)))
        scaled = self.normalized(rows, 0, self.average(rows * rows)[..., None], epsilon)
        return self.affine(scaled, weight, None, -1).reshape(x.shape)

    def group_norm(self, x, weight, bias, *, groups, epsilon, layout):
        channel = 1 if layout == "NCHW" else -1
        x = np.moveaxis(x, channel, 1)
        rows = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
        y = self.affine(self.standardized(rows, epsilon).reshape(x.shape), weight, bias, [-1] + [1] * (x.ndim - 2))
        return np.moveaxis(y, 1, channel)

    def batch_norm(self, x, mean, variance, weight, bias, *, training, epsilon, layout):
        channel = 1 if layout == "NCHW" else -1
        x = np.moveaxis(x, channel, 0)
        rows = x.reshape(len(x), -1)
        if training:
            rows = self.standardized(rows, epsilon)
        else:
            rows = self.normalized(rows, mean[:, None], variance[:, None], epsilon)
        return np.moveaxis(self.affine(rows, weight, bias, (-1, 1)).reshape(x.shape), 0, channel)

    def matmul(self, x, y):
        if y.ndim == 1:
            return self.dot(x, y)
        return self.dot(x[..., None, :], y.mT[..., None, :, :]) if x.ndim > 1 else self.dot(x, y.mT)

    def vecdot(self, x, y, *, axis):
        return self.dot(np.moveaxis(x, axis, -1).conj(), np.moveaxis(y, axis, -1))

    def hidden(self, scores, kept):
        return np.where(kept, scores, -np.inf)

    def attention(self, query, key, value, mask, *, causal, scale):
        scores = self.matmul(query, key.mT) * self.constant(query.shape[-1] ** -0.5 if scale is None else scale, query)
        if mask is not None:
            scores = self.hidden(scores, mask) if mask.dtype == bool else scores + mask
        if causal:
            scores = self.hidden(scores, np.tri(*scores.shape[-2:], dtype=bool))
        return self.matmul(self.softmax(scores, axis=-1), value)

    def softmax_cross_entropy(self, logits, labels, *, axis, ignore_index):
        losses = -np.moveaxis(self.log_softmax(logits, axis=axis), axis, -1)
        if labels.dtype.kind == "f":
            return self.dot(losses, np.moveaxis(labels, axis, -1))
        counted = labels != ignore_index
        return np.where(counted, np.take_along_axis(losses, np.where(counted, labels, 0)[..., None], -1)[..., 0], 0)

    def sigmoid_cross_entropy(self, logits, labels):
        return np.maximum(logits, 0) - logits * labels + np.log1p(np.exp(-np.abs(logits)))

    def huber_loss(self, x, y, *, delta):
        gap, delta = np.abs(x - y), self.constant(delta, x)
        return np.where(gap < delta, gap * gap / 2, delta * gap - delta * delta / 2)

    def sgd(self, param, grad, *, learning_rate):
        return param - self.constant(learning_rate, param) * grad

    def momentum(self, param, grad, velocity, *, learning_rate, mu, nesterov):
        velocity = self.constant(mu, param) * velocity + grad
        return self.sgd(param, grad + mu * velocity if nesterov else velocity, learning_rate=learning_rate), velocity

    def adam(self, param, grad, moment1, moment2, *, step, **attrs):
        rate, beta1, beta2, epsilon = (self.constant(value, param) for value in attrs.values())
        moment1, moment2 = beta1 * moment1 + (1 - beta1) * grad, beta2 * moment2 + (1 - beta2) * (grad * grad)
        root = np.sqrt(1 - beta2**step)
        update = rate * root / (1 - beta1**step) * (moment1 / (np.sqrt(moment2) + epsilon * root))
        return param - update, moment1, moment2

    def adamw(self, param, *state, weight_decay, **attrs):
        return self.adam(param * (1 - self.constant(attrs["learning_rate"], param) * weight_decay), *state, **attrs)

    def place(self):
        def kernel(op):
            def run(*args, **kwargs):
                call = Call.received(op, args, kwargs)
                specs, dtype = call.specs(), self.working(call.dtype())
                working = call.map(
                    lambda name, x: x.astype(dtype if name in op.data_operands else self.working(x.dtype))
                )
                outputs = zip(as_tuple(working.apply(getattr(self, op.name))), as_tuple(specs), strict=True)
                return tuple(np.array(output).astype(spec.dtype) for output, spec in outputs)

            return run

        return Place({name: kernel(op) for name, op in all_ops().items() if hasattr(self, name)})


class Reversed(Serial):
    """Right to left; means of terms that are divided first; a normalization folded into one multiply-add."""

    def fold(self, ufunc, rows):
        return super().fold(ufunc, rows[..., ::-1])

    def average(self, rows):
        return self.total(rows * (1 / rows.dtype.type(rows.shape[-1]))) if rows.shape[-1] else super().average(rows)

    def normalized(self, rows, mean, variance, epsilon):
        scale = 1 / np.sqrt(variance + self.constant(epsilon, rows))
        return rows * scale - mean * scale


class Parallel(Serial):
    """Sixteen lanes for a total, and doubling strides for a scan."""

    def fold(self, ufunc, rows):
        return super().fold(ufunc, super().fold(ufunc, in_blocks(rows, 16, ufunc.identity).mT))

    def scan(self, ufunc, rows):
        for bits in range(rows.shape[-1].bit_length()):
            rows = np.concatenate([rows[..., : 2**bits], ufunc(rows[..., : -(2**bits)], rows[..., 2**bits :])], -1)
        return rows


class OnePass(Serial):
    """Split sums, Welford's variance with Chan's merges, and the online softmax."""

    def fold(self, ufunc, rows):
        return super().fold(ufunc, super().fold(ufunc, in_blocks(rows, 100, ufunc.identity)))

    def parts(self, rows):
        """One element at a time for a short row, and a block at a time for a long one."""
        return np.array_split(rows, min(rows.shape[-1], 40), axis=-1) if rows.shape[-1] else [rows]

    def moments(self, rows):
        first, *rest = self.parts(rows)
        (mean, squares), count = super().moments(first), first.shape[-1]
        for part in rest:
            (part_mean, part_squares), added = super().moments(part), part.shape[-1]
            gap, count = part_mean - mean, count + added
            mean = mean + gap * added / count
            squares = squares + part_squares + gap * (part_mean - mean) * added
        return mean, squares

    def exponentials(self, rows):
        top = np.full(rows.shape[:-1], -np.inf, rows.dtype)
        shift, total = np.zeros_like(top), np.zeros_like(top)
        for part in self.parts(rows):
            top, before = np.maximum(top, self.largest(part)), np.where(top == -np.inf, top, shift)
            shift = np.where(np.isfinite(top), top, 0)
            rescaled = np.where(np.isfinite(total), total * np.exp(before - shift), total)
            total = rescaled + self.total(np.exp(part - shift[..., None]))
            total = np.where(top == np.inf, top, total)
        return shift, total


class Wider(Serial):
    def working(self, dtype):
        return np.promote_types(super().working(dtype), np.float64) if dtype.kind in "fVc" else dtype


CORRECT = [Serial, Reversed, Parallel, OnePass, Wider]
