"""Models of one ONNX node, and the catalogue's attributes in ONNX's terms. Scripts quote these."""

import ctypes
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from opconform.device_kernels.frameworks.spellings import pair, require
from opconform.harness.dtypes import Array


@dataclass(frozen=True)
class Fed:
    """An input whose lengths are left open, so that one session serves them all."""

    element_type: int
    rank: int


def node(op_type: str, *inputs: Any, **attributes: Any) -> Array:
    return nodes(op_type, inputs, 1, **attributes)[0]


def nodes(op_type: str, inputs: Any, outputs: int, **attributes: Any) -> list[Array]:
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    if inputs and getattr(inputs[0], "dtype", None) == np.float64:
        inexact = [x for x in attributes.values() if isinstance(x, float) and float(np.float32(x)) != x]
        require(not inexact, "an attribute with more digits than float32")
    arrays = {f"x{index}": np.asarray(x, order="C") for index, x in enumerate(inputs) if hasattr(x, "dtype")}
    slots = tuple(Fed(type_of(x.dtype), x.ndim) if hasattr(x, "dtype") else x for x in inputs)
    make = session_of.__wrapped__ if {"seed", "value"} & attributes.keys() else session_of  # a generator has state
    to_value = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    feed = {name: to_value(x, type_of(x.dtype)) for name, x in arrays.items()}
    return [to_array(each) for each in make(op_type, slots, outputs, **attributes).run_with_ort_values(None, feed)]


@lru_cache(maxsize=32)
def session_of(op_type: str, slots: Any, outputs: int, **attributes: Any) -> Any:
    """A slot is fed, or holds a tuple of constant integers, or is None for an optional input that is left out."""
    names, results = ["" if x is None else f"x{i}" for i, x in enumerate(slots)], [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph([helper.make_node(op_type, names, results, **attributes)], op_type, [], [])
    graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    for name, slot in zip(names, slots, strict=True):
        if isinstance(slot, Fed):
            graph.input.append(helper.make_tensor_value_info(name, slot.element_type, [None] * slot.rank))
        elif slot is not None:
            graph.initializer.append(numpy_helper.from_array(np.array(slot, np.int64), name))
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset_of(op_type))])
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0)


@cache
def opset_of(op_type: str) -> int:
    """That of the runtime's newest kernel for the operator, or else of the function that defines it."""
    state = onnxruntime.capi.onnxruntime_pybind11_state
    kernels = [k.version_range[0] for k in state.get_all_opkernel_def() if (k.op_name, k.domain) == (op_type, "")]
    found = kernels or [s.since_version for s in state.get_all_operator_schema() if (s.name, s.domain) == (op_type, "")]
    require(found, op_type)
    return int(np.max([*found, 7]))  # the oldest that the runtime loads


def to_array(value: Any) -> Array:
    """OrtValue.numpy knows no bfloat16."""
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) if all(value.shape()) else b""
    return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(value.element_type())).reshape(value.shape())


@cache
def type_of(dtype: Any) -> int:
    require(np.dtype(dtype).kind != "c", "complex numbers")
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def ints(values: Any) -> Any:
    return None if values is None else tuple(map(int, np.ravel(values)))


def ranked(x: Array) -> Array:
    require(x.ndim, "this for a 0-d input")
    return x


def keeps(x: Array, dtype: Any) -> bool:
    return require(dtype is None or dtype == x.dtype, "a result of another dtype")


def reduce(op_type: str, x: Array, axis: Any, keepdims: bool) -> Array:
    axes = range(x.ndim) if axis is None else ints(axis)
    require(len({each + x.ndim * (each < 0) for each in axes}) == len(axes), "a refusal of a repeated axis")
    require(op_type != "ReduceMean" or x.size, "the mean of nothing, which ONNX leaves undefined")
    return node(op_type, x, ints(axis), keepdims=keepdims, noop_with_empty_axes=axis == ())


def or_neutral(operand: Array | None, neutral: int, x: Array, shape: Any) -> Array:
    return np.full(shape, neutral, x.dtype) if operand is None else operand


def affine(x: Array, weight: Array | None, bias: Array | None) -> tuple[Array, Array]:
    return or_neutral(weight, 1, x, x.shape[1:2]), or_neutral(bias, 0, x, x.shape[1:2])


def stashing(x: Array, epsilon: float) -> dict[str, Any]:
    return {"epsilon": float(epsilon), "stash_type": type_of("float64" if x.dtype == np.float64 else "float32")}


def channels_first(layout: str) -> bool:
    return require(layout == "NCHW", "channels last")


def window(layout: str, stride: Any, padding: Any) -> dict[str, Any]:
    channels_first(layout)
    if isinstance(padding, str):
        return {"strides": pair(stride), "auto_pad": "SAME_UPPER" if padding == "SAME" else padding}
    pads = pair(padding)
    return {"strides": pair(stride), "pads": pads[::2] + pads[1::2] if len(pads) == 4 else pads * 2}


def pooling(layout: str, size: Any, stride: Any, padding: Any, ceil_mode: bool) -> dict[str, Any]:
    stride = size if stride is None else stride
    return window(layout, stride, padding) | {"kernel_shape": pair(size), "ceil_mode": ceil_mode}


def resize(x: Array, size: Any, mode: str, align_corners: bool, layout: str) -> Array:
    shape = (*x.shape[:2], *pair(size)) if layout == "NCHW" else (x.shape[0], *pair(size), x.shape[-1])
    mapping = "align_corners" if align_corners else "asymmetric" if mode == "nearest" else "half_pixel"
    modes = {"mode": mode.removeprefix("bi"), "coordinate_transformation_mode": mapping, "nearest_mode": "floor"}
    return node("Resize", x, None, None, ints(shape), **modes)


def one_way(x: Array, shape: Any) -> bool:
    """Expand broadcasts the shape to the input too."""
    return require(np.broadcast_shapes(x.shape, shape) == ints(shape), "one-way broadcasting")


def aligned(x: Array, indices: Array, axis: int) -> bool:
    """Off the axis, ONNX reads shorter indices as a corner of x, and never broadcasts."""
    lengths = [(n, m) for at, (n, m) in enumerate(zip(x.shape, indices.shape, strict=False)) if at != axis % x.ndim]
    return require(all(n == m or m > n > 1 for n, m in lengths), "broadcast indices")


def positions(x: Array) -> Array:
    return np.tile(np.arange(x.shape[2]), (x.shape[0], 1))


def split(x: Array, sections: Any, axis: int) -> list[Array]:
    if isinstance(sections, int):
        return nodes("Split", [x], sections, axis=axis, num_outputs=sections)
    return nodes("Split", [x, ints(sections)], len(sections), axis=axis)


def flip(x: Array, axes: tuple[int, ...]) -> Array:
    back = (-1,) * len(axes)
    return node("Slice", x, back, (-(2**63),) * len(axes), axes, back)


def unique(x: Array) -> list[Array]:
    values, indices, inverse, counts = nodes("Unique", [x], 4)
    return [values, indices, inverse.reshape(x.shape), counts]


def filled(shape: Any, value: Any, dtype: Any) -> Array:
    require(dtype is not None, "a default dtype")
    return node("ConstantOfShape", ints(shape), value=numpy_helper.from_array(np.array([value]).astype(dtype)))


def arange(start: Any, stop: Any, step: Any, dtype: Any) -> Array:
    limits = [start, stop, step]
    require(dtype is not None and np.array(limits).astype(dtype).tolist() == limits, "limits of another dtype")
    return node("Range", *(np.array(each, dtype) for each in limits))


def random(op_type: str, shape: Any, dtype: Any, **attributes: Any) -> Array:
    require(shape != (), "a 0-d result")
    return node(op_type, shape=np.ravel(shape).tolist(), dtype=type_of(dtype or "float32"), **attributes)
