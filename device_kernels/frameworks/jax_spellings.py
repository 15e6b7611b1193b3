"""Where JAX spells an op's attributes in another way than the catalogue does."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from opconform.device_kernels.frameworks.spellings import fixed_sides, image_axes, pair, require


def device_of(name: str) -> Any:
    platform, _, number = name.partition(":")
    return jax.devices(platform)[int(number or 0)]


def trailing(x: Any, axis: int) -> tuple[int, ...]:
    require(-x.ndim <= axis < x.ndim, "one axis for the rest")
    return tuple(range(axis % x.ndim, x.ndim))


def conv2d(x: Any, weight: Any, stride: Any, padding: Any, dilation: Any, groups: int, layout: str) -> Any:
    padding = padding if isinstance(padding, str) else fixed_sides(padding)
    return lax.conv_general_dilated(
        x, weight, pair(stride), padding, None, pair(dilation), (layout, "OIHW", layout), groups, precision="highest"
    )


def conv2d_transpose(x: Any, weight: Any, stride: Any, padding: Any, extra: Any, dilation: Any, layout: str) -> Any:
    """JAX pads the dilated input where the catalogue crops the output."""
    require(padding != "SAME", "SAME padding with the extra cell at the end")
    axes = zip(fixed_sides(padding), weight.shape[2:], pair(dilation), pair(extra), strict=True)
    padding = [((k - 1) * d - before, (k - 1) * d - after + more) for (before, after), k, d, more in axes]
    layouts = layout, "OIHW", layout
    return lax.conv_transpose(x, weight, pair(stride), padding, pair(dilation), layouts, True, "highest")


def max_pool2d(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, layout: str) -> Any:
    def spread(values: Any, rest: Any) -> list[Any]:
        whole = [rest] * 4
        whole[image_axes(layout)] = values
        return whole

    padding = padding if isinstance(padding, str) else spread(fixed_sides(padding), (0, 0))
    size, stride, dilation = (spread(pair(each), 1) for each in (size, size if stride is None else stride, dilation))
    return lax.reduce_window(x, -jnp.inf, lax.max, size, stride, padding, None, dilation)


def resize(x: Any, size: Any, layout: str) -> Any:
    shape = list(x.shape)
    shape[image_axes(layout)] = pair(size)
    return jax.image.resize(x, shape, "bilinear", antialias=False)


def attention(query: Any, key: Any, value: Any, mask: Any, causal: bool, scale: float | None) -> Any:
    """JAX has the heads after the length."""
    require(key.shape[-1] == value.shape[-1], "values of another depth than the keys")
    require(query.shape[1] == key.shape[1], "a check of the heads: it groups them")
    masks = {} if mask is None else {"mask" if mask.dtype == bool else "bias": mask}
    inputs = (each.swapaxes(1, 2) for each in (query, key, value))
    return jax.nn.dot_product_attention(*inputs, scale=scale, is_causal=causal, **masks).swapaxes(1, 2)


def along(x: Any, indices: Any, axis: int) -> Any:
    index = list(jnp.indices(x.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def vjp(function: Callable[..., Any], inputs: list[Any], cotangents: Any) -> Any:
    def floating(*inputs: Any) -> tuple[Any, ...]:
        return tuple(each for each in jax.tree.leaves(function(*inputs)) if jnp.issubdtype(each.dtype, jnp.floating))

    return jax.vjp(floating, *inputs)[1](tuple(cotangents))
