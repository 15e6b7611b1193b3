"""Elementary functions, each within its ULP budget."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.harness.bounds import Rule
from opconform.harness.dtypes import FLOAT, INEXACT, Array
from opconform.harness.estimate import algorithms
from opconform.harness.op import Function, Gradient, op
from opconform.harness.shapes import elementwise
from opconform.harness.signature import Operand
from opconform.reference_kernels import error_function
from opconform.reference_kernels.elementwise_rules import by_kind, derivative, double_if_real, of_modulus, within_budget

_GAUSSIAN = 2 / math.sqrt(math.pi)


def _rsqrt(x: Array) -> Any:
    return 1 / np.sqrt(x)


def _elementary(gradient: Gradient, complex_: Rule | None = None, **fields: Any) -> Callable[[Function], Function]:
    def declare(reference: Function) -> Function:
        rule = within_budget(reference.__name__)
        dtypes, rule = (INEXACT, by_kind(rule, complex_)) if complex_ else (FLOAT, rule)
        return op(dtypes, rule, infer=elementwise, gradient=gradient, **fields)(reference)

    return declare


@_elementary(
    derivative(lambda x: 1 / (2 * np.sqrt(x))), of_modulus(16, special_values=True), computes_in=double_if_real
)
def sqrt(x: Array) -> Any:
    return np.sqrt(x)


@_elementary(derivative(lambda x: -0.5 * (_rsqrt(x) * _rsqrt(x) * _rsqrt(x)), lambda x: -0.5 * (_rsqrt(x) / x)))
def rsqrt(x: Array) -> Any:
    return _rsqrt(x)


@_elementary(derivative(np.exp), of_modulus(16, special_values=True))
def exp(x: Array) -> Any:
    return np.exp(x)


@_elementary(derivative(lambda x: np.exp2(x) * math.log(2)))
def exp2(x: Array) -> Any:
    return np.exp2(x)


@_elementary(derivative(np.exp, lambda x: np.expm1(x) + 1))
def expm1(x: Array) -> Any:
    return np.expm1(x)


@_elementary(derivative(lambda x: 1 / x), of_modulus(16, special_values=True))
def log(x: Array) -> Any:
    return np.log(x)


@_elementary(derivative(lambda x: 1 / (1 + x)))
def log1p(x: Array) -> Any:
    return np.log1p(x)


@_elementary(derivative(lambda x: 1 / (x * math.log(2)), lambda x: 1 / x / math.log(2)))
def log2(x: Array) -> Any:
    return np.log2(x)


@_elementary(derivative(lambda x: 1 / (x * math.log(10)), lambda x: 1 / x / math.log(10)))
def log10(x: Array) -> Any:
    return np.log10(x)


@op(
    FLOAT,
    algorithms(lambda x, y: np.maximum(x, y) + np.log1p(np.exp(-np.abs(x - y)))),
    infer=elementwise,
    gradient=Gradient(
        lambda g, x, y: (g / (1 + np.exp(y - x)), g / (1 + np.exp(x - y))), algorithms(may_overflow=True)
    ),
)
def logaddexp(x: Operand, y: Operand) -> Any:
    return np.logaddexp(x, y)


@_elementary(
    Gradient(lambda g, x, y: (g * (x / np.hypot(x, y)), g * (y / np.hypot(x, y))), algorithms(may_overflow=True))
)
def hypot(x: Operand, y: Operand) -> Any:
    return np.hypot(x, y)


@_elementary(derivative(np.cos))
def sin(x: Array) -> Any:
    return np.sin(x)


@_elementary(derivative(lambda x: -np.sin(x)))
def cos(x: Array) -> Any:
    return np.cos(x)


@_elementary(derivative(lambda x: 1 + np.square(np.tan(x)), lambda x: 1 / np.square(np.cos(x))))
def tan(x: Array) -> Any:
    return np.tan(x)


@_elementary(derivative(lambda x: _rsqrt((1 - x) * (1 + x)), lambda x: _rsqrt(1 - x * x)))
def asin(x: Array) -> Any:
    return np.arcsin(x)


@_elementary(derivative(lambda x: -_rsqrt((1 - x) * (1 + x)), lambda x: -_rsqrt(1 - x * x)))
def acos(x: Array) -> Any:
    return np.arccos(x)


@_elementary(derivative(lambda x: 1 / (1 + x * x)))
def atan(x: Array) -> Any:
    return np.arctan(x)


def _atan2_gradient(g: Array, x: Array, y: Array) -> Any:
    radius = np.hypot(x, y)
    return g * (y / radius / radius), -g * (x / radius / radius)


@_elementary(Gradient(_atan2_gradient, algorithms(may_overflow=True)))
def atan2(x: Operand, y: Operand) -> Any:
    """The angle of the point whose ordinate is x and whose abscissa is y."""
    return np.arctan2(x, y)


@_elementary(derivative(np.cosh))
def sinh(x: Array) -> Any:
    return np.sinh(x)


@_elementary(derivative(np.sinh))
def cosh(x: Array) -> Any:
    return np.cosh(x)


@_elementary(derivative(lambda x: np.square(1 / np.cosh(x)), lambda x: 1 - np.square(np.tanh(x))))
def tanh(x: Array) -> Any:
    return np.tanh(x)


@_elementary(derivative(lambda x: _rsqrt(x * x + 1), lambda x: 1 / np.hypot(x, 1), may_overflow=False))
def asinh(x: Array) -> Any:
    return np.arcsinh(x)


@_elementary(derivative(lambda x: _rsqrt(x - 1) * _rsqrt(x + 1), lambda x: _rsqrt(x * x - 1), may_overflow=False))
def acosh(x: Array) -> Any:
    return np.arccosh(x)


@_elementary(derivative(lambda x: 1 / ((1 - x) * (1 + x)), lambda x: 1 / (1 - x * x)))
def atanh(x: Array) -> Any:
    return np.arctanh(x)


@_elementary(derivative(lambda x: _GAUSSIAN * np.exp(-(x * x))))
def erf(x: Array) -> Any:
    return error_function.erf(x)


@_elementary(derivative(lambda x: -_GAUSSIAN * np.exp(-(x * x))))
def erfc(x: Array) -> Any:
    return error_function.erfc(x)


@_elementary(derivative(lambda x: np.exp(np.square(error_function.erfinv(x))) / _GAUSSIAN))
def erfinv(x: Array) -> Any:
    return error_function.erfinv(x)
