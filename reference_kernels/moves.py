"""What the ops that move, pick or create elements share."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import ALL, Array, DType, Scalar, Shape, is_inexact, narrow, native, wider
from opconform.harness.op import Function, op
from opconform.reference_kernels.linear_rules import adjoint

Ints: TypeAlias = int | tuple[int, ...]


def move(infer: Callable[..., Any], **fields: Any) -> Callable[[Function], Function]:
    """Declare an op that is exact in every dtype, and whose gradient moves the cotangent back."""

    def declare(reference: Function) -> Function:
        defaults: dict[str, Any] = {"dtypes": ALL, "gradient": adjoint(reference), "computes_in": native}
        return op(infer=infer, **(defaults | fields))(reference)

    return declare


def exact_indices(trial: Trial, *args: Any, **kwargs: Any) -> Allowed:
    return Allowed(dtypes=[np.dtype(np.int32)] * ("int32_indices" in trial.traits))


def ints(value: Ints) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,)


def counts(value: Any, name: str, least: int = 0) -> Shape:
    """An int or a tuple of ints, as a tuple, none of which is below `least`."""
    if min(ints(value), default=least) < least:
        raise ValueError(f"{name}={value} must be at least {least}")
    return ints(value)


def with_length(shape: Shape, axis: int, *lengths: int) -> Shape:
    """The shape with these lengths in place of one axis."""
    axis %= len(shape)
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def require_rank(name: str, shape: Shape, least: int, most: int | None = None) -> None:
    if len(shape) < least or (most is not None and len(shape) > most):
        wanted = least if most == least else f"at least {least}"
        raise ValueError(f"{name} has shape {list(shape)}; its rank must be {wanted}")


def element(value: Scalar, dtype: DType, name: str) -> Array:
    """A Python number as a 0-d array, rounded once. Integer and bool dtypes must hold it exactly."""
    if isinstance(value, complex) and dtype.kind != "c":
        raise TypeError(f"{name}={value} is complex, and the dtype is {dtype}")
    try:
        with np.errstate(over="ignore"):
            array = narrow(np.array(value, wider(dtype)), dtype)
        if is_inexact(dtype) or array.item() == value:
            return array
    except (OverflowError, ValueError):
        pass
    raise ValueError(f"{name}={value} does not fit in {dtype}")


def same(first: Array, second: Array) -> Array:
    """Equality, under which NaN matches NaN."""
    return np.asarray((first == second) | ((first != first) & (second != second)))


def first_of(mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))
