"""From a hand-written test's `op_type`, `inputs`, `attrs` and `outputs` to a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from opconform.harness import registry
from opconform.harness.call import Call
from opconform.harness.errors import unknown
from opconform.harness.op import Op, get_op

View: TypeAlias = Callable[[Any], Any]


def unchanged(array: Any) -> Any:
    return array


@dataclass
class Slots:
    call: Call
    input_names: list[set[str]]  # for each of the call's arrays, the lower-case names that a test may use for it
    outputs: dict[str, Any]  # lower-case name -> expected array or None, in the order of the op's outputs
    # Where a dialect rearranged the test's arrays, the gradients that the test gives must follow.
    input_views: Sequence[View] = ()
    output_view: View = unchanged
    # The test's outputs that the op lacks: another op's to check, or why none can be, or None if it holds no data.
    other_outputs: Mapping[str, "Slots | str | None"] = field(default_factory=dict)


def entries(slot: str, value: Any) -> list[tuple[str, Any]]:
    """A slot holds an array, or a list of (name, array)."""
    is_list = isinstance(value, list) and all(isinstance(each, tuple) and isinstance(each[0], str) for each in value)
    return [(name, np.asarray(array)) for name, array in value] if is_list else [(slot, value)]


def read_slots(op_type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Slots:
    for dialect in registry.dialects:
        if slots := import_module(dialect).read_slots(op_type, inputs, attrs, outputs):
            return slots  # type: ignore[no-any-return]
    return read_own_slots(op_type, inputs, attrs, outputs)


def read_own_slots(
    op_type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> Slots:
    op = get_op(op_type)
    operands = {operand.name: operand for operand in op.operands}
    given, names = dict(attrs), {}
    for slot, value in inputs.items():
        if (name := operand_slots(op).get(slot_key(slot))) is None:
            raise unknown("input slot", slot, operands)
        listed = entries(slot, value)
        given[name] = [array for _, array in listed] if operands[name].is_list and listed[0][1] is not value else value
        names[name] = iter(
            [{slot.lower(), each.lower()} for each, _ in listed] * (len(value) if isinstance(value, list) else 1)
        )
    call = Call.bind(op, given)
    expected = {name.lower(): value for slot, each in outputs.items() for name, value in entries(slot, each)}
    if sorted(declared := [name.lower() for name in op.outputs]) == sorted(expected) or not expected:
        expected = {name: expected.get(name) for name in declared}
    return Slots(call, [next(names[name]) if name in names else {name} for name, _ in call.arrays()], expected)


def slot_key(slot: str) -> str:
    """Case and underscores do not matter."""
    return slot.replace("_", "").lower()


def operand_slots(op: Op) -> dict[str, str]:
    """Each operand's name by slot key. `X` and `Y` also stand for the first and second operand."""
    plain = {slot_key(operand.name): operand.name for operand in op.operands}
    return dict(zip("xy", plain.values(), strict=False)) | plain
