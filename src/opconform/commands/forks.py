"""Runs a pytest session's tests in forks. Each of xdist's workers would import the framework and collect again."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

import pytest
from _pytest.runner import runtestprotocol

from opconform.harness.sandbox import bind_to_parent

_items: list[pytest.Item] = []  # which the forks inherit


class Forks:
    """For tests that leave every kernel to a sandbox: a fork that dies is not replaced."""

    def __init__(self, workers: int) -> None:
        self.workers = workers

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if (workers := min(self.workers, len(session.items))) < 2 or session.testsfailed:
            return None
        _items[:] = session.items
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), bind_to_parent)
        try:
            for done in as_completed([pool.submit(_run, index) for index in range(len(_items))]):
                for record in done.result():
                    report = session.config.hook.pytest_report_from_serializable(config=session.config, data=record)
                    session.config.hook.pytest_runtest_logreport(report=report)
        except BrokenProcessPool:
            raise session.Interrupted("a worker was killed") from None
        finally:
            for fork in multiprocessing.active_children():
                fork.kill()
            pool.shutdown(cancel_futures=True)
        return True


def _run(index: int) -> list[object]:
    item = _items[index]
    reports = runtestprotocol(item, log=False)
    return [item.config.hook.pytest_report_to_serializable(config=item.config, report=each) for each in reports]
