"""Reductions and row-wise loops: one kernel makes every pass over a row, and then writes the results."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from opconform.device_kernels.cuda.device import MAX_PLANS, Device, Frame, Kernel
from opconform.device_kernels.cuda.lowering import Code, leaf
from opconform.device_kernels.cuda.operands import (
    Description,
    Slot,
    allocator,
    are_aligned,
    arguments,
    describe,
    each_element,
    input_slots,
    layout_of,
    parameters,
)
from opconform.device_kernels.cuda.tiling import EACH_ROW, PARAMETERS, State, frame_for, launcher
from opconform.device_kernels.engine import Axis, DTypes, Formula, Operand
from opconform.device_kernels.layout import plan_rows, volume
from opconform.device_kernels.rows import Pass, Program, merged, parts, trace_rows
from opconform.harness.dtypes import DType, int64

_SCALAR_TYPES = {"b": bool, "i": int, "f": float}


def reduce(
    device: Device, formula: Formula, dtype: DTypes, *operands: Operand, axis: Axis, keepdims: bool = False
) -> Any:
    dtypes = dtype if isinstance(dtype, tuple) else (dtype,)
    outputs = _plan(device, formula, dtypes, describe(operands), are_aligned(device, operands), axis, keepdims)(
        operands
    )
    return tuple(outputs) if isinstance(dtype, tuple) else outputs[0]


@lru_cache(MAX_PLANS)
def _plan(
    device: Device,
    formula: Formula,
    dtypes: tuple[DType, ...],
    operands: tuple[Description, ...],
    aligned: bool,
    axis: Axis,
    keepdims: bool,
) -> Callable[[Sequence[Operand]], list[Any]]:
    inputs = input_slots(operands)
    program = _trace(formula, inputs, dtypes)
    results = [(dtype.itemsize, per_row) for dtype, per_row in zip(dtypes, program.per_row, strict=True)]
    rows = plan_rows([layout_of(x) for x in operands], results, axis, keepdims, program.indexed)
    allocators = [allocator(device, dtype, *layout) for dtype, layout in zip(dtypes, rows.results, strict=True)]
    if not volume(rows.kept):
        return lambda operands: [allocate() for allocate in allocators]

    streamed = [slot for slot, once in zip(_outputs(inputs, dtypes), program.per_row, strict=True) if not once]
    frame = frame_for(rows, [*inputs, *streamed], aligned=aligned)
    kernel, states = _kernel(device, frame, formula, inputs, dtypes), [_state(each) for each in program.passes]
    launch = launcher(device, kernel, frame, rows, states, writes_elements=bool(streamed))

    def run(operands: Sequence[Operand]) -> list[Any]:
        outputs = [allocate() for allocate in allocators]
        launch(*arguments(operands), *outputs)
        return outputs

    return run


def _trace(formula: Formula, inputs: tuple[Slot, ...], dtypes: tuple[DType, ...]) -> Program:
    kinds = tuple(_SCALAR_TYPES[slot.dtype.kind] if slot.kind == "scalar" else slot.dtype for slot in inputs)
    return trace_rows(formula, kinds, dtypes)


def _outputs(inputs: tuple[Slot, ...], dtypes: tuple[DType, ...]) -> list[Slot]:
    return [Slot(number, "output", dtype) for number, dtype in enumerate(dtypes, len(inputs))]


def _state(walk: Pass) -> State:
    return State(tuple(total.dtype for fold in walk.folds for total in fold.totals))


@cache
def _kernel(
    device: Device, frame: Frame, formula: Formula, inputs: tuple[Slot, ...], dtypes: tuple[DType, ...]
) -> Kernel:
    code, program, outputs = Code(), _trace(formula, inputs, dtypes), _outputs(inputs, dtypes)
    sources = dict(zip(inputs, program.operands, strict=True))
    sources[Slot(frame.operands - 1, "index", int64)] = program.index
    results = list(zip(outputs, program.results, program.per_row, strict=True))

    def prepare(walk: Pass) -> dict[Slot, Any]:
        """Compute what holds for the whole row, and give the operands that the pass reads."""
        for value in walk.steady:
            code.emit(value)
        return {slot: x for slot, x in sources.items() if not walk.varying.isdisjoint(parts([x]))}

    with code.block(*EACH_ROW):
        code.bind(program.count, leaf("plan.length", int64))
        for slot in inputs:
            if slot.kind == "scalar":
                code.bind(sources[slot], slot.value)
        for number, walk in enumerate(program.passes):
            _fold(code, number, walk, prepare(walk))
        if streamed := {slot: value for slot, value, once in results if not once}:
            read = prepare(program.final)
            with code.block("row.each_chunk([&](const Cursor& c)", ");"), each_element(code, [*read, *streamed]):
                _bind(code, read)
                for slot, value in streamed.items():
                    slot.assign(code, value)
        with code.block("if (row.leads())"):
            for slot, value, once in results:
                if once:
                    code.line(f"element({slot.name}, row.origin.at[{slot.number}]) = {code.stored(value, slot.dtype)};")
    name = f"reduce_{formula.__name__}_{inputs[0].dtype}"
    return device.load(frame.source(name, [*PARAMETERS, *parameters([*inputs, *outputs])], code, template="rows"))


def _fold(code: Code, number: int, walk: Pass, read: dict[Slot, Any]) -> None:
    """A pass's folds share one state, and so one round of shuffles and barriers."""
    state, name, combine = _state(walk), f"state{number}", f"combine{number}"

    def combine_each(earlier: list[Any], later: list[Any]) -> list[Any]:
        values: list[Any] = []
        for fold in walk.folds:
            own = slice(len(values), len(values) + len(fold.terms))
            values += merged(fold.monoid, earlier[own], later[own])
        return values

    state.define_combine(code, combine, combine_each)
    identity = [value for fold in walk.folds for value in fold.monoid.identity(*(x.dtype for x in fold.terms))]
    code.line(f"auto {name} = {state.pack(code, identity)};")
    head = f"if (!row.fold({number}, {name}, {combine}, [&](const Cursor& c)"
    with code.block(head, ")) return;"), each_element(code, list(read)):
        _bind(code, read)
        terms = state.pack(code, [term for fold in walk.folds for term in fold.terms])
        code.line(f"if (i < c.count) {name} = {combine}({name}, {terms});")
    for total, value in zip((total for fold in walk.folds for total in fold.totals), state.unpack(name), strict=True):
        code.bind(total, value)


def _bind(code: Code, read: dict[Slot, Any]) -> None:
    for slot, placeholder in read.items():
        code.bind(placeholder, slot.value)
