"""Pooling and interpolation: each is one `resample`, with its own taps."""

from math import prod
from typing import Any

from opconform.device_kernels import windows
from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.indexing import along
from opconform.device_kernels.ops.manipulation import converted
from opconform.device_kernels.plan import Plan, planned
from opconform.device_kernels.regions import Pooling, Region, Taps
from opconform.device_kernels.windows import Padding, Pair
from opconform.harness.dtypes import Shape, accumulator, int64

_ROW_AXIS = {"NCHW": 2, "NHWC": 1}


def _extent(x: Region, layout: str) -> Shape:
    return x.shape[_ROW_AXIS[layout] :][:2]


def _planes(x: Region, layout: str) -> Region:
    """A dense image as [plane, row, column, channel]."""
    return x.reshape(x.shape if layout == "NHWC" else (prod(x.shape[:2]), *x.shape[2:], 1))


def _resampled(plan: Plan, x: Region, taps: list[Taps], pooling: Pooling, layout: str) -> Region:
    rows, columns = taps
    shape = x.splice(_ROW_AXIS[layout], 2, (len(rows.source), len(columns.source))).shape
    out = plan.empty(shape, int64 if pooling == "argmax" else x.dtype)
    plan.resample(_planes(out, layout), _planes(plan.dense(x), layout), rows, columns, pooling)
    return out


def _carried_back(plan: Plan, g: Region, x: Region, taps: list[Taps], layout: str) -> Region:
    return _resampled(plan, g, list(map(windows.adjoint, taps, _extent(x, layout))), "sum", layout)


def _pool_taps(
    x: Region,
    layout: str,
    kernel_size: Pair,
    stride: Pair | None,
    padding: Padding,
    ceil_mode: bool,
    dilation: Pair = 1,
    count_padding: bool = True,
) -> list[Taps]:
    both = windows.sliding(_extent(x, layout), kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    return [window.taps(count_padding) for window in both]


@kernel("max_pool2d")
@planned
def max_pool2d(
    plan: Plan,
    x: Region,
    *,
    kernel_size: Pair,
    stride: Pair | None,
    padding: Padding,
    dilation: Pair,
    ceil_mode: bool,
    layout: str,
) -> Region:
    return _resampled(plan, x, _pool_taps(x, layout, kernel_size, stride, padding, ceil_mode, dilation), "max", layout)


@planned
def _sums_at_maxima(plan: Plan, g: Region, x: Region, *, layout: str, **attributes: Any) -> Region:
    positions = _resampled(plan, x, _pool_taps(x, layout, **attributes), "argmax", layout)
    out = plan.zeros(x.shape, accumulator(x.dtype))
    planes = (_planes(each, layout) for each in (out, positions, plan.dense(g)))
    sums, positions, g = (each.reshape((each.shape[0], prod(each.shape[1:]))) for each in planes)
    plan.scatter(along(sums, positions, 1, wrap=False)[0], g, add=True)  # skips a window that is all padding
    return out


@gradient("max_pool2d")
def max_pool2d_gradient(engine: Engine, g: Buffer, x: Buffer, **attributes: Any) -> Buffer:
    return converted(engine, _sums_at_maxima(engine, g, x, **attributes), x.dtype)


@kernel("avg_pool2d")
@planned
def avg_pool2d(
    plan: Plan,
    x: Region,
    *,
    kernel_size: Pair,
    stride: Pair | None,
    padding: Padding,
    ceil_mode: bool,
    count_include_pad: bool,
    layout: str,
) -> Region:
    taps = _pool_taps(x, layout, kernel_size, stride, padding, ceil_mode, count_padding=count_include_pad)
    return _resampled(plan, x, taps, "sum", layout)


@gradient("avg_pool2d")
@planned
def avg_pool2d_gradient(
    plan: Plan,
    g: Region,
    x: Region,
    *,
    kernel_size: Pair,
    stride: Pair | None,
    padding: Padding,
    ceil_mode: bool,
    count_include_pad: bool,
    layout: str,
) -> Region:
    taps = _pool_taps(x, layout, kernel_size, stride, padding, ceil_mode, count_padding=count_include_pad)
    return _carried_back(plan, g, x, taps, layout)


def _interpolation_taps(x: Region, layout: str, size: Pair, mode: str, align_corners: bool) -> list[Taps]:
    axes = zip(_extent(x, layout), windows.pair(size), strict=True)
    return [windows.nearest(*axis) if mode == "nearest" else windows.linear(*axis, align_corners) for axis in axes]


@kernel("interpolate2d")
@planned
def interpolate2d(plan: Plan, x: Region, *, size: Pair, mode: str, align_corners: bool, layout: str) -> Region:
    pooling: Pooling = "max" if mode == "nearest" else "sum"  # the largest of one tap is that tap, even if it is -0
    return _resampled(plan, x, _interpolation_taps(x, layout, size, mode, align_corners), pooling, layout)


@gradient("interpolate2d")
@planned
def interpolate2d_gradient(
    plan: Plan, g: Region, x: Region, *, size: Pair, mode: str, align_corners: bool, layout: str
) -> Region:
    return _carried_back(plan, g, x, _interpolation_taps(x, layout, size, mode, align_corners), layout)
