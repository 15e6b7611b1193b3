"""erf, erfc and erfinv in float64 or long double, which NumPy lacks. Each is good to a few ULPs of that type."""

import math
from functools import cache
from typing import Any

import numpy as np

from opconform.harness.dtypes import Array, DType
from opconform.harness.estimate import budgeted

_SERIES_BELOW = 0.5
_UNDERFLOWS_ABOVE = 110.0


@cache
def _constants(dtype: DType) -> tuple[Any, Any, Array, Array]:
    """Pi, the trapezoid rule's step and nodes, and the Maclaurin coefficients. The rule errs by exp(-(pi/step)^2)."""
    pi, extended = 4 * np.arctan(dtype.type(1)), dtype != np.float64
    step = dtype.type(0.4375 if extended else 0.5)
    nodes = np.square(step * np.arange(16 if extended else 12, 0, -1))
    terms = range(15 if extended else 12, -1, -1)
    series = np.array([(-1) ** n * math.factorial(n) * (2 * n + 1) for n in terms], dtype)
    return pi, step, nodes, 2 / np.sqrt(pi) / series


def _series(x: Array) -> Any:
    square, total = x * x, np.zeros_like(x)
    for coefficient in _constants(x.dtype)[3]:
        total *= square
        total += coefficient
    return x * total


def _tail(x: Array) -> Any:
    """erfc of a positive x, by the trapezoid rule on the integral of exp(-t^2) / (t^2 + x^2), less its pole's share."""
    pi, step, nodes, _ = _constants(x.dtype)
    x = np.minimum(x, _UNDERFLOWS_ABOVE)
    square, total = x * x, np.zeros_like(x)
    for node, weight in zip(nodes, 2 * np.exp(-nodes), strict=True):
        total += weight / (square + node)
    head = x.astype(np.float32).astype(x.dtype)  # whose square is exact
    gaussian = np.exp(-head * head) * np.exp((head - x) * (head + x))
    pole = np.where(x < pi / step, 2 / np.expm1(2 * pi / step * np.minimum(x, pi / step)), 0)
    return step / pi * x * gaussian * (total + 1 / square) - pole


def _piecewise(x: Any, near_zero: Any, elsewhere: Any) -> Any:
    x = np.asarray(x)
    result, small = np.empty_like(x), np.abs(x) < _SERIES_BELOW
    result[small], result[~small] = near_zero(x[small]), elsewhere(x[~small])
    return result


@budgeted
def erf(x: Array) -> Any:
    return _piecewise(x, _series, lambda x: np.copysign(1 - _tail(np.abs(x)), x))


@budgeted
def erfc(x: Array) -> Any:
    def far(x: Array) -> Any:
        tail = _tail(np.abs(x))
        return np.where(x < 0, 2 - tail, tail)

    return _piecewise(x, lambda x: 1 - _series(x), far)


@budgeted
def erfinv(y: Array) -> Any:
    """Halley's iteration, from Winitzki's approximation, which has nearly three digits."""

    def solve(y: Array, residual: Any) -> Any:
        logarithm = np.log1p(-y) + np.log1p(y)
        centre = 2 / (math.pi * 0.147) + logarithm / 2
        x = np.where(y < 1e-3, y * 0.886, np.sqrt(np.sqrt(centre * centre - logarithm / 0.147) - centre))
        for _ in range(2 if y.dtype == np.float64 else 3):
            newton = residual(x, y) * np.sqrt(_constants(y.dtype)[0]) / 2 * np.exp(x * x)
            x = x - newton / (1 + x * newton)
        return x

    size = np.asarray(np.abs(y))
    result = np.where(size == 1, np.inf, np.full_like(size, np.nan))
    inner, outer = size < 0.5, (size >= 0.5) & (size < 1)
    result[inner] = solve(size[inner], lambda x, y: _series(x) - y)
    result[outer] = solve(size[outer], lambda x, y: (1 - y) - _tail(x))
    return np.copysign(result, y)
