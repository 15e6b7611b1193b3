"""Where PyTorch spells an op's attributes in another way than the catalogue does."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from opconform.device_kernels.frameworks.spellings import fixed_sides, pair, refuse, require, sides


@cache
def dtype_of(dtype: Any) -> Any:
    return None if dtype is None else getattr(torch, str(dtype))


def dims(axis: Any) -> Any:
    return refuse("a reduction over no axes: dim=() means all of them") if axis == () else axis


def several(value: Any) -> Any:
    return (value,) if isinstance(value, int) else value


def squeeze(x: Any, axis: Any) -> Any:
    require(all(x.size(each) == 1 for each in several(axis)), "a squeeze that insists on a length of 1")
    return torch.squeeze(x, axis)


def roll(x: Any, shift: Any, axis: Any) -> Any:
    if axis is None:
        return torch.roll(x, shift)
    return torch.roll(x, (shift,) * len(several(axis)) if isinstance(shift, int) else shift, dims(axis))


def prod(x: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
    if axis is None:
        return require(not keepdims, "keepdims without an axis") and torch.prod(x, dtype=dtype)
    return require(len(several(axis)) == 1, "several axes") and torch.prod(x, *several(axis), keepdims, dtype=dtype)


def scan(function: Any, x: Any, axis: int | None, dtype: Any, include_initial: bool) -> Any:
    require(not include_initial and (axis is not None or x.ndim == 1), "include_initial, or a scan without an axis")
    return function(x, axis or 0, dtype=dtype)


def trailing(x: Any, axis: int) -> Any:
    return require(-x.ndim <= axis < x.ndim, "an axis: it takes a shape") and x.shape[axis:]


def in_layout(layout: str, function: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's NHWC is a view with channels-last strides."""
    if layout == "NCHW":
        return function(x, *args, **kwargs)
    return function(x.movedim(-1, 1), *args, **kwargs).movedim(1, -1)


def even(padding: list[tuple[int, int]]) -> list[int]:
    require(all(before == after for before, after in padding), "uneven padding")
    return [before for before, _ in padding]


def conv2d(x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    if padding == "SAME" and pair(stride) == (1, 1):
        padding = "same"
    elif not isinstance(padding, int):
        padding = even(sides(padding, x.shape[2:], weight.shape[2:], stride, dilation))
    return F.conv2d(x, weight, bias, stride, padding, dilation, groups)


def cropped(padding: Any) -> list[int]:
    require(padding != "SAME", "SAME padding of a transposed convolution")
    return even(fixed_sides(padding))


def pool(x: Any, function: Any, size: Any, stride: Any, padding: Any, **options: Any) -> Any:
    stride = size if stride is None else stride
    if padding != 0:
        padding = even(sides(padding, x.shape[2:], size, stride, options.get("dilation", 1)))
        require(all(2 * p <= k for p, k in zip(padding, pair(size), strict=True)), "padding past half a window")
    return function(x, size, stride, padding, **options)


def pad(x: Any, widths: Any, mode: str, value: Any) -> Any:
    if mode == "constant":
        return require(len(widths) == x.ndim, "widths by axis") and F.pad(x, sum(widths[::-1], ()), value=value)
    padded = next((count for count in (1, 2, 3) if x.ndim - count in (1, 2) and not any(map(any, widths[:-count]))), 0)
    require(padded and len(widths) == x.ndim, f"{mode} padding of these axes")
    limits = [n - (mode == "reflect") for n in x.shape[-padded:]]
    fits = mode == "edge" or all(max(each) <= n for each, n in zip(widths[-padded:], limits, strict=True))
    require(fits and all(x.shape[1:]), f"{mode} padding wider than the axis, or of an empty one")
    name = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return F.pad(x, sum(widths[: -padded - 1 : -1], ()), name)


def split(x: Any, sections: Any, axis: int) -> Any:
    if isinstance(sections, int):
        require(sections <= 0 or x.size(axis) % sections == 0, "a split that insists on equal parts")
        return torch.tensor_split(x, sections, axis)
    return torch.split(x, sections, axis)


def cross_entropy(logits: Any, labels: Any, axis: int, ignore_index: int) -> Any:
    require(labels.is_floating_point() or labels.dtype == torch.int64, f"{labels.dtype} labels")
    logits = logits.movedim(axis, min(logits.ndim - 1, 1))
    if labels.is_floating_point():
        return F.cross_entropy(logits, labels.movedim(axis, min(labels.ndim - 1, 1)), reduction="none")
    return F.cross_entropy(logits, labels, ignore_index=ignore_index, reduction="none")


def sgd_step(param: Any, grad: Any, velocity: Any, lr: float, mu: float = 0.0, nesterov: bool = False) -> Any:
    require(velocity is None or mu, "a velocity without momentum")
    state = [each.clone() for each in (param, velocity) if each is not None]
    options = dict(weight_decay=0.0, momentum=mu, lr=lr, dampening=0.0, nesterov=nesterov, maximize=False)
    sgd(state[:1], [grad.clone() if nesterov else grad], state[1:], **options)  # off the CPU, it is updated too
    return state


def adam_step(param: Any, grad: Any, moments: Any, step: int, weight_decay: float, **options: Any) -> Any:
    param, first, second = (each.clone() for each in (param, *moments))
    options |= dict(weight_decay=weight_decay, decoupled_weight_decay=True, amsgrad=False, maximize=False)
    adam([param], [grad], [first], [second], [], [torch.tensor(step - 1.0, dtype=torch.float64)], **options)
    return param, first, second


def seeded(seed: int, device: str) -> Any:
    return torch.Generator(device).manual_seed(seed)


def vjp(function: Callable[..., Any], inputs: list[Any], cotangents: Any) -> Any:
    inputs = [each.detach().requires_grad_() for each in inputs]
    outputs = function(*inputs)
    outputs = [each for each in (outputs if isinstance(outputs, tuple) else [outputs]) if each.is_floating_point()]
    return torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True)
