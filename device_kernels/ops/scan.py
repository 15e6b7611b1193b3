"""Running totals and differences along one axis."""

from functools import lru_cache
from itertools import accumulate, pairwise
from operator import sub
from typing import Any

from opconform.device_kernels.engine import Buffer, Engine, Monoid
from opconform.device_kernels.formulas.arithmetic import identity
from opconform.device_kernels.formulas.trace import Value, where
from opconform.device_kernels.ops import gradient, kernel
from opconform.device_kernels.ops.manipulation import concat, converted, copy
from opconform.device_kernels.ops.reduction import TOTAL_DTYPES
from opconform.device_kernels.plan import MAX_PLANS
from opconform.device_kernels.rows import PRODUCT, SUM
from opconform.harness.dtypes import HALF, DType, accumulator, float64


@lru_cache(MAX_PLANS)
def _index(axis: int, start: int | None, stop: int | None, step: int = 1) -> tuple[Any, ...]:
    own, others = slice(start, stop, step), (slice(None),) * (~axis if axis < 0 else axis)
    return (..., own, *others) if axis < 0 else (*others, own)


def _part(x: Buffer, axis: int, start: int | None, stop: int | None = None, step: int = 1) -> Buffer:
    return x[_index(axis, start, stop, step)]


def _flipped(x: Buffer, axis: int) -> Buffer:
    return _part(x, axis, None, None, -1)


def _longer(engine: Engine, x: Buffer, axis: int, extra: int, dtype: DType) -> Buffer:
    """An empty array. It is transposed if `x` is, so that both are read in order."""
    shape = x.shape
    if extra:
        shape = tuple(size + extra * (each == axis % x.ndim) for each, size in enumerate(shape))
    return engine.empty(shape[::-1], dtype).T if x.flags.f_contiguous else engine.empty(shape, dtype)


def _scanned(engine: Engine, monoid: Monoid, x: Buffer, axis: int, dtype: DType, include_initial: bool) -> Buffer:
    out = rest = _longer(engine, x, axis, include_initial, dtype)
    if include_initial:
        engine.map(identity, dtype, *monoid.identity(dtype), out=_part(out, axis, 0, 1))
        rest = _part(out, axis, 1)
    engine.scan(monoid, rest, x, axis=axis)
    return out


def _register(name: str, monoid: Monoid) -> None:
    @kernel(name)
    def forward(engine: Engine, x: Buffer, *, axis: int | None, dtype: DType | None, include_initial: bool) -> Buffer:
        if dtype is None:
            dtype = TOTAL_DTYPES[x.dtype]
        elif dtype in HALF:
            x = converted(engine, x, dtype)
        return _scanned(engine, monoid, x, axis or 0, dtype, include_initial)


_register("cumulative_sum", SUM)
_register("cumulative_prod", PRODUCT)


@gradient("cumulative_sum")
def cumulative_sum_gradient(
    engine: Engine, g: Buffer, x: Buffer, *, axis: int | None, dtype: DType | None, include_initial: bool
) -> Buffer:
    axis, out = axis or 0, engine.empty(x.shape, x.dtype)
    engine.scan(SUM, _flipped(out, axis), _flipped(_part(g, axis, int(include_initial)), axis), axis=axis)
    return out


def _composed(offset: Value, factor: Value, next_offset: Value, next_factor: Value) -> tuple[Value, Value]:
    """Of two maps s -> offset + factor s. A zero offset stays zero beside a factor that has overflowed."""
    return next_offset + _times(offset, next_factor), factor * next_factor


def _times(x: Value, y: Value) -> Value:
    return where((x == 0) & (y == y), 0, x * y)


_RECURRENCE = Monoid(_composed, lambda *dtypes: (0, 1))


@gradient("cumulative_prod")
def cumulative_prod_gradient(
    engine: Engine, g: Buffer, x: Buffer, *, axis: int | None, dtype: DType | None, include_initial: bool
) -> Buffer:
    """The product of the earlier factors times s[i] = g[i] + x[i+1] s[i+1], which divides by nothing."""
    axis, x_wide = axis or 0, converted(engine, x, float64)
    earlier = _part(_scanned(engine, PRODUCT, x_wide, axis, float64, True), axis, 0, -1)
    following = _flipped(concat(engine, [_part(x_wide, axis, 1), _part(earlier, axis, 0, 1)], axis=axis), axis)
    cotangent = _flipped(converted(engine, _part(g, axis, int(include_initial)), float64), axis)
    engine.scan(_RECURRENCE, later := engine.empty(x.shape, float64), cotangent, following, axis=axis)
    return engine.map(_times, x.dtype, earlier, _flipped(later, axis))


def _differences(engine: Engine, x: Buffer, axis: int, n: int, *, backward: bool = False) -> Buffer:
    dtype = x.dtype
    for left in reversed(range(min(n, x.shape[axis]))):
        pair = _part(x, axis, 1), _part(x, axis, 0, -1)
        x = engine.mapper(sub, accumulator(dtype) if left else dtype)(*(pair[::-1] if backward else pair))
    return x


@kernel("diff")
def diff(engine: Engine, x: Buffer, *, axis: int, n: int, prepend: Buffer | None, append: Buffer | None) -> Buffer:
    if prepend is not None or append is not None:
        x = concat(engine, [part for part in (prepend, x, append) if part is not None], axis=axis)
    if n == 1:
        return engine.mapper(sub)(x[_index(axis, 1, None)], x[_index(axis, 0, -1)])
    return _differences(engine, x, axis, n) if n and x.size else copy(engine, _part(x, axis, n))


@gradient("diff")
def diff_gradient(
    engine: Engine, g: Buffer, x: Buffer, *, axis: int, n: int, prepend: Buffer | None, append: Buffer | None
) -> Any:
    lengths = [0 if part is None else part.shape[axis] for part in (prepend, x, append)]
    n = min(n, sum(lengths))
    padded = _longer(engine, g, axis, 2 * n, g.dtype)
    engine.map(identity, g.dtype, 0, out=padded)
    engine.map(identity, g.dtype, g, out=_part(padded, axis, n, n + g.shape[axis]))
    joined = _differences(engine, padded, axis, n, backward=True)
    before, own, after = (_part(joined, axis, *ends) for ends in pairwise(accumulate(lengths, initial=0)))
    found = [copy(engine, part) for part, given in ((own, x), (before, prepend), (after, append)) if given is not None]
    return tuple(found) if len(found) > 1 else found[0]
