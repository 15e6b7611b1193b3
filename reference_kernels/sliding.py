"""The geometry of a window that slides over the last two axes of a channels-first array."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opconform.harness.dtypes import Array, Shape
from opconform.reference_kernels.moves import counts, require_rank

Pair: TypeAlias = int | tuple[int, int]
Padding: TypeAlias = Pair | tuple[int, int, int, int] | Literal["SAME", "VALID"]
Layout: TypeAlias = Literal["NCHW", "NHWC"]


class Slide(NamedTuple):
    """Along one axis: `count` windows of `size` cells, over `length` cells with padding `before` and `after`."""

    length: int
    count: int  # type: ignore[assignment]
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded_length(self) -> int:
        """Enough for the input and for every window."""
        return max(self.before + self.length, (self.count - 1) * self.stride + self.span)

    def covered(self, *, with_padding: bool = False) -> Array:
        """How many cells of each window lie in the input."""
        cells = np.arange(self.count)[:, None] * self.stride + np.arange(self.size) * self.dilation - self.before
        inside = cells < self.length + self.after if with_padding else (cells >= 0) & (cells < self.length)
        return np.asarray(inside.sum(axis=1))


def pair(value: Any, name: str, least: int = 1) -> Shape:
    return (counts(value, name, least) * 2)[:2]


def _sides(padding: Padding, axis: int, total_for_same: int) -> Shape:
    if isinstance(padding, str):
        total = max(total_for_same, 0) if padding == "SAME" else 0
        return total // 2, total - total // 2
    given = counts(padding, "padding")
    return given[2 * axis : 2 * axis + 2] if len(given) == 4 else (given[axis % len(given)],) * 2


def slides(
    extent: Shape, size: Shape, stride: Pair, padding: Padding, dilation: Pair = 1, ceil_mode: bool = False
) -> list[Slide]:
    """The rows' and the columns'. In ceil mode a last, partial window counts if it starts before the input ends."""
    found = []
    axes = zip(extent, size, pair(stride, "stride"), pair(dilation, "dilation"), strict=True)
    for axis, (length, cells, step, gap) in enumerate(axes):
        span = (cells - 1) * gap + 1
        before, after = _sides(padding, axis, (-(-length // step) - 1) * step + span - length)
        count = (before + length + after - span + (step - 1) * ceil_mode) // step + 1
        count -= ceil_mode and (count - 1) * step >= before + length
        if count < 1:
            raise ValueError(f"a window that spans {span} cells does not fit in {length} with padding={padding!r}")
        found.append(Slide(length, count, cells, step, gap, before, after))
    return found


def transposed_slides(
    extent: Shape, size: Shape, stride: Pair, padding: Padding, dilation: Pair, output_padding: Pair
) -> list[Slide]:
    """Those of the convolution whose output has this extent, and of which the transposed one is the adjoint."""
    found, extra = [], pair(output_padding, "output_padding", 0)
    axes = zip(extent, size, pair(stride, "stride"), pair(dilation, "dilation"), extra, strict=True)
    for axis, (count, cells, step, gap, added) in enumerate(axes):
        if added >= max(step, gap):
            raise ValueError(f"output_padding={output_padding} must be less than the stride or the dilation")
        reach = (count - 1) * step + (cells - 1) * gap + 1 + added
        before, after = _sides(padding, axis, reach - count * step)
        length = count * step if padding == "SAME" else reach - before - after
        if min(length, count) < 1:
            raise ValueError(f"an axis of length {count} leaves no output with padding={padding!r}")
        found.append(Slide(length, count, cells, step, gap, before, after))
    return found


def _canvas(x: Array, both: list[Slide], fill: float) -> tuple[Array, Array]:
    """A filled array with room for the padding, as two views: the input's part, and the windows."""
    rows, columns = both
    canvas = np.full((*x.shape[:2], rows.padded_length, columns.padded_length), fill, x.dtype)
    view = sliding_window_view(canvas, (rows.span, columns.span), (2, 3), writeable=True)
    view = view[:, :, :: rows.stride, :: columns.stride, :: rows.dilation, :: columns.dilation]
    inside = canvas[:, :, rows.before :, columns.before :][:, :, : rows.length, : columns.length]
    return inside, view[:, :, : rows.count, : columns.count]


def windows(x: Array, both: list[Slide], fill: float = 0) -> Array:
    """[batch, channel, output row, output column, window row, window column]."""
    inside, view = _canvas(x, both, fill)
    inside[...] = x
    return view


def overlaid(parts: Array, both: list[Slide]) -> Array:
    """The adjoint of `windows`: each input cell gets the sum of the window cells that lie on it."""
    inside, view = _canvas(parts, both, 0)
    parts = np.broadcast_to(parts, view.shape)
    if both[0].count * both[1].count < both[0].size * both[1].size:  # either loop adds each cell once; take the shorter
        view, parts = (np.moveaxis(each, (2, 3), (4, 5)) for each in (view, parts))
    for row, column in np.ndindex(view.shape[4:]):
        view[..., row, column] += parts[..., row, column]
    return inside


def channels_first(x: Array, layout: str) -> Array:
    return np.moveaxis(x, -1, 1) if layout == "NHWC" else x


def in_layout(x: Array, layout: str) -> Array:
    return np.moveaxis(x, 1, -1) if layout == "NHWC" else x


def image_shape(shape: Shape, layout: str) -> Shape:
    """(batch, channels, height, width)."""
    require_rank("x", shape, 4, 4)
    return (shape[0], shape[3], *shape[1:3]) if layout == "NHWC" else shape


def shape_in_layout(layout: str, batch: int, channels: int, *extent: int) -> Shape:
    return (batch, *extent, channels) if layout == "NHWC" else (batch, channels, *extent)
