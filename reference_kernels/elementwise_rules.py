"""Rules and gradients that the elementwise families share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.harness.bounds import CORRECTLY_ROUNDED, Allowed, Rule, Trial, exact
from opconform.harness.dtypes import Array, DType, double, float32, float_format, is_inexact, wider
from opconform.harness.estimate import algorithms
from opconform.harness.op import Gradient


def derivative(*forms: Callable[..., Any], may_overflow: bool = True) -> Gradient:
    """The gradient of a function of one variable. The first form is the reference; all are stable algorithms."""

    def times_cotangent(form: Callable[..., Any]) -> Callable[..., Any]:
        return lambda g, x, **attrs: g * form(x, **attrs)

    gradients = [times_cotangent(form) for form in forms]
    return Gradient(gradients[0], algorithms(*gradients, may_overflow=may_overflow))


IDENTITY = Gradient(lambda g, x, *_: g)
FLAT = Gradient(lambda g, x: np.zeros_like(g))


def above(x: Any) -> Any:
    """1 where x is positive and 0 where it is negative. At 0, a kink, anything between them conforms."""
    return np.heaviside(x, 0.5)


def by_kind(real: Rule = exact, complex_: Rule = exact) -> Rule:
    """One rule for real floats and one for complex numbers. Integers are exact."""

    def rule(trial: Trial, x: Array, *args: Any, **kwargs: Any) -> Any:
        chosen = complex_ if x.dtype.kind == "c" else real if is_inexact(x.dtype) else exact
        return chosen(trial, x, *args, **kwargs)

    return rule


def double_if_real(dtype: DType) -> DType:
    return wider(dtype) if dtype.kind == "c" else double(dtype)


def within_budget(function: str) -> Rule:
    """The function's ULP budget; but the zeros and ones that C99 gives at 0, 1 and the infinities are exact."""

    def rule(trial: Trial, *operands: Array) -> Allowed:
        want, budget = trial.want, trial.budget(function)
        if trial.profile == "fast" and trial.dtype == float32:
            return Allowed(ulps=budget, slack=_fast_math_floor(function, operands[0]))
        size, x = np.abs(want), operands[0]
        special = ((size == 0) & (x == 1)) | ((size == 1) & (np.abs(x) == 1) & (function == "pow") & (x > 0))
        for operand in operands:
            special = special | (((size == 0) | (size == 1)) & ((operand == 0) | np.isinf(operand)))
        return Allowed(ulps=np.where(special, CORRECTLY_ROUNDED, budget) if special.any() else budget)

    return rule


def _fast_math_floor(function: str, x: Array) -> Any:
    """Hardware sines and logarithms bound their absolute error, not the relative one."""
    if function in ("sin", "cos"):
        return 2.0**-11 + 2.0**-22 * np.abs(x)
    return 2.0**-21 if function.startswith("log") else None


def of_modulus(roundoffs: Any, *, special_values: bool = False) -> Rule:
    """A complex result within so many roundoffs of its modulus, which may be a function of the operands.

    Unless C99's `special_values` apply, an element with a non-finite operand or an overflowing modulus is free.
    """

    def rule(trial: Trial, *operands: Array) -> Allowed:
        want = trial.want
        count = roundoffs(*operands) if callable(roundoffs) else roundoffs
        modulus = np.hypot(*(np.where(np.isfinite(part), part, 0) for part in (want.real, want.imag)))
        slack = count * (trial.roundoff * modulus + trial.underflow)
        regular = (
            np.isfinite(want) & (modulus + slack <= float_format(trial.dtype).max) & (count * trial.roundoff < 0.25)
        )
        for operand in operands:
            regular = regular & np.isfinite(operand)
        if not special_values:
            return Allowed(slack=slack, free=~regular, any_zero_sign=True)
        # Beside a NaN, or an infinity of unknown direction, C99 leaves the other part's sign open.
        open_sign = np.isnan(want) | ~np.isfinite(operands[0].imag)
        return Allowed(
            slack=slack, also=[np.where(open_sign, -want, want)], any_zero_sign=open_sign | (operands[0].imag != 0)
        )

    return rule
