"""`opconform report`."""

import gc
from argparse import Namespace
from pathlib import Path

from opconform.harness import benchmarks, results
from opconform.harness.benchmarks import Benchmarks
from opconform.harness.errors import UsageError
from opconform.harness.results import Run
from opconform.reports.digest import Digest
from opconform.reports.files import benchmarks_in, write_reports
from opconform.reports.merge import merge_runs
from opconform.reports.terminal import location, print_lines, totals

DEFAULT_OUT = "opconform-report"


def main(arguments: Namespace) -> int:
    gc.disable()  # large results are a million objects and no garbage, and searching them takes two fifths of the time
    try:
        _report(arguments)
    finally:
        gc.enable()
    return 0


def _report(arguments: Namespace) -> None:
    files = [_file(Path(each)) for each in arguments.results]
    inputs = [file for file in files if file.name != benchmarks.FILE_NAME]
    run = merge_runs([Run.load(file) for file in inputs]) if inputs else None
    found = [Benchmarks.load(file) for file in files if file not in inputs]
    found += [each for folder in dict.fromkeys(file.parent for file in inputs) for each in benchmarks_in(folder)]
    timed = [each for index, each in enumerate(found) if each not in found[:index]]
    out = Path(arguments.out or (files[0].parent if len(files) == 1 else DEFAULT_OUT))
    write_reports(out, run, timed)
    lines = list(totals(Digest(run))) if run else []
    if run and arguments.out:
        merged = out / results.FILE_NAME
        if not any(merged.exists() and merged.samefile(file) for file in inputs):
            _save(run, merged)
        elif len(inputs) > 1:
            lines.append(f"the merged results are not saved, since {results.FILE_NAME} there is one of the inputs")
    print_lines([*lines, location(out)])


def _file(path: Path) -> Path:
    """A folder stands for its results, or for its benchmarks if it has only those."""
    if not path.is_dir():
        return path
    files = [path / results.FILE_NAME, path / benchmarks.FILE_NAME]
    return next(filter(Path.exists, files), files[0])


def _save(run: Run, path: Path) -> None:
    try:
        run.save(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
