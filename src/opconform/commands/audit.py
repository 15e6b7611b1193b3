"""`opconform audit`: which planted faults do the tests miss?"""

import multiprocessing
import os
import unittest
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib import import_module
from types import ModuleType

from opconform.commands.files import SUITES, import_test_files, test_files
from opconform.harness import settings
from opconform.harness.audit.auditor import Audit, Auditor
from opconform.harness.case import Case
from opconform.harness.derive import plan_cases
from opconform.harness.dtypes import BY_NAME
from opconform.harness.errors import UsageError
from opconform.harness.op import get_op
from opconform.harness.optest import OpTest
from opconform.harness.request import validated
from opconform.harness.runner import generators
from opconform.harness.settings import Settings

Pair = tuple[str, str]
Sources = dict[Pair, list[str | Case]]  # the keys of generators, and hand-written cases

_tested: Sources = {}  # which the forked workers inherit


def main(arguments: Namespace) -> int:
    asked = Settings(ops=arguments.ops or (), dtypes=arguments.dtypes or (), seed=arguments.seed or 0)
    chosen = settings.current = validated(asked)
    files = test_files(arguments.paths, chosen)
    modules = import_test_files(arguments.paths) if arguments.paths else [_suite(file.stem) for file in files]
    _tested.update(_sources(modules))
    pairs = [pair for pair in _tested if chosen.selects(*pair) and get_op(pair[0]).has_reference]
    if not pairs:
        raise UsageError("nothing to audit: no selected test checks an op that has a reference")
    workers = min(max(arguments.workers or len(os.sched_getaffinity(0)), 1), len(pairs))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), warnings.simplefilter, ("ignore",)) as pool:
        try:
            return _report(pool.map(_audit, pairs, [bool(arguments.paths)] * len(pairs)))
        finally:
            pool.shutdown(cancel_futures=True)


def _suite(family: str) -> ModuleType:
    return import_module(f"opconform.suites.{family}")


def _sources(modules: Iterable[ModuleType]) -> Sources:
    """Run each test, noting what it asks to have checked and checking nothing."""
    sources: Sources = defaultdict(list)
    outcome = unittest.TestResult()
    for module in modules:
        classes = [each for each in vars(module).values() if isinstance(each, type) and issubclass(each, OpTest)]
        tests = [each(name) for each in classes for name in unittest.defaultTestLoader.getTestCaseNames(each)]
        for test in tests:
            vars(test)["_run"] = lambda op, dtype, cases, *_, **__: sources[op, dtype].append(cases)
        unittest.TestSuite(tests).run(outcome)
    for failed, trace in outcome.errors + outcome.failures:
        raise UsageError(f"{failed.id()} fails by itself:\n{trace}")
    return sources


@cache
def _built_in(family: str) -> Sources:
    return _sources([_suite(family)]) if (SUITES / f"{family}.py").exists() else {}


def _cases(pair: Pair, sources: Sources) -> list[Case]:
    op, dtype = get_op(pair[0]), BY_NAME[pair[1]]
    cases: list[Case] = []
    for source in sources.get(pair, ()):
        cases += [source] if isinstance(source, Case) else plan_cases(generators[source], op, dtype)
    return cases


def _audit(pair: Pair, is_users: bool) -> Audit:
    """Whatever the built-in suite can show, a user's tests could have too."""
    op = get_op(pair[0])
    more_probes = _cases(pair, _built_in(op.family)) if is_users else []
    return Auditor(op, BY_NAME[pair[1]], settings.current.seed).audit(_cases(pair, _tested), more_probes)


def _report(audits: Iterable[Audit]) -> int:
    pairs = caught = escaped = alarms = 0
    for audit in audits:
        for case in audit.false_alarms:
            print(f"WRONG  {case} fails a correct kernel, so it proves nothing")
        for escape in audit.escapes:
            print(f"ESCAPE {audit.op}/{audit.dtype}: {escape.fault}   [{escape.kind}]")
            print(f"  it shows on {escape.witness}", flush=True)
        pairs, caught = pairs + 1, caught + audit.caught
        escaped, alarms = escaped + len(audit.escapes), alarms + len(audit.false_alarms)
    print(f"{pairs:,} op x dtype pairs: {caught + escaped:,} faults planted, {caught:,} caught, {escaped:,} escaped")
    return int(bool(escaped or alarms))
