"""The exhaustive level's sweep of every float32 input of an op of one variable."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opconform.harness.case import Case, Data
from opconform.harness.dtypes import DType, float32
from opconform.harness.fills import Fill, named
from opconform.harness.op import Op

PARTS = 16  # separate tests, so that workers and shards divide one op's sweep
CHUNK = 2**17  # its wide copies stay in the cache


def is_swept(op: Op, dtype: DType) -> bool:
    return dtype == float32 and op.is_elementwise and len(op.operands) == 1


def sweep_cases(op: Op, cases: Sequence[Case], part: int) -> list[Case]:
    """One part of the sweep, with the attributes of the op's first case."""
    template = cases[0]
    arguments = template.arguments | {op.operands[0].name: Data((CHUNK,))}
    starts = range(part * 2**32 // PARTS, (part + 1) * 2**32 // PARTS, CHUNK)
    return [
        replace(
            template,
            arguments=arguments,
            fill=_bits_from(start),
            period=0,
            id=f"{op.name}/float32/output/sweep/{start:08x}",
        )
        for start in starts
    ]


_OFFSETS = np.arange(CHUNK, dtype=np.uint32)


def _bits_from(start: int) -> Fill:
    return named("sweep", lambda draw: (_OFFSETS + np.uint32(start)).view(float32))
