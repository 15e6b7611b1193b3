"""Ops that make arrays from a few numbers."""

import math
from typing import Any, Literal

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import (
    ALL,
    FLOAT,
    NUMERIC,
    REAL,
    Array,
    DType,
    Scalar,
    bool_,
    complex64,
    float32,
    int64,
    is_inexact,
    narrow,
    native,
    wider,
)
from opconform.harness.op import op
from opconform.harness.shapes import Spec
from opconform.reference_kernels.moves import Ints, counts, element, require_rank

_DEFAULT_DTYPES = {bool: bool_, int: int64, float: float32, complex: complex64}


def _full_spec(shape: Ints, fill_value: Scalar = 0.0, *, dtype: DType | None) -> Spec:
    dtype = dtype or _DEFAULT_DTYPES[type(fill_value)]
    return Spec(counts(shape, "shape"), element(fill_value, dtype, "fill_value").dtype)


def _like_spec(x: Spec, fill_value: Scalar = 0, *, dtype: DType | None) -> Spec:
    return _full_spec(x.shape, fill_value, dtype=dtype or x.dtype)


_constant_op = op(ALL, infer=_full_spec)
_like_op = op(ALL, infer=_like_spec, computes_in=native)


@_constant_op
def full(shape: Ints, fill_value: Scalar, *, dtype: DType | None = None) -> Any:
    """With no dtype, it follows the value: bool, int64, float32 or complex64."""
    return np.full(shape, element(fill_value, dtype or _DEFAULT_DTYPES[type(fill_value)], "fill_value"))


@_constant_op
def zeros(shape: Ints, *, dtype: DType | None = None) -> Any:
    return full(shape, 0.0, dtype=dtype)


@_constant_op
def ones(shape: Ints, *, dtype: DType | None = None) -> Any:
    return full(shape, 1.0, dtype=dtype)


@_like_op
def full_like(x: Array, fill_value: Scalar, *, dtype: DType | None = None) -> Any:
    return full(x.shape, fill_value, dtype=dtype or x.dtype)


@_like_op
def zeros_like(x: Array, *, dtype: DType | None = None) -> Any:
    return full_like(x, 0, dtype=dtype)


@_like_op
def ones_like(x: Array, *, dtype: DType | None = None) -> Any:
    return full_like(x, 1, dtype=dtype)


def _eye_spec(n_rows: int, n_cols: int | None, *, k: int, dtype: DType | None) -> Spec:
    return Spec(counts(n_rows, "n_rows") + counts(n_rows if n_cols is None else n_cols, "n_cols"), dtype or float32)


@op(ALL, infer=_eye_spec)
def eye(n_rows: int, n_cols: int | None = None, *, k: int = 0, dtype: DType | None = None) -> Any:
    return np.eye(n_rows, n_cols, k, dtype or float32)


def _require_finite(**values: float) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            raise ValueError(f"{name}={value} must be finite")


def _interval(start: Any, stop: Any) -> tuple[Any, Any]:
    return (0, start) if stop is None else (start, stop)


def _arange_spec(start: float, stop: float | None, step: float, *, dtype: DType | None) -> Spec:
    first, end = _interval(start, stop)
    _require_finite(start=first, stop=end, step=step)
    if not step:
        raise ValueError("step=0 never reaches stop")
    integers = all(isinstance(each, int) for each in (first, end, step))
    length = max(-((first - end) // step) if integers else math.ceil((end - first) / step), 0)
    dtype = dtype or (int64 if integers else float32)
    if length and dtype in REAL and not is_inexact(dtype):
        if step % 1:
            raise ValueError(f"step={step} must be a whole number for {dtype}")
        element(first, dtype, "start")
        element(int(first) + (length - 1) * int(step), dtype, "the last element")
    return Spec((length,), dtype)


def _arange_rule(trial: Trial, start: float, stop: float | None, step: float, *, dtype: DType | None) -> Allowed:
    """`start + i * step`, where the step may be taken as the gap between the first two rounded elements."""
    want, first = trial.want, _interval(start, stop)[0]
    if not is_inexact(want.dtype):
        return Allowed()
    index, leading = np.arange(want.size), narrow(want[:2], trial.dtype).astype(want.dtype)
    drift = np.abs(np.diff(leading) - step).sum()
    return Allowed(slack=index * drift + 4 * trial.roundoff * (abs(first) + index * abs(step)), any_zero_sign=True)


@op(REAL, _arange_rule, infer=_arange_spec)
def arange(
    start: int | float, stop: int | float | None = None, step: int | float = 1, *, dtype: DType | None = None
) -> Any:
    """With no dtype, int64 if the three are ints and float32 otherwise."""
    spec, first = _arange_spec(start, stop, step, dtype=dtype), _interval(start, stop)[0]
    if is_inexact(spec.dtype):
        return first + np.arange(spec.size, dtype=wider(spec.dtype)) * step
    # Every element fits, so arithmetic modulo 2^64 is exact.
    return (int(first) % 2**64 + np.arange(spec.size, dtype=np.uint64) * (int(step) % 2**64)).astype(spec.dtype)


def _linspace_spec(start: float, stop: float, num: int, *, dtype: DType | None, endpoint: bool) -> Spec:
    _require_finite(start=start, stop=stop)
    return Spec(counts(num, "num"), dtype or float32)


def _linspace_rule(trial: Trial, start: float, stop: float, num: int, *, dtype: Any, endpoint: bool) -> Allowed:
    """A step from either end, or a weighted mean of the ends. The ends themselves are only rounded."""
    roundings = 5 + 2 * trial.budget("divide")
    reach = roundings * trial.roundoff * abs(start) + roundings * trial.roundoff * abs(stop)
    index = np.arange(num)
    return Allowed(
        slack=np.where((index == 0) | (index == num - endpoint), 0, reach + num * trial.underflow), any_zero_sign=True
    )


@op(FLOAT, _linspace_rule, infer=_linspace_spec)
def linspace(start: float, stop: float, num: int, *, dtype: DType | None = None, endpoint: bool = True) -> Any:
    share = np.arange(num, dtype=wider(dtype or float32)) / max(num - endpoint, 1)
    return (1 - share) * start + share * stop


def _meshgrid_specs(arrays: list[Spec], *, indexing: str) -> list[Spec]:
    for x in arrays:
        require_rank("each of arrays", x.shape, 1, 1)
    lengths = [x.size for x in arrays]
    if indexing == "xy":
        lengths[:2] = lengths[:2][::-1]
    return [Spec(tuple(lengths), arrays[0].dtype)] * len(arrays)


@op(NUMERIC, infer=_meshgrid_specs, computes_in=native, may_alias=True)
def meshgrid(arrays: list[Array], *, indexing: Literal["xy", "ij"] = "xy") -> Any:
    return np.meshgrid(*arrays, indexing=indexing, copy=False)
