"""Softmax, and the layers that normalize by a mean and a variance."""

from functools import cache, lru_cache
from typing import Any

from opconform.device_kernels.engine import Buffer, Engine, Formula
from opconform.device_kernels.formulas.statistics import exponentials, standardized
from opconform.device_kernels.formulas.trace import Value, fma, sqrt
from opconform.device_kernels.ops import gradient, kernel, reducing_kernel
from opconform.device_kernels.ops.elementwise import summed_to
from opconform.device_kernels.plan import MAX_PLANS
from opconform.device_kernels.rows import Row
from opconform.harness.dtypes import Shape, accumulator


def softmax_slope(row: Row, weight: Value, g: Value) -> Value:
    return (term := weight * g) - weight * row.sum(term)


def _register_softmax(name: str, formula: Formula, slope: Formula) -> None:
    @reducing_kernel(name)
    def forward(engine: Engine, x: Buffer, *, axis: int) -> Buffer:
        return engine.reduce(formula, x.dtype, x, axis=axis)

    @gradient(name)
    def backward(engine: Engine, g: Buffer, x: Buffer, *, axis: int) -> Buffer:
        return engine.reduce(slope, x.dtype, x, g, axis=axis)


_register_softmax(
    "softmax",
    lambda row, x: exponentials(row, x).weight,
    lambda row, x, g: softmax_slope(row, exponentials(row, x).weight, g),
)
_register_softmax(
    "log_softmax",
    lambda row, x: exponentials(row, x).log_weight,
    lambda row, x, g: g - exponentials(row, x).weight * row.sum(g),
)


@cache
def _formulas(centred: bool) -> tuple[Formula, Formula]:
    def output(row: Row, x: Value, weight: Value, bias: Value, epsilon: Value) -> Value:
        return fma(standardized(row, x, epsilon, centred=centred)[0], weight, bias)

    def slopes(row: Row, x: Value, g: Value, weight: Value, epsilon: Value) -> tuple[Value, Value]:
        """The gradient of x, and the terms of the weight's."""
        (unit, scale), inner = standardized(row, x, epsilon, centred=centred), g * weight
        along = unit * row.mean(inner * unit)
        return (inner - (along + row.mean(inner) if centred else along)) * scale, g * unit

    return output, slopes


def _shaped(x: Buffer | None, shape: Shape, absent: float | None = None) -> Any:
    return absent if x is None else x if x.shape == shape else x.reshape(shape)


def _with_parameters(
    engine: Engine, dx: Buffer, terms: tuple[Buffer, Buffer], parameters: tuple[Buffer | None, ...], shape: Shape
) -> Any:
    """dx, then the gradient of each parameter that is given: its terms, summed over the axes that it is shared by."""
    sums = [
        summed_to(engine, term, parameter.reshape(shape)).reshape(parameter.shape)
        for term, parameter in zip(terms, parameters, strict=True)
        if parameter is not None
    ]
    return (dx, *sums) if sums else dx


class _Norm:
    """A norm's view of its operands: x in the shape `split`, with rows along `axes`, and parameters in `shape`."""

    def __init__(self, split: Shape, axes: tuple[int, ...], shape: Shape, centred: bool = True) -> None:
        self.split, self.axes, self.shape, self.formulas = split, axes, shape, _formulas(centred)

    def output(self, engine: Engine, x: Buffer, weight: Buffer | None, bias: Buffer | None, epsilon: float) -> Buffer:
        operands = _shaped(x, self.split), _shaped(weight, self.shape, 1.0), _shaped(bias, self.shape, -0.0)
        return _shaped(engine.reduce(self.formulas[0], x.dtype, *operands, float(epsilon), axis=self.axes), x.shape)

    def gradients(
        self, engine: Engine, g: Buffer, x: Buffer, weight: Buffer | None, bias: Buffer | None, epsilon: float
    ) -> Any:
        g, dtypes = g.reshape(self.split), (x.dtype, accumulator(x.dtype))
        operands = x.reshape(self.split), g, _shaped(weight, self.shape, 1.0), float(epsilon)
        dx, terms = engine.reduce(self.formulas[1], dtypes, *operands, axis=self.axes)
        return _with_parameters(engine, dx.reshape(x.shape), (terms, g), (weight, bias), self.shape)


@lru_cache(MAX_PLANS)
def _by_layer(shape: Shape, axis: int, centred: bool) -> _Norm:
    return _Norm(shape, tuple(range(len(shape))[axis:]), shape[axis:], centred)


@lru_cache(MAX_PLANS)
def _by_group(shape: Shape, groups: int, layout: str) -> _Norm:
    channel, rank = 1 if layout == "NCHW" else len(shape) - 1, len(shape) + 1
    split = (*shape[:channel], groups, shape[channel] // groups, *shape[channel + 1 :])
    axes = tuple(axis for axis in range(1, rank) if axis != channel)
    return _Norm(split, axes, split[channel : channel + 2] + (1,) * (rank - channel - 2))


@lru_cache(MAX_PLANS)
def _by_channel(shape: Shape, layout: str) -> _Norm:
    channel = 1 if layout == "NCHW" else len(shape) - 1
    axes = tuple(axis for axis in range(len(shape)) if axis != channel)
    return _Norm(shape, axes, (shape[channel],) + (1,) * (len(shape) - 1 - channel))


@reducing_kernel("layer_norm")
def layer_norm(engine: Engine, x: Buffer, weight: Buffer, bias: Buffer, *, axis: int, epsilon: float) -> Buffer:
    return _by_layer(x.shape, axis, True).output(engine, x, weight, bias, epsilon)


@gradient("layer_norm")
def layer_norm_gradient(
    engine: Engine, g: Buffer, x: Buffer, weight: Buffer, bias: Buffer, *, axis: int, epsilon: float
) -> Any:
    return _by_layer(x.shape, axis, True).gradients(engine, g, x, weight, bias, epsilon)


@reducing_kernel("rms_norm")
def rms_norm(engine: Engine, x: Buffer, weight: Buffer, *, axis: int, epsilon: float) -> Buffer:
    return _by_layer(x.shape, axis, False).output(engine, x, weight, None, epsilon)


@gradient("rms_norm")
def rms_norm_gradient(engine: Engine, g: Buffer, x: Buffer, weight: Buffer, *, axis: int, epsilon: float) -> Any:
    return _by_layer(x.shape, axis, False).gradients(engine, g, x, weight, None, epsilon)


@kernel("group_norm")
def group_norm(
    engine: Engine, x: Buffer, weight: Buffer, bias: Buffer, *, groups: int, epsilon: float, layout: str
) -> Buffer:
    return _by_group(x.shape, groups, layout).output(engine, x, weight, bias, epsilon)


@gradient("group_norm")
def group_norm_gradient(
    engine: Engine, g: Buffer, x: Buffer, weight: Buffer, bias: Buffer, *, groups: int, epsilon: float, layout: str
) -> Any:
    return _by_group(x.shape, groups, layout).gradients(engine, g, x, weight, bias, epsilon)


def _inverse_root(variance: Value, epsilon: Value) -> Value:
    return 1 / sqrt(variance + epsilon)


def _by_statistics(row: Row, x: Value, mean: Value, scale: Value, weight: Value, bias: Value) -> Value:
    return fma((x - mean) * scale, weight, bias)


def _slopes_by_statistics(x: Value, mean: Value, scale: Value, weight: Value, g: Value) -> tuple[Value, Value]:
    return g * weight * scale, g * ((x - mean) * scale)


def _statistics(engine: Engine, shape: Shape, mean: Buffer, variance: Buffer, weight: Buffer, epsilon: float) -> Any:
    scale = engine.map(_inverse_root, accumulator(variance.dtype), variance.reshape(shape), float(epsilon))
    return mean.reshape(shape), scale, _shaped(weight, shape, 1.0)


@kernel("batch_norm")
def batch_norm(engine: Engine, x: Buffer, *parameters: Buffer, training: bool, epsilon: float, layout: str) -> Buffer:
    (mean, variance, weight, bias), norm = parameters, _by_channel(x.shape, layout)
    if training:
        return norm.output(engine, x, weight, bias, epsilon)
    given = _statistics(engine, norm.shape, mean, variance, weight, epsilon)
    return engine.reduce(_by_statistics, x.dtype, x, *given, _shaped(bias, norm.shape, -0.0), axis=norm.axes)


@gradient("batch_norm")
def batch_norm_gradient(
    engine: Engine, g: Buffer, x: Buffer, *parameters: Buffer, training: bool, epsilon: float, layout: str
) -> Any:
    (mean, variance, weight, bias), norm = parameters, _by_channel(x.shape, layout)
    if training:
        return norm.gradients(engine, g, x, weight, bias, epsilon)
    given = _statistics(engine, norm.shape, mean, variance, weight, epsilon)
    dx, terms = engine.map(_slopes_by_statistics, (x.dtype, accumulator(x.dtype)), x, *given, g)
    return _with_parameters(engine, dx, (terms, g), (weight, bias), norm.shape)
