"""The pytest plugin. pytest loads it in every project, so it imports nothing heavy until an op test turns up."""

import sys
from collections.abc import Generator
from dataclasses import fields, replace
from typing import Any

import pytest

from opconform.harness import settings
from opconform.harness.errors import Nonconforming, UsageError
from opconform.harness.recorder import EXPLAINED, PROPERTY, RESUMED, Recorder, generated_pair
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
    is_worker = hasattr(config, "workerinput")
    try:
        if chosen != Settings():
            from opconform.harness.request import validated

            is_remote = any("ssh=" in spec for spec in config.getoption("tx", None) or ())
            chosen = validated(chosen, runs_here=not (is_worker or is_remote))
        if not is_worker and not _recorder(config):
            config.pluginmanager.register(Recorder(chosen))
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    settings.current = chosen


def _recorder(config: pytest.Config) -> Recorder | None:
    return next((plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, Recorder)), None)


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
    chosen, recorder = settings.current, _recorder(config)
    kept = [item for item in items if not (pair := generated_pair(item.name)) or chosen.selects(*pair)]
    if chosen.shard:
        part, parts = map(int, chosen.shard.split("/"))
        kept = kept[part - 1 :: parts]
    resumed = set(recorder.resumed if recorder else getattr(config, "workerinput", {}).get(RESUMED, ()))
    kept = [item for item in kept if item.nodeid not in resumed]
    if len(kept) < len(items):
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Results travel on the report as JSON, the one form that crosses from any worker intact."""
    report = yield
    if (runner := sys.modules.get("opconform.harness.runner")) and runner.ledger:
        setattr(report, PROPERTY, runner.drain_ledger())
        setattr(report, EXPLAINED, call.excinfo is not None and call.excinfo.errisinstance(Nonconforming))
    return report
