"""Attention and rotary position embedding."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import DType, Shape, float_format
from opconform.harness.fills import Draw, Fill
from opconform.suites.elementwise_cases import LONG
from opconform.suites.lane_cases import MEDIUM
from opconform.suites.lane_fills import along, extreme_values, large_ties, outliers, repeated, scaled, shifted, steep

# Queries, keys and depth: on both sides of the usual tiles.
SIZES = [
    (1, 1, 1), (1, 9, 4), (9, 1, 4), (3, 17, 3), (17, 3, 8), (16, 16, 16), (33, 31, 5), (2, 63, 64), (65, 65, 2),
    (3, 129, 33), (130, 5, 2), (2, 257, 4), (1, 5, 129),
]  # fmt: skip


def mild(draw: Draw) -> Any:
    """Scores near enough to each other that every key counts."""
    return 0.7 * draw.rng.standard_normal(draw.shape)


def _keeping(draw: Draw) -> Any:
    """The first key, so that no row is fully masked, and about half of the others."""
    kept = draw.rng.random(draw.shape) < 0.5
    kept[..., :1] = True
    return kept


def _adding(draw: Draw) -> Any:
    return np.where(_keeping(draw), draw.rng.standard_normal(draw.shape), -math.inf)


def _last_few(draw: Draw) -> Any:
    """Whole tiles at the start are masked, as by padding on the left."""
    kept = np.broadcast_to(np.arange(draw.shape[-1]) >= draw.shape[-1] - 3, draw.shape)
    return kept if draw.dtype.kind == "b" else np.where(kept, 0, -math.inf)


def _all_but_last(draw: Draw) -> Any:
    return np.broadcast_to(np.arange(draw.shape[-1]) < draw.shape[-1] - 1, draw.shape)


def _last_is_huge(draw: Draw) -> Any:
    """A score that no finite penalty hides."""
    values = mild(draw)
    values[..., -1, :] = float_format(draw.dtype).max ** 0.75
    return values


def _attend(check: str, size: Shape, heads: Shape = (1, 2), value_depth: int = 0, **more: Any) -> Case:
    queries, keys, depth = size
    shapes = {"query": (queries, depth), "key": (keys, depth), "value": (keys, value_depth or depth)}
    operands = {name: Data((*heads, *shape), fill=more.pop(name, None)) for name, shape in shapes.items()}
    return case(check, **operands, **{"fill": mild, **more})


def attention_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield _attend("output", (5, 7, 4), (2, 3), mask=Data((2, 3, 5, 7), "bool", _keeping), typical=True)
    yield _attend("output", (6, 6, 8), causal=True, fill=fills.normal, typical=True)
    for size in SIZES:
        yield from (_attend("output", size, (1, 1), causal=causal) for causal in (False, True))
    for shape in ((5, 7), (1, 7), (2, 1, 1, 7), (1, 3, 5, 7), (2, 1, 5, 7), (3, 5, 7)):
        yield _attend("broadcast", (5, 7, 4), (2, 3), mask=Data(shape, "bool", _keeping))
        yield _attend("broadcast", (5, 7, 4), (2, 3), mask=Data(shape, fill=_adding))
    variants: list[dict[str, Any]] = [{"scale": scale} for scale in (1.0, 0.3, -0.7, 0.0)]
    variants += [{"value_depth": 3}, {"value_depth": 9, "causal": True}, {"mask": Data((4, 6), fill=_adding)}]
    variants += [{"mask": Data((4, 6), "bool", _keeping), "causal": True}]
    for each in variants:
        yield from (_attend(check, (4, 6, 5), **each) for check in ("attrs", "grad"))
    yield from (_attend("output", (2, 259, 4), mask=Data((2, 259), each, _last_few)) for each in ("bool", None))
    yield from _values(dtype)
    yield from (_attend("output", (3, 4, 2), heads) for heads in ((0, 2), (2, 0)))
    yield _attend("output", (0, 4, 2))
    yield from (_attend("grad", size, (1, 1), causal=True) for size in ((1, 1, 1), (17, 3, 8), (33, 35, 2)))
    yield _attend("grad", (2100, 2, 1), (1, 1), cotangent=fills.positive)
    yield _attend("grad", (3, 4, 2), query=fills.constant(0))
    yield from (_attend("grad", (3, 4, 2), (4, 3), value=along((2, 3), rows)) for rows in (large_ties, scaled))
    yield _attend("grad", (3, 4, 2), query=fills.positive, key=fills.constant(100))
    good = _attend("errors", (3, 4, 2)).arguments
    for name, shape in (("key", (1, 2, 4, 3)), ("value", (1, 2, 5, 2)), ("key", (1, 3, 4, 2)), ("mask", (3, 5))):
        yield case("errors", **good | {name: Data(shape)})


def _values(dtype: DType) -> Iterator[Case]:
    zeros, ones = fills.constant(0), fills.constant(1)
    for rows in (shifted, steep):  # as the keys, since each query is 1
        yield _attend("output", (1, 9, 1), (4, 6), value_depth=3, query=ones, key=along((2, 3), rows), scale=1.0)
    far = float_format(dtype).max ** 0.9
    for key in (fills.constant(-far, "lowest"), fills.constant(far, "highest")):
        yield _attend("output", (2, 5, 1), query=ones, key=key)
    yield _attend("output", (12, 9, 2), mask=Data((12, 9), fill=along(-1, shifted)))
    yield _attend("output", (3, 9, 4), (4, 3), value=along((2, 3), scaled))
    yield from (_attend("output", (5, 9, 4), fill=fill) for fill in (fills.normal, fills.small_integers, fills.mixed))
    yield _attend("output", (5, 5, 4), query=fills.positive, key=_last_is_huge, causal=True)
    yield _attend(
        "output", (3, 5, 4), query=fills.positive, key=_last_is_huge, mask=Data((3, 5), "bool", _all_but_last)
    )
    yield _attend("output", (3, 5, 4), value=_last_is_huge, mask=Data((3, 5), "bool", _all_but_last))
    yield _attend("output", (3, 5, 64), query=fills.constant(40), key=fills.constant(40), scale=2.0**-12)
    for name in ("query", "key", "value"):
        for size in ((3, 5, 4), (2, 127, 3)):
            yield _attend("output", size, (1, 3), 0, **{name: along((2, 3), outliers([math.nan], mild))})
    spike = along((2, 3), outliers([20], mild))
    yield from (_attend("output", (1, keys, 1), (1, 3), query=ones, key=spike) for keys in (127, 1025, MEDIUM))
    yield _attend("output", (1, MEDIUM, 2), (1, 1), query=zeros, value=repeated(fills.positive), fill=repeated(mild))
    one_hot = along(2, outliers([1000], zeros))  # with equal weights, one lost or doubled key then shows
    for keys in (127, 1025, LONG):
        yield _attend("output", (1, keys, 1), (1, 1), 3, query=zeros, value=one_hot, fill=repeated(mild))
    yield _attend("output", (1, LONG, 1), (1, 1), key=along(2, outliers([math.nan], mild, 2)), fill=repeated(mild))
    yield _attend("output", (3, 4, 2), value=fills.constant(-30000))


def _cosines(draw: Draw) -> Any:
    return np.cos(draw.rng.uniform(0, 7, draw.shape))


def rope_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(check: str, shape: Shape, fill: Fill = fills.normal, **more: Any) -> Case:
        table = Data((shape[2], shape[3] // 2), fill=repeated(_cosines))
        return case(check, **{"x": Data(shape), "cos": table, "sin": table, "fill": fill, **more})

    for interleaved in (False, True):
        yield over("output", (2, 3, 5, 8), interleaved=interleaved, typical=True)
        for shape in ((1, 1, 1, 2), (3, 3, 3, 6), (1, 2, 33, 4), (2, 1, 3, 34), (1, 1, 2, 130), (1, 1, 1025, 2)):
            yield over("output", shape, fills.mixed, interleaved=interleaved)
        for fill in (fills.moderate, fills.wide, fills.small_integers, large_ties):
            yield from (over(check, (1, 2, 9, 12), fill, interleaved=interleaved) for check in ("output", "grad"))
        odd = along(-1, outliers(extreme_values(dtype), fills.normal))
        yield over("output", (1, 1, 9, 126), odd, interleaved=interleaved)
    yield over("output", (1, 3, 347, 64), repeated(fills.mixed))
    yield from (over("output", shape) for shape in ((0, 2, 3, 4), (2, 0, 3, 4), (2, 2, 0, 4)))
    yield from (
        over("errors", (1, 2, 3, 8), **{name: Data(shape)}) for name, shape in (("cos", (2, 4)), ("sin", (3, 3)))
    )


generate_tests(globals(), "attention", attention_cases)
generate_tests(globals(), "rope", rope_cases)
