"""A planned call with no Python in it: find the plan by the arguments' layouts, allocate, and launch."""

from opconform.device_kernels.cpu.native.capi import (
    ARRAY,
    FLOAT,
    INT,
    INT_MASK,
    LIST,
    TUPLE,
    call_object,
    decref,
    find_item,
    float_bits,
    incref,
    int_value,
    new_bytes,
    new_tuple,
    set_tuple_item,
    tuple_item,
    tuple_size,
)
from opconform.device_kernels.cpu.native.entries import is_a, new_result
from opconform.device_kernels.cpu.native.language import Record, Word, stack
from opconform.device_kernels.cpu.native.pool import parallel_for

MOST_ARRAYS = 512
MOST_PARAMETERS = 256
_KEY_WORDS = 4096
_SLACK = 256  # words, more than any one value adds to a key


class Call(Record):
    key: Word  # where its next word goes
    key_end: Word
    objects: Word  # the arrays of the plan
    operands: Word


class Recording(Record):
    """A plan as words. A part that is a list is its length, and then the address of each item's words."""

    allocations: Word
    launches: Word
    outputs: Word  # array numbers, not addresses
    is_tuple: Word


class Allocation(Record):
    constant: Word  # an array, or 0 to make one
    made_dtype: Word
    made_rank: Word
    made_shape: Word
    made_strides: Word  # or 0, for C order
    made_bytes: Word


class Launch(Record):
    function: Word
    items: Word
    items_at_once: Word
    is_checked: Word
    parameters: Word  # a list of words


def note(call: Word, word: Word) -> None:
    call.key[0] = word
    call.key += 8


def describe(call: Word, value: Word) -> Word:
    """Add a value to the key, or give False if there is no room. What has no other description goes by its address."""
    if call.key > call.key_end or call.operands == MOST_ARRAYS:
        return False
    note(call, value.type)
    if value.type == INT:
        overflow = stack(1)
        overflow[0] = 0
        note(call, int_value(value, overflow))
        note(call, value if overflow[0] else 0)
    elif value.type == FLOAT:
        note(call, float_bits(value))
    elif value.type == TUPLE or value.type == LIST:
        note(call, value[2])
        for i in range(value[2]):  # both hold their length in the third word, and a list its items' address next
            if not describe(call, tuple_item(value, i) if value.type == TUPLE else value[3][i]):
                return False
    elif is_a(value, ARRAY):
        call.objects[call.operands] = value
        call.operands += 1
        note(call, value.descr)
        note(call, value.ndim & INT_MASK)
        for axis in range(value.ndim & INT_MASK):
            note(call, value.dimensions[axis])
            note(call, value.byte_strides[axis])
    else:
        note(call, value)
    return True


def run_launches(launches: Word, objects: Word, count: Word) -> Word:
    """False if a checked index is out of range."""
    addresses = stack(MOST_PARAMETERS + MOST_ARRAYS) + 8 * MOST_PARAMETERS
    for k in range(count):
        addresses[k] = objects[k].data
    for i in range(launches[0]):
        step = launches[1 + i]
        arguments = addresses - 8 * step.parameters[0]
        for k in range(step.parameters[0]):
            arguments[k] = step.parameters[1 + k]
        arguments[-1] = 0
        parallel_for(step.function, arguments, step.items, step.items_at_once)
        if step.is_checked and arguments[-1]:
            return False
    return True


def gather_outputs(recording: Word, objects: Word) -> Word:
    outputs = recording.outputs
    if not recording.is_tuple:
        incref(objects[outputs[1]])
        return objects[outputs[1]]
    results = new_tuple(outputs[0])
    for i in range(outputs[0] if results else 0):
        incref(objects[outputs[1 + i]])
        set_tuple_item(results, i, objects[outputs[1 + i]])
    return results


def play(recording: Word, objects: Word, operands: Word) -> Word:
    """The results; 0 after an exception; or -1 if an index is out of range."""
    count, results = operands, -1
    for k in range(operands):
        incref(objects[k])  # another thread could empty the list that holds it
    for i in range(recording.allocations[0]):
        made = recording.allocations[1 + i]
        if results:
            incref(made.constant)
            objects[count] = (
                made.constant
                if made.constant
                else new_result(made.made_dtype, made.made_rank, made.made_shape, made.made_strides, made.made_bytes, 0)
            )
            results = -1 if objects[count] else 0
            count += 1
    if results and run_launches(recording.launches, objects, count):
        results = gather_outputs(recording, objects)
    for k in range(count):
        decref(objects[k])
    return results


def call_plans(owner: Word, arguments: Word, count: Word, names: Word) -> Word:
    """`owner` is (recordings by key, a function that makes one, and a Python kernel for all that is unusual)."""
    call, start = stack(Call), stack(_KEY_WORDS + _SLACK)
    call.key, call.key_end, call.objects, call.operands = start, start + 8 * _KEY_WORDS, stack(MOST_ARRAYS), 0
    fits, named = True, tuple_size(names) if names else 0
    for i in range(count + named):
        fits = fits and describe(call, arguments[i]) and (i < count or describe(call, tuple_item(names, i - count)))
    results = -1
    if fits:
        key = new_bytes(start, call.key - start)
        found = key and find_item(tuple_item(owner, 0), key)
        incref(found)
        if key and not found:
            argument = stack(1)
            argument[0] = key
            recorder = call_object(tuple_item(owner, 1), argument, 1, 0)
            found = recorder and call_object(recorder, arguments, count, names)
            decref(recorder)
        decref(key)
        if not found:
            return 0
        if tuple_size(found):
            results = play(tuple_item(found, 0).data, call.objects, call.operands)
        decref(found)
    return call_object(tuple_item(owner, 2), arguments, count, names) if results == -1 else results
