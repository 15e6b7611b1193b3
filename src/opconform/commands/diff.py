"""`opconform diff`."""

from argparse import Namespace
from pathlib import Path

from opconform.harness.results import Run
from opconform.reports.diff import compare_runs
from opconform.reports.markdown import render_diff
from opconform.reports.terminal import print_diff, print_lines


def main(arguments: Namespace) -> int:
    diff = compare_runs(Run.load(Path(arguments.old)), Run.load(Path(arguments.new)))
    if arguments.markdown:
        print_lines([render_diff(diff)])
    else:
        print_diff(diff)
    return int(diff.regressions > 0)
