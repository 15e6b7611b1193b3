"""Convolution as the library's matrix product of the weights and the input's windows.

Each group has three matrices: the weights [filter, cell], the windows [cell, position] and the result
[filter, position]. A convolution, its adjoint and the weights' gradient each make one of them from the other two.
With channels last all three are stored transposed, so that every copy runs along the channels.
"""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.trace import Value
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.creation import zeros
from opconform.device_kernels.ops.expansion import pad, total
from opconform.device_kernels.ops.manipulation import converted, dense, same
from opconform.device_kernels.windows import Padding, Pair, Window, sliding, sliding_back
from opconform.harness.dtypes import Shape, accumulator

BATCH_BYTES = 1 << 23  # of windows at a time, so that they stay in the cache


def _add(x: Value, y: Value) -> Value:
    return x + y


class _Convolution:
    """From images of the windows' `inputs` to images of their `outputs`, by a weight [out, in / groups, h, w]."""

    def __init__(self, engine: Engine, weight: Buffer, windows: list[Window], groups: int, layout: str) -> None:
        self.engine, self.weight, self.windows, self.groups = engine, weight, windows, groups
        self.dtype, self.wide, self.channels_last = weight.dtype, accumulator(weight.dtype), layout == "NHWC"
        self.filters, self.depth = weight.shape[0] // groups, weight.shape[1]
        self.cells, self.outputs = weight.shape[2:], tuple(window.outputs for window in windows)

    def forward(self, x: Buffer, bias: Buffer | None) -> Buffer:
        out = self.engine.empty(self._image_shape(len(x), self.filters, self.outputs), self.dtype)
        weights = self._weights()
        for batch in self._batches(len(x)):
            target = self._grouped(out[batch])
            self._store(target, self._product(weights, self._windows(x[batch])).reshape(target.shape), bias)
        return out

    def adjoint(self, y: Buffer, bias: Buffer | None) -> Buffer:
        inputs, reach = (tuple(getattr(window, name) for window in self.windows) for name in ("inputs", "reach"))
        out = self.engine.empty(self._image_shape(len(y), self.depth, inputs), self.dtype)
        weights = self._weights().swapaxes(1, 2)
        for batch in self._batches(len(y)):
            padded = zeros(self.engine, self._image_shape(len(y[batch]), self.depth, reach), dtype=self.wide)
            sums = self._window_view(padded)
            terms = self._product(weights, self._results(y[batch])).reshape(sums.shape)
            for cell in product(*map(range, self.cells)):
                at = (slice(None), *cell) if self.channels_last else (slice(None), slice(None), *cell)
                self.engine.map(
                    _add,
                    self.wide,
                    *map(self._in_memory_order, (sums[at], terms[at])),
                    out=self._in_memory_order(sums[at]),
                )
            inside = (slice(window.before, window.before + window.inputs) for window in self.windows)
            self._store(self._grouped(out[batch]), self._grouped(padded)[..., *inside], bias)
        return out

    def weight_gradient(self, x: Buffer, y: Buffer) -> Buffer:
        sums = zeros(self.engine, self.weight.shape, dtype=self.wide)
        target = self._weight_view(sums)
        for batch in self._batches(len(x)):
            terms = self._product(self._results(y[batch]), self._windows(x[batch]).swapaxes(1, 2))
            self.engine.map(_add, self.wide, target, terms.reshape(target.shape), out=target)
        return converted(self.engine, sums, self.dtype)

    def bias_gradient(self, g: Buffer) -> Buffer:
        return self.engine.reduce(total, self.dtype, g, axis=(0, 1, 2) if self.channels_last else (0, 2, 3))

    def _batches(self, count: int) -> Iterator[slice]:
        size = self.groups * self.depth * prod(self.cells) * prod(self.outputs) * self.wide.itemsize
        step = max(BATCH_BYTES // max(size, 1), 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def _image_shape(self, count: int, depth: int, extent: Shape) -> Shape:
        return (count, *extent, self.groups * depth) if self.channels_last else (count, self.groups * depth, *extent)

    def _grouped(self, image: Buffer) -> Buffer:
        """As [group, channel, image, row, column]."""
        image = image.transpose(3, 0, 1, 2) if self.channels_last else image.swapaxes(0, 1)
        return image.reshape(self.groups, len(image) // self.groups, *image.shape[1:])

    def _in_memory_order(self, grouped: Buffer) -> Buffer:
        return grouped.transpose(2, 3, 4, 0, 1) if self.channels_last else grouped

    def _window_view(self, padded: Buffer) -> Buffer:
        """As [group, three axes of cells, image, row, column]."""
        grouped, (rows, columns) = self._grouped(padded), self.windows
        group, channel, image, down, across = zip(grouped.shape, grouped.strides, strict=True)
        cells = (rows.size, rows.dilation * down[1]), (columns.size, columns.dilation * across[1])
        positions = (rows.outputs, rows.stride * down[1]), (columns.outputs, columns.stride * across[1])
        axes = group, *((*cells, channel) if self.channels_last else (channel, *cells)), image, *positions
        return self.engine.view(padded, *zip(*axes, strict=True))

    def _weight_view(self, weight: Buffer) -> Buffer:
        """As [group, filter, three axes of cells]."""
        weight = weight.reshape(self.groups, self.filters, *weight.shape[1:])
        return weight.transpose(0, 1, 3, 4, 2) if self.channels_last else weight

    def _matrices(self, x: Buffer, split: int) -> Buffer:
        """For each group, the axes before `split` as rows and the rest as columns."""
        rows, columns = prod(x.shape[1:split]), prod(x.shape[split:])
        if not self.channels_last:
            return dense(self.engine, x).reshape(self.groups, rows, columns)
        stored = dense(self.engine, x.transpose(0, *range(split, x.ndim), *range(1, split)))
        return stored.reshape(self.groups, columns, rows).swapaxes(1, 2)

    def _weights(self) -> Buffer:
        return self._matrices(self._weight_view(converted(self.engine, self.weight, self.wide)), 2)

    def _results(self, y: Buffer) -> Buffer:
        return self._matrices(self._grouped(converted(self.engine, y, self.wide)), 2)

    def _windows(self, x: Buffer) -> Buffer:
        x = converted(self.engine, x, self.wide)
        borders = [(window.before, window.reach - window.before - window.inputs) for window in self.windows]
        if any(map(any, borders)):
            widths = ((0, 0), *borders, (0, 0)) if self.channels_last else ((0, 0), (0, 0), *borders)
            x = pad(self.engine, x, widths, mode="constant", value=0)
        return self._matrices(self._window_view(x), 4)

    def _product(self, x: Buffer, y: Buffer) -> Buffer:
        if self.channels_last:
            return self.engine.matmul(y.swapaxes(1, 2), x.swapaxes(1, 2)).swapaxes(1, 2)
        return self.engine.matmul(x, y)

    def _store(self, target: Buffer, sums: Buffer, bias: Buffer | None) -> None:
        operands = [sums] if bias is None else [sums, bias.reshape(*target.shape[:2], 1, 1, 1)]
        formula = same if bias is None else _add
        self.engine.map(formula, self.dtype, *map(self._in_memory_order, operands), out=self._in_memory_order(target))


def _extent(x: Buffer, layout: str) -> Shape:
    extent: Shape = x.shape[1:3] if layout == "NHWC" else x.shape[2:]
    return extent


def _direct(
    engine: Engine,
    x: Buffer,
    weight: Buffer,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
    layout: str,
) -> _Convolution:
    windows = sliding(_extent(x, layout), weight.shape[2:], stride, padding, dilation)
    return _Convolution(engine, weight, windows, groups, layout)


def _transposed(
    engine: Engine,
    x: Buffer,
    weight: Buffer,
    *,
    stride: Pair,
    padding: Padding,
    output_padding: Pair,
    dilation: Pair,
    groups: int,
    layout: str,
) -> _Convolution:
    windows = sliding_back(_extent(x, layout), weight.shape[2:], stride, padding, dilation, output_padding)
    return _Convolution(engine, weight, windows, groups, layout)


@kernel("conv2d", library="blas")
def conv2d(engine: Engine, x: Buffer, weight: Buffer, bias: Buffer | None, **attributes: Any) -> Buffer:
    return _direct(engine, x, weight, **attributes).forward(x, bias)


@gradient("conv2d")
def conv2d_gradient(
    engine: Engine, g: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None, **attributes: Any
) -> tuple[Buffer, ...]:
    convolution = _direct(engine, x, weight, **attributes)
    gradients = convolution.adjoint(g, None), convolution.weight_gradient(x, g)
    return gradients if bias is None else (*gradients, convolution.bias_gradient(g))


@kernel("conv2d_transpose", library="blas")
def conv2d_transpose(engine: Engine, x: Buffer, weight: Buffer, bias: Buffer | None, **attributes: Any) -> Buffer:
    return _transposed(engine, x, weight, **attributes).adjoint(x, bias)


@gradient("conv2d_transpose")
def conv2d_transpose_gradient(
    engine: Engine, g: Buffer, x: Buffer, weight: Buffer, bias: Buffer | None, **attributes: Any
) -> tuple[Buffer, ...]:
    convolution = _transposed(engine, x, weight, **attributes)
    gradients = convolution.forward(g, None), convolution.weight_gradient(g, x)
    return gradients if bias is None else (*gradients, convolution.bias_gradient(g))
