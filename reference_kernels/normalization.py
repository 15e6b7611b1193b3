"""Softmax, and the layers that normalize by a mean and a variance."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opconform.harness.bounds import Allowed, Trial, amended
from opconform.harness.dtypes import FLOAT, Array, Shape
from opconform.harness.estimate import algorithms, analyse
from opconform.harness.op import Function, Gradient, op
from opconform.harness.shapes import Spec, normalize_axis, sum_to_shape
from opconform.reference_kernels.exponentials import indeterminate, log_weights, softmax_weights
from opconform.reference_kernels.lanes import lane_length, lane_sum
from opconform.reference_kernels.moments import average, inverse_root, powers_may_overflow, sum_of_squares, variance
from opconform.reference_kernels.sliding import Layout


def _infer_softmax(x: Spec, *, axis: int) -> Spec:
    normalize_axis(axis, x.ndim)
    return x


def _softmax_rule(trial: Trial, x: Array, *, axis: int) -> Allowed:
    allowed = analyse(trial)
    free, length = indeterminate(x, axis), x.shape[axis]
    # Each weight is its term over the total of the terms, which two passes may compute apart.
    limit = lane_sum(allowed.slack, axis) + trial.roundoff + length * trial.underflow

    def add_up(out: Array) -> str | None:
        off = np.abs(np.sum(out, axis=axis, keepdims=True, dtype=x.dtype) - 1) > limit + trial.growth(length)
        return "the weights do not add up to 1" if length and np.any(off & ~free) else None

    highest = 1 + 2 * trial.budget("divide") * trial.roundoff
    return replace(allowed, free=free, within=(0, highest), holds=add_up)


def _softmax_gradient(g: Array, x: Array, *, axis: int) -> Any:
    weights = softmax_weights(x, axis)
    return weights * g - weights * lane_sum(weights * g, axis)


def _of_determinate_lanes(*stable: Callable[..., Any]) -> Any:
    return amended(algorithms(*stable), free=lambda *operands, axis: indeterminate(operands[-1], axis))


@op(FLOAT, _softmax_rule, infer=_infer_softmax, gradient=Gradient(_softmax_gradient, _of_determinate_lanes()))
def softmax(x: Array, *, axis: int = -1) -> Any:
    return softmax_weights(x, axis)


def _log_softmax_gradient(g: Array, x: Array, *, axis: int) -> Any:
    return g - softmax_weights(x, axis) * lane_sum(g, axis)


def _log_softmax_gradient_from_output(g: Array, x: Array, *, axis: int) -> Any:
    return g - np.exp(log_weights(x, axis)) * lane_sum(g, axis)


@op(
    FLOAT,
    amended(_of_determinate_lanes(), within=lambda x, axis: (-np.inf, 0)),
    infer=_infer_softmax,
    gradient=Gradient(
        _log_softmax_gradient, _of_determinate_lanes(_log_softmax_gradient, _log_softmax_gradient_from_output)
    ),
)
def log_softmax(x: Array, *, axis: int = -1) -> Any:
    return log_weights(x, axis)


class _Norm(NamedTuple):
    """One call of any norm, with x and the parameters reshaped so that they broadcast and a lane lies along `axes`."""

    x: Any
    weight: Any
    bias: Any
    axes: tuple[int, ...]
    epsilon: float
    centred: bool = True
    statistics: tuple[Any, Any] | None = None  # a mean and a variance that are given

    @property
    def length(self) -> int:
        return lane_length(self.x.shape, self.axes)

    def spread(self, values: Any, shape: Shape) -> Any:
        """Values that broadcast against this x, in the shape of the operand."""
        return np.broadcast_to(values, self.x.shape).reshape(shape)

    def mean_and_scale(self) -> tuple[Any, Any]:
        if self.statistics:
            return self.statistics[0], inverse_root(self.statistics[1], self.epsilon)
        spread = (variance if self.centred else sum_of_squares)(self.x, self.axes, self.length)
        return average(self.x, self.axes) if self.centred else None, inverse_root(spread, self.epsilon)

    def output(self, folded: bool = False) -> Any:
        """Folded, it is x * a + b for an a and a b that are computed first."""
        mean, scale = self.mean_and_scale()
        if folded:
            scale = _times(scale, self.weight)
            return self.x * scale + _plus(-mean * scale, self.bias)
        return _plus(_times((self.x - mean if self.centred else self.x) * scale, self.weight), self.bias)

    def gradients(self, g: Any, folded: bool = False) -> tuple[Any, Any, Any]:
        mean, scale = self.mean_and_scale()
        unit = self.x * scale - mean * scale if folded else (self.x - mean if self.centred else self.x) * scale
        inner = _times(g, self.weight)
        if not self.statistics:
            along = unit * average(inner * unit, self.axes)
            inner = inner - (along + average(inner, self.axes) if self.centred else along)
        return inner * scale, g * unit, g

    def lost_in_scaling(self, trial: Trial) -> Any:
        """Scaled so that its peak is at least 1/2, a small x may underflow before a factor of up to 2 sqrt(n)."""
        weight = None if self.weight is None else np.where(np.isfinite(self.weight), np.abs(self.weight), 0)
        return _times(2 * math.sqrt(self.length) * self.x.dtype.type(trial.underflow_in(trial.accumulator)), weight)

    def reach(self, trial: Trial) -> Any:
        """No normalized value exceeds sqrt(n), but for the rounding of the mean that is taken from it."""
        largest = np.max(np.abs(self.x), axis=self.axes, keepdims=True, initial=0)
        unit = math.sqrt(self.length) + 8 * trial.roundoff * largest / np.sqrt(self.epsilon)
        reach = _plus(_times(unit, _size(self.weight)), _size(self.bias))
        return reach * (1 + 32 * trial.roundoff + trial.growth(self.length)) + trial.underflow


def _times(x: Any, factor: Any) -> Any:
    return x if factor is None else x * factor


def _plus(x: Any, term: Any) -> Any:
    return x if term is None else x + term


def _size(parameter: Any) -> Any:
    return None if parameter is None else np.abs(parameter)


def _reshaped(parameter: Any, shape: Shape) -> Any:
    return None if parameter is None else np.reshape(parameter, shape)


def _norm_op(
    arrange: Callable[..., _Norm], infer: Callable[..., Spec], operands: tuple[str, ...]
) -> Callable[[Function], Function]:
    """Declare a norm from the way in which it arranges its arguments."""

    def output(folded: bool) -> Callable[..., Any]:
        return lambda x, *args, **attrs: np.reshape(arrange(x, *args, **attrs).output(folded), x.shape)

    def gradient(folded: bool) -> Callable[..., Any]:
        def gradients(g: Any, x: Any, *args: Any, **attrs: Any) -> tuple[Any, ...]:
            norm, given = arrange(x, *args, **attrs), (x, *args[1 - len(operands) :])
            found = norm.gradients(np.reshape(g, norm.x.shape), folded)
            return tuple(
                None if own is None else np.reshape(sum_to_shape(each, arranged.shape), own.shape)
                for each, arranged, own in zip(found, norm[:3], given, strict=False)
            )

        return gradients

    def forms(norm: _Norm) -> list[bool]:
        """A computed mean has more error than folding adds, so the folded form matters only with a given one."""
        return [False, True] if norm.statistics else [False]

    def rule(trial: Trial, x: Array, *args: Any, **attrs: Any) -> Allowed:
        norm = arrange(x, *args, **attrs)
        allowed = analyse(trial, *map(output, forms(norm)), may_overflow=bool(norm.statistics))
        if norm.statistics:
            return allowed
        reach = norm.spread(np.fmin(norm.reach(trial), np.inf), x.shape)
        free = norm.spread(powers_may_overflow(trial, norm.x, norm.axes, 2), x.shape)
        slack = allowed.slack + norm.spread(norm.lost_in_scaling(trial), x.shape)
        return replace(allowed, slack=slack, free=free, within=(-reach, reach))

    def gradient_rule(trial: Trial, g: Array, x: Array, *args: Any, **attrs: Any) -> Any:
        """The usual formula for dx has the cube of the scale, which underflows long before dx does."""
        norm = arrange(x, *args, **attrs)
        dx, *others = algorithms(*map(gradient, forms(norm)))(trial)
        if norm.statistics:  # dx does not depend on x, and the parameters have a gradient for each lane
            free = powers_may_overflow(trial, norm.x, norm.axes, 2).ravel()
            return [dx, *(replace(each, free=free) for each in others)]
        free = norm.spread(powers_may_overflow(trial, norm.x, norm.axes, 3), x.shape)
        return [replace(dx, free=free), *others]

    return op(FLOAT, rule, infer=infer, gradient=Gradient(gradient(False), gradient_rule, operands))


def _check_parameters(shape: Shape, epsilon: float, **parameters: Spec | None) -> None:
    if not epsilon >= 0:
        raise ValueError(f"epsilon={epsilon} must not be negative")
    for name, parameter in parameters.items():
        if parameter is not None and parameter.shape != shape:
            raise ValueError(f"{name} has shape {list(parameter.shape)}; it must have shape {list(shape)}")


def _infer_trailing(x: Spec, weight: Spec | None, bias: Spec | None = None, *, axis: int, epsilon: float) -> Spec:
    _check_parameters(x.shape[normalize_axis(axis, x.ndim) :], epsilon, weight=weight, bias=bias)
    return x


def _by_layer(x: Any, weight: Any, bias: Any, *, axis: int, epsilon: float) -> _Norm:
    return _Norm(x, weight, bias, tuple(range(axis % x.ndim, x.ndim)), epsilon)


@_norm_op(_by_layer, _infer_trailing, ("x", "weight", "bias"))
def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Any:
    """(x - mean) / sqrt(variance + epsilon) * weight + bias, over the axes from `axis` on."""
    return _by_layer(x, weight, bias, axis=axis, epsilon=epsilon).output()


def _by_root_mean_square(x: Any, weight: Any, *, axis: int, epsilon: float) -> _Norm:
    return _by_layer(x, weight, None, axis=axis, epsilon=epsilon)._replace(centred=False)


@_norm_op(_by_root_mean_square, _infer_trailing, ("x", "weight"))
def rms_norm(x: Array, weight: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5) -> Any:
    """x / sqrt(mean(x^2) + epsilon) * weight, over the axes from `axis` on."""
    return _by_root_mean_square(x, weight, axis=axis, epsilon=epsilon).output()


def _channels(x: Any, layout: Layout) -> int:
    if x.ndim < 2:
        raise ValueError(f"x has shape {list(x.shape)}; it needs a batch axis and a channel axis")
    return int(x.shape[1 if layout == "NCHW" else -1])


def _infer_groups(
    x: Spec, weight: Spec | None, bias: Spec | None, *, groups: int, epsilon: float, layout: Layout
) -> Spec:
    channels = _channels(x, layout)
    if groups < 1 or channels % groups:
        raise ValueError(f"groups={groups} must be a positive divisor of the {channels} channels")
    _check_parameters((channels,), epsilon, weight=weight, bias=bias)
    return x


def _by_group(x: Any, weight: Any, bias: Any, *, groups: int, epsilon: float, layout: Layout) -> _Norm:
    split = (groups, _channels(x, layout) // groups)
    if layout == "NCHW":
        shape, parameters, axes = (x.shape[0], *split, math.prod(x.shape[2:])), (*split, 1), (2, 3)
    else:
        shape, parameters, axes = (x.shape[0], math.prod(x.shape[1:-1]), *split), (1, *split), (1, 3)
    return _Norm(np.reshape(x, shape), _reshaped(weight, parameters), _reshaped(bias, parameters), axes, epsilon)


@_norm_op(_by_group, _infer_groups, ("x", "weight", "bias"))
def group_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    layout: Layout = "NCHW",
) -> Any:
    """As layer_norm over each group of channels of each sample, with a weight and a bias for each channel."""
    return np.reshape(_by_group(x, weight, bias, groups=groups, epsilon=epsilon, layout=layout).output(), x.shape)


def _infer_batch(x: Spec, *parameters: Spec | None, training: bool, epsilon: float, layout: Layout) -> Spec:
    named = dict(zip(("mean", "variance", "weight", "bias"), parameters, strict=True))
    _check_parameters((_channels(x, layout),), epsilon, **named)
    return x


def _by_channel(x: Any, *parameters: Any, training: bool, epsilon: float, layout: Layout) -> _Norm:
    channel = 1 if layout == "NCHW" else x.ndim - 1
    shape = (x.shape[channel], *[1] * (x.ndim - 1 - channel))
    mean, spread, weight, bias = (_reshaped(each, shape) for each in parameters)
    axes = tuple(axis for axis in range(x.ndim) if axis != channel)
    return _Norm(x, weight, bias, axes, epsilon, statistics=None if training else (mean, spread))


@_norm_op(_by_channel, _infer_batch, ("x", "weight", "bias"))
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    training: bool = False,
    epsilon: float = 1e-5,
    layout: Layout = "NCHW",
) -> Any:
    """Each channel is normalized by the given mean and variance, or in training by its own mean and biased variance."""
    return _by_channel(x, mean, variance, weight, bias, training=training, epsilon=epsilon, layout=layout).output()
