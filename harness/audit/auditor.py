"""Runs one op's tests, in one dtype, against each fault."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from opconform.harness.audit.faults import Fault, faults_for
from opconform.harness.audit.probes import probes_for
from opconform.harness.audit.wrong import Outputs
from opconform.harness.call import Call
from opconform.harness.case import Case
from opconform.harness.checks import Examiner
from opconform.harness.compare import same_values
from opconform.harness.derive import SMALL
from opconform.harness.dtypes import NAME, DType
from opconform.harness.expectation import evaluate
from opconform.harness.memory import laid_out
from opconform.harness.op import Op
from opconform.harness.place import Kernel, Place, get_place
from opconform.harness.settings import Settings

_GROSS = 0.25  # of the largest right value
_REMEMBERED = 8


class Escape(NamedTuple):
    kind: str
    fault: str
    witness: str  # a call on which the fault shows


class Audit(NamedTuple):
    op: str
    dtype: str
    caught: int
    escapes: list[Escape]
    false_alarms: list[str]  # the cases that the correct kernel fails


class Auditor:
    def __init__(self, op: Op, dtype: DType, seed: int) -> None:
        self.op, self.dtype = op, dtype
        self.fault: Fault | None = None
        kernels, gradients = ({op.name: self._kernel(is_gradient)} for is_gradient in (False, True))
        place = get_place(Place(kernels, gradients, takes_scalars=True, name="audit"))
        self.examiner = Examiner(op, dtype, place, Settings(seed=seed))
        self.remembered: OrderedDict[Any, Outputs] = OrderedDict()

    @np.errstate(all="ignore")
    def audit(self, cases: Sequence[Case], more_probes: Sequence[Case] = ()) -> Audit:
        """Long cases cost the most, so they are kept for the faults that short ones miss and that can show at all."""
        cases = sorted(filter(self.examiner.applies, cases), key=lambda case: case.size)
        false_alarms = [case.id for case in cases if case.given and self._fails(case, None)]
        cases = [case for case in cases if case.id not in false_alarms]
        faults = faults_for(self.op)
        caught = self._exposed(faults, [case for case in cases if case.size <= SMALL])
        probes = [*probes_for(self.op, self.dtype, [*cases, *more_probes]), *filter(self.examiner.applies, more_probes)]
        shown = self._exposed([fault for fault in faults if fault not in caught], probes, probing=True)
        caught |= self._exposed(shown, [case for case in cases if case.size > SMALL])
        missed = {fault: case for fault, case in shown.items() if fault not in caught}
        escapes = [Escape(fault.kind, fault.name, f"{case.check}/{case.describe()}") for fault, case in missed.items()]
        return Audit(self.op.name, NAME[self.dtype], len(caught), escapes, false_alarms)

    def _exposed(self, faults: Iterable[Fault], cases: Sequence[Case], probing: bool = False) -> dict[Fault, Case]:
        """For each fault, the first case that shows it."""
        live, exposed = list(faults), dict[Fault, Case]()
        for case in cases:
            suspects = [fault for fault in live if fault.of_gradient == (case.check == "grad") and fault not in exposed]
            if not suspects:
                continue
            call, right = laid_out(self.examiner.sample(case).call, case.views), None
            if case.check != "errors":
                try:
                    right = self._right(call)
                except (ValueError, IndexError):
                    if probing:  # whose data left an index out of range
                        continue
                    raise
            for fault in suspects:
                wrong = None
                if not fault.stateful:
                    with suppress(Exception):
                        wrong = fault.run(call, self._right)
                    if right is None or (wrong is not None and _are_same(wrong, right)):
                        continue
                needs_no_rule = probing and fault.blatant and case.fill.__name__ == "normal"
                if self._fails(case, fault) or (needs_no_rule and _is_gross(wrong, right)):
                    exposed[fault] = case
        return exposed

    def _fails(self, case: Case, fault: Fault | None) -> bool:
        self.fault = fault
        return bool(self.examiner.examine(case).failed)

    def _kernel(self, is_gradient: bool) -> Kernel:
        def kernel(*args: Any, **kwargs: Any) -> Outputs:
            call = Call.received(self.op, args, kwargs, is_gradient)
            return self.fault.run(call, self._right) if self.fault else self._right(call)

        return kernel

    def _right(self, call: Call) -> Outputs:
        """Most faults leave most inputs as they are, so the reference would be asked the same again and again."""
        arrays = tuple((name, x.shape, x.dtype, x.tobytes()) for name, x in call.arrays())
        key = (arrays, repr([value for value in call.arguments.values() if not isinstance(value, np.ndarray | list)]))
        if key not in self.remembered:
            self.remembered[key] = evaluate(call)
            if len(self.remembered) > _REMEMBERED:
                self.remembered.popitem(last=False)
        self.remembered.move_to_end(key)
        return tuple(output.copy() for output in self.remembered[key])


def _are_same(first: Outputs, second: Outputs) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a.shape == b.shape and same_values(a, b) for a, b in pairs)


def _is_gross(wrong: Outputs | None, right: Outputs | None) -> bool:
    for ours, theirs in zip(right or (), wrong or (), strict=False):
        if ours.size > 1 and ours.shape == theirs.shape:
            ours, theirs = ours.astype(complex), theirs.astype(complex)
            if np.abs(ours - theirs).max() > _GROSS * np.abs(ours).max():
                return True
    return False
