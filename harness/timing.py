"""Timing one call on a place, the way that place's users would write it."""

from collections.abc import Callable
from time import perf_counter
from timeit import Timer
from typing import Any

from opconform.harness.call import Call
from opconform.harness.frontend.functions import function_of
from opconform.harness.frontend.tensor import set_device, wrap
from opconform.harness.place import Place
from opconform.harness.selection import select_for

_BATCH_SECONDS = 0.002
_BATCHES = 3
_ENOUGH_SECONDS = 0.02  # a slow call is timed fewer times


def best_seconds(timer: Timer, synchronize: Callable[[], Any] = lambda: None) -> float:
    """The fastest of a few batches, after one call that compiles and warms up."""
    timer.timeit(1)
    synchronize()

    def batch(calls: int) -> float:
        start = perf_counter()
        timer.timeit(calls)
        synchronize()
        return perf_counter() - start

    calls = 1
    while (seconds := batch(calls)) < _BATCH_SECONDS:
        calls *= 4
    batches = [seconds]
    while len(batches) < _BATCHES and sum(batches) < _ENOUGH_SECONDS:
        batches.append(batch(calls))
    return min(batches) / calls


def stopwatch(place: Place, call: Call, *, make_dense: bool = False) -> Callable[[], float]:
    """Our own places are reached through the public eager function, and a framework through its bare expression."""
    if place.front_end:
        select_for(call.with_arrays_for_scalars(), place, falls_back=False)
        function, moved = function_of(call.op), call.map(lambda _, array: wrap(array, place))
    else:
        call = place.as_received(call)
        function = select_for(call, place, falls_back=False).bind(call)
        moved = call.map(lambda _, array: place.to_device(array))
    words = [f"{p.name}={p.name}" if p.keyword_only else p.name for p in call.op.parameters.values()]
    statement = getattr(function, "source", f"_function({', '.join(words)})")
    scope = (function.__globals__ if hasattr(function, "source") else {}) | moved.arguments
    if make_dense and not place.front_end:
        statement = f"_make_dense({statement})"
    timer = Timer(statement, globals=scope | {"_function": function, "_make_dense": place.make_dense})

    def seconds() -> float:
        if place.front_end:
            set_device(place)  # for the ops that have no operand
        return best_seconds(timer, place.synchronize)

    return seconds
