"""The gradient of any op that only moves elements, and the rule of any op that only multiplies and adds them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial, are_integers, summation_error
from opconform.harness.call import as_tuple
from opconform.harness.dtypes import Array, is_inexact
from opconform.harness.op import Gradient
from opconform.reference_kernels.sum_rules import finite_part


def finite_size(values: Array) -> Array:
    """Magnitudes, with zero for the terms that decide a sum by themselves."""
    return np.asarray(np.abs(finite_part(values)))


def bounded(slack: Any) -> Allowed:
    """A sum whose magnitudes overflow is unspecified."""
    return Allowed(slack=slack, free=np.isinf(slack), any_zero_sign=True)


def sums(trial: Trial, *args: Any, roundings_per_term: int = 0, **kwargs: Any) -> list[Allowed]:
    """Summation in any order. On absolute values the reference gives each sum's magnitude; on flags, its terms."""
    call = trial.call
    if not is_inexact(trial.dtype):
        return [Allowed()] * len(trial.wants)
    reference = call.op.gradient.reference if call.cotangents and call.op.gradient else call.op.reference

    def on(change: Callable[[Array], Array]) -> tuple[Array, ...]:
        return call.map(lambda _, array: change(array) if is_inexact(array.dtype) else array).outputs_of(reference)

    integers = not trial.factor_roundoff * roundings_per_term and are_integers(*(x for _, x in call.arrays()))
    read_error = roundings_per_term * ((1 + trial.factor_roundoff) ** 2 - 1)
    return [
        bounded(
            summation_error(trial, size * (1 + read_error), terms, roundings_per_term, integers) + read_error * size
        )
        for size, terms in zip(on(finite_size), on(lambda array: np.where(array != 0, 1.0, 0.0)), strict=True)
    ]


def carried_back(g: Any, move: Callable[..., Any], *operands: Array) -> list[Array]:
    """Each element's gradient is the sum of `g` wherever `move(*operands)` puts it. Moving labels shows where."""
    ends = np.cumsum([1, *(x.size for x in operands)])  # label 0 marks a constant
    spans = list(zip(operands, ends, ends[1:], strict=False))
    moved = move(*(np.arange(start, end).reshape(x.shape) for x, start, end in spans))
    totals = np.zeros(ends[-1], operands[0].dtype)
    for labels, cotangent in zip(as_tuple(moved), as_tuple(g), strict=True):
        np.add.at(totals, np.ravel(labels), np.ravel(cotangent))
    return [totals[start:end].reshape(x.shape) for x, start, end in spans]


def adjoint(move: Callable[..., Any]) -> Gradient:
    """The gradient of an op that moves the elements of its first operand, which may be a list."""

    def gradient(g: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, list):
            return carried_back(g, lambda *labels: move(list(labels), *args, **kwargs), *x)
        return carried_back(g, lambda labels: move(labels, *args, **kwargs), x)[0]

    return Gradient(gradient, sums)
