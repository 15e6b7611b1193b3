"""How a formula's operands and results are passed to a kernel, and read and written there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opconform.device_kernels.cuda.device import Device
from opconform.device_kernels.cuda.lowering import Code, leaf, read, stored_type
from opconform.device_kernels.engine import Buffer, Operand
from opconform.device_kernels.formulas.trace import INDEX, Complex, Value, scalar_dtype
from opconform.device_kernels.layout import Layout
from opconform.device_kernels.plan import is_array
from opconform.harness.dtypes import DType, Shape, int64

# All that a plan depends on: an array's dtype, shape and strides, a scalar's dtype alone, or INDEX.
Description: TypeAlias = Any


class Slot(NamedTuple):
    """Operand number `number` of a kernel's loop nests. All but the index are parameters of the kernel too."""

    number: int
    kind: str  # "input", "output", "scalar" or "index"
    dtype: DType

    @property
    def name(self) -> str:
        return f"{self.kind}{self.number}"

    @property
    def value(self) -> Value | Complex:
        """Element `i` of the chunk at the cursor `c`."""
        if self.kind == "index":
            return leaf(f"(c.at[{self.number}] + (i < c.count ? i : 0) * c.step[{self.number}])", self.dtype)
        if self.kind == "scalar":
            return leaf(self.name, self.dtype, weak=True)
        return read(f"chunk{self.number}.v[i]", self.dtype)

    def assign(self, code: Code, value: Value | Complex) -> None:
        code.line(f"chunk{self.number}.v[i] = {code.stored(value, self.dtype)};")


@contextmanager
def each_element(code: Code, slots: Sequence[Slot]) -> Iterator[None]:
    """Load the inputs' chunks at `c`, loop over their elements, and store the outputs' chunks."""

    def access(slot: Slot) -> str:
        return f"{slot.name}, c.at[{slot.number}], c.step[{slot.number}], c.count"

    for slot in slots:
        if slot.kind == "input":
            code.line(f"auto chunk{slot.number} = load({access(slot)});")
        elif slot.kind == "output":
            code.line(f"Chunk<{stored_type(slot.dtype)}> chunk{slot.number};")
    code.line("#pragma unroll")  # so that the chunks stay in registers
    with code.block("for (int i = 0; i < V; ++i)"):
        yield
    for slot in slots:
        if slot.kind == "output":
            code.line(f"store({access(slot)}, chunk{slot.number});")


def describe(operands: Sequence[Any]) -> tuple[Description, ...]:
    return tuple(map(_description, operands))


def _description(x: Any) -> Description:
    if x is INDEX:
        return x
    return scalar_dtype(x) if isinstance(x, int | float) else (x.dtype, x.shape, x.strides)


def input_slots(descriptions: Sequence[Description]) -> tuple[Slot, ...]:
    return tuple(_input_slot(number, x) for number, x in enumerate(descriptions))


def _input_slot(number: int, x: Description) -> Slot:
    if x is INDEX:
        return Slot(number, "index", int64)
    return Slot(number, "input", x[0]) if type(x) is tuple else Slot(number, "scalar", x)


def layout_of(description: Description) -> Layout:
    return description[1:] if type(description) is tuple else ((), ())


def parameters(slots: Sequence[Slot], *, may_alias: bool = False) -> list[str]:
    pointer = "{}* {}" if may_alias else "{}* __restrict__ {}"
    forms = {"input": f"const {pointer}", "output": pointer, "scalar": "{} {}"}
    return [forms[slot.kind].format(stored_type(slot.dtype), slot.name) for slot in slots if slot.kind != "index"]


def arguments(operands: Sequence[Operand]) -> list[Any]:
    """CuPy and the emulator pass a Python float as a double, and a bool as a byte."""
    return [np.uint64(x % 2**64).view(int64) if type(x) is int else x for x in operands if x is not INDEX]


def are_aligned(device: Device, operands: Sequence[Operand]) -> bool:
    return not any(device.address(x) % 16 for x in operands if is_array(x))


def widest(slots: Sequence[Slot]) -> int:
    return max(slot.dtype.itemsize for slot in slots if slot.kind in ("input", "output"))


def allocator(device: Device, dtype: DType, shape: Shape, strides: tuple[int, ...]) -> Callable[[], Buffer]:
    """Makes dense arrays of this layout."""
    steps = [stride for size, stride in zip(shape, strides, strict=True) if size > 1]
    if 0 in shape or steps == sorted(steps, reverse=True):
        return partial(device.empty, shape, dtype)
    return lambda: device.view(device.empty(shape, dtype), shape, strides)
