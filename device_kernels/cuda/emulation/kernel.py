"""Launches a CUDA kernel on NumPy arrays."""

import ctypes
import struct
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, count, takewhile
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opconform.device_kernels.cuda.emulation.build import build, runtime, translate

Dimensions = int | Sequence[int]

# As emulator.h declares them.
_LAUNCH = struct.Struct("PPPN6INPN?7x")
_REGION = struct.Struct("PN?7x")
_NO_REGION = _REGION.pack(0, 0, False)
_PYTHON_KINDS = {bool: "biu", int: "iuf", float: "f"}


class KernelFault(RuntimeError):
    """A kernel did something whose outcome on a GPU is undefined."""


class EmulatedKernel:
    """A `__global__` function, called as a `cupy.RawKernel` is, but with NumPy arrays.

    `name` may be an instance of a template. `options` are g++'s, such as `-DTILE=16`. A `bare` kernel sees emulator.h
    alone, and compiles several times faster.
    """

    def __init__(self, source: str, name: str, *, options: Sequence[str] = (), bare: bool = False) -> None:
        header = "emulator.h" if bare else "cuda_runtime.h"
        body = translate(source.removeprefix("\ufeff"))
        unit = f'#include "{header}"\n#line 1\n{body}\nEMULATOR_EXPORT({name})\n'
        library = ctypes.CDLL(str(build(unit, options, bare=bare)))
        codes = ctypes.POINTER(ctypes.c_int).in_dll(library, "emulator_parameters")
        self.name = name
        self._c_name = ctypes.create_string_buffer(name.encode())
        self._thread = ctypes.c_void_p.in_dll(library, "emulator_thread").value
        self._parameters = [(chr(code % 256), code // 256) for code in takewhile(bool, (codes[i] for i in count()))]
        self._slots = [_padded(size) for _, size in self._parameters]
        table = _padded(8 * len(self._slots))
        offsets = list(accumulate(self._slots, initial=table))[:-1]
        self._offsets = struct.pack(f"{len(offsets)}N", *offsets).ljust(table, b"\0")

    def __call__(
        self, grid: Dimensions, block: Dimensions, args: Sequence[Any], *, shared_mem: int = 0, repeatable: bool = True
    ) -> None:
        """Run in both orders of threads, which must agree unless the kernel uses atomics or is not `repeatable`."""
        if len(args) != len(self._parameters):
            raise TypeError(f"kernel {self.name} takes {len(self._parameters)} arguments, and got {len(args)}")
        if shared_mem < 0:
            raise ValueError(f"shared_mem={shared_mem} is negative")
        packed = [self._pack(position, value) for position, value in enumerate(args)]
        values = self._offsets + b"".join(data.ljust(slot) for (data, _), slot in zip(packed, self._slots, strict=True))
        arguments = np.frombuffer(values, np.uint8).copy()
        regions = ctypes.create_string_buffer(b"".join(region for _, region in packed))
        launch = _LAUNCH.pack(
            *(ctypes.addressof(self._c_name), self._thread, arguments.ctypes.data, arguments.size),
            *(*_dim3("grid", grid), *_dim3("block", block), shared_mem),
            *(ctypes.addressof(regions), len(args), repeatable),
        )
        if fault := _launcher()(launch):
            raise KernelFault(fault.decode(errors="replace"))

    def _pack(self, position: int, value: Any) -> tuple[bytes, bytes]:
        """An argument's bytes, and the memory that it lets the kernel touch."""
        kind, size = self._parameters[position]
        if kind == "p" and value is None:
            return bytes(size), _NO_REGION
        if kind == "p" and isinstance(value, np.ndarray):
            start, end = byte_bounds(value)
            region = _REGION.pack(start, end - start if value.size else 0, value.flags.writeable)
            return struct.pack("P", value.ctypes.data), region
        if kind in _PYTHON_KINDS.get(type(value), ""):
            return np.array(value, f"{kind}{size}").tobytes(), _NO_REGION
        is_numpy = isinstance(value, np.generic | np.ndarray)
        if is_numpy and value.nbytes == size and (kind == "V" or (kind == value.dtype.kind and not value.ndim)):
            return value.tobytes(), _NO_REGION
        wanted = {"p": "a NumPy array", "V": f"a structure of {size} bytes"}.get(kind) or np.dtype(f"{kind}{size}")
        given = f"{type(value).__name__} of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"argument {position} of kernel {self.name} must be {wanted}, not {given}")


@cache
def _launcher() -> Any:
    launch = ctypes.CDLL(str(runtime())).emulator_launch
    launch.restype = ctypes.c_char_p
    return launch


def _padded(size: int) -> int:
    return -(-size // 16) * 16


def _dim3(name: str, value: Dimensions) -> tuple[int, ...]:
    sizes = tuple(value) if isinstance(value, Sequence) else (value,)
    if not 1 <= len(sizes) <= 3 or not all(isinstance(size, int | np.integer) and 0 <= size < 2**32 for size in sizes):
        raise ValueError(f"{name}={value!r} must be one to three positive integers")
    return (*sizes, 1, 1)[:3]
