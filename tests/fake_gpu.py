"""The code of `cuda:N` over a stand-in for CuPy. As a place, it also runs the library ops, with NumPy's libraries.

The arrays are CuPy's own, over host memory, so views behave as they do on a GPU and anything that needs one raises.
Each cubin is NVRTC's own; the emulator then runs the source that it came from.
"""

import importlib.util
import inspect
from math import prod
from pathlib import Path
from types import SimpleNamespace

import cupy as real
import numpy as np
from cupy._core._scalar import CScalar

from opconform.device_kernels.cuda import nvrtc
from opconform.device_kernels.cuda.emulation.kernel import EmulatedKernel, KernelFault

CUDARuntimeError = real.cuda.runtime.CUDARuntimeError
ILLEGAL_ADDRESS = 700
PROPERTIES = {
    "name": b"Fake GPU",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 2,
    "maxThreadsPerMultiProcessor": 2048,
    "totalGlobalMem": 2**30,
}


class HostMemory(real.cuda.UnownedMemory):
    def __init__(self, size):
        self.bytes = np.full(size, 0xFF, np.uint8)
        super().__init__(self.bytes.ctypes.data, size, self.bytes, device_id=0)


class Array(real.ndarray):
    def __bool__(self):
        return bool(on_host(self))

    def reshape(self, *shape):
        try:
            return super().reshape(*shape)
        except CUDARuntimeError:  # CuPy copies with a kernel of its own
            return on_device(on_host(self)).reshape(*shape)


def ndarray(shape, dtype, memptr=None, strides=None):
    if memptr is None:
        memptr = real.cuda.MemoryPointer(HostMemory(max(prod(shape), 1) * np.dtype(dtype).itemsize), 0)
    return Array(shape, dtype, memptr, strides)


def on_host(value):
    assert not isinstance(value, np.ndarray), "a host array where CuPy needs its own"
    if not isinstance(value, real.ndarray):
        return value
    if not value.size:
        return np.empty(value.shape, value.dtype)
    memory = value.data.mem
    return np.ndarray(value.shape, value.dtype, memory.bytes, value.data.ptr - memory.ptr, value.strides)


def on_device(value):
    if isinstance(value, tuple):
        return tuple(map(on_device, value))
    array = ndarray(value.shape, value.dtype)
    on_host(array)[...] = value
    return array


def asarray(value):
    """CuPy fills an array of rank 0 with the value, and any zero by clearing the bytes."""
    return on_device(np.zeros_like(value) if value.ndim == 0 and value == 0 else value)


class FakeCupy:
    __version__ = "fake"
    ndarray, asarray = staticmethod(ndarray), staticmethod(asarray)

    def __init__(self, count):
        self.current, self.broken, self.limit, self.sources, self.launched_on = 0, False, 0, {}, set()
        runtime = SimpleNamespace(
            getDeviceCount=lambda: count, getDeviceProperties=lambda _: PROPERTIES, CUDARuntimeError=CUDARuntimeError
        )
        self.cuda = SimpleNamespace(runtime=runtime, Device=lambda number: FakeDevice(self, number))

    def __getattr__(self, name):
        def call(*args, **kwargs):
            if inspect.isfunction(function := getattr(real, name)):
                inspect.signature(function).bind(*args, **kwargs)
            with np.errstate(all="ignore"):
                return on_device(getattr(np, name)(*map(on_host, args), **kwargs))

        return call

    def asnumpy(self, array):
        self.check()
        return on_host(array).copy()

    def check(self):
        if self.broken:
            raise CUDARuntimeError(ILLEGAL_ADDRESS)

    def get_default_memory_pool(self):
        return SimpleNamespace(get_limit=lambda: self.limit, set_limit=lambda size: setattr(self, "limit", size))

    def cubin(self, source, architecture):
        path = nvrtc.cubin(source, architecture)
        self.sources[str(path)] = source
        return path

    def RawModule(self, *, path):
        def get_function(name):
            assert f".text.{name}\0".encode() in Path(path).read_bytes()
            kernel = EmulatedKernel(self.sources[path], name, bare=True)
            return SimpleNamespace(kernel=lambda grid, block, args: self.launch(kernel, grid, block, args))

        return SimpleNamespace(get_function=get_function)

    def launch(self, kernel, grid, block, args):
        assert type(grid) is type(block) is tuple
        self.launched_on.add(self.current)
        values = []
        for value, (kind, size) in zip(args, kernel._parameters, strict=True):
            assert (kind == "p") == (value is None or isinstance(value, real.ndarray))
            if kind != "p":  # CuPy passes a value's bytes in the type that it picks, whatever the kernel expects
                (value,) = np.frombuffer(np.array(value, CScalar(value).dtype).tobytes(), f"{kind}{size}")
            values.append(on_host(value))
        try:
            kernel(grid, block, values, repeatable=False)
        except KernelFault:
            self.broken = True


class FakeDevice:
    def __init__(self, cupy, number):
        self.cupy, self.number, self.synchronize, self.previous = cupy, number, cupy.check, []

    def __enter__(self):
        self.previous.append(self.cupy.current)
        self.cupy.current = self.number

    def __exit__(self, *_):
        self.cupy.current = self.previous.pop()


def load_gpu(count=1):
    """A private copy of the module, with its own fake."""
    spec = importlib.util.find_spec("opconform.device_kernels.cuda.gpu")
    gpu = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(gpu)
    gpu.cupy = fake = FakeCupy(count)
    gpu.nvrtc = SimpleNamespace(cubin=fake.cubin, version=nvrtc.version, require=nvrtc.require)
    return gpu


def place(argument):
    return load_gpu().place(argument)
