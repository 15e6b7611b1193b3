"""The elementwise ops. Each is one map, and so is its gradient unless an operand was broadcast."""

import operator
from functools import partial
from typing import Any

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas import (
    activations,
    arithmetic,
    division,
    exponential,
    floats,
    gaussian,
    gradients,
    hyperbolic,
    power,
    trace,
    trigonometric,
)
from opconform.device_kernels.formulas.arithmetic import identity, maximum, minimum
from opconform.device_kernels.formulas.gradients import chain
from opconform.device_kernels.formulas.trace import Formula, Value
from opconform.device_kernels.ops import Kernel, gradient, gradient_binders, kernel, register
from opconform.device_kernels.rows import Row
from opconform.harness.dtypes import DType, accumulator


def _named(module: object, names: str) -> dict[str, Formula]:
    return {name: getattr(module, name) for name in names.split()}


FORMULAS: dict[str, Formula] = {
    **_named(arithmetic, "equal multiply divide reciprocal sign conj real maximum minimum nextafter sqrt exp log"),
    **_named(floats, "isfinite isinf isnan signbit"),
    **_named(division, "floor_divide remainder fmod"),
    **_named(exponential, "exp2 expm1 log1p log2 log10 logaddexp"),
    **_named(power, "rsqrt hypot"),
    **_named(trigonometric, "sin cos tan asin acos atan atan2"),
    **_named(hyperbolic, "sinh cosh tanh asinh acosh atanh"),
    **_named(gaussian, "erf erfc erfinv"),
    **_named(activations, "relu relu6 sigmoid silu log_sigmoid hard_swish"),
    "not_equal": lambda x, y: ~arithmetic.equal(x, y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "logical_xor": lambda x, y: (x != 0) ^ (y != 0),
    "logical_not": lambda x: x == 0,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": arithmetic.shift_left,
    "bitwise_right_shift": arithmetic.shift_right,
    "where": arithmetic.choose,
    "add": operator.add,
    "subtract": operator.sub,
    "square": lambda x: arithmetic.multiply(x, x),
    "negative": operator.neg,
    "positive": identity,
    "abs": arithmetic.absolute,
    "imag": lambda z: z.imag,
    "copysign": arithmetic.with_sign_of,
    "ceil": arithmetic.rounding(trace.ceil),
    "floor": arithmetic.rounding(trace.floor),
    "round": arithmetic.rounding(trace.rint),
    "trunc": arithmetic.rounding(trace.trunc),
}


def _mapped(formula: Formula, engine: Engine) -> Kernel:
    return engine.mapper(formula)


def summed_to(engine: Engine, part: Buffer, operand: Buffer) -> Buffer:
    """An operand's gradient, from its terms at every element that it was broadcast to."""
    extra = part.ndim - operand.ndim
    axes = tuple(axis for axis in range(part.ndim) if axis < extra or operand.shape[axis - extra] == 1)
    return engine.reduce(Row.sum, operand.dtype, part, axis=axes, keepdims=True).reshape(operand.shape)


def _backward(engine: Engine, formula: Formula, inputs: tuple[Buffer, ...], operands: tuple[Buffer, ...]) -> Any:
    """The operands' gradients, from the cotangent `inputs[0]`. One that has yet to be summed stays unrounded."""
    shape = inputs[0].shape
    dtypes = tuple(x.dtype if x.shape == shape else accumulator(x.dtype) for x in operands)
    pairs = zip(engine.mapper(formula, dtypes)(*inputs), operands, strict=True)
    return tuple(part if x.shape == shape else summed_to(engine, part, x) for part, x in pairs)


def _binary_gradient(formula: Formula, engine: Engine) -> Kernel:
    alike = engine.mapper(formula)
    return lambda g, x, y: alike(g, x, y) if x.shape == y.shape else _backward(engine, formula, (g, x, y), (x, y))


def _with_attributes(formula: Formula, names: tuple[str, ...], engine: Engine) -> Kernel:
    """One or two numbers, which reach the formula at run time. Unpacking a list would cost more than a small map."""
    run, first, last = engine.mapper(formula), names[0], names[-1]
    if len(names) == 1:
        return lambda x, **values: run(x, float(values[first]))
    return lambda x, **values: run(x, float(values[first]), float(values[last]))


def _gradient_with_attributes(formula: Formula, names: tuple[str, ...], engine: Engine) -> Kernel:
    run = engine.mapper(formula)
    return lambda g, x, **values: run(g, x, *[float(values[name]) for name in names])


def _register_with_attributes(name: str, formula: Formula, slope: Formula, *names: str) -> None:
    register(name, partial(_with_attributes, formula, names))
    gradient_binders[name] = partial(_gradient_with_attributes, chain(slope), names)


for _name, _formula in FORMULAS.items():
    register(_name, partial(_mapped, _formula))
gradient_binders.update({name: partial(_mapped, formula) for name, formula in gradients.UNARY.items()})
gradient_binders.update({name: partial(_binary_gradient, formula) for name, formula in gradients.BINARY.items()})

_register_with_attributes("leaky_relu", activations.leaky_relu, activations.step, "negative_slope")
_register_with_attributes("elu", activations.elu, activations.elu_slope, "alpha")
_register_with_attributes("softplus", activations.softplus, activations.softplus_slope, "beta", "threshold")
_register_with_attributes("hard_sigmoid", activations.hard_sigmoid, activations.hard_sigmoid_slope, "slope", "offset")


def _pow(engine: Engine) -> Kernel:
    general, by_scalar = engine.mapper(arithmetic.power), engine.mapper(arithmetic.power_by_scalar)
    return lambda x, y: general(x, y) if y.ndim else by_scalar(x, y)


register("pow", _pow)


@kernel("gelu")
def gelu(engine: Engine, x: Buffer, *, approximate: bool) -> Buffer:
    return engine.mapper(activations.tanh_gelu if approximate else activations.gelu)(x)


_GELU_GRADIENTS = chain(activations.gelu_slope), chain(activations.tanh_gelu_slope)


@gradient("gelu")
def gelu_gradient(engine: Engine, g: Buffer, x: Buffer, *, approximate: bool) -> Buffer:
    return engine.mapper(_GELU_GRADIENTS[bool(approximate)])(g, x)


@kernel("isclose")
def isclose(engine: Engine, x: Buffer, y: Buffer, *, rtol: float, atol: float, equal_nan: bool) -> Buffer:
    return engine.mapper(arithmetic.isclose)(x, y, float(rtol), float(atol), bool(equal_nan))


@gradient("where")
def where_gradient(engine: Engine, g: Buffer, condition: Buffer, x: Buffer, y: Buffer) -> Any:
    return _backward(engine, gradients.selected, (g, condition), (x, y))


def _clip(x: Value, low: Value, high: Value) -> Value:
    return minimum(maximum(x, low), high)


@kernel("clip")
def clip(engine: Engine, x: Buffer, min: Buffer | None, max: Buffer | None) -> Buffer:
    if min is None:
        return engine.mapper(identity)(x) if max is None else engine.mapper(minimum)(x, max)
    return engine.mapper(maximum)(x, min) if max is None else engine.mapper(_clip)(x, min, max)


@gradient("clip")
def clip_gradient(engine: Engine, g: Buffer, x: Buffer, min: Buffer | None, max: Buffer | None) -> Any:
    if min is None and max is None:
        return engine.mapper(identity)(g)
    formula = gradients.lowered if min is None else gradients.raised if max is None else gradients.clipped
    operands = tuple(operand for operand in (x, min, max) if operand is not None)
    return _backward(engine, formula, (g, *operands), operands)


def _scale_then_add(x: Any, scale: Value, bias: Value) -> Any:
    return x * scale + bias


def _add_then_scale(x: Any, scale: Value, bias: Value) -> Any:
    return (x + bias) * scale


@kernel("scale")
def scale(engine: Engine, x: Buffer, *, scale: float, bias: float, bias_after_scale: bool) -> Buffer:
    return engine.mapper(_scale_then_add if bias_after_scale else _add_then_scale)(x, float(scale), float(bias))


@gradient("scale")
def scale_gradient(engine: Engine, g: Buffer, x: Buffer, *, scale: float, **_: Any) -> Buffer:
    return engine.mapper(operator.mul)(g, float(scale))


@kernel("astype")
def astype(engine: Engine, x: Buffer, dtype: DType) -> Buffer:
    return engine.mapper(identity, dtype)(x)


@gradient("astype")
def astype_gradient(engine: Engine, g: Buffer, x: Buffer, dtype: DType) -> Buffer:
    return astype(engine, g, x.dtype)
