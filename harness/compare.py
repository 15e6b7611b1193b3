"""The one comparison that every result goes through. It works in blocks, so it needs constant extra memory."""

import ctypes
import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from opconform.harness.bounds import CORRECTLY_ROUNDED, Allowed
from opconform.harness.dtypes import Array, DType, Shape, float64, float_format, int64, is_inexact, narrow

BLOCK = 16384
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
_TOP = np.array(2.0**1023)
_EXPONENT = np.array(0x7FF << 52, int64)


@dataclass(slots=True)
class Comparison:
    wrong: int = 0
    first: int = -1  # the flat index of the first wrong element of the worst kind
    kind: str = ""
    max_ulp: float = 0.0  # 0 when every element is correctly rounded
    bound_share: float = 0.0  # the largest error, as a share of what was allowed there


SEVERITY = ("", "signed-zero", "accuracy", "special-value", "wrong-value")


def identical(first: Array, second: Array) -> bool:
    """Whether two arrays of one shape and dtype hold the same bits."""
    if first.size <= BLOCK or first.ndim == 0:
        return first.tobytes() == second.tobytes()
    if first.flags.c_contiguous and second.flags.c_contiguous:
        return first.nbytes == second.nbytes and not _memcmp(first.ctypes.data, second.ctypes.data, first.nbytes)
    if first.itemsize > 8:
        return identical(first.real, second.real) and identical(first.imag, second.imag)
    bits = f"u{first.itemsize}"
    return not np.count_nonzero(first.view(bits) != second.view(bits))


def same_values(first: Array, second: Array) -> bool:
    """Identical, but for the bits of NaNs."""
    return first.dtype == second.dtype and (identical(first, second) or not compare(first, second, Allowed()).wrong)


@cache
def _limits(dtype: DType) -> tuple[Array, Array]:
    limits = float_format(dtype)
    return np.array(limits.tiny), np.array(2 * limits.roundoff)


def ulp(values: Array, dtype: DType) -> Array:
    """The spacing of `dtype` at each value, in float64. It goes on growing past the dtype's largest value."""
    tiny, epsilon = _limits(dtype)
    binade = (values.astype(float64, copy=False).view(int64) & _EXPONENT).view(float64)
    return np.minimum(np.maximum(binade, tiny), _TOP) * epsilon  # type: ignore[no-any-return]


@np.errstate(all="ignore")
def compare(got: Array, want: Array, allowed: Allowed, flushes: bool = False) -> Comparison:
    """Judge each element of `got` against the wide `want` of the same shape."""
    result = Comparison()
    if got.ndim == 1 and got.size <= BLOCK:
        _judge(got, want, allowed, flushes, result, 0)
        return result
    shape, got, want = got.shape, got.reshape(-1), want.reshape(-1)
    flat = _each_array(allowed, lambda array: _flatten(array, shape))
    for start in range(0, got.size, BLOCK):
        block = slice(start, start + BLOCK)
        _judge(got[block], want[block], _select(flat, block), flushes, result, start)
    return result


def _flatten(array: Array, shape: Shape) -> Array:
    return (array if array.shape == shape else np.broadcast_to(array, shape)).reshape(-1)


def allowed_at(allowed: Allowed, shape: Shape, index: tuple[int, ...]) -> Allowed:
    """What is allowed for one element of an output."""
    return _each_array(allowed, lambda array: np.broadcast_to(array, shape)[index])


def _select(allowed: Allowed, index: Any) -> Allowed:
    return _each_array(allowed, lambda array: array[index] if array.size > 1 else array)


def _each_array(allowed: Allowed, change: Any) -> Allowed:
    def visit(value: Any) -> Any:
        return change(value) if type(value) is np.ndarray and value.ndim else value

    within = allowed.within and (visit(allowed.within[0]), visit(allowed.within[1]))
    also = [visit(other) for other in allowed.also]
    return Allowed(
        visit(allowed.slack), visit(allowed.ulps), also, visit(allowed.free), visit(allowed.any_zero_sign), within
    )


def _judge(got: Array, want: Array, allowed: Allowed, flushes: bool, result: Comparison, start: int) -> None:
    if _is_plainly_within_budget(got, want, allowed, result):
        return None
    if not is_inexact(got.dtype):
        wrong = got != want
        for other in allowed.also:
            wrong &= got != other
        indices = np.flatnonzero(wrong if allowed.free is None else wrong & np.logical_not(allowed.free))
        return _record(result, start + indices, np.full(indices.size, len(SEVERITY) - 1))
    if got.dtype.kind != "c":
        indices, severity = _judge_floats(got, want, allowed, flushes, result)
    else:
        worst = np.zeros(got.size, int)
        for part in (np.real, np.imag):
            of_part = replace(allowed, also=[part(other) for other in allowed.also])
            indices, severity = _judge_floats(part(got), part(want), of_part, flushes, result, np.abs(want))
            worst[indices] = np.maximum(worst[indices], severity)
        indices = np.flatnonzero(worst)
        severity = worst[indices]
    if indices.size:
        _record(result, start + indices, severity)


def _is_plainly_within_budget(got: Array, want: Array, allowed: Allowed, result: Comparison) -> bool:
    """The usual case in the fewest passes. A zero or a special value looks like an error as large as itself."""
    budget = allowed.ulps
    if want.dtype.char != "d" or got.dtype.char not in "feE" or type(budget) is np.ndarray or not got.size:
        return False
    if allowed.slack is not None or allowed.within is not None or allowed.free is not None:
        return False
    error = got.astype(float64)
    error -= want
    bits = np.abs(error, error).view(int64)
    bits -= want.view(int64) & _EXPONENT  # which divides by the binade, and keeps the order
    exponent, fraction = divmod(bits.item(index := bits.argmax()), 2**52)
    if exponent >= 0:
        return False
    limits = float_format(got.dtype)
    worst = math.ldexp(2**52 + fraction, exponent + limits.digits - 53)
    if not worst < budget or abs(want.item(index)) < limits.tiny:  # a subnormal's error was overrated
        return False
    if worst > CORRECTLY_ROUNDED:
        result.max_ulp, result.bound_share = max(result.max_ulp, worst), max(result.bound_share, worst / budget)
    return True


def _record(result: Comparison, indices: Array, severity: Array) -> None:
    result.wrong += indices.size
    if indices.size and severity.max() > SEVERITY.index(result.kind):
        result.first, result.kind = int(indices[severity.argmax()]), SEVERITY[severity.max()]


_NONE = np.zeros(0, int)


def _judge_floats(
    got: Array, want: Array, allowed: Allowed, flushes: bool, result: Comparison, modulus: Array | None = None
) -> tuple[Array, Array]:
    """The wrong elements and how wrong each is. A cheap screen clears most; `_conforms` decides the rest."""
    if not got.size:
        return _NONE, _NONE
    dtype = got.dtype
    want = want if want.dtype.char in "dg" else want.astype(float64)
    wide = got.astype(want.dtype)
    spacing = ulp(want if modulus is None else modulus, dtype)
    error = (np.abs(wide - want) / spacing).astype(float64, copy=False)
    limit = allowed.ulps if modulus is None else allowed.ulps - CORRECTLY_ROUNDED
    if allowed.slack is not None:
        limit = limit + np.fmax(allowed.slack / spacing, 0).astype(float64, copy=False)
    clear = error < limit
    if allowed.any_zero_sign is not True and np.count_nonzero(wide) < wide.size:
        clear &= (wide != 0) | (np.signbit(wide) == np.signbit(want))
    if allowed.within is not None:
        clear &= (wide >= allowed.within[0]) & (wide <= allowed.within[1])
    indices = severity = _NONE
    if np.count_nonzero(clear) < clear.size:
        suspects = np.flatnonzero(~clear)
        values, rounded = wide[suspects], narrow(want[suspects], dtype).astype(want.dtype)
        agree = ((values == rounded) & (np.signbit(values) == np.signbit(rounded))) | (
            np.isnan(values) & np.isnan(rounded)
        )
        doubtful = suspects[~agree]
        if doubtful.size:
            indices = doubtful[~_conforms(got[doubtful], want[doubtful], _select(allowed, doubtful), flushes)]
            severity = _severity(wide[indices], want[indices], error[indices], dtype)
            for other in _select(allowed, indices).also:  # the wrong sign on a zero that is another right answer
                severity = np.where((wide[indices] == 0) & (other == 0), 1, severity)
        # Another right answer or a special value has no error to measure.
        measured = np.where(np.isfinite(error[indices]), error[indices], 0)
        error[suspects] = 0
        error[indices] = measured
    if allowed.free is not None:
        error = np.where(allowed.free, 0, error)
    worst = float(error[error.argmax()])
    if worst > CORRECTLY_ROUNDED:
        result.max_ulp = max(result.max_ulp, worst)
        if type(limit) is np.ndarray:
            share = float(
                np.max(error / np.maximum(limit, CORRECTLY_ROUNDED), where=error > CORRECTLY_ROUNDED, initial=0)
            )
        else:
            share = worst / max(limit, CORRECTLY_ROUNDED)
        result.bound_share = max(result.bound_share, min(share, 1e300))
    return indices, severity


def margin(want: Array, allowed: Allowed, dtype: DType) -> Array:
    """How far from `want` a result may be before its last rounding."""
    spread = (allowed.ulps - CORRECTLY_ROUNDED) * ulp(want, dtype).astype(want.dtype)
    return spread if allowed.slack is None else spread + np.fmax(allowed.slack, 0)  # type: ignore[no-any-return]


def _conforms(got: Array, want: Array, allowed: Allowed, flushes: bool) -> Array:
    dtype, wide = got.dtype, got.astype(want.dtype)

    def rounded(values: Any) -> Array:
        return narrow(np.asarray(values, want.dtype), dtype).astype(want.dtype)

    conforms = np.zeros(got.shape, bool)
    for answer in (want, *(np.broadcast_to(other, want.shape).astype(want.dtype) for other in allowed.also)):
        spread = np.where(np.isfinite(answer), margin(answer, allowed, dtype), 0)
        low, high = rounded(answer - spread), rounded(answer + spread)
        near = (low <= wide) & (wide <= high)
        if flushes:
            tiny = float_format(dtype).tiny
            least = np.abs(answer) - spread  # a reference that is no wider may have been rounded up to `tiny`
            near |= (wide == 0) & (least <= tiny if want.dtype == dtype else least < tiny)
            near |= (answer == 0) & (np.abs(wide) < tiny)
        signed = (wide != 0) | (np.signbit(wide) == np.signbit(answer)) | allowed.any_zero_sign
        signed |= (answer if flushes else rounded(answer)) != 0  # a zero in place of a number is judged by its distance
        conforms |= (near & signed) | (np.isnan(wide) & np.isnan(answer)) | np.isinf(spread)
    if allowed.within is not None:
        outside = (wide < rounded(allowed.within[0])) | (wide > rounded(allowed.within[1]))
        conforms &= ~outside | (flushes & (wide == 0))
    return conforms if allowed.free is None else conforms | allowed.free


def _severity(got: Array, want: Array, error: Array, dtype: DType) -> Array:
    """Indices into SEVERITY. An error that leaves a third of the digits is one of accuracy."""
    limits = float_format(dtype)
    special = ~(np.abs(got) <= limits.max) | ~(np.abs(want) <= limits.max)
    return np.select(
        [(got == 0) & (error <= CORRECTLY_ROUNDED), special, error < 2 ** (limits.digits * 2 / 3)], [1, 3, 2], 4
    )
