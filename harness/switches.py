"""The further keywords that OpTest's check methods take, for classes that come from PaddlePaddle."""

from collections.abc import Mapping
from typing import Any

# With these values Paddle runs the op as a program, and so do we, besides calling it directly.
_PROGRAM = {"check_pir": True, "check_new_ir": True, "check_dygraph": False, "check_eager": False}
# NaN always matches NaN, shapes are always held to their inference, and no gradient needs a step size.
_MOOT = ("equal_nan", "check_symbol_infer", "numeric_grad_delta")
_PADDLES_OWN = (
    *("check_prim", "check_prim_pir", "only_check_prim", "check_cinn", "check_pir_onednn", "check_auto_parallel"),
    *("in_place", "inplace_atol"),
)


def read_switches(switches: Mapping[str, Any]) -> tuple[bool, list[str]]:
    """Whether a program is asked for too, and the switches that ask for a check of Paddle's own machinery."""
    for name in switches.keys() - {*_PROGRAM, *_MOOT, *_PADDLES_OWN}:
        raise TypeError(f"unknown option {name}={switches[name]!r}")
    program = any(name in switches and bool(switches[name]) == wanted for name, wanted in _PROGRAM.items())
    return program, [name for name in _PADDLES_OWN if switches.get(name)]
