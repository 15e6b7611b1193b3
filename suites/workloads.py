"""What `opconform bench` times: one ordinary call of each op, at any size."""

import math
from typing import Any

from opconform import Data, Op, fills
from opconform.harness.dtypes import DType, float32, float64, is_inexact

# The ops that NumPy or PyTorch answer with a view. Where that moves no data even when made dense, they are not timed.
VIEWS = {"permute_dims", "matrix_transpose", "moveaxis", "broadcast_to", "slice", "flip"}
_NO_WORK = {"reshape", "expand_dims", "squeeze", "split", "unstack", "meshgrid", "positive", "conj", "real", "imag"}
_NO_WORK |= {"zeros", "zeros_like"}  # NumPy's touch no page
_CUBIC_LIMIT = 10**6  # elements, for ops whose work grows faster than their data


def _fraction(draw: fills.Draw) -> Any:
    """Inside every function's domain, where nobody takes a slow path."""
    return draw.rng.uniform(0.1, 0.9, draw.shape) if is_inexact(draw.dtype) else draw.integers(1, 7)


def _ascending(draw: fills.Draw) -> Any:
    values = draw.values(fills.normal).astype(float64)
    values.sort()
    return values


def workload(op: Op, dtype: DType, elements: int, variant: int = 0) -> dict[str, Any] | None:
    """The arguments, or None if the op is not timed. `variant` turns through the axes of an op that has one."""
    if op.name in _NO_WORK or (op.family == "rounding" and op.name != "astype" and not is_inexact(dtype)):
        return None
    n = max(math.isqrt(elements), 2)
    square, row, half = Data((n, n)), Data((n,)), Data((n // 2, n))
    if op.is_elementwise:
        in_domain = op.family == "elementary" or op.unspecified
        fill = (
            fills.named("over1", lambda draw: 1 + _fraction(draw))
            if op.name == "acosh"
            else _fraction
            if in_domain
            else None
        )
        operands = {p.name: Data((n, n), *((None, fill) if p.role == "data" else ("bool",))) for p in op.operands}
        special: dict[str, Any] = {
            "astype": {"dtype": float64 if dtype == float32 else float32},
            "scale": {"scale": 2.0, "bias": 1.0},
        }
        return {"x": square, "min": 1, "max": 3} if op.name == "clip" else operands | special.get(op.name, {})

    side = max(round(elements**0.25), 2)
    batch = max(elements // (4 * side**3), 1)
    image, channels = Data((batch, 4 * (side // 2), 2 * side, side)), Data((4 * (side // 2),), fill=_fraction)
    heads = Data((1, max(elements // (32 * n), 1), n, 32 if elements >= 1000 else 10))
    axis = (-1, 0)[variant % 2]

    def indices(*shape: int, below: int = n) -> Data:
        return Data(shape, "int64", fills.integers(0, below))

    moments = {"param": square, "grad": square, "learning_rate": 0.01}
    adam = moments | {"moment1": square, "moment2": Data((n, n), fill=_fraction), "step": 3}
    kernel = Data((16, image.shape[1], 3, 3))
    table: dict[str, dict[str, Any]] = {
        "sum mean var std max min argmax argmin all any count_nonzero logsumexp vector_norm": dict(
            x=square, axis=(-1, 0, None)[variant % 3]
        ),
        "prod cumulative_prod": dict(x=Data((n, n), fill=fills.constant(1)), axis=axis),
        "cumulative_sum diff softmax log_softmax flip sort argsort": dict(x=square, axis=axis),
        "squared_l2_norm matrix_transpose tril triu ones_like": dict(x=square),
        "unique_values unique_counts unique_inverse unique_all": dict(x=square),
        "add_n": dict(arrays=[square] * 3),
        "layer_norm": dict(x=square, weight=row, bias=row),
        "rms_norm": dict(x=square, weight=row),
        "group_norm": dict(x=image, weight=channels, bias=channels, groups=2),
        "batch_norm": dict(
            x=image, mean=channels, variance=channels, weight=channels, bias=channels, training=variant % 2 == 1
        ),
        "matmul vecdot": dict(x=square, y=square),
        "tensordot": dict(x=square, y=square, axes=1),
        "conv2d": dict(x=image, weight=kernel, padding=1),
        "conv2d_transpose": dict(x=image, weight=Data((image.shape[1], 16, 3, 3))),
        "max_pool2d avg_pool2d": dict(x=image, kernel_size=(2, 3)[variant % 2], stride=2),
        "interpolate2d": dict(x=image, size=(3 * side, 3 * side // 2), mode=("nearest", "bilinear")[variant % 2]),
        "attention": dict(query=heads, key=heads, value=heads),
        "rope": dict(x=heads, **dict.fromkeys(("cos", "sin"), Data((n, heads.shape[3] // 2)))),
        "permute_dims": dict(x=image, axes=(0, 2, 3, 1)),
        "moveaxis": dict(x=image, source=0, destination=2),
        "broadcast_to": dict(x=row, shape=(n, n)),
        "concat stack": dict(arrays=[half, half], axis=axis),
        "slice": dict(x=square, axes=(0, 1), starts=(1, 1), ends=(-1, -1), steps=(1, 1 + variant % 2)),
        "roll": dict(x=square, shift=3, axis=axis),
        "repeat": dict(x=half, repeats=2, axis=axis),
        "tile": dict(x=half, repetitions=(2, 1) if axis else (1, 2)),
        "pad": dict(x=square, widths=((1, 1), (2, 2))),
        "take": dict(x=square, indices=indices(n), axis=axis),
        "take_along_axis": dict(x=square, indices=indices(n, n), axis=axis),
        "gather_nd": dict(x=square, indices=indices(n * n // 2, 2)),
        "scatter scatter_add": dict(x=square, indices=indices(n, n), updates=square, axis=axis),
        "masked_select": dict(x=square, mask=Data((n, n), "bool")),
        "embedding": dict(weight=square, indices=indices(n)),
        "one_hot": dict(x=Data((n,), fill=fills.integers(0, min(n, 100))), num_classes=n),
        "nonzero": dict(x=Data((n, n), fill=fills.small_integers)),
        "topk": dict(x=square, k=min(n, 5)),
        "searchsorted": dict(x=Data((n,), fill=_ascending), y=square),
        "isin": dict(x=square, y=row),
        "full": dict(shape=(n, n), fill_value=2, dtype=dtype),
        "full_like": dict(x=square, fill_value=2),
        "ones uniform normal": dict(shape=(n, n), dtype=dtype),
        "arange": dict(start=0, stop=n * n, dtype=dtype),
        "linspace": dict(start=0.0, stop=1.0, num=n * n, dtype=dtype),
        "eye": dict(n_rows=n, dtype=dtype),
        "softmax_cross_entropy": dict(logits=square, labels=indices(n)),
        "sigmoid_cross_entropy": dict(logits=square, labels=Data((n, n), fill=_fraction)),
        "huber_loss": dict(x=square, y=square),
        "sgd": moments,
        "momentum": moments | {"velocity": square},
        "adam adamw": adam,
        "dropout": dict(x=square),
    }
    is_cubic = op.name in ("matmul", "tensordot", "conv2d", "conv2d_transpose", "attention")
    if is_cubic and (elements > _CUBIC_LIMIT or (elements > 10**4 and dtype not in (float32, float64))):
        return None  # which would take a peer with no BLAS for the dtype minutes
    return next((arguments for names, arguments in table.items() if op.name in names.split()), None)
