"""A user's file of known failures, in TOML. docs/running.md describes it."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import translate
from itertools import starmap
from os.path import normpath
from pathlib import Path
from typing import Any

from opconform.harness.dtypes import NAME
from opconform.harness.errors import UsageError, unknown
from opconform.harness.op import all_ops
from opconform.harness.results import KINDS, NONCONFORMING, STALE, Failure, Result, Run, worst
from opconform.harness.settings import LEVELS, Settings

FORMAT = 1
_BY_HAND = re.compile(r"/(\w+\.test\w*)$")
_HEADER = re.compile(r"\s*\[\[\s*known\s*\]\]", re.IGNORECASE)


@dataclass
class Entry:
    cases: list[str]  # each selects an id or the group below it, and may hold * and ?
    reason: str
    place: str = "*"
    kind: str = ""
    level: str = "standard"  # the level and seed at which it is sure to fail
    seed: int | None = None
    line: int = 0
    matched: bool = False
    _exact: set[str] = field(init=False)
    _wild: re.Pattern[str] = field(init=False)

    def __post_init__(self) -> None:
        self._exact = {case.rstrip("/") for case in self.cases}
        wild = [case for case in self._exact if "*" in case or "?" in case]
        self._wild = re.compile("|".join(translate(each) for case in wild for each in (case, f"{case}/*")) or "(?!)")

    @property
    def when_stale(self) -> str:
        advice = "so remove this entry, as `opconform known-failures --prune` does"
        return f"{self.cases[0]} no longer fails, {advice} ({self.reason})"

    def covers_place(self, place: str) -> bool:
        return normpath(self.place) == normpath(place) or bool(re.match(translate(self.place), place, re.IGNORECASE))

    def covers(self, place: str, failure: Failure) -> bool:
        if self.kind not in ("", failure.kind) or not self.covers_place(place):
            return False
        segments = failure.case.split("/")
        groups = ("/".join(segments[: count + 1]) for count in range(len(segments)))
        return not self._exact.isdisjoint(groups) or bool(self._wild.match(failure.case))

    def may_cover(self, op: str, dtype: str) -> bool:
        """Whether any case of this op and dtype could match. A * may span segments."""
        pair = f"{op}/{dtype}/"
        stems = (re.split(r"[*?]", f"{case}/")[0] for case in self._exact)
        return any(pair.startswith(stem) or stem.startswith(pair) for stem in stems)


class KnownFailures:
    def __init__(self, path: Path) -> None:
        self.path, self.entries = path, _read(path)
        self._by_op: dict[str, list[Entry]] = {}

    def _entries_of(self, result: Result) -> list[Entry]:
        if (key := f"{result.op}/{result.dtype}") not in self._by_op:
            self._by_op[key] = [entry for entry in self.entries if entry.may_cover(result.op, result.dtype)]
        return self._by_op[key]

    def excuse(self, result: Result) -> None:
        """Give each failure that an entry covers its reason. A result with no other failure becomes `known`."""
        for failure in result.failures:
            failure.known = ""
            for entry in self._entries_of(result):
                if entry.covers(result.place, failure):
                    entry.matched, failure.known = True, failure.known or entry.reason
        if result.failures:
            new = (
                failure.kind if failure.kind in NONCONFORMING else "fail"
                for failure in result.failures
                if not failure.known
            )
            result.verdict = worst("known", *new)

    def stale(
        self, settings: Settings, places: Iterable[str], ran: set[tuple[str, str]], by_hand: set[str]
    ) -> Iterator[dict[str, str]]:
        """A problem for each entry that matched nothing, though every case that it could match was run.

        `ran` holds the op and dtype of each generated test that finished, and `by_hand` each other `Class.method`.
        """
        left_out = {(op.name, NAME[dtype]) for op in all_ops().values() for dtype in op.dtypes} - ran
        for entry in self.entries:
            is_deep_enough = LEVELS.index(settings.level) >= LEVELS.index(entry.level)
            same_cases = is_deep_enough and entry.seed in (None, settings.seed)
            if entry.matched or not same_cases or not all(f"{case}/".startswith(settings.case) for case in entry.cases):
                continue
            tests = {match[1] for case in entry.cases if (match := _BY_HAND.search(case))}
            if tests:
                complete = tests <= by_hand
            else:
                complete = any(starmap(entry.may_cover, ran)) and not any(starmap(entry.may_cover, left_out))
            if complete and any(map(entry.covers_place, places)):
                yield {"source": f"{self.path}:{entry.line}", "message": entry.when_stale, "kind": STALE}

    def pruned(self, run: Run) -> tuple[bytes, int]:
        """The file without the entries that the run found stale, and how many those are."""
        stale = {(each["source"].rpartition(":")[2], each["message"]) for each in run.problems}
        lines, starts = self.path.read_bytes().split(b"\n"), [entry.line - 1 for entry in self.entries]
        spans = zip(self.entries, starts, [*starts[1:], len(lines)], strict=False)
        cuts = [(start, stop) for entry, start, stop in spans if (str(entry.line), entry.when_stale) in stale]
        if cuts and not all(_HEADER.match(lines[start].decode("utf-8-sig")) for start in starts):
            raise UsageError(f"{self.path}: --prune needs each entry to start with [[known]]")
        for start, stop in reversed(cuts):
            while lines[stop - 1].strip()[:1] in (b"", b"#"):  # a comment after an entry is about the next
                stop -= 1
            del lines[start - (start > 0 and not lines[start - 1].strip()) : stop]
        return b"\n".join(lines), len(cuts)


def _read(path: Path) -> list[Entry]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = {key.lower(): value for key, value in tomllib.loads(text).items()}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid UTF-8 TOML: {error}") from None
    lines = text.split("\n")
    if str(document.get("format", FORMAT)) != str(FORMAT):
        raise UsageError(
            f"{path} has format {document['format']!r}, and this release reads {FORMAT}: upgrade opconform"
        )
    for key in document.keys() - {"format", "known"}:
        raise UsageError(f"{path}:{_line_of(key, lines, 1)}: unknown key {key!r}; each entry starts with [[known]]")
    tables = [
        table
        for key, value in tomllib.loads(text).items()
        if key.lower() == "known"
        for table in _tables(value, path, lines)
    ]
    starts = [number for number, line in enumerate(lines, 1) if _HEADER.match(line)]
    starts = starts if len(starts) == len(tables) else [_line_of("known", lines, 1)] * len(tables)
    return [_entry(table, path, lines, start) for table, start in zip(tables, starts, strict=True)]


def _tables(value: Any, path: Path, lines: list[str]) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(table, dict) for table in value):
        raise UsageError(f"{path}:{_line_of('known', lines, 1)}: each entry starts with [[known]], in double brackets")
    return value


def _line_of(key: str, lines: list[str], start: int) -> int:
    pattern = re.compile(rf"\s*\[*\s*{re.escape(key)}\b", re.IGNORECASE)
    return next((number for number in range(start, len(lines) + 1) if pattern.match(lines[number - 1])), start)


def _entry(table: dict[str, Any], path: Path, lines: list[str], start: int) -> Entry:
    types: dict[str, Any] = {"case": list, "reason": str, "place": str, "kind": str, "level": str, "seed": int}
    choices = {"kind": KINDS, "level": LEVELS}
    values: dict[str, Any] = {}
    for spelling, value in table.items():
        key = spelling.lower()
        value = [value] if key == "case" and isinstance(value, str) else value
        problem: object = None
        if key not in types:
            problem = unknown("key", spelling, types)
        elif type(value) is not types[key] or (
            key == "case" and not all(isinstance(each, str) and each.strip() for each in value)
        ):
            problem = f"{key}={value!r} must be {'an integer' if key == 'seed' else 'text'}"
        elif key in choices and (value := str(value).strip().lower()) not in choices[key]:
            problem = unknown(key, str(value), choices[key])
        if problem:
            raise UsageError(f"{path}:{_line_of(spelling, lines, start)}: {problem}")
        values[key] = value.strip() if isinstance(value, str) else value
    for key in ("case", "reason"):
        if not values.get(key):
            raise UsageError(f"{path}:{start}: this entry has no {key}")
    return Entry([case.strip() for case in values.pop("case")], line=start, **values)


def entries_for(run: Run) -> Iterator[str]:
    """TOML for the run's failures that no entry covers: an entry for each place, op, dtype and kind."""
    groups: dict[tuple[str, ...], list[Failure]] = {}
    for result in run.results:
        for failure in result.failures:
            if not failure.known:
                groups.setdefault((result.place, result.op, result.dtype, failure.kind), []).append(failure)
    for (place, _, _, kind), failures in groups.items():
        reason = "; ".join(line.strip() for line in failures[0].message.splitlines()[:3])
        fields: dict[str, Any] = dict(place=place, kind=kind, reason=reason or kind, level=run.level, seed=run.seed)
        # How far a fuzz case shrinks depends on Hypothesis's version.
        cases = dict.fromkeys(re.sub(r"(/fuzz|/output/sweep)/\w+$", r"\1", failure.case) for failure in failures)
        lines = ["[[known]]", *(f"{key} = {_toml(value)}" for key, value in fields.items())]
        yield "\n".join([*lines, "case = [", *(f"    {_toml(case)}," for case in cases), "]\n"])


def _toml(value: str | int) -> str:
    """JSON's strings are TOML's too, but for DEL and lone surrogates."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f").encode(errors="replace").decode()
