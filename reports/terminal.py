"""The progress bar and the summary in a terminal."""

from __future__ import annotations

import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from opconform.harness.results import SHORT_DTYPES, Run
from opconform.reports.digest import Column, Digest, describe, describe_problems
from opconform.reports.text import VERDICT_WORDS, counted, listed, one_line, percent, tallied

if TYPE_CHECKING:
    from opconform.reports.diff import Diff

MARKS = {"pass": ".", "known": "k", "fail": "F", "crash": "C", "timeout": "T", "not_run": "?", "unsupported": "-"}
STYLES = {"pass": "green", "known": "yellow", "not_run": "magenta", "unsupported": "dim"}
STYLES |= dict.fromkeys(("fail", "crash", "timeout"), "bold red")
SHOWN = 10  # groups of failures in full, problems, and reasons for known failures
_NAME_WIDTH = 22  # beside all fifteen dtypes, this fills 80 columns
_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 15


class Progress:
    """A bar on a terminal, and a line now and then in a log. It starts no thread, since the process may fork."""

    def __init__(self, noun: str = "test") -> None:
        self.noun, self.console = noun, Console(file=sys.stderr, highlight=False)
        self.began = self.shown = time.monotonic()
        self.bar = None
        if self.console.is_interactive:
            from rich.live import Live

            self.bar = Live(
                console=self.console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )

    def __enter__(self) -> Self:
        if self.bar:
            self.bar.update(Text("collecting", "dim"))
            self.bar.start(refresh=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar:
            self.bar.stop()

    def show(self, done: int, total: int, failing: int) -> None:
        now = time.monotonic()
        if now - self.shown < (_REDRAW_SECONDS if self.bar else _LOG_SECONDS):
            return
        self.shown = now
        status = f"{done:,} of {counted(total, self.noun)}, {failing:,} failing, {now - self.began:.0f} s"
        if self.bar:
            from rich.columns import Columns
            from rich.progress_bar import ProgressBar

            colour = "red" if failing else "green"
            bar = ProgressBar(total, done, width=30, complete_style=colour, finished_style=colour)
            self.bar.update(Columns([bar, Text(status)]), refresh=True)
        else:
            self.console.print(Text(status), soft_wrap=True)


def print_lines(lines: Iterable[Text | str]) -> None:
    console = Console(highlight=False)
    text = Text("\n").join(Text(line) if isinstance(line, str) else line for line in lines)
    with console.capture() as captured:
        console.print(text, soft_wrap=True)
    print(captured.get().encode(console.encoding, "backslashreplace").decode(console.encoding), end="", flush=True)


def print_summary(run: Run, out: Path) -> None:
    digest = Digest(run)
    matrices = [line for column in digest.columns.values() for line in _matrix(digest, column)]
    findings = [*_failures(digest, out), *_problems(digest), *_concessions(digest)]
    print_lines([*matrices, *findings, *totals(digest), location(out)])


def print_diff(diff: Diff) -> None:
    lines: list[Text | str] = [*diff.notes, ""] if diff.notes else []
    for heading, changes in diff.sections():
        lines.append(Text(heading, "bold"))
        for index, (line, example) in enumerate(changes):
            lines.append(f"  {line}")
            if example and index < SHOWN:
                lines.append(Text(textwrap.indent(example, "    "), "dim"))
        lines.append("")
    lines += [f"{problem}\n" for problem in diff.problems]
    print_lines([*lines, Text(diff.summary, STYLES["fail" if diff.regressions else "pass"])])


def _matrix(digest: Digest, column: Column) -> Iterator[Text | str]:
    if not column.cells:
        return
    ops, dtypes = map(set, zip(*column.cells, strict=True))
    lacking = ops - {op for (op, _), cell in column.cells.items() if cell.verdict != "unsupported"}
    hidden = lacking if len(lacking) > SHOWN else set()
    ops -= hidden
    headings = {dtype: SHORT_DTYPES.get(dtype) or one_line(dtype, 12) for dtype in digest.dtypes if dtype in dtypes}
    width = min(max(len(name) for name in (*ops, *digest.families)) + 2, _NAME_WIDTH)
    yield Text(one_line(" ".join(filter(None, [column.name, column.fact("version")]))), "bold")
    for family, members in digest.families.items():
        if ops.intersection(members):
            yield Text(f"{one_line(family, width):{width}} {' '.join(headings.values())}", "dim")
        for op in filter(ops.__contains__, members):
            name = f" {one_line(op, 78)}"
            if cell_len(name) > width:
                yield name
                name = ""
            row = Text(name + " " * (width + 1 - cell_len(name)))
            for dtype, heading in headings.items():
                verdict = cell.verdict if (cell := column.cells.get((op, dtype))) else ""
                row.append(f"{MARKS.get(verdict, ''):>{len(heading)}} ", STYLES.get(verdict))
            row.rstrip()
            yield row
    if hidden:
        yield Text(f"and {counted(len(hidden), 'op')} with no kernel in any of these dtypes", "dim")
    yield Text("  ".join(f"{MARKS[name]} {VERDICT_WORDS[name]}" for name in MARKS if column.verdicts[name]), "dim")
    yield ""


def _failures(digest: Digest, out: Path) -> Iterator[Text | str]:
    for group in digest.groups[:SHOWN]:
        yield from _titled(describe(*group.example))
        if group.script_file:
            yield f"  script: {one_line(str(out / group.script_file), 4096)}"
        if len(group.failures) > 1:
            yield Text(_wrapped(f"like it: {counted(len(group.failures), 'case')} in {group.spread}"), "dim")
        yield ""
    if rest := digest.groups[SHOWN:]:
        yield Text(f"{counted(len(rest), 'more group')} of failures, all in the HTML report:", "bold")
        for kind in list(Counter(group.kind for group in rest))[: 2 * SHOWN]:
            yield _wrapped(f"{kind}: {listed([group.op for group in rest if group.kind == kind], 12)}")
        yield ""


def _problems(digest: Digest) -> Iterator[Text | str]:
    for alike in digest.problems[:SHOWN]:
        yield from (*_titled(describe_problems(alike)), "")
    if rest := sum(map(len, digest.problems[SHOWN:])):
        yield f"{counted(rest, 'more problem')}, all in the HTML report\n"


def _concessions(digest: Digest) -> Iterator[Text | str]:
    for reason, groups in list(digest.known.items())[:SHOWN]:
        cases, ops = sum(len(group.failures) for group in groups), sorted({group.op for group in groups})
        yield _wrapped(f"known: {one_line(reason)} ({counted(cases, 'case')} of {listed(ops, 4)})", indent="")
    if len(digest.known) > SHOWN:
        yield f"known: {counted(len(digest.known) - SHOWN, 'more reason')}, all in the HTML report"
    if digest.loosened:
        yield _wrapped(f"tolerance set by hand: {listed(sorted({each.op for each in digest.loosened}), 12)}", indent="")


def totals(digest: Digest) -> Iterator[Text | str]:
    for column in digest.columns.values():
        (verdict, words), pairs = column.standing, len(column.cells)
        yield Text(one_line(f"{column.name} {words}"), STYLES[verdict])
        share = percent(column.verdicts["pass"], pairs)
        yield _wrapped(f"{counted(pairs, 'op x dtype pair')}: {tallied(column.verdicts) or 'none'} ({share} pass)")
        cases, elements = counted(column.total("cases"), "case"), counted(column.total("elements"), "element")
        yield _wrapped(f"{cases}, {column.total('failed'):,} failed; {elements} compared")
        if lacking := column.without_gradient:
            yield _wrapped(f"no gradient kernel, so none was checked: {listed(lacking, 6)}")
        if column.traits:
            yield _wrapped(f"traits: {', '.join(column.traits)}")
    if digest.run.problems:
        yield Text(f"{counted(len(digest.run.problems), 'problem')} outside any case", STYLES["fail"])
    seconds = digest.run.environment.get("seconds")
    yield Text(one_line(digest.settings + (f", {seconds} s" if seconds else "")), "dim")


def location(out: Path) -> str:
    return f"report: {one_line(str(out / 'report.html'), 4096)}"


def _titled(description: str) -> tuple[Text, str]:
    title, _, details = description.partition("\n")
    return Text(title, STYLES["fail"]), details


def _wrapped(text: str, indent: str = "  ") -> str:
    return textwrap.fill(
        one_line(text, 600), 80, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False
    )
