"""The loop of a map. Kernels read dense vectors or every other item; other layouts pass through buffers, by tiles."""

from opconform.device_kernels.cpu.native.language import Record, Word, stack
from opconform.device_kernels.cpu.native.pool import parallel_for

MOST_OPERANDS = 24
MOST_AXES = 66  # NumPy's 64, and the two of a tile
BUFFER_BYTES = 16384
_PITCH = BUFFER_BYTES + 320  # keeps the buffers out of each other's cache sets
_CACHE_LINE = 64
_LONG_ROW = 512
_MOST_PIECES = 512
_CROSSING = 64  # the width of a tile whose operands run in different directions


class Stream(Record):
    """An operand or a result, as a compiled map sees it."""

    itemsize: Word  # 0 for a Python scalar
    mover: Word
    dtype: Word
    spaced_step: Word  # the stride of every other item, if the kernel can read an operand so; else 0


STREAM_BYTES = 32


class Kernel(Record):
    """A compiled map. `body(words, -skew, count)` takes each stream's address and spacing: 0, 1 or 2 items.

    It does whole vectors from -skew on, each held within [0, count), so it needs count >= lanes and may do an element
    twice.
    """

    body: Word
    lanes: Word
    grain: Word
    tile: Word  # the most elements that the buffers hold
    inputs: Word
    streams: Word
    keeps_order: Word
    stream_table: Word


class Walk(Record):
    """One call of a map. Axis 0 is the innermost; `steps[axis * MOST_OPERANDS + stream]` is a stride."""

    kernel: Word
    rank: Word
    sizes: Word
    steps: Word
    bases: Word
    in_place: Word  # results may be operands too, so no element may be computed twice
    tile_rows: Word
    tile_columns: Word


def steps_along(walk: Word, axis: Word) -> Word:
    return walk.steps + 8 * MOST_OPERANDS * axis


def stream_at(kernel: Word, position: Word) -> Word:
    return kernel.stream_table + STREAM_BYTES * position


def swap_axes(walk: Word, first: Word, second: Word) -> None:
    walk.sizes[first], walk.sizes[second] = walk.sizes[second], walk.sizes[first]
    these, those = steps_along(walk, first), steps_along(walk, second)
    for k in range(walk.kernel.streams):
        these[k], those[k] = those[k], these[k]


def continues(walk: Word, inner: Word, outer: Word) -> Word:
    for k in range(walk.kernel.streams):
        if steps_along(walk, outer)[k] != steps_along(walk, inner)[k] * walk.sizes[inner]:
            return False
    return True


def coalesce(walk: Word) -> None:
    """Drop axes of size 1, join those that every stream steps across evenly, and pad to two axes."""
    rank = 0
    for axis in range(walk.rank):
        if walk.sizes[axis] > 1:
            if rank and continues(walk, rank - 1, axis):
                walk.sizes[rank - 1] *= walk.sizes[axis]
            else:
                if rank != axis:
                    swap_axes(walk, rank, axis)
                rank += 1
    for axis in range(rank, 2):
        walk.sizes[axis] = 1
        for k in range(walk.kernel.streams):
            steps_along(walk, axis)[k] = 0
    walk.rank = max(rank, 2)


def crossing_axis(walk: Word) -> Word:
    """An outer axis along which an operand is dense although it leaps along the innermost, or 0."""
    for k in range(walk.kernel.inputs):
        if abs(walk.steps[k]) >= _CACHE_LINE:
            for axis in range(1, walk.rank):
                if abs(steps_along(walk, axis)[k]) == stream_at(walk.kernel, k).itemsize:
                    return axis
    return 0


def is_direct(walk: Word) -> Word:
    """Whether the kernel can take any part of a row as it lies."""
    awkward = walk.in_place
    for k in range(walk.kernel.streams):
        stream = stream_at(walk.kernel, k)
        is_spaced = k < walk.kernel.inputs and walk.steps[k] == stream.spaced_step
        awkward += walk.steps[k] and not is_spaced and (walk.steps[k] != stream.itemsize or not stream.dtype)
    return not awkward


def choose_tiles(walk: Word) -> None:
    kernel, sizes = walk.kernel, walk.sizes
    if sizes[0] >= _LONG_ROW and is_direct(walk):
        walk.tile_rows, walk.tile_columns = 1, sizes[0]
        if sizes[0] >= 2 * kernel.grain:  # equal pieces, as many as threads divide evenly
            pieces = min(sizes[0] // kernel.grain & -2, _MOST_PIECES)
            walk.tile_columns = (sizes[0] - 1) // pieces + _CACHE_LINE & -_CACHE_LINE
        return
    crossing = crossing_axis(walk)
    tile = kernel.tile if crossing else kernel.tile // 2  # a smaller one stays in the first cache beside the streams
    walk.tile_columns = min(sizes[0], _CROSSING if crossing and sizes[0] > 4 * _CROSSING else tile)
    if crossing:
        swap_axes(walk, 1, crossing)
    for axis in range(2, walk.rank):
        if sizes[0] * sizes[1] < _CROSSING and sizes[axis] > 4 * sizes[1]:
            swap_axes(walk, 1, axis)
    walk.tile_rows = tile // walk.tile_columns if sizes[1] > 1 and (crossing or sizes[0] < _LONG_ROW) else 1


def move(stream: Word, target: Word, source: Word, rows: Word, columns: Word, steps: Word, inward: Word) -> None:
    """Copy a tile between a stream, whose strides start at `steps`, and a dense buffer."""
    words = stack(7)
    buffer, strided = words + (0 if inward else 24), words + (24 if inward else 0)
    buffer[1], buffer[2] = stream.itemsize, stream.itemsize * columns
    strided[1], strided[2] = steps[0], steps[MOST_OPERANDS]
    words[0], words[3], words[6] = target, source, columns
    stream.mover(words, 0, rows)


def skew(kernel: Word, words: Word, count: Word) -> Word:
    """How many elements the first result, or an operand wider than it, starts past a whole vector."""
    if count < 16 * kernel.lanes:
        return 0
    k = 0 if stream_at(kernel, 0).itemsize > stream_at(kernel, kernel.inputs).itemsize else kernel.inputs
    return words[2 * k] // stream_at(kernel, k).itemsize & kernel.lanes - 1


def run_tile(walk: Word, addresses: Word, rows: Word, columns: Word, buffers: Word, held: Word) -> None:
    """`held` has the address and the size of what each buffer holds, so a broadcast operand is copied only once."""
    kernel, count, words = walk.kernel, rows * columns, stack(2 * MOST_OPERANDS)
    for k in range(kernel.streams):
        stream, steps, address = stream_at(kernel, k), walk.steps + 8 * k, addresses[k]
        dense = (columns == 1 or steps[0] == stream.itemsize) and (
            rows == 1 or steps[MOST_OPERANDS] == stream.itemsize * columns
        )
        words[2 * k], words[2 * k + 1] = buffers + _PITCH * k, 1
        if not stream.itemsize:
            words[2 * k] = address
        elif k >= kernel.inputs:
            if dense and count >= kernel.lanes and not (walk.in_place and count & kernel.lanes - 1):
                words[2 * k] = address
        elif dense and count >= kernel.lanes and stream.dtype:
            words[2 * k] = address
        elif rows == 1 and count >= kernel.lanes and steps[0] and steps[0] == stream.spaced_step:
            words[2 * k], words[2 * k + 1] = address, 2
        elif not steps[0] and (rows == 1 or not steps[MOST_OPERANDS]):
            move(stream, words[2 * k], address, 1, kernel.lanes, steps, True)
            words[2 * k + 1], held[2 * k + 1] = 0, 0
        elif held[2 * k + 1] != count * BUFFER_BYTES + columns or held[2 * k] != address:
            move(stream, words[2 * k], address, rows, columns, steps, True)
            held[2 * k], held[2 * k + 1] = address, count * BUFFER_BYTES + columns
    if count < kernel.lanes:
        fill_spare_lanes(kernel, words, count)
    kernel.body(words, 0 if walk.in_place else -skew(kernel, words, count), max(count, kernel.lanes))
    for k in range(kernel.inputs, kernel.streams):
        if words[2 * k] != addresses[k]:
            move(stream_at(kernel, k), addresses[k], words[2 * k], rows, columns, walk.steps + 8 * k, False)


def fill_spare_lanes(kernel: Word, words: Word, count: Word) -> None:
    """Repeat the first element: leftovers could take a slow path, or divide by zero."""
    steps = stack(MOST_OPERANDS + 1)
    steps[0], steps[MOST_OPERANDS] = 0, 0
    for k in range(kernel.inputs):
        stream = stream_at(kernel, k)
        if stream.itemsize and words[2 * k + 1]:
            source = words[2 * k] if stream.dtype else 0
            move(stream, words[2 * k] + count * stream.itemsize, source, 1, kernel.lanes - count, steps, True)


def tiles_along(size: Word, tile: Word) -> Word:
    return 1 if size <= tile else (size - 1) // tile + 1


def run_tiles(walk: Word, begin: Word, end: Word) -> None:
    streams, sizes = walk.kernel.streams, walk.sizes
    addresses, held, position = stack(MOST_OPERANDS), stack(2 * MOST_OPERANDS), stack(MOST_AXES)
    buffers = stack(MOST_OPERANDS * _PITCH // 8)
    for k in range(streams):
        held[2 * k + 1] = 0
    rest = begin
    for axis in range(walk.rank):
        position[axis] = 0
        if rest:
            tiles = tiles_along(sizes[axis], tile_size(walk, axis))
            position[axis], rest = rest % tiles * tile_size(walk, axis), rest // tiles
    for _ in range(begin, end):
        for k in range(streams):
            addresses[k] = walk.bases[k]
            for axis in range(walk.rank):
                addresses[k] += position[axis] * steps_along(walk, axis)[k]
        rows, columns = min(walk.tile_rows, sizes[1] - position[1]), min(walk.tile_columns, sizes[0] - position[0])
        run_tile(walk, addresses, rows, columns, buffers, held)
        axis = 0
        position[0] += walk.tile_columns
        while axis + 1 < walk.rank and position[axis] >= sizes[axis]:
            position[axis] = 0
            axis += 1
            position[axis] += tile_size(walk, axis)


def tile_size(walk: Word, axis: Word) -> Word:
    return walk.tile_columns if axis == 0 else walk.tile_rows if axis == 1 else 1


def run_walk(walk: Word, elements: Word) -> None:
    coalesce(walk)
    choose_tiles(walk)
    tiles = 1
    for axis in range(walk.rank):
        tiles *= tiles_along(walk.sizes[axis], tile_size(walk, axis))
    grain = walk.kernel.grain if is_direct(walk) else walk.kernel.grain // 2 + 1  # the copies take time too
    parallel_for(run_tiles, walk, tiles, tiles if elements < 2 * grain else max(tiles // (elements // grain), 1))
