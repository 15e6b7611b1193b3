"""The references of the movement ops, against definitions that give one element at a time."""

import numpy as np
import pytest
from examining import cases_of

import opconform
from opconform.harness.dtypes import int64
from opconform.harness.expectation import evaluate


def at(index, axis, value):
    index = list(index)
    index[axis] = value
    return tuple(index)


def axes(axis, x):
    return range(x.ndim) if axis is None else np.atleast_1d(axis)


def pad(index, x, widths, *, mode, value):
    source = []
    for position, length, (before, _) in zip(index, x.shape, widths, strict=True):
        cell, last = position - before, length - 1
        if mode == "constant" and not 0 <= cell <= last:
            return value
        source.append(
            {"reflect": last - abs(last - abs(cell)), "wrap": cell % length}.get(mode, min(max(cell, 0), last))
        )
    return x[tuple(source)]


def roll(index, x, shift, *, axis):
    if axis is None:
        return x.flat[(np.ravel_multi_index(index, x.shape) - shift) % x.size] if x.ndim else x
    for each, by in np.broadcast(axis, shift):
        index = at(index, each, (index[each] - by) % x.shape[each])
    return x[index]


def flip(index, x, *, axis):
    for each in axes(axis, x):
        index = at(index, each, -1 - index[each])
    return x[index]


def sliced(index, x, *, axes, starts, ends, steps):
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        index = at(index, axis, range(x.shape[axis])[start:end:step][index[axis]])
    return x[index]


def repeat(index, x, repeats, *, axis):
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    sources = [cell for cell, count in enumerate(np.broadcast_to(repeats, x.shape[axis])) for _ in range(count)]
    return x[at(index, axis, sources[index[axis]])]


def wrapped(index, x):
    """Broadcasting and tiling."""
    return x[tuple(position % length for position, length in zip(index[::-1], x.shape[::-1], strict=False))[::-1]]


def take_along_axis(index, x, indices, *, axis):
    return wrapped(at(index, axis, wrapped(index, indices)), x)


def scatter_add(index, x, indices, updates, *, axis):
    lane = at(index, axis, slice(None))
    return x[index] + sum(updates[lane][indices[lane] % x.shape[axis] == index[axis]])


DEFINITIONS = {
    "pad": pad,
    "roll": roll,
    "flip": flip,
    "slice": sliced,
    "repeat": repeat,
    "take_along_axis": take_along_axis,
    "scatter_add": scatter_add,
    "tile": lambda index, x, repetitions: wrapped(index, x),
    "broadcast_to": lambda index, x, shape: wrapped(index, x),
    "permute_dims": lambda index, x, axes: x[tuple(index[[a % x.ndim for a in axes].index(b)] for b in range(x.ndim))],
    "tril": lambda index, x, *, k: x[index] if index[-1] <= index[-2] + k else 0,
    "triu": lambda index, x, *, k: x[index] if index[-1] >= index[-2] + k else 0,
    "take": lambda index, x, indices, *, axis: x[at(index, axis or 0, indices[index[axis or 0]])],
    "gather_nd": lambda index, x, indices: x[(*indices[index[: indices.ndim - 1]], *index[indices.ndim - 1 :])],
    "one_hot": lambda index, x, num_classes, *, dtype: x[index[:-1]] == index[-1],
}


@pytest.mark.parametrize("name", DEFINITIONS)
@np.errstate(over="ignore")
def test_the_reference_is_the_definition(name):
    op, elements = opconform.get_op(name), 0
    for case in cases_of(name, int64):
        if case.check != "errors" and not (case.base or case.refusal) and case.size < 100:
            call = case.build(op, int64, 0)
            (out,) = evaluate(call)
            for index in np.ndindex(out.shape) if out.size < 200 else ():
                assert out[index] == call.apply(DEFINITIONS[name], index), case.id
                elements += 1
    assert elements > 200
