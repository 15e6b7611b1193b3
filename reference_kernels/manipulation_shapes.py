"""The shapes that the manipulation ops give, and the arguments that they refuse."""

import math
from dataclasses import replace
from typing import Any

from opconform.harness.dtypes import Scalar, Shape
from opconform.harness.shapes import UNKNOWN, Spec, broadcast_shapes, normalize_axes, normalize_axis
from opconform.reference_kernels.moves import Ints, counts, element, ints, require_rank, with_length


def reshape(x: Spec, shape: Ints) -> Spec:
    lengths = counts(shape, "shape", -1)
    if lengths.count(-1) > 1:
        raise ValueError(f"shape={shape} may have -1 only once")
    known = math.prod(length for length in lengths if length != -1)
    if -1 in lengths and not known:
        raise ValueError(f"shape={shape} has a 0, so its -1 could be any length")
    result = replace(x, shape=tuple(x.size // known if length == -1 else length for length in lengths))
    if result.size != x.size:
        raise ValueError(f"shape={shape} does not hold the {x.size} elements of x")
    return result


def permute_dims(x: Spec, axes: tuple[int, ...]) -> Spec:
    if len(axes) != x.ndim:
        raise ValueError(f"axes={axes} must name each of the {x.ndim} axes of x")
    return replace(x, shape=tuple(x.shape[axis] for axis in normalize_axes(axes, x.ndim, "axes")))


def matrices(x: Spec, **attrs: Any) -> Spec:
    require_rank("x", x.shape, 2)
    return x


def matrix_transpose(x: Spec) -> Spec:
    return moveaxis(matrices(x), -1, -2)


def moveaxis(x: Spec, source: Ints, destination: Ints) -> Spec:
    sources, targets = normalize_axes(source, x.ndim, "source"), normalize_axes(destination, x.ndim, "destination")
    if len(sources) != len(targets):
        raise ValueError(f"source={source} and destination={destination} differ in length")
    moved, others = dict(zip(targets, sources, strict=True)), (axis for axis in range(x.ndim) if axis not in sources)
    return permute_dims(x, tuple(moved[axis] if axis in moved else next(others) for axis in range(x.ndim)))


def expand_dims(x: Spec, axis: Ints) -> Spec:
    ndim = x.ndim + len(ints(axis))
    added, lengths = normalize_axes(axis, ndim), iter(x.shape)
    return replace(x, shape=tuple(1 if each in added else next(lengths) for each in range(ndim)))


def squeeze(x: Spec, axis: Ints) -> Spec:
    dropped = normalize_axes(axis, x.ndim)
    if any(x.shape[each] != 1 for each in dropped):
        raise ValueError(f"axis={axis} names an axis of {list(x.shape)} whose length is not 1")
    return replace(x, shape=tuple(length for each, length in enumerate(x.shape) if each not in dropped))


def broadcast_to(x: Spec, shape: Shape) -> Spec:
    if broadcast_shapes(x.shape, counts(shape, "shape")) != shape:
        raise ValueError(f"x has shape {list(x.shape)}, which does not broadcast to shape={shape}")
    return replace(x, shape=shape)


def concat(arrays: list[Spec], *, axis: int | None) -> Spec:
    first = arrays[0]
    if axis is None:
        return replace(first, shape=(sum(x.size for x in arrays),))
    along = normalize_axis(axis, first.ndim)
    for x in arrays:
        if x.ndim != first.ndim or with_length(x.shape, along) != with_length(first.shape, along):
            raise ValueError(f"shapes {list(first.shape)} and {list(x.shape)} differ off axis={axis}")
    return replace(first, shape=with_length(first.shape, along, sum(x.shape[along] for x in arrays)))


def stack(arrays: list[Spec], *, axis: int) -> Spec:
    for x in arrays:
        if x.shape != arrays[0].shape:
            raise ValueError(f"shapes {list(arrays[0].shape)} and {list(x.shape)} differ")
    return concat([expand_dims(arrays[0], axis)] * len(arrays), axis=axis)


def unstack(x: Spec, *, axis: int) -> list[Spec]:
    length = x.shape[normalize_axis(axis, x.ndim)]
    return [replace(x, shape=with_length(x.shape, axis))] * length


def split(x: Spec, sections: Ints, *, axis: int) -> list[Spec]:
    length = x.shape[normalize_axis(axis, x.ndim)]
    counts(sections, "sections", 1 if isinstance(sections, int) else 0)
    sizes = (length // sections,) * sections if isinstance(sections, int) else sections
    if not sizes or sum(sizes) != length:
        raise ValueError(f"sections={sections} does not divide up an axis of length {length}")
    return [replace(x, shape=with_length(x.shape, axis, size)) for size in sizes]


def slices(ndim: int, axes: Shape, starts: Shape, ends: Shape, steps: Shape | None) -> tuple[slice, ...]:
    steps = (1,) * len(axes) if steps is None else steps
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise ValueError(f"axes={axes}, starts={starts}, ends={ends} and steps={steps} differ in length")
    if 0 in steps:
        raise ValueError(f"steps={steps} must not have a 0")
    chosen = dict(zip(normalize_axes(axes, ndim, "axes"), map(slice, starts, ends, steps), strict=True))
    return tuple(chosen.get(axis, slice(None)) for axis in range(ndim))


def sliced(x: Spec, **attrs: Any) -> Spec:
    pairs = zip(x.shape, slices(x.ndim, **attrs), strict=True)
    return replace(x, shape=tuple(len(range(length)[part]) for length, part in pairs))


def flip(x: Spec, *, axis: Ints | None) -> Spec:
    normalize_axes(axis, x.ndim)
    return x


def roll(x: Spec, shift: Ints, *, axis: Ints | None) -> Spec:
    if isinstance(shift, tuple) and not (isinstance(axis, tuple) and len(axis) == len(shift)):
        raise ValueError(f"shift={shift} needs a tuple of as many axes, and got axis={axis}")
    for each in () if axis is None else ints(axis):
        normalize_axis(each, x.ndim)
    return x


def repeat(x: Spec, repeats: int | Spec, *, axis: int | None) -> Spec:
    shape = (x.size,) if axis is None else x.shape
    along = normalize_axis(axis or 0, len(shape))
    if isinstance(repeats, int):
        return replace(x, shape=with_length(shape, along, shape[along] * counts(repeats, "repeats")[0]))
    if repeats.shape not in ((), (1,), (shape[along],)):
        raise ValueError(f"repeats has shape {list(repeats.shape)}, for an axis of length {shape[along]}")
    return replace(x, shape=with_length(shape, along, UNKNOWN))


def tile(x: Spec, repetitions: tuple[int, ...]) -> Spec:
    extra = len(counts(repetitions, "repetitions")) - x.ndim
    pairs = zip((1,) * extra + x.shape, (1,) * -extra + repetitions, strict=True)
    return replace(x, shape=tuple(length * times for length, times in pairs))


def pad(x: Spec, widths: tuple[tuple[int, int], ...], *, mode: str, value: Scalar) -> Spec:
    if len(widths) != x.ndim:
        raise ValueError(f"widths={widths} must have a (before, after) pair for each of the {x.ndim} axes of x")
    element(value, x.dtype, "value")
    added = [sum(counts(pair, "widths")) for pair in widths]
    if mode != "constant" and any(more and not length for length, more in zip(x.shape, added, strict=True)):
        raise ValueError(f"mode={mode!r} cannot extend an empty axis of {list(x.shape)}")
    for length, pair in zip(x.shape, widths, strict=True) if mode in ("reflect", "wrap") else ():
        if max(pair) > max(length - (mode == "reflect"), 0):
            raise ValueError(f"widths={widths} needs more than one copy of an axis of length {length} to {mode}")
    return replace(x, shape=tuple(length + more for length, more in zip(x.shape, added, strict=True)))
