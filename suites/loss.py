"""Losses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import DType, Shape
from opconform.harness.fills import Draw, Fill, named
from opconform.suites.elementwise_cases import LONG
from opconform.suites.lane_cases import Lanes, lane_cases
from opconform.suites.lane_fills import along, extreme_values, fractions, masked, outliers, steep
from opconform.suites.pointwise_cases import pointwise_cases


def _classes(axis: int, ignored: int | None = None) -> Fill:
    """Any class, the last and the first most often; with `ignored`, that label in every third place."""

    def fill(draw: Draw) -> Any:
        count = draw.earlier[0].shape[axis]
        labels = np.clip(draw.integers(-count // 4, count + count // 4), 0, max(count - 1, 0))
        return labels if ignored is None else np.where(np.arange(draw.size).reshape(draw.shape) % 3, labels, ignored)

    return named("classes" if ignored is None else f"classes+{ignored}", fill)


def distribution(draw: Draw) -> Any:
    weights = fractions(draw) + (np.arange(draw.shape[1]) == 0)
    return weights / weights.sum(axis=1, keepdims=True)


def _hard(check: str, shape: Shape, axis: int, rows: Fill, /, index: str = "int64", **more: Any) -> Case:
    lanes = (*shape[:axis], *shape[axis:][1:])
    labels = Data(lanes, index, _classes(axis, more.pop("ignored", None)))
    views = {"logits": more.pop("views")["x"]} if "views" in more else {}
    arguments = {"logits": Data(shape), "labels": labels, "axis": axis, **more}
    return case(check, **arguments, views=views, fill=along(axis, rows))


def _soft(check: str, shape: Shape, axis: int, rows: Fill, **more: Any) -> Case:
    labels = Data(shape, fill=along(axis, distribution))
    return case(check, logits=Data(shape), labels=labels, axis=axis, fill=along(axis, rows), **more)


def softmax_cross_entropy_cases(op: Op, dtype: DType) -> Iterator[Case]:
    lanes = Lanes([fills.equal], outliers=[30], values=[steep, masked], long_rows=1)
    for each in lane_cases(_hard, dtype, lanes):
        if each.arguments["logits"].shape[each.arguments["axis"]]:
            yield each
    for check in ("attrs", "grad"):
        yield _hard(check, (9, 5), -1, fills.normal, ignored=-100)
        yield _hard(check, (3, 5, 4), 1, fills.normal, index="int32", ignored=2, ignore_index=2)
        yield _hard(check, (9, 5), -1, fills.normal, ignored=255, ignore_index=255)
        yield _hard(check, (4, 5), -1, fills.normal, ignored=0, ignore_index=0)
    yield _soft("output", (3, 5, 4), 1, fills.normal, typical=True)
    for rows in (steep, fills.offset, fills.moderate, outliers(extreme_values(dtype), fills.normal)):
        yield from (_soft(check, (9, 19), -1, rows) for check in ("output", "grad"))
    for shape, axis in (((5,), 0), ((33, 3), 0), ((2, 1025), -1), ((0, 3), -1), ((3, 1), 1)):
        yield _soft("output", shape, axis, fills.normal)
    for start in (0, 6):
        yield _soft("output", (LONG,), 0, outliers(extreme_values(dtype), fills.normal, start))
    for label in (5, -1, 2**32):
        wrong = Data((3,), "int64", fills.planted(label, 1, _classes(-1)))
        yield _hard("errors", (3, 5), -1, fills.normal, labels=wrong, unless="unchecked_indices")
    yield _hard("errors", (3, 5), -1, fills.normal, axis=2)
    yield from (_hard("errors", (3, 5), -1, fills.normal, labels=each) for each in (Data((4,), "int64"), Data((3, 4))))


def _saturating(draw: Draw) -> Any:
    return draw.rng.uniform(-1, 1, draw.shape) * draw.pick([20, 120, 800])


def sigmoid_cross_entropy_cases(op: Op, dtype: DType) -> Iterator[Case]:
    return pointwise_cases(
        lambda shape: {"logits": Data(shape), "labels": Data(shape, fill=fractions)},
        [{}],
        [_saturating, fills.extremes],
    )


def huber_loss_cases(op: Op, dtype: DType) -> Iterator[Case]:
    return pointwise_cases(
        lambda shape: {"x": Data(shape), "y": Data(shape)},
        [{}, {"delta": 0.3}, {"delta": 2.7}, {"delta": 300.0}],
        [fills.neighbours, fills.offset, fills.extremes],
    )


generate_tests(globals(), "softmax_cross_entropy", softmax_cross_entropy_cases)
generate_tests(globals(), "sigmoid_cross_entropy", sigmoid_cross_entropy_cases)
generate_tests(globals(), "huber_loss", huber_loss_cases)
