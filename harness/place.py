"""A place is somewhere that kernels run. A backend file defines its fields as module-level names."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from opconform.harness import registry
from opconform.harness.call import Call
from opconform.harness.dtypes import Array, DType, as_dtype
from opconform.harness.errors import Unavailable, UsageError, describe_exception, unknown
from opconform.harness.guards import run_guarded
from opconform.harness.op import Op, all_ops
from opconform.harness.source import Source, backend_source
from opconform.harness.traits import TRAITS

Kernel: TypeAlias = Callable[..., Any]
ENTRY_POINTS = "opconform.places"


@dataclass(eq=False, repr=False)
class Place:
    kernels: Mapping[str, Kernel]
    gradients: Mapping[str, Kernel] = field(default_factory=dict)
    dtypes: Mapping[str, Collection[Any]] | Collection[Any] = field(default_factory=dict)  # by op, or for all ops
    traits: Collection[str] = ()
    libraries: Mapping[str, str] = field(default_factory=dict)  # by op: who really does the work
    to_device: Callable[[Array], Any] = lambda array: array
    to_host: Callable[[Any], Array] = np.asarray
    synchronize: Callable[[], Any] = lambda: None
    takes_scalars: bool = False  # else a Python scalar operand arrives as a 0-d array
    is_unsupported: Callable[[BaseException], bool] = lambda error: False  # the framework's own "no kernel for this"
    healthy: Callable[[], bool] = lambda: True  # asked after an exception; False replaces the process
    run_static: Callable[[Call], Any] | None = None  # runs a call on host arrays as a graph, giving host arrays
    script: Callable[[Call, str], Source] | None = None  # how a reproducer makes a call, "direct" or "static"
    make_dense: Callable[[Any], Any] = np.ascontiguousarray  # for timing an op that the place may answer with a view
    front_end: bool = False  # the suite reaches the kernels through eager tensors and programs
    forkable: bool = True  # False for a runtime that does not survive fork()
    version: str = ""
    hardware: str = ""
    name: str = ""

    def __repr__(self) -> str:
        return f"Place({self.name!r})"

    def __str__(self) -> str:
        return self.name

    def describe(self) -> dict[str, Any]:
        return {"version": str(self.version), "hardware": str(self.hardware), "traits": sorted(self.traits)}

    def supports(self, op: Op, dtype: DType) -> bool:
        declared = self.dtypes.get(op.name) if isinstance(self.dtypes, Mapping) else self.dtypes
        return op.name in self.kernels and (declared is None or dtype in map(as_dtype, declared))

    def as_received(self, call: Call) -> Call:
        """The call as this place's kernels get it. A scalar has no gradient, so a gradient kernel never gets one."""
        return call if self.takes_scalars and call.cotangents is None else call.with_arrays_for_scalars()

    def runnable(self, kernel: Kernel, call: Call) -> Kernel:
        """The kernel as one that returns its outputs, even if it was written to fill `out=`."""
        if not getattr(kernel, "writes_out", False):
            return kernel
        specs = call.specs()
        return lambda *args, **kwargs: run_guarded(lambda out: kernel(*args, **kwargs, out=out), specs, self)


_opened: dict[str, Place] = {}


def get_place(name: str | Place) -> Place:
    """Open a place by the name that a user would type."""
    if isinstance(name, Place):
        if not name.name:
            name.name = f"place{len(_opened)}"
        if _opened.get(name.name) is not name:
            _opened[name.name] = _validated(name)
            registry.changed()
        return name
    if name not in _opened:
        place = _open(_on_this_workers_device(name))
        _opened[name] = _validated(replace(place, name=str(name)))
    return _opened[name]


def spreads_workers(name: str) -> bool:
    """`cuda:0,1` spreads the workers over two devices."""
    return bool(re.search(r":\d+(,\d+)+$", name))


def _on_this_workers_device(name: str) -> str:
    if not spreads_workers(name):
        return name
    kind, _, devices = name.rpartition(":")
    worker, numbers = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")), devices.split(",")
    return f"{kind}:{numbers[worker % len(numbers)]}"


def _open(name: str) -> Place:
    kind, _, argument = name.partition(":")
    suffix = Path(name).suffix.lower()
    if kind.lower() not in registry.places and (suffix == ".py" or suffix in registry.file_loaders):
        if not Path(name).is_file():
            raise UsageError(f"place {name!r}: no such file")
        if suffix != ".py":
            return _from_module(import_module(registry.file_loaders[suffix]), name)
    try:
        if kind.lower() not in registry.places and suffix == ".py":
            return _from_module(import_file(Path(name)), "")
        entries = registry.places if kind.lower() in registry.places else known_places()
        entry = entries.get(kind) or entries.get(kind.lower())
        if entry is None and name.isidentifier() and find_spec(name):
            raise UsageError(f"unknown place {name!r}; to check that module as a namespace, give array-api:{name}")
        if entry is None:
            raise unknown("place", name, [each.example for each in entries.values()])
        source = import_module(entry.source) if isinstance(entry.source, str) else entry.source
        return _from_module(source.load() if hasattr(source, "group") else source, argument)
    except Unavailable as error:
        raise Unavailable(f"place {name!r} is not available: {error}") from error
    except UsageError:
        raise
    except ModuleNotFoundError as error:
        advice = f"install opconform with its [{kind}] extra" if kind in registry.places else "install it"
        raise Unavailable(f"place {name!r} is not available: {error}; {advice}") from error
    except Exception as error:
        raise UsageError(f"place {name!r} failed to load: {describe_exception(error)}") from error


def known_places() -> dict[str, registry.PlaceEntry]:
    from importlib.metadata import entry_points  # slow, and not needed for a built-in place

    installed = {each.name: registry.PlaceEntry(each, each.name, bool) for each in entry_points(group=ENTRY_POINTS)}
    return registry.places | {name: entry for name, entry in installed.items() if name not in registry.places}


def default_places() -> list[str]:
    return [entry.example for entry in registry.places.values() if entry.is_default()]


def place_names() -> list[str]:
    """A name for each registered place, available here or not."""
    return [entry.example for entry in known_places().values()]


def is_available(name: str) -> bool:
    try:
        get_place(name)
    except Unavailable:
        return False
    return True


def import_file(path: Path) -> ModuleType:
    """Import a user's file as Python would run it, so that it finds the modules beside it."""
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    found = find_spec(path.stem) if path.stem.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == path:
        return import_module(path.stem)  # once, even if a test imports it too
    if (name := f"{path.stem}@{path.parent}") in sys.modules:
        return sys.modules[name]
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_module(source: Any, argument: str) -> Place:
    if callable(getattr(source, "place", None)):
        return source.place(argument)  # type: ignore[no-any-return]
    if argument:
        raise Unavailable(f"it takes nothing after a colon, and got {argument!r}")
    if isinstance(source, Place):
        return source
    names = {each.name for each in fields(Place)} - {"name"}
    found = {name.lower(): value for name, value in vars(source).items() if name.lower() in names}
    found = {name: value for name, value in found.items() if not isinstance(value, ModuleType)}
    if not isinstance(found.get("kernels"), Mapping):
        raise UsageError(f"{source.__file__} must define KERNELS, a mapping from op name to function")
    for name, value in vars(source).items() if "gradients" not in found else ():
        if isinstance(value, Mapping) and re.match("grad|backward", name, re.IGNORECASE):
            raise UsageError(f"{source.__file__} defines {name}, but gradient kernels are looked for in GRADIENTS")
    found |= {name: [value] for name in ("traits", "dtypes") if isinstance(value := found.get(name), str)}
    spelt = {name.lower(): name for name in vars(source) if found.get(name.lower()) is vars(source)[name]}
    given: dict[str, Any] = {"script": partial(backend_source, Path(source.__file__), found, spelt)} | found
    return Place(**given)


def _validated(place: Place) -> Place:
    """A misspelt name would otherwise leave a kernel unchecked without a word."""
    by_op = place.dtypes if isinstance(place.dtypes, Mapping) else {}
    traits = [trait.partition(":") for trait in place.traits]
    try:
        for name in (*place.kernels, *place.gradients, *by_op, *(only for _, _, only in traits if only)):
            if name not in all_ops():
                raise UsageError(f"{unknown('op', name, all_ops())}. For an op of your own, import its declaration")
        for trait, _, _ in traits:
            if trait not in TRAITS:
                raise unknown("trait", trait, TRAITS)
        for dtype in {dtype for each in by_op.values() for dtype in each} if by_op else place.dtypes:
            as_dtype(dtype)
    except UsageError as error:
        raise UsageError(f"place {place.name!r}: {error}") from None
    return place
