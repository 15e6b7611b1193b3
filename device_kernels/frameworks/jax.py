"""The place `jax:DEVICE`: JAX's ops and its autodiff, under jit, with 64-bit dtypes on."""

# ruff: noqa: F401 - the expressions use these names

import os
import re
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from opconform.device_kernels.frameworks.jax_spellings import (
    along,
    attention,
    conv2d,
    conv2d_transpose,
    device_of,
    max_pool2d,
    resize,
    trailing,
    vjp,
)
from opconform.device_kernels.frameworks.numpy_like import numpy_like
from opconform.device_kernels.frameworks.spellings import cuts, given, refuse, require, slices
from opconform.device_kernels.frameworks.table import Table, alike
from opconform.harness.call import Call
from opconform.harness.dtypes import FLOAT
from opconform.harness.errors import Unavailable
from opconform.harness.op import Op
from opconform.harness.place import Kernel, Place

EXPRESSIONS = numpy_like("jnp") | {
    **alike("jax.nn.{}(x)", "relu relu6 silu sigmoid log_sigmoid hard_swish"),
    **alike("special.{}(x)", "erf erfc erfinv"),
    "rsqrt": "lax.rsqrt(x)",
    "leaky_relu": "jax.nn.leaky_relu(x, negative_slope)",
    "elu": "jax.nn.elu(x, alpha)",
    "gelu": "jax.nn.gelu(x, approximate)",
    "softplus": "jax.nn.softplus(x) if beta == 1 and threshold >= 20 else refuse('beta or a threshold')",
    "hard_sigmoid": "jax.nn.hard_sigmoid(x) if (slope, offset) == (1 / 6, 0.5) else refuse('another slope or offset')",
    "logsumexp": "jax.nn.logsumexp(x, axis, keepdims=keepdims)",
    **alike("jax.nn.{}(x, axis)", "softmax log_softmax"),
    "layer_norm": "jax.nn.standardize(x, trailing(x, axis), epsilon=epsilon, algorithm='stable') "
    "if weight is bias is None else refuse('a weight or a bias')",
    "conv2d": "require(bias is None, 'a bias') and conv2d(x, weight, stride, padding, dilation, groups, layout)",
    "conv2d_transpose": "require(bias is None and groups == 1, 'a bias or groups') and "
    "conv2d_transpose(x, weight, stride, padding, output_padding, dilation, layout)",
    "max_pool2d": "require(not ceil_mode, 'ceil_mode') and "
    "max_pool2d(x, kernel_size, stride, padding, dilation, layout)",
    "interpolate2d": "resize(x, size, layout) if mode == 'bilinear' and not align_corners "
    "else refuse('this way of sampling')",
    "attention": "attention(query, key, value, mask, causal, scale)",
    "scatter": "jnp.put_along_axis(x, indices, updates, axis, inplace=False)",
    "scatter_add": "x.at[along(x, indices, axis)].add(updates)",
    "embedding": "jnp.take(weight, indices, 0) if padding_idx is None else refuse('padding_idx')",
    "one_hot": "jax.nn.one_hot(x, num_classes, dtype=dtype)",
    **alike("jnp.{}(x, axis, stable=stable, descending=descending)", "sort argsort"),
    "topk": "lax.top_k(x, k, axis=axis) if largest else refuse('the smallest elements')",
    "uniform": "jax.random.uniform(jax.random.key(seed), shape, dtype, low, high)",
    "normal": "jax.random.normal(jax.random.key(seed), shape, dtype) if (mean, std) == (0, 1) "
    "else refuse('a mean or a deviation')",
}
TRAITS = (
    "sampled_shapes",
    "unordered_nans:topk",  # XLA's total order puts a NaN where its sign says
    "flushes_subnormals",
    "unchecked_indices",
    "narrow_integer_sum:cumulative_prod",
    "int32_indices:topk",
    "int32_indices:searchsorted",
)
# jit needs to know the output's shape, and in these it depends on the data.
_EAGER = ("nonzero", "masked_select", "unique_values", "unique_counts", "unique_inverse", "unique_all")
_NO_KERNEL = re.compile(
    r"does not accept dtype|(Differentiation|Transpose) rule .* not implemented|is not supported by dot_general on"
    r"|An overflow was encountered while parsing an argument"  # a Python integer must fit in int64
)
_FULL_PRECISION = """jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")"""
_SETUP = f'{_FULL_PRECISION}\njax.config.update("jax_default_device", device_of(device))'


class _Jitted(Table):
    def kernel(self, op: Op, expression: str, *, is_gradient: bool = False) -> Kernel:
        eager, device = super().kernel(op, expression, is_gradient=is_gradient), device_of(self.constants["device"])

        def kernel(*args: Any, **kwargs: Any) -> Any:
            call = Call.received(op, args, kwargs, is_gradient)
            with jax.default_device(device):
                if not self.staged(call, "direct"):
                    return jax.block_until_ready(eager(*args, **kwargs))
                operands = {name: call.arguments.pop(name) for name in dict(call.arrays()) if name != "g"}
                constants = tuple(call.arguments.items())
                return jax.block_until_ready(_jit(eager, constants, repr(constants))(*args[:is_gradient], **operands))

        return kernel

    def staged(self, call: Call, via: str) -> str:
        return "" if call.op.name in _EAGER or hasattr(call.arguments.get("repeats"), "shape") else "jax.jit"


@lru_cache(maxsize=64)  # each holds its executables, and a process can map only so many
def _jit(eager: Kernel, constants: tuple[Any, ...], spelling: str) -> Any:
    """`spelling` tells apart the constants that compare equal: 0, 0.0 and -0.0."""
    return jax.jit(partial(eager, **dict(constants)))


def place(device: str) -> Place:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or each worker would take 75% of a GPU
    exec(_FULL_PRECISION)
    try:
        there = device_of(device or "unnamed")
    except (RuntimeError, ValueError, IndexError) as error:
        raise Unavailable(f"device={device!r}: {error}; name one that JAX has, as in jax:cpu or jax:cuda:0") from error
    on_host = there.platform == "cpu"
    table = _Jitted(
        __name__,
        EXPRESSIONS,
        lambda name, array: f"jnp.asarray({name}, '{array.dtype}')",
        constants={"device": device},
        autograd="vjp",
        setup=_SETUP,
    )
    return table.place(
        traits=TRAITS if on_host else (*TRAITS, "nondeterministic"),
        dtypes={"relu6": FLOAT},  # it turns integers into floats
        library="jax",
        to_device=lambda array: jax.device_put(array, there),
        takes_scalars=True,
        is_unsupported=lambda error: bool(_NO_KERNEL.search(str(error))),
        make_dense=lambda array: array,
        forkable=False,
        version=jax.__version__,
        hardware="" if on_host else there.device_kind,
    )
