"""The faults that the audit plants, by kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opconform.harness.audit import wrong
from opconform.harness.audit.wrong import Change, Outputs, Right
from opconform.harness.call import Call
from opconform.harness.dtypes import Array, DType, Scalar, float64, float_format
from opconform.harness.fills import limits, step
from opconform.harness.op import Op
from opconform.harness.signature import REQUIRED

THRESHOLDS = (64, 4096, 65536)  # the sizes past which a kernel may take another path


@dataclass(frozen=True)
class Fault:
    kind: str
    name: str
    run: Callable[[Call, Right], Outputs]
    of_gradient: bool = False
    blatant: bool = False  # it counts wherever it changes a result grossly, whatever the op's rule allows
    stateful: bool = False  # one call's outputs do not show it


def _value_faults() -> Iterator[Fault]:
    def flushed(x: Array) -> Any:
        return np.where(np.abs(x) < float_format(x.dtype).tiny, x * 0, x)

    def clamped(limit: Callable[[DType], Scalar]) -> Change:
        return lambda x: np.clip(x.astype(float64), -limit(x.dtype), limit(x.dtype))

    yield Fault("special values", "a NaN is dropped", wrong.misreads(wrong.without_nan, "f"))
    yield Fault(
        "special values", "an infinity counts as finite", wrong.misreads(clamped(lambda d: float_format(d).max), "f")
    )
    yield Fault(
        "special values", "an infinity gives NaN", wrong.misreads(lambda x: np.where(np.isinf(x), x - x, x), "f")
    )
    yield Fault("special values", "-0 comes out as +0", wrong.miswrites(lambda x: x + np.zeros_like(x), "f"))
    yield Fault("special values", "subnormals are flushed", wrong.misreads(flushed, "f"))
    yield Fault("intermediate overflow", "a value whose square overflows is lost", wrong.overflows_when_squared)
    yield Fault(
        "approximation",
        "small inputs cancel against 1",
        wrong.misreads(lambda x: (x + np.ones_like(x)) - np.ones_like(x), "f"),
    )
    yield Fault(
        "approximation", "results are 30 ULP off", wrong.miswrites(lambda x: np.where(x == 0, x, step(x, 30)), "f")
    )
    yield Fault("narrower type", "inputs pass through a narrower float", wrong.misreads(wrong.narrower, "iuf"))
    yield Fault("narrower type", "results pass through a narrower float", wrong.miswrites(wrong.narrower, "iuf"))
    yield Fault("narrower type", "scalars and attributes are held as float32", wrong.scalars_in_float32)
    yield Fault("integer semantics", "unsigned is read as signed", wrong.unsigned_as_signed)
    yield Fault("integer semantics", "it works on magnitudes, as C's division does", wrong.by_magnitude)
    yield Fault(
        "integer semantics",
        "the least integer is mishandled",
        wrong.misreads(lambda x: x + (x == limits(x.dtype)[0]), "i"),
    )
    yield Fault(
        "hidden constant",
        "inputs are clamped to 64",
        wrong.misreads(lambda x: np.where(np.isinf(x), x, clamped(lambda _: 64)(x)), "f"),
    )
    yield Fault("hidden constant", "no result is below -10,000", wrong.miswrites(lambda x: np.maximum(x, -1e4), "f"))
    yield Fault("hidden constant", "nearly equal counts as equal", wrong.near_counts_as_equal)


def _structural_faults(op: Op) -> Iterator[Fault]:
    yield Fault("state", "the output is all zeros", wrong.miswrites(np.zeros_like), blatant=True)
    for past in THRESHOLDS:
        kind, size = "size-dependent path", f"past {past:,} elements"
        yield Fault(
            kind,
            f"the output's tail is not written {size}",
            wrong.miswrites(wrong.in_part(np.zeros_like, wrong.tail, past)),
            blatant=True,
        )
        yield Fault(
            kind,
            f"the input's tail is not read {size}",
            wrong.misreads(wrong.in_part(np.zeros_like, wrong.tail, past)),
            blatant=True,
        )
        yield Fault(
            kind, f"the tail drops NaN {size}", wrong.misreads(wrong.in_part(wrong.without_nan, wrong.tail, past), "f")
        )
        yield Fault(
            kind,
            f"the vector body drops NaN {size}",
            wrong.misreads(wrong.in_part(wrong.without_nan, wrong.body, past), "f"),
        )
    yield Fault("strides", "strides are ignored", wrong.reads_memory(lambda x: not x.flags.c_contiguous), blatant=True)
    yield Fault("strides", "a transposed input is read as dense", wrong.reads_memory(lambda x: x.flags.f_contiguous))
    yield Fault(
        "strides", "a negative stride is read as positive", wrong.reads_memory(lambda x: min(x.strides, default=0) < 0)
    )
    yield Fault("strides", "broadcasting repeats the elements in order", wrong.tiles_for_broadcasting, blatant=True)
    yield Fault("shape", "an empty array is refused", wrong.refuses(lambda x: x.size == 0))
    yield Fault("shape", "a 0-d result comes out as [1]", lambda call, right: tuple(map(np.atleast_1d, right(call))))
    yield Fault("shape", "more than 4 dimensions are refused", wrong.refuses(lambda x: x.ndim > 4))
    for name, parameter in op.parameters.items():
        if name == "axis":
            yield Fault(
                "shape",
                "a negative axis counts as 0",
                wrong.with_attribute(name, lambda a: max(a, 0) if isinstance(a, int) else a),
            )
        if parameter.default is not REQUIRED:
            yield Fault(
                "shape", f"{name} is ignored", wrong.with_attribute(name, partial(wrong.instead, parameter.default))
            )
    yield Fault("ties", "the last of equals comes first", wrong.breaks_ties(-1))
    yield Fault("ties", "the last of equals is the greatest", wrong.breaks_ties(1))
    yield Fault("state", "an input is changed", wrong.changes_an_input, stateful=True)
    yield Fault("state", "the next call reuses the output's buffer", wrong.reuses_its_buffer(), stateful=True)
    yield Fault("state", "a race spoils a repeated call", wrong.loses_a_race(), stateful=True)
    yield Fault(
        "contract",
        "the result has another dtype",
        lambda call, right: tuple(x.astype(np.clongdouble) for x in right(call)),
    )
    yield Fault("contract", "invalid input is accepted", wrong.accepts_anything, stateful=True)


def _gradient_faults() -> Iterator[Fault]:
    def with_ones(call: Call, right: Right) -> Outputs:
        return right(call.map(lambda name, x: np.ones_like(x) if name == "g" else x))

    for name, run, blatant in [
        ("the gradient is zero", wrong.miswrites(np.zeros_like), True),
        ("the cotangent is ignored", with_ones, True),
        ("the gradient passes through a narrower float", wrong.miswrites(wrong.narrower), False),
        ("the gradient ignores strides", wrong.reads_memory(lambda x: not x.flags.c_contiguous), False),
        ("the gradient is NaN at zero", wrong.gradient_where(lambda x, _: x == 0, lambda dx: dx * np.nan), False),
        (
            "the gradient doubles at large equal inputs",
            wrong.gradient_where(wrong.is_large_and_tied, lambda dx: dx + dx),
            False,
        ),
        ("the gradient vanishes at extreme magnitudes", wrong.gradient_where(wrong.is_large, np.zeros_like), False),
    ]:
        yield Fault("gradient", name, run, of_gradient=True, blatant=blatant)


def faults_for(op: Op) -> list[Fault]:
    return [*_value_faults(), *_structural_faults(op), *(_gradient_faults() if op.gradient else ())]
