"""The HTML report: one file that holds its style, its script and its data."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from opconform.harness.benchmarks import Benchmarks
from opconform.harness.results import KINDS, SHORT_DTYPES, Failure, Result
from opconform.reports import text
from opconform.reports.digest import Cell, Column, Digest, describe_problems, rank
from opconform.reports.text import KIND_MEANINGS, VERDICT_WORDS, excerpt, one_line, printable

TEMPLATES = Path(__file__).parent / "templates"
FAILURE_BYTES = 3_000_000  # of the page; results.json keeps the failures that do not fit
MARKS = {"pass": "✓", "known": "K", "fail": "✕", "crash": "C", "timeout": "T", "not_run": "?", "unsupported": "·"}
_SHOWN_PROBLEMS = 50
_MAX_SCRIPT = 100_000  # characters; a script is left out rather than cut


def render(digest: Digest, timed: Sequence[Benchmarks] = ()) -> str:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"number": "{:,}".format, "counted": text.counted, "gist": _gist}
    data = json.dumps(_data(digest), separators=(",", ":")).replace("<", "\\u003c")
    return environment.get_template("page.jinja").render(
        digest=digest,
        columns=list(digest.columns.values()),
        timed=timed,
        kernels=_kernels,
        link=_link,
        severity=_severity,
        short=_short,
        shown_problems=_SHOWN_PROBLEMS,
        describe_problems=describe_problems,
        text=text,
        marks=MARKS,
        data=Markup(data),
        asset=lambda name: Markup((TEMPLATES / name).read_text(encoding="utf-8")),
    )


def _link(result: Result, failure: Failure) -> str:
    parts = {"place": result.place, "op": result.op, "dtype": result.dtype, "kind": failure.kind, "case": failure.case}
    return "#" + urlencode({name: printable(value) for name, value in parts.items()}, safe="/:")


def _severity(kind: str) -> str:
    if rank(kind, KINDS) <= KINDS.index("wrong-value"):
        return "grave"
    return "mild" if rank(kind, KINDS) >= KINDS.index("accuracy") else ""


def _short(dtypes: Sequence[str]) -> str:
    return " ".join(dtypes if len(dtypes) < 3 else [SHORT_DTYPES.get(dtype, dtype) for dtype in dtypes])


def _gist(message: str) -> str:
    """The lines that say most: the inputs and the wrong value where there are such, else the start."""
    lines = message.splitlines()
    verdict = next((index for index, line in enumerate(lines) if line.lstrip().startswith("got ")), 0)
    if verdict < 2:
        return one_line(lines[0] if lines else "")
    return f"{one_line(lines[verdict - 1], 70)}: {one_line(lines[verdict], 130)}"


def _kernels(column: Column) -> list[tuple[str, list[str]]]:
    """The ops that ran on each kind of kernel, by its library."""
    ops = defaultdict(set)
    for (op, _), cell in column.cells.items():
        for result in cell.results:
            if result.kernel or result.library:
                ops[", ".join(filter(None, [result.kernel.partition(" ")[0], result.library]))].add(op)
    return sorted(((kind, sorted(names)) for kind, names in ops.items()), key=lambda each: -len(each[1]))


class _Strings(dict[str, int]):
    """Each distinct string is stored once, and its index stands for it. 0 is the empty string."""

    def __missing__(self, string: str) -> int:
        self[string] = len(self)
        return self[string]


def _data(digest: Digest) -> dict[str, Any]:
    """What the script draws. Rows are lists, which base.js unpacks in the same order."""
    strings = _Strings({"": 0})
    cells = [(column.name, *key, cell) for column in digest.columns.values() for key, cell in column.cells.items()]
    shown = _shown_failures([cell for *_, cell in cells])
    rows = [
        [strings[place], strings[op], strings[dtype], *_cell_row(cell, failures, strings)]
        for (place, op, dtype, cell), failures in zip(cells, shown, strict=True)
    ]
    return {
        "places": [strings[name] for name in digest.columns],
        "families": [[strings[family], [strings[op] for op in ops]] for family, ops in digest.families.items()],
        "dtypes": [[strings[dtype], strings[SHORT_DTYPES.get(dtype, dtype)]] for dtype in digest.dtypes],
        "cells": rows,
        "strings": list(map(printable, strings)),
        "verdicts": {verdict: {"word": word, "mark": MARKS[verdict]} for verdict, word in VERDICT_WORDS.items()},
        "kinds": KIND_MEANINGS,
    }


def _cell_row(cell: Cell, failures: list[tuple[str, ...]], strings: _Strings) -> list[Any]:
    tolerances = dict.fromkeys(word for result in cell.results for word in result.tolerances)
    kinds = Counter(failure.kind for _, failure in cell.failures)
    curve = next((result.error_curve for result in cell.results if result.error_curve), [])
    return [
        strings[cell.verdict],
        [_check_row(result, strings) for result in cell.results],
        [[strings[word] for word in cell.distinct(name)] for name in ("kernel", "library")],
        [strings[word] for word in tolerances],
        [[strings[kind], count] for kind, count in kinds.items()],
        [[strings[word] for word in words] for words in failures],
        [[_rounded(x), _rounded(y)] for x, y in curve],
    ]


def _check_row(result: Result, strings: _Strings) -> list[float]:
    counts = result.cases, result.failed, result.unsupported
    errors = _rounded(result.max_ulp), _rounded(result.bound_share)
    return [strings[result.check], strings[result.verdict], *counts, *errors, strings[result.reason[:1000]]]


def _rounded(value: float) -> float:
    """Rounding near the largest float would give infinity, and 0 is shorter than 0.0."""
    return float(f"{value:.3g}") if 0 < abs(value) < 1e308 else value or 0


def _shown_failures(cells: list[Cell]) -> list[list[tuple[str, ...]]]:
    """For each cell, the failures that fit. Every kind in every cell gets its first before any gets a second."""
    queue: list[tuple[int, bool, int, int, Failure]] = []
    for index, cell in enumerate(cells):
        turns: Counter[tuple[str, bool]] = Counter()
        for _, failure in sorted(cell.failures, key=lambda each: not each[1].script):
            known = bool(failure.known)
            queue.append((turns[failure.kind, known], known, rank(failure.kind, KINDS), index, failure))
            turns[failure.kind, known] += 1
    shown: list[list[tuple[str, ...]]] = [[] for _ in cells]
    room = FAILURE_BYTES
    for *_, index, failure in sorted(queue, key=lambda each: each[:4]):
        script = failure.script if len(failure.script) <= _MAX_SCRIPT else ""
        words = (failure.case, failure.kind, excerpt(failure.message, 40, 1000), failure.rerun, script, failure.known)
        encoded = json.dumps(words)
        room -= len(encoded) + 5 * encoded.count("<")  # which the page spells \u003c
        if room < 0:
            break
        shown[index].append(words)
    return shown
