"""A pytest plugin that silences pytest's own terminal output, for commands that print their own."""

import pytest


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for name in ("terminalreporter", "terminaldistreporter"):
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)
