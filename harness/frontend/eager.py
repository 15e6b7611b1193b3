"""Running a call on tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import FLOAT
from opconform.harness.frontend.tensor import Meta, Tensor, get_device, meta_of, wrap
from opconform.harness.frontend.value import Origin
from opconform.harness.place import Place
from opconform.harness.selection import select_for
from opconform.harness.shapes import UNKNOWN, Spec


class Plan(NamedTuple):
    """A call that has been checked and matched to a kernel. It serves any operands of the same Metas."""

    run: Callable[..., Any]  # takes each operand's data, and then the cotangents'
    metas: Meta | tuple[Meta, ...]

    def __call__(self, operands: Any) -> Any:
        results = self.run(*map(_data, operands))
        if isinstance(self.metas, Meta):
            return _tensor(results, self.metas)
        return tuple(_tensor(result, meta) for result, meta in zip(as_tuple(results), self.metas, strict=True))


def _data(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [each.data for each in value]
    return value.data if isinstance(value, Tensor) else value


def _tensor(data: Any, meta: Meta) -> Tensor:
    return Tensor(data, meta_of(meta.place, tuple(data.shape), meta.dtype, False) if UNKNOWN in meta.shape else meta)


def place_of(call: Call) -> Place:
    places = {tensor.place: name for name, tensor in call.arrays()}
    if len(places) > 1:
        raise ValueError(f"{call.op.name}: " + " but ".join(f"{name} is on {place}" for place, name in places.items()))
    return next(iter(places), None) or get_device()


def make_plan(call: Call, specs: Spec | tuple[Spec, ...]) -> Plan:
    """The plan keeps no tensor of the call alive."""
    op, place, is_gradient = call.op, place_of(call), call.cotangents is not None
    whole = call.with_arrays_for_scalars(lambda array: wrap(array, place))
    kernel = select_for(whole, place).bind(whole)
    names = [operand.name for operand in op.operands]
    scalars = {name: whole.arguments[name].data for name in names if whole.arguments[name] is not call.arguments[name]}
    arguments = call.arguments | dict.fromkeys(names)
    args, kwargs = Call(op, arguments).split()
    rest = args[len(names) :]

    def in_general(*data: Any) -> Any:
        operands = dict(zip(names, data, strict=False)) | scalars
        return Call(op, arguments | operands, data[len(names) :] if is_gradient else None).apply(kernel)

    def with_attributes(*data: Any) -> Any:
        return kernel(*data, *rest, **kwargs)

    operands_lead = names == list(op.parameters)[: min(len(names), len(args))]
    run = in_general if scalars or is_gradient or not operands_lead else with_attributes if rest or kwargs else kernel
    metas = tuple(meta_of(place, spec.shape, spec.dtype, False) for spec in as_tuple(specs))
    return Plan(run, metas if isinstance(specs, tuple) else metas[0])


def operands_of(call: Call) -> list[Any]:
    return [call.arguments[operand.name] for operand in call.op.operands] + list(call.cotangents or ())


def track(call: Call, outputs: Any) -> None:
    """Record the call on its floating outputs, if a gradient may be asked for."""
    if call.cotangents is None and any(not tensor.stop_gradient for _, tensor in call.differentiable()):
        origin = Origin.of(call, tuple(Spec(each.shape, each.dtype) for each in as_tuple(outputs)))
        for position, output in enumerate(as_tuple(outputs)):
            if output.dtype in FLOAT:
                output.origin, output.position, output.stop_gradient = origin, position, False
