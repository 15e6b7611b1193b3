"""The map: a grid-stride loop over 16-byte chunks."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from opconform.device_kernels.cuda.device import MAX_PLANS, Device, Frame, Kernel, geometry, structure
from opconform.device_kernels.cuda.lowering import Code
from opconform.device_kernels.cuda.operands import (
    Description,
    Slot,
    allocator,
    arguments,
    describe,
    each_element,
    input_slots,
    layout_of,
    parameters,
    widest,
)
from opconform.device_kernels.engine import DTypes, Formula, Operand
from opconform.device_kernels.formulas.trace import Complex, Value, results
from opconform.device_kernels.layout import broadcast_strides, coalesce, dense_strides, memory_order


def map_(
    device: Device, formula: Formula, dtype: DTypes | None, *operands: Operand, out: Any = None, c_order: bool = True
) -> Any:
    """Without `c_order`, new results follow the operands' memory order."""
    given = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
    outputs = _plan(device, formula, dtype, describe(operands), describe(given), c_order)(operands, given)
    return outputs[0] if len(outputs) == 1 and type(dtype) is not tuple else tuple(outputs)


@lru_cache(MAX_PLANS)
def _plan(
    device: Device,
    formula: Formula,
    dtype: DTypes | None,
    operands: tuple[Description, ...],
    given: tuple[Description, ...],
    c_order: bool,
) -> Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]:
    inputs, dtype = input_slots(operands), tuple(x[0] for x in given) or dtype
    outputs = tuple(_trace(formula, dtype, inputs))
    shape = np.broadcast_shapes(*(layout_of(x)[0] for x in (*operands, *given)))
    strides = [broadcast_strides(layout_of(x), shape) for x in (*operands, *given)]
    order = list(range(len(shape))) if c_order and not given else memory_order(strides[-len(given) :])
    for slot in inputs:
        if slot.kind == "index":
            strides[slot.number] = dense_strides(shape, range(len(shape)), 1)
    allocators = []
    for slot in () if given else outputs:
        strides.append(dense_strides(shape, order, slot.dtype.itemsize))
        allocators.append(allocator(device, slot.dtype, shape, strides[-1]))
    if 0 in shape:
        return lambda operands, out: out or [allocate() for allocate in allocators]

    loops = coalesce(shape, strides, order)
    frame = Frame.of(widest(inputs + outputs), loops)
    nest = frame.nest(loops, frame.width)
    kernel, plan = _kernel(device, frame, formula, dtype, inputs), structure(nest)
    grid, block = geometry(device, nest[0])

    def run(operands: Sequence[Any], out: Sequence[Any]) -> Sequence[Any]:
        out = out or [allocate() for allocate in allocators]
        kernel(grid, block, (plan, *arguments(operands), *out))
        return out

    return run


@cache
def _trace(formula: Formula, dtype: DTypes | None, inputs: tuple[Slot, ...]) -> dict[Slot, Value | Complex]:
    values = results(formula, [slot.value for slot in inputs], dtype)
    return {Slot(number, "output", value.dtype): value for number, value in enumerate(values, len(inputs))}


@cache
def _kernel(device: Device, frame: Frame, formula: Formula, dtype: DTypes | None, inputs: tuple[Slot, ...]) -> Kernel:
    code, outputs = Code(), _trace(formula, dtype, inputs)
    with code.block("GRID_STRIDE(item, nest.items)"):
        code.line("Cursor c = locate<V>(nest, item);")
        with each_element(code, [*inputs, *outputs]):
            for slot, value in outputs.items():
                slot.assign(code, value)
    name = f"map_{getattr(formula, '__name__', '')}_{inputs[0].dtype}"
    return device.load(frame.source(name, ["Nest nest", *parameters([*inputs, *outputs], may_alias=True)], code))
