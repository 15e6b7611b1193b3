"""`opconform report`."""

from argparse import Namespace
from pathlib import Path

from opconform.harness import benchmarks, results
from opconform.harness.benchmarks import Benchmarks
from opconform.harness.errors import UsageError
from opconform.harness.results import Run
from opconform.reports.digest import Digest
from opconform.reports.files import write_reports
from opconform.reports.merge import merge_runs
from opconform.reports.terminal import location, print_lines, totals

DEFAULT_OUT = "opconform-report"


def main(arguments: Namespace) -> int:
    given = [Path(each) for each in arguments.results]
    folders = [path if path.is_dir() else path.parent for path in given]
    inputs = [file for path in given if (file := _results_file(path))]
    timings = [file for folder in folders if (file := folder / benchmarks.FILE_NAME).exists()]
    run = merge_runs([Run.load(file) for file in inputs]) if inputs else None
    timed = [Benchmarks.load(file) for file in {file.resolve(): file for file in timings}.values()]
    out = Path(arguments.out) if arguments.out else folders[0] if len(given) == 1 else Path(DEFAULT_OUT)
    write_reports(out, run, timed)
    lines = list(totals(Digest(run))) if run else []
    if run and arguments.out:
        merged = out / results.FILE_NAME
        if not any(merged.exists() and merged.samefile(file) for file in inputs):
            _save(run, merged)
        elif len(inputs) > 1:
            lines.append(f"the merged results are not saved, since {results.FILE_NAME} there is one of the inputs")
    print_lines([*lines, location(out)])
    return 0


def _results_file(path: Path) -> Path | None:
    """None for benchmarks that come without results."""
    if not path.is_dir():
        return None if path.name == benchmarks.FILE_NAME and path.exists() else path
    file = path / results.FILE_NAME
    return None if not file.exists() and (path / benchmarks.FILE_NAME).exists() else file


def _save(run: Run, path: Path) -> None:
    try:
        run.save(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
