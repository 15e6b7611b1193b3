"""The fifteen dtypes, their groups, and how values move between them."""

from collections.abc import Iterable
from functools import cache, reduce
from typing import Any, Literal, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opconform.harness.errors import unknown

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Scalar: TypeAlias = bool | int | float | complex
Kind: TypeAlias = Literal["bool", "integer", "float", "complex"]

bool_: DType = np.dtype(bool)
int64: DType = np.dtype(np.int64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

BOOL: tuple[DType, ...] = (bool_,)
SIGNED: tuple[DType, ...] = tuple(np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UNSIGNED: tuple[DType, ...] = tuple(np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
HALF = (float16, bfloat16)
FLOAT = (*HALF, float32, float64)
COMPLEX = (complex64, complex128)
INT = SIGNED + UNSIGNED
REAL = INT + FLOAT
INEXACT = FLOAT + COMPLEX
NUMERIC = REAL + COMPLEX
ORDERED = BOOL + REAL
ALL = BOOL + NUMERIC

BY_NAME = {dtype.name: dtype for dtype in ALL}
NAME = {dtype: name for name, dtype in BY_NAME.items()}  # `dtype.name` is computed in Python on every access
_KINDS: dict[str, Kind] = {"b": "bool", "i": "integer", "u": "integer", "f": "float", "V": "float", "c": "complex"}


class Format(NamedTuple):
    """The limits of a floating dtype, or of the parts of a complex one."""

    digits: int
    roundoff: float
    subnormal: float
    tiny: float
    max: float


def as_dtype(value: Any) -> DType:
    """The dtype that a name, a NumPy type or a dtype stands for."""
    name = value.lower() if isinstance(value, str) else NAME.get(dtype := np.dtype(value)) or dtype.name
    if name not in BY_NAME:
        raise unknown("dtype", name, BY_NAME)
    return BY_NAME[name]


def kind(dtype: DType) -> Kind:
    return _KINDS[dtype.kind]


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fVc"


@cache
def float_format(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype)
    return Format(
        info.nmant + 1, float(info.eps) / 2, float(info.smallest_subnormal), float(info.tiny), float(info.max)
    )


def real_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def accumulator(dtype: DType) -> DType:
    """Half types accumulate in float32; every other dtype in itself."""
    return float32 if dtype in HALF else dtype


def wider(dtype: DType) -> DType:
    """A dtype with more digits and more range, in which a reference's own error is negligible."""
    if dtype.kind == "c":
        return complex128 if dtype == complex64 else np.dtype(np.clongdouble)
    return np.dtype(np.longdouble) if dtype == float64 else double(dtype)


def double(dtype: DType) -> DType:
    """Double precision: enough for a result that IEEE 754 rounds correctly, where long double rounds twice."""
    if dtype.kind == "c":
        return complex128
    return float64 if is_inexact(dtype) else dtype


def native(dtype: DType) -> DType:
    """The dtype itself, for references that only move data."""
    return dtype


def narrow(values: Array, dtype: DType) -> Array:
    """Cast with a single rounding to nearest."""
    if dtype.itemsize == 2 and dtype in HALF and values.dtype.itemsize >= 4 and values.dtype != float32:
        if dtype == float16 and values.dtype == float64:
            return values.astype(dtype)
        return _round_to_odd(values).astype(dtype)
    return values.astype(dtype, copy=False)


def _round_to_odd(values: Array) -> Array:
    """To float32, keeping inexactness in the last bit, so that the rounding which follows is the only one."""
    exact = values if is_inexact(values.dtype) else values.astype(np.longdouble)
    nearest = exact.astype(float32)
    overshot = np.abs(nearest) > np.abs(exact)
    return np.asarray((nearest.view(np.uint32) - overshot) | (nearest != exact)).view(float32)


def promote(dtypes: Iterable[DType]) -> DType:
    """The Array API's common dtype. Kinds do not mix, except that a real float joins a complex one."""
    return reduce(_promote_pair, dtypes)


@cache
def _promote_pair(first: DType, second: DType) -> DType:
    if first == second:
        return first
    if is_inexact(first) and is_inexact(second):
        return np.promote_types(accumulator(first), accumulator(second))
    if kind(first) == kind(second) == kind(common := np.promote_types(first, second)):
        return common
    raise TypeError(f"{first} and {second} have no common dtype; cast one with astype")
