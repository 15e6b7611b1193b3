"""What changed between two runs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opconform.harness.errors import UsageError
from opconform.harness.results import NONCONFORMING, STALE, Failure, Result, Run
from opconform.harness.traits import traits_of
from opconform.reports.digest import SETTINGS, Cell, Column, Digest, describe, describe_problems, failures_of
from opconform.reports.text import VERDICT_WORDS, counted, listed, one_line

REGRESSIONS = ("Broke", "Lost support", "No longer checked", "Less accurate")
HEADINGS = (*REGRESSIONS, "Fixed", "Now known", "Gained support", "Newly checked", "More accurate")
# A change in the worst error counts if it passes both, so that a last bit here or there is no regression.
_ULP_STEP, _ULP_FACTOR = 0.25, 1.25
_CORRECTLY_ROUNDED = 0.5  # which the results record as 0


class Change(NamedTuple):
    heading: str
    place: str
    op: str
    dtype: str
    detail: str
    example: str = ""


@dataclass
class Diff:
    changes: list[Change] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # the new ones
    notes: list[str] = field(default_factory=list)
    compared: int = 0

    @property
    def regressions(self) -> int:
        return len(self.problems) + sum(change.heading in REGRESSIONS for change in self.changes)

    @property
    def summary(self) -> str:
        outcome = counted(self.regressions, "regression") if self.regressions else "no regression"
        return f"{outcome} in {counted(self.compared, 'op x dtype pair')}"

    def sections(self) -> Iterator[tuple[str, list[tuple[str, str]]]]:
        """Each heading with its lines and their examples. The dtypes in which an op changed alike share a line."""
        for heading in HEADINGS:
            alike = defaultdict(list)
            for change in self.changes:
                if change.heading == heading:
                    alike[change.place, change.op, change.detail].append(change)
            lines = [
                (f"{op} {listed([each.dtype for each in changes], 15)} on {place}: {detail}", changes[0].example)
                for (place, op, detail), changes in alike.items()
            ]
            if lines:
                title = f"{heading} ({sum(map(len, alike.values())):,})"
                yield title, [(one_line(line, 500), example) for line, example in lines]


def compare_runs(old: Run, new: Run) -> Diff:
    before, after, diff = Digest(old), Digest(new), Diff()
    for was, now in _matched(before.columns, after.columns):
        diff.notes += _notes(was, now)
        same_data = all(was.fact(name) == now.fact(name) for name in SETTINGS)
        for op, dtype in was.cells | now.cells:
            repeatable = same_data and "nondeterministic" not in traits_of(now.facts.get("traits", ()), op)
            found = _compare_cells(was.cells.get((op, dtype)), now.cells.get((op, dtype)), repeatable)
            diff.changes += [Change(heading, now.name, op, dtype, *words) for heading, *words in found]
            diff.compared += 1
    if not diff.compared:
        raise UsageError("there is nothing to compare: neither file holds a result")
    sources = {problem["source"] for problem in old.problems}
    sources |= {problem["source"] for problem in new.problems if problem.get("kind") == STALE}  # which is a fix
    fresh = ([each for each in alike if each["source"] not in sources] for alike in after.problems)
    diff.problems = [describe_problems(alike) for alike in fresh if alike]
    return diff


def _matched(old: dict[str, Column], new: dict[str, Column]) -> list[tuple[Column, Column]]:
    """Places pair up by name. Two runs of one place each are compared whatever the names."""
    if len(old) == len(new) == 1:
        return list(zip(old.values(), new.values(), strict=True))
    if old and new and old.keys().isdisjoint(new):
        raise UsageError(one_line(f"the runs share no place: old={list(old)}, new={list(new)}", 1000))
    return [
        (old.get(name) or Column(name, new[name].facts, {}), new.get(name) or Column(name, old[name].facts, {}))
        for name in old | new
    ]


def _notes(was: Column, now: Column) -> Iterator[str]:
    if was.name != now.name:
        yield one_line(f"{was.name} is compared with {now.name}")
    for name in ("version", "hardware", "traits", *SETTINGS):
        if was.fact(name) != now.fact(name):
            caveat = "; the cases differ, so only verdicts are compared" * (name in SETTINGS)
            change = f"{was.fact(name) or 'none'} -> {now.fact(name) or 'none'}"
            yield one_line(f"{now.name}: {name} {change}{caveat}", 500)


def _compare_cells(was: Cell | None, now: Cell | None, repeatable: bool) -> Iterator[tuple[str, ...]]:
    """Each is a heading, the detail, and perhaps an example."""
    old, new = (cell.verdict if cell else "absent" for cell in (was, now))
    move = " -> ".join(VERDICT_WORDS.get(verdict, verdict) for verdict in (old, new))
    ran, runs = (verdict not in ("absent", "not_run", "unsupported") for verdict in (old, new))
    if was and now and ran and runs:
        yield from _compare_checks(was, now, repeatable)
    elif now and new in NONCONFORMING:
        yield "Broke", move, describe(*next(each for each in now.failures if not each[1].known))
    elif ran:
        yield "Lost support" if new == "unsupported" else "No longer checked", move
    elif runs:
        yield "Gained support" if old == "unsupported" else "Newly checked", move


def _compare_checks(was: Cell, now: Cell, repeatable: bool) -> Iterator[tuple[str, ...]]:
    old, new = ({result.check: result for result in cell.results} for cell in (was, now))
    checks: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    example = ""
    for check in old | new:
        before, after = old.get(check), new.get(check)
        if after and (fresh := _fresh_failures(before, after, repeatable)):
            example = example or describe(after, fresh[0])
            still = before and before.verdict == after.verdict
            checks["Broke"]["fails in other cases" if still else _move(before, after)].append(check)
        elif found := _compare_check(before, after, repeatable):
            checks[found[0]][found[1]].append(check)
    for heading, details in checks.items():
        detail = "; ".join(f"{words} ({', '.join(names)})" for words, names in details.items())
        yield heading, detail, example if heading == "Broke" else ""


def _fresh_failures(before: Result | None, after: Result, repeatable: bool) -> list[Failure]:
    """A check that failed already can still break further: in another case, or by dying where it was wrong."""
    if after.verdict not in NONCONFORMING:
        return []
    failures = [failure for failure in failures_of(after) if not failure.known]
    if before is None or before.verdict not in NONCONFORMING:
        return failures
    if before.verdict == "fail" != after.verdict:
        return sorted(failures, key=lambda failure: failure.kind != after.verdict)
    if not repeatable or after.check == "fuzz":  # any change to a kernel can shrink a fuzz case to another
        return []
    cases = {failure.case for failure in failures_of(before)}
    fresh = [failure for failure in failures if failure.case not in cases]
    if len(before.failures) < before.failed or len(after.failures) < after.failed:  # only the counts are complete
        return (fresh or failures) if after.failed > before.failed else []
    return fresh


def _compare_check(before: Result | None, after: Result | None, repeatable: bool) -> tuple[str, str] | None:
    old, new, move = before and before.verdict, after and after.verdict, _move(before, after)
    if before is None or old in ("not_run", "unsupported"):
        return ("Gained support", move) if old == "unsupported" and new in ("pass", "known") else None
    if after is None or new == "not_run":
        return ("No longer checked", move) if after or repeatable else None
    if new == "unsupported":
        return "Lost support", move
    if repeatable and after.unsupported > before.unsupported and after.cases < before.cases:
        return "Lost support", f"{counted(after.unsupported - before.unsupported, 'more call')} declined"
    if old != new and new in ("pass", "known"):
        return "Fixed" if new == "pass" else "Now known", move
    if repeatable and after.failed < before.failed:
        return "Fixed", f"{before.failed:,} -> {counted(after.failed, 'failing case')}"
    low, high = sorted(max(result.max_ulp, _CORRECTLY_ROUNDED) for result in (before, after))
    if repeatable and new == "pass" and high > max(low + _ULP_STEP, low * _ULP_FACTOR):
        heading = "Less accurate" if after.max_ulp > before.max_ulp else "More accurate"
        return heading, f"{before.max_ulp:.3g} -> {after.max_ulp:.3g} ULP"
    return None


def _move(before: Result | None, after: Result | None) -> str:
    return " -> ".join(VERDICT_WORDS[result.verdict] if result else "absent" for result in (before, after))
