"""Ways to turn the correct kernel of any op into a wrong one. None knows an op by name."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.call import Call
from opconform.harness.dtypes import Array, float32, float64, float_format, int64, is_inexact, narrow
from opconform.harness.fills import cycle, limits, step
from opconform.harness.memory import split_view

Outputs: TypeAlias = tuple[Array, ...]
Right: TypeAlias = Callable[[Call], Outputs]
Wrong: TypeAlias = Callable[[Call, Right], Outputs]
Change: TypeAlias = Callable[[Array], Any]

LANES = 8


def _each(change: Change, kinds: str, array: Array) -> Array:
    """Apply a change of real values to an array of one of these dtype kinds; "f" covers complex parts too."""
    if array.dtype.kind == "c" and "f" in kinds:
        changed = np.array(array)
        changed.real, changed.imag = _each(change, kinds, array.real), _each(change, kinds, array.imag)
        return changed
    if array.dtype.kind.replace("V", "f") not in kinds or not array.size:
        return array
    return narrow(np.asarray(change(np.array(array, order="C"))), array.dtype).reshape(array.shape)


def _with_data(call: Call, change: Change) -> Call:
    return call.map(lambda name, x: change(x) if name in call.op.data_operands else x)


def _with_argument(call: Call, name: str, value: Any) -> Call:
    return replace(call, arguments=call.arguments | {name: value})


def misreads(change: Change, kinds: str = "biuf") -> Wrong:
    return lambda call, right: right(_with_data(call, lambda x: _each(change, kinds, x)))


def miswrites(change: Change, kinds: str = "biuf") -> Wrong:
    return lambda call, right: tuple(_each(change, kinds, output) for output in right(call))


def in_part(change: Change, part: Callable[[int], slice], past: int) -> Change:
    def changed(array: Array) -> Array:
        flat = array.reshape(-1)
        if flat.size > past:
            flat[part(flat.size)] = change(flat[part(flat.size)])
        return array

    return changed


def tail(size: int) -> slice:
    return slice(size - size % LANES, size)


def body(size: int) -> slice:
    return slice(0, size - size % LANES)


def without_nan(x: Array) -> Any:
    return np.where(np.isnan(x), np.zeros((), x.dtype), x)


def without_infinity(x: Array) -> Any:
    largest = float_format(x.dtype).max
    return np.clip(x.astype(float64), -largest, largest)


def clamped_to_64(x: Array) -> Any:
    return np.where(np.isinf(x), x, np.clip(x.astype(float64), -64, 64))


def flushed(x: Array) -> Any:
    return np.where(np.abs(x) < float_format(x.dtype).tiny, x * 0, x)


def cancelled(x: Array) -> Any:
    return (x + np.ones_like(x)) - np.ones_like(x)


def off_by_30_ulp(x: Array) -> Any:
    return np.where(x == 0, x, step(x, 30))


def without_least_integer(x: Array) -> Any:
    return x + (x == limits(x.dtype)[0])


def narrower(x: Array) -> Any:
    if not is_inexact(x.dtype):
        through = x.astype(float64 if x.itemsize == 8 else float32).astype(np.longdouble)
        return np.clip(through, *limits(x.dtype)).astype(x.dtype)
    digits = {53: 24, 24: 11, 11: 8, 8: 5}[float_format(x.dtype).digits]
    fraction, exponent = np.frexp(x.astype(float64))
    return np.ldexp(np.rint(np.ldexp(fraction, digits)), exponent - digits)


def _is_large(x: Array) -> Any:
    return np.abs(x) > math.sqrt(float_format(x.dtype).max)


def overflowed_when_squared(x: Array) -> Any:
    return np.where(_is_large(x), x * x * np.sign(x), x)


def scalars_in_float32(call: Call, right: Right) -> Outputs:
    def held(value: Any) -> Any:
        return type(value)(np.float32(value)) if type(value) in (int, float) and abs(value) < 2**62 else value

    return right(replace(call, arguments={name: held(value) for name, value in call.arguments.items()}))


def unsigned_as_signed(call: Call, right: Right) -> Outputs:
    if call.dtype().kind != "u":
        return right(call)
    signed = call.with_arrays_for_scalars().map(lambda _, x: x.astype(f"i{x.itemsize}") if x.dtype.kind == "u" else x)
    return tuple(wrong.astype(out.dtype) for wrong, out in zip(right(signed), right(call), strict=True))


def by_magnitude(call: Call, right: Right) -> Outputs:
    """As C divides: on the magnitudes, with the sign put back."""
    outputs = right(call)
    if call.dtype().kind != "i" or not call.op.is_elementwise or outputs[0].dtype.kind != "i":
        return outputs
    return (np.asarray(np.sign(outputs[0]) * np.abs(misreads(np.abs, "i")(call, right)[0])),)


def near_counts_as_equal(call: Call, right: Right) -> Outputs:
    names = [name for name in call.op.data_operands if isinstance(call.arguments[name], np.ndarray)]
    if len(names) < 2 or not call.op.is_elementwise or not is_inexact(call.dtype()):
        return right(call)
    x, y = (call.arguments[name] for name in names[:2])
    near = np.abs(x - y) <= 8 * float_format(call.dtype()).roundoff * np.abs(x)
    return right(_with_argument(call, names[1], np.where(near, x, y).astype(y.dtype)))


def reads_memory(is_misread: Callable[[Array], bool]) -> Wrong:
    def as_dense(view: Array) -> Array:
        return cycle(split_view(view).buffer, view.shape) if view.size and is_misread(view) else view

    return lambda call, right: right(_with_data(call, as_dense))


def tiles_for_broadcasting(call: Call, right: Right) -> Outputs:
    shape = right(call)[0].shape
    return right(call.map(lambda _, x: cycle(x, shape)) if call.op.is_elementwise else call)


def refuses(condition: Callable[[Array], bool]) -> Wrong:
    def run(call: Call, right: Right) -> Outputs:
        outputs = right(call)
        if any(map(condition, (*outputs, *(array for _, array in call.arrays())))):
            raise RuntimeError("a planted fault")
        return outputs

    return run


def ignores(name: str) -> Wrong:
    return lambda call, right: right(_with_argument(call, name, call.op.parameters[name].default))


def negative_axis_as_zero(call: Call, right: Right) -> Outputs:
    axis = call.arguments["axis"]
    return right(_with_argument(call, "axis", max(axis, 0)) if isinstance(axis, int) else call)


def gives_rank_one(call: Call, right: Right) -> Outputs:
    return tuple(map(np.atleast_1d, right(call)))


def gives_another_dtype(call: Call, right: Right) -> Outputs:
    return tuple(x.astype(np.clongdouble) for x in right(call))


def breaks_ties(direction: int) -> Wrong:
    """Indices come from the ranks of the values, with ties broken by position."""

    def run(call: Call, right: Right) -> Outputs:
        outputs, names = right(call), call.op.data_operands
        if len(names) != 1 or "axis" not in call.arguments or "dtype" in call.arguments or call.dtype() == int64:
            return outputs
        x = call.arguments[names[0]]
        if not any(output.dtype == int64 for output in outputs) or x.dtype.kind == "c":
            return outputs
        wide = x.astype(np.longdouble if x.itemsize == 8 else float64)
        ranks = np.unique(wide, return_inverse=True)[1].reshape(x.shape)
        distinct = np.asarray(ranks * float(x.size) + direction * np.arange(x.size).reshape(x.shape))
        others = right(_with_argument(call, names[0], distinct))
        return tuple(other if out.dtype == int64 else out for out, other in zip(outputs, others, strict=True))

    return run


def changes_an_input(call: Call, right: Right) -> Outputs:
    outputs = right(call)
    for _, array in call.arrays():
        if array.size and array.flags.writeable:
            array[(-1,) * array.ndim] = not array[(-1,) * array.ndim]
    return outputs


def reuses_its_buffer() -> Wrong:
    buffers: dict[Any, Array] = {}

    def run(call: Call, right: Right) -> Outputs:
        first, *others = right(call)
        buffer = buffers.setdefault((first.shape, first.dtype), first)
        buffer[...] = first
        return buffer, *others

    return run


def loses_a_race() -> Wrong:
    """Right the first time that it meets some arrays, and wrong the next."""
    seen: list[Array] = []
    spoilt = miswrites(in_part(np.logical_not, lambda size: slice(size // 2, size // 2 + 1), 0))

    def run(call: Call, right: Right) -> Outputs:
        arrays = [array for _, array in call.arrays()]
        again = any(array is earlier for array in arrays for earlier in seen)
        seen[:] = [*seen[-4:], *arrays[:1]]
        return spoilt(call, right) if again else right(call)

    return run


def accepts_anything(call: Call, right: Right) -> Outputs:
    try:
        return right(call)
    except (ValueError, IndexError):
        return (np.zeros(1),)


def ignores_the_cotangent(call: Call, right: Right) -> Outputs:
    return right(call.map(lambda name, x: np.ones_like(x) if name == "g" else x))


def _gradient_where(condition: Callable[[Array, Call], Any], change: Change) -> Wrong:
    def run(call: Call, right: Right) -> Outputs:
        pairs = zip(call.differentiable(), right(call), strict=True)
        return tuple(np.where(condition(x, call), _each(change, "f", dx), dx) for (_, x), dx in pairs)

    return run


def _is_large_and_tied(x: Array, call: Call) -> Any:
    values = np.concatenate([array.astype(float64).reshape(-1) for _, array in call.differentiable()])
    unique, counts = np.unique(values, return_counts=True)
    return np.isin(x.astype(float64), unique[(counts > 1) & (np.abs(unique) > 100)])


gradient_is_nan_at_zero = _gradient_where(lambda x, _: x == 0, lambda dx: dx * np.nan)
gradient_doubles_at_ties = _gradient_where(_is_large_and_tied, lambda dx: dx + dx)
gradient_vanishes = _gradient_where(lambda x, _: _is_large(x), np.zeros_like)
