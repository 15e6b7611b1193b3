"""Runs the cases of one op and dtype on one place, in a sandbox, and gathers their results."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from opconform.harness import registry
from opconform.harness.case import Case, CaseGenerator
from opconform.harness.checks import Examiner
from opconform.harness.derive import plan_cases
from opconform.harness.dtypes import BY_NAME
from opconform.harness.op import get_op
from opconform.harness.place import get_place, import_file
from opconform.harness.results import Failure, Result, merge
from opconform.harness.sandbox import Died, Sandbox, Started
from opconform.harness.settings import Settings, by_prefix

ledger: list[Result] = []  # the results of the test that is running; the pytest plugin takes them from here
_generators: dict[str, CaseGenerator] = {}


def drain_ledger() -> str:
    records = json.dumps([result.to_json() for result in ledger])
    ledger.clear()
    return records


def register_generator(key: str, generator: CaseGenerator) -> None:
    """A sandbox finds a generator by key, since one that a function made cannot be pickled."""
    _generators[key] = generator
    registry.changed()


@dataclass(frozen=True)
class Job:
    op: str
    dtype: str
    place: str
    settings: Settings
    cases: str | Case  # the key of a generator, or one hand-written case
    file: str = ""  # the user's test file, if the test is not built in

    def examiner(self) -> Examiner:
        return Examiner(get_op(self.op), BY_NAME[self.dtype], get_place(self.place), self.settings)

    def __call__(self, write: Callable[[Any], None], first_step: int) -> bool:
        if self.file and not any(getattr(each, "__file__", None) == self.file for each in list(sys.modules.values())):
            import_file(Path(self.file))  # a spawned sandbox has yet to see what the file declares
        examiner = self.examiner()
        for step, case in list(enumerate(self.selected_cases(examiner)))[first_step:]:
            write(Started(step, case.id, case.check))
            result = examiner.examine(case)
            write(result)
            if (result.failed or case.check == "errors") and not examiner.place.healthy():
                return False
        return True

    def selected_cases(self, examiner: Examiner) -> list[Case]:
        if isinstance(self.cases, Case):
            cases = [self.cases]
        else:
            cases = plan_cases(_generators[self.cases], examiner.op, examiner.dtype, self.settings.level)
        cases = by_prefix(cases, self.settings.case, lambda case: case.id) if self.settings.case else cases
        return [case for case in cases if examiner.applies(case)]

    def rerun_command(self, case: str) -> str:
        changed = {"--level": "exhaustive"} if self.settings.level == "exhaustive" else {}
        changed |= {"--seed": str(self.settings.seed)} if self.settings.seed else {}
        changed |= {"--profile": self.settings.profile} if self.settings.profile != Settings.profile else {}
        file = Path(self.file).relative_to(Path.cwd()) if Path(self.file).is_relative_to(Path.cwd()) else self.file
        words = ["opconform", "run", *[str(file)] * bool(self.file), "--place", self.place, "--case", case]
        return shlex.join(words + [word for option in changed.items() for word in option])


_sandbox = cache(lambda place: Sandbox(forks=place.forkable))


def run_job(job: Job) -> list[Result]:
    """The results also go to the ledger, even those of a job that is cut short."""
    examiner, results = job.examiner(), []
    try:
        if declined := examiner.declined():
            results.append(declined)
        else:
            for entry in _sandbox(examiner.place).run(job, job.settings.case_timeout):
                results.append(_death(entry, job) if isinstance(entry, Died) else entry)
    except BaseException:
        results.append(Result(job.place, job.op, job.dtype, "output", "not_run"))
        raise
    finally:
        results = _without_hollow_passes(merge(results), job)
        for failure in (failure for result in results for failure in result.failures):
            failure.rerun = job.rerun_command(failure.case)
        ledger.extend(results)
    return results


def _death(death: Died, job: Job) -> Result:
    _, case, check = death.during or (0, f"{job.op}/{job.dtype}", "output")
    result = job.examiner().blank(check)
    result.verdict, result.cases, result.failed = death.verdict, 1, 1
    result.failures = [Failure(case, death.verdict, death.message)]
    return result


def _without_hollow_passes(results: list[Result], job: Job) -> list[Result]:
    """A framework with no kernel for a dtype may still refuse bad shapes and return empty arrays. That is no pass."""
    declined = next((result for result in results if result.unsupported and result.check != "grad"), None)
    if declined and not any(result.elements or result.failed or result.verdict == "not_run" for result in results):
        return [Result(job.place, job.op, job.dtype, declined.check, family=declined.family, reason=declined.reason)]
    return results
