"""Records a plan as words, for the native entry in `native/plans.py` to play back."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from opconform.device_kernels.cpu.native.plans import MOST_ARRAYS
from opconform.device_kernels.cpu.runtime import bind_plans
from opconform.device_kernels.plan import MAX_PLANS, Plan, Plans
from opconform.device_kernels.regions import Region


def replay(plans: Plans) -> Callable[..., Any]:
    recordings: dict[bytes, tuple[Any, ...]] = {}

    def record(key: bytes, /, *args: Any, **named: Any) -> tuple[Any, ...]:
        """The words, and what has to outlive them; or nothing, for a plan that is left to Python."""
        plan = plans.make(args, named)
        if len(recordings) >= MAX_PLANS:
            recordings.clear()
        addressed = list(_addressed((args, *named.items())))
        recordings[key] = recording = (_linked(_parts(plan)), plan, addressed) if plan.count <= MOST_ARRAYS else ()
        return recording

    return bind_plans((recordings, partial(partial, record), plans))


def _addressed(values: Iterable[Any]) -> Iterator[Any]:
    """What a key may name by its address, which no other object may take while the key is in use."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from _addressed(value)
        else:
            yield value.dtype if isinstance(value, np.ndarray) else value


def _counted(items: list[Any]) -> list[Any]:
    return [len(items), *items]


def _parts(plan: Plan) -> list[Any]:
    """A `Recording`."""
    allocations = [_allocation(*each) if type(each) is tuple else [id(each)] for each in plan.added]
    launches = []
    for launch, checked in plan.steps:
        kernel, count, grain, *parameters = launch.args  # type: ignore[attr-defined]
        words = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in parameters]
        launches.append([kernel, count, max(grain, 1), checked is not None, _counted(words)])
    results = [plan.result] if isinstance(plan.result, Region) else plan.result
    outputs = [region.array for region in results]
    return [_counted(allocations), _counted(launches), _counted(outputs), results is plan.result]


def _allocation(shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] = ()) -> list[Any]:
    return [0, id(dtype), len(shape), list(shape), list(strides) or 0, prod(shape) * dtype.itemsize]


def _linked(parts: list[Any]) -> Any:
    """Nested lists as one array, in which an inner list is the address of its words."""
    words, links = list(parts), []
    for position, word in enumerate(words):  # it grows as it is walked
        if isinstance(word, list):
            words[position] = 8 * len(words)
            words += word
            links.append(position)
    table = np.array(words, np.int64)
    table[links] += table.ctypes.data
    return table
