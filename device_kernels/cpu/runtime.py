"""The native entry points, and the size of the thread pool."""

import os

from opconform.device_kernels.cpu.native import entries, plans, pool, tiles
from opconform.device_kernels.cpu.native.capi import builtin
from opconform.device_kernels.cpu.native.language import compile_modules
from opconform.harness.errors import UsageError


def _thread_count() -> int:
    chosen = os.environ.get("OPCONFORM_THREADS") or str(len(os.sched_getaffinity(0)))
    if not chosen.isdecimal() or int(chosen) < 1:
        raise UsageError(f"OPCONFORM_THREADS={chosen!r} is not a number of threads; give 1 or more, or unset it")
    return min(int(chosen), pool.MOST_THREADS)


THREADS = pool.thread_count.value = _thread_count()

_launch, _map, _plans = compile_modules(
    [pool, tiles, entries, plans], [entries.call_launch, entries.call_map, plans.call_plans]
)

# launch(kernel, count, grain, *arguments) runs a template's kernel over [0, count), in multiples of `grain`, and gives
# its report. An array passes as its address, a float as its bits, and a tuple as the address of its items' words.
launch = builtin("launch", _launch)(None)
bind_map = builtin("map", _map)
bind_plans = builtin("planned", _plans, keywords=True)
