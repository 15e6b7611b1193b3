"""The Paddle ops whose arguments take more than renaming. The defaults are Paddle's."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.dtypes import Array, DType, int64, is_inexact
from opconform.harness.shapes import normalize_axis
from opconform.harness.slots import Slots, View, unchanged
from opconform.paddle.reader import Reader

Alias: TypeAlias = Callable[[Reader], Slots]

_ADAM_DEFAULTS = {"Beta1": 0.9, "Beta2": 0.999, "Epsilon": 1e-8}


def broadcasting(op: str) -> Alias:
    """`axis` is where the operand of lower rank lines up with the other."""

    def alias(test: Reader) -> Slots:
        axis, rank = test.attr("axis", -1), max(test.peek("X").ndim, test.peek("Y").ndim)

        def aligned(array: Array) -> Array:
            if axis == -1 or array.ndim == rank:
                return array
            if not 0 <= axis <= rank - array.ndim:
                raise ValueError(f"{test.op_type}: axis={axis} does not fit {list(array.shape)} into {rank} dimensions")
            return array.reshape(array.shape + (1,) * (rank - axis - array.ndim))

        return test.call(op, x=test.input("X", aligned), y=test.input("Y", aligned))

    return alias


def _input_of_dtype(test: Reader) -> Array:
    x, declared = test.input(), test.dtype("in_dtype", -1)
    if declared is not None and declared != x.dtype:
        raise ValueError(f"{test.op_type}: in_dtype is {declared}, but X is {x.dtype}")
    return x


def cast(test: Reader) -> Slots:
    return test.call("astype", x=_input_of_dtype(test), dtype=test.dtype("out_dtype"))


def reducing(op: str, axes: str = "dim", keep: str = "keep_dim") -> Alias:
    def alias(test: Reader) -> Slots:
        x, axis = _input_of_dtype(test), test.attr(axes, [0] if axes == "dim" else [])
        whole, dtype = test.attr("reduce_all", False) or not (axis and x.ndim), test.dtype("out_dtype", -1)
        if dtype not in (None, x.dtype) and op not in ("sum", "prod"):
            raise test.cannot(f"out_dtype={dtype}")
        more = {"dtype": dtype} if op in ("sum", "prod") else {}
        return test.call(op, x=x, axis=None if whole else axis, keepdims=test.attr(keep, False), **more)

    return alias


def locating(op: str) -> Alias:
    def alias(test: Reader) -> Slots:
        if (dtype := test.dtype("dtype", 3)) not in (None, int64):
            raise test.cannot(f"dtype={dtype}")
        axis, flat = test.attr("axis", 0), test.attr("flatten", False) or not test.peek().ndim
        return test.call(op, x=test.input(), axis=None if flat else axis, keepdims=test.attr("keepdims", False))

    return alias


def cumsum(test: Reader) -> Slots:
    flat, exclusive, reverse = (test.attr(name, False) for name in ("flatten", "exclusive", "reverse"))
    axis = test.attr("axis", -1)

    def forwards(array: Array) -> Array:
        array = array.ravel() if flat or not array.ndim else array
        return np.flip(array, axis) if reverse else array

    test.output("Out", view=forwards)
    x = test.input("X", lambda x: np.delete(forwards(x), -1, axis) if exclusive else forwards(x))
    return test.call("cumulative_sum", x=x, axis=axis, include_initial=exclusive)


def multiplying(transpose_x: str, transpose_y: str) -> Alias:
    def alias(test: Reader) -> Slots:
        def view(attribute: str) -> View:
            return (lambda array: array.mT if array.ndim > 1 else array) if test.attr(attribute, False) else unchanged

        test.only(alpha=1.0)
        return test.call("matmul", x=test.input("X", view(transpose_x)), y=test.input("Y", view(transpose_y)))

    return alias


def reshape(test: Reader) -> Slots:
    x, shape = test.input(), test.attr("shape", [], "ShapeTensor", "Shape")
    copied = dict(enumerate(x.shape))  # a 0 stands for the input's length
    return test.call("reshape", x=x, shape=[length or copied.get(axis, 0) for axis, length in enumerate(shape)])


def squeeze(test: Reader) -> Slots:
    x = test.input()
    named = {normalize_axis(axis, max(x.ndim, 1), "axes") for axis in test.attr("axes", [])} or range(x.ndim)
    return test.call("squeeze", x=x, axis=[axis for axis in range(x.ndim) if axis in named and x.shape[axis] == 1])


def unsqueeze(test: Reader) -> Slots:
    """Each axis is inserted into the result of the one before."""
    x = test.input()
    added = [False] * x.ndim
    for axis in test.attr("axes", [], "AxesTensorList", "AxesTensor"):
        added.insert(normalize_axis(axis, len(added) + 1, "axes"), True)
    return test.call("expand_dims", x=x, axis=np.flatnonzero(added).tolist())


def expand(test: Reader) -> Slots:
    x, shape = test.input(), test.attr("shape", [], "Shape", "expand_shapes_tensor")
    own = dict(enumerate(x.shape, len(shape) - x.ndim))
    return test.call("broadcast_to", x=x, shape=[own.get(axis, n) if n == -1 else n for axis, n in enumerate(shape)])


def split(test: Reader) -> Slots:
    x, axis, count = test.input(), test.attr("axis", 0, "AxisTensor"), test.attr("num", 0)
    sizes = test.attr("sections", [], "SectionsTensorList")
    rest = x.shape[normalize_axis(axis, x.ndim)] - sum(sizes) - 1
    return test.call("split", x=x, sections=count or [rest if size == -1 else size for size in sizes], axis=axis)


def unstack(test: Reader) -> Slots:
    x, axis = test.input(), test.attr("axis", 0)
    if (count := test.attr("num", 0)) not in (0, x.shape[normalize_axis(axis, x.ndim)]):
        raise ValueError(f"unstack: num={count} is not the length of axis={axis} of {list(x.shape)}")
    test.output("Y")
    return test.call("unstack", x=x, axis=axis)


def sliced(test: Reader) -> Slots:
    x, dropped = test.input("Input"), tuple(test.attr("decrease_axis", []))
    test.output("Out", view=lambda out: np.expand_dims(out.reshape(()) if len(dropped) == x.ndim else out, dropped))
    starts, ends = (test.attr(name.lower(), [], f"{name}Tensor", f"{name}TensorList") for name in ("Starts", "Ends"))
    return test.call("slice", x=x, axes=test.attr("axes", []), starts=starts, ends=ends)


def roll(test: Reader) -> Slots:
    shifts, axes = test.attr("shifts", [], "ShiftsTensor"), test.attr("axis", [])
    return test.call("roll", x=test.input(), shift=shifts if axes else sum(shifts), axis=axes or None)


def _converted(value: Any, dtype: DType | None) -> Any:
    """Paddle casts a fill value as C does."""
    if dtype is None or is_inexact(dtype):
        return float(value) if isinstance(value, str) else value
    if dtype.kind == "b":
        return bool(float(value))
    return int(float(value)) if isinstance(value, str) and not value.lstrip("-").isdigit() else int(value)


def pad(test: Reader) -> Slots:
    x, widths = test.input(), np.reshape(test.attr("paddings", []), (-1, 2)).tolist()
    return test.call("pad", x=x, widths=widths, value=_converted(test.attr("pad_value", 0.0), x.dtype))


def fill_constant(test: Reader) -> Slots:
    dtype, written = test.dtype("dtype", 5), test.attr("str_value", "")
    written = "" if "valuetensor" in test.inputs else written
    value, shape = test.attr("value", 0.0, "ValueTensor"), test.attr("shape", [], "ShapeTensor", "ShapeTensorList")
    return test.call("full", shape=shape, fill_value=_converted(written or value, dtype), dtype=dtype)


def fill_any_like(test: Reader) -> Slots:
    x, dtype = test.input(), test.dtype("dtype", -1)
    return test.call("full_like", x=x, fill_value=_converted(test.attr("value", 0.0), dtype or x.dtype), dtype=dtype)


def eye(test: Reader) -> Slots:
    rows, columns = test.attr("num_rows"), test.attr("num_columns", -1)
    return test.call("eye", n_rows=rows, n_cols=None if columns == -1 else columns, dtype=test.dtype("dtype", 5))


def gather(test: Reader) -> Slots:
    axis = test.attr("axis", 0, "Axis")
    test.output("Out", view=unchanged if test.peek("Index").ndim else lambda out: np.expand_dims(out, axis))
    if test.peek("Index").shape[1:] not in ((), (1,)):
        raise test.cannot(f"an Index of shape {list(test.peek('Index').shape)}")
    return test.call("take", x=test.input(), indices=test.input("Index", np.ravel), axis=axis)


def _without_rows(rows: Any) -> View:
    def view(array: Array) -> Array:
        array = array.copy()
        array[rows] = 0
        return array

    return view


def scatter(test: Reader) -> Slots:
    """Whole rows. Without `overwrite`, a row that is named becomes the sum of its updates."""
    overwrite, rows, updates = test.attr("overwrite", True), test.peek("Ids").ravel(), test.input("Updates")
    indices = test.input("Ids", lambda _: np.broadcast_to(rows, updates.shape[::-1]).T)
    x = test.input("X", unchanged if overwrite else _without_rows(rows))
    return test.call("scatter" if overwrite else "scatter_add", x=x, indices=indices, updates=updates)


def lookup_table(test: Reader) -> Slots:
    """Paddle's padding row reads as zeros."""
    row = None if (given := test.attr("padding_idx", -1)) == -1 else given
    test.only(is_sparse=False, is_distributed=False, remote_prefetch=False)
    weight = test.input("W", unchanged if row is None else _without_rows(row))
    return test.call("embedding", weight=weight, indices=test.input("Ids"), padding_idx=row)


def one_hot(test: Reader) -> Slots:
    test.only(allow_out_of_range=False)
    classes = test.attr("depth", -1, "depth_tensor")
    return test.call("one_hot", x=test.input(), num_classes=classes, dtype=test.dtype("dtype", 5))


def top_k(test: Reader) -> Slots:
    test.only(sorted=True)
    test.output("Out", "Indices")
    attrs = {"k": test.attr("k", 1, "K"), "axis": test.attr("axis", -1), "largest": test.attr("largest", True)}
    return test.call("topk", x=test.input(), **attrs)


def argsort(test: Reader) -> Slots:
    """Paddle's gives both the values and the indices, and its gradient is the values'."""
    attrs = {"axis": test.attr("axis", -1)} | {name: test.attr(name, False) for name in ("descending", "stable")}
    x = test.input()
    test.computed_by("Indices", "argsort", x=x, **attrs)
    return test.call("sort", x=x, **attrs)


def softmax_with_cross_entropy(test: Reader) -> Slots:
    test.only(use_softmax=True)
    logits, axis, soft = test.input("Logits"), test.attr("axis", -1), test.attr("soft_label", False)
    labels = test.input("Label", lambda each: each.squeeze(axis) if not soft and each.ndim == logits.ndim else each)
    if soft != is_inexact(labels.dtype):
        raise ValueError(f"{test.op_type}: soft_label={soft}, but Label is {labels.dtype}")
    test.output("Loss", view=lambda loss: loss.squeeze(axis) if loss.ndim == logits.ndim else loss)
    test.computed_by("Softmax", "softmax", x=logits, axis=axis)
    ignored = test.attr("ignore_index", -100)
    return test.call("softmax_cross_entropy", logits=logits, labels=labels, axis=axis, ignore_index=ignored)


def sigmoid_cross_entropy(test: Reader) -> Slots:
    test.only(normalize=False)
    labels, ignored = test.input("Label"), test.attr("ignore_index", -100)
    if (labels == ignored).any():
        raise test.cannot(f"a Label equal to ignore_index={ignored}")
    return test.call("sigmoid_cross_entropy", logits=test.input(), labels=labels)


def huber_loss(test: Reader) -> Slots:
    x, y = test.input("X"), test.input("Y")
    test.computed_by("Residual", "subtract", x=y, y=x)
    return test.call("huber_loss", x=x, y=y)


def dropout(test: Reader) -> Slots:
    p, training = test.attr("dropout_prob", 0.5), not test.attr("is_test", False)
    seed = test.attr("seed", 0, "Seed")
    test.attr("fix_seed", True)  # ours always is
    if test.attr("dropout_implementation", "downgrade_in_infer") != "upscale_in_train":
        if not training:
            return test.call("scale", x=test.input(), scale=1 - p)
        if p not in (0, 1):
            raise test.cannot("training with dropout_implementation='downgrade_in_infer'")
    return test.call("dropout", x=test.input(), p=p, training=training, seed=seed)


def _state(test: Reader, *slots: str) -> dict[str, Any]:
    """An optimizer's operands. Each but the gradient has an output."""
    test.only(multi_precision=False)
    test.output(*(f"{slot}Out" for slot in slots))
    rate = test.attr("learning_rate", None, "LearningRate")
    return {slot.lower(): test.input(slot) for slot in (*slots, "Grad")} | {"learning_rate": rate}


def sgd(test: Reader) -> Slots:
    return test.call("sgd", **_state(test, "Param"))


def momentum(test: Reader) -> Slots:
    test.only(regularization_method="", regularization_coeff=0.0, rescale_grad=1.0)
    return test.call("momentum", **_state(test, "Param", "Velocity"), nesterov=test.attr("use_nesterov", False))


def adam(test: Reader) -> Slots:
    """The step is read off the powers of the betas."""
    test.only(amsgrad=False, lazy_mode=False, use_global_beta_pow=False, lr_ratio=1.0)
    attrs = {name.lower(): test.attr(name.lower(), value, f"{name}Tensor") for name, value in _ADAM_DEFAULTS.items()}
    steps = []
    for beta in ("beta1", "beta2"):
        power = test.input(f"{beta}Pow")
        test.computed_by(f"{beta}PowOut", "scale", x=power, scale=attrs[beta])
        steps.append(math.log(power.item(), attrs[beta]))
    if max(abs(step - round(steps[0])) for step in steps) > 0.01:
        raise test.cannot("a Beta1Pow and a Beta2Pow that are not the powers of one whole step")
    if test.op_type == "adamw":
        attrs["weight_decay"] = test.attr("coeff", 0.01) * test.attr("with_decay", False)
    return test.call(test.op_type, **_state(test, "Param", "Moment1", "Moment2"), step=round(steps[0]), **attrs)
