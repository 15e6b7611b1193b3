"""Contractions. Those that reuse their operands are the library's matrix product."""

from math import prod
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.formulas.arithmetic import conj
from opconform.device_kernels.ops import gradient, kernel, reducing_kernel
from opconform.device_kernels.ops.elementwise import summed_to
from opconform.device_kernels.ops.manipulation import converted, dense
from opconform.device_kernels.rows import Row
from opconform.harness.dtypes import accumulator

Pairs: TypeAlias = int | tuple[tuple[int, ...], tuple[int, ...]]
Sides: TypeAlias = tuple[list[int], list[int]]  # the axes that become a matrix's rows, and its columns


def _matrices(x: Buffer, y: Buffer) -> tuple[Buffer, Buffer]:
    return x if x.ndim > 1 else x[None, :], y if y.ndim > 1 else y[:, None]


@kernel("matmul", library="blas")
def matmul(engine: Engine, x: Buffer, y: Buffer) -> Buffer:
    if x.ndim > 1 and y.ndim > 1:
        return engine.matmul(x, y)
    return engine.matmul(*_matrices(x, y))[..., slice(None) if x.ndim > 1 else 0, slice(None) if y.ndim > 1 else 0]


@gradient("matmul")
def matmul_gradient(engine: Engine, g: Buffer, x: Buffer, y: Buffer) -> tuple[Buffer, Buffer]:
    def rounded(terms: Buffer, like: Buffer) -> Buffer:
        return converted(engine, terms, like.dtype) if terms.shape == like.shape else summed_to(engine, terms, like)

    left, right = _matrices(x, y)
    g = g.reshape(*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    g, wide_left, wide_right = (converted(engine, each, accumulator(x.dtype)) for each in (g, left, right))
    dx, dy = engine.matmul(g, wide_right.swapaxes(-1, -2)), engine.matmul(wide_left.swapaxes(-1, -2), g)
    return rounded(dx, left).reshape(x.shape), rounded(dy, right).reshape(y.shape)


def _dot(row: Row, x: Any, y: Any) -> Any:
    return row.sum(conj(x) * y)


def _moved_last(x: Buffer, axis: int) -> Buffer:
    order = list(range(x.ndim))
    order.append(order.pop(axis))
    return x.transpose(order)


@reducing_kernel("vecdot")
def vecdot(engine: Engine, x: Buffer, y: Buffer, *, axis: int) -> Buffer:
    if axis != -1:
        x, y = _moved_last(x, axis), _moved_last(y, axis)
    return engine.reduce(_dot, x.dtype, x, y, axis=-1)


@gradient("vecdot")
def vecdot_gradient(engine: Engine, g: Buffer, x: Buffer, y: Buffer, *, axis: int) -> tuple[Buffer, Buffer]:
    def slope(own: Buffer, other: Buffer) -> Buffer:
        terms = engine.map(mul, accumulator(g.dtype), g[..., None], _moved_last(other, axis))
        order = list(range(own.ndim - 1))
        order.insert(axis % own.ndim, own.ndim - 1)
        return summed_to(engine, terms, _moved_last(own, axis)).transpose(order)

    return slope(x, y), slope(y, x)


def _sides(x: Buffer, y: Buffer, axes: Pairs) -> tuple[Sides, Sides]:
    paired = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    x_axes, y_axes = [axis % x.ndim for axis in paired[0]], [axis % y.ndim for axis in paired[1]]
    x_kept, y_kept = [a for a in range(x.ndim) if a not in x_axes], [a for a in range(y.ndim) if a not in y_axes]
    return (x_kept, x_axes), (y_axes, y_kept)


def _matrix(engine: Engine, x: Buffer, rows: list[int], columns: list[int]) -> Buffer:
    moved = x.transpose(rows + columns)
    if len(rows) == len(columns) == 1:
        return moved
    return dense(engine, moved).reshape(prod(moved.shape[: len(rows)]), prod(moved.shape[len(rows) :]))


@kernel("tensordot", library="blas")
def tensordot(engine: Engine, x: Buffer, y: Buffer, *, axes: Pairs) -> Buffer:
    left, right = _sides(x, y, axes)
    product = engine.matmul(_matrix(engine, x, *left), _matrix(engine, y, *right))
    return product.reshape([x.shape[axis] for axis in left[0]] + [y.shape[axis] for axis in right[1]])


@gradient("tensordot")
def tensordot_gradient(engine: Engine, g: Buffer, x: Buffer, y: Buffer, *, axes: Pairs) -> tuple[Buffer, ...]:
    left, right = _sides(x, y, axes)
    slopes = matmul_gradient(engine, dense(engine, g), _matrix(engine, x, *left), _matrix(engine, y, *right))
    return tuple(
        slope.reshape([own.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())
        for slope, own, order in zip(slopes, (x, y), (left[0] + left[1], right[0] + right[1]), strict=True)
    )
