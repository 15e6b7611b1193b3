"""The CPU's loop templates, as one engine."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from opconform.device_kernels.cpu import buffers, compress, copy, lookup, reduce, replay, resample, scan, sort
from opconform.device_kernels.cpu.map import map_, mapper
from opconform.device_kernels.formulas.arithmetic import identity
from opconform.device_kernels.plan import Plan, planned
from opconform.harness.dtypes import HALF, Array, float32

_matmul = np.errstate(all="ignore")(np.matmul)
_widen = mapper(identity, float32)


class CpuEngine:
    empty = staticmethod(buffers.empty)
    map = staticmethod(map_)
    mapper = staticmethod(mapper)
    view = staticmethod(np.lib.stride_tricks.as_strided)
    item = staticmethod(np.ndarray.item)
    upload = download = staticmethod(np.asarray)
    replay = staticmethod(replay.replay)
    copy = staticmethod(copy.copy)
    gather = staticmethod(lookup.gather)
    scatter = staticmethod(lookup.scatter)
    resample = staticmethod(resample.resample)
    compress = staticmethod(compress.compress)
    argsort = staticmethod(sort.argsort)

    def __init__(self) -> None:
        self.reduce, self.scan = planned(reduce.reduce).bind(self), planned(scan.scan).bind(self)

    def reducer(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """The kernel's Python runs once for each layout, as part of the planning."""

        def planner(plan: Plan, *args: Any, **named: Any) -> Any:
            return kernel(SimpleNamespace(reduce=partial(reduce.reduce, plan)), *args, **named)

        return planned(planner).bind(self)

    def matmul(self, x: Array, y: Array) -> Any:
        return map_(identity, x.dtype, _matmul(_widen(x), _widen(y))) if x.dtype in HALF else _matmul(x, y)

    def library(self) -> Any:
        return np


CPU = CpuEngine()
