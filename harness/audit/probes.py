"""Probes decide whether a fault can change an op's result at all.

They take only the outline of a few calls from the tests. Their data, sizes, layouts and attribute values are their own,
so that a gap in the tests is not a gap in the probes too.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args, get_origin

import numpy as np

from opconform.harness import fills
from opconform.harness.audit.faults import THRESHOLDS
from opconform.harness.case import Case, Data
from opconform.harness.derive import SMALL
from opconform.harness.dtypes import FLOAT, DType, is_inexact
from opconform.harness.mutation import largest_array, map_data, resized
from opconform.harness.op import Op
from opconform.harness.signature import Parameter

_FILLS = [fills.normal, fills.small_integers, fills.mixed, fills.specials, fills.extremes, fills.wide, fills.moderate]
_FILLS += [fills.near_ties, fills.neighbours, fills.offset, fills.negative]
_FINITE_FILLS = [fills.normal, fills.small_integers, fills.extremes, fills.offset, fills.constant(1000)]
_OUTLINES = 3
_LARGEST = 6 * THRESHOLDS[-1]


def probes_for(op: Op, dtype: DType, cases: Sequence[Case]) -> list[Case]:
    plain = [case for case in cases if case.check != "errors" and not (case.base or case.unless or case.refusal)]
    outlines = [_outline(case, op) for case in sorted(plain, key=lambda case: not case.typical) if case.size <= SMALL]
    probes = [probe for outline in outlines[:_OUTLINES] for probe in _variations(outline, op, dtype)]
    probes += _stretched(outlines[0], op, dtype) if outlines else ()
    for number, probe in enumerate(probes):
        probe.id = f"probe/{number}/{probe.describe()}"
    return sorted(probes, key=lambda probe: probe.size)


def _outline(case: Case, op: Op) -> Case:
    """A hand-written test's data operands become ones to draw. Any fill but the ordinary one is taken as a domain."""

    def drawn(value: Any) -> Any:
        if isinstance(value, list):
            return [drawn(each) for each in value]
        return Data(value.shape) if isinstance(value, np.ndarray) else value

    arguments = {name: drawn(value) if name in op.data_operands else value for name, value in case.arguments.items()}
    return Case("output", arguments, fills.normal if op.is_elementwise or case.fill in _FILLS else case.fill)


def _variations(outline: Case, op: Op, dtype: DType) -> Iterator[Case]:
    any_data, arguments = outline.fill is fills.normal, outline.arguments
    for fill in _FILLS if any_data else [outline.fill]:
        yield replace(outline, fill=fill)
    for view in ("transposed", "stepped", "reversed"):
        yield replace(outline, views=dict.fromkeys(op.data_operands, view))
    if dtype in FLOAT and op.gradient:
        for fill in _FINITE_FILLS if any_data else [outline.fill]:
            yield replace(outline, check="grad", fill=fill)
        yield replace(outline, check="grad", views=dict.fromkeys(op.data_operands, "stepped"))
    lengths = {length for data in outline.operands() for length in data.shape}
    candidates = [resized(arguments, {length: 0}) for length in lengths]
    candidates += [map_data(arguments, lambda data: data._replace(shape=()))]
    candidates += [map_data(arguments, lambda data: data._replace(shape=(1,) * (5 - len(data.shape)) + data.shape))]
    for name, parameter in op.parameters.items():
        value = arguments.get(name, parameter.default)
        candidates += [arguments | {name: other} for other in _other_values(parameter, value)]
    for each in candidates:
        if largest_array(op, dtype, each) <= SMALL:
            yield replace(outline, arguments=each)
    for each in _invalid(arguments, op):
        if largest_array(op, dtype, each) == math.inf:
            yield replace(outline, check="errors", arguments=each)
    yield replace(outline, check="memory")


def _other_values(parameter: Parameter, value: Any) -> list[Any]:
    if isinstance(value, Data):
        return [value._replace(shape=(*value.shape[:-1], 1))] + [0.1, 2**24 + 1] * (float in parameter.options)
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [0.7 * value + 0.1]
    choices = [choice for option in parameter.options if get_origin(option) is Literal for choice in get_args(option)]
    return [*choices, 1, -1, 2] if int in parameter.options else choices


def _invalid(arguments: dict[str, Any], op: Op) -> Iterator[dict[str, Any]]:
    if "axis" in op.parameters:
        yield arguments | {"axis": 9}
    for name in op.data_operands[1:]:
        if isinstance(data := arguments.get(name), Data) and data.shape:
            yield arguments | {name: data._replace(shape=(*data.shape[:-1], data.shape[-1] + 2))}


def _stretched(outline: Case, op: Op, dtype: DType) -> Iterator[Case]:
    """Just past each threshold, with a tail, by growing whichever dimension allows it."""
    lengths = sorted({length for data in outline.operands() for length in data.shape if length > 1}, reverse=True)
    for past in THRESHOLDS:
        changes = ({n: n * past // max(outline.size, 1) + extra} for n in lengths for extra in (1, 2))
        grown = (resized(outline.arguments, change) for change in changes)
        arguments = next((each for each in grown if largest_array(op, dtype, each) <= _LARGEST), None)
        if arguments and outline.fill is fills.normal:
            kinds = [fills.positive, fills.small_integers, fills.planted(1, 1, fills.constant(0))]
            kinds += [fills.planted(np.nan, where) for where in (0, 1)] if is_inexact(dtype) else []
            yield from (replace(outline, arguments=arguments, fill=fill) for fill in kinds)
