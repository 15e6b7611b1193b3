"""Summaries in Markdown, short enough for a CI job's page however much has failed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from opconform.reports.digest import Digest, describe, describe_problems
from opconform.reports.text import VERDICT_WORDS, counted, listed, one_line, percent

if TYPE_CHECKING:
    from opconform.reports.diff import Diff

ROWS, EXAMPLES = 40, 5
# Whatever could start markup, a link, a mention or mathematics. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(digest: Digest) -> str:
    return "\n\n".join([*_totals(digest), *_failures(digest), *_problems(digest), *_concessions(digest)]) + "\n"


def render_diff(diff: Diff) -> str:
    blocks = [f"## opconform: {diff.summary}"]
    if diff.notes:
        blocks.append(_bullets(diff.notes))
    for heading, lines in diff.sections():
        blocks += [f"### {heading}", _bullets([line for line, _ in lines])]
        blocks += [_fenced(example) for _, example in lines[:EXAMPLES] if example]
    if diff.problems:
        blocks += [f"### New problems ({len(diff.problems):,})", *map(_fenced, diff.problems[:EXAMPLES])]
    return "\n\n".join(blocks) + "\n"


def _totals(digest: Digest) -> Iterator[str]:
    columns = list(digest.columns.values())
    verdicts = [verdict for verdict in VERDICT_WORDS if any(column.verdicts[verdict] for column in columns)]
    yield "## opconform"
    rows = [
        [
            *(column.name, column.fact("version"), column.standing[1]),
            f"{percent(column.verdicts['pass'], len(column.cells))} of {len(column.cells):,}",
            *(f"{column.verdicts[verdict]:,}" for verdict in verdicts),
            f"{column.total('cases'):,}",
        ]
        for column in columns
    ]
    counts = [VERDICT_WORDS[verdict].capitalize() for verdict in verdicts]
    yield _table(["Place", "Version", "Outcome", "Passing", *counts, "Cases"], rows, numbers_from=3)
    yield f"Verdicts count op x dtype pairs. Run at {_text(digest.settings)}."


def _failures(digest: Digest) -> Iterator[str]:
    if digest.groups:
        yield "### Failures, the worst first"
        rows = [[group.kind, group.op, group.spread, f"{len(group.failures):,}"] for group in digest.groups]
        yield _table(["Kind", "Op", "Where", "Cases"], rows, numbers_from=3)
        yield from (_fenced(describe(*group.example)) for group in digest.groups[:EXAMPLES])


def _problems(digest: Digest) -> Iterator[str]:
    if digest.problems:
        yield f"### {counted(len(digest.run.problems), 'problem')} outside any case"
        yield from (_fenced(describe_problems(alike)) for alike in digest.problems[:EXAMPLES])


def _concessions(digest: Digest) -> Iterator[str]:
    if digest.known:
        rows = [
            [reason, listed(sorted({group.op for group in groups}), 8), f"{sum(len(g.failures) for g in groups):,}"]
            for reason, groups in digest.known.items()
        ]
        yield from ("### Known failures", _table(["Reason", "Ops", "Cases"], rows, numbers_from=2))
    if digest.loosened:
        rows = [[each.place, each.op, each.dtype, ", ".join(each.tolerances)] for each in digest.loosened]
        yield from ("### Tolerances set by hand", _table(["Place", "Op", "Dtype", "Tolerance"], rows))
    if rows := [[column.name, ", ".join(column.traits)] for column in digest.columns.values() if column.traits]:
        yield from ("### Traits", _table(["Place", "Declares"], rows))


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], numbers_from: int | None = None) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = ["---"] * len(headings[:numbers_from])
    rule += ["---:"] * (len(headings) - len(rule))
    return "\n".join([line(headings), line(rule), *(line(map(_text, row)) for row in rows[:ROWS])]) + _rest(rows)


def _bullets(lines: Sequence[str]) -> str:
    escaped = (re.sub(r"^(\d*)([-+.)])", r"\1\\\2", _text(line)) for line in lines[:ROWS])  # no list within the list
    return "\n".join(f"- {line}" for line in escaped) + _rest(lines)


def _rest(rows: Sequence[object]) -> str:
    return f"\n\nAnd {len(rows) - ROWS:,} more." if len(rows) > ROWS else ""


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text, 500)).translate(_ENTITIES)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
