"""Gradients by finite differences, for an op that has no analytic reference and to test those that have one."""

from typing import Any

import numpy as np

from opconform.harness.call import Call
from opconform.harness.dtypes import Array, is_inexact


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
