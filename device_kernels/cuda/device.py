"""The little that differs between a GPU and the emulator, and the terms in which kernels are written for both."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from opconform.device_kernels.cuda.lowering import Code
from opconform.device_kernels.engine import Buffer
from opconform.device_kernels.layout import Loop
from opconform.harness.dtypes import Array, DType, Shape

# Called with the grid, the block and the arguments, as a `cupy.RawKernel` is.
Kernel: TypeAlias = Callable[[tuple[int, ...], tuple[int, ...], tuple[Any, ...]], None]

THREADS = 256
WARP = 32
MAX_PLANS = 4096  # per template
_USUAL_RANK = 6
_WAVES = 32  # a grid is at most this many times what the device runs at once


class Source(NamedTuple):
    """A translation unit, and the one kernel in it."""

    name: str
    text: str
    repeatable: bool = True


class Device(Hashable, Protocol):
    arrays: Any  # NumPy or CuPy
    resident_blocks: int  # how many blocks of THREADS threads run at once
    address: Callable[[Buffer], int]  # of the first element

    def load(self, source: Source) -> Kernel: ...

    def empty(self, shape: Shape, dtype: DType) -> Buffer: ...

    def upload(self, values: Array) -> Buffer: ...

    def view(self, x: Buffer, shape: Shape, strides: tuple[int, ...]) -> Buffer: ...


class Frame(NamedTuple):
    """The constants that prelude.cuh asks for."""

    operands: int
    rank: int
    width: int
    steps: tuple[int, ...] = ()
    flat: bool = False

    @classmethod
    def of(cls, itemsize: int, *nests: Sequence[Loop], rank: int = 0) -> "Frame":
        """Nests are padded to a common rank, so that a kernel serves nearly every layout."""
        return cls(len(nests[0][0].strides), max(_USUAL_RANK, rank, *map(len, nests)), 16 // itemsize)

    def nest(self, loops: Sequence[Loop], width: int, origin: Sequence[int] = ()) -> list[int]:
        """The words of a `Nest` whose items are chunks of `width` elements. The first word is their count."""
        inner_items = ceil_div(loops[-1].size, width)
        words = [inner_items * prod(loop.size for loop in loops[:-1]), inner_items, len(loops)]
        words += origin or [0] * self.operands
        words += (word for loop in reversed(loops) for word in (loop.size, *loop.strides))
        return words + [0] * ((self.rank - len(loops)) * (1 + self.operands))

    def source(
        self, name: str, parameters: Sequence[str], code: Code, *, template: str = "", definitions: Sequence[str] = ()
    ) -> Source:
        """The first parameter is the plan, which stays in constant memory."""
        name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") + "_kernel"
        lines = [
            f"constexpr int THREADS = {THREADS}, OPERANDS = {self.operands}, RANK = {self.rank}, V = {self.width};",
            f"constexpr bool REGULAR = {bool(self.steps):d}, FLAT = {self.flat:d};",
            f"#define STEPS {{{', '.join(map(str, self.steps))}}}",
            _template("prelude"),
            *definitions,
            _template(template) if template else "",
            *(definition % table for definition, table in code.tables.items()),
            f'extern "C" __global__ void __launch_bounds__(THREADS) {name}(',
            f"    const __grid_constant__ {', '.join(parameters)}) {{",
            *code.lines,
            "}\n",
        ]
        return Source(name, "\n".join(lines))


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def structure(words: Sequence[int]) -> Any:
    """A structure of 64-bit integers. CuPy passes a NumPy scalar of any size by value."""
    return np.void(np.array(words, np.int64).tobytes())


def limit_blocks(device: Device, blocks: int) -> int:
    return min(blocks, _WAVES * device.resident_blocks)


def geometry(device: Device, items: int) -> tuple[tuple[int], tuple[int]]:
    """The grid and the block of a grid-stride loop."""
    threads = min(THREADS, ceil_div(items, WARP) * WARP)
    return (limit_blocks(device, ceil_div(items, threads)),), (threads,)


@cache
def _template(name: str) -> str:
    return (Path(__file__).parent / "templates" / f"{name}.cuh").read_text()
