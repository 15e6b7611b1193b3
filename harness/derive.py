"""From a generator's cases to a whole suite: the checks that every op inherits, the ids, and the levels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform.harness.case import Case, CaseGenerator, Data
from opconform.harness.dtypes import ALL, FLOAT, NAME, DType, float32, is_inexact
from opconform.harness.frontend.value import OPERATORS
from opconform.harness.memory import VIEWS
from opconform.harness.op import Op
from opconform.harness.results import CHECKS

SMALL = 5000  # elements
_IN_PROGRAMS = 4  # of each sort; a program runs the same kernels, so a few show that it infers and refuses alike


def plan_cases(generator: CaseGenerator, op: Op, dtype: DType, level: str = "standard") -> list[Case]:
    """Every case of one op in one dtype. One that shares another's data follows it."""
    written = [each for each in generator(op, dtype) if each.level != "exhaustive" or level == "exhaustive"]
    for each in written:
        if each.check not in CHECKS:
            raise ValueError(f"{op.name}: check={each.check!r} is not one of {', '.join(CHECKS)}")
    typical = [each for each in written if each.typical] or [each for each in written if each.check == "output"][:3]
    cases: list[Case] = []
    in_programs: Counter[str] = Counter()
    for each in written:
        cases.append(each)
        if each in typical:
            cases += _derived(each, op, dtype, first=each is typical[0])
        elif each.check in ("broadcast", "errors") and not each.refusal and each.size <= SMALL:
            in_programs[each.check] += 1
            if in_programs[each.check] <= _IN_PROGRAMS:
                cases.append(_variant(each, each.check, via="static"))
    cases = [each for each in cases if each.check != "grad" or (dtype in FLOAT and op.gradient)]
    seen: Counter[str] = Counter()
    for each in cases:
        name = f"{op.name}/{NAME[dtype]}/{each.check}/{each.describe()}"
        seen[name] += 1
        each.id = name if seen[name] == 1 else f"{name}/{seen[name]}"
    return _quick(cases, typical) if level == "quick" else cases


def _variant(base: Case, check: str, /, **changes: Any) -> Case:
    return replace(base, **{"check": check, "typical": False, "base": base, **changes})


def _derived(base: Case, op: Op, dtype: DType, first: bool) -> Iterator[Case]:
    small = base.size <= SMALL
    names = [
        name
        for name, value in base.arguments.items()
        if isinstance(value, Data | list) and op.parameters[name].is_operand
    ]
    ranks = [len(each.shape) for each in base.operands()]
    views = [
        view for view in VIEWS if view not in ("dense", "broadcast") and max(ranks, default=0) >= _RANKS.get(view, 1)
    ]
    for view in views:
        yield _variant(base, "layout", views=dict.fromkeys(names, view))
    for index, name in enumerate(names if len(names) > 1 else ()):
        for view in views if first else views[index :: len(names) + 1]:
            yield _variant(base, "layout", views={name: view})
    yield _variant(base, "memory")
    if small:
        yield _variant(base, base.check, via="static")
    if first:
        yield from _front_end_rules(base, op, dtype, names)
    if small and not base.period:
        for name in names:
            if name in op.data_operands and max(ranks):
                yield _variant(base, "layout", views={name: "broadcast"}, base=None)
    if base.check != "grad":
        yield (gradient := _variant(base, "grad", base=None))
        for view in views[: 3 if small else 1]:
            yield _variant(gradient, "grad", views=dict.fromkeys([*names, "g"], view))
        if first:
            yield from (_variant(gradient, "grad", via=via) for via in ("named", "static"))


_RANKS = {"transposed": 2, "sliced": 2, "channels_last": 3}


def _front_end_rules(base: Case, op: Op, dtype: DType, operands: list[str]) -> Iterator[Case]:
    yield _variant(base, "attrs", via="named")
    if op.name in OPERATORS:
        yield _variant(base, "attrs", via="operator")

    def refusals(check: str, name: str, value: Any) -> Iterator[Case]:
        for via in ("direct", "static"):
            yield _variant(
                base, check, base=None, arguments=base.arguments | {name: value}, via=via, refusal=(TypeError, name)
            )

    yield from refusals("attrs", "force_cpu", 1)
    for name, parameter in op.parameters.items():
        if not parameter.is_operand and Any not in parameter.options:
            yield from refusals("attrs", name, True if bool not in parameter.options else "true")
    data = [name for name in operands if name in op.data_operands and isinstance(base.arguments[name], Data)]
    other_kind = "int16" if is_inexact(dtype) else float32
    foreign = [other_kind] if len(data) > 1 else [each for each in ALL if each not in op.dtypes][:1]
    for name in data[:2]:
        for each in foreign:
            yield from refusals("errors", name, base.arguments[name]._replace(dtype=each))
    if operands:
        yield _variant(base, "errors", base=None, via="misplaced", refusal=(TypeError, operands[0]))


def _quick(cases: list[Case], typical: list[Case]) -> list[Case]:
    """The typical cases, and the first small one of each sort."""
    sorts: dict[Any, Case] = {}
    for each in cases:
        if each.size <= SMALL:
            fill = each.fill.__name__.partition("+")[0]
            sorts.setdefault((each.check, fill, each.via, *sorted(set(each.views.values()))), each)
    kept = {*sorts.values(), *typical}
    return [each for each in cases if each in kept or each.level == "quick"]
