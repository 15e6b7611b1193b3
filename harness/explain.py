"""Saying what went wrong, in the order that a person needs it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from opconform.harness.bounds import CORRECTLY_ROUNDED
from opconform.harness.call import Call
from opconform.harness.case import Case
from opconform.harness.compare import ulp
from opconform.harness.dtypes import FLOAT, Array, float_format, is_inexact, narrow
from opconform.harness.errors import Nonconforming, Unsupported
from opconform.harness.expectation import Expectation, Mismatch
from opconform.harness.sample import Sample

if TYPE_CHECKING:
    from opconform.harness.checks import Examiner

MAX_MESSAGE = 1000  # characters; some frameworks raise with pages of stack
_CURVE_POINTS = 48


def describe_fault(fault: Nonconforming, sample: Sample, examiner: Examiner) -> str:
    call, notes = sample.call, getattr(fault, "__notes__", [])
    if not isinstance(fault, Mismatch):
        return "\n".join([str(fault).strip()[:MAX_MESSAGE], f"  {_arguments(call)}", *notes])
    index = fault.index
    name = sample.short_expectation.output_name(fault.output)
    element = one_element(call, index, fault.shape)
    got, want = fault.got, narrow(fault.want, fault.got.dtype)
    lines = [
        f"{fault}; the first is {name}[{', '.join(map(str, index))}]",
        f"  {_arguments(element or call)}",
        f"  got {_show(got)}, want {_show(want)} ({_bound(fault)})",
    ]
    if element and math.prod(fault.shape) > 1 and not notes and _passes(element, sample, examiner):
        lines.append("the same values pass at length 1")
    return "\n".join(lines + notes)


def one_element(call: Call, index: tuple[int, ...], shape: tuple[int, ...]) -> Call | None:
    """The call that computes just this element of an elementwise op."""
    if not call.op.is_elementwise or np.broadcast_shapes(*(array.shape for _, array in call.arrays())) != shape:
        return None
    return call.map(lambda _, array: np.broadcast_to(array, shape)[(*index, None)].copy())


def _passes(call: Call, sample: Sample, examiner: Examiner) -> bool:
    try:
        outputs, _ = examiner.call_kernel(examiner.invocation(call, Case("output", {})), examiner.blank("output"))
        Expectation(call, sample.profile, sample.traits).judge(outputs)
    except (Nonconforming, Unsupported):
        return False
    return True


def _arguments(call: Call) -> str:
    shown = {name: value for name, value in call.arguments.items() if value is not None}
    shown |= {"g": list(call.cotangents) if len(call.cotangents) > 1 else call.cotangents[0]} if call.cotangents else {}
    return ", ".join(f"{name} = {_show(value)}" for name, value in shown.items())


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_show, value[:4]))}{', ...' * (len(value) > 4)}]"
    if not isinstance(value, np.ndarray | np.generic):
        return str(value) if isinstance(value, np.dtype) else repr(value)
    flat = np.ravel(value)
    flat = flat.astype(np.float32) if flat.dtype.kind == "V" else flat
    if flat.size == 1:
        return str(flat[0])
    items = [*map(str, flat[:3]), "...", *map(str, flat[-2:])] if flat.size > 8 else map(str, flat)
    return f"{value.dtype}{list(value.shape)} [{', '.join(items)}]"


def _bound(fault: Mismatch) -> str:
    dtype, want, allowed = fault.got.dtype, fault.want, fault.allowed
    if not is_inexact(dtype) or not np.isfinite(want):
        return "exact"
    spacing = ulp(np.asarray(np.abs(want), np.float64), dtype)
    limit = float(allowed.ulps + np.fmax(allowed.slack or 0, 0) / spacing)
    if limit == CORRECTLY_ROUNDED:
        return "exact"
    error = float(np.abs(fault.got.astype(want.dtype) - want) / spacing)
    if not np.isfinite(error):
        return "finite" if abs(want) <= float_format(dtype).max else "an overflow"
    return f"off by {error:.3g} ULP, where {limit:.3g} are allowed"


def error_curve(expectation: Expectation, outputs: tuple[Array, ...]) -> list[list[float]]:
    """The worst error in each stretch of the input, for a function of one variable with a ULP budget."""
    inputs, got = [array for _, array in expectation.wide.arrays()], outputs[0]
    if (
        len(inputs) != 1
        or inputs[0].dtype.kind != "f"
        or got.dtype not in FLOAT
        or not expectation.call.op.is_elementwise
    ):
        return []
    x, want = inputs[0].astype(np.float64).reshape(-1), expectation.wants[0].reshape(-1)
    if want.dtype == got.dtype or np.max(expectation.allowed[0].ulps) == CORRECTLY_ROUNDED:
        return []
    error = (np.abs(got.astype(want.dtype).reshape(-1) - want) / ulp(want, got.dtype)).astype(np.float64)
    order = np.flatnonzero(np.isfinite(error))
    stretches = np.array_split(order[np.argsort(x[order])], _CURVE_POINTS)
    worst = [stretch[error[stretch].argmax()] for stretch in stretches if stretch.size]
    return [
        [float(f"{x[index]:.3g}") if abs(x[index]) < 1e308 else float(x[index]), round(float(error[index]), 2)]
        for index in worst
    ]
