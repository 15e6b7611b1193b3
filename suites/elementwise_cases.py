"""The cases of any elementwise op, read off its signature."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opconform.harness import fills
from opconform.harness.case import Case, Data, case
from opconform.harness.dtypes import NAME, DType, Shape, float_format, kind, narrow
from opconform.harness.fills import Fill
from opconform.harness.memory import SAME
from opconform.harness.op import Op
from opconform.harness.shapes import predicate
from opconform.suites.elementwise_fills import few, landmarks, signs

RANKS: list[Shape] = [(), (1,), (1, 1), (2, 3, 4), (2, 1, 3, 2, 3), (2, 3, 1, 2, 2, 3)]
EMPTIES: list[Shape] = [(0,), (0, 3, 2), (3, 0, 2), (3, 2, 0)]
LENGTHS = [2, 3, 4, 5, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513, 1023, 1024, 1025]
LONG = 65536 + 63  # past float16's largest value too
LONG_LENGTHS = [1539, 2049, 4096, 4103, 8191, 16385, 32771, 65536, 65537, 300_007]
TAIL = 7  # past the last whole vector, for every width from 8 up
TAILED_LENGTHS = [64 + 63, 1024 + 63, LONG]
BROADCASTS: list[tuple[Shape, Shape]] = [
    ((1, 2, 1, 3), (1, 2, 3)), ((5,), (3, 1)), ((4, 5), ()), ((4, 5), (1,)), ((4, 19), (19,)), ((4, 19), (4, 1)),
    ((3, 3), (3,)), ((2, 3, 4), (3, 1)), ((2, 3, 4), (2, 1, 4)), ((2, 1, 3, 1, 2), (4, 1, 5, 1)),
    ((2, 1, 2, 1, 2, 3), (1, 3, 1, 2, 1, 1)), ((1, 1, 1), (3,)), ((0, 3), (1, 3)), ((2, 1), (0,)),
]  # fmt: skip
LONG_BROADCASTS: list[tuple[Shape, Shape]] = [
    ((131, 1), (1, 67)), ((3, 1031), (1031,)), ((3,), (1031, 3)), ((3, 1031), (3, 1)), ((1031, 1), (1031, 3)),
    ((2, 67, 5, 7), (67, 1, 1)),
]  # fmt: skip
MISMATCHES: list[tuple[Shape, Shape]] = [((3,), (4,)), ((2, 3), (3, 2)), ((2, 3), (2,)), ((6,), (3,)), ((0,), (2,))]
PARTNERS = {
    "int8": "int16 uint8", "int16": "int64 uint8", "int32": "int8 uint32", "int64": "int32 uint32",
    "uint8": "uint16 int32", "uint16": "uint64 int16", "uint32": "uint8 int8", "uint64": "uint32",
    "float16": "float32", "bfloat16": "float32", "float32": "float64", "float64": "float32",
    "complex64": "complex128 float32", "complex128": "complex64 float64",
}  # fmt: skip
_CORE_SPECIALS = 12


def elementwise_cases(
    op: Op,
    dtype: DType,
    *,
    attrs: Sequence[Mapping[str, Any]] = ({},),
    more_fills: Sequence[Fill] = (),
    promotes: bool = True,
) -> Iterator[Case]:
    """The first of `attrs` goes with every shape, and each of them with every kind of value."""
    arity, usual = len(op.data_operands), _usual_fill(op, dtype)

    def over(check: str, *shapes: Shape, with_attrs: Any = attrs[0], **options: Any) -> Case:
        """The shapes go to the operands in turn."""
        operands = {
            p.name: Data(shapes[index % len(shapes)], *(() if p.role == "data" else ("bool", fills.normal)))
            for index, p in enumerate(op.operands)
        }
        return case(check, **{"fill": usual, **operands, **with_attrs, **options})

    yield over("output", (7, 33), typical=True)
    yield over("output", (3, 5, 4, 6), typical=True, fill=fills.moderate if usual is fills.normal else usual)
    yield over("output", (263, 257), typical=True, period=251)
    for each in attrs:
        for fill, length in _values(dtype, arity, more_fills, full=each is attrs[0]):
            yield over("output", (length,), with_attrs=each, fill=fill)
        yield over("attrs" if each else "output", (5, 7), with_attrs=each)
        yield over("grad", (257,), with_attrs=each, fill=fills.moderate)
        yield over("grad", (1021,), with_attrs=each, fill=fills.positive)
        yield over("grad", (509,), with_attrs=each, fill=fills.small_integers)
        yield over("grad", (67,), with_attrs=each, fill=fills.offset)
        for fill in (fills.extremes, fills.wide, landmarks, *[fills.neighbours] * (arity > 1)):
            yield over("grad", (509,), with_attrs=each, fill=fill, cotangent=signs)
    yield from (over("output", shape) for shape in RANKS + EMPTIES)
    yield from (over("grad", shape) for shape in [(), (0, 3)])
    yield from (over("output", (length,), fill=fills.mixed) for length in LENGTHS)
    yield from (over("output", (length,), fill=fills.mixed, period=509) for length in LONG_LENGTHS)
    yield from (over("output", (LONG,), fill=fill, period=1021) for fill in (fills.wide, fills.moderate, *more_fills))

    # A kernel's scalar tail is other code than its vector body, and may be other code again past some length.
    count = len(fills.special_values(dtype)[: (None, _CORE_SPECIALS, 5)[min(arity, 3) - 1]])
    for start in range(0, min(count**arity, _CORE_SPECIALS**2), TAIL):
        fill = fills.crossed(count, start)
        yield over("output", (TAIL,), fill=fill)
        for length in TAILED_LENGTHS if start < 2 * TAIL else TAILED_LENGTHS[-1:]:
            yield over("output", (length,), fill=fill, period=TAIL)
    for start in range(min(count, 5)):
        yield over("output", (), fill=fills.crossed(count, start))
        yield over("output", (65536 + 1,), fill=fills.crossed(count, start), period=1)

    if op.unspecified:
        yield over(
            "output", (min(len(fills.special_values(dtype)) ** arity, 2500),), fill=fills.crossed(), unspecified=True
        )
    if len(op.operands) > 1:
        for first, second in BROADCASTS:
            yield over("broadcast", first, second)
            yield over("broadcast", second, first, fill=fills.mixed)
        for first, second in LONG_BROADCASTS:
            yield over("broadcast", first, second)
        yield over("broadcast", (263, 257), (257,), period=13)
        yield over("broadcast", (263, 1), (263, 257), period=13)
        yield over("broadcast", (LONG,), (), period=251)
        yield over("broadcast", (), (LONG,), period=251, fill=fills.mixed)
        if len(op.operands) > 2:
            yield over("broadcast", (3, 1, 1), (4, 1), (5,))
            yield over("broadcast", (), (), (2, 5))
        yield from (over("grad", *shapes) for pair in BROADCASTS[:6] for shapes in (pair, pair[::-1]))
        yield over("grad", (2100, 2), (2,), fill=fills.equal, cotangent=fills.positive)
        yield from (over("errors", *shapes) for shapes in MISMATCHES)
    if arity > 1:
        twice = dict.fromkeys(op.data_operands[1:], SAME)
        yield over("layout", (len(fills.special_values(dtype)) + 100,), fill=specials_then_any, views=twice)
    for name in op.data_operands if arity > 1 else ():
        table = (len(fills.special_values(dtype)) + 100,)
        for value in _scalars(dtype) if op.parameters[name].options else ():
            yield over("output", table, **{name: value}, fill=specials_then_any)
        for partner in PARTNERS.get(NAME[dtype], "").split() if promotes else ():
            if np.dtype(partner) in op.dtypes:
                yield over(
                    "output",
                    (400,),
                    **{name: Data((400,), partner)},
                    fill=fills.near(specials_then_any, "close"),
                    unless="no_promotion",
                )


def _usual_fill(op: Op, dtype: DType) -> Fill:
    """Data on which the output varies, or a misplaced element would not show."""
    if op.infer is predicate:
        return few
    return fills.positive if op.unspecified and kind(dtype) == "integer" and len(op.operands) == 2 else fills.normal


def specials_then_any(draw: fills.Draw) -> Any:
    """Every special value, and then values of all sizes."""
    table = fills.special_values(draw.dtype)
    values = np.where(draw.signs() > 0, draw.values(fills.wide), draw.values(fills.normal))
    values[: table.size] = table[: values.size]
    return values


def _values(dtype: DType, arity: int, more_fills: Sequence[Fill], full: bool) -> Iterator[tuple[Fill, int]]:
    """Each kind of value, with how many of them."""
    specials = len(fills.special_values(dtype))
    shortened = min(specials, round(2500 ** (1 / arity)))
    yield fills.crossed(None if shortened == specials else shortened), shortened**arity
    if dtype.kind == "b":
        return
    if dtype.itemsize * arity <= 2:
        yield fills.every, 256 ** (dtype.itemsize * arity)
    many = 4099 if full else 1021
    yield fills.binades, 4200 if full else many
    yield from ((fill, many) for fill in (fills.moderate, landmarks, *more_fills))
    if arity == 1 and full:
        yield fills.normal, many
    if arity > 1:
        yield from ((fill, 1021) for fill in (fills.neighbours, fills.near(fills.moderate, "close"), fills.extremes))


def _scalars(dtype: DType) -> list[Any]:
    """Python scalars that the dtype holds exactly, among them the ones that kernels have shortcuts for."""
    if kind(dtype) == "bool":
        return [True, False]
    if kind(dtype) == "integer":
        least, most = fills.limits(dtype)
        return [value for value in (0, 1, 2, 3, -1, -4, 2**53 + 1, min(most, 2**63 - 1) - 2) if least <= value <= most]
    tenth = narrow(np.array(0.1), dtype).item().real
    large = 2.0 ** float_format(dtype).digits - 1
    if kind(dtype) == "complex":
        return [2, tenth, complex(tenth, -2.5)]
    return [0.0, -0.0, 1, 2, 3.0, -1.0, -2, 0.5, -0.5, tenth, large, math.inf, math.nan]
