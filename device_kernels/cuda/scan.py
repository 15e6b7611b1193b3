"""The scan: each lane merges its chunk, and shuffles give it the state of the lanes before it."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

from opconform.device_kernels.cuda.device import MAX_PLANS, Device, Frame, Kernel
from opconform.device_kernels.cuda.lowering import Code
from opconform.device_kernels.cuda.operands import (
    Description,
    Slot,
    are_aligned,
    describe,
    each_element,
    input_slots,
    parameters,
)
from opconform.device_kernels.cuda.tiling import EACH_ROW, PARAMETERS, State, frame_for, launcher
from opconform.device_kernels.engine import Buffer, Monoid
from opconform.device_kernels.layout import RowPlan, coalesce, memory_order
from opconform.device_kernels.rows import merged
from opconform.harness.dtypes import accumulator


def scan(device: Device, monoid: Monoid, out: Buffer, *terms: Buffer, axis: int) -> None:
    if out.size:
        arrays = (*terms, out)
        _plan(device, monoid, describe(arrays), are_aligned(device, arrays), axis % out.ndim)(*arrays)


@lru_cache(MAX_PLANS)
def _plan(
    device: Device, monoid: Monoid, arrays: tuple[Description, ...], aligned: bool, axis: int
) -> Callable[..., None]:
    (dtype, shape, _), strides = arrays[-1], [array[2] for array in arrays]
    terms, out = input_slots(arrays[:-1]), Slot(len(arrays) - 1, "output", dtype)
    order = [each for each in memory_order(strides) if shape[each] > 1]
    kept = coalesce(shape, strides, [each for each in order if each != axis])
    loops = RowPlan(kept, coalesce(shape, strides, [axis]), (), along=order[-1:] == [axis])
    frame, state = frame_for(loops, [*terms, out], aligned=aligned), State((accumulator(dtype),) * len(terms))
    kernel = _kernel(device, frame, monoid, state, terms, out)
    return launcher(device, kernel, frame, loops, [state], writes_elements=True)


@cache
def _kernel(device: Device, frame: Frame, monoid: Monoid, state: State, terms: tuple[Slot, ...], out: Slot) -> Kernel:
    code = Code()
    state.define_combine(code, "combine", partial(merged, monoid))
    with code.block(f"auto read = [&](const Cursor& c, {state.type}* states)", ";"), each_element(code, terms):
        code.line(f"states[i] = {state.pack(code, [slot.value for slot in terms])};")
    with code.block(f"auto write = [&](const Cursor& c, {state.type}* states)", ";"), each_element(code, [out]):
        out.assign(code, state.unpack("states[i]")[0])
    with code.block(*EACH_ROW):
        code.line(f"row.scan({state.pack(code, monoid.identity(*state.dtypes))}, combine, read, write);")
    name = f"scan_{monoid.combine.__name__}_{out.dtype}"
    return device.load(frame.source(name, [*PARAMETERS, *parameters([*terms, out])], code, template="rows"))
