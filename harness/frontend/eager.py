"""Running a call on tensors."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import FLOAT
from opconform.harness.frontend.tensor import Meta, Tensor, get_device, meta_of, tensor_of, wrap
from opconform.harness.frontend.value import Origin
from opconform.harness.op import Op
from opconform.harness.place import Place
from opconform.harness.selection import select_for
from opconform.harness.shapes import UNKNOWN, Spec


class Plan(NamedTuple):
    """A call that has been checked and matched to a kernel. It serves any operands of the same Metas."""

    run: Callable[..., Any]  # takes each operand's data, and then the cotangents'
    meta: Meta | None  # of the one array that `run` gives; None if it gives finished tensors

    def __call__(self, call: Call) -> Any:
        operands = [call.arguments[operand.name] for operand in call.op.operands]
        result = self.run(*map(_data, operands), *map(_data, call.cotangents or ()))
        return tensor_of(result, self.meta) if self.meta else result


def _data(value: Any) -> Any:
    if isinstance(value, list):
        return [each.data for each in value]
    return value.data if isinstance(value, Tensor) else value


def place_of(call: Call) -> Place:
    places = {tensor.place: name for name, tensor in call.arrays()}
    if len(places) > 1:
        raise ValueError(f"{call.op.name}: " + " but ".join(f"{name} is on {place}" for place, name in places.items()))
    return next(iter(places), None) or get_device()


def make_plan(call: Call, specs: Spec | tuple[Spec, ...], *, reused: bool) -> Plan:
    """The plan keeps no tensor of the call alive.

    A kernel may have `replayed(run)`, which gives a faster `run` for calls of one plan.
    """
    op, place = call.op, place_of(call)
    whole = call.with_arrays_for_scalars(lambda array: wrap(array, place))
    run = kernel = select_for(whole, place).bind(whole)
    fixed = {
        name: _data(value)
        for name, value in whole.arguments.items()
        if not op.parameters[name].is_operand or value is not call.arguments[name]
    }
    if fixed or call.cotangents or op.operands[-1].keyword_only:
        run = _binder(op, tuple(fixed), len(call.cotangents or ()))(run, **fixed)
    if reused and hasattr(kernel, "replayed"):
        run = kernel.replayed(run)
    metas = [meta_of(place, spec.shape, spec.dtype, False) for spec in as_tuple(specs)]
    if any(UNKNOWN in meta.shape for meta in metas):

        def tensor(data: Any, meta: Meta) -> Tensor:
            return tensor_of(data, meta_of(place, tuple(data.shape), meta.dtype, False))
    elif isinstance(specs, tuple):
        tensor = tensor_of
    else:
        return Plan(run, metas[0])
    if not isinstance(specs, tuple):
        return Plan(lambda *data: tensor(run(*data), metas[0]), None)

    def several(*data: Any) -> tuple[Tensor, ...]:
        results = as_tuple(run(*data))
        if len(results) != len(metas):
            raise RuntimeError(f"{op.name}: the kernel gave {len(results)} outputs, not {len(metas)}")
        return tuple(map(tensor, results, metas))

    return Plan(several, None)


@cache
def _binder(op: Op, fixed: tuple[str, ...], cotangents: int) -> Any:
    """Makes a kernel a function of the operands alone. Spelt out, the call costs a tenth of one through `**`."""
    gs = [f"_g{index}" for index in range(cotangents)]
    taken = [f"_{p.name}" if p.name in fixed else p.name for p in op.operands] + gs
    passed = [f"({', '.join(gs)})"] * bool(gs) + [
        f"{p.name}={p.name}" if p.keyword_only else p.name for p in op.parameters.values()
    ]
    return eval(f"lambda {', '.join(['_kernel', *fixed])}: lambda {', '.join(taken)}: _kernel({', '.join(passed)})")


def track(call: Call, outputs: Any) -> None:
    """Record the call on its floating outputs, if a gradient may be asked for."""
    if call.cotangents is None and any(not tensor.stop_gradient for _, tensor in call.differentiable()):
        origin = Origin.of(call, tuple(Spec(each.shape, each.dtype) for each in as_tuple(outputs)))
        for position, output in enumerate(as_tuple(outputs)):
            if output.dtype in FLOAT:
                output.origin, output.position, output.stop_gradient = origin, position, False
