"""Ops on images. A pair is (height, width), and an int stands for both.

Padding may also be (top, bottom, left, right), "VALID", or "SAME", which puts an odd cell at the end.
"""

from typing import Any, Literal

import opconform.reference_kernels.convolution as convolution
import opconform.reference_kernels.interpolation as interpolation
import opconform.reference_kernels.pooling as pooling
from opconform.harness.dtypes import FLOAT, Array, accumulator
from opconform.harness.op import Gradient, op
from opconform.reference_kernels.sliding import Layout, Padding, Pair

_convolution_op = op(
    FLOAT, convolution.rule, infer=convolution.infer, gradient=Gradient(convolution.gradient, convolution.gradient_rule)
)


@_convolution_op
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    layout: Layout = "NCHW",
) -> Any:
    """A cross-correlation. In either layout, `weight` is [outputs, inputs / groups, height, width]."""
    return convolution.convolve(
        x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups, layout=layout
    )


@_convolution_op
def conv2d_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    output_padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    layout: Layout = "NCHW",
) -> Any:
    """The adjoint of conv2d. `weight` is [inputs, outputs / groups, height, width]; "SAME" scales by the stride."""
    geometry = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    return convolution.convolve(x, weight, bias, groups=groups, layout=layout, **geometry)


@op(
    FLOAT,
    pooling.max_rule,
    infer=pooling.infer,
    gradient=Gradient(pooling.max_gradient, pooling.max_gradient_rule),
    computes_in=accumulator,
)
def max_pool2d(
    x: Array,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    layout: Layout = "NCHW",
) -> Any:
    """NaN propagates, and padding never wins. The stride defaults to the kernel size."""
    geometry: dict[str, Any] = {"padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}
    return pooling.Pool(x, kernel_size=kernel_size, stride=stride, layout=layout, **geometry).maxima(x)


@op(FLOAT, pooling.mean_rule, infer=pooling.infer, gradient=Gradient(pooling.mean_gradient, pooling.mean_gradient_rule))
def avg_pool2d(
    x: Array,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: Layout = "NCHW",
) -> Any:
    """What a ceil-mode window overhangs beyond the padding is never counted."""
    geometry: dict[str, Any] = {"padding": padding, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    pool = pooling.Pool(x, kernel_size=kernel_size, stride=stride, layout=layout, **geometry)
    return pool.sums(x) / pool.divisors()


@op(FLOAT, interpolation.rule, infer=interpolation.infer, gradient=Gradient(interpolation.gradient, interpolation.rule))
def interpolate2d(
    x: Array,
    *,
    size: Pair,
    mode: Literal["nearest", "bilinear"] = "nearest",
    align_corners: bool = False,
    layout: Layout = "NCHW",
) -> Any:
    """Nearest takes cell floor(i * in / out). Bilinear aligns the pixels' centres, or with `align_corners` the ends."""
    return interpolation.resized(x, size=size, mode=mode, align_corners=align_corners, layout=layout)
