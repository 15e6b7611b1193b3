"""Eager tensors."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from opconform.harness.dlpack import export_capsule, import_array
from opconform.harness.dtypes import FLOAT, Array, DType, Shape, as_dtype, complex64, float32, narrow
from opconform.harness.frontend.value import Value, state, unique_name
from opconform.harness.place import Place, default_places, get_place


@dataclass(frozen=True, eq=False, slots=True)
class Meta:
    """All that decides how an op runs. Equal ones are shared, so that a plan is found by identity."""

    place: Place
    shape: Shape
    dtype: DType
    tracked: bool


meta_of = lru_cache(maxsize=4096)(Meta)


class Tensor(Value):
    """Made by `to_tensor` and by ops. It has no `__init__`, which would cost as much as a small kernel."""

    __slots__ = ("data", "meta")

    data: Any
    meta: Meta
    grad: "Tensor | None" = None

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.meta.shape

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.meta.dtype

    @property
    def place(self) -> Place:
        return self.meta.place

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return unique_name("tensor")

    @property
    def stop_gradient(self) -> bool:
        return not self.meta.tracked

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if not stop and self.dtype not in FLOAT:
            raise TypeError(f"stop_gradient=False needs a real floating tensor, and this one is {self.dtype}")
        self.meta = meta_of(self.place, self.shape, self.dtype, not stop)

    def detach(self) -> "Tensor":
        return tensor_of(self.data, meta_of(self.place, self.shape, self.dtype, False))

    def backward(self, gradient: "Tensor | None" = None) -> None:
        """Add to the `grad` of each tensor that this one was computed from and that has `stop_gradient=False`."""
        from opconform.harness.frontend.autograd import backward  # which builds on tensors

        backward([self], [gradient])

    def clear_grad(self) -> None:
        self.grad = None

    def numpy(self) -> Array:
        """The values on the host. On a host place they share the tensor's memory."""
        self.place.synchronize()
        return self.place.to_host(self.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return export_capsule(self.data, **options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()

    def item(self) -> Any:
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={self.dtype}, place={self.place.name!r})"


def tensor_of(data: Any, meta: Meta) -> Tensor:
    tensor = Tensor()
    tensor.data, tensor.meta = data, meta
    return tensor


def set_device(place: str | Place) -> Place:
    """Choose where new tensors go."""
    state.place = opened = get_place(place)
    return opened


def get_device() -> Place:
    return state.place or set_device(default_places()[0])


def wrap(array: Array, place: Place) -> Tensor:
    return tensor_of(place.to_device(array), meta_of(place, array.shape, array.dtype, False))


def to_tensor(
    array: Any, dtype: Any = None, place: str | Place | None = None, *, stop_gradient: bool = True, copy: bool = True
) -> Tensor:
    """Python floats become float32. With `copy=False`, a host place keeps the array's memory and strides."""
    if isinstance(array, Tensor):
        array, place = array.numpy(), place or array.place
    values = np.array(array, copy=copy or None)
    if dtype is None and not hasattr(array, "dtype"):
        dtype = {"f": float32, "c": complex64}.get(values.dtype.kind)
    elif isinstance(array, int | list | tuple) and as_dtype(dtype).kind in "iu":
        values = np.array(array, as_dtype(dtype))  # exactly, where NumPy would guess float64
    values = narrow(values, as_dtype(values.dtype if dtype is None else dtype))
    tensor = wrap(values, get_place(place) if place else get_device())
    tensor.stop_gradient = stop_gradient
    return tensor


def from_dlpack(source: Any, place: str | Place | None = None) -> Tensor:
    """Host memory is shared with a host place; anything else is copied."""
    return to_tensor(import_array(source), place=place, copy=False)
