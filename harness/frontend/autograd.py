"""Reverse-mode differentiation, the same for tensors and for variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import FLOAT
from opconform.harness.frontend.dispatch import apply
from opconform.harness.frontend.functions import function_named
from opconform.harness.frontend.program import Variable
from opconform.harness.frontend.tensor import Tensor, wrap
from opconform.harness.frontend.value import Origin, Value
from opconform.harness.shapes import Spec


def history(values: Sequence[Value]) -> list[Origin]:
    """The calls that these values depend on, in the order in which they were made."""
    found: dict[int, Origin] = {}
    pending = list(values)
    while pending:
        origin = pending.pop().origin
        if origin and origin.serial not in found:
            found[origin.serial] = origin
            pending += [value for _, value in origin.call.arrays()]
    return [found[serial] for serial in sorted(found)]


def _slot(value: Value) -> Any:
    return (value.origin.serial, value.position) if value.origin else id(value)


def _filled(like: Any, fill: int) -> Any:
    if isinstance(like, Tensor):
        return wrap(np.full(like.shape, fill, like.dtype), like.place)
    return function_named("full_like")(like, fill)


def _propagate(targets: Sequence[Value], seeds: Sequence[Value | None], sources: Sequence[Value]) -> list[Any]:
    origins, gradients = history(targets), dict[Any, Any]()
    live = {_slot(source) for source in sources}
    for origin in origins:
        if any(_slot(x) in live and not x.stop_gradient for _, x in origin.call.differentiable()):
            live |= {(origin.serial, position) for position in range(len(origin.outputs))}

    def accumulate(value: Value, gradient: Any) -> None:
        slot = _slot(value)
        gradients[slot] = function_named("add")(gradients[slot], gradient) if slot in gradients else gradient

    for target, seed in zip(targets, seeds, strict=True):
        if seed is not None and not (
            seed.dtype == target.dtype and Spec(target.shape, target.dtype).admits(seed.shape)
        ):
            raise ValueError(
                f"the gradient is {seed.dtype}{list(seed.shape)}, for an output {target.dtype}{list(target.shape)}"
            )
        accumulate(target, _filled(target, 1) if seed is None else seed)
    for origin in reversed(origins):
        slots = [(origin.serial, position) for position, spec in enumerate(origin.outputs) if spec.dtype in FLOAT]
        if not any(slot in gradients and slot in live for slot in slots):
            continue
        call, whole = origin.call, origin.call
        if isinstance(targets[0], Tensor):
            call = call.map(lambda _, x: x.detach())
        if not all(slot in gradients for slot in slots):
            outputs = as_tuple(apply(call))  # only their shapes are needed
            gradients |= {slot: _filled(outputs[slot[1]], 0) for slot in slots if slot not in gradients}
        results = apply(Call(call.op, call.arguments, tuple(gradients[slot] for slot in slots)))
        for (_, operand), gradient in zip(
            whole.with_arrays_for_scalars().differentiable(), as_tuple(results), strict=True
        ):
            if isinstance(operand, Value) and not operand.stop_gradient:
                accumulate(operand, gradient)
    return [gradients.get(_slot(source)) for source in sources]


def backward(tensors: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> None:
    if all(tensor.stop_gradient for tensor in tensors):
        raise ValueError("backward: this tensor depends on none that has stop_gradient=False")
    inputs = [value for origin in history(tensors) for _, value in origin.call.arrays()]
    leaves = list({id(x): x for x in (*tensors, *inputs) if not x.stop_gradient and not x.origin}.values())
    for leaf, gradient in zip(leaves, _propagate(tensors, seeds, leaves), strict=True):
        if gradient is not None:
            leaf.grad = gradient if leaf.grad is None else function_named("add")(leaf.grad, gradient)


def gradients(targets: Any, inputs: Any, target_gradients: Any = None) -> list[Variable | None]:
    """Add to the program the gradient of the targets for each input; None for one that they do not depend on."""
    targets = as_tuple(targets)
    seeds = [None] * len(targets) if target_gradients is None else as_tuple(target_gradients)
    return _propagate(targets, seeds, as_tuple(inputs))
