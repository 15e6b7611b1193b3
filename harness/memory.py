"""How arrays lie in memory: strided views of the same values."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opconform.harness.call import Call
from opconform.harness.dtypes import Array, DType, Shape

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


def laid_out(call: Call, views: Mapping[str, str]) -> Call:
    """With a copy of each array, in the view that its name has."""
    return call.map(lambda name, array: lay_out(array, views.get(name, "dense")))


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
