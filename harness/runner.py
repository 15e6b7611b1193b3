"""Runs the cases of one op and dtype on one place, in a sandbox, and gathers their results."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path

from opconform.harness import registry
from opconform.harness.case import Case, CaseGenerator
from opconform.harness.checks import Examiner
from opconform.harness.derive import plan_cases
from opconform.harness.dtypes import BY_NAME
from opconform.harness.fuzz import Fuzzer
from opconform.harness.journal import Journal
from opconform.harness.op import get_op
from opconform.harness.place import get_place, import_file
from opconform.harness.reproducer import reproducer
from opconform.harness.results import Failure, Result, merge
from opconform.harness.sampling import sampled
from opconform.harness.sandbox import Died, Sandbox
from opconform.harness.settings import Settings, by_prefix
from opconform.harness.sweep import sweep_cases

Task = Callable[[Callable[[str], None]], Result]  # it announces each case's id before running it

ledger: list[Result] = []  # the results of the test that is running; the pytest plugin takes them from here
generators: dict[str, CaseGenerator] = {}


def drain_ledger() -> str:
    places = {result.place: get_place(result.place).describe() for result in ledger}
    payload = json.dumps({"places": places, "results": [result.to_json() for result in ledger]})
    ledger.clear()
    return payload


def register_generator(key: str, generator: CaseGenerator) -> None:
    """A sandbox finds a generator by key, since one that a function made cannot be pickled."""
    generators[key] = generator
    registry.changed()


@dataclass(frozen=True)
class Job:
    op: str
    dtype: str
    place: str
    settings: Settings
    cases: str | Case  # the key of a generator, or one hand-written case
    module: str  # of the test
    file: str = ""  # that module's, unless it is built in
    sweep: int | None = None  # a part of the float32 sweep, in place of the generator's cases

    def examiner(self) -> Examiner:
        return Examiner(get_op(self.op), BY_NAME[self.dtype], get_place(self.place), self.settings)

    def __call__(self, journal: Journal, first_step: int) -> bool:
        if self.module not in sys.modules:  # a spawned sandbox has yet to see what it declares
            import_file(Path(self.file)) if self.file else import_module(self.module)
        examiner = self.examiner()
        for step, task in list(enumerate(self.tasks(examiner)))[first_step:]:
            result = task(partial(journal.announce, step))
            journal.write(result.as_row())
            if (result.failed or result.check == "errors") and not examiner.place.healthy():
                return False
        return True

    def plan(self, examiner: Examiner, level: str = "standard") -> list[Case]:
        if isinstance(self.cases, Case):
            return [self.cases]
        return list(filter(examiner.applies, plan_cases(generators[self.cases], examiner.op, examiner.dtype, level)))

    def tasks(self, examiner: Examiner) -> list[Task]:
        def single(case: Case, examine: Callable[[Case], Result] = examiner.examine) -> Task:
            return partial(_examine_one, examine, case)

        if isinstance(self.cases, Case):
            return [single(self.cases)]
        op, level, prefix = examiner.op, self.settings.level, self.settings.case
        cases = self.plan(examiner)
        fuzzer = Fuzzer(examiner, cases)  # from the standard level's cases, so that a tape means the same at any level
        if self.sweep is not None:
            cases = sweep_cases(op, cases, self.sweep)
        elif prefix.startswith(f"{fuzzer.id}/") and prefix != f"{fuzzer.id}/" and fuzzer.templates:
            return [single(fuzzer.replayed(prefix), fuzzer.examine)]
        elif level != "standard":
            cases = self.plan(examiner, level)
        is_sampled = "sampled_shapes" in examiner.traits and level != "exhaustive" and not prefix
        if is_sampled and (sample := sampled(cases, op, examiner.dtype, self.settings)):
            return [single(case) for case in sample]
        tasks = {case.id: single(case) for case in cases}
        tasks |= {f"{fuzzer.id}/": fuzzer.explore} if fuzzer.templates and self.sweep is None else {}
        return [tasks[name] for name in by_prefix(tasks, prefix)] if prefix else list(tasks.values())

    def rerun_command(self, case: str) -> str:
        changed = {"--level": "exhaustive"} if self.settings.level == "exhaustive" else {}
        changed |= {"--seed": str(self.settings.seed)} if self.settings.seed else {}
        changed |= {"--profile": self.settings.profile} if self.settings.profile != Settings.profile else {}
        file = Path(self.file).relative_to(Path.cwd()) if Path(self.file).is_relative_to(Path.cwd()) else self.file
        words = ["opconform", "run", *[str(file)] * bool(self.file), "--place", self.place, "--case", case]
        return shlex.join(words + [word for option in changed.items() for word in option])


def _examine_one(examine: Callable[[Case], Result], case: Case, announce: Callable[[str], None]) -> Result:
    announce(case.id)
    return examine(case)


_sandbox = cache(lambda place: Sandbox(forks=place.forkable))


def run_job(job: Job) -> list[Result]:
    """The results also go to the ledger, even those of a job that is cut short."""
    examiner, results = job.examiner(), []
    try:
        if declined := examiner.declined():
            results.append(declined)
        else:
            for entry in _sandbox(examiner.place).run(job, job.settings.case_timeout):
                results.append(_death(entry, job) if isinstance(entry, Died) else Result(*entry))
            _add_scripts(results, job, examiner)
    except BaseException:
        results.append(Result(job.place, job.op, job.dtype, "output", "not_run"))
        raise
    finally:
        results = [each for each in merge(results) if each.cases or each.reason or each.verdict == "not_run"]
        results = _without_hollow_passes(results, job)
        for failure in (failure for result in results for failure in result.failures):
            failure.rerun = job.rerun_command(failure.case)
        ledger.extend(results)
    return results


def _add_scripts(results: list[Result], job: Job, examiner: Examiner) -> None:
    """For the smallest failure of each kind in each check."""
    failures = [(result.check, failure) for result in results for failure in result.failures]
    if not (failures and examiner.place.script):
        return
    cases = job.plan(examiner)
    fuzzer = Fuzzer(examiner, cases)
    by_id = {
        case.id: case for case in (job.plan(examiner, "exhaustive") if job.settings.level == "exhaustive" else cases)
    }
    by_id |= {each.case: fuzzer.replayed(each.case) for _, each in failures if each.case.startswith(f"{fuzzer.id}/")}
    groups: dict[tuple[str, str], list[Failure]] = {}
    for check, failure in failures:
        if failure.case in by_id:
            groups.setdefault((check, failure.kind), []).append(failure)
    for group in groups.values():
        failure = min(group, key=lambda each: by_id[each.case].size)
        failure.script = reproducer(failure, by_id[failure.case], job.examiner, _sandbox(examiner.place))


def _death(death: Died, job: Job) -> Result:
    case = death.case or f"{job.op}/{job.dtype}"
    result = job.examiner().blank(case.split("/")[2] if death.case else "output")
    result.verdict, result.cases, result.failed = death.verdict, 1, 1
    result.failures = [Failure(case, death.verdict, death.message)]
    return result


def _without_hollow_passes(results: list[Result], job: Job) -> list[Result]:
    """A framework with no kernel for a dtype may still refuse bad shapes and return empty arrays. That is no pass."""
    declined = next((result for result in results if result.unsupported and result.check != "grad"), None)
    if declined and not any(result.elements or result.failed or result.verdict == "not_run" for result in results):
        return [Result(job.place, job.op, job.dtype, declined.check, family=declined.family, reason=declined.reason)]
    return results
