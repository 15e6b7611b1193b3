"""Arithmetic. Integers wrap; real sums and products are correctly rounded."""

from bisect import bisect
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial, amended, exact
from opconform.harness.dtypes import (
    COMPLEX,
    FLOAT,
    INEXACT,
    NUMERIC,
    ORDERED,
    REAL,
    Array,
    DType,
    double,
    float_format,
    is_inexact,
    narrow,
    native,
    real_dtype,
)
from opconform.harness.estimate import algorithms
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import Elementwise, elementwise
from opconform.harness.signature import Operand
from opconform.reference_kernels.elementwise_rules import (
    FLAT,
    IDENTITY,
    above,
    by_kind,
    derivative,
    double_if_real,
    of_modulus,
    within_budget,
)

_SUM = by_kind(complex_=amended(exact, any_zero_sign=lambda x, y: True))
_PRODUCT = by_kind(complex_=of_modulus(3))
_QUOTIENT = by_kind(within_budget("divide"), of_modulus(12))
_real_part = Elementwise(real_dtype)


@op(NUMERIC, _SUM, infer=elementwise, computes_in=double, gradient=Gradient(lambda g, x, y: (g, g)))
def add(x: Operand, y: Operand) -> Any:
    return np.add(x, y)


@op(NUMERIC, _SUM, infer=elementwise, computes_in=double, gradient=Gradient(lambda g, x, y: (g, -g)))
def subtract(x: Operand, y: Operand) -> Any:
    return np.subtract(x, y)


@op(NUMERIC, _PRODUCT, infer=elementwise, computes_in=double_if_real, gradient=Gradient(lambda g, x, y: (g * y, g * x)))
def multiply(x: Operand, y: Operand) -> Any:
    return np.multiply(x, y)


@op(NUMERIC, _PRODUCT, infer=elementwise, computes_in=double_if_real, gradient=derivative(lambda x: 2 * x))
def square(x: Array) -> Any:
    return x * x


_DIVIDE_GRADIENT = Gradient(lambda g, x, y: (g / y, -g * (x / y / y)), algorithms(may_overflow=True))


@op(INEXACT, _QUOTIENT, infer=elementwise, computes_in=double_if_real, gradient=_DIVIDE_GRADIENT)
def divide(x: Operand, y: Operand) -> Any:
    return np.divide(x, y)


_RECIPROCAL_GRADIENT = derivative(lambda x: -np.square(1 / x), lambda x: -1 / (x * x))


@op(INEXACT, _QUOTIENT, infer=elementwise, computes_in=double_if_real, gradient=_RECIPROCAL_GRADIENT)
def reciprocal(x: Array) -> Any:
    return 1 / x


def _integer_division_by_zero(x: Array, y: Array) -> Any:
    return not is_inexact(y.dtype) and y == 0


def _integer_quotient_is_undefined(x: Array, y: Array) -> Any:
    return not is_inexact(y.dtype) and (y == 0) | ((y == -1) & (x == np.iinfo(x.dtype).min))


def _either_floor(trial: Trial, x: Array, y: Array) -> Allowed:
    """Python's result, or the floor of the rounded quotient.

    Python divides x - fmod(x, y) by y and rounds to an integer. Those two roundings can move a quotient by one from
    an eighth of 1/roundoff up.
    """
    quotient = x / y
    floors = [np.floor(narrow(quotient, dtype).astype(x.dtype)) for dtype in {trial.dtype, trial.accumulator}]
    floors.append(np.where(_fmod_may_flush(trial, x, y) & (quotient != 0), np.trunc(quotient), floors[0]))
    drift = 2 * trial.roundoff * np.abs(quotient)
    return Allowed(slack=np.where(drift >= 0.25, drift + 1, 0), also=floors)


@op(REAL, by_kind(_either_floor), infer=elementwise, computes_in=double, unspecified=_integer_quotient_is_undefined)
def floor_divide(x: Operand, y: Operand) -> Any:
    return np.floor_divide(x, y)


def _fmod_may_flush(trial: Trial, x: Array, y: Array) -> Any:
    """A remainder is fmod plus y if their signs differ, which a flushed fmod no longer shows."""
    if "flushes_subnormals" not in trial.traits or not is_inexact(x.dtype):
        return False
    return np.abs(np.fmod(x, y)) < float_format(trial.dtype).tiny


def _remainder_rule(trial: Trial, x: Array, y: Array) -> Allowed:
    lost = _fmod_may_flush(trial, x, y)
    return Allowed(also=[np.where(lost & (trial.want != 0), np.fmod(x, y), trial.want)] if np.any(lost) else [])


def _modulo_gradient(to_integer: np.ufunc) -> Gradient:
    def rule(trial: Trial, g: Array, x: Array, y: Array) -> Any:
        dx, dy = algorithms(may_overflow=True)(trial, g, x, y)
        if x.shape == y.shape and np.any(lost := _fmod_may_flush(trial, x, y)):
            dy = replace(dy, also=[*dy.also, np.where(lost, -g * np.trunc(x / y), trial.wants[1])])
        return dx, dy

    return Gradient(lambda g, x, y: (g, -g * to_integer(x / y)), rule)


@op(
    REAL,
    _remainder_rule,
    infer=elementwise,
    computes_in=double,
    unspecified=_integer_division_by_zero,
    gradient=_modulo_gradient(np.floor),
)
def remainder(x: Operand, y: Operand) -> Any:
    """Has the sign of y, as Python's `%` does."""
    return np.remainder(x, y)


@op(REAL, infer=elementwise, unspecified=_integer_division_by_zero, gradient=_modulo_gradient(np.trunc))
def fmod(x: Operand, y: Operand) -> Any:
    """Has the sign of x, as C's does."""
    return np.fmod(x, y)


def _integer_power_is_undefined(x: Array, y: Array) -> Any:
    if is_inexact(x.dtype):
        return False
    (least, most), exponent = _bases_in_range(x.dtype), np.clip(y, 0, 64)
    return (y < 0) | (x < least[exponent]) | (x > most[exponent])


@cache
def _bases_in_range(dtype: DType) -> tuple[Array, Array]:
    """For each exponent up to 64, the least and the greatest base whose power the dtype holds."""
    limits = np.iinfo(dtype)

    def furthest(end: int, exponent: int) -> int:
        if exponent < 2 or not end:
            return end
        bases = range(0, 2**33 if end > 0 else -(2**33), 1 if end > 0 else -1)
        return bases[bisect(bases, False, key=lambda base: not limits.min <= base**exponent <= limits.max) - 1]

    least, most = (np.array([furthest(end, n) for n in range(65)], dtype) for end in (limits.min, limits.max))
    return least, most


def _pow_gradient(g: Array, x: Array, y: Array) -> Any:
    flat_in_y = (x == 0) & (y > 0)
    return np.where(y == 0, 0, g * (y * _power(x, y - 1))), np.where(flat_in_y, 0, g * (_power(x, y) * np.log(x)))


def _pow_gradient_rule(trial: Trial, g: Array, x: Array, y: Array) -> Any:
    """Where y - 1 rounds, its parity is lost, and with it the sign of a negative base's power."""
    dx, dy = algorithms(may_overflow=True)(trial, g, x, y)
    parity_is_lost = (x < 0) & (np.abs(y) * trial.roundoff >= 1)
    return replace(dx, free=parity_is_lost if parity_is_lost.shape == x.shape else None), dy


def _power(x: Any, y: Any) -> Any:
    return np.float_power(x, y)  # np.power takes shortcuts for a scalar exponent, which get special values wrong


def _complex_power_roundoffs(x: Array, y: Array) -> Any:
    """exp(y log x): the exponent's absolute error becomes the result's relative one."""
    return np.where(x == 0, np.inf, 16 + 16 * np.abs(y) * (1 + np.abs(np.log(x))))


@op(
    NUMERIC,
    by_kind(within_budget("pow"), of_modulus(_complex_power_roundoffs)),
    infer=elementwise,
    unspecified=_integer_power_is_undefined,
    gradient=Gradient(_pow_gradient, _pow_gradient_rule),
)
def pow(x: Operand, y: Operand) -> Any:
    return _power(x, y) if is_inexact(np.result_type(x)) else np.power(x, np.maximum(y, 0))


@op(NUMERIC, infer=elementwise, gradient=Gradient(lambda g, x: -g))
def negative(x: Array) -> Any:
    return -x


@op(NUMERIC, infer=elementwise, gradient=IDENTITY, may_alias=True)
def positive(x: Array) -> Any:
    return x


def _hypot_of_parts(trial: Trial, x: Array) -> Any:
    return within_budget("hypot")(trial, x.real, x.imag)


@op(
    NUMERIC,
    by_kind(complex_=_hypot_of_parts),
    infer=_real_part,
    computes_in=double_if_real,
    gradient=derivative(np.sign),
)
def abs(x: Array) -> Any:
    return np.hypot(x.real, x.imag) if x.dtype.kind == "c" else np.abs(x)


def _sign_rule(trial: Trial, x: Array) -> Allowed:
    also = [np.where(np.isnan(x), 0, trial.want)] if "sign_of_nan_is_zero" in trial.traits else []
    return Allowed(also=also, any_zero_sign=True)


@op(NUMERIC, by_kind(_sign_rule, of_modulus(14)), infer=elementwise, computes_in=double_if_real, gradient=FLAT)
def sign(x: Array) -> Any:
    return np.where(x == 0, 0, x / abs(x)) if x.dtype.kind == "c" else np.sign(x)


def _copysign_gradient(g: Array, x: Array, y: Array) -> Any:
    return np.where(np.signbit(y), -g, g) * np.sign(x), np.zeros_like(g)


@op(FLOAT, infer=elementwise, gradient=Gradient(_copysign_gradient))
def copysign(x: Operand, y: Operand) -> Any:
    return np.copysign(x, y)


@op(FLOAT, infer=elementwise, computes_in=native)
def nextafter(x: Operand, y: Operand) -> Any:
    return np.where(np.equal(x, y), y, np.nextafter(x, y))  # NumPy's float16 loop keeps x's zero


def _extremum_gradient(direction: int) -> Gradient:
    def reference(g: Array, x: Array, y: Array) -> Any:
        lead = x - y if direction > 0 else y - x
        return g * above(lead), g * above(-lead)

    def rule(trial: Trial, g: Array, x: Array, y: Array) -> Any:
        def shares_add_up(dx: Array, dy: Array) -> str | None:
            missing = np.abs(dx.astype(g.dtype) + dy.astype(g.dtype) - g) > 2 * (
                trial.roundoff * np.abs(g) + trial.underflow
            )
            return "at a tie, the two gradients do not add up to the cotangent" if missing.any() else None

        holds = (lambda *_: shares_add_up) if x.shape == y.shape else (lambda *_: None)
        return amended(algorithms(), holds=holds)(trial, g, x, y)

    return Gradient(reference, rule)


_EITHER_ZERO = by_kind(amended(exact, any_zero_sign=lambda x, y: (x == y) & (np.signbit(x) != np.signbit(y))))


@op(ORDERED, _EITHER_ZERO, infer=elementwise, computes_in=double, gradient=_extremum_gradient(1))
def maximum(x: Operand, y: Operand) -> Any:
    return np.maximum(x, y)


@op(ORDERED, _EITHER_ZERO, infer=elementwise, computes_in=double, gradient=_extremum_gradient(-1))
def minimum(x: Operand, y: Operand) -> Any:
    return np.minimum(x, y)


def _clip_gradient(g: Array, x: Array, min: Array | None, max: Array | None) -> Any:
    if min is None or max is None:
        inside = np.ones_like(x) if min is max else above(x - min if max is None else max - x)
        return g * inside, g * (1 - inside), g * (1 - inside)
    raised = np.maximum(x, min)
    return (
        g * (above(x - min) * above(max - raised)),
        g * (above(min - x) * above(max - raised)),
        g * above(raised - max),
    )


@op(
    REAL,
    by_kind(amended(exact, any_zero_sign=lambda x, min, max: np.equal(min, 0) | np.equal(max, 0))),
    infer=elementwise,
    computes_in=double,
    unspecified=lambda x, min, max: min is not None and max is not None and min > max,
    gradient=Gradient(_clip_gradient),
    may_alias=True,
)
def clip(x: Array, min: Operand | None = None, max: Operand | None = None) -> Any:
    raised = x if min is None else np.maximum(x, min)
    return raised if max is None else np.minimum(raised, max)


def _scale_rule(trial: Trial, x: Array, *, scale: float, bias: float, bias_after_scale: bool) -> Allowed:
    """Each term passes through at most four roundings, the constants' included."""
    magnitude = np.abs(x * scale) + np.abs(bias * (1 if bias_after_scale else scale))
    overflows = np.isfinite(x) & (np.abs(x * scale) > float_format(trial.dtype).max) & (bias != 0)
    free = overflows | ~np.isfinite(x) if x.dtype.kind == "c" else overflows
    return Allowed(
        slack=4 * trial.roundoff * magnitude + trial.underflow * (2 + np.abs(scale)), free=free, any_zero_sign=True
    )


@op(INEXACT, _scale_rule, infer=elementwise, gradient=Gradient(lambda g, x, *, scale, **_: g * scale))
def scale(x: Array, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Any:
    return x * scale + bias if bias_after_scale else (x + bias) * scale


@op(NUMERIC, infer=elementwise, gradient=IDENTITY, may_alias=True)
def conj(x: Array) -> Any:
    return np.conj(x)


@op(NUMERIC, infer=_real_part, gradient=IDENTITY, may_alias=True)
def real(x: Array) -> Any:
    return x.real


@op(COMPLEX, infer=_real_part, may_alias=True)
def imag(x: Array) -> Any:
    return x.imag
