"""Gradients by finite differences, for an op that has no analytic reference and to test those that have one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opconform.harness.call import Call
from opconform.harness.dtypes import FLOAT, Array, accumulator, float64, float_format, is_inexact
from opconform.harness.errors import Unsupported

_MAX_PROBED = 256
_ADVICE = "give user_defined_grads and a tolerance"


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
                moved, step = outputs(), flat[index] - value
                change = np.where((moved == centre) | (np.isnan(moved) & np.isnan(centre)), 0, moved - centre)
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
    and the next, on both sides, doubled in width, plus the noise over the step. The ladder is climbed only until the
    function is seen to bend, so that no step jumps a pole or a period, and the narrowest interval is taken.
    """
    op, dtype = call.op, call.dtype()
    if (working := accumulator(dtype)) not in op.dtypes:
        raise Unsupported(f"{dtype} is too coarse for differences, and {op.name} has no {working} kernel; {_ADVICE}")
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
    least, estimates = np.fmax.reduce(noise, initial=0), []
    for flat, (_, operand) in zip(arrays, call.differentiable(), strict=True):
        gradient, error, (sizes, typical) = np.full(flat.size, np.nan), np.zeros(flat.size), _sizes(flat)
        for index in _probed(flat.size):
            value, scale = flat[index], max(sizes[index], typical)
            ladder = np.geomspace(4 * epsilon * sizes[index], scale / 4, round(-np.log2(epsilon) / 4) + 4)
            steps, slopes, changed = [], [], np.zeros(centre.shape, bool)
            for moved in np.outer(ladder, (1, -1)).reshape(-1) + float(value):
                flat[index] = moved
                change = np.where((now := joined()).view(np.int64) == centre.view(np.int64), 0, now - centre)
                changed |= change != 0
                steps.append(float(flat[index]) - float(value))
                slopes.append(cotangent @ change / np.float64(steps[-1]))
            flat[index] = value
            felt = max(noise[changed].sum(), least)
            gradient[index], error[index] = _narrowest(np.array(slopes), np.array(steps), felt, epsilon * scale)
        estimates.append((gradient.reshape(operand.shape), error.reshape(operand.shape)))
    if any(gradient.size for gradient, _ in estimates) and all(np.isnan(gradient).all() for gradient, _ in estimates):
        raise Unsupported(f"in {working}, {op.name} is smooth at none of these inputs; {_ADVICE}")
    return estimates


def _probed(size: int) -> Array:
    """Each element costs twenty calls or more, so a long operand is sampled: its two ends, and some between."""
    if size <= _MAX_PROBED:
        return np.arange(size)
    ends = _MAX_PROBED // 16
    between = np.random.default_rng(size).choice(size - 2 * ends, _MAX_PROBED - 2 * ends, replace=False)
    return np.concatenate([np.arange(-ends, ends), ends + between])


def _sizes(values: Array) -> tuple[Array, float]:
    """The magnitude of each value, and a typical one, which also stands in for zeros."""
    sizes = np.abs(values.astype(float64))
    usable = np.isfinite(sizes) & (sizes > 0)
    typical = float(sizes[usable].mean()) if usable.any() else 1.0
    return np.where(usable, sizes, typical), typical


def _noise(arrays: list[Array], outputs: Callable[[], list[Array]], epsilon: float) -> Array:
    """For each output element, the largest rounding error seen in its output; NaN where it jumps.

    Along a short line through the inputs, third differences hold nothing but that error, about four times over.
    """
    rng, originals, samples = np.random.default_rng(0), [array.copy() for array in arrays], []
    spacings = [np.ldexp(epsilon, np.frexp(_sizes(array)[0])[1]) for array in arrays]  # so that each step is exact
    strides = [spacing * rng.integers(8, 32, spacing.size) * rng.choice((1, -1), spacing.size) for spacing in spacings]
    for position in range(-8, 9):
        for array, original, stride in zip(arrays, originals, strides, strict=True):
            array[...] = original.astype(float64) + position * stride
        samples.append(outputs())
    for array, original in zip(arrays, originals, strict=True):
        array[...] = original
    levels = []
    for line in map(np.stack, zip(*samples, strict=True)):
        wide, floor = line.astype(float64), max(epsilon, 2 * float_format(line.dtype).roundoff)
        seen, middle = np.abs(np.diff(wide, 3, axis=0)).max(axis=0) / 2, np.abs(wide[len(wide) // 2])
        largest = middle.max(initial=0, where=np.isfinite(middle))
        is_smooth = seen <= np.sqrt(floor) * np.fmax(largest, np.ptp(wide, axis=0))
        levels.append(np.where(is_smooth, seen.max(initial=floor * largest, where=is_smooth), np.nan))
    return np.concatenate(levels)


def _narrowest(slopes: Array, steps: Array, noise: float, spacing: float) -> tuple[float, float]:
    """The centre and radius of the best interval; NaN at a kink, a jump, a pole or the edge of the domain."""
    rises = np.abs(slopes * steps).reshape(-1, 2).min(axis=1)
    stair = rises[rises != 0][0] if rises[0] == 0 and rises.any() else 0.0
    is_staircase, noise = stair > 2 * noise, noise + stair
    secants = sliding_window_view(slopes, 4)[::2]
    centres, widths = (secants.max(axis=1) + secants.min(axis=1)) / 2, np.ptp(secants, axis=1)
    blur = 2 * (noise + spacing * np.abs(secants).max(axis=1)) / np.abs(steps[:-2:2])
    is_straight = np.logical_and.accumulate(widths <= blur)
    if not is_straight[0]:
        return np.nan, 0.0
    radii = (widths + blur)[: is_straight.sum() + 1]
    best = np.nanargmin(radii)
    # Stairs come from cancellation, or are meant, as floor's are: their slope conforms, and so does 0.
    return centres[best], max(radii[best], abs(centres[best]) * is_staircase)
