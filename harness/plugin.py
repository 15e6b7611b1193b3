"""The pytest plugin. pytest loads it in every project, so it imports nothing heavy until an op test turns up."""

import sys
from collections.abc import Generator
from dataclasses import fields, replace
from typing import Any

import pytest

from opconform.harness import settings
from opconform.harness.errors import UsageError
from opconform.harness.recorder import PROPERTY, Recorder, generated_pair
from opconform.harness.settings import OPTIONS, Settings

_outer_settings = pytest.StashKey[Settings]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opconform")
    for flag, option in OPTIONS.items():
        group.addoption(flag, **option | {"dest": f"opconform_{option['dest']}"})


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_outer_settings] = settings.current
    given = {each.name: config.getoption(f"opconform_{each.name}") for each in fields(Settings)}
    chosen = replace(Settings(), **{name: value for name, value in given.items() if value is not None})
    if chosen != Settings():
        from opconform.harness.request import validated

        try:
            chosen = validated(chosen)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
    settings.current = chosen
    if not hasattr(config, "workerinput") and not any(
        isinstance(p, Recorder) for p in config.pluginmanager.get_plugins()
    ):
        config.pluginmanager.register(Recorder())


def pytest_unconfigure(config: pytest.Config) -> None:
    settings.current = config.stash.get(_outer_settings, settings.current)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(name: str, obj: object) -> list[Any] | None:
    """Pass over the generated classes of other ops, whose collection would cost more than checking one op."""
    if isinstance(obj, type) and getattr(obj, "cases", None) and (ops := settings.current.ops):
        pairs = [pair for name in vars(obj) if (pair := generated_pair(name))]
        if pairs and pairs[0][0] not in ops:
            return []
    return None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    dropped = {item for item in items if (pair := generated_pair(item.name)) and not settings.current.selects(*pair)}
    if dropped:
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Results travel on the report as JSON, the one form that crosses from any worker intact."""
    report = yield
    if (runner := sys.modules.get("opconform.harness.runner")) and runner.ledger:
        setattr(report, PROPERTY, runner.drain_ledger())
    return report
