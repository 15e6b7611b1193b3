"""The progress bar and the summary in a terminal."""

from collections import Counter
from pathlib import Path
from typing import Self

from opconform.harness.results import Run, describe_failure


class Progress:
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def show(self, done: int, total: int, failing: int) -> None:
        pass


def print_summary(run: Run, out: Path) -> None:
    for result in run.results:
        for failure in result.failures[:1]:
            print(describe_failure(result, failure), f"\n  ({result.failed} of {result.cases} cases)")
    for problem in run.problems:
        print(problem["source"], problem["message"])
    print(dict(Counter(result.verdict for result in run.results)), sum(result.cases for result in run.results), "cases")
