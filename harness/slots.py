"""From a hand-written test's `op_type`, `inputs`, `attrs` and `outputs` to a call."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.harness.call import Call
from opconform.harness.errors import unknown
from opconform.harness.op import get_op


@dataclass
class Slots:
    call: Call
    input_names: list[set[str]]  # for each of the call's arrays, the lower-case names that a test may use for it
    outputs: dict[str, Any]  # lower-case name -> expected array or None, in the order of the op's outputs


def entries(slot: str, value: Any) -> list[tuple[str, Any]]:
    """A slot holds an array, or a list of (name, array)."""
    is_list = isinstance(value, list) and all(isinstance(each, tuple) and isinstance(each[0], str) for each in value)
    return [(name, np.asarray(array)) for name, array in value] if is_list else [(slot, value)]


def read_slots(op_type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Slots:
    op = get_op(op_type)
    operands = {operand.name: operand for operand in op.operands}
    given, names = dict(attrs), {}
    for slot, value in inputs.items():
        name = _operand_name(slot, operands)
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


def _operand_name(slot: str, operands: Iterable[str]) -> str:
    """Case and underscores do not matter, and `X` and `Y` stand for the first and second operand."""
    plain = {name.replace("_", "").lower(): name for name in operands}
    plain = dict(zip("xy", plain.values(), strict=False)) | plain
    if (key := slot.replace("_", "").lower()) not in plain:
        raise unknown("input slot", slot, operands)
    return plain[key]
