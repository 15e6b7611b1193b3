"""What Python calls: builtins that read their arrays, allocate the results and run a kernel."""

from opconform.device_kernels.cpu import buffers
from opconform.device_kernels.cpu.native.capi import (
    ARRAY,
    BOOL,
    FLOAT,
    INT,
    INT_MASK,
    TUPLE,
    TUPLE_ITEMS,
    WRITEABLE,
    call_object,
    decref,
    error_occurred,
    float_bits,
    get_item,
    incref,
    int_bits,
    is_subtype,
    new_array,
    new_bytes,
    new_int,
    new_tuple,
    out_of_memory,
    python_object,
    release,
    reserve,
    set_base,
    set_tuple_item,
    tuple_item,
    tuple_size,
)
from opconform.device_kernels.cpu.native.language import Word, stack
from opconform.device_kernels.cpu.native.pool import parallel_for
from opconform.device_kernels.cpu.native.refusals import BAD_LAUNCH, BAD_SHAPES, TOO_MANY
from opconform.device_kernels.cpu.native.tiles import (
    MOST_AXES,
    MOST_OPERANDS,
    Walk,
    run_walk,
    steps_along,
    stream_at,
    swap_axes,
)
from opconform.device_kernels.formulas.trace import INDEX
from opconform.harness.dtypes import BY_NAME, bfloat16

# An argument's code is its dtype's type number, or one of these.
BFLOAT16_CODE, BOOL_CODE, INT_CODE, FLOAT_CODE, INDEX_CODE, UNKNOWN_CODE = range(24, 30)

_BFLOAT16_NUMBER = bfloat16.num
_BIG_ENDIAN = ord(">")
_SHORTEST_PLACED = 1 << 15
_SMALLEST, _LARGEST, _PAGE = buffers.SMALLEST, buffers.LARGEST, buffers.PAGE
_BYTE = python_object("uint8", BY_NAME["uint8"])
_BLOCKS, _RECENT = python_object("blocks", buffers.blocks), python_object("recent", buffers.recent)
_INDEX, _BLOCK = python_object("INDEX", INDEX), python_object("block", buffers.block)


def is_a(value: Word, kind: Word) -> Word:
    return value.type == kind or is_subtype(value.type, kind)


def nested_words(value: Word) -> Word:
    words = 0
    if value.type != INT and value.type != ARRAY and is_a(value, TUPLE):
        for i in range(tuple_size(value)):
            words += 1 + nested_words(tuple_item(value, i))
    return words


def pack(value: Word, slot: Word, free: Word) -> Word:
    """Write a launch argument's word to `slot`, using the words from `free` for a tuple. Gives the new `free`, or 0."""
    if value.type == INT:
        slot[0] = int_bits(value)
    elif is_a(value, ARRAY):
        slot[0] = value.data
    elif is_a(value, FLOAT):
        slot[0] = float_bits(value)
    elif is_a(value, TUPLE):
        slot[0] = free
        free += 8 * tuple_size(value)
        for i in range(tuple_size(value)):
            free = free and pack(tuple_item(value, i), slot[0] + 8 * i, free)
    else:
        slot[0] = int_bits(value)
        if error_occurred():
            return 0
    return free


def run_launch(words: Word, arguments: Word, count: Word) -> Word:
    free = words + 8 * count
    for i in range(count):
        free = free and pack(arguments[i], words + 8 * i, free)
    if not free:
        return 0
    grain = max(words[2], 1)
    words[2] = 0  # the word before the arguments takes the kernel's report
    parallel_for(words[0], words + 24, words[1], grain)
    return new_int(words[2])


def call_launch(_: Word, arguments: Word, count: Word) -> Word:
    if count < 3:
        return call_object(BAD_LAUNCH, arguments, count, 0)
    needed = count
    for i in range(count):
        needed += nested_words(arguments[i])
    words = reserve(8 * needed)
    if not words:
        return out_of_memory()
    report = run_launch(words, arguments, count)
    release(words)
    return report


def code_of(value: Word) -> Word:
    if is_a(value, ARRAY):
        number = value.descr.codes >> 32
        if value.descr.codes >> 16 & 0xFF == _BIG_ENDIAN:
            return UNKNOWN_CODE
        return number if number < BFLOAT16_CODE else BFLOAT16_CODE if number == _BFLOAT16_NUMBER else UNKNOWN_CODE
    if is_a(value, FLOAT):
        return FLOAT_CODE
    if value.type == BOOL:
        return BOOL_CODE
    return INT_CODE if is_a(value, INT) else INDEX_CODE if value == _INDEX else UNKNOWN_CODE


def broadcast(walk: Word, arguments: Word, codes: Word, count: Word) -> Word:
    """Fill in the sizes and the arguments' strides. False if shapes clash, or a given result is too small."""
    rank = 0
    for k in range(count):
        if codes[k] <= BFLOAT16_CODE:
            rank = max(rank, arguments[k].ndim & INT_MASK)
    walk.rank = rank
    for axis in range(rank):
        size, steps = 1, steps_along(walk, axis)
        for k in range(count):
            own = (arguments[k].ndim & INT_MASK) - 1 - axis if codes[k] <= BFLOAT16_CODE else -1
            steps[k] = 0
            if own >= 0 and arguments[k].dimensions[own] != 1:
                if size != 1 and size != arguments[k].dimensions[own]:
                    return False
                size, steps[k] = arguments[k].dimensions[own], arguments[k].byte_strides[own]
            elif k >= walk.kernel.inputs and size != 1:
                return False
        walk.sizes[axis] = size
    return True


def dense_steps(walk: Word, k: Word, step: Word) -> None:
    for axis in range(walk.rank):
        steps_along(walk, axis)[k] = step
        step *= max(walk.sizes[axis], 1)


def follows(walk: Word, k: Word) -> Word:
    """Whether a stream moves along every axis, so that it has a memory order to follow."""
    still = 0
    for axis in range(walk.rank):
        still += walk.sizes[axis] > 1 and not steps_along(walk, axis)[k]
    return not still


def sort_axes(walk: Word, first: Word, last: Word, order: Word) -> None:
    """Put the axes in the memory order of the first stream in [first, last) that has one."""
    while first < last and not follows(walk, first):
        first += 1
    for axis in range(1, walk.rank if first < last else 0):
        here = axis
        while here and steps_along(walk, here)[first] and is_inside(walk, first, here):
            swap_axes(walk, here, here - 1)
            order[here], order[here - 1] = order[here - 1], order[here]
            here -= 1


def is_inside(walk: Word, k: Word, axis: Word) -> Word:
    inner = abs(steps_along(walk, axis - 1)[k])
    return not inner or abs(steps_along(walk, axis)[k]) < inner


def allocate(walk: Word, k: Word, order: Word, elements: Word) -> Word:
    stream, shape, strides = stream_at(walk.kernel, k), stack(MOST_AXES), stack(MOST_AXES)
    beside = walk.bases[0] if walk.kernel.inputs and stream_at(walk.kernel, 0).itemsize == stream.itemsize else 0
    dense_steps(walk, k, stream.itemsize)
    for axis in range(walk.rank):
        shape[order[axis]], strides[order[axis]] = walk.sizes[axis], steps_along(walk, axis)[k]
    return new_result(stream.dtype, walk.rank, shape, strides, elements * stream.itemsize, beside)


def new_result(dtype: Word, rank: Word, shape: Word, strides: Word, size: Word, beside: Word) -> Word:
    """As `buffers.empty`. `strides` may be 0, for C order.

    A long result starts half a page from the address `beside`. Then one step aligns both for vectors, and the
    processor never mistakes a load for a recent store.
    """
    if size < _SHORTEST_PLACED:
        incref(dtype)
        return new_array(ARRAY, dtype, rank, shape, strides, 0, 0, 0)
    block = new_block(size)
    if not block:
        return 0
    incref(dtype)
    start = block.data + ((beside & -16) + _PAGE // 2 - block.data & _PAGE - 1)
    array = new_array(ARRAY, dtype, rank, shape, strides, start, WRITEABLE, 0)
    if array:
        set_base(array, block)
    else:
        decref(block)
    return array


def free_block(blocks: Word, size: Word) -> Word:
    for i in range(blocks.length):
        kept = blocks.list_items[i]
        if kept.references & INT_MASK == 1 and kept.dimensions[0] - _PAGE >= size and kept.dimensions[0] <= 2 * size:
            incref(kept)
            return kept
    return 0


def keep_recent(block: Word) -> None:
    recent: Word = _RECENT
    oldest = recent.list_items[recent.length - 1]
    for i in range(1, recent.length):
        recent.list_items[recent.length - i] = recent.list_items[recent.length - i - 1]
    incref(block)
    recent.list_items[0] = block
    decref(oldest)


def new_block(size: Word) -> Word:
    argument, block = stack(1), free_block(_RECENT if size < _SMALLEST else _BLOCKS, size)
    if block:
        return block
    if size < _SMALLEST or size > _LARGEST:
        argument[0] = size + _PAGE
        incref(_BYTE)
        block = new_array(ARRAY, _BYTE, 1, argument, 0, 0, 0, 0)
        if block and size < _SMALLEST:
            keep_recent(block)
        return block
    argument[0] = new_int(size)
    block = argument[0] and call_object(_BLOCK, argument, 1, 0)
    decref(argument[0])
    return block


def run_map(walk: Word, arguments: Word, codes: Word, count: Word) -> Word:
    kernel, order, scalars = walk.kernel, stack(MOST_AXES), stack(MOST_OPERANDS)
    elements = 1
    for axis in range(walk.rank):
        order[axis] = walk.rank - 1 - axis
        elements *= walk.sizes[axis]
    for k in range(count):
        if codes[k] <= BFLOAT16_CODE:
            walk.bases[k] = arguments[k].data
        elif codes[k] == INDEX_CODE:
            walk.bases[k] = 0
            dense_steps(walk, k, 1)
        else:
            scalars[k] = float_bits(arguments[k]) if codes[k] == FLOAT_CODE else int_bits(arguments[k])
            walk.bases[k] = scalars + 8 * k
    walk.in_place = count > kernel.inputs
    if walk.rank > 1 and (walk.in_place or kernel.keeps_order):
        sort_axes(walk, kernel.inputs if walk.in_place else 0, count, order)
    single = kernel.streams == kernel.inputs + 1
    results = 0 if single else new_tuple(kernel.streams - kernel.inputs)
    for k in range(kernel.inputs, kernel.streams if single or results else 0):
        array = arguments[k] if walk.in_place else allocate(walk, k, order, elements)
        if not array:
            decref(results)
            return 0
        if walk.in_place:
            incref(array)
        walk.bases[k] = array.data
        if single:
            results = array
        else:
            set_tuple_item(results, k - kernel.inputs, array)
    if results and elements:
        run_walk(walk, elements)
    return results


def find_kernel(owner: Word, key: Word, count: Word) -> Word:
    """`owner` is a mapping from keys to arrays that each hold a `Kernel` for good, and an array for the last match."""
    last = owner[TUPLE_ITEMS + 1].data
    if last[0] and last[1] == key[0] and last[2] == key[1] and last[3] == key[2]:
        return last[0]
    name = new_bytes(key, count)
    compiled = name and get_item(owner[TUPLE_ITEMS], name)
    decref(name)
    if not compiled:
        return 0
    last[0], last[1], last[2], last[3] = compiled.data, key[0], key[1], key[2]
    decref(compiled)
    return last[0]


def call_map(owner: Word, arguments: Word, count: Word) -> Word:
    """The key is the arguments' codes, a byte each. Arguments past the kernel's inputs are its results."""
    if count > MOST_OPERANDS:
        return call_object(TOO_MANY, arguments, count, 0)
    walk, codes, key = stack(Walk), stack(MOST_OPERANDS), stack(MOST_OPERANDS // 8)
    key[0], key[1], key[2] = -1, -1, -1
    for k in range(count):
        codes[k] = code_of(arguments[k])
        key[k >> 3] += codes[k] - 0xFF << 8 * (k & 7)
    walk.kernel, walk.sizes, walk.bases = find_kernel(owner, key, count), stack(MOST_AXES), stack(MOST_OPERANDS)
    walk.steps = stack(MOST_AXES * MOST_OPERANDS)
    if not walk.kernel:
        return 0
    if not broadcast(walk, arguments, codes, count):
        return call_object(BAD_SHAPES, arguments, count, 0)
    return run_map(walk, arguments, codes, count)
