"""Where a sliding window lies along an axis, and the taps that pooling and interpolation come down to."""

from typing import NamedTuple, TypeAlias

import numpy as np

from opconform.device_kernels.regions import Taps
from opconform.harness.dtypes import Array

Pair: TypeAlias = int | tuple[int, ...]
Padding: TypeAlias = Pair | str


class Window(NamedTuple):
    """Along one axis: `outputs` windows of `size` cells, over `inputs` cells with padding `before` and `after`."""

    inputs: int
    outputs: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        """How many padded cells hold the inputs and every window."""
        last = (self.outputs - 1) * self.stride + (self.size - 1) * self.dilation
        return max(last + 1, self.before + self.inputs)

    def taps(self, count_padding: bool = True) -> Taps:
        """Unit weights, and each window's count of cells as its divisor."""
        cells = np.arange(self.outputs)[:, None] * self.stride + np.arange(self.size) * self.dilation - self.before
        inside = (cells >= 0) & (cells < self.inputs)
        counted = cells < self.inputs + self.after if count_padding else inside
        return Taps(np.where(inside, cells, -1), inside.astype(float), counted.sum(axis=1, dtype=float))


def pair(value: Pair) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value, value)


def _sides(padding: Padding, axis: int, needed: int) -> tuple[int, ...]:
    """Before and after. `needed` is the total for "SAME"."""
    if isinstance(padding, str):
        total = max(needed, 0) if padding == "SAME" else 0
        return total // 2, total - total // 2
    given = pair(padding)
    return given[2 * axis : 2 * axis + 2] if len(given) == 4 else pair(given[axis])


def sliding(
    inputs: Pair, size: Pair, stride: Pair, padding: Padding, dilation: Pair = 1, ceil_mode: bool = False
) -> list[Window]:
    """The windows of the rows and of the columns."""
    windows = []
    for axis, (length, cells, step, gap) in enumerate(zip(*map(pair, (inputs, size, stride, dilation)), strict=True)):
        span = (cells - 1) * gap + 1
        before, after = _sides(padding, axis, (-(-length // step) - 1) * step + span - length)
        outputs = (length + before + after - span + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (outputs - 1) * step >= length + before:  # no window starts in the trailing padding
            outputs -= 1
        windows.append(Window(length, max(outputs, 0), cells, step, gap, before, after))
    return windows


def sliding_back(
    outputs: Pair, size: Pair, stride: Pair, padding: Padding, dilation: Pair, extra: Pair
) -> list[Window]:
    """The windows of the convolution that gives so many outputs, and of which a transposed one is the adjoint."""
    windows = []
    axes = zip(*map(pair, (outputs, size, stride, dilation, extra)), strict=True)
    for axis, (count, cells, step, gap, added) in enumerate(axes):
        covered = (count - 1) * step + (cells - 1) * gap + 1 + added
        before, after = _sides(padding, axis, covered - count * step)
        length = count * step if padding == "SAME" else covered - before - after
        windows.append(Window(length, count, cells, step, gap, before, after))
    return windows


def nearest(inputs: int, outputs: int) -> Taps:
    return _weighted((np.arange(outputs) * inputs // max(outputs, 1))[:, None], np.ones((outputs, 1)))


def linear(inputs: int, outputs: int, align_corners: bool) -> Taps:
    """Positions are kept as fractions of integers, so that each weight is rounded once."""
    if align_corners:
        position, unit = np.arange(outputs) * (inputs - 1), max(outputs - 1, 1)
    else:
        position, unit = (2 * np.arange(outputs) + 1) * inputs - outputs, max(2 * outputs, 1)
    cell, beyond = np.divmod(position.clip(0, (inputs - 1) * unit), unit)
    return _weighted(np.stack([cell, cell + 1], 1), np.stack([unit - beyond, beyond], 1) / unit)


def _weighted(index: Array, weight: Array) -> Taps:
    return Taps(np.where(weight > 0, index, -1), weight, np.ones(len(index)))


def adjoint(taps: Taps, inputs: int) -> Taps:
    """The taps that carry a gradient back: for each input, the outputs that drew on it."""
    output, tap = np.nonzero(taps.source >= 0)
    order = np.argsort(taps.source[output, tap], stable=True)
    output, tap = output[order], tap[order]
    cell = taps.source[output, tap]
    slot = np.arange(len(cell)) - np.searchsorted(cell, cell)
    index = np.full((inputs, slot.max(initial=0) + 1), -1)
    weight = np.zeros(index.shape)
    index[cell, slot], weight[cell, slot] = output, taps.weight[output, tap] / taps.divisor[output]
    return _weighted(index, weight)
