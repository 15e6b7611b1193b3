"""Several results files as one run: shards join, and different places or runs stand side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opconform.harness.results import Run, merge
from opconform.reports.digest import SETTINGS, Cell, Column, Digest

_IDENTITY = ("version", *SETTINGS, "traits")
_SEPARATOR = " | "  # between the values of a fact on which shards differ


@dataclass
class _Part:
    """What one run found on one place, gathered from one or more files."""

    name: str
    facts: dict[str, Any]
    cells: dict[tuple[str, str], Cell]

    @property
    def hardware(self) -> list[str]:
        return str(self.facts.get("hardware") or "").split(_SEPARATOR)

    @property
    def shards(self) -> set[str]:
        return set(self.facts.get("shards", ()))

    def complements(self, other: "_Part") -> bool:
        """Whether they are different shards of one split. Those hold different tests, even of one op and dtype."""
        splits = {shard.partition("/")[2] for shard in self.shards | other.shards}
        return bool(self.shards and other.shards) and len(splits) == 1 and self.shards.isdisjoint(other.shards)

    def accepts(self, other: "_Part") -> bool:
        """Whether both can be parts of one run: they share their settings and never contradict each other."""
        if self.name != other.name or any(self.facts.get(key) != other.facts.get(key) for key in _IDENTITY):
            return False
        if self.complements(other):
            return True
        shared = [(self.cells[key], other.cells[key]) for key in self.cells.keys() & other.cells.keys()]
        finished = [pair for pair in shared if not any(cell.verdict == "not_run" for cell in pair)]
        if self.shards and other.shards and self.shards != other.shards:  # one may hold a pair's other tests too
            finished = [pair for pair in finished if _cases(pair[0]) == _cases(pair[1])]
        return not finished or (not set(self.hardware).isdisjoint(other.hardware) and all(map(_agree, finished)))

    def absorb(self, other: "_Part") -> None:
        adds = self.complements(other)
        for key, cell in other.cells.items():
            if (held := self.cells.get(key)) and adds:
                cell = Cell(merge(replace(result, place=self.name) for result in held.results + cell.results))
            elif held:
                cell = max(held, cell, key=lambda each: (each.verdict != "not_run", _cases(each)))
            self.cells[key] = cell
        self.facts["shards"] = sorted(self.shards | other.shards) if self.shards and other.shards else []
        self.facts["hardware"] = _joined([*self.hardware, *other.hardware])


def _cases(cell: Cell) -> int:
    return sum(result.cases for result in cell.results)


def _agree(cells: tuple[Cell, Cell]) -> bool:
    first, second = ({result.check: vars(result) | {"place": ""} for result in cell.results} for cell in cells)
    return first == second


def merge_runs(runs: Sequence[Run]) -> Run:
    runs = [run for index, run in enumerate(runs) if run not in runs[:index]]
    if len(runs) == 1:
        return runs[0]
    parts: list[_Part] = []
    for part in (_part(column) for run in runs for column in Digest(run).columns.values()):
        if home := next((each for each in reversed(parts) if each.accepts(part)), None):
            home.absorb(part)
        else:
            parts.append(part)
    first = runs[0]
    merged = Run(first.level, first.seed, first.profile, environment=_environment(runs))
    for label, part in zip(_labels(parts), parts, strict=True):
        merged.places[label] = part.facts | {"place": part.name}
        for result in (result for cell in part.cells.values() for result in cell.results):
            merged.results.append(result if result.place == label else replace(result, place=label))
    merged.problems = list({(each["source"], each["message"]): each for run in runs for each in run.problems}.values())
    return merged


def _part(column: Column) -> _Part:
    return _Part(column.fact("place") or column.name, dict(column.facts), column.cells)


def _labels(parts: list[_Part]) -> Iterator[str]:
    """A place that appears more than once is named with the first fact that tells its runs apart."""
    taken = {part.name for part in parts}
    for part in parts:
        namesakes = [each for each in parts if each.name == part.name]
        if len(namesakes) == 1:
            yield part.name
            continue
        suffix = f"run {[each is part for each in namesakes].index(True) + 1}"
        for key in reversed(("version", "hardware", *SETTINGS)):
            values = {str(each.facts.get(key, "")) for each in namesakes} - {""}
            if len(values) == len(namesakes):
                suffix = f"{key} {part.facts[key]}" if key in SETTINGS else part.facts[key]
        label = f"{part.name} ({suffix})"
        while label in taken:
            label += "'"
        taken.add(label)
        yield label


def _environment(runs: Sequence[Run]) -> dict[str, str]:
    values: defaultdict[str, list[str]] = defaultdict(list)
    for run in runs:
        for key, value in run.environment.items():
            values[key] += value.split(_SEPARATOR)
    values.pop("seconds", None)  # the runs may have overlapped, so no one duration is true
    return {key: min(each) if key == "started" else _joined(each) for key, each in values.items()}


def _joined(values: list[str]) -> str:
    return _SEPARATOR.join(dict.fromkeys(filter(None, values)))
