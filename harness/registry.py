"""Where ops and places are announced. It imports nothing heavy, so announcing them costs no start-up time."""

from collections.abc import Callable
from typing import Any, NamedTuple


class PlaceEntry(NamedTuple):
    source: Any
    example: str
    is_default: Callable[[], bool]


op_modules: list[str] = []
places: dict[str, PlaceEntry] = {}
file_loaders: dict[str, str] = {}
fallback_places: list[str] = []
reporters: list[str] = []  # modules whose `report(run, folder)` is called once a run's results are saved
dialects: list[str] = []  # modules whose `read_slots` reads tests in another vocabulary, and gives None for others
listeners: list[Callable[[], object]] = []


def changed() -> None:
    """Tell caches and child processes that something was registered."""
    for listener in listeners:
        listener()


def register_ops(module: str) -> None:
    """Name a module of `@op` declarations, to be imported when an op is first looked up."""
    op_modules.append(module)


def register_place(
    name: str, source: Any, *, example: str | None = None, is_default: Callable[[], bool] = lambda: False
) -> None:
    """Make `name` and `name:ARGUMENT` places. The source is a Place, a backend module, or that module's name."""
    if name in places:
        raise ValueError(f"a place named {name!r} is already registered")
    places[name] = PlaceEntry(source, example or name, is_default)
    changed()


def register_file_loader(suffix: str, module: str) -> None:
    """Make files with this suffix places: the module's `place(path)` opens them."""
    file_loaders[suffix] = module
