"""The errors of native code, which raises one by calling a function here with the arguments it was given."""

from typing import NoReturn

import numpy as np

from opconform.device_kernels.cpu.native.capi import python_object
from opconform.device_kernels.cpu.native.tiles import MOST_OPERANDS


def _bad_launch(*arguments: object) -> NoReturn:
    raise TypeError("launch takes a kernel, a count and a grain before its arguments")


def _bad_shapes(*arguments: object) -> NoReturn:
    shapes = [array.shape for array in arguments if isinstance(array, np.ndarray)]
    raise ValueError(f"shapes={shapes} do not broadcast, or not to the shape of `out`")


def too_many(*streams: object) -> NoReturn:
    raise TypeError(f"a map takes at most {MOST_OPERANDS} operands and results, not {len(streams)}")


BAD_LAUNCH = python_object("bad_launch", _bad_launch)
BAD_SHAPES = python_object("bad_shapes", _bad_shapes)
TOO_MANY = python_object("too_many", too_many)
