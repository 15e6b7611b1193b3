"""Exponentials shifted by their lane's maximum, with the error of the two-pass and the online algorithm."""

from typing import Any

import numpy as np

from opconform.harness.dtypes import Array, float64
from opconform.harness.estimate import Estimate, analysed
from opconform.reference_kernels.lanes import Axes, lane_any, lane_length, lane_sum

_SHIFT_ROUNDINGS = 3  # the subtraction; and the constant and the product, if exp2 is used


def peak(x: Any, axis: Axes) -> Any:
    """The shift. Its own error cancels, so it counts as exact."""
    largest = np.max(x.value if isinstance(x, Estimate) else x, axis=axis, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(largest), largest, 0)


def indeterminate(x: Array, axis: Axes) -> Any:
    """The lanes whose maximum is infinite: the shift gives NaN, where the limit may exist."""
    return np.isinf(np.max(x, axis=axis, keepdims=True, initial=-np.inf)) & ~lane_any(np.isnan(x), axis)


def _log_errors(x: Estimate, axis: Axes) -> tuple[Array, Array, Array, Array]:
    """The shifted values, and the errors in the logarithm of: one exponential, one rescaled online, their total."""
    trial, length = x.arithmetic.trial, lane_length(x.shape, axis)
    shifted = np.maximum((x.value - peak(x, axis)).astype(float64), np.finfo(float64).min)
    direct = 2 * trial.budget("exp") * trial.roundoff - _SHIFT_ROUNDINGS * trial.roundoff * shifted
    rescalings = (length - 1) * trial.growth(2 * trial.budget("exp", trial.accumulator) + 1)
    if np.any(x.error):
        direct = direct + x.errors.astype(float64)
        online = direct + rescalings
    else:  # a largest element is never rescaled, and exp(0) is exact
        online = (direct + rescalings) * (shifted < 0)
    terms = np.exp(shifted)
    excess = np.where(online < 1, terms * np.expm1(np.minimum(online, 1)), np.exp(shifted + online))
    total = np.log1p((lane_sum(excess, axis) + length * trial.underflow) / lane_sum(terms, axis))
    return shifted, direct, online, total + trial.growth(length - 1) + trial.roundoff


def _weights_error(x: Estimate, weights: Array, axis: Axes, rescaled: bool = False) -> Any:
    trial = x.arithmetic.trial
    shifted, direct, online, total = _log_errors(x, axis)
    exponent = (np.maximum(direct, online) if rescaled else direct) + total
    exponent = exponent + (2 * trial.budget("divide") + 1) * trial.roundoff
    error = np.where(
        exponent < 1, weights * np.expm1(np.minimum(exponent, 1)), np.exp(np.minimum(shifted + exponent, 0))
    )
    return error + 4 * trial.underflow


@analysed(_weights_error)
def softmax_weights(x: Array, axis: Axes, rescaled: bool = False) -> Any:
    """With `rescaled`, the numerators too may be accumulated online, as attention's are."""
    terms = np.exp(x - peak(x, axis))
    return terms / lane_sum(terms, axis)


def _log_total_error(x: Estimate, result: Array, axis: Axes) -> Any:
    trial, total = x.arithmetic.trial, _log_errors(x, axis)[-1]
    floor = 2.0**-21 if trial.factor_roundoff else 0  # a hardware logarithm bounds its absolute error
    return total + floor + 2 * trial.budget("log") * trial.roundoff * (result + total)


@analysed(_log_total_error)
def log_total(x: Array, axis: Axes) -> Any:
    """The logarithm of the sum of the shifted exponentials."""
    return np.log(lane_sum(np.exp(x - peak(x, axis)), axis))


def log_weights(x: Any, axis: Axes) -> Any:
    return (x - peak(x, axis)) - log_total(x, axis)
