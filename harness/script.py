"""The text of a standalone reproducer, which exits with a status other than 0 for as long as the fault is there."""

import textwrap
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.harness.call import Call
from opconform.harness.compare import margin
from opconform.harness.dtypes import Array, bfloat16, float32, float64, is_inexact, narrow
from opconform.harness.expectation import Expectation, Mismatch
from opconform.harness.source import DEFINITIONS, Source, array_source, assignments, literal

_MAX_SHOWN = 64  # elements


def script(title: str, call: Call, source: Source, kind: str, assertion: str) -> str:
    run = source.run
    if kind == "missing-error":
        run = f"try:\n{textwrap.indent(run, '    ')}\nexcept Exception as error:\n    print('refused:', error)\n"
        run += "else:\n    raise SystemExit(f'invalid input was accepted, and gave {got}')"
    body = [assignments(call, source.numpy_dtypes), "\n".join(filter(None, [source.moves, run])), assertion]
    used = [text for word, text in DEFINITIONS.items() if any(word in part for part in body)]
    comment = "\n".join(
        f"# {line}" for line in textwrap.wrap("".join(c if c.isprintable() else " " for c in title), 118)
    )
    return "\n\n".join(filter(None, [f"{comment}\n{source.definitions}", *used, *body])) + "\n"


def element_assertion(fault: Mismatch) -> str:
    """That the first wrong element is what the op's rule allows."""
    value = f"value = got[{fault.output}][{', '.join(map(str, fault.index)) or '()'}]"
    if not is_inexact(fault.got.dtype):
        return f"{value}.item()\nassert value == {fault.want.item()}, value"
    if fault.got.dtype.kind != "c":
        return f"{value}.item()\n{_part_assertion('value', np.real, fault)}"
    parts = [_part_assertion(f"value.{part.__name__}", part, fault) for part in (np.real, np.imag)]
    return "\n".join([f"{value}.item()", *parts])


def _part_assertion(name: str, part: Callable[[Any], Any], fault: Mismatch) -> str:
    dtype, want = part(fault.got).dtype, part(fault.want)
    low = high = want = want if want.dtype.char in "dg" else want.astype(float64)
    if np.isfinite(want):
        spread, (least, most) = margin(want, fault.allowed, dtype), fault.allowed.within or (-np.inf, np.inf)
        low, high = np.fmax(want - spread, least), np.fmin(want + spread, most)
    low, high, want = (float(narrow(np.asarray(each), dtype)) for each in (low, high, want))
    if np.isnan(want):
        test = f"np.isnan({name})"
    else:
        test = f"{name} == {literal(want)}" if low == high else f"{literal(low)} <= {name} <= {literal(high)}"
    if fault.comparison.kind == "signed-zero" and low <= 0 <= high:
        test += f" and {'not ' * (not np.signbit(want))}np.signbit({name})"
    return f"assert {test}, f'got {{{name}}}, want {want}'"


def whole_assertion(kind: str, outputs: tuple[Array, ...], expectation: Expectation) -> str:
    """For a fault that no one element shows."""
    if kind == "shape":
        shapes = [want.shape for want in expectation.wants]
        return f"shapes = [each.shape for each in got]\nassert shapes == {shapes}, shapes"
    if kind == "dtype":
        names = [str(spec.dtype) for spec in expectation.specs]
        return f"dtypes = [str(each.dtype).split('.')[-1] for each in out]\nassert dtypes == {names}, dtypes"
    rights = [array_source(right) for right in expectation.rounded if right.size <= _MAX_SHOWN]
    widened = (each.astype(float32) if each.dtype == bfloat16 else each for each in outputs)
    checksums = [zlib.crc32(repr(each.tolist()).encode()) for each in widened]
    return "\n".join(
        [
            "# There may be several right answers, so this only recognizes the wrong one that was seen.",
            "import zlib",
            "print('got', *got)",
            *[f"print('one right answer is', {', '.join(rights)})"] * (len(rights) == len(outputs)),
            f"assert [zlib.crc32(repr(each.tolist()).encode()) for each in got] != {checksums}, 'still wrong'",
        ]
    )
