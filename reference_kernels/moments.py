"""Means, variances and sums of squares, each with the error of its stable algorithms. All keep the reduced axes."""

from typing import Any

import numpy as np

from opconform.harness.bounds import Trial
from opconform.harness.dtypes import Array, float_format
from opconform.harness.estimate import Estimate, analysed
from opconform.reference_kernels.lanes import Axes, lane_length, lane_sum


def _update_growth(trial: Trial, length: int) -> Any:
    """A running mean rounds once for each element; its subtraction and division act on a difference of two."""
    return trial.growth(length + 2 * (2 + 2 * trial.budget("divide", trial.accumulator)))


def _unless_overflowing(trial: Trial, error: Any, largest_step: Any) -> Any:
    return np.where(largest_step > float_format(trial.accumulator).max, np.inf, error)


def powers_may_overflow(trial: Trial, x: Array, axis: Axes, power: int) -> Any:
    """The lanes in which that power of the sum of the deviations may leave the accumulator's range."""
    largest = np.max(np.abs(x), axis=axis, keepdims=True, initial=0)
    return 4 * lane_length(x.shape, axis) * largest > float_format(trial.accumulator).max ** (1 / power)


def _average_error(x: Estimate, mean: Array, axis: Axes) -> Any:
    trial, length = x.arithmetic.trial, lane_length(x.shape, axis)
    carried = lane_sum(x.errors, axis) if np.any(x.error) else 0
    magnitude, growth = lane_sum(np.abs(x.value), axis) + carried, _update_growth(trial, length)
    error = (carried + growth * magnitude) / length + length * trial.underflow_in(trial.accumulator)
    error = error + 2 * trial.roundoff * np.abs(mean) + trial.underflow
    return _unless_overflowing(trial, error, 2 * magnitude)


@analysed(_average_error)
def average(x: Array, axis: Axes) -> Any:
    """A sum divided by the count, or Welford's running mean."""
    return lane_sum(x, axis) / lane_length(x.shape, axis)


def _squares_error(x: Estimate, result: Array, axis: Axes, divisor: float) -> Any:
    trial, terms = x.arithmetic.trial, lane_sum(x.value != 0, axis)
    steps = 2 + 3 * 2 * trial.budget("divide")  # twice for a term scaled by the largest, and once for the divisor
    relative = np.expm1(steps * trial.roundoff + trial.growth(terms))
    error = relative * result + (terms / divisor + 1) * trial.underflow
    return _unless_overflowing(trial, error, (result + error) * divisor)


@analysed(_squares_error)
def sum_of_squares(x: Array, axis: Axes, divisor: float) -> Any:
    return lane_sum(x * x, axis) / divisor


def _variance_error(x: Estimate, result: Array, axis: Axes, divisor: float) -> Any:
    trial, length = x.arithmetic.trial, lane_length(x.shape, axis)
    squares, centre = result * divisor, np.abs(average(x.value, axis)) * np.sqrt(length)
    norm = np.hypot(np.sqrt(squares), centre)
    drift = _update_growth(trial, length) * norm  # the 2-norm of the errors in the means that are subtracted
    relative = np.expm1((5 + 2 * trial.budget("divide")) * trial.roundoff + trial.growth(length))
    error = 2 * np.sqrt(squares) * drift + (drift + 2 * trial.roundoff * centre) ** 2
    error = error + relative * (squares + error) + (length + divisor) * trial.underflow
    # Merging two parts squares the gap between their means, and may multiply by both counts before it divides.
    largest_step = np.maximum(2 * (squares + error) * length, 2 * norm * np.sqrt(length))
    return _unless_overflowing(trial, error / divisor, largest_step)


@analysed(_variance_error)
def variance(x: Array, axis: Axes, divisor: float) -> Any:
    """Two passes, or Welford's updates with Chan's merges."""
    return sum_of_squares(x - average(x, axis), axis, divisor if divisor > 0 else np.nan)


def _inverse_root_error(x: Estimate, result: Array, epsilon: float) -> Any:
    trial, shift = x.arithmetic.trial, x.arithmetic.lift(epsilon)
    lowest = np.maximum(x.value - x.error, 0) + np.maximum(shift.value - shift.error, 0)
    lowest = np.where(lowest < trial.underflow, 0, lowest)
    steps = 1 + 2 * max(trial.budget("sqrt") + 2 * trial.budget("divide"), trial.budget("rsqrt"))
    error = (1 + np.expm1(steps * trial.roundoff)) / np.sqrt(lowest) - result + trial.underflow
    error = np.maximum(error, result - 1 / np.sqrt(x.value + x.error + shift.value + shift.error))
    return np.where(np.isinf(x.error), np.inf, error)


@analysed(_inverse_root_error)
def inverse_root(x: Array, epsilon: float) -> Any:
    """1 / sqrt(x + epsilon) for an x that never comes out negative. Dividing by the root is covered too."""
    return 1 / np.sqrt(x + epsilon)
