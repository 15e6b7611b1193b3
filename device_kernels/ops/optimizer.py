"""One step of an optimizer, as one pass over its state."""

from math import expm1, log, sqrt
from typing import Any

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas import trace
from opconform.device_kernels.formulas.trace import Value, fma, where
from opconform.device_kernels.ops import kernel


def _descend(param: Value, grad: Value, rate: Value) -> Value:
    return fma(-rate, grad, param)


@kernel("sgd")
def sgd(engine: Engine, param: Buffer, grad: Buffer, *, learning_rate: float) -> Buffer:
    return engine.mapper(_descend)(param, grad, float(learning_rate))


def _momentum(param: Value, grad: Value, velocity: Value, rate: Value, mu: Value, nesterov: Value) -> Any:
    velocity = fma(mu, velocity, grad)
    return _descend(param, where(nesterov, fma(mu, velocity, grad), velocity), rate), velocity


@kernel("momentum")
def momentum(engine: Engine, *state: Buffer, learning_rate: float, mu: float, nesterov: bool) -> Any:
    return engine.mapper(_momentum)(*state, float(learning_rate), float(mu), bool(nesterov))


def _adam(param: Value, grad: Value, moment1: Value, moment2: Value, *constants: Value) -> tuple[Value, Value, Value]:
    kept, rate, beta1, beta2, unbiasing, epsilon = constants
    moment1 = fma(beta1, moment1, (1 - beta1) * grad)
    moment2 = fma(beta2, moment2, (1 - beta2) * grad * grad)
    return _descend(param * kept, moment1 / fma(trace.sqrt(moment2), unbiasing, epsilon), rate), moment1, moment2


def _complement(beta: float, step: int) -> float:
    """1 - beta^step, without cancellation."""
    return -expm1(step * log(beta)) if beta else 1.0


@kernel("adam")
@kernel("adamw")
def adam(
    engine: Engine,
    *state: Buffer,
    learning_rate: float,
    step: int,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float = 0.0,
) -> Any:
    kept, rate = 1.0 - learning_rate * weight_decay, learning_rate / _complement(beta1, step)
    unbiasing = 1 / sqrt(_complement(beta2, step))
    return engine.mapper(_adam)(*state, kept, rate, float(beta1), float(beta2), unbiasing, float(epsilon))
