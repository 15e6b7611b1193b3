"""What a result may be: the vocabulary of rules, and the rules that most ops share. docs/accuracy.md derives them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from opconform.harness.dtypes import Array, DType, accumulator, float32, float64, float_format, real_dtype

if TYPE_CHECKING:
    from opconform.harness.call import Call

CORRECTLY_ROUNDED = 0.5

# ULPs from the exact result, for (half types, float32, float64).
BUDGETS = {
    name: budget
    for names, budget in {
        "divide reciprocal": (1, 2.5, CORRECTLY_ROUNDED),
        "sqrt": (1.5, 3, CORRECTLY_ROUNDED),
        "rsqrt": (1, 2.5, 2),
        "exp exp2 expm1 log log2 log10": (2, 3, 3),
        "log1p": (2, 2, 2),
        "sin cos asin acos sinh cosh asinh hypot": (2, 4, 4),
        "acosh": (2, 4.5, 4),
        "tan": (2.5, 5, 5),
        "atan tanh atanh": (2, 5, 5),
        "atan2": (2, 6, 6),
        "pow erf erfc": (4, 16, 16),
        "erfinv": (2, 2.5, 5.5),
    }.items()
    for name in names.split()
}
_IEEE_OPERATIONS = ("divide", "reciprocal", "sqrt")
_FAST_MATH_ULPS = 8192
_TF32_TRUNCATION = 2.0**-10


@dataclass(slots=True)
class Allowed:
    """The results that conform, for one output. Each array broadcasts against that output.

    An element conforms if it is the rounding of a real number within `slack` plus `ulps - 0.5` ULPs of the reference.
    """

    slack: Any = None
    ulps: Any = CORRECTLY_ROUNDED
    also: Sequence[Any] = ()  # other right answers, judged with the same error
    free: Any = None  # a mask of the elements that may be anything
    any_zero_sign: Any = False
    within: tuple[Any, Any] | None = None  # limits that hold whatever the error
    dtypes: Sequence[DType] = ()  # other right dtypes, into which the reference is then cast
    any_shape: bool = False  # leave the whole output to `holds`
    holds: Callable[..., str | None] | None = None  # given all the outputs, says which property they break


@dataclass(slots=True)
class Trial:
    """What a rule knows besides the wide arguments: the reference's outputs and the arithmetic under test."""

    call: Call
    wants: tuple[Array, ...]
    dtype: DType  # of the first floating output; else of the operands
    profile: str = "default"
    traits: frozenset[str] = frozenset()

    @property
    def want(self) -> Array:
        return self.wants[0]

    @property
    def roundoff(self) -> float:
        return float_format(self.dtype).roundoff

    @property
    def accumulator(self) -> DType:
        return accumulator(real_dtype(self.dtype))

    @property
    def underflow(self) -> float:
        """The most that one operation loses to underflow."""
        return self.underflow_in(self.dtype)

    def underflow_in(self, dtype: DType) -> float:
        limits = float_format(dtype)
        return limits.tiny if "flushes_subnormals" in self.traits else limits.subnormal

    @property
    def factor_roundoff(self) -> float:
        """The relative error with which a matrix product may read each factor."""
        return _TF32_TRUNCATION if self.profile == "fast" and real_dtype(self.dtype) == float32 else 0.0

    def growth(self, roundings: Any) -> Any:
        """The relative error of so many successive roundings in the accumulator: (1 + u)^n - 1."""
        return np.expm1(np.multiply(roundings, float_format(self.accumulator).roundoff))

    def budget(self, function: str, dtype: DType | None = None) -> float:
        dtype = real_dtype(self.dtype if dtype is None else dtype)
        if self.profile == "ieee" and function in _IEEE_OPERATIONS:
            return CORRECTLY_ROUNDED
        if self.profile == "fast" and dtype == float32 and function not in _IEEE_OPERATIONS:
            return _FAST_MATH_ULPS
        return BUDGETS[function][2 if dtype == float64 else 1 if dtype == float32 else 0]


# A rule takes a Trial and then the call's wide arguments. One Allowed stands for every output.
Rule: TypeAlias = Callable[..., Allowed | Sequence[Allowed]]


def exact(trial: Trial, *args: Any, **kwargs: Any) -> Allowed:
    """Equal to the reference after one rounding, the sign of zero included."""
    return Allowed()


def ulps(count: float) -> Rule:
    """Within a stated number of ULPs of the reference."""
    return lambda trial, *args, **kwargs: Allowed(ulps=count)


def amended(rule: Rule, **changes: Callable[..., Any]) -> Rule:
    """The rule with fields of its Allowed set by functions of the call's arguments: `within=lambda x: (0, 1)`."""

    def changed(trial: Trial, *args: Any, **kwargs: Any) -> list[Allowed]:
        found = rule(trial, *args, **kwargs)
        fields = {name: change(*args, **kwargs) for name, change in changes.items()}
        return [
            replace(each, **fields) for each in ([found] * len(trial.wants) if isinstance(found, Allowed) else found)
        ]

    return changed


def are_integers(*arrays: Any) -> bool:
    return all(bool((np.rint(array) == array).all()) for array in arrays)


def summation_error(trial: Trial, magnitude: Any, terms: Any, roundings_per_term: float, integers: bool) -> Any:
    """The error of a sum in any order, where `magnitude` is the sum of the terms' absolute values.

    No term passes through more than `terms - 1` additions, after the roundings that made it. Every partial sum of
    `integers` is exact while the magnitude fits the accumulator's digits. If it overflows, the error is infinite.
    """
    limits = float_format(trial.accumulator)
    steps = np.maximum(np.subtract(terms, 1), 0) + roundings_per_term
    underflows = roundings_per_term + 2 * ("flushes_subnormals" in trial.traits)
    error = trial.growth(steps) * magnitude + np.multiply(terms, underflows * trial.underflow_in(trial.accumulator))
    if integers:
        error = np.where(magnitude <= 2.0**limits.digits, 0, error)
    return np.where(np.isfinite(magnitude), np.where(magnitude + error > limits.max, np.inf, error), 0)


def summation(
    trial: Trial, magnitude: Any, terms: Any, roundings_per_term: float = 0, integers: bool = False
) -> Allowed:
    return Allowed(slack=summation_error(trial, magnitude, terms, roundings_per_term, integers), any_zero_sign=True)
