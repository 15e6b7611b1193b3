"""Optimizers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform import Case, Data, Op, fills, generate_tests
from opconform.harness.dtypes import DType, Shape
from opconform.harness.fills import Draw
from opconform.suites.pointwise_cases import pointwise_cases

_ADAM: list[dict[str, Any]] = [
    {"learning_rate": 0.3, "step": 3, "beta1": 0.8, "beta2": 0.7},
    *({"step": step, "beta1": 0.9, "beta2": 0.999} for step in (1, 10, 2100, 10**6)),
    {"learning_rate": 1e-3, "epsilon": 0.3},
    {"beta1": 0.0, "beta2": 0.0},
]
ATTRS: dict[str, list[dict[str, Any]]] = {
    "sgd": [{"learning_rate": 0.3}, {"learning_rate": 1e-3}, {"learning_rate": 0.0}, {"learning_rate": 7.1}],
    "momentum": [{"learning_rate": 0.3}, {"nesterov": True}, {"mu": 0.3, "nesterov": True}, {"mu": 0.0}, {"mu": 0.6}],
    "adam": _ADAM,
    "adamw": [*_ADAM, {"weight_decay": 0.7}, {"weight_decay": 0.0}],
}


def _like_squares(draw: Draw) -> Any:
    """A second moment on the scale of the gradient's square, or zero as at the first step."""
    sizes = np.nan_to_num(np.square(draw.earlier[1].astype(np.float64)), posinf=1)
    return np.resize(sizes, draw.shape) * np.maximum(draw.rng.uniform(-0.5, 2, draw.shape), 0)


def faint(draw: Draw) -> Any:
    """Gradients and moments near epsilon."""
    return draw.rng.standard_normal(draw.shape) * 10.0 ** draw.rng.uniform(-11, -3, draw.shape)


def optimizer_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def operands(shape: Shape) -> dict[str, Data]:
        return {name: Data(shape, fill=_like_squares if name == "moment2" else None) for name in op.data_operands}

    return pointwise_cases(operands, ATTRS[op.name], [faint, fills.positive])


generate_tests(globals(), "sgd momentum adam adamw", optimizer_cases)
