"""Shrinking a failure and writing it as a standalone script. Each smaller call is tried in the place's sandbox."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from opconform.harness.call import Call
from opconform.harness.case import Case
from opconform.harness.checks import Examiner
from opconform.harness.dtypes import Array
from opconform.harness.errors import Nonconforming, Unsupported
from opconform.harness.expectation import Expectation, Given, Mismatch, evaluate
from opconform.harness.explain import one_element
from opconform.harness.journal import Journal
from opconform.harness.memory import laid_out
from opconform.harness.results import Failure
from opconform.harness.sandbox import Died, Sandbox
from opconform.harness.script import element_assertion, script, whole_assertion

_TRIES = 40
_TRIES_IF_SLOW = 3  # where each costs a compilation, or a new interpreter
_SMALL_ENOUGH = 8  # elements
_MAX_SCRIPT = 1 << 19  # characters


class Seen(NamedTuple):
    kind: str
    message: str
    assertion: str = ""
    element: Call | None = None  # the call that computes just the wrong element


@dataclass
class _Probe:
    """A sandbox's job: make one call, and write down what is wrong with it."""

    examiner: Callable[[], Examiner]
    case: Case
    call: Call

    @np.errstate(all="ignore")
    def __call__(self, journal: Journal, first_step: int) -> bool:
        if first_step:
            return True
        journal.announce(0, self.case.id)
        examiner, case = self.examiner(), self.case
        sample, result = examiner.sample(case), examiner.blank(case.check)
        try:
            examiner.verify(case, sample, result)
        except Unsupported:
            pass
        except Mismatch as fault:
            kind = "gradient" if case.check == "grad" else fault.kind
            journal.write(Seen(kind, "", element_assertion(fault), one_element(self.call, fault.index, fault.shape)))
        except Nonconforming as fault:
            assertion = ""
            if fault.kind in ("shape", "dtype", "wrong-value"):
                outputs, _ = examiner.call_kernel(examiner.invocation(sample.call, case), result)
                assertion = whole_assertion(fault.kind, outputs, sample.expectation)
            journal.write(Seen(fault.kind, str(fault).strip().partition("\n")[0][:200], assertion))
        return examiner.place.healthy()


@np.errstate(all="ignore")
def reproducer(failure: Failure, case: Case, make_examiner: Callable[[], Examiner], sandbox: Sandbox) -> str:
    """Empty if the fault takes more than one call to show, or shows only now and then."""
    examiner = make_examiner()
    place, call, views = examiner.place, examiner.sample(case).call, case.views
    if not place.script or failure.kind in ("memory", "contract"):
        return ""
    is_slow = "sampled_shapes" in examiner.traits or (failure.kind == "crash" and not place.forkable)
    tries = iter(range(_TRIES_IF_SLOW if is_slow else _TRIES))

    def shows(call: Call, views: Any) -> Seen | None:
        given = replace(case.given or Given(), cotangents=call.cotangents) if call.cotangents else case.given
        exact = Case(case.check, call.arguments, unspecified=True, views=views, via=case.via, given=given, id=case.id)
        entries = list(sandbox.run(_Probe(make_examiner, exact, call), examiner.settings.case_timeout))
        found = [Seen(each.verdict, each.message) if isinstance(each, Died) else each for each in entries]
        return next((each for each in found if each.kind == failure.kind), None)

    def first_to_show(candidates: Iterator[Call]) -> tuple[Call, Seen] | None:
        affordable = (each for _, each in zip(tries, candidates, strict=False))
        return next(((each, found) for each in affordable if (found := shows(each, views))), None)

    seen = Seen(failure.kind, failure.message) if failure.kind == "timeout" else shows(call, views)
    if seen is None:
        return ""
    if not (case.check == "errors" or case.given or failure.kind == "timeout"):
        if views and (dense := shows(call, {})):
            seen, views = dense, {}
        call, seen = first_to_show(_repeats_of(seen.element, call)) or (call, seen)
        while smaller := first_to_show(_halves(call)):
            call, seen = smaller
    call = call if case.check == "errors" else place.as_received(call)
    call = laid_out(call, views)
    title = f"{case.id} on {place.name} {place.version}".strip() + f" [{failure.kind}] {seen.message}"
    try:
        text = script(title, call, place.script(call, case.via), failure.kind, seen.assertion)
    except (TypeError, ValueError):  # invalid input for a kernel that needs its outputs made for it
        return ""
    return text if len(text) <= _MAX_SCRIPT else ""


def _size(call: Call) -> int:
    return max((array.size for _, array in call.arrays()), default=0)


def _repeats_of(element: Call | None, call: Call) -> Iterator[Call]:
    """The wrong element alone, and then so many times over that a vector loop or a thread pool takes it."""
    lengths = [length for length in (1, 64, 1024, 65536) if length < _size(call)]
    for length in lengths if element else ():
        yield element.map(lambda _, array, length=length: array.repeat(length))  # type: ignore[misc, union-attr]


def _halves(call: Call) -> Iterator[Call]:
    """Each valid call that keeps half of each axis of one length. They may have to agree, so they go together."""
    if _size(call) <= (1 if call.op.is_elementwise else _SMALL_ENOUGH):
        return
    for length in sorted({n for _, array in call.arrays() for n in array.shape if n > 1}, reverse=True):
        for part in (slice(-(-length // 2)), slice(length // 2, None)):

            def cut(_: str, array: Array, length: int = length, part: slice = part) -> Array:
                return np.array(array[tuple(part if n == length else slice(None) for n in array.shape)])

            if _is_valid(half := call.map(cut)):
                yield half


def _is_valid(call: Call) -> bool:
    try:
        shapes = [output.shape for output in evaluate(Call(call.op, call.arguments))]
        Expectation(call).wants  # noqa: B018
    except (ValueError, TypeError, IndexError):
        return False
    return all(g.shape == shape for g, shape in zip(call.cotangents or (), shapes, strict=False))
