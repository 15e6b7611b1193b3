"""Softmax and the norms."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import DType, Shape
from opconform.harness.fills import Fill
from opconform.suites.elementwise_cases import LONG
from opconform.suites.lane_cases import Lanes, axis_errors, lane_cases, on_x
from opconform.suites.lane_fills import along, faint, masked, repeated, rising, squarable, steep

SOFTMAXES = Lanes([fills.equal, masked], outliers=[30], values=[steep, masked, rising], long_rows=1)
NORMS = Lanes([repeated(fills.normal)], outliers=[3000], values=[squarable, faint], long_rows=1)
EPSILONS = (1e-3, 0.3, 1e-12)


def softmax_cases(op: Op, dtype: DType) -> Iterator[Case]:
    over = on_x()
    yield from lane_cases(over, dtype, SOFTMAXES)
    yield from (over("output", (257, 2), -1, rows) for rows in (steep, fills.normal))
    yield from (over("grad", (9, 7), -1, rows) for rows in (steep, masked))
    yield from axis_errors(over)


def _parameters(op: Op, shape: Shape, *names: str) -> dict[str, Data]:
    """The named parameters that the op has, and the statistics that batch_norm always takes."""
    kinds = {"mean": fills.normal, "variance": fills.positive} | dict.fromkeys(names, fills.normal)
    return {name: Data(shape, fill=repeated(fill)) for name, fill in kinds.items() if name in op.parameters}


def _laid_out(op: Op, shape: Shape, axis: int) -> tuple[Shape, Any, Shape, dict[str, Any]]:
    """How the norm treats lanes along that axis of that shape: x's shape, its lane axes, the parameters' shape."""
    axis, rank = axis % len(shape), len(shape)
    if op.name in ("layer_norm", "rms_norm"):  # whose lanes are always innermost
        shape = (*shape[:axis], *shape[axis + 1 :], shape[axis])
        return shape, -1, shape[-1:], {}
    lanes = tuple(length for each, length in enumerate(shape) if each != axis)
    count, innermost = math.prod(lanes), axis == rank - 1
    attrs: dict[str, Any] = {"training": True} if op.name == "batch_norm" else {"groups": max(count, 1)}
    if innermost:
        return (1, count, shape[axis]), -1, (count,), attrs
    return (1, shape[axis], count), 1, (count,), attrs | {"layout": "NHWC"}


def _lanes_of_norm(op: Op, dtype: DType) -> Iterator[Case]:
    def over(check: str, shape: Shape, axis: int, rows: Fill, /, **more: Any) -> Case:
        """Large cases do without parameters, to save time; so does every other small one."""
        x, lane_axis, channels, attrs = _laid_out(op, shape, axis)
        affine = more.get("typical") or check == "grad" or (axis == -1 and math.prod(shape) < 5000)
        parameters = _parameters(op, channels, *["weight", "bias"] * bool(affine))
        return case(check, x=Data(x), **parameters, **attrs, **more, fill=along(lane_axis, rows))

    # Frameworks differ on the statistics of no elements and, in batch_norm, of one.
    for each in lane_cases(over, dtype, NORMS):
        x = each.arguments["x"].shape
        lane = x[1] if each.arguments.get("layout") == "NHWC" else x[-1]
        if lane > (op.name == "batch_norm") and (all(x) or op.name in ("layer_norm", "rms_norm")):
            yield each


def trailing_norm_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def over(check: str, shape: Shape, axis: int, *names: str, rows: Fill = fills.normal, **more: Any) -> Case:
        lanes = along(tuple(range(axis % len(shape), len(shape))), rows)
        return case(check, x=Data(shape), **_parameters(op, shape[axis:], *names), axis=axis, fill=lanes, **more)

    yield from _lanes_of_norm(op, dtype)
    yield over("output", (3, 5, 4, 6), 1, "weight", "bias", typical=True)
    for axis, names in ((0, ["weight"]), (1, ["bias"]), (-2, ["weight", "bias"]), (-3, []), (3, ["weight"])):
        yield from (over(check, (2, 3, 3, 3), axis, *names) for check in ("attrs", "grad"))
    for epsilon in EPSILONS:
        yield from (over(check, (9, 5), -1, rows=faint, epsilon=epsilon) for check in ("attrs", "grad"))
    yield over("output", (2, 4, 3, 3), 1, rows=fills.offset, views={"x": "channels_last"})
    yield over("grad", (2100, 3), -1, "weight", "bias", cotangent=fills.positive)
    yield from (case("errors", x=Data((2, 3)), axis=axis) for axis in (2, -3))
    for name in _parameters(op, (), "weight", "bias"):
        yield from (case("errors", x=Data((2, 3)), **{name: Data(shape)}) for shape in [(2,), (4,)])


def channel_norm_cases(op: Op, dtype: DType) -> Iterator[Case]:
    modes: list[dict[str, Any]] = [{"groups": 2}, {"groups": 1}, {"groups": 6}, {"groups": 3}]
    if op.name == "batch_norm":
        modes = [{"training": True}, {"training": False}]

    def over(check: str, shape: Shape, *names: str, layout: str = "NCHW", **more: Any) -> Case:
        shape = (shape[0], *shape[2:], shape[1]) if layout == "NHWC" else shape
        parameters = _parameters(op, (shape[1 if layout == "NCHW" else -1],), *names)
        return case(check, **{"x": Data(shape), **parameters, "layout": layout, **modes[0], **more})

    yield from _lanes_of_norm(op, dtype)
    yield over("output", (3, 6, 4, 5), "weight", "bias", typical=True, **modes[-1])
    for mode in modes:
        for layout in ("NCHW", "NHWC"):
            yield from (
                over(check, (2, 6, 6, 3), "weight", "bias", layout=layout, **mode) for check in ("attrs", "grad")
            )
    shape: Shape
    for shape, names in (((3, 4), ["weight"]), ((2, 4, 5), ["bias"]), ((2, 4, 2, 3, 2), []), ((2, 2, 1, 2, 2, 3), [])):
        yield from (over(check, shape, *names) for check in ("output", "grad"))
        yield over("output", shape, *names, layout="NHWC")
    for shape in ((2, 4, 2, 2), (2, 8, 4, 4), (1, 34, 7, 9), (2, 4, 35, 31)):
        yield over("output", shape, fill=fills.offset, views={"x": "channels_last"})
        yield over("output", shape, fill=fills.offset, layout="NHWC" if shape[1] % 8 else "NCHW")
    for epsilon in EPSILONS:
        yield from (over(check, (2, 8, 3), fill=along(None, faint), epsilon=epsilon) for check in ("attrs", "grad"))
    yield over("grad", (1050, 2, 2), "weight", "bias", cotangent=fills.positive)
    yield over("output", (0, 6, 3), "weight", **modes[-1])
    yield case("errors", **over("errors", (4, 4)).arguments | {"x": Data((4,))})
    for name in _parameters(op, (), "weight", "bias"):
        yield over("errors", (2, 4, 3), **{name: Data((3,))}, **modes[1])
    if op.name == "group_norm":
        yield from (over("errors", (2, 6, 4), groups=groups) for groups in (4, 0, 12))
    else:
        yield from _given_statistics(over)


def _given_statistics(over: Any) -> Iterator[Case]:
    for fill in (fills.mixed, fills.moderate, fills.wide):
        for layout in ("NCHW", "NHWC"):
            yield over("output", (2, 19, 3, 7), "weight", "bias", layout=layout, training=False, fill=fill)
    for epsilon in (1e-5, *EPSILONS):
        slight = Data((19,), fill=_slight)
        yield from (over(c, (2, 19, 3), training=False, variance=slight, epsilon=epsilon) for c in ("attrs", "grad"))
    yield over("output", (2, 4, 9), training=False, fill=fills.offset, mean=Data((4,), fill=fills.offset))
    yield over("grad", (2, 4, 9), "weight", training=False, fill=fills.wide)
    yield over("output", (1, 4), training=False)
    yield over("output", (1, 3, LONG // 3), training=False, fill=repeated(fills.mixed))


def _slight(draw: fills.Draw) -> Any:
    """Variances from zero up to those that hide an epsilon."""
    return np.geomspace(1e-12, 1, draw.size) - 1e-12


generate_tests(globals(), "softmax log_softmax", softmax_cases)
generate_tests(globals(), "layer_norm rms_norm", trailing_norm_cases)
generate_tests(globals(), "group_norm batch_norm", channel_norm_cases)
