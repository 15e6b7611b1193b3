"""LLVM IR to machine code in this process, through a cache on disk."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from threading import Lock
from typing import Any

import llvmlite.binding as llvm

from opconform.harness.storage import cache_dir, write_atomically

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_chosen = os.environ.get("OPCONFORM_CPU_FEATURES")
CPU = llvm.get_host_cpu_name() if _chosen is None else ""
FEATURES: str = llvm.get_host_cpu_features().flatten() if _chosen is None else _chosen
LLVM_VERSION: int = llvm.llvm_version_info[0]
_TARGET = f"{llvm.get_process_triple()} {CPU} {FEATURES} {llvm.llvm_version_info}"
_DIGEST_SIZE = sha256().digest_size

_libraries: dict[str, Any] = {}  # code is unloaded when its library is collected

# Every call into LLVM holds this lock, so a child never inherits a half-made change.
_lock = Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def has(feature: str) -> bool:
    return f"+{feature}" in FEATURES.split(",")


VECTOR_BYTES = 64 if has("avx512bw") else 32 if has("avx2") else 16


@cache
def _machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=CPU, features=FEATURES, opt=1, reloc="pic", codemodel="small")


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=True)


def _compile(source: str, optimize: bool) -> bytes:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
    module.verify()
    if optimize or " alloca " in source:
        builder = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(speed_level=2))
        passes = builder.getModulePassManager() if optimize else llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, builder)
    return bytes(_machine().emit_object(module))


def _object_code(key: str, source: str, optimize: bool) -> bytes:
    """A file that is missing or damaged is made again, and a cache that cannot be written is done without."""
    with suppress(OSError):
        stored = (cache_dir("cpu") / key).read_bytes()
        if sha256(stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            return stored[_DIGEST_SIZE:]
    code = _compile(source, optimize)
    with suppress(OSError):
        write_atomically(cache_dir("cpu") / key, sha256(code).digest() + code)
    return code


def load(
    source: str, exports: Sequence[str], imports: Mapping[str, int] | None = None, *, optimize: bool = False
) -> list[int]:
    """The addresses of a module's `exports`. Code that is already in vector form gains nothing from `optimize`."""
    key = sha256(f"{_TARGET} {optimize} {source}".encode()).hexdigest()
    with _lock:
        if key not in _libraries:
            builder = llvm.JITLibraryBuilder().add_object_img(_object_code(key, source, optimize))
            for name in exports:
                builder.export_symbol(name)
            for name, address in (imports or {}).items():
                builder.import_symbol(name, address)
            _libraries[key] = builder.add_current_process().link(_linker(), key)
        return [_libraries[key][name] for name in exports]
