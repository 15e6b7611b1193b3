"""Compiled code, stored under a hash of all that went into it."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path

from opconform.harness.storage import cache_dir, write_atomically


class CompileError(RuntimeError):
    """A compiler refused CUDA source. The message holds its log."""


def cached(folder: str, suffix: str, inputs: Sequence[str], build: Callable[[], bytes]) -> Path:
    path = cache_dir(folder) / (sha256("\0".join(inputs).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        write_atomically(path, build())
    return path
