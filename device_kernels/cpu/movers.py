"""Copies of a tile between a strided stream and a map's dense buffer."""

from opconform.device_kernels.cpu.function import Function, lanes_of, template
from opconform.device_kernels.cpu.shuffles import item_dtype, load_spaced, overlapped, transposed
from opconform.device_kernels.formulas.trace import where
from opconform.harness.dtypes import int64

_UNROLL = 4


@template
def mover(f: Function, size: int) -> None:
    """The items are rows. The arguments are the target and the source, each with its two strides, and the width."""
    target, target_step, target_pitch, source, source_step, source_pitch, columns = (f.argument() for _ in range(7))
    dtype = item_dtype(size)
    rows, left = f.end, f.variable(1)

    for lanes in sorted({min(lanes_of(dtype), 32), 16 // size} if size < 16 else (), reverse=True):
        for spacing in (1, 0, 2, -1):
            fits = (target_step == size) & (source_step == spacing * size) & (columns >= lanes)
            with f.when((left.get() != 0) & fits):
                left.set(0)
                with f.range(0, rows) as row, f.range(0, columns, lanes) as column:
                    column = overlapped(column, columns, lanes)
                    values = load_spaced(
                        f, source + row * source_pitch + column * (spacing * size), dtype, lanes, spacing
                    )
                    f.store(target + row * target_pitch + column * size, values, dtype, lanes)

    if size < 16:
        n = min(lanes_of(dtype), 8)
        with f.when((left.get() != 0) & (target_step == size) & (source_pitch == size) & (columns >= n) & (rows >= n)):
            left.set(0)
            with f.range(0, columns, n) as column, f.range(0, rows, n) as row:
                row, column = overlapped(row, rows, n), overlapped(column, columns, n)
                loaded = [f.load(source + row * size + (column + i) * source_step, dtype, n) for i in range(n)]
                for i, values in enumerate(transposed(f, loaded)):
                    f.store(target + (row + i) * target_pitch + column * size, values, dtype)

    with f.when(left.get() != 0):
        across = columns >= rows  # the inner loop takes the longer side
        pairs = (columns, rows), (target_step, target_pitch), (source_step, source_pitch)
        length, write, read = (f.pin(where(across, *pair)) for pair in pairs)
        lines, write_line, read_line = (f.pin(where(across, *pair[::-1])) for pair in pairs)
        with f.range(0, lines) as line:
            to, origin = f.variable(target + line * write_line), f.variable(source + line * read_line)
            for start, stop, count in ((0, length & -_UNROLL, _UNROLL), (length & -_UNROLL, length, 1)):
                with f.range(start, stop, count):
                    for _ in range(count):
                        f.store(to.get(), f.load(origin.get(), dtype), dtype)
                        to.set(to.get() + write)
                        origin.set(origin.get() + read)


@template
def counter(f: Function) -> None:
    """The mover of `INDEX`, whose addresses are its values."""
    target, _, pitch, source, source_step, source_pitch, columns = (f.argument() for _ in range(7))
    lanes = lanes_of(int64)
    offsets, stride = f.pin(f.iota(lanes) * source_step), f.pin(lanes * source_step)
    with f.range(0, f.end) as row:
        values, first = f.variable(source + row * source_pitch + offsets), f.pin(target + row * pitch)
        with f.range(first, first + 8 * columns, 8 * lanes) as address:
            f.store(address, values.get(), int64)  # buffers have slack
            values.set(values.get() + stride)
