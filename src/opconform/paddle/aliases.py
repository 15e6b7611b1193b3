"""The table of Paddle's op types, and how a test is told to be written in Paddle's terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import opconform.paddle.images as images
import opconform.paddle.translations as translations
from opconform.harness.op import all_ops
from opconform.harness.slots import Slots, operand_slots, read_own_slots, slot_key
from opconform.paddle.reader import Reader
from opconform.paddle.translations import Alias, broadcasting, locating, multiplying, reducing

# These choose how a result is computed or where it is left, never what it is. Here the place chooses.
HINTS = ("use_cudnn", "exhaustive_search", "workspace_size_MB", "force_cpu", "numeric_stable_mode", "infer_flags")
# A test that sets one of these is a test of oneDNN.
LIBRARY_SWITCHES = ("use_mkldnn", "use_onednn")
_EXTRA_OUTPUTS = {"argsort": "indices", "huber_loss": "residual", "layer_norm": "mean", "group_norm": "mean"}


def _renamed(op: str, *slots: str, out: str = "Out", fixed: Mapping[str, Any] = {}, **attrs: tuple[Any, ...]) -> Alias:
    """The slots of our operands, in order, and for each of our attributes (Paddle's name, default, tensor slots...)."""

    def alias(test: Reader) -> Slots:
        test.only(**fixed)
        test.output(out)
        pairs = zip(all_ops()[op].operands, slots, strict=False)
        operands = {each.name: test.input_list(slot) if each.is_list else test.input(slot) for each, slot in pairs}
        return test.call(op, **operands, **{name: test.attr(*source) for name, source in attrs.items()})

    return alias


def _triangle(test: Reader) -> Slots:
    return test.call("tril" if test.attr("lower", False) else "triu", x=test.input(), k=test.attr("diagonal", 0))


def _searchsorted(test: Reader) -> Slots:
    test.only(out_int32=False)
    side = "right" if test.attr("right", False) else "left"
    return test.call("searchsorted", x=test.input("SortedSequence"), y=test.input("Values"), side=side)


def _linspace(test: Reader) -> Slots:
    numbers = {slot.lower(): test.attr(slot.lower(), None, slot) for slot in ("Start", "Stop", "Num")}
    return test.call("linspace", **numbers, dtype=test.dtype("dtype", 5))


def _isclose(test: Reader) -> Slots:
    rtol, atol = float(test.attr("rtol", 1e-5, "Rtol")), float(test.attr("atol", 1e-8, "Atol"))
    return test.call("isclose", x=test.input("Input"), y=test.input("Other"), rtol=rtol, atol=atol)


ALIASES: dict[str, Alias] = {
    "less_than": broadcasting("less"),
    "greater_than": broadcasting("greater"),
    **{op: broadcasting(op) for op in ("less_equal", "greater_equal", "equal", "not_equal")},
    "isclose": _isclose,
    **{f"{op}_v2": _renamed(op, "X") for op in ("isfinite", "isinf", "isnan")},
    "bitwise_not": _renamed("bitwise_invert", "X"),
    "elementwise_add": broadcasting("add"),
    "elementwise_sub": broadcasting("subtract"),
    "elementwise_mul": broadcasting("multiply"),
    "elementwise_div": broadcasting("divide"),
    "elementwise_max": broadcasting("maximum"),
    "elementwise_min": broadcasting("minimum"),
    "elementwise_pow": broadcasting("pow"),
    "elementwise_mod": broadcasting("remainder"),
    "elementwise_floordiv": broadcasting("floor_divide"),
    "pow": _renamed("pow", "X", y=("factor", 1.0, "FactorTensor")),
    "scale": _renamed("scale", "X", scale=("scale", 1.0, "ScaleTensor"), bias=("bias", 0.0, "BiasTensor")),
    "clip": _renamed("clip", "X", min=("min", None, "Min"), max=("max", None, "Max")),
    "atan2": _renamed("atan2", "X1", "X2"),
    "round": _renamed("round", "X", fixed={"decimals": 0}),
    "cast": translations.cast,
    "swish": _renamed("silu", "X", fixed={"beta": 1.0}),
    "logsigmoid": _renamed("log_sigmoid", "X"),
    "leaky_relu": _renamed("leaky_relu", "X", negative_slope=("alpha", 0.02)),
    "relu6": _renamed("relu6", "X", fixed={"threshold": 6.0}),
    "hard_swish": _renamed("hard_swish", "X", fixed={"threshold": 6.0, "scale": 6.0, "offset": 3.0}),
    **{f"reduce_{op}": reducing(op) for op in ("sum", "mean", "max", "min", "prod", "all", "any")},
    "logsumexp": reducing("logsumexp", "axis", "keepdim"),
    "mean": _renamed("mean", "X"),
    "squared_l2_norm": _renamed("squared_l2_norm", "X"),
    "sum": _renamed("add_n", "X"),
    "arg_max": locating("argmax"),
    "arg_min": locating("argmin"),
    "cumsum": translations.cumsum,
    "layer_norm": images.layer_norm,
    "group_norm": images.group_norm,
    "batch_norm": images.batch_norm,
    "matmul": multiplying("transpose_X", "transpose_Y"),
    "matmul_v2": multiplying("trans_x", "trans_y"),
    "conv2d": images.conv2d,
    "depthwise_conv2d": images.conv2d,
    "conv2d_transpose": images.conv2d_transpose,
    "pool2d": images.pool2d,
    "transpose2": _renamed("permute_dims", "X", axes=("axis", [])),
    "reshape2": translations.reshape,
    "squeeze2": translations.squeeze,
    "unsqueeze2": translations.unsqueeze,
    "expand_v2": translations.expand,
    "concat": _renamed("concat", "X", axis=("axis", 0, "AxisTensor")),
    "unstack": translations.unstack,
    "split": translations.split,
    "slice": translations.sliced,
    "roll": translations.roll,
    "tile": _renamed("tile", "X", repetitions=("repeat_times", [], "RepeatTimes", "repeat_times_tensor")),
    "pad": translations.pad,
    "tril_triu": _triangle,
    "gather": translations.gather,
    "gather_nd": _renamed("gather_nd", "X", "Index"),
    "take_along_axis": _renamed("take_along_axis", "Input", "Index", out="Result", axis=("Axis",)),
    "scatter": translations.scatter,
    "lookup_table_v2": translations.lookup_table,
    "one_hot_v2": translations.one_hot,
    "argsort": translations.argsort,
    "top_k_v2": translations.top_k,
    "searchsorted": _searchsorted,
    "fill_constant": translations.fill_constant,
    "fill_any_like": translations.fill_any_like,
    "eye": translations.eye,
    "linspace": _linspace,
    "softmax_with_cross_entropy": translations.softmax_with_cross_entropy,
    "sigmoid_cross_entropy_with_logits": translations.sigmoid_cross_entropy,
    "huber_loss": translations.huber_loss,
    "sgd": translations.sgd,
    "momentum": translations.momentum,
    "adam": translations.adam,
    "adamw": translations.adam,
    "dropout": translations.dropout,
}


def _is_in_our_terms(
    op_type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> bool:
    """Where the op has one name in both, it takes a slot or an attribute that is Paddle's alone to mean Paddle's."""
    if (op := all_ops().get(op_type)) is None or _EXTRA_OUTPUTS.get(op_type, "") in map(str.lower, outputs):
        return False
    if op_type == "split" and -1 in np.ravel(attrs.get("sections", ())):
        return False
    if op_type in ("mean", "squared_l2_norm") and not attrs and any(np.shape(out) == (1,) for out in outputs.values()):
        return False
    if op_type == "sum":
        return not any(isinstance(value, list) for value in inputs.values())
    return attrs.keys() <= op.parameters.keys() and set(map(slot_key, inputs)) <= operand_slots(op).keys()


def read_slots(
    op_type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> Slots | None:
    """None for a test that has nothing of Paddle's in it."""
    known = all_ops().get(op_type)
    kept = dict(attrs)
    for name in (*HINTS, *LIBRARY_SWITCHES):
        if known and name in known.parameters:
            continue
        if kept.pop(name, None) and name in LIBRARY_SWITCHES:
            raise ValueError(f"{op_type}: {name}=True asks for a library, and here the place decides; set it to False")
    if op_type in ALIASES and not _is_in_our_terms(op_type, inputs, kept, outputs):
        return ALIASES[op_type](Reader(op_type, inputs, kept, outputs))
    return read_own_slots(op_type, inputs, kept, outputs) if len(kept) < len(attrs) else None
