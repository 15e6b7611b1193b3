"""Compiles CUDA source with g++, against the emulator's headers and runtime."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from opconform.device_kernels.cuda.cache import CompileError, cached
from opconform.harness.errors import Unavailable

HERE = Path(__file__).parent
INCLUDE = HERE / "include"

_COMMON = ("-std=c++17", "-fPIC", "-fcf-protection=none", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing")
# Hoisting a load out of a loop could move it ahead of the test that guards it, and so invent a race.
_CODE = ("-O1", "-fno-tree-loop-im", "-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fno-gnu-unique")
_HOOKS = ("-fsanitize=thread,alignment,bounds,integer-divide-by-zero", "--param=tsan-instrument-func-entry-exit=0")

_LAUNCH = re.compile(r"(\b[\w:]+(?:\s*<[^;{}<>]*(?:<[^;{}<>]*>[^;{}<>]*)*>)?)(\s*)<<<([^;]*?)>>>")
_DYNAMIC_SHARED = re.compile(r"\bextern\s+__shared__\s+(?:__align__\s*\([^;]*?\)\s+)?([^;\[]+?)\b(\w+)\s*\[\s*\]\s*;")


def translate(source: str) -> str:
    """Rewrite the two constructs that no macro can turn into C++, and keep the line numbers."""
    source = _LAUNCH.sub(r"EMULATOR_KERNEL(\1)\2(\3)", source)
    return _DYNAMIC_SHARED.sub(r"auto* const \2 = (\1*)emulator::dynamic_shared;", source)


def compile_options() -> list[str]:
    """For a file that has been through `translate`. Add `-include cuda_runtime.h` for all that nvcc predefines."""
    return [*_COMMON, *_CODE, *_HOOKS, f"-I{INCLUDE}", *(f"-isystem{folder}" for folder in _nvidia_headers())]


def link_options() -> list[str]:
    """Without the default libraries, g++ leaves out those of the sanitizers."""
    linker = "-Wl,-z,nodelete,-z,now,-z,defs,--wrap=memcpy,--wrap=memset"
    return ["-shared", "-nodefaultlibs", linker, str(runtime()), "-lm", "-lc", "-lgcc"]


def build(source: str, options: Sequence[str] = (), *, bare: bool = False) -> Path:
    """A shared library of this source. A `bare` one includes emulator.h alone, and links no C++ library."""
    compiling = [*compile_options(), *options, "-pipe", "-xc++", "-"]
    arguments = [*compiling, "-xnone", *(() if bare else ("-lstdc++", "-lgcc_s")), *link_options()]
    content = source if bare else _run([*compiling, "-E"], source)  # so that an edited header is noticed
    return cached("cuda-emulator", ".so", [content, *arguments], lambda: _compile(arguments, source))


@cache
def runtime() -> Path:
    """The runtime library. Its name depends on the headers too, and so does that of every library linked to it."""
    sources = sorted(HERE.glob("*.cc"))
    texts = [path.read_text() for path in [*sources, *sorted(HERE.rglob("*.h"))]]
    arguments = [*_COMMON, "-O2", "-shared", f"-I{HERE}", "-xc++", "-"]
    unit = "".join(f'#include "{path.name}"\n' for path in sources)
    return cached("cuda-emulator", ".so", [compiler_version(), *texts], lambda: _compile(arguments, unit))


@cache
def compiler_version() -> str:
    if shutil.which("g++") is None:
        raise Unavailable("the CUDA emulator needs g++ 11 or later; install it with your system's package manager")
    return subprocess.run(["g++", "--version"], capture_output=True, text=True, check=True).stdout.splitlines()[0]


@cache
def _nvidia_headers() -> list[Path]:
    """Where the `cuda` extra puts cuda_fp16.h and cuda_bf16.h, which only a user's kernels include."""
    package = find_spec("nvidia")
    return [Path(folder, "cu13", "include") for folder in (package and package.submodule_search_locations) or ()]


def _compile(arguments: Sequence[str], source: str) -> bytes:
    with TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        _run([*arguments, "-o", str(library)], source)
        return library.read_bytes()


def _run(arguments: Sequence[str], source: str) -> str:
    done = subprocess.run(["g++", *arguments], input=source, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise CompileError(f"g++ could not compile the source:\n{done.stderr}")
    return done.stdout
