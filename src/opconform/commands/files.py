"""The test files and the output folder that a command was pointed at."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from opconform.harness.errors import UsageError, describe_exception, unknown
from opconform.harness.op import all_ops
from opconform.harness.place import import_file
from opconform.harness.settings import Settings

DEFAULT_OUT = "opconform-results"
SUITES = Path(__file__).parents[1] / "suites"


def test_files(paths: Sequence[str], settings: Settings) -> list[Path]:
    """The files to collect. Refuses an op that neither the catalogue nor these files declare."""
    for path in paths:
        if not Path(path.partition("::")[0]).exists():
            raise UsageError(f"{path}: no such file or folder")
    for name in settings.ops:
        if name not in all_ops():
            import_test_files(paths)
        if name not in all_ops():
            raise unknown("op", name, all_ops())
    if paths:
        return [Path(path) for path in paths]
    families = dict.fromkeys(op.family for op in all_ops().values() if op.name in (settings.ops or (op.name,)))
    if not (suites := [file for family in families if (file := SUITES / f"{family}.py").exists()]):
        raise UsageError(f"nothing ran: {', '.join(settings.ops)} has no built-in suite, so name its test file")
    return suites


def import_test_files(paths: Sequence[str]) -> list[ModuleType]:
    """A folder stands for the files that pytest would collect in it."""
    modules = []
    for path in (Path(each.partition("::")[0]) for each in paths):
        for file in sorted([*path.rglob("test_*.py"), *path.rglob("*_test.py")]) if path.is_dir() else [path]:
            try:
                modules.append(import_file(file))
            except Exception as error:
                raise UsageError(f"{file} could not be loaded: {describe_exception(error)}") from error
    return modules


def claim_folder(name: str) -> Path:
    """Find out now, not after the run, if its results could not be kept."""
    folder = Path(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--out {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise UsageError(f"--out {folder}: not writable")
    return folder
