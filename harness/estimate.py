"""Running error analysis: plain NumPy code, run on Estimates, yields its own worst-case rounding error."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opconform.harness.bounds import BUDGETS, CORRECTLY_ROUNDED, Allowed, Trial, are_integers, summation_error
from opconform.harness.dtypes import Array, DType, float_format, is_inexact, narrow
from opconform.harness.errors import UsageError

_ALIASES = {"power": "pow", "float_power": "pow", "absolute": "abs"}
_ON_VALUES = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_ON_VALUES |= {"isnan", "isinf", "isfinite", "signbit"}
_STEPS = {"floor", "ceil", "trunc", "rint", "sign", "heaviside"}
_MOVES = {"reshape", "ravel", "transpose", "swapaxes", "moveaxis", "matrix_transpose", "expand_dims", "squeeze", "flip"}
_MOVES |= {"broadcast_to", "concatenate", "stack", "take", "take_along_axis", "repeat", "tile", "roll", "pad", "tril"}
_MOVES |= {"triu", "sliding_window_view"}


def _of_finite(value: Any, error: Any) -> Any:
    """A special value has no error. A NaN error is zero times an unbounded one, and stays unbounded."""
    return np.where(np.isfinite(value), np.fmin(error, np.inf), 0)


@dataclass
class Arithmetic:
    """The machine that an algorithm runs on. With `saturates`, a step that overflows its dtype gives infinity."""

    trial: Trial
    dtype: DType
    saturates: bool = False
    overflowed: bool = False

    def lift(self, value: Any) -> Estimate:
        """Arrays are exact; a Python constant is off by its rounding to the dtype."""
        if isinstance(value, Estimate):
            return value
        if isinstance(value, np.ndarray) and value.ndim:
            return Estimate(value, 0.0, self)
        value = np.asarray(value, self.trial.want.dtype)
        error = np.abs(narrow(value, self.dtype) - value)
        if np.isinf(error):  # beyond the dtype's range, as a count may be, so it is held in a wider one
            error = np.abs(value) * float_format(self.dtype).roundoff
        return Estimate(value, np.fmax(error, 0), self)

    def rounded(self, value: Any, carried: Any, ulps: float = CORRECTLY_ROUNDED) -> Estimate:
        """One step: the error that its inputs carry, and then its own."""
        limits, size = float_format(self.dtype), np.abs(value)
        error = carried + (size + carried) * (2 * ulps * limits.roundoff)
        error = error + max(ulps, 1) * self.trial.underflow_in(self.dtype)
        if not np.max(size + error, initial=0) <= limits.max:
            overflows = np.isfinite(value) & (size + np.minimum(error, size) > limits.max)
            self.overflowed |= bool(overflows.any())
            if self.saturates:
                value = np.where(overflows, np.copysign(np.inf, value), value)
            error = _of_finite(value, error)
        return Estimate(value, error, self)

    def summed(self, value: Any, carried: Any, magnitude: Any, terms: Any, roundings: int, *of: Estimate) -> Estimate:
        """A sum in the accumulator, of terms made from the estimates `of`, rounded once to the dtype."""
        integers = not np.any(carried) and are_integers(*(each.value for each in of))
        error = carried + summation_error(self.trial, magnitude + carried, terms, roundings, integers)
        if self.dtype != self.trial.accumulator:
            return self.rounded(value, error)
        return Estimate(value, _of_finite(value, error), self)

    def with_clashes(self, total: Estimate, nan_terms: Array) -> Estimate:
        """Terms that overflow both ways add up to NaN. An infinite error tells that NaN from any other."""
        return Estimate(total.value, np.where(np.isnan(total.value) & (nan_terms == 0), np.inf, total.error), self)


class Estimate(NDArrayOperatorsMixin):
    """An exact value, and how far from it a computed one can be."""

    def __init__(self, value: Any, error: Any, arithmetic: Arithmetic) -> None:
        self.value: Array = np.asarray(value)
        self.error, self.arithmetic = error, arithmetic
        self.shape, self.ndim, self.size = self.value.shape, self.value.ndim, self.value.size
        self.dtype = self.value.dtype

    @property
    def errors(self) -> Array:
        return np.broadcast_to(self.error, self.shape)

    def moved(self, move: Callable[[Array], Any]) -> Estimate:
        """Rearrange or select elements, which rounds nothing."""
        return Estimate(move(self.value), move(self.errors), self.arithmetic)

    def __getitem__(self, index: Any) -> Estimate:
        return self.moved(lambda array: array[index])

    def reshape(self, *shape: Any) -> Estimate:
        return self.moved(lambda array: array.reshape(*shape))

    def __getattr__(self, name: str) -> Any:
        """An array's method is NumPy's function of that name."""
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)) or not hasattr(np, name):
            raise AttributeError(_cannot_follow(f"x.{name}"))
        return partial(getattr(np, name), self)

    def through(self, function: Callable[..., Any], name: str, *others: Estimate) -> Estimate:
        """An elementary function with the named ULP budget. Errors are carried by evaluating at their extremes."""
        operands = (self, *others)
        values = [operand.value for operand in operands]
        value, carried = function(*values), 0.0
        for index, operand in enumerate(operands):
            if np.any(operand.error):
                ends = [operand.value - operand.error, operand.value + operand.error]
                if name in ("sqrt", "pow") and not index:  # the domain ends at zero
                    ends[0] = np.where(operand.value < 0, ends[0], np.maximum(ends[0], 0))
                low, high = (np.abs(function(*values[:index], end, *values[index + 1 :]) - value) for end in ends)
                carried = carried + np.fmax(np.fmax(low, high), 0)
        return self.arithmetic.rounded(value, carried, self.arithmetic.trial.budget(name, self.arithmetic.dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            raise _cannot_follow(
                f"np.{ufunc.__name__}" + (f" with {min(kwargs)}=" if method == "__call__" else f".{method}")
            )
        machine, name = self.arithmetic, ufunc.__name__.replace("arc", "a")
        name = _ALIASES.get(name, name)
        x, *rest = operands = [machine.lift(each) for each in inputs]
        y, values = operands[-1], [operand.value for operand in operands]
        if name in _ON_VALUES:
            return ufunc(*values)
        if name in _STEPS:  # at a step of sign or heaviside, every value between its sides is a subgradient
            value = ufunc(*values)
            ends = (np.nextafter(x.value + side * x.error, side * np.inf) for side in (-1, 1))
            low, high = (ufunc(end, *values[1:]) for end in ends)
            return Estimate(value, np.fmax(np.fmax(high - value, value - low), 0), machine)
        if name in ("negative", "positive", "abs", "conjugate"):
            return Estimate(ufunc(x.value), x.error, machine)
        if name in ("maximum", "minimum"):
            value = ufunc(*values)
            high, low = ufunc(x.value + x.error, y.value + y.error), ufunc(x.value - x.error, y.value - y.error)
            return Estimate(value, np.fmax(np.fmax(high - value, value - low), 0), machine)
        if name in ("add", "subtract"):
            return machine.rounded(ufunc(*values), x.error + y.error)
        if name in ("multiply", "square"):
            return machine.rounded(ufunc(*values), np.abs(x.value) * y.error + x.error * (np.abs(y.value) + y.error))
        if name == "divide":
            value = ufunc(*values)
            carried = (x.error + np.abs(value) * y.error) / np.maximum(np.abs(y.value) - y.error, 0)
            return machine.rounded(value, carried, machine.trial.budget(name, machine.dtype))
        if name == "matmul":
            return bilinear(np.matmul, x, y, x.shape[-1])
        if name == "logaddexp":
            return np.maximum(x, y) + np.log1p(np.exp(-np.abs(x - y)))
        if name not in BUDGETS:
            raise _cannot_follow(f"np.{ufunc.__name__}")
        return x.through(ufunc, name, *rest)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        machine, name = self.arithmetic, function.__name__
        first, *rest = args

        def on(array: Any) -> Any:
            return function(array, *rest, **kwargs)

        if name in ("concatenate", "stack"):
            parts = [machine.lift(part) for part in first]
            return Estimate(on([part.value for part in parts]), on([part.errors for part in parts]), machine)
        if name == "where":
            x, y = map(machine.lift, rest)
            return Estimate(np.where(first, x.value, y.value), np.where(first, x.error, y.error), machine)
        if name == "clip":
            return np.minimum(np.maximum(first, rest[0]), rest[1])
        if name in _MOVES:
            return first.moved(on)
        if name in ("zeros_like", "ones_like", "shape", "ndim"):
            return on(first.value)
        if name in ("max", "min"):
            value, high, low = on(first.value), on(first.value + first.error), on(first.value - first.error)
            return Estimate(value, np.fmax(np.fmax(high - value, value - low), 0), machine)
        if name in ("sum", "cumsum", "cumulative_sum"):
            value = on(first.value)
            terms = first.size // max(np.size(value), 1) if name == "sum" else on(np.ones(first.shape))
            total = machine.summed(value, on(first.errors), on(np.abs(first.value)), terms, 0, first)
            return machine.with_clashes(total, on(np.isnan(first.value))) if machine.saturates else total
        if name == "mean":
            total = np.sum(first, *rest, **kwargs)
            return total / (first.size // max(total.size, 1))
        raise _cannot_follow(f"np.{name}")


def _cannot_follow(step: str) -> UsageError:
    return UsageError(
        f"algorithms() cannot follow the error through {step}. Give it an algorithm made of the steps that "
        "docs/accuracy.md lists, or use another rule, such as ulps(n)"
    )


def bilinear(product: Callable[[Any, Any], Any], x: Any, y: Any, terms: Any) -> Any:
    """`product(x, y)`, each element of which is a sum of so many products. Either operand may be an Estimate."""
    machine = next((each.arithmetic for each in (x, y) if isinstance(each, Estimate)), None)
    if machine is None:
        return product(x, y)
    x, y = machine.lift(x), machine.lift(y)
    x_size, y_size = np.abs(x.value), np.abs(y.value)
    magnitude = product(x_size, y_size)
    carried = ((1 + machine.trial.factor_roundoff) ** 2 - 1) * magnitude
    if np.any(x.error):
        carried = carried + product(x.errors, y_size + y.error)
    if np.any(y.error):
        carried = carried + product(x_size, y.errors)
    return machine.summed(product(x.value, y.value), carried, magnitude, terms, 1, x, y)


def budgeted(function: Callable[[Array], Array]) -> Callable[[Any], Any]:
    """Let an elementary function that is no ufunc take Estimates, under the budget of its name."""
    return lambda x: x.through(function, function.__name__) if isinstance(x, Estimate) else function(x)


def analysed(error: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let a function take an Estimate first, with a bound in closed form: `error(estimate, result, *the rest)`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def either(x: Any, *args: Any) -> Any:
            if not isinstance(x, Estimate):
                return function(x, *args)
            value = np.asarray(function(x.value, *args))
            return Estimate(value, _of_finite(value, error(x, value, *args)), x.arithmetic)

        return either

    return decorate


def analyse(trial: Trial, *stable: Callable[..., Any], **options: bool) -> Allowed:
    """What `algorithms` allows for the one output of a call, for a rule that adds to it."""
    return algorithms(*stable, **options)(trial)[0]


def algorithms(
    *stable: Callable[..., Any], in_accumulator: bool = False, may_overflow: bool = False
) -> Callable[..., list[Allowed]]:
    """A result conforms if it is as close to the reference as one of these algorithms is sure to get.

    Each has the reference's signature; with none given, the reference is the algorithm. Every step rounds to the dtype
    under test, or with `in_accumulator` to its accumulator. With `may_overflow`, what an algorithm gives when one of
    its steps overflows conforms too.
    """

    def rule(trial: Trial, *args: Any, **kwargs: Any) -> list[Allowed]:
        call = trial.call
        own = call.op.gradient.reference if call.cotangents and call.op.gradient else call.op.reference
        runs = []
        for algorithm in stable or (own,):
            machine = Arithmetic(trial, trial.accumulator if in_accumulator else trial.dtype)
            runs.append(_run(algorithm, machine))
            if machine.overflowed and may_overflow:
                runs.append(_run(algorithm, Arithmetic(trial, machine.dtype, saturates=True)))
        return [_cover(want, estimates) for want, *estimates in zip(trial.wants, *runs, strict=True)]

    return rule


def _run(algorithm: Callable[..., Any], machine: Arithmetic) -> list[Estimate]:
    call = machine.trial.call.map(lambda _, array: Estimate(array, 0.0, machine) if is_inexact(array.dtype) else array)
    return [machine.lift(output) for output in call.outputs_of(algorithm)]


def _cover(want: Array, estimates: list[Estimate]) -> Allowed:
    slack, also = np.zeros((), want.real.dtype), []
    for estimate in estimates:
        distance = np.abs(estimate.value - want)
        slack = np.fmax(slack, np.where(distance < np.inf, distance + estimate.error, 0))
        if estimate.arithmetic.saturates:
            clashed = np.isnan(estimate.value) & np.isinf(estimate.error)
            also.append(np.where(np.isinf(estimate.value) | clashed, estimate.value, want))
    return Allowed(slack=slack, also=also, any_zero_sign=True)
