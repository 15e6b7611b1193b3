"""Ops that make arrays from a few numbers."""

from math import ceil, isfinite

import numpy as np

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.trace import INDEX, Value, fma, where
from opconform.device_kernels.ops import kernel
from opconform.device_kernels.ops.manipulation import Ints, as_tuple
from opconform.device_kernels.plan import Plan, planned
from opconform.device_kernels.regions import Region
from opconform.harness.dtypes import Array, DType, Scalar, bool_, complex64, float32, float64, int64, is_inexact, narrow

_DEFAULTS = {bool: bool_, int: int64, float: float32, complex: complex64}


def scalar(value: Scalar, dtype: DType) -> Array:
    """A 0-d host array of the value, rounded once."""
    if not is_inexact(dtype):
        return np.array(value, dtype)
    exact = np.array(float(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value)
    with np.errstate(over="ignore"):
        return narrow(exact, dtype)


@kernel("full")
@planned
def full(plan: Plan, shape: Ints, fill_value: Scalar, *, dtype: DType | None) -> Region:
    return plan.full(as_tuple(shape), scalar(fill_value, dtype or _DEFAULTS[type(fill_value)]))


@kernel("full_like")
@planned
def full_like(plan: Plan, x: Region, fill_value: Scalar, *, dtype: DType | None) -> Region:
    return plan.full(x.shape, scalar(fill_value, dtype or x.dtype))


@kernel("zeros")
@planned
def zeros(plan: Plan, shape: Ints, *, dtype: DType | None) -> Region:
    return plan.full(as_tuple(shape), np.zeros((), dtype or float32))


@kernel("zeros_like")
@planned
def zeros_like(plan: Plan, x: Region, *, dtype: DType | None) -> Region:
    return plan.full(x.shape, np.zeros((), dtype or x.dtype))


@kernel("ones")
@planned
def ones(plan: Plan, shape: Ints, *, dtype: DType | None) -> Region:
    return plan.full(as_tuple(shape), np.ones((), dtype or float32))


@kernel("ones_like")
@planned
def ones_like(plan: Plan, x: Region, *, dtype: DType | None) -> Region:
    return plan.full(x.shape, np.ones((), dtype or x.dtype))


@kernel("eye")
@planned
def eye(plan: Plan, n_rows: int, n_cols: int | None, *, k: int, dtype: DType | None) -> Region:
    n_cols = n_rows if n_cols is None else n_cols
    out = plan.zeros((n_rows, n_cols), dtype or float32)
    row, column = max(-k, 0), max(k, 0)
    length = max(min(n_rows - row, n_cols - column), 0)
    diagonal = out.reshape((out.size,)).narrow(0, row * n_cols + column, length, n_cols + 1)
    plan.copy([(diagonal, plan.constant(np.ones((), out.dtype)))])
    return out


@kernel("meshgrid")
@planned
def meshgrid(plan: Plan, arrays: list[Region], *, indexing: str) -> list[Region]:
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(arrays[axis].size for axis in axes)
    outs = [plan.empty(shape, x.dtype) for x in arrays]
    plan.copy((out, x.splice(1, 0, shape[axis + 1 :])) for out, x, axis in zip(outs, arrays, axes, strict=True))
    return outs


def _integer_ramp(index: Value, start: Value, step: Value) -> Value:
    return start + index * step


def _position(index: Value) -> Value:
    """AVX2 converts an unsigned 64-bit integer in vectors, and a signed one lane by lane."""
    return index.view(np.dtype(np.uint64)).astype(float64)


def _float_ramp(index: Value, start: Value, step: Value) -> Value:
    return fma(_position(index), step, start)


@kernel("arange")
def arange(engine: Engine, start: float, stop: float | None, step: float, *, dtype: DType | None) -> Buffer:
    if stop is None:
        start, stop = 0, start
    whole = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
    length = int(-((start - stop) // step)) if whole else ceil((stop - start) / step)
    out = engine.empty((max(length, 0),), dtype or (int64 if whole else float32))
    if not is_inexact(out.dtype) or (whole and 2**52 < max(abs(start), abs(stop)) < 2**63):
        return engine.map(_integer_ramp, out.dtype, INDEX, int(start), int(step), out=out)
    return engine.map(_float_ramp, out.dtype, INDEX, float(start), float(step), out=out)


def _from_nearer_end(index: Value, start: Value, stop: Value, step: Value, steps: Value) -> Value:
    position = _position(index)
    early = position <= steps / 2
    return fma(where(early, position, position - steps), step, where(early, start, stop))


@kernel("linspace")
def linspace(engine: Engine, start: float, stop: float, num: int, *, dtype: DType | None, endpoint: bool) -> Buffer:
    start, stop, steps = float(start), float(stop), num - endpoint
    step = 0.0
    if steps > 1:
        step = (stop - start) / steps if isfinite(stop - start) else stop / steps - start / steps
    out = engine.empty((num,), dtype or float32)
    return engine.map(_from_nearer_end, out.dtype, INDEX, start, stop, step, float(steps), out=out)
