"""A library's functions as kernels of an op: its own, or the catalogue's op of the same name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.device_kernels.extension.abi import Argument, LoadError
from opconform.device_kernels.extension.declaration import Declaration
from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import FLOAT, NAME
from opconform.harness.errors import Nonconforming, Unsupported
from opconform.harness.guards import run_guarded
from opconform.harness.op import Op
from opconform.harness.place import Place, get_place
from opconform.harness.shapes import UNKNOWN, Spec
from opconform.harness.signature import REQUIRED

_HOST = Place({})
_STRAY = re.compile("out-of-bounds|illegal memory access|misaligned")  # as the emulator and CUDA report one


def infer(declared: Declaration, arguments: Mapping[str, Any]) -> tuple[Spec, ...]:
    """Without a function for it, each output is like the first input."""
    packed = _pack(declared, arguments)
    if not declared.native.infer:
        first = next(items[0] for kind, items in packed if kind == "Input" and items)
        return (Spec(tuple(first.shape), first.dtype),) * len(declared.outputs)
    specs = declared.native.infer(packed)
    if len(specs) != len(declared.outputs) or any(length < 0 for spec in specs for length in spec.shape):
        shapes = [list(spec.shape) for spec in specs]
        raise ValueError(f"inference gave the shapes {shapes} for the outputs {', '.join(declared.outputs)}")
    return tuple(specs)


def check_fit(declared: Declaration, op: Op) -> None:
    """A parameter may be left out, or added with a default. The others must be the op's."""
    for slot in declared.slots:
        theirs = op.parameters.get(slot.name)
        fits = slot.default is not REQUIRED if theirs is None else theirs.is_operand == slot.is_tensor
        if not fits:
            raise LoadError(
                f"{declared.name} is an op that opconform knows, with the parameters {', '.join(op.parameters)}, and "
                f"{slot.name}: {slot.spelling()} is not one of them; rename the parameter or the op"
            )
    taken = {slot.name for slot in declared.slots}
    if missing := [each.name for each in op.operands if each.default is REQUIRED and each.name not in taken]:
        raise LoadError(f"{declared.name} is an op that opconform knows, and must take {', '.join(missing)}")


@dataclass(frozen=True)
class Kernels:
    declared: Declaration
    op: Op

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        call = Call.received(self.op, args, kwargs)
        inputs, specs = self._prepare(call)
        outputs = self._run(call, "forward", inputs, [[spec] for spec in specs])
        return outputs[0][0] if len(specs) == 1 else tuple(group[0] for group in outputs)

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        """The function gets a cotangent for every output, which is zero for one that is not floating."""
        call = Call.received(self.op, args, kwargs, is_gradient=True)
        (inputs, specs), given = self._prepare(call), iter(call.cotangents or ())
        cotangents = [
            next(given) if spec.dtype in FLOAT else _memory_of(call).to_device(np.zeros(spec.shape, spec.dtype))
            for spec in specs
        ]
        inputs = [Argument("Input", [self._laid_out(g)]) for g in cotangents] + inputs
        operands = {slot.name: call.arguments.get(slot.name) for slot in self.declared.gradient_slots}
        wanted = [None if x is None else [Spec(a.shape, a.dtype) for a in as_tuple(x)] for x in operands.values()]
        found = dict(zip(operands, map(iter, self._run(call, "backward", inputs, wanted)), strict=True))
        if missing := [name for name, _ in call.differentiable() if name not in found]:
            raise Unsupported(f"{self.declared.name}: the library gives no gradient for {missing[0]}")
        gradients = tuple(next(found[name]) for name, _ in call.differentiable())
        return gradients[0] if len(gradients) == 1 else gradients

    def _prepare(self, call: Call) -> tuple[list[Argument], tuple[Spec, ...]]:
        declared, op = self.declared, self.op
        taken = {slot.name for slot in declared.slots}
        for name in call.arguments.keys() - taken:
            value, default = call.arguments[name], op.parameters[name].default
            if default is not REQUIRED and (hasattr(value, "ndim") or repr(value) != repr(default)):
                raise Unsupported(f"{declared.name}: the library has no parameter {name}")
        if op.operands and (dtype := call.dtype()) not in declared.dtypes:
            raise Unsupported(f"{declared.name}: no {declared.target} kernel for {NAME[dtype]}")
        try:
            inputs = _pack(declared, call.map(lambda _, array: self._laid_out(array)).arguments)
        except TypeError as error:
            raise Unsupported(f"{declared.name}: {error}") from None
        specs = as_tuple(infer(declared, call.arguments) if declared.native.infer else Call(op, call.arguments).specs())
        if len(specs) != len(declared.outputs) or any(UNKNOWN in spec.shape for spec in specs):
            raise Unsupported(f"{declared.name}: a library's outputs are fixed in number, and sized before it runs")
        return inputs, specs

    def _laid_out(self, array: Any) -> Any:
        whole_steps = not any(stride % array.itemsize for stride in array.strides)
        return array if whole_steps and (array.flags.c_contiguous or self.declared.native.strided) else array.copy()

    def _run(self, call: Call, role: str, inputs: list[Argument], wanted: Sequence[list[Spec] | None]) -> list[Any]:
        """For each output parameter, the list of its arrays."""

        def grouped(flat: Any) -> list[Argument]:
            arrays = iter(as_tuple(flat))
            return [Argument("Output", specs and [next(arrays) for _ in specs]) for specs in wanted]

        def run(outputs: Any) -> None:
            try:
                getattr(self.declared.native, role)(inputs + grouped(outputs))
            except (ValueError, TypeError, RuntimeError) as error:
                subject = f"{self.declared.name} gradient" if role == "backward" else self.declared.name
                message = f"{subject}: {error}"
                is_stray = type(error) is RuntimeError and self.declared.target != "cpu" and _STRAY.search(message)
                raise (Nonconforming("memory", message) if is_stray else type(error)(message)) from None

        flat = tuple(spec for specs in wanted for spec in specs or ())
        outputs = run_guarded(run, flat[0] if len(flat) == 1 else flat, _memory_of(call))
        return [items or [] for _, items in grouped(outputs)]


def _pack(declared: Declaration, arguments: Mapping[str, Any]) -> list[Argument]:
    return [slot.argument(arguments.get(slot.name, slot.default)) for slot in declared.slots]


def _memory_of(call: Call) -> Place:
    """Where the outputs go: beside the inputs, which are NumPy's or CuPy's arrays."""
    on_gpu = [array for _, array in call.arrays() if not isinstance(array, np.ndarray | np.generic)]
    return get_place(f"cuda:{on_gpu[0].device.id}") if on_gpu else _HOST
