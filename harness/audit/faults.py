"""The faults that the audit plants, by kind."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from opconform.harness.audit import wrong
from opconform.harness.audit.wrong import Wrong, body, in_part, misreads, miswrites, reads_memory, tail
from opconform.harness.op import Op
from opconform.harness.signature import REQUIRED

THRESHOLDS = (64, 4096, 65536)  # the sizes past which a kernel may take another path

_GIVES_ZEROS = miswrites(np.zeros_like)
_IGNORES_STRIDES = reads_memory(lambda x: not x.flags.c_contiguous)


@dataclass(frozen=True)
class Fault:
    kind: str
    name: str
    run: Wrong
    blatant: bool = False  # it counts wherever it changes a result grossly, whatever the op's rule allows
    stateful: bool = False  # one call's outputs do not show it

    @property
    def of_gradient(self) -> bool:
        return self.kind == "gradient"


def _value_faults() -> Iterator[Fault]:
    fault = partial(Fault, "special values")
    yield fault("a NaN is dropped", misreads(wrong.without_nan, "f"))
    yield fault("an infinity counts as finite", misreads(wrong.without_infinity, "f"))
    yield fault("an infinity gives NaN", misreads(lambda x: np.where(np.isinf(x), x - x, x), "f"))
    yield fault("-0 comes out as +0", miswrites(lambda x: x + np.zeros_like(x), "f"))
    yield fault("subnormals are flushed", misreads(wrong.flushed, "f"))
    fault = partial(Fault, "intermediate overflow")
    yield fault("a value whose square overflows is lost", misreads(wrong.overflowed_when_squared, "f"))
    fault = partial(Fault, "approximation")
    yield fault("small inputs cancel against 1", misreads(wrong.cancelled, "f"))
    yield fault("results are 30 ULP off", miswrites(wrong.off_by_30_ulp, "f"))
    fault = partial(Fault, "narrower type")
    yield fault("inputs pass through a narrower float", misreads(wrong.narrower, "iuf"))
    yield fault("results pass through a narrower float", miswrites(wrong.narrower, "iuf"))
    yield fault("scalars and attributes are held as float32", wrong.scalars_in_float32)
    fault = partial(Fault, "integer semantics")
    yield fault("unsigned is read as signed", wrong.unsigned_as_signed)
    yield fault("it works on magnitudes, as C's division does", wrong.by_magnitude)
    yield fault("the least integer is mishandled", misreads(wrong.without_least_integer, "i"))
    fault = partial(Fault, "hidden constant")
    yield fault("inputs are clamped to 64", misreads(wrong.clamped_to_64, "f"))
    yield fault("no result is below -10,000", miswrites(lambda x: np.maximum(x, -1e4), "f"))
    yield fault("nearly equal counts as equal", wrong.near_counts_as_equal)


def _structural_faults(op: Op) -> Iterator[Fault]:
    yield Fault("state", "the output is all zeros", _GIVES_ZEROS, blatant=True)
    fault = partial(Fault, "size-dependent path")
    for past in THRESHOLDS:
        size, lost_tail = f"past {past:,} elements", in_part(np.zeros_like, tail, past)
        yield fault(f"the output's tail is not written {size}", miswrites(lost_tail), blatant=True)
        yield fault(f"the input's tail is not read {size}", misreads(lost_tail), blatant=True)
        yield fault(f"the tail drops NaN {size}", misreads(in_part(wrong.without_nan, tail, past), "f"))
        yield fault(f"the vector body drops NaN {size}", misreads(in_part(wrong.without_nan, body, past), "f"))
    fault = partial(Fault, "strides")
    yield fault("strides are ignored", _IGNORES_STRIDES, blatant=True)
    yield fault("a transposed input is read as dense", reads_memory(lambda x: x.flags.f_contiguous))
    yield fault("a negative stride is read as positive", reads_memory(lambda x: min(x.strides, default=0) < 0))
    yield fault("broadcasting repeats the elements in order", wrong.tiles_for_broadcasting, blatant=True)
    fault = partial(Fault, "shape")
    yield fault("an empty array is refused", wrong.refuses(lambda x: x.size == 0))
    yield fault("a 0-d result comes out as [1]", wrong.gives_rank_one)
    yield fault("more than 4 dimensions are refused", wrong.refuses(lambda x: x.ndim > 4))
    for name, parameter in op.parameters.items():
        if name == "axis":
            yield fault("a negative axis counts as 0", wrong.negative_axis_as_zero)
        if parameter.default is not REQUIRED:
            yield fault(f"{name} is ignored", wrong.ignores(name))
    yield Fault("ties", "the last of equals comes first", wrong.breaks_ties(-1))
    yield Fault("ties", "the last of equals is the greatest", wrong.breaks_ties(1))
    yield Fault("state", "an input is changed", wrong.changes_an_input, stateful=True)
    yield Fault("state", "the next call reuses the output's buffer", wrong.reuses_its_buffer(), stateful=True)
    yield Fault("state", "a race spoils a repeated call", wrong.loses_a_race(), stateful=True)
    yield Fault("contract", "the result has another dtype", wrong.gives_another_dtype)
    yield Fault("contract", "invalid input is accepted", wrong.accepts_anything, stateful=True)


def _gradient_faults() -> Iterator[Fault]:
    fault = partial(Fault, "gradient")
    yield fault("the gradient is zero", _GIVES_ZEROS, blatant=True)
    yield fault("the cotangent is ignored", wrong.ignores_the_cotangent, blatant=True)
    yield fault("the gradient passes through a narrower float", miswrites(wrong.narrower))
    yield fault("the gradient ignores strides", _IGNORES_STRIDES)
    yield fault("the gradient is NaN at zero", wrong.gradient_is_nan_at_zero)
    yield fault("the gradient doubles at large equal inputs", wrong.gradient_doubles_at_ties)
    yield fault("the gradient vanishes at extreme magnitudes", wrong.gradient_vanishes)


def faults_for(op: Op) -> list[Fault]:
    return [*_value_faults(), *_structural_faults(op), *(_gradient_faults() if op.gradient else ())]
