"""The CPU backend: every op, on kernels that are compiled on first use."""

from opconform.device_kernels.cpu.engine import CPU
from opconform.device_kernels.ops import bind

KERNELS, GRADIENTS, LIBRARIES = bind(CPU)
FRONT_END = True
