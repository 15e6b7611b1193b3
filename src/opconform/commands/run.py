"""`opconform run`: a pytest session over the suites, shown as a progress bar and a summary."""

import gc
import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import pytest

from opconform.commands.files import DEFAULT_OUT, claim_folder, import_test_files, test_files
from opconform.commands.forks import Forks
from opconform.harness import registry
from opconform.harness.errors import UsageError
from opconform.harness.op import get_op
from opconform.harness.place import default_places, get_place, spreads_workers
from opconform.harness.recorder import Recorder
from opconform.harness.request import validated
from opconform.harness.results import Run
from opconform.harness.settings import OPTIONS, Settings
from opconform.reports.terminal import Progress, print_summary

_OPS_FOR_ONE_WORKER = 2  # starting xdist's workers takes longer than checking this many
_NEEDLESS_PLUGINS = "cacheprovider faulthandler logging warnings terminalprogress unraisableexception threadexception"


class Watcher(Recorder):
    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__(settings)
        self.progress, self.failing = progress, 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        super().pytest_runtest_logreport(report)
        self.failing += report.failed
        self.progress.show(self.total - len(self.pending), self.total, self.failing)

    def pytest_internalerror(self, excrepr: object) -> bool:
        self.collection_errors[str(excrepr)] = None
        return True


def main(arguments: Namespace) -> int:
    given = {each.name: value for each in fields(Settings) if (value := getattr(arguments, each.name)) is not None}
    out = f"{DEFAULT_OUT}/rerun" if arguments.case else DEFAULT_OUT  # a rerun keeps the results that led to it
    settings = replace(Settings(tuple(default_places()), out=out), **given)
    try:
        settings = validated(settings, runs_here=not arguments.hosts)
    except UsageError:
        if not import_test_files(arguments.paths):  # which may register the place, or declare the ops that it names
            raise
        settings = validated(settings, runs_here=not arguments.hosts)
    if not (arguments.paths or arguments.hosts or settings.ops):
        settings = replace(settings, ops=_ops_of_libraries(settings.places))
    paths = test_files(arguments.paths, settings)
    claim_folder(settings.out)
    gc.freeze()  # a framework's modules are many objects, which every full collection would walk
    forks, xdist_options = _workers(arguments, settings)
    with Progress() as progress:
        watcher = Watcher(settings, progress)
        words = _pytest_arguments(arguments, settings, paths, xdist_options)
        status = pytest.main(words, plugins=[watcher, Forks(forks)])
    if watcher.collection_errors:
        raise UsageError("the tests could not be loaded:\n" + "\n".join(watcher.collection_errors))
    if watcher.run is None and status == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    if watcher.run is None:
        raise UsageError("nothing ran: no test matches the selection")
    print_summary(watcher.run, Path(settings.out))
    if watcher.pending and status == pytest.ExitCode.INTERRUPTED:
        print("opconform: interrupted; the same command with --resume goes on from here", file=sys.stderr)
    return _exit_status(watcher.run, arguments.places or ())


def _exit_status(run: Run, places: Sequence[str]) -> int:
    if run.exit_status == 2:
        raise UsageError("nothing ran: all that was selected is unsupported, or was interrupted")
    if places and not run.exit_status and not any(result.cases for result in run.results if result.place in places):
        raise UsageError(f"nothing ran on {', '.join(places)}: the tests name other places; use check_output()")
    return run.exit_status


def _ops_of_libraries(places: tuple[str, ...]) -> tuple[str, ...]:
    """Custom-op libraries, on their own, are checked on the ops that they have."""
    if not all(Path(name).suffix.lower() in registry.file_loaders for name in places):
        return ()
    ops = tuple(dict.fromkeys(op for name in places for op in get_place(name).kernels))
    unchecked = [op for op in ops if not get_op(op).has_reference]
    if 0 < len(unchecked) < len(ops):
        print(f"not checked, for want of a test file: {', '.join(unchecked)}", file=sys.stderr)
    return ops


def _pytest_arguments(
    arguments: Namespace, settings: Settings, files: list[Path], xdist_options: list[str]
) -> list[str]:
    """No configuration or plugin of the user's takes part, so a run means the same in any folder."""
    plugins = ["opconform.harness.plugin", "opconform.commands.quiet"]
    plugins += [f"no:{name}" for name in _NEEDLESS_PLUGINS.split()]
    words = [f"--config-file={os.devnull}", "--disable-plugin-autoload"]
    if settings.case:
        words.append("--capture=no")  # what a kernel prints helps when one case is run again
    if xdist_options:
        plugins.append("xdist.plugin")
        words += [*xdist_options, "--dist=worksteal", f"--max-worker-restart={sys.maxsize}"]
    words += [word for plugin in plugins for word in ("-p", plugin)]
    for flag, option in OPTIONS.items():
        value = getattr(settings, option["dest"])
        if isinstance(value, bool):
            words += [flag] * value
        else:
            words += [f"{flag}={each}" for each in (value if isinstance(value, tuple) else [value]) if each != ""]
    if arguments.paths:
        # xdist refuses to send a host any argument that is a local path.
        paths = [f"--override-ini=testpaths={shlex.join(map(str, files))}"] if arguments.hosts else map(str, files)
        return [*words, "--tb=short", "--rootdir=.", "--confcutdir=.", *paths]
    suites = [f"opconform.suites.{file.stem}" for file in files]
    return [*words, "--tb=native", "--assert=plain", "--noconftest", "--pyargs", *suites]


def _workers(arguments: Namespace, settings: Settings) -> tuple[int, list[str]]:
    """How many forks share the tests, or else the options with which xdist starts workers."""
    if arguments.hosts:
        for host in arguments.hosts:
            if not re.match(r"(\d+\*)?(ssh=[^-]|popen)", host):
                raise UsageError(f"--tx {host} must be ssh=HOST or popen, as in '4*ssh=gpu1//python=venv/bin/python'")
        if arguments.workers is not None:
            raise UsageError("-n does not go with --tx; give the workers of each host as in --tx '4*ssh=HOST'")
        return 0, [f"--tx={host}" for host in arguments.hosts]
    workers = len(os.sched_getaffinity(0)) if arguments.workers is None else arguments.workers
    if workers < 0:
        raise UsageError(f"-n {workers} must not be negative")
    if not arguments.paths and all(get_place(name).forkable and not spreads_workers(name) for name in settings.places):
        return workers, []
    if arguments.workers is None and settings.case.count("/") > 2 and settings.level != "exhaustive":
        return 0, []  # one test, whose output xdist would drop
    few = 0 < len(settings.ops) * len(settings.places) <= _OPS_FOR_ONE_WORKER and settings.level != "exhaustive"
    if few and arguments.workers is None:
        workers = 1
    # A user's test may call a kernel outside the sandbox, so it never runs in this process unless -n 0 asks for that.
    return 0, [f"-n{workers}"] if workers > (0 if arguments.paths else 1) else []
