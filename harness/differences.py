"""Gradients by finite differences, for an op that has no analytic reference and to test those that have one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opconform.harness.call import Call
from opconform.harness.dtypes import FLOAT, Array, accumulator, float64, float_format, is_inexact

_RUNGS = 8


@np.errstate(all="ignore")
def finite_differences(call: Call) -> list[tuple[Array, Array]]:
    """For each differentiable array of a wide gradient call: its gradient, and a bound on that gradient's error.

    The bound is the gap between the one-sided differences, which also spans every subgradient at a kink, plus the
    roundoff of the outputs that changed, divided by the step.
    """
    forward = Call(call.op, call.arguments).map(lambda _, array: array.copy())
    cotangent = np.concatenate([np.ravel(each) for each in call.cotangents or ()])

    def outputs() -> Array:
        results = map(np.asarray, forward.outputs_of(call.op.reference))
        return np.concatenate([np.ravel(each) for each in results if is_inexact(each.dtype)])

    centre, estimates = outputs(), []
    for name, array in forward.arrays():
        if name not in call.op.differentiable_operands or not is_inexact(array.dtype):
            continue
        epsilon = np.finfo(array.dtype).eps
        gradient, error, flat = np.zeros(array.size, array.dtype), np.zeros(array.size, array.dtype), array.reshape(-1)
        for index, value in enumerate(flat.copy()):
            slopes: list[Any] = []
            for direction in (1, -1):
                flat[index] = value + direction * np.sqrt(epsilon) * max(abs(value), 2**-6)
                change, step = outputs() - centre, flat[index] - value
                slopes.append(np.sum(cotangent * change) / step)
                error[index] += 4 * epsilon * np.sum(np.abs(cotangent * centre), where=change != 0) / abs(step)
            flat[index], gradient[index] = value, (slopes[0] + slopes[1]) / 2
            error[index] += abs(slopes[0] - slopes[1]) / 2
        estimates.append((gradient.reshape(array.shape), error.reshape(array.shape)))
    return estimates


@np.errstate(all="ignore")
def kernel_differences(call: Call) -> list[tuple[Array, Array]]:
    """The same for an op whose only forward function is a kernel, with no wider dtype and no known error.

    The kernel's noise is measured. Each step of a geometric ladder then gives an interval: the secants at that step
    and the next, on both sides, doubled in width, plus the noise over the step. The narrowest interval that meets all
    those of smaller steps is taken, which rules out a step that jumps a pole or a period.
    """
    op, dtype = call.op, call.dtype()
    working = accumulator(dtype) if accumulator(dtype) in op.dtypes else dtype
    forward = Call(op, call.arguments).map(
        lambda name, array: np.array(array, working if name in op.data_operands else None, order="C")
    )
    cotangent = np.concatenate([np.ravel(each).astype(float64) for each in call.cotangents or ()])
    arrays = [array.reshape(-1) for _, array in forward.differentiable()]

    def outputs() -> list[Array]:
        return [np.ravel(each) for each in forward.outputs_of(op.reference) if each.dtype in FLOAT]

    def joined() -> Array:
        return np.concatenate(outputs(), dtype=float64, casting="unsafe")

    centre, epsilon = joined(), 2 * float_format(working).roundoff
    noise = np.abs(cotangent) * _noise(arrays, outputs, epsilon)
    estimates = []
    for flat, (_, operand) in zip(arrays, call.differentiable(), strict=True):
        gradient, error, (sizes, typical) = np.zeros(flat.size), np.zeros(flat.size), _sizes(flat)
        for index, value in enumerate(flat.copy()):
            ladder = np.geomspace(max(sizes[index], typical) / 4, 8 * epsilon * sizes[index], _RUNGS)
            steps, slopes, changed = [], [], np.zeros(centre.shape, bool)
            for moved in np.outer(ladder, (1, -1)).reshape(-1) + float(value):
                flat[index] = moved
                change = np.where(np.isfinite(centre), joined() - centre, 0)
                changed |= change != 0
                steps.append(float(flat[index]) - float(value))
                slopes.append(cotangent @ change / np.float64(steps[-1]))
            flat[index] = value
            blur = 2 * max(noise[changed].sum(), noise.max(initial=0)) / np.abs(steps[2::2])
            gradient[index], error[index] = _narrowest(sliding_window_view(slopes, 4)[::2], blur)
        estimates.append((gradient.reshape(operand.shape), error.reshape(operand.shape)))
    return estimates


def _sizes(values: Array) -> tuple[Array, float]:
    """The magnitude of each value, and a typical one, which also stands in for zeros."""
    sizes = np.abs(values.astype(float64))
    usable = np.isfinite(sizes) & (sizes > 0)
    typical = float(sizes[usable].mean()) if usable.any() else 1.0
    return np.where(usable, sizes, typical), typical


def _noise(arrays: list[Array], outputs: Callable[[], list[Array]], epsilon: float) -> Array:
    """For each output element, the largest rounding error seen in its output.

    Along a short line through the inputs, third differences hold nothing but that error, about four times over.
    """
    rng, originals, samples = np.random.default_rng(0), [array.copy() for array in arrays], []
    spacings = [np.ldexp(epsilon, np.frexp(_sizes(array)[0])[1]) for array in arrays]  # so that each step is exact
    strides = [spacing * rng.integers(8, 32, spacing.size) * rng.choice((1, -1), spacing.size) for spacing in spacings]
    for position in np.arange(-8, 9) if epsilon < 2**-20 else np.arange(-2, 3) / 8:  # a half type has little room
        for array, original, stride in zip(arrays, originals, strides, strict=True):
            array[...] = original.astype(float64) + position * stride
        samples.append(outputs())
    for array, original in zip(arrays, originals, strict=True):
        array[...] = original
    levels = []
    for line in map(np.stack, zip(*samples, strict=True)):
        wide, floor = line.astype(float64), max(epsilon, 2 * float_format(line.dtype).roundoff)
        seen = np.abs(np.concatenate([np.diff(wide, 3, axis=0) / 2, floor * wide]))
        levels.append(np.full(line.shape[1], seen.max(initial=0, where=np.isfinite(seen))))
    return np.concatenate(levels)


def _narrowest(secants: Array, blur: Array) -> tuple[float, float]:
    """The centre and radius of the chosen interval; NaN if every step leaves the function's domain."""
    centres, radii = (secants.max(axis=1) + secants.min(axis=1)) / 2, np.ptp(secants, axis=1) + blur
    misses = np.abs(centres[:, None] - centres) > radii[:, None] + radii
    radii = np.where(np.triu(misses).any(axis=1) | ~np.isfinite(radii), np.inf, radii)
    best = radii.argmin()
    return (centres[best], radii[best]) if np.isfinite(radii[best]) else (np.nan, 0.0)
