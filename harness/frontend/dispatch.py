"""The one way in to both modes: run a call now, or add it to a program."""

from typing import Any

from opconform.harness.call import Call, as_tuple
from opconform.harness.frontend.eager import Plan, make_plan, track
from opconform.harness.frontend.program import Variable, default_main_program
from opconform.harness.frontend.value import state, unique_name
from opconform.harness.op import get_op


def apply(call: Call, name: str | None = None) -> Any:
    return apply_and_plan(call, name)[0]


def apply_and_plan(call: Call, name: str | None = None) -> tuple[Any, Plan | None]:
    """The outputs, and the plan that gives them if running it is all that this call needs."""
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{call.op.name}: name={name!r} must be str or None")
    values = list(call.arrays())
    variables = [value for _, value in values if isinstance(value, Variable)]
    if state.building or variables:
        for argument, value in values:
            if not isinstance(value, Variable):
                raise TypeError(f"{call.op.name}: {argument} is an eager tensor, and a program takes only variables")
        owners = [variable.program for variable in variables if not variable.persistable]
        return (owners[0] if owners and not state.building else default_main_program()).append(
            _promoted(call), name
        ), None
    specs, promoted = call.specs(), _promoted(call)
    reusable = promoted is call and name is None and all(value.stop_gradient for _, value in values)
    plan = make_plan(promoted, specs, reused=reusable)
    outputs = plan(promoted)
    track(promoted, outputs)
    for output in as_tuple(outputs) if name is not None else ():
        output.name = unique_name(name or call.op.name)
    return outputs, plan if reusable else None


def _promoted(call: Call) -> Call:
    """Casts are ops of their own, so that kernels see one dtype and gradients flow back through them."""
    data = call.op.data_operands
    dtypes = {value.dtype for name, value in call.arrays() if name in data}
    if len(dtypes) < 2 and not any(type(call.arguments[name]) is complex for name in data):
        return call
    dtype = call.with_arrays_for_scalars().dtype()
    if dtypes == {dtype}:
        return call

    def cast(name: str, x: Any) -> Any:
        return apply(Call(get_op("astype"), {"x": x, "dtype": dtype})) if name in data and x.dtype != dtype else x

    return call.map(cast)
