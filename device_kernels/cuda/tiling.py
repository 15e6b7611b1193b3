"""How rows are shared among threads and blocks, and how a monoid's state is held. rows.cuh is the other half."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opconform.device_kernels.cuda.device import THREADS, WARP, Device, Frame, Kernel, ceil_div, limit_blocks, structure
from opconform.device_kernels.cuda.lowering import Code, leaf
from opconform.device_kernels.cuda.operands import Slot, widest
from opconform.device_kernels.formulas.trace import Complex, Value, cast, const
from opconform.device_kernels.layout import RowPlan, volume
from opconform.device_kernels.rows import parts
from opconform.harness.dtypes import DType, Scalar, bool_, real_dtype

PARAMETERS = ("RowPlan plan", "u32* partials", "i64 stage")
EACH_ROW = "each_row(plan, partials, stage, [&](const Row& row)", ");"

_SHORTEST_REGULAR = 128  # a shorter row gains too little from a kernel of its own
_CHUNKS_PER_LANE = 4  # a row gets more than a warp only if each lane keeps this many
_SPLIT_CHUNKS_PER_LANE = 8  # and more than a block, at the price of more launches, only if each keeps this many
_SPLIT_WAVES = 2  # more blocks than run at once, so that the last ones to finish are short
_UINT32, _UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)


class State(NamedTuple):
    """Values of these dtypes as 32-bit words, which is what a shuffle moves. The compiler sees through the packing."""

    dtypes: tuple[DType, ...]

    @property
    def words(self) -> int:
        return sum(ceil_div(dtype.itemsize, 4) for dtype in self.dtypes)

    @property
    def type(self) -> str:
        return f"State<{self.words}>"

    def pack(self, code: Code, values: Sequence[Value | Complex | Scalar]) -> str:
        words = []
        for value, dtype in zip(values, self.dtypes, strict=True):
            for part in parts([cast(value, dtype)]) if isinstance(value, Value | Complex) else _constant(value, dtype):
                bits = part if part.dtype == bool_ else part.view(np.dtype(f"u{part.dtype.itemsize}"))
                words += [bits, bits >> 32] if bits.dtype == _UINT64 else [bits]
        return f"{self.type}{{{{{', '.join(code.emit(word.astype(_UINT32)) for word in words)}}}}}"

    def unpack(self, name: str) -> list[Any]:
        words = (leaf(f"{name}.word[{i}]", _UINT32) for i in range(self.words))

        def part(dtype: DType) -> Value:
            if dtype.itemsize == 8:
                return (next(words).astype(_UINT64) | next(words).astype(_UINT64) << 32).view(dtype)
            return next(words).view(dtype) if dtype.itemsize == 4 else next(words).astype(dtype)

        return [Complex(*map(part, [real_dtype(d)] * 2)) if d.kind == "c" else part(d) for d in self.dtypes]

    def define_combine(self, code: Code, name: str, combine: Callable[[list[Any], list[Any]], Sequence[Any]]) -> None:
        with code.block(f"auto {name} = []({self.type} earlier, {self.type} later)", ";"):
            code.line(f"return {self.pack(code, combine(self.unpack('earlier'), self.unpack('later')))};")


def _constant(value: Scalar, dtype: DType) -> list[Value]:
    return [const(part, real_dtype(dtype)) for part in ((value.real, value.imag) if dtype.kind == "c" else (value,))]


def frame_for(loops: RowPlan, streamed: Sequence[Slot], *, aligned: bool) -> Frame:
    """`streamed` are the slots that step along a row. `aligned`: each array starts at a multiple of 16 bytes."""
    frame, inner = Frame.of(widest(streamed), loops.kept, loops.reduced), loops.reduced[-1]
    dense = [slot for slot in streamed if inner.strides[slot.number] == slot.dtype.itemsize]
    starts_align = all(
        loop.strides[slot.number] % (frame.width * slot.dtype.itemsize) == 0
        for slot in dense
        for loop in (*loops.kept, *loops.reduced[:-1])
    )
    if not (aligned and starts_align) or inner.size % frame.width or volume(loops.reduced) < _SHORTEST_REGULAR:
        return frame
    known = {slot.number for slot in dense}
    steps = tuple(step if number in known or step in (0, 1) else -1 for number, step in enumerate(inner.strides))
    return frame._replace(steps=steps, flat=len(loops.reduced) == 1)


def launcher(
    device: Device, kernel: Kernel, frame: Frame, loops: RowPlan, states: Sequence[State], *, writes_elements: bool
) -> Callable[..., None]:
    """The launches of a kernel that makes one pass over each row for each of `states`, and then writes its results."""
    kept, reduced, side_by_side = loops.kept, loops.reduced, not loops.along
    row_nest = frame.nest(reduced, frame.width)
    rows, chunks = volume(kept), row_nest[0]
    lanes, groups = _share_block(device, rows, chunks, side_by_side)
    tiles = ceil_div(rows, groups)
    wanted = _SPLIT_WAVES * device.resident_blocks // tiles if 2 * tiles <= device.resident_blocks else 1
    splits = max(min(wanted, chunks // (lanes * _SPLIT_CHUNKS_PER_LANE)), 1)
    span = ceil_div(max(chunks, 1), splits * lanes) * lanes
    splits, words = ceil_div(max(chunks, 1), span), max((state.words for state in states), default=0)
    lane_shift, group_shift = (groups.bit_length() - 1, 0) if side_by_side else (0, lanes.bit_length() - 1)
    tiling = (volume(reduced), lanes, lane_shift, groups, group_shift, tiles, splits, span, words)
    plan = structure([*frame.nest(kept, 1), *row_nest, *tiling])
    grid, block = (limit_blocks(device, tiles), splits), (lanes * groups,)
    if splits == 1:
        return lambda *arguments: kernel(grid, block, (plan, None, 0, *arguments))

    def launch(*arguments: Any) -> None:
        partials = device.empty((len(states), rows, splits, words), _UINT32)
        for stage in range(len(states) + 1):
            whole = stage < len(states) or writes_elements
            kernel(grid if whole else grid[:1], block, (plan, partials, stage, *arguments))

    return launch


def _share_block(device: Device, rows: int, chunks: int, side_by_side: bool) -> tuple[int, int]:
    """Threads for each row, and rows for each block: powers of two that make whole warps."""
    if not side_by_side:
        lanes = min(_power_of_two(min(chunks, max(WARP, chunks // _CHUNKS_PER_LANE))), THREADS)
    elif rows >= device.resident_blocks * THREADS:
        lanes = 1
    else:
        lanes = min(THREADS // min(_power_of_two(rows), WARP), _power_of_two(chunks // _CHUNKS_PER_LANE))
    return lanes, max(min(THREADS // lanes, _power_of_two(rows)), WARP // lanes)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
