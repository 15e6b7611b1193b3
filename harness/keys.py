"""Kernel keys, and the transforms that carry an array from one key to another."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np

from opconform.harness import registry
from opconform.harness.dtypes import DType, as_dtype, kind, narrow, promote
from opconform.harness.place import get_place

LAYOUTS = ("NCHW", "NHWC")
PLAIN = "plain"  # the library that takes a place's ordinary arrays
_COSTS = {"library": 1.0, "layout": 1.0, "dtype": 1.0, "place": 10.0}


@dataclass(frozen=True)
class KernelKey:
    dtype: Any
    place: str
    layout: str = LAYOUTS[0]
    library: str = PLAIN

    def __post_init__(self) -> None:
        if self.layout not in LAYOUTS:
            raise ValueError(f"layout={self.layout!r} must be one of {', '.join(LAYOUTS)}")
        object.__setattr__(self, "dtype", as_dtype(self.dtype))
        object.__setattr__(self, "place", str(self.place))

    def __str__(self) -> str:
        return f"({self.dtype}, {self.place}, {self.layout}, {self.library})"

    def differences(self, other: "KernelKey") -> list[str]:
        return [each.name for each in fields(self) if getattr(self, each.name) != getattr(other, each.name)]


class Transform(NamedTuple):
    apply: Callable[[Any], Any]
    cost: float


_transforms: dict[tuple[KernelKey, KernelKey], Transform] = {}


def register_transform(source: KernelKey, target: KernelKey, apply: Callable[[Any], Any], cost: float = 1.0) -> None:
    """A registered transform takes the place of the built-in one for that pair, if there is one."""
    if (source, target) in _transforms:
        raise ValueError(f"a transform from {source} to {target} is already registered")
    if not cost > 0:
        raise ValueError(f"cost={cost} must be positive")
    _transforms[source, target] = Transform(apply, cost)
    registry.changed()


def get_transform(source: KernelKey, target: KernelKey) -> Transform:
    """The registered transform, or the built-in one between keys that differ in one field."""
    if (source, target) in _transforms:
        return _transforms[source, target]
    changed = source.differences(target)
    if len(changed) != 1:
        raise LookupError(f"no transform from {source} to {target} is registered")

    def through_host(array: Any) -> Any:
        values = get_place(source.place).to_host(array)
        if source.layout != target.layout and values.ndim > 2:
            values = np.moveaxis(values, *((1, -1) if target.layout == "NHWC" else (-1, 1)))
        if values.dtype == source.dtype:
            with np.errstate(over="ignore"):
                values = narrow(values, target.dtype)
        return get_place(target.place).to_device(values.copy())

    return Transform(through_host, _COSTS[changed[0]])


def holds_every_value(target: DType, source: DType) -> bool:
    try:
        return kind(source) == kind(target) and promote([source, target]) == target
    except TypeError:
        return False


class Chain(NamedTuple):
    keys: tuple[KernelKey, ...]
    cost: float

    def __call__(self, array: Any) -> Any:
        for source, target in pairwise(self.keys):
            array = get_transform(source, target).apply(array)
        return array


def cheapest_chain(source: KernelKey, target: KernelKey, *, may_narrow: bool = False) -> Chain:
    """Dijkstra's search. Only an output, on its way back, `may_narrow`, and then no further than the target's dtype."""
    floor = target.dtype if may_narrow and holds_every_value(source.dtype, target.dtype) else None
    order = count()
    frontier: list[tuple[float, int, int, tuple[KernelKey, ...]]] = [(0.0, 0, next(order), (source,))]
    visited = set()
    while frontier:
        cost, steps, _, keys = heapq.heappop(frontier)
        if keys[-1] == target:
            return Chain(keys, cost)
        if keys[-1] not in visited:
            visited.add(keys[-1])
            for key in _neighbours(keys[-1], target):
                if holds_every_value(key.dtype, keys[-1].dtype if floor is None else floor):
                    further = cost + get_transform(keys[-1], key).cost
                    heapq.heappush(frontier, (further, steps + 1, next(order), (*keys, key)))
    raise LookupError(f"no chain of transforms leads from {source} to {target} without narrowing")


def _neighbours(key: KernelKey, target: KernelKey) -> Iterator[KernelKey]:
    yield from (end for start, end in _transforms if start == key)
    for waypoint in (target, *(start for start, _ in _transforms)):
        yield from (replace(key, **{name: getattr(waypoint, name)}) for name in key.differences(waypoint))
