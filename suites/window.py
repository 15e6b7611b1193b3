"""Convolution, pooling and interpolation. Shapes are written channels-first, and laid out by each case."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import DType, Shape, float_format
from opconform.harness.fills import Draw, Fill
from opconform.reference_kernels.sliding import shape_in_layout
from opconform.suites.elementwise_cases import LONG
from opconform.suites.movement_cases import (
    GRADIENT_OPERANDS,
    assorted,
    digits,
    refused,
    sparse,
    specials_at_the_ends,
    subnormals,
)

LAYOUTS = ("NCHW", "NHWC")
_STRIDES = (1, 2, (3, 2))
_PADDINGS = (0, 1, (1, 0), (0, 1, 1, 0), "SAME", "VALID")
_DILATIONS = (1, 2, (1, 3))
_WIDTHS = (7, 8, 17, 33, 65, 130)


def _image(shape: Shape, layout: str, fill: Fill | None = None) -> dict[str, Any]:
    return {"x": Data(shape_in_layout(layout, *shape), fill=fill), "layout": layout}


def _crossed(**options: tuple[Any, ...]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Every combination, with a number that has no pattern in common with any option, to choose the rest by."""
    for index, values in enumerate(product(*options.values())):
        yield index * 2654435761 % 2**32 >> 12, dict(zip(options, values, strict=True))


def one_tap(draw: Draw) -> Any:
    """A single one in each filter: the result is then a copy, and shows every digit that is lost."""
    filters = np.zeros((draw.shape[0], draw.size // max(draw.shape[0], 1)))
    filters[np.arange(len(filters)), draw.rng.integers(filters.shape[1], size=len(filters))] = 1
    return filters


def large(draw: Draw) -> Any:
    """Sums of these overflow a half type, and not its accumulator."""
    most = float_format(draw.dtype).max / (2 if draw.dtype.name == "float16" else 64)
    return most * draw.rng.uniform(0.5, 1, draw.shape)


def _one_special(among: Fill = fills.normal) -> list[Fill]:
    return [
        fills.planted(value, where, among) for value, where in [(np.nan, 0), (np.nan, 0.5), (np.nan, 1), (np.inf, 1)]
    ]


def convolution_cases(op: Op, dtype: DType) -> Iterator[Case]:
    transposed = op.name == "conv2d_transpose"

    def over(
        check: str, shape: Shape, outputs: int, size: Shape, turn: int = 0, groups: int = 1, **options: Any
    ) -> Case:
        channels = (shape[1], outputs // groups) if transposed else (outputs, shape[1] // groups)
        weight = Data((*channels, *size), fill=options.pop("weights", None))
        bias = Data((outputs,), fill=weight.fill and fills.small_integers) if turn % 3 else None
        operands = _image(shape, LAYOUTS[turn % 2]) | {"weight": weight, "bias": bias, "groups": groups}
        return case(check, **(operands | {"fill": fills.small_integers} | options))

    yield over("output", (2, 4, 7, 6), 6, (3, 2), 2, 2, stride=(2, 1), padding=1, fill=fills.normal, typical=True)
    for turn, attrs in _crossed(stride=_STRIDES, padding=_PADDINGS, dilation=_DILATIONS):
        if transposed and attrs["padding"] != "SAME" and attrs["stride"] != 1:
            attrs["output_padding"] = (0, 1, (1, 0))[turn // 7 % 3]
        groups, outputs = [(1, 3), (2, 6), (4, 4), (4, 8)][turn // 6 % 4]
        geometry = (2, 4, 7 + turn // 5 % 2, 9), outputs, [(3, 3), (3, 2), (4, 3)][turn // 24 % 3], turn, groups
        yield over("attrs", *geometry, **attrs)
        if turn // 11 % 2:
            yield over("grad", *geometry, **attrs, cotangent=fills.small_integers)
    for turn, width in enumerate(_WIDTHS):
        yield over("output", (1, 2, 3, width), 2, (3, 3), turn, padding=1)
        yield over("output", (1, width, 2, 3), 2, (1, 2), turn + 1)
        yield over("output", (1, 2, 3, 2), width, (2, 1), turn)
    for turn, (shape, size, attrs) in enumerate(_EDGES):
        yield over("output", shape, 3, size, turn, **attrs)
        yield over("grad", shape, 3, size, turn + 1, **attrs, cotangent=fills.small_integers)
    for turn, fill in enumerate([fills.normal, fills.moderate, fills.offset, fills.negative, *_one_special()]):
        yield over("output", (1, 3, 6, 19), 4, (3, 3), turn, padding=1, fill=fill, weights=fills.normal)
    for turn, fill in enumerate([fills.wide, fills.near_ties, fills.mixed, subnormals]):
        yield over("output", (1, 8, 4, 9), 8, (1, 1), 3 * turn, fill=fill, weights=one_tap)
    yield over("output", (1, 16, 4, 9), 16, (3, 3), fill=sparse, weights=fills.normal)
    yield over("output", (1, 8, 1, 5), 2, (1, 1), fill=large, weights=fills.constant(0.125))
    yield over("output", (1, 2100, 1, 3), 2, (1, 1), fill=fills.constant(1), weights=fills.constant(1))
    yield over("output", (1, 1, 263, 257), 1, (2, 1), fill=digits, weights=fills.constant(3))
    yield over("output", (1, 1, 263, 257), 1, (1, 1), fill=specials_at_the_ends, weights=fills.constant(3))
    yield over("output", (3, 17, 12, 13), 18, (3, 3), 1, padding=1)
    yield from (over("grad", (2, 3, 5, 6), 2, (2, 2), 1, fill=fill) for fill in (fills.moderate, fills.offset))
    yield from (over("grad", (1, 2, 3, 4), 2, (2, 2), fill=fill, weights=fills.normal) for fill in GRADIENT_OPERANDS)
    yield over("grad", (3, 1, 27, 26), 1, (1, 1), 2, fill=fills.constant(1), cotangent=fills.constant(1))

    valid = over("errors", (1, 4, 5, 5), 4, (3, 3), 2).arguments
    wrong = [{"weight": Data((3, 3, 3, 3))}, {"bias": Data((3,))}, {"groups": 3}, {"stride": 0}, {"dilation": 0}]
    yield from (case("errors", **(valid | each)) for each in wrong)
    meaningless = [("padding", {"padding": -1}), ("rank", {"x": Data((4, 5, 5))})]
    meaningless += [("output_padding", {"output_padding": 1}) if transposed else ("window", {"dilation": 3})]
    yield from (refused(word, **(valid | each)) for word, each in meaningless)


_EDGES: list[tuple[Shape, Shape, dict[str, Any]]] = [
    ((0, 2, 4, 4), (3, 3), {}),
    ((1, 1, 1, 1), (1, 1), {}),
    ((2, 3, 4, 5), (4, 5), {}),
    ((2, 3, 5, 6), (1, 1), {"stride": 2}),
    ((2, 3, 5, 6), (1, 1), {"padding": 1}),
    ((1, 2, 2, 2), (5, 5), {"padding": 2}),
    ((1, 2, 9, 9), (7, 7), {"stride": 2, "padding": 3}),
    ((1, 2, 7, 8), (2, 2), {"stride": 3}),
]


def pooling_cases(op: Op, dtype: DType) -> Iterator[Case]:
    takes_max = op.name == "max_pool2d"

    def over(check: str, shape: Shape, size: Any, turn: int = 0, **options: Any) -> Case:
        return case(check, **_image(shape, LAYOUTS[turn % 2]), kernel_size=size, **options)

    yield over("output", (2, 3, 7, 6), (3, 2), stride=(2, 1), padding=1, typical=True)
    last = {"dilation": _DILATIONS[::2]} if takes_max else {"count_include_pad": (True, False)}
    for turn, attrs in _crossed(stride=(*_STRIDES, None), padding=_PADDINGS[:5], ceil_mode=(False, True), **last):
        geometry = (2, 3, 5 + turn // 2 % 4, 8 + turn // 8 % 3), [(2, 2), (3, 2), 3][turn // 24 % 3], turn
        yield over("attrs", *geometry, **attrs, fill=(fills.negative, fills.normal)[turn // 5 % 2])
        if turn // 11 % 2:
            yield over("grad", *geometry, **attrs)
    for turn, width in enumerate(_WIDTHS):
        yield over("output", (1, 2, 4, width), 3, 0, stride=1 + turn % 2, padding=1, fill=fills.mixed)
        yield over("output", (1, width, 3, 4), 2, 1, fill=fills.mixed)
    for turn, (shape, size, attrs) in enumerate(_EDGES):
        if size != (1, 1) or "padding" not in attrs:
            yield from (over(check, shape, size, turn, **attrs) for check in ("output", "grad"))
    kinds = [fills.wide, fills.near_ties, fills.offset, large, subnormals, fills.specials, *_one_special()]
    kinds += [fills.constant(value) for value in (-np.inf, -float_format(dtype).max / 16, -0.0)]
    for turn, fill in product(range(2), kinds):
        yield over("output", (1, 9, 5, 18), 2 + turn, turn, stride=2, padding=turn, fill=fill)
    yield over("attrs", (1, 2, 9, 9), 3, padding="VALID", **({"dilation": 2} if takes_max else {}))
    for turn, fill in enumerate([sparse, fills.constant(1), fills.planted(np.nan, 1, sparse)]):
        yield over("output", (1, 2, 47, 49), (47, 49), turn, fill=fill)
    yield over("output", (1, 1, 263, 257), (263, 257), fill=fills.planted(9, 1, fills.constant(1)))
    yield over("output", (1, 2, 131, 129), 2, 1, fill=digits)
    for shape, fill in product([(1, 3, 41, 37), (1, 1, 263, 257)], (fills.constant(3), specials_at_the_ends)):
        yield over("output", shape, (1, 2), stride=1, fill=fill)
    yield over("memory", (1, 2, 3, 3), 1)
    for turn, fill in enumerate([*GRADIENT_OPERANDS, fills.near_ties]):
        yield over("grad", (1, 2, 6, 7), 3, turn, stride=2, padding=1, fill=fill, cotangent=fills.positive)
    yield over("grad", (1, 1, 263, 257), (4, 8), fill=digits, cotangent=fills.small_integers)
    yield from (over("errors", (1, 2, 5, 5), size, stride=stride) for size, stride in [(0, 1), (2, 0), (2, -1)])
    yield refused("window", x=Data((1, 2, 5, 5)), kernel_size=6)
    yield refused("padding", x=Data((1, 2, 5, 5)), kernel_size=2, padding=2)
    yield refused("rank", x=Data((2, 5, 5)), kernel_size=2)


# Each ratio is exact in binary or in lowest terms, so that no nearest cell is in doubt.
_RESIZES: list[tuple[Shape, Shape]] = [
    ((3, 4), (6, 8)), ((8, 6), (4, 3)), ((5, 7), (7, 4)), ((4, 5), (4, 5)), ((1, 1), (3, 2)), ((5, 4), (1, 1)),
    ((2, 9), (9, 2)), ((3, 6), (3, 17)), ((2, 33), (3, 65)), ((2, 300), (1, 7)),
]  # fmt: skip


def interpolation_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(check: str, shape: Shape, size: Any, mode: dict[str, Any], turn: int = 0, **options: Any) -> Case:
        return case(check, **_image(shape, LAYOUTS[turn % 2]), size=size, **mode, **options)

    modes: list[dict[str, Any]] = [
        {"mode": "bilinear"},
        {"mode": "bilinear", "align_corners": True},
        {"mode": "nearest"},
    ]
    yield over("output", (2, 3, 5, 4), (7, 9), modes[0], typical=True)
    yield over("output", (2, 3, 5, 4), (7, 3), modes[2], 1, typical=True)
    for turn, (mode, (extent, size)) in enumerate(product(modes, _RESIZES)):
        yield from (over("attrs", (2, 3, *extent), size, mode, layout) for layout in range(2))
        yield over("grad", (1, 2, *extent), size, mode, turn)
    for turn, mode in enumerate(modes):
        yield from (over(check, (0, 2, 3, 3), 5, mode) for check in ("output", "grad"))
        for fill in (assorted, fills.wide, fills.offset, large, subnormals, fills.equal, *_one_special()[1:3]):
            yield over("output", (1, 2, 5, 18), (7, 35), mode, turn, fill=fill)
        yield from (over("output", (1, width, 2, 3), (3, 4), mode, 1) for width in _WIDTHS[turn::3])
        yield over("memory", (1, 2, 3, 3), 3, mode)
        yield from (over("grad", (1, 2, 3, 4), 5, mode, fill=fill) for fill in GRADIENT_OPERANDS)
        yield over("grad", (1, 1, 1, 1), (47, 49), mode, cotangent=fills.constant(1))
    yield over("output", (1, 1, 131, 129), (262, 258), modes[0], fill=digits)
    yield over("output", (1, 1, 1, LONG + 1), (3, (LONG + 1) // 2), modes[2], fill=specials_at_the_ends)
    yield over("errors", (1, 2, 3, 3), (-1, 2), modes[0])
    yield refused("align_corners", x=Data((1, 2, 3, 3)), size=4, align_corners=True)
    yield refused("empty", x=Data((1, 2, 0, 3)), size=4)


generate_tests(globals(), "conv2d conv2d_transpose", convolution_cases)
generate_tests(globals(), "max_pool2d avg_pool2d", pooling_cases)
generate_tests(globals(), "interpolate2d", interpolation_cases)
