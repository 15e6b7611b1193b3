"""Activation functions. At an infinity each gives its limit."""

import math
from typing import Any

import numpy as np

from opconform.harness.bounds import amended, exact
from opconform.harness.dtypes import FLOAT, REAL, Array, double
from opconform.harness.estimate import algorithms
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import elementwise
from opconform.reference_kernels.elementwise_rules import above, derivative
from opconform.reference_kernels.error_function import erf, erfc

_SELECTS = amended(exact, any_zero_sign=lambda x: x <= 0)
_CUBIC = 0.044715


def _gated(x: Any, gate: Any) -> Any:
    """x times a gate that vanishes faster than x grows."""
    return np.where(x == -np.inf, 0, x) * gate


def _with_slope_at_most(limit: float, gradient: Gradient) -> Gradient:
    """A bound that grows with x says little far out, where the derivative's range still does."""
    assert gradient.rule
    return gradient._replace(
        rule=amended(gradient.rule, within=lambda g, x, **_: (-limit * np.abs(g), limit * np.abs(g)))
    )


@op(REAL, _SELECTS, infer=elementwise, computes_in=double, gradient=derivative(above))
def relu(x: Array) -> Any:
    return np.maximum(x, 0)


@op(REAL, _SELECTS, infer=elementwise, computes_in=double, gradient=derivative(lambda x: above(np.minimum(x, 6 - x))))
def relu6(x: Array) -> Any:
    return np.clip(x, 0, 6)


@op(
    FLOAT,
    algorithms(),
    infer=elementwise,
    gradient=derivative(lambda x, *, negative_slope: above(x) + above(-x) * negative_slope),
)
def leaky_relu(x: Array, *, negative_slope: float = 0.01) -> Any:
    return np.where(x > 0, x, x * negative_slope)


_ELU_GRADIENT = derivative(
    lambda x, *, alpha: above(x) + above(-x) * (alpha * np.exp(np.minimum(x, 0))),
    lambda x, *, alpha: above(x) + above(-x) * (alpha * np.expm1(np.minimum(x, 0)) + alpha),
)


@op(FLOAT, algorithms(), infer=elementwise, gradient=_ELU_GRADIENT)
def elu(x: Array, *, alpha: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _sigmoid_from_either_side(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _sigmoid_slope(x: Array) -> Any:
    value = _sigmoid_from_either_side(x)
    return value * (1 - value)


@op(
    FLOAT,
    amended(algorithms(_sigmoid, _sigmoid_from_either_side, may_overflow=True), within=lambda x: (0, 1)),
    infer=elementwise,
    gradient=derivative(lambda x: _sigmoid(x) * _sigmoid(-x), _sigmoid_slope),
)
def sigmoid(x: Array) -> Any:
    return _sigmoid(x)


def _silu_slope(x: Array, gate: Any) -> Any:
    return gate * (1 + x * (1 - gate))


@op(
    FLOAT,
    algorithms(lambda x: x * _sigmoid(x), lambda x: x * _sigmoid_from_either_side(x), may_overflow=True),
    infer=elementwise,
    gradient=_with_slope_at_most(
        1.25, derivative(lambda x: _silu_slope(x, _sigmoid(x)), lambda x: _silu_slope(x, _sigmoid_from_either_side(x)))
    ),
)
def silu(x: Array) -> Any:
    return _gated(x, _sigmoid(x))


def _constant(x: Array, value: float) -> Any:
    return x.dtype.type(value)


def _tanh_argument(x: Array) -> Any:
    return np.sqrt(2 / (4 * np.arctan(_constant(x, 1)))) * (x + _CUBIC * (x * x * x))


def _gelu_gate(x: Array, approximate: bool) -> Any:
    """As frameworks compute it, with an absolute error in the negative tail."""
    return 0.5 * (1 + (np.tanh(_tanh_argument(x)) if approximate else erf(x * math.sqrt(0.5))))


def _gelu_by_complement(x: Array, *, approximate: bool) -> Any:
    """The exact form through erfc, which is accurate in the negative tail but has erfc's budget near zero."""
    return x * (_gelu_gate(x, True) if approximate else 0.5 * erfc(-x * math.sqrt(0.5)))


def _gelu_slope_by_complement(x: Array, *, approximate: bool) -> Any:
    return _gelu_slope(x, approximate=True) if approximate else 0.5 * erfc(-x * math.sqrt(0.5)) + x * _density(x)


def _density(x: Array) -> Any:
    return np.exp(-0.5 * (x * x)) / math.sqrt(2 * math.pi)


def _gelu_slope(x: Array, *, approximate: bool) -> Any:
    if not approximate:
        return _gelu_gate(x, False) + x * _density(x)
    inner_slope = math.sqrt(2 / math.pi) * (1 + 3 * _CUBIC * (x * x))
    return _gelu_gate(x, True) + 0.5 * x * (1 - np.square(np.tanh(_tanh_argument(x)))) * inner_slope


@op(
    FLOAT,
    amended(
        algorithms(lambda x, *, approximate: x * _gelu_gate(x, approximate), _gelu_by_complement),
        within=lambda x, **_: (-0.25, np.where(x < 0, 0, np.inf)),
    ),
    infer=elementwise,
    gradient=_with_slope_at_most(1.25, derivative(_gelu_slope, _gelu_slope_by_complement, may_overflow=False)),
)
def gelu(x: Array, *, approximate: bool = False) -> Any:
    """With `approximate`, the tanh form."""
    return _gated(x, _sigmoid(2 * _tanh_argument(x)) if approximate else erfc(-x / np.sqrt(_constant(x, 2))) / 2)


def _smooth_softplus(x: Array, *, beta: float = 1.0, **_: float) -> Any:
    return (np.maximum(x, 0) if beta > 0 else np.minimum(x, 0)) + np.log1p(np.exp(-np.abs(beta * x))) / beta


def _plain_softplus(x: Array, *, beta: float, threshold: float) -> Any:
    return np.where(beta * x > threshold, x, np.log1p(np.exp(np.minimum(beta * x, threshold))) / beta)


@op(
    FLOAT,
    algorithms(_smooth_softplus, _plain_softplus),
    infer=elementwise,
    gradient=derivative(
        lambda x, *, beta, threshold: np.where(beta * x > threshold, 1, _sigmoid(beta * x)),
        lambda x, *, beta, threshold: _sigmoid_from_either_side(beta * x),
    ),
)
def softplus(x: Array, *, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """Where beta x is above the threshold the result is x, though the smooth function conforms there too."""
    return np.where(beta * x > threshold, x, _smooth_softplus(x, beta=beta))


@op(
    FLOAT,
    algorithms(),
    infer=elementwise,
    gradient=derivative(lambda x: _sigmoid(-x), lambda x: _sigmoid_from_either_side(-x)),
)
def log_sigmoid(x: Array) -> Any:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def _ramp(x: Array, *, slope: float, offset: float) -> Any:
    return np.clip(slope * x + offset, 0, 1)


def _ramp_by_division(x: Array, *, slope: float, offset: float) -> Any:
    """(x + 3) / 6, by default."""
    return np.clip((x + offset / slope) / (1 / slope) if slope else slope * x + offset, 0, 1)


def _ramp_slope(x: Array, *, slope: float, offset: float) -> Any:
    line = slope * x + offset
    return slope * above(np.minimum(line, 1 - line))


@op(
    FLOAT, algorithms(_ramp, _ramp_by_division), infer=elementwise, gradient=derivative(_ramp_slope, may_overflow=False)
)
def hard_sigmoid(x: Array, *, slope: float = 1 / 6, offset: float = 0.5) -> Any:
    return _ramp(x, slope=slope, offset=offset)


@op(
    FLOAT,
    algorithms(lambda x: x * _ramp(x, slope=1 / 6, offset=0.5), lambda x: x * np.clip(x + 3, 0, 6) / 6),
    infer=elementwise,
    gradient=derivative(lambda x: above(3 - np.abs(x)) * (np.clip(x, -3, 3) / 3 + 0.5) + above(x - 3)),
)
def hard_swish(x: Array) -> Any:
    return _gated(x, np.clip(x + 3, 0, 6) / 6)
