"""What reductions and scans share: the data that tests a sum or a product, and the dtype attribute."""

import math
from collections.abc import Iterator

import numpy as np

from opconform.harness import fills
from opconform.harness.case import Case
from opconform.harness.dtypes import NAME, Array, DType, as_dtype, float_format, is_inexact
from opconform.suites import lane_fills
from opconform.suites.lane_cases import Lanes, Over
from opconform.suites.lane_fills import cancelling, near_one, repeated, sparse, sparse_factors, units

_WIDER = {
    "bool": "int32 float32", "int8": "int16 float32", "int16": "int32 float64", "int32": "int64 float64",
    "int64": "float64", "uint8": "uint16 int32", "uint16": "uint32 float32", "uint32": "int64", "uint64": "float64",
    "float16": "float32", "bfloat16": "float32", "float32": "float64 complex64", "float64": "complex128",
    "complex64": "complex128",
}  # fmt: skip
_NARROWER = {"int32": "int16", "int64": "int32", "uint64": "uint8", "float64": "float32", "complex128": "complex64"}


def sum_lanes(dtype: DType, long_rows: int = 3) -> Lanes:
    dense = repeated(fills.positive if is_inexact(dtype) else fills.wide)
    return Lanes(
        [cancelling, sparse, dense], fills.small_integers, values=[lane_fills.signed_zeros], long_rows=long_rows
    )


def product_lanes(dtype: DType, long_rows: int = 3) -> Lanes:
    values = [near_one, lane_fills.signed_zeros, _out_and_back] if is_inexact(dtype) else [near_one]
    return Lanes([sparse_factors, repeated(units)], units, [0], values, usual=near_one, long_rows=long_rows)


def _out_and_back(draw: fills.Draw) -> Array:
    """One large factor and one small: in range in any order, but not for a sum of logarithms or a narrower dtype."""
    rows = np.array(draw.values(near_one))
    reach = np.exp2(np.linspace(0, math.log2(float_format(draw.dtype).max) - 4, len(rows)))
    rows[:, 0], rows[:, -1] = rows[:, 0] * reach, rows[:, -1] / reach
    return rows


def dtype_cases(over: Over, dtype: DType, lanes: Lanes) -> Iterator[Case]:
    """The terms are cast first, and the total has that dtype's precision."""
    name = NAME[dtype]
    if dtype.kind != "b":
        yield over("attrs", (5, 3), -1, fills.integers(1, 4), dtype=dtype)
    for target in map(as_dtype, _WIDER.get(name, "").split()):
        yield over("attrs", (5, 37), -1, lanes.usual, dtype=target)
        yield over("attrs", (2, 19), 0, lane_fills.past_float_digits, dtype=target)
        if target.kind == "f":
            yield over("grad", (3, 5), -1, lanes.usual, dtype=target, cotangent=fills.small_integers)
    if name in _NARROWER:
        yield over("attrs", (5, 3), -1, fills.integers(1, 4), dtype=as_dtype(_NARROWER[name]))
