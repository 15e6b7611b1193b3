"""What a sandbox's child has done so far, in a file that outlives it."""

import io
import os
import pickle
from collections.abc import Iterator
from typing import Any

_HEAD = 1 << 12  # bytes for the announcement, which is overwritten for each case. The entries follow.


class Journal:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def clear(self) -> None:
        os.ftruncate(self.descriptor, _HEAD)
        os.lseek(self.descriptor, _HEAD, os.SEEK_SET)  # for the child too, which shares the offset
        self.announce(0, "")

    def announce(self, step: int, case: str) -> None:
        """Name the case that is about to run. A step may hold many."""
        os.pwrite(self.descriptor, f"{step} {case}\n".encode()[:_HEAD], 0)

    def announced(self) -> tuple[int, str]:
        step, _, case = os.pread(self.descriptor, _HEAD, 0).partition(b"\n")[0].partition(b" ")
        return int(step), case.decode()

    def write(self, entry: Any) -> None:
        os.write(self.descriptor, pickle.dumps(entry))

    def entries(self) -> Iterator[Any]:
        """All but one that was cut short."""
        stream = io.BytesIO(os.pread(self.descriptor, os.fstat(self.descriptor).st_size, _HEAD))
        while True:
            try:
                yield pickle.load(stream)
            except (EOFError, pickle.UnpicklingError):
                return
