"""The text of a standalone reproducer, which exits with a status other than 0 for as long as the fault is there."""

import textwrap
import zlib

import numpy as np

from opconform.harness.call import Call
from opconform.harness.compare import margin
from opconform.harness.dtypes import Array, bfloat16, float32, is_inexact, narrow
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
    index = tuple(map(int, np.unravel_index(fault.comparison.first, fault.got.shape)))
    got, want = np.asarray(fault.got[index]), np.asarray(fault.want[index])
    value = f"value = got[{fault.output}][{', '.join(map(str, index)) or '()'}]"
    if not is_inexact(got.dtype):
        return f"{value}.item()\nassert value == {want.item()}, value"
    allowed, parts = fault.allowed, {".real": np.real, ".imag": np.imag} if got.dtype.kind == "c" else {"": np.real}
    fault.want = fault.want if want.dtype.char in "dgDG" else fault.want.astype(float)
    lines = []
    for suffix, part in parts.items():
        right, dtype = part(np.asarray(fault.want[index])), part(got).dtype
        spread = np.broadcast_to(margin(part(fault.want), allowed, dtype), fault.got.shape)[index]
        spread = spread if np.isfinite(right) else 0
        low, high = right - spread, right + spread
        if allowed.within and np.isfinite(right):
            least, most = (np.broadcast_to(each, fault.got.shape)[index] for each in allowed.within)
            low, high = np.fmax(low, least), np.fmin(high, most)
        seen, low, high, right = (float(narrow(np.asarray(each), dtype)) for each in (part(got), low, high, right))
        name = f"float(value{suffix})"
        if np.isnan(right):
            test = f"np.isnan({name})"
        else:
            test = f"{name} == {literal(right)}" if low == high else f"{literal(low)} <= {name} <= {literal(high)}"
        if seen == 0 and low <= 0 <= high and fault.comparison.kind == "signed-zero":
            test += f" and {'' if np.signbit(right) else 'not '}np.signbit({name})"
        lines.append(f"assert {test}, f'got {{{name}}}, want {right}'")
    return "\n".join([value, *lines])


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
