"""Making a call on a place: moving host arrays there, reaching the kernel in one of several ways, and moving back."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import FLOAT, Array
from opconform.harness.errors import Nonconforming
from opconform.harness.frontend.autograd import backward, gradients
from opconform.harness.frontend.dispatch import apply
from opconform.harness.frontend.executor import Executor
from opconform.harness.frontend.functions import function_of
from opconform.harness.frontend.program import Program, data, program_guard
from opconform.harness.frontend.tensor import wrap
from opconform.harness.frontend.value import OPERATORS, state, unique_name
from opconform.harness.place import Place
from opconform.harness.selection import select_for
from opconform.harness.shapes import Spec

_PROBE = "probe"


class Invocation(NamedTuple):
    """Arrays on the place, and the way to call the op on them."""

    inputs: list[Any]
    run: Callable[[], tuple[Any, ...]]
    to_host: Callable[[Any], Array]


def can_invoke(place: Place, via: str) -> bool:
    return via == "direct" or place.front_end or (via == "static" and place.run_static is not None)


def prepare(place: Place, call: Call, via: str = "direct") -> Invocation:
    """The place gets these very arrays, so give it copies."""
    if place.front_end:
        if via == "static":
            return Invocation([], lambda: _run_program(place, call), lambda array: array)
        tensors, inputs = _moved(call, lambda array: wrap(array, place))
        return Invocation([x.data for x in inputs], lambda: _run_eager(place, tensors, via), place.to_host)
    call = place.as_received(call)
    if via == "static" and (run_static := place.run_static):
        return Invocation([], lambda: as_tuple(run_static(call)), lambda array: array)
    kernel, (moved, inputs) = select_for(call, place).bind(call), _moved(call, place.to_device)

    def run() -> tuple[Any, ...]:
        outputs = as_tuple(moved.apply(kernel))
        place.synchronize()
        return outputs

    return Invocation(inputs, run, place.to_host)


def _moved(call: Call, move: Callable[[Array], Any]) -> tuple[Call, list[Any]]:
    """The call and its arrays, which may be of any type. One that is passed twice is one array on the place too."""
    known: dict[int, Any] = {}
    arrays = []

    def moved(_: str, array: Array) -> Any:
        if id(array) not in known:
            known[id(array)] = move(array)
        arrays.append(known[id(array)])
        return arrays[-1]

    return call.map(moved), arrays


def _call_function(call: Call, via: str) -> tuple[Any, ...]:
    function = function_of(call.op)
    if via == "operator":
        return (call.apply(getattr(operator, f"__{OPERATORS[call.op.name]}__")),)
    if via == "direct":
        return as_tuple(call.apply(function))
    outputs = as_tuple(function(**call.arguments, name=_PROBE))
    if not all(_PROBE in output.name for output in outputs):
        raise Nonconforming("contract", f"name={_PROBE!r} gave outputs named {[each.name for each in outputs]}")
    return outputs


def _run_eager(place: Place, call: Call, via: str) -> tuple[Any, ...]:
    before = state.place, state.building
    state.place, state.building = place, via == "misplaced"
    try:
        if call.cotangents is None:
            outputs = _call_function(call, via)
        elif via == "direct":
            outputs = as_tuple(apply(call))
        else:
            for _, operand in call.differentiable():
                operand.stop_gradient = False
            results = _call_function(Call(call.op, call.arguments), via)
            backward([each for each in results if each.dtype in FLOAT], call.cotangents)
            outputs = tuple(operand.grad for _, operand in call.differentiable())
    finally:
        state.place, state.building = before
    place.synchronize()
    for output in outputs:
        _check_inferred(output, output.data, compare_dtype=False)
    return tuple(output.data for output in outputs)


def _run_program(place: Place, call: Call) -> tuple[Array, ...]:
    program, feed = Program(), {}

    def declare(name: str, array: Array) -> Any:
        variable = data(unique_name(name), array.shape, array.dtype)
        feed[variable.name] = array
        return variable

    with program_guard(program, Program()):
        symbolic = call.map(declare)
        outputs = _call_function(Call(call.op, symbolic.arguments), "named")
        if symbolic.cotangents is not None:
            targets = [each for each in outputs if each.dtype in FLOAT]
            outputs = tuple(gradients(targets, [x for _, x in symbolic.differentiable()], symbolic.cotangents))
    results = Executor(place).run(program, feed, outputs)
    for variable, result in zip(outputs, results, strict=True):
        _check_inferred(variable, result, compare_dtype=True)
    return tuple(results)


def _check_inferred(value: Any, result: Any, compare_dtype: bool) -> None:
    if not Spec(value.shape, value.dtype).admits(tuple(result.shape)):
        raise Nonconforming("shape", f"the result has shape {list(result.shape)}, but {list(value.shape)} was inferred")
    if compare_dtype and value.dtype != result.dtype:
        raise Nonconforming("dtype", f"the result has dtype {result.dtype}, but {value.dtype} was inferred")
