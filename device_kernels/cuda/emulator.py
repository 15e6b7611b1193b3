"""The place `cuda-emulator`: the GPU's kernels and launch code on the CPU, with NumPy arrays.

`cuda-emulator:sm_90` also has NVRTC compile each kernel for that architecture.
"""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opconform.device_kernels import ops
from opconform.device_kernels.cuda.device import Kernel, Source
from opconform.device_kernels.cuda.emulation.build import compiler_version
from opconform.device_kernels.cuda.emulation.kernel import EmulatedKernel
from opconform.device_kernels.cuda.engine import CudaEngine
from opconform.device_kernels.engine import Buffer
from opconform.harness.dtypes import Shape
from opconform.harness.errors import Unavailable, Unsupported
from opconform.harness.memory import poisoned
from opconform.harness.place import Place


class EmulatorEngine(CudaEngine):
    arrays, selected, address = np, nullcontext(), attrgetter("ctypes.data")
    resident_blocks = 8  # few, so that small inputs already go round a grid-stride loop

    def __init__(self, also_compile: Callable[[str], object] | None = None) -> None:
        self.also_compile, self.allocate = also_compile, poisoned

    def compile(self, source: Source) -> Kernel:
        if self.also_compile:
            self.also_compile(source.text)
        return partial(EmulatedKernel(source.text, source.name, bare=True), repeatable=source.repeatable)

    def view(self, x: Buffer, shape: Shape, strides: tuple[int, ...]) -> Buffer:
        return as_strided(x.view(f"V{x.itemsize}"), shape, strides).view(x.dtype)  # bfloat16 has no array interface

    def to_host(self, x: Buffer) -> Any:
        return x

    def library(self) -> Any:
        raise Unsupported("the CUDA emulator does not run CuPy's libraries")


def place(argument: str) -> Place:
    version, also_compile = compiler_version(), None
    if argument:
        if not re.fullmatch(r"sm_\d+[af]?", argument):
            advice = "expected an architecture after the colon, as in cuda-emulator:sm_90"
            raise Unavailable(f"{advice}, and got {argument!r}")
        from opconform.device_kernels.cuda import nvrtc  # the emulator alone needs no NVIDIA package

        nvrtc.require(argument)
        also_compile = partial(nvrtc.cubin, architecture=argument)
        version += f", NVRTC {nvrtc.version()}"
    tables = ops.bind(engine := EmulatorEngine(also_compile))
    own = [name for name, library in tables.libraries.items() if library == ops.OWN]
    return Place(
        kernels=engine.published({name: tables.kernels[name] for name in own}),
        gradients=engine.published({name: tables.gradients[name] for name in own if name in tables.gradients}),
        libraries=dict.fromkeys(own, ops.OWN),
        front_end=True,
        version=version,
    )
