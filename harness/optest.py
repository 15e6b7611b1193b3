"""The base class of every op test, hand-written or generated."""

import sys
import unittest
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from opconform.harness import settings
from opconform.harness.call import as_tuple
from opconform.harness.case import Case, safe_id
from opconform.harness.dtypes import FLOAT, NAME, as_dtype
from opconform.harness.errors import Nonconforming, unknown
from opconform.harness.expectation import Given
from opconform.harness.op import get_op
from opconform.harness.place import Place, default_places, get_place
from opconform.harness.results import NONCONFORMING, Result, describe_failure
from opconform.harness.runner import Job, ledger, register_generator, run_job
from opconform.harness.slots import Slots, read_slots
from opconform.harness.sweep import PARTS, is_swept
from opconform.harness.switches import read_switches

__unittest = True  # keeps these frames out of a failure's traceback

_SHOWN_FAILURES = 3


class OpTest(unittest.TestCase):
    """Set `op_type` and either `cases`, a case generator, or `inputs` (and `attrs` and `outputs`) in `setUp`."""

    op_type: str
    cases: ClassVar[Callable[..., Iterable[Case]] | None] = None
    dtypes: ClassVar[Iterable[Any] | None] = None  # of a generated class; the default is all that the op takes
    inputs: Mapping[str, Any] = {}
    attrs: Mapping[str, Any] = {}
    outputs: Mapping[str, Any] = {}
    _has_rough_outputs: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.cases is None or not hasattr(cls, "op_type"):
            return
        for inherited in [name for name in dir(cls) if name.startswith("test[")]:
            setattr(cls, inherited, None)
        op = get_op(cls.op_type)
        key = f"{cls._file() or cls.__module__}:{cls.__name__}:{op.name}:{cls.dtypes}"
        register_generator(key, cls.cases)
        for dtype in map(as_dtype, cls.dtypes or op.dtypes):
            if dtype not in op.dtypes:
                raise TypeError(f"{cls.__name__}: {op.name} does not take {dtype}")
            setattr(cls, f"test[{op.name}/{NAME[dtype]}]", _generated_test(op.name, NAME[dtype], key))
            for part in range(PARTS if settings.current.level == "exhaustive" and is_swept(op, dtype) else 0):
                setattr(cls, f"test[{op.name}/float32/sweep{part}]", _generated_test(op.name, "float32", key, part))

    def check_output(
        self,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Iterable[str] | None = None,
        **switches: Any,
    ) -> None:
        """Check the outputs on every selected place. A tolerance replaces the op's bound, and the results say so."""
        self.check_output_with_place(None, atol, rtol, no_check_set, **switches)

    def check_output_with_place(
        self,
        place: str | Place | None,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Iterable[str] | None = None,
        **switches: Any,
    ) -> None:
        slots, skipped = self._slots(), [name.lower() for name in no_check_set or ()]
        others = {name: other for name, other in slots.other_outputs.items() if other and name not in skipped}
        for name, other in others.items():
            if isinstance(other, str):
                raise ValueError(f"the output {name!r} cannot be checked, as {other}; name it in no_check_set")
        count, op = len(as_tuple(slots.call.specs())), slots.call.op
        if len(slots.outputs) > count:
            raise ValueError(f"outputs={list(slots.outputs)} names more than the {count} that {op.name} has")
        if not op.has_reference and sum(each is not None for each in slots.outputs.values()) < count:
            raise ValueError(f"{op.name} has no reference, so `outputs` must give all {count} of its outputs")
        ignored = tuple(
            _position(name, [{each} for each in slots.outputs], "output")[0]
            for name in skipped
            if name not in slots.other_outputs
        )
        expected = _arrays([*slots.outputs.values(), *[None] * (count - len(slots.outputs))])
        self._check(
            "output", slots, Given(expected if slots.outputs else (), atol, rtol, ignored=ignored), place, **switches
        )
        for other in others.values():
            if isinstance(other, Slots):
                with suppress(unittest.SkipTest):
                    self._check("output", other, Given(_arrays(other.outputs.values()), atol, rtol), place)

    def check_grad(self, inputs_to_check: Iterable[str], output_names: str | Sequence[str], **options: Any) -> None:
        """Check gradients on every selected place. It takes the options of `check_grad_with_place`."""
        self.check_grad_with_place(None, inputs_to_check, output_names, **options)

    def check_grad_with_place(
        self,
        place: str | Place | None,
        inputs_to_check: Iterable[str],
        output_names: str | Sequence[str],
        no_grad_set: Iterable[str] | None = None,
        max_relative_error: float | None = None,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Any = None,
        atol: float | None = None,
        rtol: float | None = None,
        **switches: Any,
    ) -> None:
        slots = self._slots()
        call = slots.call
        differentiable = {id(array) for _, array in call.differentiable()}
        names = [
            known for known, (_, x) in zip(slots.input_names, call.arrays(), strict=True) if id(x) in differentiable
        ]
        checked = [
            index for name in _names(inputs_to_check) for index in _position(name, names, "differentiable input")
        ]
        for name in _names(no_grad_set or ()):
            _position(name, slots.input_names, "input")
            if any(name.lower() in names[index] for index in checked):
                raise ValueError(f"{name!r} is in both inputs_to_check and no_grad_set")
        if not checked:
            raise ValueError("inputs_to_check is empty")
        own = dict(zip(checked, user_defined_grads, strict=True)) if user_defined_grads is not None else {}
        views = [
            view for view, (_, x) in zip(slots.input_views, call.arrays(), strict=False) if id(x) in differentiable
        ]
        own = {index: views[index](np.asarray(each)) if views else each for index, each in own.items()}
        given = Given(
            _arrays([own.get(index) for index in range(len(names))]) if own else (),
            atol,
            rtol,
            max_relative_error,
            ignored=tuple(index for index in range(len(names)) if index not in checked),
            cotangents=_cotangents(slots, _names(output_names), user_defined_grad_outputs),
        )
        self._check("grad", slots, given, place, **switches)

    def _slots(self) -> Slots:
        if not hasattr(self, "op_type"):
            raise AttributeError(f"{type(self).__name__} must set op_type")
        return read_slots(self.op_type, self.inputs, self.attrs, self.outputs)

    def _check(self, check: str, slots: Slots, given: Given, place: str | Place | None, **switches: Any) -> None:
        also_static, declined = read_switches(switches)
        op, dtype = slots.call.op.name, NAME[slots.call.dtype()]
        name = safe_id(f"{op}/{dtype}/{check}/{type(self).__name__}.{self._testMethodName}")
        if not settings.current.selects(op, dtype) or not name.startswith(settings.current.case):
            self.skipTest("not selected")
        for each in selected_places(place) if declined else ():
            reason = f"{' and '.join(declined)} would check a part of Paddle itself"
            ledger.append(Result(each, op, dtype, check, unsupported=1, reason=reason))
        arguments, given = slots.call.arguments, replace(given, is_rough=self._has_rough_outputs)
        self._run(op, dtype, Case(check, arguments, unspecified=True, given=given, id=name), place)
        if also_static:
            with suppress(unittest.SkipTest):  # not every place runs programs
                case = Case(check, arguments, unspecified=True, given=given, via="static", id=f"{name}/via=static")
                self._run(op, dtype, case, place)

    def _run(
        self, op: str, dtype: str, cases: str | Case, only: str | Place | None = None, sweep: int | None = None
    ) -> None:
        current, results = settings.current, list[Result]()
        for place in selected_places(only):
            results += run_job(Job(op, dtype, place, current, cases, type(self).__module__, self._file(), sweep))
        failures = [(result.place, f) for result in results if result.verdict in NONCONFORMING for f in result.failures]
        if failures:
            more = [f"and {len(failures) - _SHOWN_FAILURES} more"] * (len(failures) > _SHOWN_FAILURES)
            raise Nonconforming(
                failures[0][1].kind,
                "\n".join(["", *(describe_failure(*each) for each in failures[:_SHOWN_FAILURES]), *more]),
            )
        if not any(result.cases for result in results):
            self.skipTest(next((f"unsupported: {result.reason}" for result in results), "no case is selected"))

    @classmethod
    def _file(cls) -> str:
        """Empty for a built-in suite."""
        return (
            ""
            if cls.__module__.startswith("opconform.")
            else getattr(sys.modules.get(cls.__module__), "__file__", "") or ""
        )


def selected_places(only: str | Place | None = None) -> Sequence[str]:
    return [get_place(only).name] if only else settings.current.places or default_places()


def _generated_test(op: str, dtype: str, key: str, sweep: int | None = None) -> Callable[[OpTest], None]:
    def test(self: OpTest) -> None:
        self._run(op, dtype, key, sweep=sweep)

    return test


def generate_tests(scope: dict[str, Any], ops: str, cases: Callable[..., Iterable[Case]]) -> None:
    """Add to a module's `globals()` a generated class for each of the ops, which are separated by spaces."""
    for op in ops.split():
        name = f"Test{op.title().replace('_', '')}"
        scope[name] = type(name, (OpTest,), {"op_type": op, "cases": cases, "__module__": scope["__name__"]})


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _arrays(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(None if value is None else np.asarray(value) for value in values)


def _position(name: str, known: Sequence[set[str]], what: str) -> list[int]:
    if not (found := [index for index, names in enumerate(known) if name.lower() in names]):
        raise unknown(what, name, set[str]().union(*known))
    return found


def _cotangents(slots: Slots, output_names: list[str], own: Any) -> tuple[Any, ...]:
    """For each floating output: the test's own cotangent, None to draw one, or 0 if the output is not named."""
    specs = as_tuple(slots.call.specs())
    declared = list(slots.outputs)
    known = [{"out", f"out{index}", *declared[index : index + 1]} for index in range(len(specs))]
    named = [
        index for name in output_names for index in _position(name, known, "output") if specs[index].dtype in FLOAT
    ]
    if not named:
        raise ValueError(f"output_names={output_names} has no floating output, so there is no gradient")
    chosen = dict(
        zip(named, [None] * len(named) if own is None else map(slots.output_view, as_tuple(own)), strict=True)
    )
    return tuple(chosen.get(index, 0) for index, spec in enumerate(specs) if spec.dtype in FLOAT)
