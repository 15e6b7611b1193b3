"""Convolution as the library's matrix product of the weights and the input's windows.

Each group has three matrices: the weights [filter, cell], the windows [cell, position] and the result
[filter, position]. A convolution, its adjoint and the weights' gradient each make one of them from the other two.
With channels last all three are stored transposed, so that every copy runs along the channels.
"""

from collections.abc import Iterator
from itertools import product
from math import prod
from operator import add
from typing import Any

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.arithmetic import identity
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.creation import zeros
from opconform.device_kernels.ops.expansion import pad
from opconform.device_kernels.ops.manipulation import converted, dense
from opconform.device_kernels.rows import Row
from opconform.device_kernels.windows import Padding, Pair, Window, sliding, sliding_back
from opconform.harness.dtypes import Shape, accumulator

BATCH_BYTES = 1 << 23  # of windows at a time, so that they stay in the cache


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
            for windows, target in self._bands(self._padded(x[batch]), out[batch]):
                self._store(target, self._product(weights, self._matrices(windows, 4)).reshape(target.shape), bias)
        return out

    def adjoint(self, y: Buffer, bias: Buffer | None) -> Buffer:
        inputs, reach = zip(*((window.inputs, window.reach) for window in self.windows), strict=True)
        out = self.engine.empty(self._image_shape(len(y), self.depth, inputs), self.dtype)
        weights = self._weights().swapaxes(1, 2)
        for batch in self._batches(len(y)):
            padded = zeros(self.engine, self._image_shape(len(y[batch]), self.depth, reach), dtype=self.wide)
            for sums, results in self._bands(padded, y[batch]):
                terms = self._product(weights, self._matrices(results, 2)).reshape(sums.shape)
                for cell in product(*map(range, self.cells)):  # windows overlap, but not in the same cell
                    at = (slice(None), *cell) if self.channels_last else (slice(None), slice(None), *cell)
                    self.engine.map(add, self.wide, sums[at], terms[at], out=sums[at])
            inside = (slice(window.before, window.before + window.inputs) for window in self.windows)
            self._store(self._grouped(out[batch]), self._grouped(padded)[..., *inside], bias)
        return out

    def weight_gradient(self, x: Buffer, y: Buffer) -> Buffer:
        sums = zeros(self.engine, self.weight.shape, dtype=self.wide)
        target = self._weight_view(sums)
        for batch in self._batches(len(x)):
            for windows, results in self._bands(self._padded(x[batch]), y[batch]):
                terms = self._product(self._matrices(results, 2), self._matrices(windows, 4).swapaxes(1, 2))
                self.engine.map(add, self.wide, target, terms.reshape(target.shape), out=target)
        return converted(self.engine, sums, self.dtype)

    def bias_gradient(self, g: Buffer) -> Buffer:
        return self.engine.reduce(Row.sum, self.dtype, g, axis=(0, 1, 2) if self.channels_last else (0, 2, 3))

    def _rows_at_once(self) -> int:
        row_bytes = self.groups * self.depth * prod(self.cells) * self.outputs[1] * self.wide.itemsize
        return max(BATCH_BYTES // max(row_bytes, 1), 1)

    def _batches(self, count: int) -> Iterator[slice]:
        return _slices(count, max(self._rows_at_once() // self.outputs[0], 1))

    def _bands(self, padded: Buffer, results: Buffer) -> Iterator[tuple[Buffer, Buffer]]:
        """The windows and the results of some output rows at a time."""
        windows, results = self._window_view(padded), self._grouped(results)
        for rows in _slices(self.outputs[0], self._rows_at_once()):
            yield windows[..., rows, :], results[..., rows, :]

    def _image_shape(self, count: int, depth: int, extent: Shape) -> Shape:
        return (count, *extent, self.groups * depth) if self.channels_last else (count, self.groups * depth, *extent)

    def _grouped(self, image: Buffer) -> Buffer:
        """As [group, channel, image, row, column]."""
        image = image.transpose(3, 0, 1, 2) if self.channels_last else image.swapaxes(0, 1)
        return image.reshape(self.groups, len(image) // self.groups, *image.shape[1:])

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
        if self.channels_last:
            x = x.transpose(0, *range(split, x.ndim), *range(1, split))
        x = dense(self.engine, converted(self.engine, x, self.wide))
        return (
            x.reshape(len(x), columns, rows).swapaxes(1, 2) if self.channels_last else x.reshape(len(x), rows, columns)
        )

    def _weights(self) -> Buffer:
        return self._matrices(self._weight_view(self.weight), 2)

    def _padded(self, x: Buffer) -> Buffer:
        x = converted(self.engine, x, self.wide)
        borders = [(window.before, window.reach - window.before - window.inputs) for window in self.windows]
        widths = ((0, 0), *borders, (0, 0)) if self.channels_last else ((0, 0), (0, 0), *borders)
        return pad(self.engine, x, widths, mode="constant", value=0) if any(map(any, borders)) else x

    def _product(self, x: Buffer, y: Buffer) -> Buffer:
        if self.channels_last:
            return self.engine.matmul(y.swapaxes(1, 2), x.swapaxes(1, 2)).swapaxes(1, 2)
        return self.engine.matmul(x, y)

    def _store(self, target: Buffer, sums: Buffer, bias: Buffer | None) -> None:
        if bias is None:
            self.engine.map(identity, self.dtype, sums, out=target)
        else:
            self.engine.map(add, self.dtype, sums, bias.reshape(*target.shape[:2], 1, 1, 1), out=target)


def _slices(count: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, count, step))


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
