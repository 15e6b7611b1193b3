"""Which cases run on a place that compiles a kernel for each new shape, where running them all would take an hour."""

import math
from collections import defaultdict
from zlib import crc32

from opconform.harness.call import as_tuple
from opconform.harness.case import Case, Data
from opconform.harness.dtypes import ALL, DType, float32, float64
from opconform.harness.op import Op, all_ops
from opconform.harness.settings import Settings
from opconform.harness.shapes import UNKNOWN

_KERNELS = {float32: 16, float64: 5}  # for each op, when the whole catalogue runs
_KERNELS_OTHERWISE = 3
_DATA_DEPENDENT_COST = 4  # such an op compiles many kernels, and again for each kind of data
_LONG = 4096  # elements
_ATTRIBUTE_WEIGHT = 4


def sampled(cases: list[Case], op: Op, dtype: DType, settings: Settings) -> list[Case] | None:
    """The cases of the kernels that meet the most kinds of data, or None if the selection is narrow enough for all."""
    narrowing = len(all_ops()) / len(settings.ops or all_ops()) * len(ALL) / len(settings.dtypes or ALL)
    typical = next((case for case in cases if case.check == "output"), None)
    varies = typical and any(UNKNOWN in spec.shape for spec in as_tuple(typical.build(op, dtype, 0).specs()))
    budget = round(_KERNELS.get(dtype, _KERNELS_OTHERWISE) * narrowing / (_DATA_DEPENDENT_COST if varies else 1))
    kernels: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.check != "errors":  # these are refused before anything is compiled
            kernels[_kernel_of(case) + case.fill.__name__ * bool(varies)].append(case)
    if len(kernels) <= budget:
        return None
    # Ties fall another way in each dtype and with each seed, so that together they meet more shapes.
    order = sorted(kernels, key=lambda key: crc32(f"{settings.seed}{kernels[key][0].id}".encode()))
    offers = {key: {sort: worth for case in kernels[key] for sort, worth in _sorts(case).items()} for key in order}
    met: set[str] = set()
    kept: set[Case] = set()
    for _ in range(budget):
        best = max(offers, key=lambda key: sum(worth for sort, worth in offers[key].items() if sort not in met))
        met.update(offers.pop(best))
        kept.update(kernels[best])
    return [case for case in cases if case in kept or case.check == "errors"]


def _kernel_of(case: Case) -> str:
    arguments = {name: value[:2] if isinstance(value, Data) else value for name, value in case.arguments.items()}
    return repr((case.check == "grad", arguments))


def _sorts(case: Case) -> dict[str, float]:
    """What a case brings, and what that is worth: its kind of data, by how many values it has, and each attribute."""
    data = [case.check == "grad", case.size >= _LONG, *((each.fill or case.fill).__name__ for each in case.operands())]
    plain = [f"{name}={value}" for name, value in case.arguments.items() if not isinstance(value, Data | list)]
    return {str(data): math.log2(2 + (case.period or case.size))} | dict.fromkeys(plain, _ATTRIBUTE_WEIGHT)
