"""What PaddlePaddle's expressions need besides its own functions. Scripts quote these, so each stands alone."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import paddle
import paddle.nn.functional as F

from opconform.device_kernels.frameworks.spellings import image_axes, pair, require, sides

ABSENT_DTYPES = ("uint16", "uint32", "uint64")  # to Paddle, NumPy's uint16 means bfloat16


def vjp(function: Callable[..., Any], inputs: Sequence[Any], cotangents: Sequence[Any]) -> Any:
    for each in inputs:
        each.stop_gradient = False
    outputs = [each for each in paddle.utils.flatten(function(*inputs)) if paddle.is_floating_point(each)]
    grad = paddle.grad if paddle.in_dynamic_mode() else paddle.autograd.ir_backward.grad
    gradients = grad(outputs, list(inputs), list(cotangents), allow_unused=True)
    return [paddle.zeros_like(x) if g is None else g for x, g in zip(inputs, gradients, strict=True)]


def in_program(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*operands: Any) -> Any:
        if paddle.get_device() != "cpu":  # an executor lets the CPU stand in for a missing kernel, whatever the flags
            function(*operands)
        given, program = paddle.utils.flatten(operands), paddle.static.Program
        feed = {f"x{index}": each.numpy() for index, each in enumerate(given)}
        paddle.enable_static()
        try:
            with paddle.static.program_guard(main := program(), program()):
                inputs = [paddle.static.data(name, list(x.shape), x.dtype) for name, x in zip(feed, given, strict=True)]
                outputs = paddle.utils.flatten(function(*paddle.utils.pack_sequence_as(operands, inputs)))
            results = paddle.static.Executor().run(main, feed, outputs, scope=paddle.static.Scope())
        except Exception as error:
            error.args = (str(error).strip().rpartition("\n\n")[2].strip(),)  # its cause comes after our call stack
            raise
        finally:
            paddle.disable_static()
        return [paddle.to_tensor(each) for each in results]

    return run


def on(device: str) -> bool:
    paddle.set_device(device)
    return True


@cache
def dtype_of(dtype: Any) -> str | None:
    require(str(dtype) not in ABSENT_DTYPES, str(dtype))
    return None if dtype is None else str(dtype)


def tensors(*operands: Any) -> list[Any]:
    like = next(each for each in operands if hasattr(each, "shape"))
    return [paddle.to_tensor(x, like.dtype) if isinstance(x, int | float | complex) else x for x in operands]


def of_one_shape(x: Any, y: Any) -> tuple[Any, Any]:
    require(x.shape == y.shape, "broadcasting here")
    return x, y


def in_turn(axis: Any) -> bool:
    """Paddle inserts several axes one after another."""
    return len(axes := listed(axis)) == 1 or axes == sorted({each for each in axes if each >= 0})


def squeeze(x: Any, axis: Any) -> Any:
    """As documented, Paddle leaves a longer axis alone."""
    require(all(x.shape[each] == 1 for each in listed(axis) if -x.ndim <= each < x.ndim), "a refusal of a longer axis")
    return paddle.squeeze(x, axis)


def roll(x: Any, shift: Any, axis: Any) -> Any:
    return paddle.roll(x, [shift] * len(axis) if isinstance(shift, int) and isinstance(axis, tuple) else shift, axis)


def bound(limit: Any) -> Any:
    if hasattr(limit, "shape"):
        require(not limit.ndim and limit.stop_gradient, "a bound with a shape or a gradient")
    return limit


def scalar(value: float, param: Any) -> Any:
    return paddle.full([1], value, "float64" if param.dtype == paddle.float64 else "float32")


def listed(value: Any) -> list[int]:
    return [value] if isinstance(value, int) else list(value)


def axes_of(axis: Any) -> Any:
    require(axis != (), "axis=(), which to it means every axis")
    return axis


def trailing(x: Any, axis: int) -> list[int]:
    require(-x.ndim <= axis < x.ndim, "an axis, but only a shape")
    return list(x.shape)[axis:]


def parameter(x: Any) -> Any:
    """A norm's operand: flat, and float32 beside a half type."""
    x = x.astype("float32") if x is not None and x.dtype in (paddle.float16, paddle.bfloat16) else x
    return x.flatten() if x is not None and x.ndim > 1 else x


def heads_inside(x: Any) -> Any:
    return x.transpose([0, 2, 1, 3])


def padding_of(padding: Any) -> Any:
    return list(padding) if isinstance(padding, tuple) else padding


def rounds_up(x: Any, size: Any, stride: Any, padding: Any, layout: str) -> bool:
    """By its documented formula, Paddle's ceil mode keeps a last window that starts past the input."""
    extent, stride = list(x.shape)[image_axes(layout)], pair(stride or size)
    padding = sides(padding, extent, size, stride)
    for n, k, step, (before, after) in zip(extent, pair(size), stride, padding, strict=True):
        require(-((k - before - n - after) // step) * step < before + n, "a ceil mode that drops an empty window")
    return True


def pad(x: Any, widths: Any, mode: str, value: Any) -> Any:
    if mode == "constant":
        is_float = isinstance(value, float) or (isinstance(value, int) and float(value) == value)
        require(is_float, "a value that is no float")
        require(len(widths) == x.ndim, "widths for only some axes")
        return F.pad(x, [width for both in widths for width in both], value=value)
    require(3 <= x.ndim <= 5 and widths[:2] == ((0, 0), (0, 0)), "this mode but for the spatial axes of an image")
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return F.pad(x, [width for both in widths[:1:-1] for width in both], mode)


def shaped_inverse(x: Any, position: int, *outputs: Any) -> list[Any]:
    return [each.reshape(x.shape) if index == position else each for index, each in enumerate(outputs)]


def cross_entropy(logits: Any, labels: Any, axis: int, ignore_index: int) -> Any:
    soft = paddle.is_floating_point(labels)
    labels = labels if soft else labels.unsqueeze(axis)
    loss = F.softmax_with_cross_entropy(logits, labels, soft, ignore_index, axis=axis)
    return loss.squeeze(axis)
