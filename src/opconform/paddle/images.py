"""Paddle's convolutions, pooling and normalizations."""

from typing import Any

import numpy as np

from opconform.harness.dtypes import Array
from opconform.harness.slots import Slots
from opconform.paddle.reader import Reader
from opconform.reference_kernels.sliding import channels_first, image_shape, slides, transposed_slides


def _layout(test: Reader, attribute: str = "data_format") -> Any:
    return "NCHW" if (layout := test.attr(attribute, "NCHW")) == "AnyLayout" else layout


def _geometry(test: Reader) -> dict[str, Any]:
    algorithm, given = test.attr("padding_algorithm", "EXPLICIT"), tuple(test.attr("paddings", [0, 0]))
    return {"stride": tuple(test.attr("strides", [1, 1])), "padding": given if algorithm == "EXPLICIT" else algorithm}


def _convolution(test: Reader) -> dict[str, Any]:
    """Paddle drops the dilation when the padding is "SAME"."""
    test.only(fuse_relu_before_depthwise_conv=False)
    test.output("Output")
    geometry, dilation = _geometry(test), tuple(test.attr("dilations", [1, 1]))
    operands = {"x": test.input("Input"), "weight": test.input("Filter"), "bias": test.optional("Bias")}
    attrs = {"dilation": 1 if geometry["padding"] == "SAME" else dilation, "groups": test.attr("groups", 1)}
    return operands | geometry | attrs | {"layout": _layout(test)}


def conv2d(test: Reader) -> Slots:
    return test.call("conv2d", **_convolution(test))


def conv2d_transpose(test: Reader) -> Slots:
    """Paddle's "SAME" is the padding of a forward convolution of the input."""
    given = _convolution(test)
    extent, size = image_shape(given["x"].shape, given["layout"])[2:], given["weight"].shape[2:]
    if given["padding"] == "SAME":
        rows, columns = slides(extent, size, given["stride"], "SAME")
        given["padding"] = rows.before, rows.after, columns.before, columns.after
    extra = test.attr("output_padding", []) or 0
    if wanted := test.attr("output_size", []):
        least = transposed_slides(extent, size, given["stride"], given["padding"], given["dilation"], 0)
        extra = [length - each.length for length, each in zip(wanted, least, strict=True)]
    return test.call("conv2d_transpose", **given, output_padding=extra)


def pool2d(test: Reader) -> Slots:
    x, layout, geometry, size = test.input(), _layout(test), _geometry(test), tuple(test.attr("ksize", []))
    extent, ceil_mode = image_shape(x.shape, layout)[2:], test.attr("ceil_mode", False)
    adaptive, whole = test.attr("adaptive", False), test.attr("global_pooling", False)
    if adaptive or whole:
        counts = (1, 1) if whole else size
        if any(length % count for length, count in zip(extent, counts, strict=True)):
            raise test.cannot(f"adaptive=True with ksize={list(size)}, which does not divide {list(extent)},")
        size = tuple(length // count for length, count in zip(extent, counts, strict=True))
        geometry = {"stride": size, "padding": 0}
    kind, exclusive = test.attr("pooling_type"), test.attr("exclusive", True)
    for each in slides(extent, size, ceil_mode=ceil_mode, **geometry):
        if kind == "avg" and not exclusive and each.before != each.after:
            raise test.cannot("exclusive=False with more padding on one side")
        if ceil_mode and (each.count - 1) * each.stride + each.size < each.before + each.length + each.after:
            raise test.cannot("ceil_mode=True with a last window that starts past the input")
    if kind not in ("max", "avg"):
        raise test.cannot(f"pooling_type={kind!r}")
    more = {"count_include_pad": not exclusive} if kind == "avg" else {}
    return test.call(f"{kind}_pool2d", x=x, kernel_size=size, ceil_mode=ceil_mode, layout=layout, **geometry, **more)


def _statistics(test: Reader, grouped: Array, axis: tuple[int, ...]) -> None:
    test.output("Y")
    test.computed_by("Mean", "mean", x=grouped, axis=axis)
    test.computed_by("Variance", "var", x=grouped, axis=axis)


def layer_norm(test: Reader) -> Slots:
    x, axis = test.input(), test.attr("begin_norm_axis", 1)
    weight, bias = (test.optional(slot, lambda flat: flat.reshape(x.shape[axis:])) for slot in ("Scale", "Bias"))
    _statistics(test, x, tuple(range(x.ndim))[axis:])
    return test.call("layer_norm", x=x, weight=weight, bias=bias, axis=axis)


def _affine(test: Reader) -> dict[str, Any]:
    return {"weight": test.optional("Scale"), "bias": test.optional("Bias"), "layout": _layout(test, "data_layout")}


def group_norm(test: Reader) -> Slots:
    x, groups, affine = test.input(), test.attr("groups"), _affine(test)
    _statistics(test, np.reshape(channels_first(x, affine["layout"]), (len(x), groups, -1)), (2,))
    return test.call("group_norm", x=x, groups=groups, **affine)


def batch_norm(test: Reader) -> Slots:
    """The momentum affects only the running statistics, which are outputs that our op lacks."""
    frozen, infers = test.attr("use_global_stats", False), test.attr("is_test", False)
    learns = test.attr("trainable_statistics", False)
    test.attr("momentum", 0.9, "MomentumTensor")
    test.output("Y")
    operands = {"x": test.input(), "mean": test.input("Mean"), "variance": test.input("Variance")}
    return test.call("batch_norm", **operands, **_affine(test), training=not (frozen or (infers and not learns)))
