"""What a call should give, and whether a place's outputs are that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.call import Call, as_tuple
from opconform.harness.compare import Comparison, allowed_at, compare, identical
from opconform.harness.differences import finite_differences, kernel_differences
from opconform.harness.dtypes import Array, Shape, float_format, is_inexact, narrow, wider
from opconform.harness.errors import Nonconforming
from opconform.harness.estimate import algorithms
from opconform.harness.shapes import Spec, sum_to_shape

# With no algorithm to analyse, a gradient may be off by this many roundoffs of its largest element.
_UNANALYSED_ROUNDOFFS = 16
# A test's rough expected values may be off by the greater of these, relative to their largest element.
_ROUGH_SHARE, _ROUGH_ROUNDOFFS = 1e-5, 8


@dataclass(frozen=True)
class Given:
    """What a hand-written test says about the outputs. Each sequence has an entry, or None, for each of them."""

    outputs: tuple[Array | None, ...] = ()
    atol: float | None = None
    rtol: float | None = None
    max_relative_error: float | None = None  # relative to the largest element
    ignored: tuple[int, ...] = ()
    cotangents: tuple[Any, ...] = ()
    is_rough: bool = False  # `outputs` need only be near the reference, though the kernel is still held to its bound

    @cached_property
    def tolerances(self) -> list[str]:
        values = {"atol": self.atol, "rtol": self.rtol, "max_relative_error": self.max_relative_error}
        return [f"{name}={value}" for name, value in values.items() if value is not None]

    def cotangents_from(self, drawn: tuple[Array, ...]) -> tuple[Array, ...]:
        pairs = zip(drawn, self.cotangents or [None] * len(drawn), strict=True)
        return tuple(g if own is None else np.broadcast_to(own, g.shape).astype(g.dtype) for g, own in pairs)

    def slack(self, want: Array) -> Any:
        size = np.where(np.isfinite(want), np.abs(want), 0)
        return (self.atol or 0) + (self.rtol or 0) * size + (self.max_relative_error or 0) * size.max(initial=0)


_NOTHING_GIVEN = Given()


class Mismatch(Nonconforming):
    """Some elements of one output are wrong. `got`, `want` and `allowed` are those of the first, as 0-d arrays."""

    def __init__(self, output: int, comparison: Comparison, got: Array, want: Array, allowed: Allowed) -> None:
        super().__init__(comparison.kind, "")
        self.output, self.comparison, self.shape = output, comparison, got.shape
        index = self.index
        self.got, self.want = np.array(got[index]), np.array(want[index])
        self.allowed = allowed_at(allowed, self.shape, index)

    @property
    def index(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.comparison.first, self.shape)))

    def within(self, shape: Shape, first: int, wrong: int) -> Self:
        """Place a fault that was found in a part of an output within the whole."""
        self.shape, self.comparison.first, self.comparison.wrong = shape, first, wrong
        return self

    def __str__(self) -> str:
        return f"{self.comparison.wrong} of {math.prod(self.shape)} elements are wrong"


def _widened(call: Call) -> Call:
    wide_dtype = call.op.wide_dtype if call.cotangents is None else wider
    return call.map(lambda _, array: array.astype(wide_dtype(array.dtype), copy=False))


def evaluate(call: Call) -> tuple[Array, ...]:
    """The reference's outputs, rounded to their dtypes."""
    with np.errstate(all="ignore"):
        expectation = Expectation(call)
        return tuple(
            np.array(narrow(w, spec.dtype)) for w, spec in zip(expectation.wants, expectation.specs, strict=True)
        )


class Expectation:
    """Use it with floating-point warnings off: references meet every special value."""

    def __init__(
        self, call: Call, profile: str = "default", traits: frozenset[str] = frozenset(), given: Given | None = None
    ):
        self.call, self.profile, self.given = call, profile, given or _NOTHING_GIVEN
        self.traits = _under_profile(traits, profile)
        promoted = call.with_arrays_for_scalars()
        self.specs: tuple[Spec, ...] = as_tuple(promoted.specs())
        if len({array.dtype for _, array in promoted.arrays()}) > 1:
            dtype = promoted.dtype()
            promoted = promoted.map(lambda name, x: x.astype(dtype) if name in call.op.data_operands else x)
        self.promoted, self.wide = promoted, _widened(promoted)

    @cached_property
    def _differences(self) -> list[tuple[Array, Array]]:
        return finite_differences(self.wide) if self.call.op.has_reference else kernel_differences(self.promoted)

    @cached_property
    def wants(self) -> tuple[Array, ...]:
        op, wide, own = self.call.op, self.wide, self.given.outputs
        if wide.cotangents is None:
            wants = wide.outputs_of(op.reference)
        elif op.gradient:
            wants = wide.outputs_of(op.gradient.reference)
        elif own:  # the gradients that a test leaves out are ignored
            wants = tuple(np.zeros(spec.shape, spec.dtype) for spec in self.specs)
        else:
            wants = tuple(g for g, _ in self._differences)
        if own and not self._checks_given_outputs:
            wants = tuple(want if mine is None else mine for want, mine in zip(wants, own, strict=True))
        return tuple(map(np.asarray, wants))

    @property
    def _checks_given_outputs(self) -> bool:
        """A test's own expected values are held to the op's rule too, unless they are the only standard."""
        has_reference = self.call.op.gradient if self.call.cotangents else self.call.op.has_reference
        return bool(has_reference) and not self.given.tolerances

    @cached_property
    def rounded(self) -> list[Array]:
        return [narrow(want, spec.dtype) for want, spec in zip(self.wants, self.specs, strict=True)]

    @cached_property
    def allowed(self) -> list[Allowed]:
        op, wants = self.call.op, self.wants
        if self.given.tolerances:
            return [
                Allowed(self.given.slack(w), any_zero_sign=True) if is_inexact(w.dtype) else Allowed() for w in wants
            ]
        dtype = next((spec.dtype for spec in self.specs if is_inexact(spec.dtype)), None) or self.promoted.dtype()
        trial = Trial(self.wide, wants, dtype, self.profile, self.traits)
        if self.wide.cotangents is None:
            found = self.wide.apply(op.rule, trial)
        elif op.gradient:
            found = self.wide.apply(op.gradient.rule or algorithms(), trial)
        else:
            scale = _UNANALYSED_ROUNDOFFS * trial.roundoff
            found = [
                Allowed(error + scale * np.fmax.reduce(np.abs(g), None, initial=0)) for g, error in self._differences
            ]
        allowed = [found] * len(wants) if isinstance(found, Allowed) else list(found)
        if self.wide.cotangents is not None:  # at a pole, or outside the domain, there is no gradient to get wrong
            if op.is_elementwise and (outside := np.isnan(Call(op, self.wide.arguments).apply(op.reference))).any():
                allowed = [_freed(a, sum_to_shape(outside, w.shape) > 0) for a, w in zip(allowed, wants, strict=True)]
            return [
                replace(_freed(a, ~np.isfinite(w)), any_zero_sign=True) for a, w in zip(allowed, wants, strict=True)
            ]
        return [_freed(each, self.unspecified) for each in allowed]

    @cached_property
    def unspecified(self) -> Any:
        """A mask of the elements that may be anything, even an exception; None if there are none."""
        mask = self.call.op.unspecified and Call(self.call.op, self.promoted.arguments).apply(self.call.op.unspecified)
        return np.asarray(mask) if np.any(mask) else None

    def judge(self, outputs: tuple[Array, ...]) -> Comparison:
        """The measured error of outputs that conform. Raises Nonconforming for any others."""
        if self.given.outputs and self._checks_given_outputs:
            self._judge_given_outputs()
        try:
            return self._judge(outputs)
        except Nonconforming:
            if "flushes_subnormals" not in self.traits or not (flushed := self._flushed()):
                raise
        for alternative in flushed:
            try:
                return alternative._judge(outputs)
            except Nonconforming:
                continue
        return self._judge(outputs, flushed)

    def _judge_given_outputs(self) -> None:
        triples = zip(self.given.outputs, self.rounded, self.specs, strict=True)
        own = tuple(right if mine is None else narrow(mine, spec.dtype) for mine, right, spec in triples)
        try:
            self._judge(own)
        except Nonconforming as fault:
            if self.given.is_rough and all(map(_is_roughly, own, self.rounded, self.wants)):
                return
            fault.add_note("these are the test's own expected values, which disagree with the reference")
            fault.add_note("correct them, or give atol or rtol to compare with them alone")
            raise

    def _judge(self, outputs: tuple[Array, ...], alternatives: Sequence["Expectation"] = ()) -> Comparison:
        if len(outputs) != len(self.specs):
            reason = "; each item of a list or tuple counts as one" * (len(self.specs) == 1)
            raise Nonconforming("shape", f"got {len(outputs)} outputs, want {len(self.specs)}{reason}")
        total, properties = Comparison(), dict[Any, None]()
        for index, (got, want, right) in enumerate(zip(outputs, self.wants, self.rounded, strict=True)):
            if index in self.given.ignored or (
                got.dtype == right.dtype and got.shape == want.shape and identical(got, right)
            ):
                continue
            allowed, name = self.allowed[index], self.output_name(index)  # a bound costs more than its reference
            for other in alternatives:
                if other.wants[index].shape == want.shape:
                    allowed = _either(allowed, other.allowed[index], other.wants[index])
            if got.dtype != right.dtype and got.dtype not in allowed.dtypes:
                raise Nonconforming("dtype", f"{name} has dtype {got.dtype}, want {right.dtype}")
            if allowed.holds:
                properties[allowed.holds] = None
            if allowed.any_shape:
                continue
            if got.shape != want.shape:
                raise Nonconforming("shape", f"{name} has shape {list(got.shape)}, want {list(want.shape)}")
            want = want if is_inexact(got.dtype) else want.astype(got.dtype, copy=False)
            comparison = compare(got, want, allowed, "flushes_subnormals" in self.traits)
            if comparison.wrong:
                raise Mismatch(index, comparison, got, want, allowed)
            total.max_ulp = max(total.max_ulp, comparison.max_ulp)
            total.bound_share = max(total.bound_share, comparison.bound_share)
        for holds in properties:
            if broken := holds(*outputs):
                raise Nonconforming("wrong-value", broken)
        return total

    def output_name(self, index: int) -> str:
        if self.call.cotangents is not None:
            return f"d{self.promoted.differentiable()[index][0]}"
        return "out" if len(self.specs) == 1 else f"out{index}"

    def _flushed(self) -> list["Expectation"]:
        """The expectations with the subnormals of each set of operands taken as zeros."""
        arrays = [
            (name, array) for name, array in self.call.with_arrays_for_scalars().arrays() if is_inexact(array.dtype)
        ]
        names = sorted({name for name, array in arrays if not identical(_flush(array), array)})
        sizes = range(len(names), 0, -1) if self.call.op.is_elementwise else [len(names)] * bool(names)

        def flushing(chosen: tuple[str, ...]) -> Expectation:
            call = self.call.with_arrays_for_scalars().map(lambda name, x: _flush(x) if name in chosen else x)
            return Expectation(call, self.profile, self.traits, replace(self.given, outputs=()))

        return [flushing(chosen) for size in sizes for chosen in combinations(names, size)]


def _is_roughly(values: Array, right: Array, want: Array) -> bool:
    if values.shape != right.shape or not is_inexact(right.dtype):
        return np.array_equal(values, right)
    share = max(_ROUGH_SHARE, _ROUGH_ROUNDOFFS * float_format(right.dtype).roundoff)
    return not compare(values, want, Allowed(Given(max_relative_error=share).slack(want), any_zero_sign=True)).wrong


@cache
def _under_profile(traits: frozenset[str], profile: str) -> frozenset[str]:
    return {"ieee": traits - {"flushes_subnormals"}, "fast": traits | {"flushes_subnormals"}}.get(profile, traits)


def _flush(array: Array) -> Array:
    if array.dtype.kind == "c":
        flushed = array.copy()
        flushed.real, flushed.imag = _flush(array.real), _flush(array.imag)
        return flushed
    if not is_inexact(array.dtype):
        return array
    return np.where(np.abs(array) < float_format(array.dtype).tiny, np.copysign(np.zeros_like(array), array), array)


def _freed(allowed: Allowed, mask: Any) -> Allowed:
    return allowed if mask is None else replace(allowed, free=mask if allowed.free is None else allowed.free | mask)


def _either(first: Allowed, second: Allowed, second_want: Array) -> Allowed:
    """Let each element follow either."""
    slacks = [each.slack for each in (first, second) if each.slack is not None]
    within = None
    if first.within and second.within:
        within = np.fmin(first.within[0], second.within[0]), np.fmax(first.within[1], second.within[1])
    return replace(
        _freed(first, second.free),
        also=[*first.also, second_want, *second.also],
        slack=np.fmax(slacks[0], slacks[-1]) if slacks else None,
        any_zero_sign=first.any_zero_sign | second.any_zero_sign,
        within=within,
    )
