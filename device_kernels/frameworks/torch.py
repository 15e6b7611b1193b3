"""The place `torch:DEVICE`: PyTorch's eager ops and its autograd."""

# ruff: noqa: F401 - the expressions use these names

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opconform.device_kernels.frameworks.spellings import pair, refuse, require, slices
from opconform.device_kernels.frameworks.table import Table, alike
from opconform.device_kernels.frameworks.torch_spellings import (
    adam_step,
    conv2d,
    cropped,
    cross_entropy,
    dims,
    dtype_of,
    in_layout,
    pad,
    pool,
    prod,
    roll,
    scan,
    seeded,
    several,
    sgd_step,
    split,
    squeeze,
    trailing,
    vjp,
)
from opconform.harness.dtypes import ALL, Array, bfloat16
from opconform.harness.errors import Unavailable
from opconform.harness.memory import split_view
from opconform.harness.place import Place

_MADE = "dtype=dtype_of(dtype), device=device"
_ADAM = "adam_step(param, grad, (moment1, moment2), step, {}, lr=learning_rate, beta1=beta1, beta2=beta2, eps=epsilon)"
_OPERATORS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
EXPRESSIONS = {
    **{name: f"x {symbol} y" for name, symbol in _OPERATORS.items()},
    **alike(
        "torch.{}(x)",
        """isfinite isinf isnan signbit logical_not bitwise_invert=bitwise_not square reciprocal negative positive abs
        conj=conj_physical real imag ceil floor round trunc sqrt rsqrt exp exp2 expm1 log log1p log2 log10 sin cos tan
        asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv relu sigmoid sign=sgn unique_values=unique""",
    ),
    **alike(
        "torch.{}(x, y)",
        """logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
        add subtract=sub multiply=mul divide=div floor_divide remainder fmod pow copysign nextafter maximum minimum
        logaddexp hypot atan2 matmul""",
    ),
    **alike("F.{}(x)", "relu6 silu log_sigmoid=logsigmoid hard_swish=hardswish"),
    "isclose": "torch.isclose(x, y, rtol, atol, equal_nan)",
    "where": "torch.where(condition, x, y)",
    "clip": "refuse('a clip without bounds') if min is max is None else torch.clamp(x, min, max)",
    "astype": "x.to(dtype_of(dtype), copy=True)",
    "leaky_relu": "F.leaky_relu(x, negative_slope)",
    "elu": "F.elu(x, alpha)",
    "gelu": "F.gelu(x, approximate='tanh' if approximate else 'none')",
    "softplus": "F.softplus(x, beta, threshold)",
    "hard_sigmoid": "F.hardsigmoid(x) if (slope, offset) == (1 / 6, 0.5) else refuse('another slope or offset')",
    **alike("torch.{}(x, dims(axis), keepdims)", "mean max=amax min=amin"),
    **alike("torch.{}(x, axis, keepdims)", "argmax argmin all any"),
    **alike("torch.{}(x, dims(axis), correction=correction, keepdim=keepdims)", "var std"),
    "sum": "torch.sum(x, dims(axis), keepdims, dtype=dtype_of(dtype))",
    "prod": "prod(x, axis, dtype_of(dtype), keepdims)",
    "count_nonzero": "refuse('keepdims') if keepdims else torch.count_nonzero(x, dims(axis))",
    "logsumexp": "torch.logsumexp(x, (tuple(range(x.ndim)) or 0) if axis is None else dims(axis), keepdims)",
    "vector_norm": "torch.linalg.vector_norm(x, ord, dims(axis), keepdims)",
    **alike(
        "scan(torch.{}, x, axis, dtype_of(dtype), include_initial)", "cumulative_sum=cumsum cumulative_prod=cumprod"
    ),
    "diff": "torch.diff(x, n, axis, prepend, append)",
    **alike("torch.{}(x, axis)", "softmax log_softmax unstack=unbind"),
    "layer_norm": "F.layer_norm(x, trailing(x, axis), weight, bias, epsilon)",
    "rms_norm": "F.rms_norm(x, trailing(x, axis), weight, epsilon)",
    "group_norm": "in_layout(layout, torch.group_norm, x, groups, weight, bias, epsilon)",
    "batch_norm": "in_layout(layout, F.batch_norm, x, *[None if training else each for each in (mean, variance)], "
    "weight, bias, training, eps=epsilon)",
    "vecdot": "require(x.size(axis) == y.size(axis), 'a check of the axis: it broadcasts') and "
    "torch.linalg.vecdot(x, y, dim=axis)",
    "tensordot": "torch.tensordot(x, y, axes)",
    "conv2d": "in_layout(layout, conv2d, x, weight, bias, stride, padding, dilation, groups)",
    "conv2d_transpose": "in_layout(layout, F.conv_transpose2d, x, weight, bias, stride, cropped(padding), "
    "output_padding, groups, dilation)",
    "max_pool2d": "in_layout(layout, pool, x, F.max_pool2d, kernel_size, stride, padding, dilation=dilation, "
    "ceil_mode=ceil_mode)",
    "avg_pool2d": "in_layout(layout, pool, x, F.avg_pool2d, kernel_size, stride, padding, ceil_mode=ceil_mode, "
    "count_include_pad=count_include_pad)",
    "interpolate2d": "in_layout(layout, F.interpolate, x, size, mode=mode, align_corners=align_corners or None)",
    "attention": "require(mask is None or not causal, 'a mask with causal') and "
    "F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=scale)",
    **alike("torch.{}(x, shape)", "reshape broadcast_to"),
    "permute_dims": "torch.permute(x, axes)",
    "matrix_transpose": "x.mT",
    "moveaxis": "torch.moveaxis(x, source, destination)",
    "expand_dims": "torch.unsqueeze(x, axis) if isinstance(axis, int) else refuse('several new axes')",
    "squeeze": "squeeze(x, axis)",
    "concat": "refuse('axis=None') if axis is None else torch.cat(arrays, axis)",
    "stack": "torch.stack(arrays, axis)",
    "split": "split(x, sections, axis)",
    "slice": "require(min(steps or [0]) >= 0, 'a negative step') and x[slices(x.ndim, axes, starts, ends, steps)]",
    "flip": "torch.flip(x, tuple(range(x.ndim)) if axis is None else several(axis))",
    "roll": "roll(x, shift, axis)",
    "repeat": "torch.repeat_interleave(x, repeats, axis)",
    "tile": "torch.tile(x, repetitions)",
    "pad": "pad(x, widths, mode, value)",
    **alike("torch.{}(x, k)", "tril triu"),
    "take": "require(axis is not None or x.ndim == 1, 'axis=None') and torch.index_select(x, axis or 0, indices)",
    "take_along_axis": "torch.take_along_dim(x, indices, axis)",
    "gather_nd": "x[indices.unbind(-1)] if indices.size(-1) else refuse('an index of no axes')",
    **alike("torch.{}(x, axis, indices, updates)", "scatter scatter_add"),
    "masked_select": "torch.masked_select(x, mask)",
    "embedding": "F.embedding(indices, weight, padding_idx)",
    "one_hot": "F.one_hot(x, num_classes) if str(dtype) == 'int64' else refuse('a dtype other than int64')",
    "nonzero": "torch.nonzero(x, as_tuple=True) if x.ndim else refuse('rank 0, which it takes for rank 1')",
    "sort": "torch.sort(x, dim=axis, descending=descending, stable=stable).values",
    "argsort": "torch.argsort(x, dim=axis, descending=descending, stable=stable)",
    "topk": "torch.topk(x, k, axis, largest)",
    "searchsorted": "torch.searchsorted(x, y, side=side, sorter=sorter)",
    "isin": "torch.isin(x, y, invert=invert)",
    "unique_counts": "torch.unique(x, return_counts=True)",
    "unique_inverse": "torch.unique(x, return_inverse=True)",
    "full": f"torch.full(several(shape), fill_value, {_MADE})",
    "full_like": "torch.full_like(x, fill_value, dtype=dtype_of(dtype))",
    **alike(f"torch.{{}}(shape, {_MADE})", "zeros ones"),
    **alike("torch.{}(x, dtype=dtype_of(dtype))", "zeros_like ones_like"),
    "arange": f"torch.arange(*((0, start) if stop is None else (start, stop)), step, {_MADE})",
    "linspace": f"torch.linspace(start, stop, num, {_MADE}) if endpoint else refuse('endpoint=False')",
    "eye": f"refuse('k') if k else torch.eye(n_rows, n_rows if n_cols is None else n_cols, {_MADE})",
    "meshgrid": "torch.meshgrid(*arrays, indexing=indexing)",
    "softmax_cross_entropy": "cross_entropy(logits, labels, axis, ignore_index)",
    "sigmoid_cross_entropy": "F.binary_cross_entropy_with_logits(logits, labels, reduction='none')",
    "huber_loss": "F.huber_loss(x, y, 'none', delta)",
    "sgd": "sgd_step(param, grad, None, learning_rate)",
    "momentum": "sgd_step(param, grad, velocity, learning_rate, mu, nesterov)",
    "adam": _ADAM.format(0.0),
    "adamw": _ADAM.format("weight_decay"),
    "uniform": f"torch.empty(shape, {_MADE}).uniform_(low, high, generator=seeded(seed, device))",
    "normal": f"torch.normal(mean, std, shape, generator=seeded(seed, device), {_MADE})",
    "dropout": "torch.manual_seed(seed) and F.dropout(x, p, training)",
}
TRAITS = (
    *("sign_of_nan_is_zero", "signed_integer_sum", "unordered_ties:topk"),
    *(f"no_negative_indices:{name}" for name in ("take", "scatter", "scatter_add")),
    *(f"no_promotion:{name}" for name in ("matmul", "vecdot", "tensordot")),
    *(f"flushes_subnormals:{name}" for name in ("conv2d", "conv2d_transpose", "gelu")),  # oneDNN's bfloat16 does
)
_CUDA_TRAITS = ("flushes_subnormals:scatter_add",)  # the atomic addition of float32 does
_WITHOUT_TF32 = "torch.backends.cudnn.allow_tf32 = False"  # a documented default, and not what float32 means
# Its own words for a dtype or an input that it does not take on purpose.
_NO_KERNEL = re.compile(
    r"not implemented for '\w+'"
    r"|Could not run '[\w:.]+' with arguments from the '\w+' backend"
    r"|is not currently implemented for the \w+ device"
    r"|derivative for [\w:']+ is not implemented"
    r"|Promotion for uint16, uint32, uint64 types is not supported"
    r"|only applicable to index tensor of type LongTensor|indices should be Long|sorter must be a tensor of long"
    r"|Expected a floating point or complex tensor as input|Unsupported input type encountered for isin"
    r"|upper bound and lower bound inconsistent with step sign|Expected more than 1 value per channel when training"
    r"|cannot compute the (inf|-[\d.]+) norm on .* does not have an identity"
    r"|must be Tensor, not (bool|int|float|complex)\b|must be float, not complex"
    r"|received an invalid combination of arguments - got \((Tensor|bool|int|float|complex|NoneType|, )+\)"
)


def place(device: str) -> Place:
    try:
        kind = torch.device(device).type
        module = torch.get_device_module(kind)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise Unavailable(f"device={device!r}: {reason}; name one that torch has, as in torch:cpu") from error
    synchronize = partial(module.synchronize, *[device] * (module.device_count() > 1))
    exec(setup := _WITHOUT_TF32 * (kind == "cuda"))
    return Table(__name__, EXPRESSIONS, _moved, _FETCHED, {"device": device}, autograd="vjp", setup=setup).place(
        traits=TRAITS + ("nondeterministic",) * (kind != "cpu") + _CUDA_TRAITS * (kind == "cuda"),
        dtypes={name: set(ALL) - {np.dtype("uint8")} for name in ("all", "any")},  # documented to give uint8, not bool
        library="torch",
        to_device=partial(_to_device, torch.device(device)),
        to_host=_to_host,
        synchronize=synchronize,
        healthy=lambda: _is_healthy(synchronize),
        takes_scalars=True,
        is_unsupported=lambda error: bool(_NO_KERNEL.search(str(error))),
        make_dense=torch.Tensor.contiguous,
        forkable=kind == "cpu",
        version=torch.__version__,
    )


def _is_healthy(synchronize: Callable[[], Any]) -> bool:
    """After an assertion on a device, every call to it raises until the process ends."""
    try:
        synchronize()
    except RuntimeError:
        return False
    return True


def _with_forward_strides(array: Array) -> Array:
    return array if min(array.strides, default=0) >= 0 else array.copy()


def _to_device(device: Any, array: Array) -> Any:
    if array.base is None and array.flags.c_contiguous and array.size:
        return _shared(array).to(device)
    buffer, offset, shape, strides = split_view(_with_forward_strides(array))
    return _shared(buffer).to(device).as_strided(shape, strides, offset)


def _shared(array: Array) -> Any:
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _to_host(tensor: Any) -> Array:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy(force=True).view(bfloat16))
    return np.asarray(tensor.numpy(force=True))


def _moved(name: str, array: Array) -> str:
    _, offset, shape, strides = split_view(forward := _with_forward_strides(array))
    tensor = f"torch.tensor({{}}, dtype=torch.{array.dtype}, device=device)"
    if forward.flags.c_contiguous and not offset:
        return tensor.format(name if forward is array else f"{name}.copy()")
    return f"{tensor.format(f'{name}.base')}.as_strided({shape}, {strides}, {offset})"


_FETCHED = "(each.float() if each.dtype == torch.bfloat16 else each).numpy(force=True)"
