"""Compiles CUDA source to a cubin, which needs no GPU and no driver.

CuPy's own compiler is no use here: it appends `-ftz=true` to its caller's options, and so flushes subnormals.
"""

from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from opconform.device_kernels.cuda.cache import CompileError, cached
from opconform.harness.errors import Unavailable

# Formulas ask for a fused multiply-add where they want one. Any other would break their exact error terms.
_OPTIONS = ("--std=c++17", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--fmad=false")


def cubin(source: str, architecture: str = "sm_90") -> Path:
    options = [*_OPTIONS, f"--gpu-architecture={architecture}"]
    return cached("cuda", ".cubin", [version(), source, *options], lambda: _compile(source, options))


def require(architecture: str) -> None:
    try:
        cubin("", architecture)
    except RuntimeError as error:  # also what cuda.bindings raises when it finds no library
        advice = "it needs the [cuda] extra, and sm_75 or later"
        raise Unavailable(f"NVRTC cannot compile for {architecture}; {advice}. {error}") from error


@cache
def version() -> str:
    return "{}.{}".format(*_call(nvrtc.nvrtcVersion))


def _compile(source: str, options: list[str]) -> bytes:
    (program,) = _call(nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            raise CompileError(f"NVRTC could not compile the source:\n{log[:-1].decode(errors='replace')}")
        return _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(get_size: Any, get: Any, program: Any) -> bytes:
    content = bytearray(*_call(get_size, program))
    _call(get, program, content)
    return bytes(content)


def _call(function: Any, *arguments: Any) -> list[Any]:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"{function.__name__} failed with {status.name}")
    return list(results)
