"""The reports that stand in a results folder."""

import sys
from collections.abc import Sequence
from pathlib import Path

from opconform.harness import benchmarks
from opconform.harness.benchmarks import Benchmarks
from opconform.harness.errors import UsageError
from opconform.harness.results import Run
from opconform.harness.storage import write_atomically
from opconform.reports import junit, markdown, page
from opconform.reports.digest import Digest

HTML, MARKDOWN, JUNIT = "report.html", "summary.md", "junit.xml"


def write_reports(folder: Path, run: Run | None, timed: Sequence[Benchmarks] = ()) -> None:
    """Benchmarks without a run give the HTML report alone."""
    digest = Digest(run or Run())
    files = {HTML: page.render(digest, timed).encode()}
    if run:
        files |= {MARKDOWN: markdown.render(digest).encode(), JUNIT: junit.render(digest)}
    scripts = [group for group in digest.groups if group.script_file]
    files |= {group.script_file: group.example[1].script.encode(errors="replace") for group in scripts}
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, content)
    except OSError as error:
        raise UsageError(f"cannot write the reports in {folder}: {error.strerror}") from None


def benchmarks_in(folder: Path) -> list[Benchmarks]:
    """Results are reported even if the benchmarks that happen to lie beside them cannot be read."""
    try:
        return [Benchmarks.load(folder)] if (folder / benchmarks.FILE_NAME).exists() else []
    except UsageError as error:
        print(f"opconform: {error}; the report leaves it out", file=sys.stderr)
        return []


def report(run: Run, folder: Path) -> None:
    """The hook that the end of a run calls."""
    write_reports(folder, run, benchmarks_in(folder))
