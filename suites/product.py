"""Matrix products and other contractions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import NAME, DType, Shape, is_inexact
from opconform.harness.fills import Fill
from opconform.suites.elementwise_cases import LONG, PARTNERS
from opconform.suites.lane_cases import MEDIUM, with_views
from opconform.suites.lane_fills import (
    along,
    cancelling,
    extreme_values,
    large_ties,
    outliers,
    past_float_digits,
    repeated,
    scaled,
    sparse,
    squarable,
)

# `form(check, m, k, n, rows, columns, **more)` multiplies m rows by n columns, each of length k and of those fills.
Form = Callable[..., Case]

SIZES = [
    (1, 1, 1), (2, 2, 2), (3, 1, 5), (1, 7, 9), (9, 8, 1), (4, 15, 17), (16, 16, 16), (17, 31, 3), (8, 32, 8),
    (33, 33, 33), (5, 63, 65), (65, 65, 7), (3, 127, 2), (129, 9, 31), (7, 129, 13), (2, 257, 9), (257, 3, 5),
    (5, 4, 1025), (4, 513, 5), (3, 1025, 3),
]  # fmt: skip
MATMUL_SHAPES: list[tuple[Shape, Shape]] = [
    ((5,), (5,)), ((5,), (5, 3)), ((3, 5), (5,)), ((4,), (2, 4, 4)), ((2, 4, 4), (4,)), ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)), ((2, 3, 4), (2, 4, 5)), ((1, 3, 4), (2, 4, 3)), ((2, 1, 3, 4), (3, 4, 2)),
    ((2, 1, 2, 1, 2, 3), (1, 3, 2, 2, 3, 2)), ((67, 2, 3), (67, 3, 2)), ((1,), (1,)), ((0,), (0,)),
    ((0, 3, 4), (4, 2)), ((1, 3, 4), (0, 4, 2)), ((2, 3, 0), (0,)),
]  # fmt: skip
MATMUL_MISMATCHES: list[tuple[Shape, Shape]] = [
    ((2, 3), (4, 2)), ((2, 3), (2, 3)), ((3,), (4,)), ((2, 1), (3, 2)), ((2, 3), (2,)), ((2, 2, 3), (3, 3, 2)),
    ((), (3,)), ((3, 3), ()),
]  # fmt: skip
VECDOT_SHAPES: list[tuple[Shape, Shape, int]] = [
    ((5,), (5,), -1), ((3, 5), (5,), -1), ((5,), (2, 3, 5), -1), ((4, 4), (4, 4), -2), ((2, 4, 3), (4, 1), -2),
    ((3, 2, 4), (3, 1, 4), -3), ((2, 1, 2, 1, 2, 3), (3, 2, 2, 1, 3), -1), ((0,), (0,), -1), ((4, 0), (4, 1), -2),
    ((1025, 19), (1025, 19), -2),
]  # fmt: skip
TENSORDOT_SHAPES: list[tuple[Shape, Shape, Any]] = [
    ((2, 3, 4), (3, 4, 5), 2), ((3, 3, 3), (3, 3, 3), 2), ((3, 4), (3, 4), 2), ((2, 3), (4,), 0), ((), (), 0),
    ((), (3,), 0), ((2, 3, 4), (2, 3, 4), 3), ((3, 4, 5), (4, 3, 2), ((1, 0), (0, 1))),
    ((3, 3, 3), (3, 3, 3), ((2, 0), (1, 2))), ((2, 3, 4), (4, 5, 2), ((-1, -3), (0, -1))), ((2, 3), (4,), ((), ())),
    ((2, 3, 1, 2, 2, 3), (3, 2, 2), ((1, 4), (0, 2))), ((2, 0, 3), (0, 3, 4), 2),
]  # fmt: skip


def _product_cases(op: Op, dtype: DType, form: Form) -> Iterator[Case]:
    normal, exact, odd = fills.normal, repeated(fills.small_integers), extreme_values(dtype)
    weights = repeated(fills.integers(1, 4))
    yield form("output", 7, 33, 5, normal, normal, typical=True)
    for index, size in enumerate(SIZES):
        yield form("output", *size, exact, exact)
        if index % 2:
            yield form("output", *size, outliers(odd, fills.small_integers, index % 6), exact)
    yield from (form("output", *size, normal, normal) for size in ((0, 3, 2), (3, 0, 2), (3, 2, 0)))
    for rows in (fills.moderate, fills.wide, fills.offset, fills.mixed, scaled, past_float_digits):
        yield form("output", 12, 5, 9, rows, normal)
        yield form("output", 9, 2, 12, fills.integers(1, 3), rows)
    yield form("output", 12, 9, 12, squarable, squarable)
    yield form("output", 12, 1, 12, fills.crossed(12), fills.named("specials12", _first_specials))
    yield form("output", 1, 1, 1, past_float_digits, fills.constant(1))
    for k in (8, 127):  # an outlier must reach its own row or column, times zero too, and no other
        yield form("output", 11, k, 5, outliers(odd, fills.small_integers), exact)
        yield form("output", 5, k, 11, exact, outliers(odd, fills.small_integers))
    # Tensor cores and blocked paths serve only sizes that are large or aligned.
    yield form("output", 64, 64, 64, repeated(normal), repeated(normal))
    yield form("output", 130, 8, 136, repeated(fills.near_ties), repeated(normal))
    yield from with_views(form("output", 67, 131, 35, exact, exact), "transposed", "sliced")
    for m, k, n in ((2, MEDIUM, 3), (1, LONG, 1)):
        yield form("output", m, k, n, cancelling, fills.constant(1))
        yield form("output", m, k, n, sparse, repeated(normal))
    yield form("output", 2, LONG, 2, repeated(fills.integers(-2, 3)), weights)
    yield form("output", 2, MEDIUM, 2, repeated(fills.positive), repeated(fills.positive))
    yield form("output", 9, MEDIUM, 1, outliers(odd, fills.small_integers), weights)
    yield from (
        form("output", 1, LONG, 1, weights, outliers(odd, fills.small_integers, start)) for start in (0, 3, 4, 6)
    )
    yield form("output", 1, LONG, 1, outliers(odd, fills.small_integers, 6), weights)
    yield from (form("output", *size, exact, exact) for size in ((LONG, 2, 1), (1, 2, LONG)))
    for partner in PARTNERS.get(NAME[dtype], "").split():
        for name in ("x", "y"):
            each = form("output", 3, 5, 4, normal, normal, unless="no_promotion")
            each.arguments[name] = each.arguments[name]._replace(dtype=partner)
            yield each
    if is_inexact(dtype):
        yield from (form("grad", 12, 5, 3, rows, normal) for rows in (fills.small_integers, large_ties, scaled))
        yield form("grad", 3, 5, 12, normal, scaled)
        yield from (form("grad", *size, normal, normal) for size in ((0, 3, 2), (3, 0, 2), (17, 16, 33)))
        for size in ((2100, 2, 1), (1, 2, 2100)):
            yield form("grad", *size, fills.positive, fills.positive, cotangent=fills.positive)


def _first_specials(draw: fills.Draw) -> Any:
    return np.resize(fills.special_values(draw.dtype)[:12], draw.shape)


def _matrices(**attrs: Any) -> Form:
    def form(check: str, m: int, k: int, n: int, rows: Fill, columns: Fill, **more: Any) -> Case:
        x, y = Data((m, k), fill=along(1, rows)), Data((k, n), fill=along(0, columns))
        return case(check, x=x, y=y, **attrs, **more)

    return form


def matmul_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield from _product_cases(op, dtype, _matrices())
    yield case("output", x=Data((2, 3, 4, 5)), y=Data((2, 3, 5, 6)), typical=True)
    for x, y in MATMUL_SHAPES:
        yield from (case(check, x=Data(x), y=Data(y)) for check in ("broadcast", "grad"))
    for x, y in (((MEDIUM,), (MEDIUM,)), ((5, 1025), (1025,)), ((1025,), (1025, 5))):
        yield case("output", x=Data(x), y=Data(y), fill=fills.small_integers)
    for x, y in (((3,), (3,)), ((9, 3), (3,)), ((3,), (3, 9)), ((5, 4, 3), (5, 3, 4))):
        yield from (case("output", x=Data(x), y=Data(y), fill=fill) for fill in (fills.mixed, fills.near_ties))
    yield from (case("errors", x=Data(x), y=Data(y)) for x, y in MATMUL_MISMATCHES)


def vecdot_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def form(check: str, m: int, k: int, n: int, rows: Fill, columns: Fill, **more: Any) -> Case:
        """Large outer products are left to matmul: here each row meets one column."""
        shapes = ((m, 1, k), (n, k)) if m * n <= 150 else ((max(m, n), k),) * 2
        x, y = (Data(shape, fill=along(-1, fill)) for shape, fill in zip(shapes, (rows, columns), strict=True))
        return case(check, x=x, y=y, **more)

    yield from _product_cases(op, dtype, form)
    yield case("output", x=Data((3, 5, 4, 6)), y=Data((3, 5, 4, 6)), axis=-3, typical=True)
    for x, y, axis in VECDOT_SHAPES:
        yield from (case(check, x=Data(x), y=Data(y), axis=axis) for check in ("broadcast", "grad"))
    yield case("output", x=Data((LONG,)), y=Data((LONG,)), fill=repeated(fills.integers(-2, 3)))
    for x, y, axis in (((3,), (4,), -1), ((2, 3), (2, 1), -1), ((2, 3), (4, 3), -1), ((3,), (3,), -2), ((), (), -1)):
        yield case("errors", x=Data(x), y=Data(y), axis=axis)


def tensordot_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield from _product_cases(op, dtype, _matrices(axes=1))
    yield case("output", x=Data((3, 5, 4, 6)), y=Data((6, 2, 5)), axes=((1, 3), (2, 0)), typical=True)
    for x, y, axes in TENSORDOT_SHAPES:
        yield from (case(check, x=Data(x), y=Data(y), axes=axes) for check in ("attrs", "grad"))
    wrong: Any
    for wrong in (1, 3, ((0,), (1,)), ((0, 1), (0,)), ((2,), (0,)), ((0, 0), (0, 0))):
        yield case("errors", x=Data((2, 3)), y=Data((2, 4)), axes=wrong)


generate_tests(globals(), "matmul", matmul_cases)
generate_tests(globals(), "vecdot", vecdot_cases)
generate_tests(globals(), "tensordot", tensordot_cases)
