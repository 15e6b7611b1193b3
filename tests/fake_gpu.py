"""The code of `cuda:N` over a stand-in for CuPy. As a place, it also runs the library ops, with NumPy's libraries.

Its arrays offer only what CuPy's do, and its launches take only what CuPy's `Function` takes. Each cubin is NVRTC's
own; the emulator then runs the source that it came from.
"""

import importlib.util
import inspect
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import cupy as real
import numpy as np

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


class Pointer(NamedTuple):
    memory: np.ndarray
    offset: int

    def __add__(self, offset):
        return Pointer(self.memory, self.offset + offset)


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, host):
        self._host = np.asarray(host)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    @property
    def data(self):
        owner = self._host if self._host.base is None else self._host.base
        return Pointer(owner.ravel("K").view(np.uint8), self._host.ctypes.data - owner.ctypes.data)

    def __getattr__(self, name):
        getattr(real.ndarray, name)
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._host, name)
        return value if name == "item" else on_host(value) if callable(value) else wrap(value)

    def __getitem__(self, index):
        return DeviceArray(self._host[unwrap(index)])

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self._host)


def wrap(value):
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def unwrap(value):
    if isinstance(value, tuple):
        return tuple(map(unwrap, value))
    assert not isinstance(value, np.ndarray), "a host array where CuPy needs its own"
    return value._host if isinstance(value, DeviceArray) else value


def on_host(function):
    return lambda *args, **kwargs: wrap(function(*unwrap(args), **{k: unwrap(v) for k, v in kwargs.items()}))


class FakeCupy:
    __version__ = "fake"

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
                return on_host(getattr(np, name))(*args, **kwargs)

        return call

    def ndarray(self, shape, dtype, memptr=None, strides=None):
        if memptr is None or 0 in shape:
            return DeviceArray(np.empty(shape, dtype))
        return DeviceArray(np.ndarray(shape, dtype, memptr.memory, memptr.offset, strides))

    def asarray(self, array):
        return DeviceArray(np.array(array))

    def asnumpy(self, array):
        self.check()
        return array._host.copy()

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
            assert (kind == "p") == (value is None or isinstance(value, DeviceArray))
            if kind != "p":  # CuPy passes a value's own bytes, whatever the kernel expects
                value = np.asarray(value)
                assert (value.size, value.nbytes) == (1, size)
                value = value if kind == "V" else value.view(f"{kind}{size}")
            values.append(value._host if isinstance(value, DeviceArray) else value)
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
    gpu.cupy = gpu.GpuEngine.arrays = fake = FakeCupy(count)
    gpu.nvrtc = SimpleNamespace(cubin=fake.cubin, version=nvrtc.version)
    return gpu


def place(argument):
    return load_gpu().place(argument)
