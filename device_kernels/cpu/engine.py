"""The CPU's loop templates, as one engine."""

from opconform.device_kernels.cpu import buffers
from opconform.device_kernels.cpu.map import map_, mapper


class CpuEngine:
    empty = staticmethod(buffers.empty)
    map = staticmethod(map_)
    mapper = staticmethod(mapper)


CPU = CpuEngine()
