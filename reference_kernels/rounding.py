"""Rounding to integers, and casts."""

from typing import Any

import numpy as np

from opconform.harness.dtypes import ALL, REAL, Array, DType, is_inexact, kind
from opconform.harness.op import op
from opconform.harness.shapes import Elementwise, Spec, elementwise
from opconform.reference_kernels.elementwise_rules import FLAT, IDENTITY

_rounding_op = op(REAL, infer=elementwise, gradient=FLAT, may_alias=True)


@_rounding_op
def ceil(x: Array) -> Any:
    return np.ceil(x) if is_inexact(x.dtype) else x


@_rounding_op
def floor(x: Array) -> Any:
    return np.floor(x) if is_inexact(x.dtype) else x


@_rounding_op
def round(x: Array) -> Any:
    """Halves go to the even neighbour."""
    return np.rint(x) if is_inexact(x.dtype) else x


@_rounding_op
def trunc(x: Array) -> Any:
    return np.trunc(x) if is_inexact(x.dtype) else x


class _Cast(Elementwise):
    def __call__(self, *operands: Any, **attrs: Any) -> Spec:
        x, dtype = operands
        if kind(x.dtype) == "complex" and kind(dtype) in ("integer", "float"):
            raise TypeError(f"dtype={dtype} would drop the imaginary part of x; take real(x) first")
        return Spec(x.shape, dtype)


def _does_not_fit(x: Array, dtype: DType) -> Any:
    if not is_inexact(x.dtype) or kind(dtype) != "integer":
        return False
    whole = np.trunc(x.astype(np.float64))
    return ~((whole >= np.iinfo(dtype).min) & (whole < float(np.iinfo(dtype).max + 1)))


@op(ALL, infer=_Cast(), unspecified=_does_not_fit, gradient=IDENTITY)
def astype(x: Array, dtype: DType) -> Any:
    """Floats round to nearest, and are truncated on the way to an integer. Integers wrap."""
    if not is_inexact(dtype):
        return x.astype(dtype)
    held = x if is_inexact(x.dtype) else x.astype(np.longdouble if x.itemsize == 8 else np.float64)
    return held.astype(np.result_type(held, 1j)) if kind(dtype) == "complex" else held
