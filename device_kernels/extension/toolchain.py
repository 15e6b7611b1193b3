"""The compilers for each target, checked before they are used."""

import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from opconform.device_kernels.cuda.emulation import build as emulation
from opconform.harness.errors import Unavailable, UsageError

TARGETS = ("cpu", "cuda", "rocm", "cuda-emulator")

_HERE = Path(__file__).resolve().parent
_DRIVERS = {"/dev/nvidiactl": "cuda", "/dev/dxg": "cuda", "/dev/kfd": "rocm"}
_HOST_OPTIONS = ("-fPIC", "-fvisibility=hidden")  # hidden, so that a rebuilt library shares no variable with the old
# For each kind of compiler: how its `--version` gives the major version, and the oldest that has C++17.
_VERSIONS = {
    "nvcc": (r"Cuda compilation tools, release (\d+)", 11),
    "hipcc": (r"HIP version: (\d+)", 5),
    "Clang": (r"clang version (\d+)", 9),
    "GCC": (r"(?s)\A[^\n]*\) (\d+)\.\d.*Free Software Foundation", 9),
}


class Compiler(NamedTuple):
    command: tuple[str, ...]
    version: str
    compile_options: tuple[str, ...]
    link_options: tuple[str, ...]


def get_include() -> str:
    """The folder that holds opconform/extension.h."""
    return str(_HERE / "include")


def get_lib() -> str:
    """The folder that holds opconform's CMake package. A custom-op library links to nothing of opconform's."""
    return str(_HERE / "lib")


def chosen_target(target: str | None) -> str | None:
    """The target given, or else the one that $OPCONFORM_TARGET names."""
    source, target = ("target", target) if target else ("OPCONFORM_TARGET", os.environ.get("OPCONFORM_TARGET"))
    if target and target.lower() not in TARGETS:
        raise UsageError(f"{source}={target!r} must be one of {', '.join(TARGETS)}")
    return target.lower() if target else None


def runnable_targets() -> list[str]:
    """Those that this machine can run, the best for a .cu file first."""
    return [*(target for device, target in _DRIVERS.items() if os.path.exists(device)), "cuda-emulator", "cpu"]


def compiler_for(target: str) -> Compiler:
    common = ("-std=c++17", "-O2")
    if target == "cuda-emulator":
        version = emulation.compiler_version()
        options = (*emulation.compile_options(), "-fvisibility=hidden", "-include", "cuda_runtime.h", "-xc++")
        return Compiler(("g++",), version, options, ("-lstdc++", "-lgcc_s", *emulation.link_options()))
    if target == "cuda":
        options = (*common, "--expt-relaxed-constexpr", f"-Xcompiler={','.join(_HOST_OPTIONS)}", "-x=cu")
        return Compiler(*_find("CUDACXX", "nvcc", ("nvcc",)), options, ("-shared",))
    if target == "rocm":  # hipcc stands in for nvcc where it finds one, unless it is told the platform
        found = _find("HIPCXX", "hipcc", ("hipcc",), before=("env", "HIP_PLATFORM=amd"))
        return Compiler(*found, (*common, *_HOST_OPTIONS, "-x", "hip"), ("-shared",))
    return Compiler(*_find("CXX", "c++", ("Clang", "GCC")), (*common, *_HOST_OPTIONS), ("-shared", "-Wl,-z,defs"))


def _find(
    variable: str, default: str, kinds: tuple[str, ...], before: tuple[str, ...] = ()
) -> tuple[tuple[str, ...], str]:
    program, *options = shlex.split(os.environ.get(variable, "")) or [default]
    wanted = " or ".join(f"{kind} {_VERSIONS[kind][1]}" for kind in kinds)
    advice = f"install {wanted} or later, or name one in ${variable}"
    if (path := shutil.which(program)) is None:
        raise Unavailable(f"the compiler {program!r} was not found; {advice}")
    command = (*before, os.path.abspath(path), *options)
    version = _version(command)
    for kind in kinds:
        pattern, oldest = _VERSIONS[kind]
        if match := re.search(pattern, version):
            if int(match[1]) < oldest:
                raise Unavailable(f"the compiler {program!r} is {kind} {match[1]}, which is too old; {advice}")
            return command, version
    raise Unavailable(f"the compiler {program!r} is not one that is known ({version.strip()[:80]!r}); {advice}")


@cache
def _version(command: tuple[str, ...]) -> str:
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})
    return done.stdout or done.stderr
