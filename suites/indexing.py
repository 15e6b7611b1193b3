"""Ops that pick or place elements by index or by mask."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opconform import ALL, Case, Data, Op, case, generate_tests
from opconform.harness import fills
from opconform.harness.dtypes import DType, Shape, float32
from opconform.harness.fills import Draw, Fill
from opconform.reference_kernels.moves import with_length
from opconform.suites.elementwise_cases import LONG
from opconform.suites.movement_cases import (
    EMPTIES,
    GRADIENT_OPERANDS,
    HUGE,
    LARGE,
    LENGTHS,
    RANKS,
    TILES,
    assorted,
    axes_of,
    bad_axes,
    each_of,
    refused,
    some,
    specials_at_the_ends,
    subnormals,
)


def _lengths(draw: Draw, axis: int | None) -> Any:
    """What the indices address: an axis of the first operand or, with None, as many as they have components."""
    shape = draw.earlier[0].shape
    return np.array(shape[: draw.shape[-1]], int) if axis is None else shape[axis]


def anywhere(draw: Draw, axis: int | None) -> Any:
    """With duplicates, and with the last and the first element among them."""
    lengths = _lengths(draw, axis)
    shares = draw.rng.random(draw.shape)
    if draw.size:
        shares.flat[0], shares.flat[-1] = 1, 0
    return np.minimum((shares * lengths).astype(int), lengths - 1)


def distinct(draw: Draw, axis: int | None) -> Any:
    """Stepping through the axis from its end, by a step that is prime to its length."""
    length = max(_lengths(draw, axis), 1)
    step = next(each for each in range(length * 5 // 8, 2 * length + 2) if np.gcd(each, length) == 1)
    along = axis or 0 if len(draw.shape) > 1 else 0
    starts = draw.rng.integers(length, size=with_length(draw.shape, along, 1)) if len(draw.shape) > 1 else -1
    return (starts + step * np.indices(draw.shape, sparse=True)[along]) % length


def negative(draw: Draw, axis: int | None) -> Any:
    """Half of them counted from the end, the last one always."""
    from_end = draw.rng.random(draw.shape) < 0.5
    from_end.flat[-1:] = True
    return anywhere(draw, axis) - _lengths(draw, axis) * from_end


def alike(draw: Draw, axis: int | None) -> Any:
    return np.broadcast_to(_lengths(draw, axis) - 1, draw.shape)


Pattern = Callable[[Draw, int | None], Any]


def _one_outside(name: str, index: Callable[[int], int], position: int) -> Pattern:
    def pattern(draw: Draw, axis: int | None) -> Any:
        values = anywhere(draw, axis)
        values.flat[position] = index(int(np.ravel(_lengths(draw, axis))[position]))
        return values

    pattern.__name__ = f"{name}@{position}"
    return pattern


_PAST_THE_END = _one_outside("length", lambda length: length, -1)
_OUTSIDE = [
    _PAST_THE_END,
    _one_outside("length+1", lambda length: length + 1, 0),
    _one_outside("-length-1", lambda length: -length - 1, -1),
    _one_outside("past32bits", lambda length: 2**32, 0),
]


class Lookup(NamedTuple):
    """`count` indices along one axis of an operand."""

    shape: Shape
    axis: int
    count: int  # type: ignore[assignment]
    pattern: Pattern = anywhere
    dtype: str = "int64"

    def arguments(self, name: str) -> dict[str, Any]:
        shape, axis = self.shape, self.axis

        def indices(index_shape: Shape, addressed: int | None) -> Data:
            fill = fills.named(self.pattern.__name__, lambda draw: self.pattern(draw, addressed))
            return Data(index_shape, self.dtype, fill)

        if name == "take":
            return {"x": Data(shape), "indices": indices((self.count,), axis), "axis": axis}
        if name == "gather_nd":
            return {"x": Data(shape), "indices": indices((self.count, axis % len(shape) + 1), None)}
        if name == "embedding":
            table = Data((shape[axis], (1, *with_length(shape, axis))[-1]))
            return {"weight": table, "indices": indices((*shape[3:], self.count), 0)}
        along = with_length(shape, axis, self.count)
        updates = {} if name == "take_along_axis" else {"updates": Data(along)}
        return {"x": Data(shape), "indices": indices(along, axis), **updates, "axis": axis}


def lookup_cases(op: Op, dtype: DType) -> Iterator[Case]:
    adds, wraps = op.name == "scatter_add", op.name != "embedding"

    def over(check: str, *lookup: Any, **options: Any) -> Case:
        found = Lookup(*lookup)
        if found.pattern is distinct and op.name in ("gather_nd", "embedding"):
            found = found._replace(pattern=anywhere)
        defaults = {"fill": fills.normal if adds else assorted, "unless": "no_negative_indices" * (negative in lookup)}
        return case(check, **(found.arguments(op.name) | defaults | options))

    yield over("output", (3, 5, 4, 6), 1, 4, distinct, typical=True)
    for turn, shape in enumerate(RANKS[1:] + TILES):
        for axis in some(axes_of(shape), 3, turn):
            count = (shape[axis] + 2, max(shape[axis] // 2, 1))[(turn + axis) % 2]
            yield over("output", shape, axis, count, anywhere, ("int64", "int32")[turn % 2])
    for shape in EMPTIES:
        yield over("output", shape, -1, 0 if op.name == "gather_nd" else shape[-1])
        yield over("output", shape, 0, shape[0])
    yield over("output", (3, 4), 1, 0)
    for turn, length in enumerate(LENGTHS):
        yield over("output", (length,), 0, length, (anywhere, distinct)[turn % 2], ("int64", "int32")[turn // 2 % 2])
    yield over("output", (LONG,), 0, 300, anywhere, "int32")
    yield over("output", (LONG,), -1, LONG, distinct, fill=fills.small_integers if adds else assorted)
    yield over("output", LARGE[1], 0, 271, fill=fills.small_integers if adds else assorted)
    yield over("output", HUGE, 1, 3 if adds else 67, fill=fills.equal if adds else assorted)
    for shape, axis, index_dtype in [((7,), 0, "int32"), ((3, 4, 5), 1, "int64"), ((2, 300), -1, "int64")] * wraps:
        yield over("output", shape, axis, 67, negative, index_dtype)
    yield over("memory", (5,), 0, 5, distinct)
    yield over("output", (3, 2), 0, 2100, alike, fill=fills.constant(1) if adds else assorted)
    if adds:
        yield over("output", (5,), 0, LONG, fill=fills.small_integers)  # where threads meet
        for fill in (fills.mixed, fills.wide, fills.offset, assorted, subnormals):
            yield over("output", (67,), 0, 131, fill=fill)
        yield over("output", (509,), 0, 509, distinct, fill=fills.specials)
        for length in (127, 4103, LONG):
            yield over("output", (length,), 0, 67, fill=specials_at_the_ends, updates=Data((67,), fill=fills.normal))
            yield over("output", (length,), 0, length, x=Data((length,), fill=fills.equal), fill=specials_at_the_ends)
        yield from (over("grad", (67,), 0, 67, fill=fill) for fill in GRADIENT_OPERANDS)

    yield from (over("grad", (3, 4, 5), axis, 7) for axis in (0, -2, 2))
    yield over("grad", (67,), 0, 67, distinct, "int32", cotangent=fills.extremes)
    yield over("grad", (3, 2), 0, 2100, alike, cotangent=fills.constant(1))
    yield over("grad", (LONG,), 0, 300, cotangent=fills.small_integers, fill=fills.equal)
    yield over("grad", (3, 4), 1, 0)
    yield from [over("grad", (3, 4), 1, 9, negative)] * wraps

    unchecked = {"unless": "unchecked_indices"}
    yield from (over("errors", (3, 4), -1, 2, pattern, **unchecked) for pattern in _OUTSIDE)
    yield over("errors", (3,), 0, 4099, _PAST_THE_END, "int32", **unchecked)
    if "axis" in op.parameters:
        yield from (over("errors", (3, 4), 0, 2, axis=axis) for axis in bad_axes((3, 4)))
    yield from _particular(op.name, over)


def _particular(name: str, over: Callable[..., Case]) -> Iterator[Case]:
    def small(*shape: int) -> Data:
        return Data(shape, "int64", fills.integers(0, 2))

    if name == "take":
        yield over("attrs", (9,), 0, 5, axis=None)
        yield refused("axis", x=Data((3, 4)), indices=small(2))
        yield refused("indices", x=Data((3,)), indices=small(2, 2))
    if name == "take_along_axis":
        for x, indices in [((3, 4, 5), (1, 6, 5)), ((1, 4, 5), (3, 2, 1)), ((3, 4, 1), (1, 1, 2))]:
            yield from (over(check, x, 1, 1, indices=small(*indices)) for check in ("broadcast", "grad"))
        yield from (over("errors", (3, 4), 1, 2, indices=small(*shape)) for shape in [(4, 2), (2,)])
    if name == "gather_nd":
        yield from (over("output", (3, 4, 5), 0, 1, indices=small(*shape)) for shape in [(3,), (2, 3, 2), (2, 1, 4, 1)])
        yield over("errors", (3, 4), 0, 2, indices=small(2, 3))
    if name.startswith("scatter"):
        yield over("errors", (3, 4), 0, 3, updates=Data((2, 4)))
        yield over("errors", (3, 4), 0, 2, indices=small(2, 5), updates=Data((2, 5)))
    if name == "embedding":
        yield over("output", (4, 3), 0, 1, indices=small())
        for row in (0, 3, -1):
            yield from (over(check, (4, 3), 0, 33, padding_idx=row) for check in ("attrs", "grad"))
        yield refused("padding_idx", weight=Data((4, 3)), indices=small(2), padding_idx=4)
        yield refused("weight", weight=Data((4,)), indices=small(2))


def _chance(share: float) -> Fill:
    return fills.named(f"true{share}", lambda draw: draw.rng.random(draw.shape) < share)


def _masks() -> Iterator[tuple[Shape, Fill]]:
    """Every shape half full; then full, empty and nearly so, since each block's count carries into the next."""
    yield from ((shape, _chance(0.5)) for shape in RANKS + EMPTIES + TILES + LARGE + [(n,) for n in LENGTHS])
    yield from (((length,), _chance(share)) for length in (67, LONG) for share in (0, 0.01, 1))
    yield from (((1025,), fills.planted(True, where, fills.constant(False))) for where in (0, 0.5, 1))
    yield HUGE, _chance(0.02)


def masked_select_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(check: str, shape: Shape, mask: Fill, **options: Any) -> Case:
        return case(check, x=Data(shape), mask=Data(shape, "bool", mask), fill=assorted, **options)

    yield over("output", (3, 5, 4, 6), _chance(0.5), typical=True)
    yield from (over("output", shape, mask) for shape, mask in _masks())
    yield over("memory", (9,), _chance(1))
    yield from (over("grad", shape, _chance(share)) for shape in [(), (33, 65)] for share in (0, 0.5, 1))
    yield case("errors", x=Data((3, 4)), mask=Data((4, 3), "bool"))


def nonzero_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def where(mask: Fill) -> Fill:
        """Elsewhere zeros of both signs. A value with few bits set, in any part, is lost by a narrower test."""

        def fill(draw: Draw) -> Any:
            short = replace(draw, shape=(min(draw.size, 509),))
            values = np.where(short.signs() > 0, short.values(assorted), short.values(_single_bits))
            values = fills.cycle(np.where(values == 0, np.ones((), draw.dtype), values), draw.shape)
            zeros = fills.cycle(np.array([0.0, -0.0, 0.0]).astype(draw.dtype), draw.shape)
            return np.where(replace(draw, dtype=np.dtype(bool)).values(mask), values, zeros)

        return fills.named(mask.__name__, fill)

    yield case("output", x=Data((3, 5, 4, 6)), fill=where(_chance(0.5)), typical=True)
    yield from (case("output", x=Data(shape), fill=where(mask)) for shape, mask in _masks() if shape)
    yield case("output", x=Data((257,)), fill=fills.specials)
    yield case("errors", x=Data(()))


def _single_bits(draw: Draw) -> Any:
    if draw.dtype.kind == "b":
        return True
    bits = np.arange(8 * draw.dtype.itemsize) == draw.rng.integers(8 * draw.dtype.itemsize, size=(draw.size, 1))
    return np.packbits(bits, axis=1).view(draw.dtype).reshape(draw.shape)


def one_hot_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(check: str, shape: Shape, classes: int, **options: Any) -> Case:
        labels = fills.planted(min(classes - 1, fills.limits(dtype)[1]), 1, fills.integers(0, classes))
        return case(check, **({"x": Data(shape), "num_classes": classes, "dtype": float32, "fill": labels} | options))

    yield over("output", (3, 5, 4), 6, typical=True)
    yield from (over("output", shape, 1 + turn % 5) for turn, shape in enumerate(RANKS + EMPTIES))
    yield from (over("output", (length,), 3) for length in (*LENGTHS, LONG))
    yield from (over("output", (3,), classes) for classes in (*LENGTHS, LONG))
    yield from (over("attrs", (5,), 4, dtype=each) for each in ALL)
    for index in [4, *[-1] * (dtype.kind == "i"), *[2**32] * (dtype.itemsize == 8)]:
        yield over("errors", (67,), 4, fill=fills.planted(index, 1, fills.constant(0)), unless="unchecked_indices")
    yield from each_of("errors", [{"num_classes": -2}], x=Data((3,)), fill=fills.constant(0))


generate_tests(globals(), "take take_along_axis gather_nd scatter scatter_add embedding", lookup_cases)
generate_tests(globals(), "masked_select", masked_select_cases)
generate_tests(globals(), "nonzero", nonzero_cases)
generate_tests(globals(), "one_hot", one_hot_cases)
