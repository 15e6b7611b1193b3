"""Which kernel runs a call: the place's own, or the one that the cheapest chain of transforms reaches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from opconform.harness import registry
from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import DType, native
from opconform.harness.errors import Unsupported
from opconform.harness.keys import LAYOUTS, Chain, KernelKey, cheapest_chain, holds_every_value
from opconform.harness.op import Op, get_op
from opconform.harness.place import Kernel, Place, get_place, is_available

_kernels: dict[tuple[Op, bool], dict[KernelKey, Kernel]] = {}


def register_kernel(op: str | Op, key: KernelKey, kernel: Kernel, *, gradient: bool = False) -> None:
    """Add a kernel, which is preferred to the place's own. `key.place` may leave out the device: `cuda`."""
    op = op if isinstance(op, Op) else get_op(op)
    registered = _kernels.setdefault((op, gradient), {})
    if key in registered:
        raise ValueError(f"{op.name} already has a kernel registered for {key}")
    registered[key] = kernel
    registry.changed()


class Selection(NamedTuple):
    kernel: Kernel
    library: str
    chain: Chain  # from the inputs' key to the kernel's

    @property
    def is_native(self) -> bool:
        return len(self.chain.keys) == 1

    @property
    def falls_back(self) -> bool:
        return self.chain.keys[0].place != self.chain.keys[-1].place

    def describe(self) -> str:
        if self.is_native:
            return "native"
        return f"{'fallback' if self.falls_back else 'transformed'} to {self.chain.keys[-1]}"

    def bind(self, call: Call) -> Kernel:
        """The kernel, as one that takes and gives arrays of the inputs' key."""
        source, target = self.chain.keys[0], self.chain.keys[-1]
        if self.is_native:
            return get_place(source.place).runnable(self.kernel, call)
        op, specs, is_gradient = call.op, call.specs(), call.cotangents is not None
        # Only images have a layout: the first operand, the first output, and the cotangent.
        images = (op.data_operands[0], "out0", "g") if "layout" in op.parameters else ()

        def ends(name: str, dtype: DType) -> list[KernelKey]:
            widens = dtype == source.dtype and (name not in op.parameters or name in op.data_operands)
            layout = target.layout if name in images else source.layout
            return [
                replace(source, dtype=dtype),
                replace(target, dtype=target.dtype if widens else dtype, layout=layout),
            ]

        inward = [cheapest_chain(*ends(name, array.dtype)) for name, array in call.arrays()]
        outward = [
            cheapest_chain(*ends(f"out{i}", spec.dtype)[::-1], may_narrow=True)
            for i, spec in enumerate(as_tuple(specs))
        ]

        def kernel(*args: Any, **kwargs: Any) -> Any:
            chains, there = iter(inward), get_place(target.place)
            moved = Call.received(op, args, kwargs, is_gradient).map(lambda _, array: next(chains)(array))
            moved.arguments |= {"layout": target.layout} if images else {}
            results = as_tuple(
                moved.apply(there.runnable(self.kernel, moved.map(lambda _, array: there.to_host(array))))
            )
            outputs = tuple(chain(result) for chain, result in zip(outward, results, strict=True))
            return outputs if isinstance(specs, tuple) else outputs[0]

        return kernel


@cache
def select(
    op: Op, place: Place, dtype: DType, layout: str = LAYOUTS[0], gradient: bool = False, falls_back: bool = True
) -> Selection:
    source = KernelKey(dtype, place.name, layout)
    for name in (place.name, *(other for other in registry.fallback_places if falls_back and other != place.name)):
        options = [
            Selection(kernel, library, cheapest_chain(source, key))
            for key, kernel, library in _candidates(op, get_place(name), source, gradient, elsewhere=name != place.name)
            if holds_every_value(key.dtype, dtype) and (key.dtype == dtype or _may_widen(op))
        ]
        if options:
            return min(options, key=lambda option: option.chain.cost)
    raise Unsupported(f"{op.name}{' gradient' * gradient} has no kernel for {source}")


registry.listeners.append(select.cache_clear)


def select_for(call: Call, place: Place, falls_back: bool = True) -> Selection:
    layout = call.arguments.get("layout")
    return select(
        call.op,
        place,
        call.dtype(),
        layout if layout in LAYOUTS else LAYOUTS[0],
        call.cotangents is not None,
        falls_back,
    )


def _may_widen(op: Op) -> bool:
    """An op that depends on its dtype's spacing, or has no operand to widen, means something else in a wider one."""
    return bool(op.data_operands) and not (op.is_elementwise and op.computes_in is native)


def _candidates(
    op: Op, place: Place, source: KernelKey, gradient: bool, elsewhere: bool
) -> Iterator[tuple[KernelKey, Kernel, str]]:
    for key, kernel in _kernels.get((op, gradient), {}).items():
        key = key if "layout" in op.parameters else replace(key, layout=source.layout)
        if key.place in (place.name, place.name.partition(":")[0]):
            yield replace(key, place=place.name), kernel, key.library
        elif elsewhere and is_available(key.place):
            yield key, kernel, key.library
    own = place.gradients if gradient else place.kernels
    if op.name in own:
        widens = place.front_end and not place.supports(op, source.dtype)
        for dtype in op.dtypes if widens else (source.dtype,):
            if place.supports(op, dtype):
                yield replace(source, dtype=dtype, place=place.name), own[op.name], place.libraries.get(op.name, "")
