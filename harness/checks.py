"""One case on one place, from its data to its result."""

import math
from functools import lru_cache
from itertools import pairwise
from traceback import walk_tb

import numpy as np

from opconform.harness.call import Call
from opconform.harness.case import Case
from opconform.harness.compare import identical, same_values
from opconform.harness.dtypes import NAME, Array, DType
from opconform.harness.errors import Nonconforming, Unsupported, describe_exception
from opconform.harness.expectation import Mismatch
from opconform.harness.explain import describe_fault, error_curve
from opconform.harness.fills import binades
from opconform.harness.invoke import Invocation, can_invoke, prepare
from opconform.harness.keys import LAYOUTS
from opconform.harness.memory import SAME, laid_out
from opconform.harness.op import Op
from opconform.harness.place import Place
from opconform.harness.results import Failure, Result
from opconform.harness.sample import Sample
from opconform.harness.selection import select, select_for
from opconform.harness.settings import Settings
from opconform.harness.traits import traits_of

_sample = lru_cache(maxsize=4)(Sample)


class Examiner:
    """Runs the cases of one op in one dtype on one place."""

    def __init__(self, op: Op, dtype: DType, place: Place, settings: Settings) -> None:
        self.op, self.dtype, self.place, self.settings = op, dtype, place, settings
        self.traits = traits_of(place.traits, op.name)

    def applies(self, case: Case) -> bool:
        if case.unless in self.traits or (case.refusal and not self.place.front_end):
            return False
        return can_invoke(self.place, case.via)

    def blank(self, check: str) -> Result:
        return Result(self.place.name, self.op.name, NAME[self.dtype], check, family=self.op.family)

    def declined(self) -> Result | None:
        """The result that stands for every case, if the place has no kernel at all."""
        result = self.blank("output")
        try:
            self._note_kernel(result, None, gradient=False)
        except Unsupported as reason:
            result.reason = str(reason)
            return result
        return None

    def sample(self, case: Case, reseed: int = 0) -> Sample:
        settings = self.settings
        return _sample(case.base or case, self.op, self.dtype, settings.seed + reseed, settings.profile, self.traits)

    @np.errstate(all="ignore")
    def examine(self, case: Case) -> Result:
        result, sample = self.blank(case.check), self.sample(case)
        try:
            self.verify(case, sample, result)
        except Unsupported as reason:
            result.cases, result.unsupported, result.reason = 0, 1, str(reason).strip().partition("\n")[0] or "declined"
            return result
        except Nonconforming as fault:
            if isinstance(fault, Mismatch):
                result.max_ulp, result.bound_share = fault.comparison.max_ulp, fault.comparison.bound_share
                result.elements = math.prod(fault.shape)
            kind = "gradient" if case.check == "grad" and isinstance(fault, Mismatch) else fault.kind
            result.failures = [Failure(case.id, kind, describe_fault(fault, sample, self))]
        result.failed, result.tolerances = len(result.failures), case.given.tolerances if case.given else []
        result.verdict = "fail" if result.failed else "pass"
        return result

    def verify(self, case: Case, sample: Sample, result: Result) -> None:
        """Raises Nonconforming or Unsupported, unless the case passes."""
        refusing = case.check == "errors" or case.refusal is not None
        self._note_kernel(result, None if refusing else sample.call, case.check == "grad")
        if refusing:
            self._expect_refusal(case, sample.call, result)
        else:
            self._expect_outputs(case, sample, result)

    def _note_kernel(self, result: Result, call: Call | None, gradient: bool) -> None:
        op, place = self.op, self.place  # only the front end falls back to another place
        selection = (
            select_for(call, place, place.front_end)
            if call
            else select(op, place, self.dtype, LAYOUTS[0], gradient, place.front_end)
        )
        result.kernel, result.library = selection.describe(), selection.library
        if selection.falls_back:
            raise Unsupported(f"{op.name}{' gradient' * gradient} has no kernel for {selection.chain.keys[0]}")

    def call_kernel(self, invocation: Invocation, result: Result) -> tuple[tuple[Array, ...], tuple[object, ...]]:
        """The outputs on the host and on the place. Whatever the kernel raises becomes a fault or Unsupported."""
        result.cases += 1
        try:
            outputs = invocation.run()
            return tuple(np.asarray(invocation.to_host(output)) for output in outputs), outputs
        except (Nonconforming, Unsupported, KeyboardInterrupt):
            raise
        except BaseException as error:
            if self.place.is_unsupported(error):
                raise Unsupported(str(error)) from error
            raise Nonconforming("exception", f"raised {describe_exception(error)}{_hint(self.op, error)}") from error

    def invocation(self, call: Call, case: Case) -> Invocation:
        copies = laid_out(call, case.views)
        for before, name in pairwise(self.op.data_operands) if SAME in case.views.values() else ():
            if case.views.get(name) == SAME and identical(call.arguments[before], call.arguments[name]):
                copies.arguments[name] = copies.arguments[before]
        try:
            return prepare(self.place, copies, case.via)
        except Unsupported:
            raise
        except Exception as error:
            if self.place.is_unsupported(error) or case.check == "errors":  # which never reached the kernel
                raise Unsupported(str(error)) from error
            raise Nonconforming("exception", f"moving the inputs raised {describe_exception(error)}") from error

    def _expect_refusal(self, case: Case, call: Call, result: Result) -> None:
        wanted, word = case.refusal or ((TypeError, ValueError, IndexError), "")
        try:
            outputs, _ = self.call_kernel(self.invocation(call, case), result)
        except Nonconforming as fault:
            error = fault.__cause__
            if error is None:
                raise
            names_cause = word in str(error) and (not word or self.op.name in str(error))
            if self.place.front_end and not (isinstance(error, wanted) and names_cause):
                raise Nonconforming(
                    "contract", f"{fault}, which is not the error due or does not name its cause"
                ) from None
        else:
            shapes = ", ".join(str(list(output.shape)) for output in outputs)
            raise Nonconforming("missing-error", f"invalid input was accepted, and gave the shape {shapes}")

    def _expect_outputs(self, case: Case, sample: Sample, result: Result) -> None:
        invocation = self.invocation(sample.call, case)
        try:
            outputs, on_place = self.call_kernel(invocation, result)
        except Nonconforming as fault:
            if fault.kind == "exception" and sample.short_expectation.unspecified is not None:
                return
            raise
        for output, returned in zip(outputs, on_place, strict=True):
            if output.dtype.kind == "O":
                kind = "None" if returned is None else f"a {type(returned).__name__}"
                raise Nonconforming("dtype", f"the kernel returned {kind}, which to_host does not turn into an array")
        inputs = [np.asarray(invocation.to_host(array)) for array in invocation.inputs]
        originals = sample.call if self.place.front_end else self.place.as_received(sample.call)
        for (name, before), after in zip(originals.arrays(), inputs, strict=False):
            if after.shape != before.shape or not same_values(before, after):
                raise Nonconforming("memory", f"the input {name} was changed, or did not survive the move to the place")
        measured = sample.judge(outputs)
        result.elements, result.max_ulp = sum(output.size for output in outputs), measured.max_ulp
        result.bound_share = measured.bound_share
        if case.fill is binades and case.check == "output":
            result.error_curve = error_curve(sample.expectation, outputs)
        if (relate := self.op.across_calls) and (
            broken := relate(
                sample.call, outputs, lambda call: self.call_kernel(self.invocation(call, case), result)[0]
            )
        ):
            raise Nonconforming("wrong-value", broken)
        if case.check == "memory":
            self._expect_independent_calls(case, sample, invocation, inputs, outputs, on_place, result)

    def _expect_independent_calls(
        self,
        case: Case,
        sample: Sample,
        first: Invocation,
        inputs: list[Array],
        outputs: tuple[Array, ...],
        on_place: tuple[object, ...],
        result: Result,
    ) -> None:
        """No output shares memory with an input or a later output, and no call remembers an earlier one."""
        for output in outputs if not self.op.may_alias else ():
            if output.flags.writeable and any(np.may_share_memory(output, array) for array in inputs):
                raise Nonconforming("memory", "the output shares memory with an input")
        kept, other = [output.copy() for output in outputs], self.sample(case, reseed=1)
        self.call_kernel(self.invocation(other.call, case), result)
        if not all(identical(was, np.asarray(first.to_host(now))) for was, now in zip(kept, on_place, strict=True)):
            raise Nonconforming("memory", "a later call changed the output of an earlier one")
        again, _ = self.call_kernel(first, result)
        sample.judge(again)
        if "nondeterministic" not in self.traits and not all(map(same_values, kept, again)):
            raise Nonconforming("memory", "the same call gave different results twice")
        fresh = [array for _, array in other.call.arrays()]
        if len(fresh) == len(inputs) and all(_is_live(array, first, index) for index, array in enumerate(inputs)):
            for array, values in zip(inputs, fresh, strict=True):
                array[...] = values
            try:
                other.judge(self.call_kernel(first, result)[0])
            except Mismatch as fault:
                try:
                    other.judge(self.call_kernel(self.invocation(other.call, case), result)[0])
                except Mismatch:
                    return  # wrong on fresh arrays too: a matter for the other checks, which can show the inputs
                raise Nonconforming("memory", f"after the inputs were overwritten in place, {fault}") from None


def _hint(op: Op, error: BaseException) -> str:
    """For a kernel that never began, because its parameters are not the op's."""
    *_, (innermost, _) = walk_tb(error.__traceback__)
    if not isinstance(error, TypeError) or innermost.f_code is not Call.apply.__code__:
        return ""
    advice = "; one that fills `out` needs @opconform.writes_out" * ("'out'" in str(error))
    return f"\n  a kernel is called as {op.signature}, and a gradient with g before these{advice}"


def _is_live(array: Array, invocation: Invocation, index: int) -> bool:
    """Whether writing to this host array writes to the place's."""
    return array.flags.writeable and np.may_share_memory(array, invocation.to_host(invocation.inputs[index]))
