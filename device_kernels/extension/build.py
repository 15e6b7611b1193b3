"""From sources to a shared library in the cache, under a hash of all that went into it."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeAlias

import ninja

from opconform.device_kernels.cuda.cache import CompileError, cached
from opconform.device_kernels.cuda.emulation.build import translate
from opconform.device_kernels.extension.toolchain import chosen_target, compiler_for, get_include, runnable_targets
from opconform.harness.errors import UsageError
from opconform.harness.storage import cache_dir

Source: TypeAlias = str | os.PathLike[str]

HOST_SUFFIXES, GPU_SUFFIXES = (".cc", ".cpp", ".cxx"), (".cu", ".hip")


class _Unit(NamedTuple):
    source: Path
    target: str
    command: list[str]


def build(
    sources: Source | Sequence[Source],
    *,
    target: str | None = None,
    include_dirs: Sequence[Source] = (),
    cxx_flags: Sequence[str] = (),
    gpu_flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
) -> Path:
    """`target` is what .cu files are built for: by default this machine's GPU, or else the emulator."""
    lists = dict(include_dirs=include_dirs, cxx_flags=cxx_flags, gpu_flags=gpu_flags, link_flags=link_flags)
    for name, words in lists.items():
        if isinstance(words, str | os.PathLike):
            raise TypeError(f"{name}={words!r} must be a list")
    target = chosen_target(target) or runnable_targets()[0]
    includes = [f"-I{os.path.abspath(folder)}" for folder in (get_include(), *include_dirs)]
    units = []
    for source in _checked(sources, target):
        its_target, flags = (target, gpu_flags) if source.suffix.lower() in GPU_SUFFIXES else ("cpu", cxx_flags)
        compiler = compiler_for(its_target)
        units.append(_Unit(source, its_target, [*compiler.command, *compiler.compile_options, *includes, *flags]))
    targets = sorted({unit.target for unit in units})
    linker = compiler_for(targets[-1])
    link = (linker.command, [*link_flags, *linker.link_options])

    def fingerprint() -> list[str]:
        files = [file for unit in units for file in _files_read_by(unit)] + _linked_files(link_flags)
        digests = [sha256(Path(file).read_bytes()).hexdigest() for file in files]
        return [repr((units, link)), *(compiler_for(each).version for each in targets), *digests]

    inputs = fingerprint()

    def make() -> bytes:
        library = _run_ninja(units, *link)
        if fingerprint() != inputs:
            raise CompileError("a source changed while it was being compiled; try again")
        return library

    return cached("extension", ".so", inputs, make)


def _checked(sources: Source | Sequence[Source], target: str) -> list[Path]:
    paths = [Path(os.path.abspath(each)) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    for path in paths:
        if path.suffix.lower() not in HOST_SUFFIXES + GPU_SUFFIXES:
            raise UsageError(f"{path}: a source's name must end in one of {', '.join(HOST_SUFFIXES + GPU_SUFFIXES)}")
        if not path.is_file():
            raise UsageError(f"{path}: no such file")
    wanted = [path for path in dict.fromkeys(paths) if target != "cpu" or path.suffix.lower() in HOST_SUFFIXES]
    if not wanted:
        raise UsageError(f"sources={sources!r} has nothing to build for the target {target}")
    return wanted


def _files_read_by(unit: _Unit) -> list[str]:
    """The source and its headers, but for the system's, from the rule that the compiler writes for make."""
    rule = _run([*unit.command, "-MM", "-MT", "unit", str(unit.source)], f"{unit.source} does not compile")
    words = re.findall(r"(?:\\.|[^\s\\])+", re.sub(r"(?m)^#.*", "", rule))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words if word not in ("unit", "unit:", ":")]


def _linked_files(flags: Sequence[str]) -> list[str]:
    """The objects and static libraries that these flags copy into the library."""

    def values(option: str) -> list[str]:
        return [flag[2:] or following for flag, following in pairwise([*flags, ""]) if flag.startswith(option)]

    names = [name[1:] if name.startswith(":") else f"lib{name}.a" for name in values("-l")]
    archives = [f"{folder}/{name}" for name in names for folder in values("-L")]
    return [file for file in (*flags, *archives) if os.path.isfile(file)]


def _run_ninja(units: Sequence[_Unit], linker: Sequence[str], link_options: Sequence[str]) -> bytes:
    """Each build has a folder of its own, so any number of processes may build at once."""
    with TemporaryDirectory(dir=cache_dir("extension")) as temporary:
        folder = Path(temporary).resolve()
        steps = {}
        for index, unit in enumerate(units):
            emulated = unit.target == "cuda-emulator"
            source = _for_emulator(unit.source, folder / f"{index}.cu") if emulated else [str(unit.source)]
            steps[f"{index}.o"] = [*unit.command, "-c", *source, "-o", f"{folder}/{index}.o"]
        objects = list(steps)
        steps["ops.so"] = [*linker, *(f"{folder}/{each}" for each in objects), *link_options, "-o", f"{folder}/ops.so"]
        with open(folder / "build.ninja", "w", encoding="utf-8") as file:
            writer = ninja.Writer(file, width=1 << 30)
            writer.rule("run", "$words", description="$out")
            for output, words in steps.items():  # in the caller's folder, for the sake of relative paths in flags
                command = ninja.escape(f"cd {shlex.quote(os.getcwd())} && {shlex.join(words)}")
                writer.build(output, "run", [] if output in objects else objects, variables={"words": command})
        _run([os.path.join(ninja.BIN_DIR, "ninja"), "--quiet", "-C", str(folder)], "the build failed")
        return (folder / "ops.so").read_bytes()


def _for_emulator(source: Path, copy: Path) -> list[str]:
    """The arguments that compile a translated copy as if it were the source."""
    name = str(source).replace("\\", "\\\\").replace('"', '\\"')
    text = translate(source.read_text("utf-8-sig", "surrogateescape"))
    copy.write_text(f'#line 1 "{name}"\n{text}', "utf-8", "surrogateescape")
    return ["-iquote", str(source.parent), str(copy)]


def _run(command: Sequence[str], failure: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = (done.stderr or done.stdout).splitlines()
        own = [line for line in lines if not line.startswith(("ninja: ", "FAILED: ", "cd "))]
        raise CompileError("\n".join([f"{failure}:", *(own or lines)]))
    return done.stdout
