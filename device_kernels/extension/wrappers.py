"""For a hand-written Python wrapper: applying an op by its type and the names of its slots."""

from collections.abc import Mapping, Sequence
from typing import Any

from opconform.harness.call import Call, as_tuple
from opconform.harness.errors import unknown
from opconform.harness.frontend.dispatch import apply
from opconform.harness.frontend.program import Variable
from opconform.harness.frontend.value import Value
from opconform.harness.op import get_op


def append_op(
    type: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, str | None] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Add the op to the program, or run it on eager tensors. `outputs` names the results. Slots ignore case."""
    op = get_op(type)
    parameters, positions = list(op.parameters), op.outputs or ("out",)
    given = {parameters[_index("input", slot, parameters)]: value for slot, value in inputs.items()}
    names = {_index("output", slot, positions): name for slot, name in (outputs or {}).items()}
    results = apply(Call.bind(op, given | dict(attrs or {}), Value))
    for index, result in enumerate(as_tuple(results)):
        if name := names.get(index):
            if isinstance(result, Variable):
                variables = result.program.variables
                if name in variables:
                    raise ValueError(f"{type}: the output name {name!r} is already taken in this program")
                variables[name] = variables.pop(result.name)
            result.name = name
    return results


def _index(what: str, slot: str, names: Sequence[str]) -> int:
    lower = [name.lower() for name in names]
    if slot.lower() not in lower:
        raise unknown(f"{what} slot", slot, names)
    return lower.index(slot.lower())
