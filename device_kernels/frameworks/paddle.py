"""The place `paddle:DEVICE`: PaddlePaddle's ops, eager and as static programs, on any device that it can name."""

# ruff: noqa: E402, F401 - Paddle is quieted before it loads, and the expressions use these names

import os
import re
import warnings
from typing import Any

import numpy as np

os.environ.setdefault("GLOG_minloglevel", "3")  # read once, at import
warnings.filterwarnings("ignore", "No ccache found")  # for extensions, which we do not build
import paddle
import paddle.nn.functional as F

from opconform.device_kernels.frameworks.paddle_spellings import (
    ABSENT_DTYPES,
    axes_of,
    bound,
    cross_entropy,
    dtype_of,
    heads_inside,
    in_program,
    in_turn,
    listed,
    of_one_shape,
    on,
    pad,
    padding_of,
    parameter,
    roll,
    rounds_up,
    scalar,
    shaped_inverse,
    squeeze,
    tensors,
    trailing,
    vjp,
)
from opconform.device_kernels.frameworks.spellings import only_axis, pair, require, slices
from opconform.device_kernels.frameworks.table import Table, alike
from opconform.harness.dtypes import NAME, Array, bfloat16
from opconform.harness.errors import Unavailable
from opconform.harness.memory import split_view
from opconform.harness.place import Place

_REDUCED = "axis=axes_of(axis), keepdim=keepdims"
_WINDOW = "stride=stride, padding=padding_of(padding), data_format=layout"
_POOLING = f"x, kernel_size, {_WINDOW}, ceil_mode=ceil_mode and rounds_up(x, kernel_size, stride, padding, layout)"
_MOMENTS = (
    "param.clone(), grad, scalar(learning_rate, param), moment1.clone(), moment2.clone(), None, "
    "scalar(beta1**step, param), scalar(beta2**step, param), None, None, beta1, beta2, epsilon"
)
EXPRESSIONS = {
    # An operator is Paddle's way to take a Python scalar; on two tensors it runs the function's kernel.
    **alike("x {} y", "add=+ subtract=- multiply=* divide=/ floor_divide=// remainder=% pow=** less=< greater=>"),
    **{"equal": "x == y", "not_equal": "x != y", "less_equal": "x <= y", "greater_equal": "x >= y"},
    **alike(
        "paddle.{}(x)",
        "isfinite isinf isnan signbit logical_not bitwise_invert square reciprocal negative=neg positive abs conj real "
        "imag ceil floor round trunc sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh "
        "tanh asinh acosh atanh erf erfinv matrix_transpose",
    ),
    **alike(
        "paddle.{}(*tensors(x, y))",
        "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift "
        "copysign nextafter maximum minimum logaddexp hypot atan2",
    ),
    "isclose": "paddle.isclose(*of_one_shape(*tensors(x, y)), rtol, atol, equal_nan)",
    "where": "paddle.where(condition, *tensors(x, y))",
    "sign": "(paddle.sgn if paddle.is_complex(x) else paddle.sign)(x)",
    "clip": "paddle.clip(x, bound(min), bound(max))",
    "scale": "paddle.scale(x, scale, bias, bias_after_scale)",
    "astype": "paddle.cast(x, dtype_of(dtype))",
    **alike("F.{}(x)", "relu relu6 silu sigmoid log_sigmoid hard_swish=hardswish"),
    "leaky_relu": "F.leaky_relu(x, negative_slope)",
    "elu": "F.elu(x, alpha)",
    "gelu": "F.gelu(x, approximate)",
    "softplus": "F.softplus(x, beta, threshold)",
    "hard_sigmoid": "F.hardsigmoid(x, slope, offset)",
    **alike(f"paddle.{{}}(x, {_REDUCED}, dtype=dtype_of(dtype))", "sum prod"),
    **alike(f"paddle.{{}}(x, {_REDUCED})", "mean argmax argmin all any count_nonzero logsumexp"),
    # As documented, max gives the whole gradient to each of several ties, and amax shares it out.
    **alike(f"(paddle.{{0}} if x.stop_gradient else paddle.a{{0}})(x, {_REDUCED})", "max min"),
    "var": f"paddle.var(x, {_REDUCED}, correction=correction)",
    "std": f"require(correction in (0, 1), 'this correction') and paddle.std(x, {_REDUCED}, unbiased=bool(correction))",
    "vector_norm": f"paddle.linalg.vector_norm(x, ord, {_REDUCED})",
    "squared_l2_norm": "paddle._C_ops.squared_l2_norm(x).reshape([])",
    "add_n": "paddle.add_n(list(arrays))",
    **alike(
        "require(not include_initial, 'include_initial') and paddle.{}(x, only_axis(x, axis), dtype=dtype_of(dtype))",
        "cumulative_sum=cumsum cumulative_prod=cumprod",
    ),
    "diff": "require(n, 'n=0') and paddle.diff(x, n, axis, prepend, append)",
    **alike("F.{}(x, axis)", "softmax log_softmax"),
    "layer_norm": "F.layer_norm(x, trailing(x, axis), parameter(weight), parameter(bias), epsilon)",
    "rms_norm": "F.rms_norm(x, trailing(x, axis), weight, epsilon)[0]",
    "group_norm": "F.group_norm(x, groups, epsilon, weight, bias, layout)",
    "batch_norm": (
        "F.batch_norm(x, *map(parameter, (mean.clone(), variance.clone(), weight, bias)), "
        "training, 0.9, epsilon, layout)"
    ),
    "matmul": "paddle.matmul(x, y)",
    "vecdot": "require(x.shape[axis] == y.shape[axis], 'a check of the axis') and paddle.vecdot(x, y, axis)",
    "tensordot": "paddle.tensordot(x, y, axes)",
    "conv2d": f"F.conv2d(x, weight, bias, {_WINDOW}, dilation=dilation, groups=groups)",
    "conv2d_transpose": (
        "require(padding != 'SAME' or pair(stride) == (1, 1), 'an output of the input size times the stride') and "
        f"F.conv2d_transpose(x, weight, bias, {_WINDOW}, output_padding=output_padding, "
        "dilation=dilation, groups=groups)"
    ),
    "max_pool2d": f"require(pair(dilation) == (1, 1), 'dilation') and F.max_pool2d({_POOLING})",
    "avg_pool2d": f"F.avg_pool2d({_POOLING}, exclusive=not count_include_pad)",
    "interpolate2d": "F.interpolate(x, pair(size), mode=mode, align_corners=align_corners, data_format=layout)",
    "attention": (
        "heads_inside(F.scaled_dot_product_attention("
        "*map(heads_inside, (query, key, value)), mask, is_causal=causal, scale=scale, enable_gqa=False))"
    ),
    "reshape": "require(0 not in listed(shape) or 0 in x.shape, 'a size of 0') and paddle.reshape(x, listed(shape))",
    "permute_dims": "paddle.transpose(x, listed(axes))",
    "moveaxis": "paddle.moveaxis(x, source, destination)",
    "expand_dims": "require(in_turn(axis), 'axes out of order') and paddle.unsqueeze(x, axis)",
    "squeeze": "squeeze(x, axes_of(axis))",
    "broadcast_to": "paddle.broadcast_to(x, listed(shape))",
    "concat": "require(axis is not None, 'axis=None') and paddle.concat(list(arrays), axis)",
    "stack": "paddle.stack(list(arrays), axis)",
    "unstack": "paddle.unstack(x, axis)",
    "split": "paddle.split(x, sections, axis)",
    "slice": "x[slices(x.ndim, axes, starts, ends, steps)]",
    "flip": "paddle.flip(x, list(range(x.ndim)) if axis is None else listed(axis))",
    "roll": "roll(x, shift, axis)",
    "repeat": (
        "require(hasattr(repeats, 'shape') or repeats, 'repeats=0') and paddle.repeat_interleave(x, repeats, axis)"
    ),
    "tile": "paddle.tile(x, listed(repetitions))",
    "pad": "pad(x, widths, mode, value)",
    **alike("require(abs(k) < 2**31, 'a diagonal past int32') and paddle.{}(x, k)", "tril triu"),
    "take": "paddle.index_select(x, indices, only_axis(x, axis))",
    "take_along_axis": "paddle.take_along_axis(x, indices, axis)",
    "gather_nd": "paddle.gather_nd(x, indices)",
    **alike(
        "paddle.put_along_axis(x, indices, updates, axis, '{}', broadcast=False)", "scatter=assign scatter_add=add"
    ),
    "masked_select": "paddle.masked_select(x, mask)",
    # Paddle's padding_idx zeroes that row of the output as well as of the gradient.
    "embedding": (
        "require(padding_idx is None or not weight.stop_gradient, 'such padding') "
        "and F.embedding(indices, weight, padding_idx)"
    ),
    "one_hot": "require(dtype_of(dtype) in (None, 'float32'), 'this dtype') and F.one_hot(x, num_classes)",
    "nonzero": "paddle.nonzero(x, as_tuple=True)",
    **alike("paddle.{}(x, axis, descending, stable)", "sort argsort"),
    "topk": "require(k, 'k=0') and paddle.topk(x, k, axis, largest)",
    "searchsorted": "paddle.searchsorted(*tensors(x, y), side=side, sorter=sorter)",
    "isin": "paddle.isin(*tensors(x, y), invert=invert)",
    "unique_values": "paddle.unique(x)",
    "unique_counts": "paddle.unique(x, return_counts=True)",
    "unique_inverse": "shaped_inverse(x, 1, *paddle.unique(x, return_inverse=True))",
    "unique_all": "shaped_inverse(x, 2, *paddle.unique(x, True, True, True))",
    "full": "on(device) and paddle.full(listed(shape), fill_value, dtype_of(dtype))",
    "full_like": "paddle.full_like(x, fill_value, dtype_of(dtype))",
    **alike("on(device) and paddle.{}(listed(shape), dtype_of(dtype))", "zeros ones"),
    **alike("paddle.{}(x, dtype_of(dtype))", "zeros_like ones_like"),
    "arange": "on(device) and paddle.arange(start, stop, step, dtype_of(dtype))",
    "linspace": (
        "require(endpoint, 'endpoint=False') and on(device) and paddle.linspace(start, stop, num, dtype_of(dtype))"
    ),
    "eye": "require(not k, 'another diagonal') and on(device) and paddle.eye(n_rows, n_cols, dtype_of(dtype))",
    "meshgrid": "paddle.meshgrid(*arrays, indexing=indexing)",
    "softmax_cross_entropy": "cross_entropy(logits, labels, axis, ignore_index)",
    "sigmoid_cross_entropy": "F.binary_cross_entropy_with_logits(logits, labels, reduction='none')",
    "huber_loss": "F.smooth_l1_loss(*tensors(x, y), 'none', delta)",
    # These kernels, which paddle.optimizer calls, update their operands.
    "sgd": "paddle._C_ops.sgd_(param.clone(), scalar(learning_rate, param), grad, None, False)[0]",
    "momentum": (
        "paddle._C_ops.momentum_(param.clone(), grad, velocity.clone(), scalar(learning_rate, param), None, "
        "mu, nesterov, '', 0.0, False, 1.0)[:2]"
    ),
    "adam": f"paddle._C_ops.adam_({_MOMENTS}, False, 1000, False, False, False)[:3]",
    "adamw": f"paddle._C_ops.adamw_({_MOMENTS}, 1.0, weight_decay, True, False, 1000, False, False, False)[:3]",
    "uniform": "on(device) and paddle.seed(seed) and paddle.uniform(listed(shape), dtype_of(dtype), low, high)",
    "normal": (
        "on(device) and paddle.seed(seed) "
        "and paddle.tensor.random.gaussian(listed(shape), mean, std, dtype=dtype_of(dtype))"
    ),
    "dropout": "paddle.seed(seed) and F.dropout(x, p, training=training)",
}
_DTYPES = {
    **dict.fromkeys(EXPRESSIONS, tuple(name for name in NAME.values() if name not in ABSENT_DTYPES)),
    **dict.fromkeys(("momentum", "adam", "adamw"), ("float32", "float64")),  # a half type's state is float32
}
TRAITS = ("no_promotion", "narrow_integer_sum", "unordered_ties")
# Its own words for a dtype or an input that it does not take on purpose.
_NO_KERNEL = re.compile(
    r"with key \((?!Undefined).* is not registered|Check data type error for op|The data type of '.*' in [\w.]+ must be"
    r"|The dtype of \w+ of \w+ must be one of|kernel output args \(0\) defs should equal op outputs"
    r"|dimension of input X must smaller than or equal to 5|dimensions of logsumexp should be less or equal than 4"
    r"|'epsilon' in Op\(LayerNorm\) should be between|min\. But received min = .*nan"
    r"|The kernel `\w+` is not registered|OneDNN works only for inference|Layer Norm supports only last logical axis"
    r"|must be double, but got complex"
)


def place(device: str) -> Place:
    device = device or "cpu"
    try:
        on(device)
    except (ValueError, IndexError) as error:
        raise Unavailable(f"Paddle has no device {device!r}: {error}") from error
    paddle.disable_signal_handler()  # which prints a trace for each crash
    # The CPU must not stand in for a device's missing kernel.
    paddle.set_flags({"FLAGS_enable_api_kernel_fallback": False})
    on_host = device.lower() == "cpu"
    table = Table(
        __name__,
        EXPRESSIONS,
        moved=_moved,
        fetched="(each.astype('float32') if each.dtype == paddle.bfloat16 else each).numpy()",
        constants={"device": device},
        autograd="vjp",
        graph="in_program",
        setup="paddle.set_device(device)",
    )
    return table.place(
        dtypes=_DTYPES,
        traits=TRAITS,
        library="paddle",
        to_device=lambda array: _to_device(array, device),
        to_host=_to_host,
        synchronize=lambda: on_host or paddle.device.synchronize(device),
        make_dense=lambda tensor: tensor.contiguous(),
        takes_scalars=True,
        is_unsupported=lambda error: bool(_NO_KERNEL.search(str(error))),
        forkable=on_host,
        version=paddle.__version__,
    )


def _to_device(array: Array, device: str) -> Any:
    on(device)
    dtype_of(array.dtype)
    buffer, offset, shape, strides = split_view(array.view(np.uint16) if array.dtype == bfloat16 else array)
    if array.flags.c_contiguous and not offset:
        return paddle.to_tensor(buffer[: array.size].reshape(shape))
    return paddle.to_tensor(buffer).as_strided(shape, strides, offset * array.itemsize)


def _to_host(tensor: Any) -> Array:
    array: Array = tensor.numpy()
    return array.view(bfloat16) if tensor.dtype == paddle.bfloat16 else array


def _moved(name: str, array: Array) -> str:
    _, offset, shape, strides = split_view(array)
    if array.flags.c_contiguous and not offset:
        return f"paddle.to_tensor({name}, '{array.dtype}')"
    return f"paddle.to_tensor({name}.base, '{array.dtype}').as_strided({shape}, {strides}, {offset * array.itemsize})"
