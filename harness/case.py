"""A case is a recipe for one call. Its id says what is in it, and with the seed decides its data."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import FLOAT, NAME, Array, DType, Shape, as_dtype
from opconform.harness.expectation import Given, evaluate
from opconform.harness.fills import Draw, Fill, cycle, normal
from opconform.harness.memory import SAME
from opconform.harness.op import Op
from opconform.harness.shapes import UNKNOWN, sum_to_shape


class Data(NamedTuple):
    """An operand yet to be drawn. By default it has the dtype under test and the case's fill."""

    shape: Shape
    dtype: Any = None
    fill: Fill | None = None


@dataclass(eq=False)
class Case:
    check: str
    arguments: dict[str, Any]  # Data, lists of Data, arrays and plain values
    fill: Fill = normal
    typical: bool = False  # the layout, memory, attrs and grad checks are derived from it
    unless: str = ""  # a trait with which the case does not apply
    period: int = 0  # elementwise: operands repeat so many values (rows, if they broadcast), to spare the reference
    unspecified: bool = False  # keep the inputs whose outcome is unspecified; other cases have them replaced
    level: str = "standard"  # "quick" to be sure of running at that level too, "exhaustive" to run only there
    cotangent: Fill = normal
    views: Mapping[str, str] = field(default_factory=dict)  # operand -> a name in memory.VIEWS
    via: str = "direct"  # how the front end is called: "direct", "named", "operator", "static" or "misplaced"
    refusal: tuple[type[Exception], str] | None = None  # the front end's exception, and a word that its message has
    base: Case | None = None  # whose data this case shares
    data_of: str = ""  # seeds the data in place of the id
    given: Given | None = None  # what a hand-written test expects
    id: str = ""

    def describe(self) -> str:
        """The part of the id that follows the op, dtype and check."""
        parts = [f"{name}={_label(value)}" for name, value in self.arguments.items()]
        parts += [f"{name}.view={view}" for name, view in self.views.items()]
        parts += [f"via={self.via}"] * (self.via != "direct") + ["unspecified"] * self.unspecified
        parts += [f"g={self.cotangent.__name__}"] * (self.cotangent is not normal)
        parts += [f"fill={self.fill.__name__}"] * any(each.fill is None for each in self.operands())
        return safe_id("/".join(parts))

    @cached_property
    def size(self) -> int:
        return max((math.prod(each.shape) for each in self.operands()), default=0)

    def operands(self) -> list[Data]:
        groups = [value if type(value) is list else (value,) for value in self.arguments.values()]
        return [each for group in groups for each in group if type(each) is Data]

    @np.errstate(all="ignore")
    def build(self, op: Op, dtype: DType, seed: int) -> Call:
        """Draw the data. A periodic case gives one period: `lengthen` gives the rest."""
        rng = np.random.Generator(np.random.PCG64(_Hashed(f"{seed}:{self.data_of or self.id}")))  # type: ignore[arg-type]
        earlier: list[Array] = []

        def realize(name: str, value: Any) -> Any:
            if type(value) is not Data:
                return value
            shape = self._one_period(value.shape) if self.period else value.shape
            draw = Draw(rng, shape, dtype if value.dtype is None else as_dtype(value.dtype), tuple(earlier))
            array = earlier[-1] if self.views.get(name) == SAME else draw.values(value.fill or self.fill)
            if self.views.get(name) == "broadcast" and shape:
                array = np.broadcast_to(array[:1], shape).copy()
            if name in op.data_operands:
                earlier.append(array)
            return array

        given = {
            name: [realize(name, each) for each in value] if type(value) is list else realize(name, value)
            for name, value in self.arguments.items()
        }
        if self.check == "errors" or self.refusal:
            return Call.unchecked(op, given)
        call = Call.bind(op, given)
        if op.unspecified and not self.unspecified:
            call = _specified(call, op.unspecified, self.views)
        if self.check == "grad":
            outputs = as_tuple(call.specs())
            shapes = [out.shape for out in (evaluate(call) if any(UNKNOWN in o.shape for o in outputs) else outputs)]
            draws = [
                Draw(rng, shape, out.dtype) for shape, out in zip(shapes, outputs, strict=True) if out.dtype in FLOAT
            ]
            call.cotangents = tuple(draw.values(self.cotangent) for draw in draws)
            if self.given:
                call.cotangents = self.given.cotangents_from(call.cotangents)
        return call

    def lengthen(self, call: Call) -> Call:
        if not self.period:
            return call
        whole = max(self.operands(), key=lambda each: math.prod(each.shape)).shape

        def lengthened(name: str, array: Array) -> Array:
            given = self.arguments.get(name)
            shape = given.shape if type(given) is Data else whole if array.ndim else ()
            return array if shape == array.shape else cycle(array, shape)

        return call.map(lengthened)

    def _one_period(self, shape: Shape) -> Shape:
        shapes = {each.shape for each in self.operands()} - {()}
        if len(shapes) == 1:
            return (self.period,) if shape else ()
        repeats = len(shape) == max(map(len, shapes)) and shape[0] > 1
        return (self.period, *shape[1:]) if repeats else shape


class _Hashed(np.random.bit_generator.ISeedSequence):
    """A stable hash as a generator's state. NumPy's own seeding takes longer than drawing a small case."""

    def __init__(self, text: str) -> None:
        self.digest = blake2b(text.encode()).digest()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(self.digest, dtype, n_words)


CaseGenerator: TypeAlias = Callable[[Op, DType], Iterable[Case]]
_OPTIONS = ("fill", "typical", "unless", "period", "unspecified", "level", "cotangent", "views")


def case(check: str, /, **keywords: Any) -> Case:
    """`case("output", x=Data((3, 129)), axis=-1, fill=wide)`: the op's arguments by name, and any of Case's options."""
    options = {name: keywords.pop(name) for name in _OPTIONS if name in keywords}
    return Case(check, keywords, **options)


def safe_id(text: str) -> str:
    """Ids need no quoting in a shell."""
    return _UNSAFE.sub("_", text)


_UNSAFE = re.compile(r"[^A-Za-z0-9_./=,:+@-]")


def _label(value: Any) -> str:
    if type(value) is Data:
        dtype = "" if value.dtype is None else f":{NAME[as_dtype(value.dtype)]}"
        return _shape_label(value.shape) + dtype + (f":{value.fill.__name__}" if value.fill else "")
    if isinstance(value, np.ndarray):
        return f"{_shape_label(value.shape)}:given"
    if isinstance(value, tuple | list):
        return ",".join(map(_label, value)) + "," * (len(value) == 1) if value else "empty"
    if isinstance(value, np.dtype):
        return NAME[value]
    return str(value).strip("()")


def _shape_label(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "0d"


def _specified(call: Call, unspecified: Callable[..., Any], views: Mapping[str, str]) -> Call:
    """Replace the values that make an element unspecified by ones, in the last operand that will do."""
    for name in reversed(call.op.data_operands):
        mask = np.asarray(call.with_arrays_for_scalars().apply(unspecified))
        if not mask.any():
            break
        if isinstance(operand := call.arguments[name], np.ndarray):
            guilty = sum_to_shape(mask, operand.shape).astype(bool)
            if views.get(name) == "broadcast" and operand.ndim:
                guilty = guilty.any(axis=0)
            call.arguments[name] = np.where(guilty, np.ones((), operand.dtype), operand)
    return call
