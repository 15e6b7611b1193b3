"""The place `cuda:N`. This is all the code that only a GPU can run."""

import os
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import cupy

from opconform.device_kernels import ops
from opconform.device_kernels.cuda import nvrtc
from opconform.device_kernels.cuda.device import THREADS, Kernel, Source
from opconform.device_kernels.cuda.engine import CudaEngine
from opconform.device_kernels.engine import Buffer
from opconform.harness.dtypes import Array, Shape
from opconform.harness.errors import Unavailable
from opconform.harness.memory import split_view
from opconform.harness.place import Place

_POOLED = 0.75  # of the GPU's memory; the rest is for the workers' contexts and libraries


class GpuEngine(CudaEngine):
    address = attrgetter("data.ptr")

    def __init__(self, device: Any, properties: Mapping[str, Any]) -> None:
        self.arrays, self.selected, self.allocate = cupy, device, cupy.ndarray
        self.architecture = f"sm_{properties['major']}{properties['minor']}"
        self.resident_blocks = properties["multiProcessorCount"] * properties["maxThreadsPerMultiProcessor"] // THREADS

    def compile(self, source: Source) -> Kernel:
        module = cupy.RawModule(path=str(nvrtc.cubin(source.text, self.architecture)))
        kernel: Kernel = module.get_function(source.name).kernel
        return kernel

    def view(self, x: Buffer, shape: Shape, strides: tuple[int, ...]) -> Buffer:
        return cupy.ndarray(shape, x.dtype, x.data, strides)

    def to_device(self, array: Array) -> Buffer:
        buffer, offset, shape, strides = split_view(array)
        with self.selected:
            first = cupy.asarray(buffer).data + offset * array.itemsize
        return cupy.ndarray(shape, array.dtype, first, tuple(stride * array.itemsize for stride in strides))

    def to_host(self, x: Buffer) -> Any:
        with self.selected:
            return cupy.asnumpy(x)


def place(argument: str) -> Place:
    if not (argument.isdecimal() or argument == ""):
        raise Unavailable(f"expected a device number after the colon, as in cuda:0, and got {argument!r}")
    number = int(argument or 0)
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        advice = "it needs an NVIDIA GPU with a driver for CUDA 13, and cuda-emulator needs neither"
        raise Unavailable(f"no GPU was found ({error}); {advice}") from error
    if number >= count:
        raise Unavailable(f"there is no GPU number {number}; this machine has {count}")
    device, properties = cupy.cuda.Device(number), cupy.cuda.runtime.getDeviceProperties(number)

    with device:
        _share_memory(properties["totalGlobalMem"])
    engine = GpuEngine(device, properties)
    nvrtc.require(engine.architecture)
    tables = ops.bind(engine, blas="cublas", numpy="cupy")
    return Place(
        kernels=engine.published(tables.kernels),
        gradients=engine.published(tables.gradients),
        libraries=tables.libraries,
        traits=("nondeterministic:scatter", "nondeterministic:scatter_add"),  # where many updates collide
        to_device=engine.to_device,
        to_host=engine.to_host,
        synchronize=device.synchronize,
        healthy=lambda: _is_healthy(device),
        front_end=True,
        forkable=False,
        version=f"CuPy {cupy.__version__}, NVRTC {nvrtc.version()}",
        hardware=properties["name"].decode(),
    )


def _share_memory(total: int) -> None:
    """At its limit CuPy's pool gives back the blocks that it has cached, so no worker starves the others."""
    pool, workers = cupy.get_default_memory_pool(), int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    if workers > 1 and not pool.get_limit():
        pool.set_limit(size=int(total * _POOLED / workers))


def _is_healthy(device: Any) -> bool:
    """After an illegal access every CUDA call fails, until the process ends."""
    try:
        device.synchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        return False
    return True
