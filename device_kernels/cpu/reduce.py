"""The reduce template: which kernel suits a layout, and how threads share its rows."""

from collections.abc import Sequence
from functools import partial
from math import isqrt, prod
from typing import Any

import numpy as np

from opconform.device_kernels.cpu.row_lanes import rows_kernel
from opconform.device_kernels.cpu.row_loops import ALL_STAGES, Variant
from opconform.device_kernels.cpu.runtime import launch
from opconform.device_kernels.cpu.sweeps import (
    LONGEST_STEP,
    MOST_COLUMNS,
    MOST_LANES,
    NARROWEST_MASKED_LOAD,
    packed,
    table,
    tiling,
)
from opconform.device_kernels.engine import Axis, DTypes, Formula
from opconform.device_kernels.layout import RowPlan, axes_of, dense_strides, memory_order, plan_rows, volume
from opconform.device_kernels.plan import Plan, Step
from opconform.device_kernels.regions import Region
from opconform.device_kernels.rows import Program, trace_rows
from opconform.harness.dtypes import int64

_GRAIN_BYTES = 1 << 18  # what a thread takes at a time, of a formula that costs no more than its loads
_STEPS_PER_LOAD = 2
_ENOUGH_TASKS = 32  # not the number of threads, on which no result may depend
_FEW_LANES = 16
_CACHE_BYTES = 48 << 20
_LEAST_LARGE = 1 << 17
_LEAST_REPEATED = 1 << 12  # below this, spelling out a broadcast operand saves a kernel and costs little


def reduce(plan: Plan, formula: Formula, dtype: DTypes, *operands: Any, axis: Axis, keepdims: bool = False) -> Any:
    dtypes = dtype if isinstance(dtype, tuple) else (dtype,)
    kinds = tuple(x.dtype if isinstance(x, Region) else _scalar_type(x) for x in operands)
    program = trace_rows(formula, kinds, dtypes)
    shape = np.broadcast_shapes(*(x.shape for x in operands if isinstance(x, Region)))
    given = [x.broadcast_to(shape) if isinstance(x, Region) else x for x in operands]

    def loops_of(given: Sequence[Any]) -> RowPlan:
        layouts = [(x.shape, x.strides) if isinstance(x, Region) else ((), ()) for x in given]
        results = [(each.itemsize, once) for each, once in zip(dtypes, program.per_row, strict=True)]
        return plan_rows(layouts, results, axis, keepdims, program.indexed)

    loops = loops_of(given)
    if loops.lanes.size < _FEW_LANES and prod(shape) >= _LEAST_REPEATED:
        best = max(_orders(len(shape), axis), key=lambda order: loops_of(_as_if(order, given)).lanes.size)
        if loops_of(_as_if(best, given)).lanes.size >= 4 * _FEW_LANES:
            given = [packed(plan, x, _moving(x, best)) if isinstance(x, Region) else x for x in given]
            loops = loops_of(given)
    order = memory_order([x.strides for x in given if isinstance(x, Region)])
    for k, x in enumerate(given):
        if (step := _step(loops, k, x)) is None:
            given[k] = packed(plan, x, _moving(x, order))
        elif step == 0 and x.size < (_LEAST_LARGE if k == 0 else _LEAST_REPEATED):
            given[k] = packed(plan, x, order)
    loops = loops_of(given)
    results = [plan.empty(shape, each, strides) for each, (shape, strides) in zip(dtypes, loops.results, strict=True)]
    if any(result.size for result in results):
        steps = tuple(_step(loops, k, x) for k, x in enumerate(given))
        uncached = isinstance(given[0], Region) and given[0].size * given[0].dtype.itemsize > _CACHE_BYTES
        variant = Variant(formula, kinds, dtypes, steps, loops.along, _is_large(loops), uncached)
        _launch(plan, variant, program, loops, [*given, *results])
    return results if isinstance(dtype, tuple) else results[0]


def _orders(rank: int, axis: Axis) -> list[list[int]]:
    """Memory orders to try when the operands' own leaves most lanes idle: C's, the rows last, and the rows first."""
    reduced = list(axes_of(axis, rank))
    kept = [each for each in range(rank) if each not in reduced]
    return [list(range(rank)), kept + reduced, reduced + kept]


def _moving(x: Region, order: Sequence[int]) -> list[int]:
    return [axis for axis in order if x.strides[axis]]


def _as_if(order: Sequence[int], given: Sequence[Any]) -> list[Any]:
    """The operands as they would lie once packed."""
    return [
        x._replace(strides=dense_strides(x.shape, _moving(x, order), x.dtype.itemsize)) if isinstance(x, Region) else x
        for x in given
    ]


def _scalar_type(x: Any) -> type:
    return bool if isinstance(x, bool) else int if isinstance(x, int | np.integer) else float


def _is_large(loops: RowPlan) -> bool:
    return volume(loops.kept) * volume(loops.reduced) >= _LEAST_LARGE


def _step(loops: RowPlan, k: int, x: Any) -> Any:
    """How many items apart an operand's lanes lie, or None if it is to be packed first, which is cheap in the cache."""
    size, strides = loops.lanes
    if not isinstance(x, Region) or size <= 1 or not x.size:
        return 1
    step, rest = divmod(strides[k], x.dtype.itemsize)
    longest = LONGEST_STEP if x.dtype.itemsize >= NARROWEST_MASKED_LOAD and _is_large(loops) else 1
    return step if not rest and 0 <= step <= longest else None


def _word(x: Any) -> int:
    if isinstance(x, Region):
        return x.array
    return int(np.float64(x).view(int64)) if _scalar_type(x) is float else (int(x) + 2**63) % 2**64 - 2**63


def _launch(plan: Plan, variant: Variant, program: Program, loops: RowPlan, arguments: Sequence[Any]) -> None:
    steps = sum(len(walk.varying) for walk in (*program.passes, program.final))
    itemsize = next(x.dtype.itemsize for x in arguments if isinstance(x, Region))
    grain, length = _GRAIN_BYTES // itemsize // (1 + steps // _STEPS_PER_LOAD), volume(loops.reduced)
    totals = sum(len(fold.totals) for walk in program.passes for fold in walk.folds)
    width, tiles = tiling(loops.kept, grain // max(length, MOST_LANES) if loops.along else MOST_COLUMNS)
    # Every chunk merges the states of all the others, hence the root.
    chunks = max(min(_ENOUGH_TASKS // tiles, width * length // grain, isqrt(length // 8)), 1)
    chunks = 1 << chunks.bit_length() - 1 if variant.large else 1
    step = MOST_LANES if loops.along else 1
    chunk_length = -(-length // (chunks * step)) * step
    if chunks == 1:
        stages, partials = {ALL_STAGES: 1}, arguments[-1]
    else:
        stages = dict.fromkeys(range(len(program.passes)), chunks)
        stages[len(program.passes)] = 1 if all(program.per_row) else chunks
        partials = plan.empty((tiles, chunks, totals, width + MOST_LANES), int64)
    nests, words = (table(loops.kept), table(loops.reduced)), [*map(_word, arguments), partials.array]
    for stage, spread in stages.items():
        at_once = tiles if spread < chunks else max(grain // max(width * chunk_length, MOST_LANES), 1)
        sizes = stage, spread, chunks, chunk_length, width, length
        plan.steps.append(Step(partial(launch, rows_kernel(variant), tiles * spread, at_once, *nests, *sizes, *words)))
