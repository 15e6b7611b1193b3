"""Ops that rearrange elements. Each op says what may be done to a shape, and meets every kind of shape."""

import math
from collections.abc import Callable, Iterator
from itertools import permutations, product
from typing import Any, TypeAlias

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import NAME, DType, Shape
from opconform.reference_kernels.moves import with_length
from opconform.suites.elementwise_cases import PARTNERS
from opconform.suites.movement_cases import (
    EMPTIES,
    HUGE,
    LARGE,
    LENGTHS,
    RANKS,
    TILES,
    assorted,
    axes_of,
    bad_axes,
    each_of,
    refused,
    scalars,
    some,
)

Variants: TypeAlias = Iterator[dict[str, Any]]  # arguments; the operand, unless they give it, is `x` of the shape


def _reshape(shape: Shape, dtype: DType) -> Variants:
    size = math.prod(shape)
    targets = [(*shape[::-1], 1), (size,)] + [(-1,), (*shape[-1:], -1), (1, -1, *shape[:1])] * bool(size)
    return ({"shape": target} for target in targets + [()] * (size == 1))


def _permute_dims(shape: Shape, dtype: DType) -> Variants:
    for turn, axes in enumerate(list(permutations(range(len(shape))))[::-1]):
        yield {"axes": tuple(axis - len(shape) * (turn % 3 == 1 and axis > 0) for axis in axes)}


def _matrix_transpose(shape: Shape, dtype: DType) -> Variants:
    yield {"x": Data(shape if len(shape) > 1 else (*shape, 1, 3)[:2])}


def _moveaxis(shape: Shape, dtype: DType) -> Variants:
    axes = axes_of(shape)
    yield from ({"source": source, "destination": target} for source, target in product(axes, axes[::-1]))
    for pair in some(permutations(axes, 2), 4):
        yield {"source": pair, "destination": (axes[-1], axes[0])}


def _expand_dims(shape: Shape, dtype: DType) -> Variants:
    return ({"axis": axis} for axis in (len(shape) // 2, -1, (0, -1), -len(shape) - 1, (len(shape) + 1, 0), len(shape)))


def _squeeze(shape: Shape, dtype: DType) -> Variants:
    yield {"x": Data((*shape[:1], 1, *shape[1:])), "axis": len(shape[:1])}
    yield {"x": Data((1, *shape, 1)), "axis": (-1, 0)}
    yield {"x": Data((1, *shape, 1)), "axis": -1}
    yield {"x": Data((1, 1, *shape)), "axis": (-len(shape) - 2,)}


def _broadcast_to(shape: Shape, dtype: DType) -> Variants:
    yield {"shape": (2, *shape)}
    for ones in some(product((True, False), repeat=len(shape)), 8):
        yield {"x": Data(tuple(1 if one else n for one, n in zip(ones, shape, strict=True))), "shape": shape}
    yield {"x": Data(shape[1:]), "shape": shape}


def _concat(shape: Shape, dtype: DType) -> Variants:
    for axis in axes_of(shape):
        for lengths in [(shape[axis], 1, 3), (1, 0, shape[axis]), (shape[axis],) * 2]:
            yield {"arrays": [Data(with_length(shape, axis, length)) for length in lengths], "axis": axis}
    yield {"arrays": [Data(shape), Data((2, 3))], "axis": None}
    yield {"arrays": [Data(shape)], "axis": 0 if shape else None}


def _stack(shape: Shape, dtype: DType) -> Variants:
    for turn, axis in enumerate([*axes_of((*shape, 1)), len(shape)]):
        yield {"arrays": [Data(shape)] * (2, 3, 1)[turn % 3], "axis": axis}


def _unstack(shape: Shape, dtype: DType) -> Variants:
    yield from ({"axis": axis} for axis in axes_of(shape) if shape[axis] < 8)
    yield {"x": Data((*shape, 2)), "axis": -1}


def _split(shape: Shape, dtype: DType) -> Variants:
    for axis in axes_of(shape):
        length = shape[axis]
        yield {"sections": (length // 3, length - length // 3), "axis": axis}
        if length:
            yield {"sections": next(count for count in (3, 2, 5, 1) if length % count == 0), "axis": axis}
            yield {"sections": (1, 0, length - 1), "axis": axis}


def _slice(shape: Shape, dtype: DType) -> Variants:
    far = 2**62
    bounds = [(1, far, 1), (0, -1, 2), (far, -far, -1), (-2, 0, -3), (-far, 3, 1), (2, 1, 1), (-3, 99, 5)]
    for turn, (axis, (start, end, step)) in enumerate(product(axes_of(shape), bounds)):
        yield {"axes": (axis,), "starts": (start,), "ends": (end,)} | ({"steps": (step,)} if step != 1 else {})
        if turn % 3 == 0:
            starts, ends, steps = zip(*(bounds[(turn + each) % 4] for each in range(len(shape))), strict=True)
            yield {"axes": tuple(axes_of(shape)[::-1]), "starts": starts, "ends": ends, "steps": steps}


def _flip(shape: Shape, dtype: DType) -> Variants:
    return ({"axis": axis} for axis in (*axes_of(shape), None, *some(permutations(axes_of(shape), 2), 2)))


def _roll(shape: Shape, dtype: DType) -> Variants:
    for axis in axes_of(shape):
        yield from ({"shift": shift, "axis": axis} for shift in (1, -shape[axis] - 2, 3 * shape[axis] + 1))
    yield from ({"shift": shift} for shift in (math.prod(shape) // 3 + 1, -1, 0, 2**33 + 1))
    for axes in some(permutations(axes_of(shape), 2), 2):
        yield from ({"shift": shift, "axis": axes} for shift in ((2, -1), 1))


def _repeat(shape: Shape, dtype: DType) -> Variants:
    for turn, axis in enumerate([*axes_of(shape), None]):
        length, index_dtype = math.prod(shape) if axis is None else shape[axis], ("int64", "int32")[turn % 2]
        yield {"repeats": 2, "axis": axis}
        yield {"repeats": Data((length,), index_dtype, fills.integers(0, 4)), "axis": axis}
        yield {"repeats": (3, 0, 1, Data((1,), "int64", fills.integers(2, 4)))[(turn + len(shape)) % 4], "axis": axis}


def _tile(shape: Shape, dtype: DType) -> Variants:
    counts = [(2, 1, 1, 2, 1, 1)[: len(shape)], (3,), (2, *[1] * len(shape)), (1,) * len(shape), (0, 2), (2, 3)]
    return ({"repetitions": each} for each in counts)


def _pad(shape: Shape, dtype: DType) -> Variants:
    pairs, modes = [(1, 2), (3, 0), (0, 0), (0, 1), (2, 3)], ("constant", "reflect", "edge", "wrap")
    for turn, mode in enumerate(modes * 2 if 0 not in shape else modes[:1]):
        widths = [pairs[(turn + axis) % len(pairs)] for axis in range(len(shape))]
        if mode in ("reflect", "wrap"):
            limits = [length - (mode == "reflect") for length in shape]
            widths = [(min(pair[0], most), min(pair[1], most)) for pair, most in zip(widths, limits, strict=True)]
        yield {"widths": tuple(widths), "mode": mode} | ({"value": scalars(dtype)[0]} if turn == 4 else {})


def _triangle(shape: Shape, dtype: DType) -> Variants:
    shape = shape if len(shape) > 1 else (2, *shape, 3)[:2]
    return ({"x": Data(shape), "k": k} for k in (0, 1, -1, shape[-1] - 1, -2, -shape[-2], 2**33 + 1))


_VARIANTS: dict[str, Callable[[Shape, DType], Variants]] = {
    "reshape": _reshape, "permute_dims": _permute_dims, "matrix_transpose": _matrix_transpose, "moveaxis": _moveaxis,
    "expand_dims": _expand_dims, "squeeze": _squeeze, "broadcast_to": _broadcast_to, "concat": _concat,
    "stack": _stack, "unstack": _unstack, "split": _split, "slice": _slice, "flip": _flip, "roll": _roll,
    "repeat": _repeat, "tile": _tile, "pad": _pad, "tril": _triangle, "triu": _triangle,
}  # fmt: skip

_X, _BAD = Data((2, 3, 4)), bad_axes((2, 3, 4))
_BAD_AXIS = [{"axis": axis} for axis in _BAD]
_INVALID: dict[str, list[dict[str, Any]]] = {
    "reshape": [{"shape": shape} for shape in [(5, 5), (23,), (-1, 5), (-1, -1)]],
    "permute_dims": [{"axes": axes} for axes in [(0, 1), (0, 1, 1), (0, 1, 3), (0, 1, -4)]],
    "matrix_transpose": [{"x": Data((3,))}],
    "moveaxis": [{"source": s, "destination": d} for s, d in [(3, 0), (0, -4), ((0, 1), (2,)), ((0, 0), (1, 2))]],
    "expand_dims": [{"axis": axis} for axis in (4, -5, (1, 1))],
    "squeeze": [{"axis": 1}, *_BAD_AXIS],
    "broadcast_to": [{"shape": shape} for shape in [(3, 4), (2, 3, 8), (2, 1, 4), (2, 3, 4, 1)]],
    "concat": [*_BAD_AXIS, *({"arrays": [_X, Data(shape)]} for shape in [(2, 4, 3), (2, 1, 4), (3, 4)])],
    "stack": [{"axis": 4}, {"axis": -5}, *({"arrays": [_X, Data(shape)]} for shape in [(2, 4, 3), (1, 3, 4)])],
    "unstack": _BAD_AXIS,
    "split": [{"sections": 1} | each for each in _BAD_AXIS] + [{"sections": 0}],
    "slice": [{"axes": (a,), "starts": (0,), "ends": (2,), "steps": (s,)} for a, s in [(3, 1), (-4, 1), (0, 0)]],
    "flip": _BAD_AXIS,
    "roll": [{"shift": 1} | each for each in _BAD_AXIS] + [{"shift": (1, 2, 3), "axis": (0, 1)}],
    "repeat": [{"repeats": 2} | each for each in _BAD_AXIS]
    + [{"repeats": each, "axis": 1} for each in (-1, Data((2,), "int64", fills.constant(1)))],
    "tile": [{"repetitions": (1, -1, 1)}],
    "pad": [{"x": Data((0, 3)), "widths": ((1, 1), (0, 0)), "mode": "edge"}],
}
_REFUSED: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "reshape": [("shape", {"shape": (-2, 12)})],
    "split": [("sections", {"sections": sizes}) for sizes in [3, (1, 2), (3, -1)]],
    "slice": [("starts", {"axes": (0, 1), "starts": (0,), "ends": (1, 1)})],
    "flip": [("axis", {"axis": (0, -3)})],
    "repeat": [("repeats", {"repeats": Data((3,), "int64", fills.constant(-1)), "axis": 1})],
    "pad": [("widths", {"widths": widths}) for widths in [((1, 1),), ((0, 0), (0, 0), (-1, 0))]],
    "tril": [("rank", {"x": Data((3,))})],
    "triu": [("rank", {"x": Data((3,))})],
}


def manipulation_cases(op: Op, dtype: DType) -> Iterator[Case]:
    def operand(shape: Shape) -> dict[str, Any]:
        return {"x": Data(shape)} if "x" in op.parameters else {"arrays": [Data(shape)] * 2}

    def over(check: str, shape: Shape, count: int, turn: int = 0, **options: Any) -> Iterator[Case]:
        variants = some(_VARIANTS[op.name](shape, dtype), count, turn)
        return each_of(check, variants, **(operand(shape) | {"fill": assorted} | options))

    yield from over("output", (3, 5, 4, 6), 1, typical=True)
    yield from over("output", (2, 3, 4), 18)
    for turn, shape in enumerate(RANKS + EMPTIES):
        yield from over("output", shape, 2 if 0 in shape else 3, turn)
    for turn, shape in enumerate([(length,) for length in LENGTHS] + TILES):
        yield from over("output", shape, len(shape), turn)
    for shape in LARGE:
        yield from over("output", shape, 2)
    yield from over("output", HUGE, 1, dtype.itemsize // 4)
    for view in ("transposed", "stepped", "reversed"):
        yield from over("layout", (33, 65), 2, len(view), views=dict.fromkeys(operand(()), view))
    yield from over("layout", LARGE[1], 1, views=dict.fromkeys(operand(()), "transposed"))
    yield from over("memory", (1, 5), 3)  # where doing nothing is nearly right, a shortcut may return the input
    yield from over("grad", (2, 3, 4), 8, 1)
    yield from over("grad", (33, 65), 2, cotangent=fills.small_integers)
    yield from over("grad", (67,), 2, cotangent=fills.extremes)
    yield from (each for shape in [(), (0, 3)] for each in over("grad", shape, 1, -1))
    yield from each_of("errors", _INVALID.get(op.name, ()), **operand(_X.shape))
    yield from (refused(word, **({"x": _X} | arguments)) for word, arguments in _REFUSED.get(op.name, ()))
    yield from _particular(op.name, dtype)


def _particular(name: str, dtype: DType) -> Iterator[Case]:
    """Many operands, many copies of one element, and the values of attributes."""
    many = 2100  # past the integers that half types hold
    copies: dict[str, Any] = {
        "broadcast_to": {"shape": (many, 2)},
        "repeat": {"repeats": many},
        "tile": {"repetitions": (many,)},
        "pad": {"widths": ((many, 1),), "mode": "edge"},
    }
    if name in copies:
        yield case("output", x=Data((2,)), **copies[name], fill=assorted)
        yield case("grad", x=Data((2,)), **copies[name], cotangent=fills.constant(1))
    if name in ("concat", "stack"):
        yield case("output", arrays=[Data((2,))] * 35, axis=-1, fill=assorted)
        for partner in PARTNERS.get(NAME[dtype], "").split()[:1] if name == "concat" else ():
            yield case("output", arrays=[Data((9,)), Data((9,), partner)], fill=assorted, unless="no_promotion")
    if name in ("split", "unstack"):
        yield case("output", x=Data((35, 2)), fill=assorted, **({"sections": 35} if name == "split" else {}))
    if name == "pad":
        yield from (case("attrs", x=Data((3,)), widths=((9, 9),), value=value) for value in scalars(dtype))


generate_tests(globals(), " ".join(_VARIANTS), manipulation_cases)
