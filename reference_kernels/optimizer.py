"""One step of an optimizer, as a function from the old state to the new."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Rule, Trial
from opconform.harness.dtypes import FLOAT, Array, float_format
from opconform.harness.estimate import Arithmetic, Estimate, algorithms
from opconform.harness.op import op
from opconform.harness.shapes import Spec
from opconform.reference_kernels.lanes import one_shape


def _in_range(*stable: Callable[..., Any], power: int) -> Rule:
    """All is free where that power of a gradient or a first moment may overflow the accumulator.

    A parameter is also free where such a power overflows the dtype, in which the new state may be read back.
    """

    def rule(trial: Trial, param: Array, grad: Array, *state: Array, **attrs: Any) -> list[Allowed]:
        largest = np.fmax.reduce(np.abs([param, grad**power, state[0] ** power, state[-1]]))
        param_free, free = (largest > float_format(each).max / 4 for each in (trial.dtype, trial.accumulator))
        first, *rest = algorithms(*stable)(trial)
        return [replace(first, free=param_free), *(replace(each, free=free) for each in rest)]

    return rule


@op(FLOAT, algorithms(may_overflow=True), infer=lambda param, grad, **_: one_shape(param=param, grad=grad))
def sgd(param: Array, grad: Array, *, learning_rate: float) -> Any:
    return param - learning_rate * grad


def _momentum_as_defined(*state: Array, **attrs: Any) -> tuple[Any, Any]:
    return momentum(*state, **attrs)


def _momentum_term_by_term(
    param: Array, grad: Array, velocity: Array, *, learning_rate: float, mu: float, nesterov: bool
) -> tuple[Any, Any]:
    velocity = mu * velocity + grad
    if nesterov:
        return param - learning_rate * grad - learning_rate * (mu * velocity), velocity
    return param - learning_rate * velocity, velocity


@op(
    FLOAT,
    _in_range(_momentum_as_defined, _momentum_term_by_term, power=1),
    infer=lambda param, grad, velocity, **_: (one_shape(param=param, grad=grad, velocity=velocity),) * 2,
)
def momentum(
    param: Array, grad: Array, velocity: Array, *, learning_rate: float, mu: float = 0.9, nesterov: bool = False
) -> tuple[Any, Any]:
    velocity = mu * velocity + grad
    return param - learning_rate * (grad + mu * velocity if nesterov else velocity), velocity


def _infer_adam(param: Spec, grad: Spec, moment1: Spec, moment2: Spec, **attrs: Any) -> tuple[Spec, ...]:
    if attrs["step"] < 1:
        raise ValueError(f"step={attrs['step']} must be at least 1")
    for name in ("beta1", "beta2"):
        if not 0 <= attrs[name] < 1:
            raise ValueError(f"{name}={attrs[name]} must be in [0, 1)")
    if not attrs["epsilon"] >= 0:
        raise ValueError(f"epsilon={attrs['epsilon']} must not be negative")
    return (one_shape(param=param, grad=grad, moment1=moment1, moment2=moment2),) * 3


def _complement(like: Any, beta: float, step: int = 1) -> Any:
    """1 - beta^step, which cancels. A kernel may compute it from a beta rounded to its accumulator."""
    if not isinstance(like, Estimate):
        return -np.expm1(step * np.log(like.dtype.type(beta)))
    trial = like.arithmetic.trial
    base = Arithmetic(trial, trial.accumulator).lift(beta)
    found = 1 - (base if step == 1 else base**step)
    return like.arithmetic.rounded(found.value, found.error)


def _adam_step(
    param: Any, grad: Any, moment1: Any, moment2: Any, *, interpolating: bool = False, **attrs: Any
) -> tuple[Any, Any, Any]:
    rate, step, beta1, beta2 = attrs["learning_rate"], attrs["step"], attrs["beta1"], attrs["beta2"]
    share1, share2 = _complement(param, beta1), _complement(param, beta2)
    correction1, correction2 = _complement(param, beta1, step), _complement(param, beta2, step)
    if "weight_decay" in attrs:
        param = param - rate * (attrs["weight_decay"] * param) if interpolating else param * _kept(param, **attrs)
    if interpolating:
        moment1, moment2 = moment1 + share1 * (grad - moment1), moment2 + share2 * (grad * grad - moment2)
        update = rate / correction1 * moment1 / (np.sqrt(moment2) / np.sqrt(correction2) + attrs["epsilon"])
    else:
        moment1, moment2 = beta1 * moment1 + share1 * grad, beta2 * moment2 + share2 * grad * grad
        update = rate * (moment1 / correction1) / (np.sqrt(moment2 / correction2) + attrs["epsilon"])
    return param - update, moment1, moment2


def _kept(like: Any, *, learning_rate: float, weight_decay: float, **_: Any) -> Any:
    return 1 - like.dtype.type(learning_rate) * weight_decay


_ADAM_RULE = _in_range(_adam_step, lambda *args, **attrs: _adam_step(*args, interpolating=True, **attrs), power=2)


@op(FLOAT, _ADAM_RULE, infer=_infer_adam)
def adam(
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    learning_rate: float,
    step: int,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> tuple[Any, Any, Any]:
    """param - learning_rate * m / (sqrt(v) + epsilon), where m and v are the new moments over 1 - beta^step."""
    attrs = {"learning_rate": learning_rate, "step": step, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
    return _adam_step(param, grad, moment1, moment2, interpolating=False, **attrs)


@op(FLOAT, _ADAM_RULE, infer=_infer_adam)
def adamw(
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    learning_rate: float,
    step: int,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.01,
) -> tuple[Any, Any, Any]:
    """As adam, once param has shrunk by the share learning_rate * weight_decay."""
    attrs = {"learning_rate": learning_rate, "step": step, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
    return _adam_step(param, grad, moment1, moment2, interpolating=False, weight_decay=weight_decay, **attrs)
