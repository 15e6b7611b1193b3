"""Generic faults. Each turns the correct kernel of any op into a wrong one, and knows no op by name."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.call import Call
from opconform.harness.dtypes import Array, DType, Scalar, float32, float64, float_format, int64, is_inexact, narrow
from opconform.harness.fills import cycle, limits, step
from opconform.harness.memory import split_view
from opconform.harness.op import Op
from opconform.harness.signature import REQUIRED

Outputs: TypeAlias = tuple[Array, ...]
Right: TypeAlias = Callable[[Call], Outputs]
Change: TypeAlias = Callable[[Array], Any]

LANES = 8
THRESHOLDS = (64, 4096, 65536)  # the sizes past which a kernel may take another path


@dataclass(frozen=True)
class Fault:
    kind: str
    name: str
    run: Callable[[Call, Right], Outputs]
    of_gradient: bool = False
    blatant: bool = False  # it counts wherever it changes a result grossly, whatever the op's rule allows
    stateful: bool = False  # one call's outputs do not show it


def _each(change: Change, kinds: str, array: Array) -> Array:
    """Apply a change of real values to an array of one of these dtype kinds; "f" covers complex parts too."""
    if array.dtype.kind == "c" and "f" in kinds:
        changed = np.array(array)
        changed.real, changed.imag = _each(change, kinds, array.real), _each(change, kinds, array.imag)
        return changed
    if array.dtype.kind.replace("V", "f") not in kinds or not array.size:
        return array
    return narrow(np.asarray(change(np.array(array, order="C"))), array.dtype).reshape(array.shape)


def misreads(change: Change, kinds: str = "biuf") -> Callable[[Call, Right], Outputs]:
    def run(call: Call, right: Right) -> Outputs:
        return right(call.map(lambda name, x: _each(change, kinds, x) if name in call.op.data_operands else x))

    return run


def miswrites(change: Change, kinds: str = "biuf") -> Callable[[Call, Right], Outputs]:
    return lambda call, right: tuple(_each(change, kinds, output) for output in right(call))


def _in_part(change: Change, part: Callable[[int], slice], past: int) -> Change:
    def changed(array: Array) -> Array:
        flat = array.reshape(-1)
        if flat.size > past:
            flat[part(flat.size)] = change(flat[part(flat.size)])
        return array

    return changed


def _tail(size: int) -> slice:
    return slice(size - size % LANES, size)


def _body(size: int) -> slice:
    return slice(0, size - size % LANES)


def _without_nan(x: Array) -> Any:
    return np.where(np.isnan(x), np.zeros((), x.dtype), x)


def _narrower(x: Array) -> Any:
    if not is_inexact(x.dtype):
        through = x.astype(float64 if x.itemsize == 8 else float32).astype(np.longdouble)
        return np.clip(through, *limits(x.dtype)).astype(x.dtype)
    digits = {53: 24, 24: 11, 11: 8, 8: 5}[float_format(x.dtype).digits]
    fraction, exponent = np.frexp(x.astype(float64))
    return np.ldexp(np.rint(np.ldexp(fraction, digits)), exponent - digits)


def _overflows_when_squared(call: Call, right: Right) -> Outputs:
    def spoil(x: Array) -> Any:
        return np.where(np.abs(x) > math.sqrt(float_format(x.dtype).max), x * x * np.sign(x), x)

    return misreads(spoil, "f")(call, right)


def _scalars_in_float32(call: Call, right: Right) -> Outputs:
    def held(value: Any) -> Any:
        return type(value)(np.float32(value)) if type(value) in (int, float) and abs(value) < 2**62 else value

    return right(Call(call.op, {name: held(value) for name, value in call.arguments.items()}, call.cotangents))


def _unsigned_as_signed(call: Call, right: Right) -> Outputs:
    if call.dtype().kind != "u":
        return right(call)
    signed = call.with_arrays_for_scalars().map(
        lambda _, x: x.astype(x.dtype.str.replace("u", "i")) if x.dtype.kind == "u" else x
    )
    return tuple(wrong.astype(out.dtype) for wrong, out in zip(right(signed), right(call), strict=True))


def _by_magnitude(call: Call, right: Right) -> Outputs:
    """As C divides: on the magnitudes, with the sign put back."""
    outputs = right(call)
    if call.dtype().kind != "i" or not call.op.is_elementwise or outputs[0].dtype.kind != "i":
        return outputs
    return (np.asarray(np.sign(outputs[0]) * np.abs(misreads(np.abs, "i")(call, right)[0])),)


def _near_counts_as_equal(call: Call, right: Right) -> Outputs:
    names = [name for name in call.op.data_operands if isinstance(call.arguments[name], np.ndarray)]
    if len(names) < 2 or not call.op.is_elementwise or not is_inexact(call.dtype()):
        return right(call)
    x, y = (call.arguments[name] for name in names[:2])
    near = np.abs(x - y) <= 8 * float_format(call.dtype()).roundoff * np.abs(x)
    return right(Call(call.op, call.arguments | {names[1]: np.where(near, x, y).astype(y.dtype)}))


def _reads_memory(is_misread: Callable[[Array], bool]) -> Callable[[Call, Right], Outputs]:
    def as_dense(name: str, view: Array) -> Array:
        return cycle(split_view(view).buffer, view.shape) if view.size and is_misread(view) else view

    return lambda call, right: right(
        call.map(lambda name, x: as_dense(name, x) if name in call.op.data_operands else x)
    )


def _tiles_for_broadcasting(call: Call, right: Right) -> Outputs:
    shape = right(call)[0].shape
    return right(call.map(lambda _, x: cycle(x, shape)) if call.op.is_elementwise else call)


def _refuses(condition: Callable[[Array], bool]) -> Callable[[Call, Right], Outputs]:
    def run(call: Call, right: Right) -> Outputs:
        outputs = right(call)
        if any(map(condition, (*outputs, *(array for _, array in call.arrays())))):
            raise RuntimeError("a planted fault")
        return outputs

    return run


def _with_attribute(name: str, change: Callable[[Any], Any]) -> Callable[[Call, Right], Outputs]:
    return lambda call, right: right(
        Call(call.op, call.arguments | {name: change(call.arguments[name])}, call.cotangents)
    )


def _breaks_ties(direction: int) -> Callable[[Call, Right], Outputs]:
    """Indices come from the ranks of the values, with ties broken by position."""

    def run(call: Call, right: Right) -> Outputs:
        outputs, names = right(call), call.op.data_operands
        if len(names) != 1 or "axis" not in call.arguments or "dtype" in call.arguments or call.dtype() == int64:
            return outputs
        x = call.arguments[names[0]]
        if not any(output.dtype == int64 for output in outputs) or x.dtype.kind == "c":
            return outputs
        ranks = np.unique(x.astype(np.longdouble if x.itemsize == 8 else float64), return_inverse=True)[1].reshape(
            x.shape
        )
        distinct = np.asarray(ranks * float(x.size) + direction * np.arange(x.size).reshape(x.shape))
        others = right(Call(call.op, call.arguments | {names[0]: distinct}))
        return tuple(other if out.dtype == int64 else out for out, other in zip(outputs, others, strict=True))

    return run


def _changes_an_input(call: Call, right: Right) -> Outputs:
    outputs = right(call)
    for _, array in call.arrays():
        if array.size and array.flags.writeable:
            array[(-1,) * array.ndim] = not array[(-1,) * array.ndim]
    return outputs


def _reuses_its_buffer() -> Callable[[Call, Right], Outputs]:
    buffers: dict[Any, Array] = {}

    def run(call: Call, right: Right) -> Outputs:
        first, *others = right(call)
        buffer = buffers.setdefault((first.shape, first.dtype), first)
        buffer[...] = first
        return buffer, *others

    return run


def _loses_a_race() -> Callable[[Call, Right], Outputs]:
    """Right the first time that it meets some arrays, and wrong the next."""
    seen: list[Array] = []

    def run(call: Call, right: Right) -> Outputs:
        arrays = [array for _, array in call.arrays()]
        again = any(array is earlier for array in arrays for earlier in seen)
        seen[:] = [*seen[-4:], *arrays[:1]]
        return (
            miswrites(_in_part(np.logical_not, lambda size: slice(size // 2, size // 2 + 1), 0))(call, right)
            if again
            else right(call)
        )

    return run


def _accepts_anything(call: Call, right: Right) -> Outputs:
    try:
        return right(call)
    except (ValueError, IndexError):
        return (np.zeros(1),)


def _gradient_where(condition: Callable[[Array, Call], Any], change: Change) -> Callable[[Call, Right], Outputs]:
    def run(call: Call, right: Right) -> Outputs:
        pairs = zip(call.differentiable(), right(call), strict=True)
        return tuple(np.where(condition(x, call), _each(change, "f", dx), dx) for (_, x), dx in pairs)

    return run


def _is_large(x: Array, call: Call) -> Any:
    return np.abs(x) > math.sqrt(float_format(x.dtype).max)


def _is_large_and_tied(x: Array, call: Call) -> Any:
    values = np.concatenate([array.astype(float64).reshape(-1) for _, array in call.differentiable()])
    unique, counts = np.unique(values, return_counts=True)
    return np.isin(x.astype(float64), unique[(counts > 1) & (np.abs(unique) > 100)])


def _value_faults() -> Iterator[Fault]:
    def flushed(x: Array) -> Any:
        return np.where(np.abs(x) < float_format(x.dtype).tiny, x * 0, x)

    def clamped(limit: Callable[[DType], Scalar]) -> Change:
        return lambda x: np.clip(x.astype(float64), -limit(x.dtype), limit(x.dtype))

    yield Fault("special values", "a NaN is dropped", misreads(_without_nan, "f"))
    yield Fault("special values", "an infinity counts as finite", misreads(clamped(lambda d: float_format(d).max), "f"))
    yield Fault("special values", "an infinity gives NaN", misreads(lambda x: np.where(np.isinf(x), x - x, x), "f"))
    yield Fault("special values", "-0 comes out as +0", miswrites(lambda x: x + np.zeros_like(x), "f"))
    yield Fault("special values", "subnormals are flushed", misreads(flushed, "f"))
    yield Fault("intermediate overflow", "a value whose square overflows is lost", _overflows_when_squared)
    yield Fault(
        "approximation",
        "small inputs cancel against 1",
        misreads(lambda x: (x + np.ones_like(x)) - np.ones_like(x), "f"),
    )
    yield Fault("approximation", "results are 30 ULP off", miswrites(lambda x: np.where(x == 0, x, step(x, 30)), "f"))
    yield Fault("narrower type", "inputs pass through a narrower float", misreads(_narrower, "iuf"))
    yield Fault("narrower type", "results pass through a narrower float", miswrites(_narrower, "iuf"))
    yield Fault("narrower type", "scalars and attributes are held as float32", _scalars_in_float32)
    yield Fault("integer semantics", "unsigned is read as signed", _unsigned_as_signed)
    yield Fault("integer semantics", "it works on magnitudes, as C's division does", _by_magnitude)
    yield Fault(
        "integer semantics", "the least integer is mishandled", misreads(lambda x: x + (x == limits(x.dtype)[0]), "i")
    )
    yield Fault(
        "hidden constant",
        "inputs are clamped to 64",
        misreads(lambda x: np.where(np.isinf(x), x, clamped(lambda _: 64)(x)), "f"),
    )
    yield Fault("hidden constant", "no result is below -10,000", miswrites(lambda x: np.maximum(x, -1e4), "f"))
    yield Fault("hidden constant", "nearly equal counts as equal", _near_counts_as_equal)


def _structural_faults(op: Op) -> Iterator[Fault]:
    yield Fault("state", "the output is all zeros", miswrites(np.zeros_like), blatant=True)
    for past in THRESHOLDS:
        kind, size = "size-dependent path", f"past {past:,} elements"
        yield Fault(
            kind,
            f"the output's tail is not written {size}",
            miswrites(_in_part(np.zeros_like, _tail, past)),
            blatant=True,
        )
        yield Fault(
            kind, f"the input's tail is not read {size}", misreads(_in_part(np.zeros_like, _tail, past)), blatant=True
        )
        yield Fault(kind, f"the tail drops NaN {size}", misreads(_in_part(_without_nan, _tail, past), "f"))
        yield Fault(kind, f"the vector body drops NaN {size}", misreads(_in_part(_without_nan, _body, past), "f"))
    yield Fault("strides", "strides are ignored", _reads_memory(lambda x: not x.flags.c_contiguous), blatant=True)
    yield Fault("strides", "a transposed input is read as dense", _reads_memory(lambda x: x.flags.f_contiguous))
    yield Fault(
        "strides", "a negative stride is read as positive", _reads_memory(lambda x: min(x.strides, default=0) < 0)
    )
    yield Fault("strides", "broadcasting repeats the elements in order", _tiles_for_broadcasting, blatant=True)
    yield Fault("shape", "an empty array is refused", _refuses(lambda x: x.size == 0))
    yield Fault("shape", "a 0-d result comes out as [1]", lambda call, right: tuple(map(np.atleast_1d, right(call))))
    yield Fault("shape", "more than 4 dimensions are refused", _refuses(lambda x: x.ndim > 4))
    for name, parameter in op.parameters.items():
        if name == "axis":
            yield Fault(
                "shape",
                "a negative axis counts as 0",
                _with_attribute(name, lambda a: max(a, 0) if isinstance(a, int) else a),
            )
        if parameter.default is not REQUIRED:
            yield Fault(
                "shape", f"{name} is ignored", _with_attribute(name, lambda _, default=parameter.default: default)
            )  # type: ignore[misc]
    yield Fault("ties", "the last of equals comes first", _breaks_ties(-1))
    yield Fault("ties", "the last of equals is the greatest", _breaks_ties(1))
    yield Fault("state", "an input is changed", _changes_an_input, stateful=True)
    yield Fault("state", "the next call reuses the output's buffer", _reuses_its_buffer(), stateful=True)
    yield Fault("state", "a race spoils a repeated call", _loses_a_race(), stateful=True)
    yield Fault(
        "contract",
        "the result has another dtype",
        lambda call, right: tuple(x.astype(np.clongdouble) for x in right(call)),
    )
    yield Fault("contract", "invalid input is accepted", _accepts_anything, stateful=True)


def _gradient_faults() -> Iterator[Fault]:
    def with_ones(call: Call, right: Right) -> Outputs:
        return right(call.map(lambda name, x: np.ones_like(x) if name == "g" else x))

    for name, run, blatant in [
        ("the gradient is zero", miswrites(np.zeros_like), True),
        ("the cotangent is ignored", with_ones, True),
        ("the gradient passes through a narrower float", miswrites(_narrower), False),
        ("the gradient ignores strides", _reads_memory(lambda x: not x.flags.c_contiguous), False),
        ("the gradient is NaN at zero", _gradient_where(lambda x, _: x == 0, lambda dx: dx * np.nan), False),
        ("the gradient doubles at large equal inputs", _gradient_where(_is_large_and_tied, lambda dx: dx + dx), False),
        ("the gradient vanishes at extreme magnitudes", _gradient_where(_is_large, np.zeros_like), False),
    ]:
        yield Fault("gradient", name, run, of_gradient=True, blatant=blatant)


def faults_for(op: Op) -> list[Fault]:
    return [*_value_faults(), *_structural_faults(op), *(_gradient_faults() if op.gradient else ())]
