"""How arrays lie in memory: strided views of the same values, and outputs with guard bands."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opconform.harness.dtypes import Array, DType, Shape
from opconform.harness.errors import Nonconforming

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

GUARD_BYTES = 256
POISONS = (0xFF, 0xA5)  # the first is a NaN in every floating dtype


def poisoned(shape: Shape, dtype: DType, poison: int = POISONS[0]) -> Array:
    buffer = np.empty(shape, dtype)
    buffer.reshape(-1).view(np.uint8).fill(poison)
    return buffer


def _inside(values: Array, shape: Shape, index: Any) -> Array:
    view = poisoned(shape, values.dtype)[index]
    view[...] = values
    return view  # type: ignore[no-any-return]


def _permuted(values: Array, order: list[int]) -> Array:
    return values.transpose(order).copy().transpose(np.argsort(order))


# Each gives a fresh array with the same values. "broadcast" needs values that are constant along the first axis.
VIEWS: dict[str, Callable[[Array], Array]] = {
    "dense": lambda x: x.copy(),
    "transposed": lambda x: x.copy(order="F"),
    "channels_last": lambda x: _permuted(x, [0, *range(2, x.ndim), 1]) if x.ndim > 2 else x.copy(order="F"),
    "stepped": lambda x: _inside(x, (*x.shape[:-1], 2 * x.shape[-1]), np.s_[..., ::2]),
    "sliced": lambda x: _inside(x, tuple(n + 2 for n in x.shape), (slice(1, -1),) * x.ndim),
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "offset": lambda x: _inside(x.reshape(-1), (x.size + 2,), np.s_[1:-1]).reshape(x.shape),
    "broadcast": lambda x: np.broadcast_to(x[:1].copy(), x.shape),
}
SAME = "same"  # in place of a view: the very array that the operand before it is, as in x - x


def lay_out(values: Array, view: str) -> Array:
    return VIEWS[view if values.ndim and view != SAME else "dense"](values)


class Layout(NamedTuple):
    """A view, as a dense buffer and a way through it. The offset and strides count elements."""

    buffer: Array
    offset: int
    shape: Shape
    strides: tuple[int, ...]


def split_view(view: Array) -> Layout:
    """Take a view apart, so that a device can copy the buffer and rebuild the same strides and alignment over it."""
    owner = view
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    offset = view.ctypes.data - owner.ctypes.data
    whole = owner.flags.c_contiguous or owner.flags.f_contiguous
    if not (whole and view.size) or any(step % view.itemsize for step in (offset, owner.nbytes, *view.strides)):
        owner, offset = (view := view.copy()), 0
    buffer = owner.ravel("K").view(view.dtype)
    return Layout(buffer, offset // view.itemsize, view.shape, tuple(step // view.itemsize for step in view.strides))


def writes_out(kernel: Kernel) -> Kernel:
    """Mark a kernel that writes into `out=` (an array, or a tuple of them): it gets poison and guard bands."""
    kernel.writes_out = True  # type: ignore[attr-defined]
    return kernel


def run_guarded(run: Callable[[Any], Any], specs: Any, place: Any) -> Any:
    """Have `run(out)` fill outputs of these specs on the place. Raises if it overruns one or leaves a gap."""
    several = isinstance(specs, tuple)
    suspects: list[Any] = []
    results = []
    for poison in POISONS:
        buffers, outputs = [], []
        for spec in specs if several else (specs,):
            guard = GUARD_BYTES // spec.dtype.itemsize
            buffers.append(place.to_device(poisoned((spec.size + 2 * guard,), spec.dtype, poison)))
            outputs.append(buffers[-1][guard:-guard].reshape(spec.shape))
        results.append(tuple(outputs) if several else outputs[0])
        run(results[-1])
        place.synchronize()
        names = [f"out{index}" if several else "out" for index in range(len(buffers))]
        found = [_untouched(place.to_host(buffer), poison, name) for buffer, name in zip(buffers, names, strict=True)]
        # A right result can look like one poison, but not like both.
        suspects = [now & before for now, before in zip(found, suspects, strict=True)] if suspects else found
        if not any(mask.any() for mask in suspects):
            return results[0]  # a kernel that adds to its output leaves the first poison there, as a NaN
    name, mask = next((name, mask) for name, mask in zip(names, suspects, strict=True) if mask.any())
    raise Nonconforming(
        "memory", f"{mask.sum()} of {mask.size} elements were not written; the first is {name}[{mask.argmax()}]"
    )


def _untouched(buffer: Array, poison: int, name: str) -> Array:
    guard = GUARD_BYTES // buffer.itemsize
    words = buffer.view(f"u{min(buffer.itemsize, 8)}").reshape(buffer.size, -1)
    intact = (words == poisoned((), words.dtype, poison)).all(axis=1)
    if not (intact[:guard].all() and intact[-guard:].all()):
        intact[guard:-guard] = True
        size = buffer.size - 2 * guard
        raise Nonconforming("memory", f"wrote out of bounds: {name}[{intact.argmin() - guard}] of {size} elements")
    return intact[guard:-guard]  # type: ignore[no-any-return]
