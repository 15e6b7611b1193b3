"""Changing a case's arguments while keeping them valid. The fuzzer and the audit's probes share this."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opconform.harness.call import Call, as_tuple
from opconform.harness.case import Data
from opconform.harness.dtypes import DType, as_dtype
from opconform.harness.op import Op
from opconform.harness.shapes import Spec


def map_data(arguments: Mapping[str, Any], change: Callable[[Data], Any]) -> dict[str, Any]:
    def visit(value: Any) -> Any:
        return change(value) if type(value) is Data else value

    return {name: list(map(visit, value)) if type(value) is list else visit(value) for name, value in arguments.items()}


def resized(arguments: Mapping[str, Any], lengths: Mapping[int, int]) -> dict[str, Any]:
    """Dimensions of one length may have to agree, so they change together."""
    return map_data(arguments, lambda data: data._replace(shape=tuple(lengths.get(n, n) for n in data.shape)))


def largest_array(op: Op, dtype: DType, arguments: Mapping[str, Any]) -> float:
    """The size of the largest input or output; infinite if the op refuses these arguments."""
    specs = map_data(arguments, lambda data: Spec(data.shape, dtype if data.dtype is None else as_dtype(data.dtype)))
    try:
        call = Call.bind(op, specs, (Spec, np.ndarray))
        return max(int(each.size) for each in (*as_tuple(call.specs()), *(array for _, array in call.arrays())))
    except (TypeError, ValueError):
        return math.inf
