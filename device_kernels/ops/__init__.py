"""The kernel table. Each module here writes one family of ops, once, as calls on an engine."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

if TYPE_CHECKING:
    from opconform.device_kernels.engine import Engine

Kernel: TypeAlias = Callable[..., Any]
Binder: TypeAlias = Callable[["Engine"], Kernel]
Written = TypeVar("Written", bound=Kernel)
Entry = TypeVar("Entry")
Bound = TypeVar("Bound")

OWN = "opconform"

kernel_binders: dict[str, Binder] = {}
gradient_binders: dict[str, Binder] = {}
library_roles: dict[str, str] = {}


def register(name: str, binder: Binder, library: str = OWN) -> None:
    kernel_binders[name], library_roles[name] = binder, library


def _binder(function: Kernel) -> Binder:
    """A planned kernel has its own way to bind, which leaves no Python in the call."""
    return getattr(function, "bind", partial(partial, function))


def kernel(name: str, *, library: str = OWN) -> Callable[[Written], Written]:
    """Register `function(engine, *the op's arguments)`. `library` names what does the work, if we do not."""

    def decorate(function: Written) -> Written:
        register(name, _binder(function), library)
        return function

    return decorate


def reducing_kernel(name: str) -> Callable[[Written], Written]:
    """`kernel`, for a function that suits `Engine.reducer`."""

    def decorate(function: Written) -> Written:
        register(name, lambda engine: engine.reducer(function))
        return function

    return decorate


def gradient(name: str) -> Callable[[Written], Written]:
    """Register `function(engine, g, *the op's arguments)`."""

    def decorate(function: Written) -> Written:
        gradient_binders[name] = _binder(function)
        return function

    return decorate


def _load_families() -> Iterator[object]:
    names = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != "elementwise")
    return (import_module(f"{__name__}.{name}") for name in names)


class _Table(Mapping[str, Bound]):
    """A registry's entries, bound on first use. Families are imported only until the one asked for is found."""

    def __init__(self, registry: Mapping[str, Entry], bind: Callable[[Entry], Bound]) -> None:
        self._registry: Mapping[str, Any] = registry
        self._bind: Callable[[Any], Bound] = bind
        self._bound: dict[str, Bound] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._registry or any(name in self._registry for _ in _load_families())

    def __getitem__(self, name: str) -> Bound:
        if name not in self._bound:
            if name not in self:
                raise KeyError(name)
            self._bound[name] = self._bind(self._registry[name])
        return self._bound[name]

    def __iter__(self) -> Iterator[str]:
        list(_load_families())
        return iter(self._registry)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Tables(NamedTuple):
    kernels: Mapping[str, Kernel]
    gradients: Mapping[str, Kernel]
    libraries: Mapping[str, str]


def bind(engine: Engine, **renamed: str) -> Tables:
    """Every op on one engine. `renamed` gives the engine's own name for a library, as in `blas="cublas"`."""
    return Tables(
        _Table(kernel_binders, lambda binder: binder(engine)),
        _Table(gradient_binders, lambda binder: binder(engine)),
        _Table(library_roles, lambda library: renamed.get(library, library)),
    )
