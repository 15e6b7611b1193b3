"""Files that several processes share."""

import os
from pathlib import Path
from uuid import uuid4


def cache_dir(name: str) -> Path:
    """A folder of compiled kernels, which is safe to delete at any time."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opconform"
    folder = Path(os.environ.get("OPCONFORM_CACHE") or home) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the whole new one, never a part."""
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
