"""The controller's side of the pytest plugin: it gathers every worker's results into one Run."""

import json
import platform
import re
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest

from opconform.harness import VERSION, registry
from opconform.harness.progress import ProgressLog
from opconform.harness.results import CHECKS, NONCONFORMING, Result, Run, merge
from opconform.harness.settings import Settings

PROPERTY = "opconform_results"
EXPLAINED = "opconform_explained"  # whether those results are why the test failed
RESUMED = "opconform_resumed"
_GENERATED = re.compile(r"test\[(\w+)/(\w+)(/\w+)?\]$")


def generated_pair(test_name: str) -> tuple[str, str] | None:
    """The op and dtype of a generated test. Its name holds them, so a controller that collects nothing knows them."""
    match = _GENERATED.search(test_name)
    return (match[1], match[2]) if match else None


class Recorder:
    def __init__(self, chosen: Settings) -> None:
        self.settings, self.began = chosen, time.time()
        self.pending: dict[str, None] = {}
        self.finished: list[str] = []
        self.total = 0
        self.results: list[Result] = []
        self.places: dict[str, dict[str, Any]] = {}
        self.problems: list[dict[str, str]] = []
        self.collection_errors: dict[str, None] = {}
        self.run: Run | None = None
        self.known = None
        if chosen.known_failures:
            from opconform.harness.known import KnownFailures

            self.known = KnownFailures(Path(chosen.known_failures))
        self.log = ProgressLog(chosen) if chosen.out else None
        self.resumed = dict(self.log.finished) if self.log else {}
        for test, payload in self.resumed.items():
            self._take(payload)
            self.finished.append(test)

    def expect(self, tests: Sequence[str]) -> None:
        if not self.total:
            self.pending, self.total = dict.fromkeys(tests), len(tests)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.expect([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.expect(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[RESUMED] = list(self.resumed)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.collection_errors[f"{report.nodeid}: {report.longreprtext}"] = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload = getattr(report, PROPERTY, "{}")
        results = self._take(payload)
        verdicts = {result.verdict for result in results}
        if report.failed and not (getattr(report, EXPLAINED, False) and any(result.failed for result in results)):
            self.problems.append({"source": report.nodeid, "message": report.longreprtext})
            return
        if report.failed and verdicts.isdisjoint(NONCONFORMING):
            report.outcome, report.wasxfail = "skipped", "known failure"
            report.longrepr = (report.nodeid, 0, report.wasxfail)
        if (report.when == "call" or report.skipped) and report.nodeid in self.pending:
            del self.pending[report.nodeid]
            self.finished.append(report.nodeid)
            if self.log:
                self.log.record(report.nodeid, payload)

    def _take(self, payload: str) -> list[Result]:
        record = json.loads(payload)
        results = [Result.from_json(each) for each in record.get("results", ())]
        for result in results if self.known else ():
            self.known.excuse(result)  # type: ignore[union-attr]
        self.places |= record.get("places", {})
        self.results += results
        return results

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if runner := sys.modules.get("opconform.harness.runner"):
            self._take(runner.drain_ledger())  # of a test that was interrupted in this process
        has_op_tests = self.results or any(map(generated_pair, self.pending)) or (self.problems and self.settings.out)
        if not has_op_tests or session.config.option.collectonly or self.collection_errors:
            return
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            unfinished = (test for test in self.pending if not generated_pair(test))
            self.problems += [{"source": test, "message": "not run: interrupted"} for test in unfinished]
        self.run = self._assemble()
        if self.run.problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self.log:
            self.run.save(Path(self.settings.out, "results.json"))
            if not self.pending:
                self.log.discard()
            for reporter in registry.reporters:
                import_module(reporter).report(self.run, Path(self.settings.out))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for problem in self.run.problems[len(self.problems) :] if self.run else ():
            terminalreporter.write_line(f"{problem['source']}: {problem['message']}", red=True)

    def _assemble(self) -> Run:
        from opconform.harness.dtypes import BY_NAME
        from opconform.harness.place import default_places

        chosen, dtypes = self.settings, list(BY_NAME)
        selected = list(chosen.places or default_places())
        unfinished = set(filter(None, map(generated_pair, self.pending)))
        results = merge(
            self.results + [Result(place, *pair, "output", "not_run") for pair in unfinished for place in selected]
        )
        places = list(dict.fromkeys(selected + list(self.places)))
        results.sort(key=lambda r: (places.index(r.place), r.op, dtypes.index(r.dtype), CHECKS.index(r.check)))
        problems = list(self.problems)
        if self.known:
            ran = set(filter(None, map(generated_pair, self.finished))) - unfinished
            by_hand = {".".join(test.split("::")[-2:]) for test in self.finished}
            checked = {(result.op, result.dtype) for result in results}
            problems += self.known.stale(
                chosen, places, ran & checked, by_hand if not (chosen.ops or chosen.dtypes) else set()
            )
        described = {name: self.places.get(name, {}) for name in places}
        environment = self._environment()
        return Run(chosen.level, chosen.seed, chosen.profile, described, environment, results, problems, chosen.shard)

    def _environment(self) -> dict[str, str]:
        import numpy

        return {
            "opconform": VERSION,
            "python": platform.python_version(),
            "numpy": numpy.__version__,
            "system": f"{platform.system()} {platform.machine()}",
            "processor": processor(),
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.began)),
            "seconds": f"{time.time() - self.began:.1f}",
        }


def processor() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()
