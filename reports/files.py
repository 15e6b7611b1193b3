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
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise UsageError(f"cannot write the reports in {folder}: {error.strerror}") from None


def report(run: Run, folder: Path) -> None:
    """Called at the end of a run, whose reports are written even if the benchmarks beside it cannot be read."""
    timed = []
    if (folder / benchmarks.FILE_NAME).exists():
        try:
            timed.append(Benchmarks.load(folder))
        except UsageError as error:
            print(f"opconform: {error}; the report leaves it out", file=sys.stderr)
    write_reports(folder, run, timed)
