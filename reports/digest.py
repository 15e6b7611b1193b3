"""A run, arranged as every report shows it: by place, by op and dtype, and by what to fix first."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from opconform.harness.results import KINDS, NONCONFORMING, SHORT_DTYPES, Failure, Result, Run, describe_failure, worst
from opconform.harness.traits import TRAITS
from opconform.reports.text import counted, excerpt, last_line, listed, one_line

SETTINGS = ("level", "seed", "profile")
_EVERYDAY_DTYPES = ("float32", "int32", "float64", "int64")


def rank(name: str, order: Sequence[str]) -> int:
    """A name from a later release goes last."""
    return order.index(name) if name in order else len(order)


def in_dtype_order(dtypes: Iterable[str]) -> list[str]:
    return sorted(set(dtypes), key=lambda dtype: (rank(dtype, [*SHORT_DTYPES]), dtype))


def failures_of(result: Result) -> list[Failure]:
    """Its failures, made to agree with its verdict even where the file gives no reason or no details."""
    if result.verdict == "known":
        return [each if each.known else replace(each, known="no reason is given") for each in result.failures]
    if result.verdict in NONCONFORMING and all(each.known for each in result.failures):
        return [*result.failures, Failure("/".join(result.key[1:]), result.verdict, "no details were recorded")]
    return result.failures


def describe(result: Result, failure: Failure) -> str:
    """A failure in the usual form, safe to show and of bounded length."""
    case, kind = one_line(failure.case, 1000), one_line(failure.kind)
    shown = Failure(case, kind, excerpt(failure.message), excerpt(failure.rerun, width=2000))
    return describe_failure(one_line(result.place), shown)


def describe_problems(alike: list[dict[str, str]]) -> str:
    first, *others = (one_line(problem["source"]) for problem in alike)
    lines = [f"PROBLEM {first}", *excerpt(alike[0]["message"], lines=30).split("\n")]
    if others:
        lines.append(f"like it: {listed(others, 2)}")
    return "\n  ".join(lines)


@dataclass
class Cell:
    """Every check of one op in one dtype on one place."""

    results: list[Result] = field(default_factory=list)

    @cached_property
    def verdict(self) -> str:
        return worst(*[result.verdict for result in self.results])

    @cached_property
    def failures(self) -> list[tuple[Result, Failure]]:
        return [(result, failure) for result in self.results for failure in failures_of(result)]

    def distinct(self, attribute: str) -> list[str]:
        return list(dict.fromkeys(filter(None, [getattr(result, attribute) for result in self.results])))


@dataclass
class Column:
    """One place's part of a run. Its totals count op and dtype pairs, each with the worst verdict of its checks."""

    name: str
    facts: dict[str, Any]  # what the run says of the place, and the settings that it ran under
    cells: dict[tuple[str, str], Cell] = field(default_factory=lambda: defaultdict(Cell))
    problems: int = 0  # of the run, which cannot be laid on any one place

    @cached_property
    def verdicts(self) -> Counter[str]:
        return Counter(cell.verdict for cell in self.cells.values())

    def total(self, attribute: str) -> int:
        return sum(getattr(result, attribute) for cell in self.cells.values() for result in cell.results)

    def fact(self, name: str) -> str:
        return "" if self.facts.get(name) is None else str(self.facts[name])

    @property
    def traits(self) -> dict[str, str]:
        """Each trait that bears on the run's ops, with those that it is limited to, and its meaning."""
        limits, ops = defaultdict(list), {"", *(op for op, _ in self.cells)}
        for trait, _, op in (each.partition(":") for each in self.facts.get("traits", ())):
            if op in ops:
                limits[trait].append(op)
        return {
            f"{trait} ({', '.join(ops)})" if all(ops) else trait: TRAITS.get(trait, "") for trait, ops in limits.items()
        }

    @property
    def without_gradient(self) -> list[str]:
        """The ops that ran, but whose gradients were all declined."""
        rows = [result for cell in self.cells.values() if cell.verdict != "unsupported" for result in cell.results]
        declined, checked = (
            {r.op for r in rows if r.check == "grad" and bool(r.cases) == ran} for ran in (False, True)
        )
        return sorted(declined - checked)

    @property
    def is_partial(self) -> bool:
        """Whether some shards of its run are missing."""
        shards = set(self.facts.get("shards", ()))
        return bool(shards) and {shard.partition("/")[2] for shard in shards} != {str(len(shards))}

    @property
    def standing(self) -> tuple[str, str]:
        """The answer to "does it conform?": the verdict that it looks like, and the words."""
        if any(self.verdicts[verdict] for verdict in NONCONFORMING):
            return "fail", "does not conform"
        if self.verdicts["not_run"]:
            return "not_run", "was not checked to the end"
        if not self.verdicts["pass"] and not self.verdicts["known"]:
            return "unsupported", "ran nothing"
        if self.is_partial:
            return "not_run", f"was checked only in shard {listed(sorted(self.facts['shards']), 8)}"
        if self.problems:
            return "not_run", f"fails no case, but the run has {counted(self.problems, 'problem')}"
        words = "conforms where it is supported" if self.verdicts["unsupported"] else "conforms"
        return ("known", f"{words}, but for known failures") if self.verdicts["known"] else ("pass", words)


@dataclass
class Group:
    """The failures of one kind in one op, which most often have one cause."""

    op: str
    kind: str
    failures: list[tuple[Result, Failure]]

    @cached_property
    def example(self) -> tuple[Result, Failure]:
        """The easiest to act on: a plain call in an everyday dtype, with a script if any has one."""
        return min(
            self.failures,
            key=lambda each: (not each[1].script, each[0].check != "output", rank(each[0].dtype, _EVERYDAY_DTYPES)),
        )

    @property
    def script_file(self) -> str:
        """Where the example's script goes in a results folder; empty if it has none."""
        name = re.sub(r"[^A-Za-z0-9]", "_", f"{self.op}_{self.kind}")[:200]
        return f"reproducers/reproduce_{name}.py" if self.example[1].script else ""

    @cached_property
    def dtypes(self) -> dict[str, list[str]]:
        """By place."""
        found = defaultdict(set)
        for result, _ in self.failures:
            found[result.place].add(result.dtype)
        return {place: in_dtype_order(dtypes) for place, dtypes in found.items()}

    @property
    def spread(self) -> str:
        return "; ".join(f"{listed(dtypes, 15)} on {place}" for place, dtypes in self.dtypes.items())


class Digest:
    def __init__(self, run: Run) -> None:
        self.run = run
        settings = {name: getattr(run, name) for name in SETTINGS} | ({"shards": [run.shard]} if run.shard else {})
        names = dict.fromkeys([*run.places, *(result.place for result in run.results)])
        self.columns = {
            name: Column(name, settings | run.places.get(name, {}), problems=len(run.problems)) for name in names
        }
        self.family_of: dict[str, str] = {}
        for result in run.results:
            self.columns[result.place].cells[result.op, result.dtype].results.append(result)
            self.family_of[result.op] = self.family_of.get(result.op) or result.family
        for column in self.columns.values():
            column.cells = dict(column.cells)
        self.dtypes = in_dtype_order(result.dtype for result in run.results)

    @cached_property
    def families(self) -> dict[str, list[str]]:
        """The ops of each."""
        families = defaultdict(list)
        for op, family in sorted(self.family_of.items()):
            families[family or "other"].append(op)
        return dict(sorted(families.items()))

    @cached_property
    def failures(self) -> list[tuple[Result, Failure]]:
        return [each for column in self.columns.values() for cell in column.cells.values() for each in cell.failures]

    @cached_property
    def groups(self) -> list[Group]:
        """The failures that are not known: the worst kind first, and within a kind the op that fails most."""
        return _grouped(each for each in self.failures if not each[1].known)

    @cached_property
    def known(self) -> dict[str, list[Group]]:
        """The known failures, by reason."""
        reasons = defaultdict(list)
        for result, failure in self.failures:
            if failure.known:
                reasons[failure.known].append((result, failure))
        return {reason: _grouped(failures) for reason, failures in reasons.items()}

    @cached_property
    def problems(self) -> list[list[dict[str, str]]]:
        """Those that end in the same line stand together: one broken import can fail a thousand tests."""
        alike = defaultdict(list)
        for problem in self.run.problems:
            alike[last_line(problem["message"])].append(problem)
        return list(alike.values())

    @cached_property
    def loosened(self) -> list[Result]:
        return [result for result in self.run.results if result.tolerances]

    @property
    def settings(self) -> str:
        values = {name: [column.fact(name) for column in self.columns.values()] for name in SETTINGS}
        return ", ".join(f"{name} {' and '.join(dict.fromkeys(each))}" for name, each in values.items() if each)


def _grouped(failures: Iterable[tuple[Result, Failure]]) -> list[Group]:
    alike = defaultdict(list)
    for result, failure in failures:
        alike[result.op, failure.kind].append((result, failure))
    groups = [Group(op, kind, members) for (op, kind), members in alike.items()]
    return sorted(groups, key=lambda group: (rank(group.kind, KINDS), -len(group.failures), group.op))
