"""The place `onnxruntime:cpu`: each op is a model of one ONNX node, with constant inputs for its attributes."""

# ruff: noqa: F401 - the expressions use these names

import os
import re

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import, where telemetry starts a thread
import onnxruntime

from opconform.device_kernels.frameworks.onnx_spellings import (
    affine,
    aligned,
    arange,
    channels_first,
    filled,
    flip,
    ints,
    keeps,
    node,
    nodes,
    one_way,
    or_neutral,
    pooling,
    positions,
    random,
    ranked,
    reduce,
    resize,
    split,
    stashing,
    type_of,
    unique,
    window,
)
from opconform.device_kernels.frameworks.spellings import only_axis, pair, require
from opconform.device_kernels.frameworks.table import Table, alike
from opconform.harness.dtypes import BOOL, ORDERED, bfloat16
from opconform.harness.errors import Unavailable
from opconform.harness.place import Place

EXPRESSIONS = {
    **alike(
        "node('{}', x)",
        "isinf=IsInf isnan=IsNaN logical_not=Not bitwise_invert=BitwiseNot reciprocal=Reciprocal negative=Neg "
        "positive=Identity abs=Abs sign=Sign ceil=Ceil floor=Floor round=Round sqrt=Sqrt exp=Exp log=Log sin=Sin "
        "cos=Cos tan=Tan asin=Asin acos=Acos atan=Atan sinh=Sinh cosh=Cosh tanh=Tanh asinh=Asinh acosh=Acosh "
        "atanh=Atanh erf=Erf relu=Relu silu=Swish sigmoid=Sigmoid hard_swish=HardSwish",
    ),
    **alike(
        "node('{}', x, y)",
        "equal=Equal less=Less less_equal=LessOrEqual greater=Greater greater_equal=GreaterOrEqual logical_and=And "
        "logical_or=Or logical_xor=Xor bitwise_and=BitwiseAnd bitwise_or=BitwiseOr bitwise_xor=BitwiseXor add=Add "
        "subtract=Sub multiply=Mul divide=Div pow=Pow maximum=Max minimum=Min matmul=MatMul",
    ),
    **alike("node('BitShift', x, y, direction='{}')", "bitwise_left_shift=LEFT bitwise_right_shift=RIGHT"),
    **alike("node('Mod', x, y, fmod={})", "remainder=0 fmod=1"),
    "where": "node('Where', condition, x, y)",
    "clip": "require(not any(map(np.ndim, (min, max))), 'bounds of any shape') and node('Clip', x, min, max)",
    "astype": "node('Cast', x, to=type_of(dtype))",
    "relu6": "node('Clip', x, np.array(0, x.dtype), np.array(6, x.dtype))",
    "leaky_relu": "node('LeakyRelu', x, alpha=float(negative_slope))",
    "elu": "node('Elu', x, alpha=float(alpha))",
    "gelu": "node('Gelu', x, approximate='tanh' if approximate else 'none')",
    "softplus": "require(beta == 1 and threshold >= 20, 'beta or a threshold') and node('Softplus', x)",
    "hard_sigmoid": "node('HardSigmoid', x, alpha=float(slope), beta=float(offset))",
    **alike("keeps(x, dtype) and reduce('Reduce{}', x, axis, keepdims)", "sum=Sum prod=Prod"),
    **alike("reduce('Reduce{}', x, axis, keepdims)", "mean=Mean max=Max min=Min all=Min any=Max logsumexp=LogSumExp"),
    **alike("node('{}', x, axis=only_axis(x, axis), keepdims=keepdims)", "argmax=ArgMax argmin=ArgMin"),
    "vector_norm": "require(ord in (1, 2), 'this norm') and reduce(f'ReduceL{ord:g}', x, axis, keepdims)",
    "squared_l2_norm": "reduce('ReduceSumSquare', x, None, False)",
    "add_n": "node('Sum', *arrays)",
    **alike(
        "require(not include_initial, 'include_initial') and keeps(x, dtype) "
        "and node('{}', x, np.array(only_axis(x, axis)))",
        "cumulative_sum=CumSum cumulative_prod=CumProd",
    ),
    **alike("node('{}', x, axis=axis)", "softmax=Softmax log_softmax=LogSoftmax"),
    "layer_norm": (
        "node('LayerNormalization', x, or_neutral(weight, 1, x, x.shape[axis:]), bias, "
        "axis=axis, **stashing(x, epsilon))"
    ),
    "rms_norm": (
        "node('RMSNormalization', x, or_neutral(weight, 1, x, x.shape[axis:]), axis=axis, **stashing(x, epsilon))"
    ),
    "group_norm": (
        "channels_first(layout) and node('GroupNormalization', x, *affine(x, weight, bias), "
        "num_groups=groups, **stashing(x, epsilon))"
    ),
    "batch_norm": (
        "channels_first(layout) and nodes('BatchNormalization', [x, *affine(x, weight, bias), mean, variance], "
        "3 if training else 1, training_mode=training, epsilon=float(epsilon))[0]"
    ),
    "conv2d": (
        "node('Conv', x, weight, bias, **window(layout, stride, padding), dilations=pair(dilation), group=groups)"
    ),
    "conv2d_transpose": (
        "node('ConvTranspose', x, weight, bias, **window(layout, stride, padding), "
        "dilations=pair(dilation), group=groups, output_padding=pair(output_padding))"
    ),
    "max_pool2d": (
        "node('MaxPool', x, **pooling(layout, kernel_size, stride, padding, ceil_mode), dilations=pair(dilation))"
    ),
    "avg_pool2d": (
        "node('AveragePool', x, **pooling(layout, kernel_size, stride, padding, ceil_mode), "
        "count_include_pad=count_include_pad)"
    ),
    "interpolate2d": "resize(x, size, mode, align_corners, layout)",
    "attention": (
        "require(scale is None or scale > 0, 'this scale') "
        "and node('Attention', query, key, value, mask, is_causal=causal, scale=scale and float(scale))"
    ),
    "rope": "node('RotaryEmbedding', x, cos, sin, positions(x), interleaved=interleaved)",
    "reshape": "node('Reshape', x, ints(shape), allowzero=1)",
    "permute_dims": "node('Transpose', x, perm=tuple(axis + x.ndim * (axis < 0) for axis in axes) or None)",
    "matrix_transpose": "node('Transpose', x, perm=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))",
    "expand_dims": "node('Unsqueeze', x, ints(axis))",
    "squeeze": "require(axis != (), 'axis=()') and node('Squeeze', x, ints(axis))",
    "broadcast_to": "one_way(x, shape) and node('Expand', x, ints(shape))",
    "concat": "require(axis is not None, 'axis=None') and node('Concat', *arrays, axis=axis)",
    "split": "split(x, sections, axis)",
    "slice": "node('Slice', ranked(x), ints(starts), ints(ends), ints(axes), ints(steps))",
    "flip": "flip(ranked(x), ints(range(x.ndim) if axis is None else axis))",
    "tile": (
        "require(np.size(repetitions) == x.ndim, 'repetitions of another rank') and node('Tile', x, ints(repetitions))"
    ),
    "pad": "node('Pad', ranked(x), ints(np.transpose(widths)), np.array(value).astype(x.dtype), mode=mode)",
    **alike("node('Trilu', x, np.array(k), upper={})", "tril=0 triu=1"),
    "take": "node('Gather', x, indices, axis=only_axis(x, axis))",
    "take_along_axis": "aligned(x, indices, axis) and node('GatherElements', x, indices, axis=axis)",
    "gather_nd": "node('GatherND', x, indices)",
    **alike("node('ScatterElements', x, indices, updates, axis=axis, reduction='{}')", "scatter=none scatter_add=add"),
    "masked_select": (
        "require(x.shape == mask.shape, 'a mask with a shape') and node('Compress', ranked(x), mask.ravel())"
    ),
    "embedding": "node('Gather', weight, indices)",
    "one_hot": "node('OneHot', ranked(x), np.array(num_classes).astype(x.dtype), np.array([0, 1], dtype or 'float32'))",
    "nonzero": "tuple(node('NonZero', ranked(x)))",
    "topk": "nodes('TopK', [x, ints(k)], 2, axis=axis, largest=largest)",
    "unique_values": "node('Unique', x)",
    "unique_counts": "unique(x)[::3]",
    "unique_inverse": "unique(x)[::2]",
    "unique_all": "unique(x)",
    "full": "filled(shape, fill_value, dtype)",
    **alike("filled(shape, {}, dtype or 'float32')", "zeros=0 ones=1"),
    "arange": "arange(*((0, start) if stop is None else (start, stop)), step, dtype)",
    "eye": "node('EyeLike', np.empty((n_rows, n_rows if n_cols is None else n_cols), dtype or 'float32'), k=k)",
    "softmax_cross_entropy": (
        "require(labels.dtype.kind == 'i' and logits.ndim > 1 and axis in (1, 1 - logits.ndim), "
        "'soft labels or this axis') "
        "and node('SoftmaxCrossEntropyLoss', logits, labels, ignore_index=ignore_index, reduction='none')"
    ),
    "uniform": "random('RandomUniform', shape, dtype, seed=float(seed), low=float(low), high=float(high))",
    "normal": "random('RandomNormal', shape, dtype, seed=float(seed), mean=float(mean), scale=float(std))",
    "dropout": "require(p < 1, 'p=1') and node('Dropout', x, np.array(p, 'float64'), np.array(training), seed=seed)",
}
TRAITS = (
    "no_promotion",
    "narrow_integer_sum",
    "empty_extremum_is_identity",
    "nans_are_one_value",
    "unchecked_indices:one_hot",
)
_NO_KERNEL = re.compile(
    r"(Could not find an implementation|Failed to find kernel) for"
    r"|Type Error: Type 'tensor\(\w+\)' of input .* is invalid"
    r"|data type is not supported with ScatterElements|Dilation not supported for AutoPadType"
)


def place(device: str) -> Place:
    if device.lower() not in ("", "cpu"):
        raise Unavailable(f"only ONNX Runtime's CPU provider is adapted, and not {device!r}; use onnxruntime:cpu")
    table = Table(
        __name__,
        EXPRESSIONS,
        moved=lambda name, array: f"{name}.astype('bfloat16')" if array.dtype == bfloat16 else name,
        fetched="each.astype('float32') if each.dtype.name == 'bfloat16' else each",
    )
    return table.place(
        dtypes=dict.fromkeys(EXPRESSIONS, ORDERED) | {"all": BOOL, "any": BOOL},
        traits=TRAITS,
        library="onnxruntime",
        is_unsupported=lambda error: bool(_NO_KERNEL.search(str(error))),
        version=onnxruntime.__version__,
    )
