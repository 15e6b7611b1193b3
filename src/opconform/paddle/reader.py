"""Reading a Paddle test's inputs, attributes and outputs, so that whatever is left unread can be refused."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import Array, DType, as_dtype, bfloat16
from opconform.harness.op import get_op
from opconform.harness.signature import REQUIRED
from opconform.harness.slots import Slots, View, entries, unchanged

_VAR_TYPES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 20: "uint8", 21: "int8",
    22: "bfloat16", 23: "complex64", 24: "complex128", 36: "uint16", 37: "uint32", 38: "uint64",
}  # fmt: skip


def _array(value: Any) -> Array:
    """A new array object, so that it can be told from the same array in another slot. uint16 is Paddle's bfloat16."""
    array = np.asarray(value)
    return array.view(bfloat16 if array.dtype == np.uint16 else array.dtype)


class Reader:
    """Each method consumes what it reads. Slot names ignore case."""

    def __init__(self, op_type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], outputs: Mapping[str, Any]):
        self.op_type, self.attrs = op_type, dict(attrs)
        self.inputs = {slot.lower(): value for slot, value in inputs.items()}
        self.outputs = {slot.lower(): value for slot, value in outputs.items()}
        self._sources: dict[int, tuple[set[str], View]] = {}
        self._expected: dict[str, Any] = {}
        self._output_view: View = unchanged
        self._others: dict[str, Slots | str | None] = {}

    def cannot(self, what: str) -> ValueError:
        return ValueError(f"{self.op_type}: {what} has no counterpart in the catalogue")

    def peek(self, slot: str = "X") -> Array:
        if slot.lower() not in self.inputs:
            raise ValueError(f"{self.op_type}: the input {slot} is missing; the test has {list(self.inputs)}")
        return _array(entries(slot, self.inputs[slot.lower()])[0][1])

    def input(self, slot: str = "X", view: View = unchanged) -> Array:
        """An operand. The view rearranges it for our op, and any gradient that the test gives for it."""
        return self.input_list(slot, view)[0]

    def optional(self, slot: str, view: View = unchanged) -> Array | None:
        return self.input(slot, view) if slot.lower() in self.inputs else None

    def input_list(self, slot: str = "X", view: View = unchanged) -> list[Array]:
        self.peek(slot)
        arrays = []
        for name, value in entries(slot, self.inputs.pop(slot.lower())):
            arrays.append(np.asarray(view(_array(value))))
            self._sources[id(arrays[-1])] = {slot.lower(), name.lower()}, view
        return arrays

    def attr(self, name: str, default: Any = REQUIRED, *slots: str) -> Any:
        """An attribute, or the first of the input slots that stand in for it. A list attribute comes as a list."""
        value = self.attrs.pop(name, default)
        given = [self.inputs.pop(slot.lower()) for slot in slots if slot.lower() in self.inputs]
        if given:
            numbers = [number for _, each in entries(name, given[0]) for number in _array(each).ravel().tolist()]
            return numbers if isinstance(default, list) else numbers[0]
        if value is REQUIRED:
            raise ValueError(f"{self.op_type}: the attribute {name} is missing")
        value = default if value is None and default is not REQUIRED else value
        return np.ravel(value).tolist() if isinstance(default, list) else value

    def only(self, **defaults: Any) -> None:
        """Attributes that we can honour at their default alone."""
        for name, default in defaults.items():
            if (value := self.attr(name, default)) != default:
                raise self.cannot(f"{name}={value!r}")

    def dtype(self, name: str, default: Any = REQUIRED) -> DType | None:
        """A VarType code or member, or a DataType member. -1 is None."""
        code = self.attr(name, default)
        if type(code).__name__ == "DataType":
            return as_dtype(code.name)
        if int(code) != -1 and int(code) not in _VAR_TYPES:
            raise self.cannot(f"{name}={code!r}")
        return None if int(code) == -1 else as_dtype(_VAR_TYPES[int(code)])

    def output(self, *slots: str, view: View = unchanged) -> None:
        """The slots of our op's outputs, in order. The view rearranges them, and any cotangent that the test gives."""
        self._output_view = view
        for slot in slots:
            for name, value in entries(slot, self.outputs.pop(slot.lower(), None)):
                self._expected[name.lower()] = None if value is None else view(_array(value))

    def computed_by(self, slot: str, op: str, **arguments: Any) -> None:
        """An output that our op lacks, and that another op gives."""
        if slot.lower() in self.outputs:
            call, expected = Call.bind(get_op(op), arguments), _array(self.outputs.pop(slot.lower()))
            shape = as_tuple(call.specs())[0].shape
            self._others[slot.lower()] = Slots(call, [], {slot.lower(): expected.reshape(shape)})

    def call(self, op: str, **arguments: Any) -> Slots:
        """The test in our terms. An attribute that is left over must be one of the op's own."""
        if self.inputs:
            raise self.cannot(f"the input {next(iter(self.inputs))}")
        if not self._expected:
            self.output("Out")
        if op != self.op_type and self.attrs:
            raise self.cannot("the attribute " + ", ".join(f"{name}={value!r}" for name, value in self.attrs.items()))
        call = Call.bind(get_op(op), arguments | self.attrs)
        for (name, value), spec in zip(self._expected.items(), as_tuple(call.specs()), strict=False):
            if spec.shape == () and np.shape(value) == (1,):  # as older releases give a scalar
                self._expected[name] = value[0]
        lacking = {name: None if name == "xshape" else f"{op} has no such output" for name in self.outputs}
        sources = [self._sources.get(id(array), ({name}, unchanged)) for name, array in call.arrays()]
        names, views = [each for each, _ in sources], [view for _, view in sources]
        return Slots(call, names, self._expected, views, self._output_view, self._others | lacking)
