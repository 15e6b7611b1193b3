"""What a class written for PaddlePaddle's OpTest imports from its `op_test` module."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from opconform.harness import optest
from opconform.harness.dtypes import Array, bfloat16, float32, narrow

Class = TypeVar("Class")


class OpTest(optest.OpTest):
    """With what Paddle's tests call on the class."""

    _has_rough_outputs = True  # they are written for Paddle's tolerances, often from inputs before their rounding
    np_dtype_to_base_dtype = np_dtype_to_fluid_dtype = staticmethod(np.asarray)

    def is_bfloat16_op(self) -> bool:
        return getattr(self, "dtype", None) in (np.uint16, "uint16", "bfloat16")

    def is_float16_op(self) -> bool:
        return getattr(self, "dtype", None) in (np.float16, "float16")

    def _get_places(self) -> list[str]:
        return list(optest.selected_places())


def convert_float_to_uint16(values: Any) -> Array:
    """Paddle carries bfloat16 in uint16 arrays. Here they are bfloat16 arrays."""
    return narrow(np.asarray(values), bfloat16)


def convert_uint16_to_float(values: Any) -> Array:
    return np.asarray(values).view(bfloat16).astype(float32)


def skip_check_grad_ci(reason: str) -> Callable[[Class], Class]:
    """It waives Paddle's rule that every class checks a gradient, and there is no such rule here."""
    return lambda cls: cls
