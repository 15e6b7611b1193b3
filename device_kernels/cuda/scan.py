"""The scan: each lane merges its chunk, and shuffles give it the state of the lanes before it."""

from collections.abc import Callable
from functools import cache, lru_cache

from opconform.device_kernels.cuda.device import MAX_PLANS, Device, Frame, Kernel
from opconform.device_kernels.cuda.lowering import Code
from opconform.device_kernels.cuda.operands import Description, Slot, describe, input_slots, parameters, widest
from opconform.device_kernels.cuda.tiling import EACH_ROW, PARAMETERS, State, launcher
from opconform.device_kernels.engine import Buffer, Monoid
from opconform.device_kernels.layout import coalesce, memory_order
from opconform.harness.dtypes import accumulator


def scan(device: Device, monoid: Monoid, out: Buffer, *terms: Buffer, axis: int) -> None:
    if out.size:
        _plan(device, monoid, describe((*terms, out)), axis % out.ndim)(*terms, out)


@lru_cache(MAX_PLANS)
def _plan(device: Device, monoid: Monoid, arrays: tuple[Description, ...], axis: int) -> Callable[..., None]:
    (dtype, shape, _), strides = arrays[-1], [array[2] for array in arrays]
    terms, out = input_slots(arrays[:-1]), Slot(len(arrays) - 1, "output", dtype)
    kept = coalesce(shape, strides, [each for each in memory_order(strides) if each != axis])
    along = coalesce(shape, strides, [axis])
    frame, state = Frame.of(widest([*terms, out]), kept), State((accumulator(dtype),) * len(terms))
    kernel = _kernel(device, frame, monoid, state, terms, out)
    return launcher(device, kernel, frame, kept, along, [state], writes_elements=True)


@cache
def _kernel(device: Device, frame: Frame, monoid: Monoid, state: State, terms: tuple[Slot, ...], out: Slot) -> Kernel:
    code = Code()
    state.define_combine(code, "combine", monoid.combine)
    with code.block(f"auto read = [&](const Cursor& c, {state.type}* states)", ";"):
        for slot in terms:
            slot.open(code)
        with code.each_element():
            code.line(f"states[i] = {state.pack(code, [slot.value for slot in terms])};")
    with code.block(f"auto write = [&](const Cursor& c, const {state.type}* states)", ";"):
        out.open(code)
        with code.each_element():
            out.assign(code, state.unpack("states[i]")[0])
        out.close(code)
    with code.block(*EACH_ROW):
        code.line(f"row.scan({state.pack(code, monoid.identity(*state.dtypes))}, combine, read, write);")
    name = f"scan_{monoid.combine.__name__}_{out.dtype}"
    return device.load(frame.source(name, [*PARAMETERS, *parameters([*terms, out])], code, template="rows"))
