"""Comparisons and tests of a value's class."""

from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import ALL, FLOAT, NUMERIC, ORDERED, Array
from opconform.harness.op import op
from opconform.harness.shapes import predicate
from opconform.harness.signature import Operand


@op(ALL, infer=predicate)
def equal(x: Operand, y: Operand) -> Any:
    return np.equal(x, y)


@op(ALL, infer=predicate)
def not_equal(x: Operand, y: Operand) -> Any:
    return np.not_equal(x, y)


@op(ORDERED, infer=predicate)
def less(x: Operand, y: Operand) -> Any:
    return np.less(x, y)


@op(ORDERED, infer=predicate)
def less_equal(x: Operand, y: Operand) -> Any:
    return np.less_equal(x, y)


@op(ORDERED, infer=predicate)
def greater(x: Operand, y: Operand) -> Any:
    return np.greater(x, y)


@op(ORDERED, infer=predicate)
def greater_equal(x: Operand, y: Operand) -> Any:
    return np.greater_equal(x, y)


def _either_at_the_threshold(trial: Trial, x: Array, y: Array, *, rtol: float, atol: float, **_: Any) -> Allowed:
    """The distance rounds once, and the threshold four times with its two constants."""
    distance, threshold = np.abs(x - y), atol + rtol * np.abs(y)
    error = trial.roundoff * (distance + 4 * threshold) + trial.underflow * (2 + np.abs(y) * (rtol > 0))
    is_rounded = rtol + atol > 0 or "flushes_subnormals" in trial.traits  # a subnormal distance may count as zero
    return Allowed(free=(np.abs(distance - threshold) <= error) & np.isfinite(distance) & (distance > 0) & is_rounded)


@op(FLOAT, _either_at_the_threshold, infer=predicate)
def isclose(x: Array, y: Array, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    near = (np.abs(x - y) <= atol + rtol * np.abs(y)) & np.isfinite(x) & np.isfinite(y)
    return near | (x == y) | (equal_nan & np.isnan(x) & np.isnan(y))


@op(NUMERIC, infer=predicate)
def isfinite(x: Array) -> Any:
    return np.isfinite(x)


@op(NUMERIC, infer=predicate)
def isinf(x: Array) -> Any:
    return np.isinf(x)


@op(NUMERIC, infer=predicate)
def isnan(x: Array) -> Any:
    return np.isnan(x)


@op(FLOAT, infer=predicate)
def signbit(x: Array) -> Any:
    return np.signbit(x)
