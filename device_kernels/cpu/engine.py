"""The CPU's loop templates, as one engine."""

from typing import Any

import numpy as np

from opconform.device_kernels.cpu import buffers, compress, copy, lookup, replay, resample, sort
from opconform.device_kernels.cpu.map import map_, mapper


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

    def library(self) -> Any:
        return np


CPU = CpuEngine()
