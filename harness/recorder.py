"""The controller's side of the pytest plugin: it gathers every worker's results into one Run."""

import json
import platform
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from opconform.harness import VERSION, settings
from opconform.harness.results import CHECKS, NONCONFORMING, Result, Run, merge

PROPERTY = "opconform_results"
_GENERATED = re.compile(r"test\[(\w+)/(\w+)\]$")


def generated_pair(test_name: str) -> tuple[str, str] | None:
    """The op and dtype of a generated test. Its name holds them, so a controller that collects nothing knows them."""
    match = _GENERATED.search(test_name)
    return (match[1], match[2]) if match else None


class Recorder:
    def __init__(self) -> None:
        self.pending: dict[str, None] = {}  # the tests that have not finished
        self.total = 0
        self.results: list[Result] = []
        self.problems: list[dict[str, str]] = []
        self.collection_errors: dict[str, None] = {}
        self.began = time.time()
        self.run: Run | None = None

    def expect(self, tests: Sequence[str]) -> None:
        if not self.total:
            self.pending, self.total = dict.fromkeys(tests), len(tests)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.expect([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.expect(ids)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.collection_errors[f"{report.nodeid}: {report.longreprtext}"] = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        results = [Result.from_json(record) for record in json.loads(getattr(report, PROPERTY, "[]"))]
        self.results += results
        if report.failed and not any(result.verdict in NONCONFORMING for result in results):
            self.problems.append({"source": report.nodeid, "message": report.longreprtext})
        elif report.when == "call":
            self.pending.pop(report.nodeid, None)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self.results and not self.problems and not any(map(generated_pair, self.pending)):
            return
        if session.config.option.collectonly:
            return
        self.run = self._assemble(interrupted=session.exitstatus == pytest.ExitCode.INTERRUPTED)
        if settings.current.out:
            self.run.save(Path(settings.current.out, "results.json"))

    def _assemble(self, interrupted: bool) -> Run:
        from opconform.harness import runner
        from opconform.harness.dtypes import BY_NAME
        from opconform.harness.place import default_places, get_place

        current = settings.current
        places = list(current.places or default_places())
        results = self.results + [Result.from_json(record) for record in json.loads(runner.drain_ledger())]
        for pair in filter(None, map(generated_pair, self.pending)):
            results += [Result(place, *pair, "output", "not_run") for place in places]
        unfinished = [test for test in self.pending if not generated_pair(test)] if interrupted else []
        problems = self.problems + [{"source": test, "message": "not run: interrupted"} for test in unfinished]
        places = list(dict.fromkeys(places + [result.place for result in results]))
        dtypes = list(BY_NAME)
        results = sorted(
            merge(results), key=lambda r: (places.index(r.place), r.op, dtypes.index(r.dtype), CHECKS.index(r.check))
        )
        described = {
            name: _describe(get_place(name)) if name in (current.places or default_places()) else {} for name in places
        }
        return Run(current.level, current.seed, current.profile, described, self._environment(), results, problems)

    def _environment(self) -> dict[str, str]:
        import numpy

        return {
            "opconform": VERSION,
            "python": platform.python_version(),
            "numpy": numpy.__version__,
            "system": f"{platform.system()} {platform.machine()}",
            "processor": _processor(),
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.began)),
            "seconds": f"{time.time() - self.began:.1f}",
        }


def _describe(place: Any) -> dict[str, Any]:
    return {"version": str(place.version), "hardware": str(place.hardware), "traits": sorted(place.traits)}


def _processor() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()
