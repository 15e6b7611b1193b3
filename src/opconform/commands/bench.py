"""`opconform bench`: time places side by side."""

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import numpy as np

from opconform.commands.files import DEFAULT_OUT, claim_folder, test_files
from opconform.harness import fills
from opconform.harness.benchmarks import FILE_NAME, Benchmarks, Timing
from opconform.harness.call import Call, as_tuple
from opconform.harness.case import Case, Data
from opconform.harness.dtypes import BY_NAME, NAME, DType, float32
from opconform.harness.errors import Unsupported, UsageError
from opconform.harness.memory import lay_out
from opconform.harness.mutation import map_data
from opconform.harness.op import Op, all_ops, get_op
from opconform.harness.place import Place, get_place, is_available
from opconform.harness.recorder import processor
from opconform.harness.request import validated
from opconform.harness.results import Run
from opconform.harness.settings import Settings
from opconform.harness.timing import stopwatch
from opconform.reports.files import write_reports
from opconform.reports.terminal import Progress, location, print_lines
from opconform.reports.text import duration
from opconform.suites.workloads import VIEWS, workload

SIZES = (10**2, 10**4, 10**6, 16 * 10**6)
MAX_SIZE = 2**30
DTYPES = ("float32", "float64", "float16", "bfloat16", "int32")
LAYOUTS = ("contiguous", "stepped", "transposed", "broadcast")
_VARIANTS_OF_EACH_OP = 4
_JOBS_BETWEEN_COPIES = 200
_STEADY = 0.05  # seconds; a call this slow needs no second turn
_PERIOD = 65521  # drawing more values would take longer than timing them


def main(arguments: Namespace) -> int:
    names = arguments.places or ["cpu", *filter(is_available, ["numpy", "torch:cpu"])]
    chosen = validated(Settings(tuple(names), arguments.ops or (), arguments.dtypes or ()))
    test_files([], chosen)
    if not all(16 <= size <= MAX_SIZE for size in arguments.sizes or ()):
        raise UsageError(f"--size must be from 16 to {MAX_SIZE}")
    sizes, out = [int(size) for size in arguments.sizes or SIZES], claim_folder(arguments.out or DEFAULT_OUT)
    places = [get_place(name) for name in chosen.places]
    record = Benchmarks(list(chosen.places), versions={place.name: str(place.version) for place in places})
    hardware = [f"{processor()}, {len(os.sched_getaffinity(0))} cores", *(place.hardware for place in places)]
    record.hardware = ", ".join(dict.fromkeys(filter(None, hardware)))
    jobs = [(*each, size) for size in sizes for each in _variants(chosen)]
    if places[0].front_end and not chosen.ops:  # an op that we hand to a library says nothing about our kernels
        jobs = [job for job in jobs if places[0].libraries.get(job[0].name, "opconform") == "opconform"]
    with Progress("workload") as progress, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            for done, job in enumerate(jobs):
                if done % _JOBS_BETWEEN_COPIES == 0:
                    _measure_copies(record, places, max(*sizes, SIZES[-1]))
                record.timings += _timing(places, *job)
                progress.show(done + 1, len(jobs), 0)
        except KeyboardInterrupt:
            print("opconform: interrupted; keeping the timings so far", file=sys.stderr)
    if not record.timings:
        raise UsageError("nothing ran: no workload matches the selection")
    record.save(out / FILE_NAME)
    write_reports(out, Run.load(out) if (out / "results.json").exists() else None, [record])
    print_lines([*_summary(record), location(out)])
    return 0


def _variants(chosen: Settings) -> Iterator[tuple[Op, DType, str, int]]:
    """An op that is asked for gets every dtype and layout. Otherwise each gets a few, taken in turn."""
    turn = 0
    for op in map(get_op, chosen.ops or all_ops()):
        dtypes = [BY_NAME[name] for name in chosen.dtypes or DTYPES if BY_NAME[name] in op.dtypes]
        layouts = LAYOUTS[: 1 if not op.operands else 4 if op.is_elementwise and len(op.data_operands) == 2 else 3]
        pairs = [(dtype, layout) for layout, dtype in product(layouts, dtypes)]
        if pairs and not chosen.ops:
            turns = range(turn, turn := turn + _VARIANTS_OF_EACH_OP - 1)
            others = [(dtypes[(k + k // 15) % len(dtypes)], layouts[k % len(layouts)]) for k in turns]
            pairs = list(dict.fromkeys([pairs[0], *others]))
        yield from ((op, dtype, layout, variant) for variant, (dtype, layout) in enumerate(pairs))


def _timing(places: list[Place], op: Op, dtype: DType, layout: str, variant: int, size: int) -> list[Timing]:
    peers_do_nothing = (op.name, layout) == ("matrix_transpose", "transposed")  # their view is dense already
    if peers_do_nothing or (arguments := workload(op, dtype, size, variant)) is None:
        return []
    if layout == "broadcast":
        last = op.data_operands[-1]
        arguments[last] = arguments[last]._replace(shape=arguments[last].shape[-1:])
    arguments = arguments if op.family == "ordering" else map_data(arguments, _periodic)
    built = Case("output", arguments, id=op.name, unspecified=True).build(op, dtype, seed=0)
    if layout in ("stepped", "transposed"):
        built = built.map(lambda name, array: lay_out(array, layout) if name in op.data_operands else array)
    seconds = _seconds(places, built, make_dense=op.name in VIEWS)
    read = sum(array.nbytes for _, array in built.arrays()) * (op.family != "creation")
    moved = read + sum(max(spec.size, 0) * spec.dtype.itemsize for spec in as_tuple(built.specs()))
    return [Timing(op.name, op.family, NAME[dtype], layout, size, moved, seconds)] if places[0].name in seconds else []


def _periodic(data: Data) -> Data:
    fill = data.fill or fills.normal
    return data._replace(fill=lambda draw: fill(replace(draw, shape=(min(draw.size, _PERIOD),))))


def _seconds(places: list[Place], call: Call, make_dense: bool = False) -> dict[str, float]:
    """Each place takes two turns, because a shared machine's speed shifts within a second."""
    seconds, second_turns = {}, []
    for place in places:
        with _reporting_errors(place, call):
            turn = stopwatch(place, call, make_dense=make_dense)
            seconds[place.name] = turn()
            if seconds[place.name] < _STEADY:
                second_turns.append((place, turn))
    for place, turn in second_turns:
        with _reporting_errors(place, call):
            seconds[place.name] = min(seconds[place.name], turn())
    return seconds


@contextmanager
def _reporting_errors(place: Place, call: Call) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (isinstance(error, Unsupported) or place.is_unsupported(error)):
            print(f"opconform: {call.op.name}/{call.dtype()} on {place} raised {error!r:.200}", file=sys.stderr)


def _measure_copies(record: Benchmarks, places: list[Place], size: int) -> None:
    """Keep the best rate so far, of a copy or a negation, which move the same bytes. A shared machine's wavers."""
    x = np.ones(size, float32)
    for call in (Call.bind(get_op("concat"), {"arrays": [x]}), Call.bind(get_op("negative"), {"x": x})):
        for name, seconds in _seconds(places, call).items():
            record.copy_bandwidth[name] = max(record.copy_bandwidth.get(name, 0), 2 * x.nbytes / seconds)


def _line(record: Benchmarks, timing: Timing) -> str:
    return f"{timing.op}/{timing.dtype} {timing.layout} {timing.elements:,}: {duration(timing.seconds[record.subject])}"


def _summary(record: Benchmarks) -> Iterator[str]:
    if (mean := record.mean_speedup()) is None:
        yield from (_line(record, timing) for timing in record.timings)
        return
    rivals, count = ", ".join(record.places[1:]), len(record.compared)
    yield f"{record.subject} is {mean:.2f}x the fastest of {rivals} (geometric mean of {count:,} workloads)"
    yield from (f"  {size:>12,} elements  {each:5.2f}x" for size, each in record.mean_speedup_by("elements").items())
    shares = record.bandwidth_share_by_family()
    for family, each in record.mean_speedup_by("family").items():
        share = f"  moves data at {shares[family]:4.0%} of the rate of a copy" if family in shares else ""
        yield f"  {family:<21}  {each:5.2f}x{share}"
    if worst := record.worst_cases(min_elements=10**4):
        yield "worst, from 10,000 elements up:"
    yield from (f"  {record.speedup(timing):5.2f}x {record.rival(timing)}  {_line(record, timing)}" for timing in worst)
