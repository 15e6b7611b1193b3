"""Matrix products and other contractions. Integers wrap."""

import math
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import NUMERIC, Array, Shape
from opconform.harness.estimate import algorithms, bilinear
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import Spec, broadcast_shapes, normalize_axes, normalize_axis, sum_to_shape
from opconform.reference_kernels.sum_rules import sum_of_products

Pairs: TypeAlias = int | tuple[tuple[int, ...], tuple[int, ...]]


def _check_contracted(x: Spec, y: Spec, x_lengths: Shape, y_lengths: Shape) -> None:
    if x_lengths != y_lengths:
        raise ValueError(
            f"x has shape {list(x.shape)} and y {list(y.shape)}, "
            f"so that the contracted lengths {list(x_lengths)} and {list(y_lengths)} differ"
        )


def _infer_matmul(x: Spec, y: Spec) -> Spec:
    if not (x.ndim and y.ndim):
        raise ValueError(f"x has shape {list(x.shape)} and y {list(y.shape)}; each needs a dimension to contract")
    _check_contracted(x, y, x.shape[-1:], y.shape[-2:][:1])
    columns = y.shape[-1:] if y.ndim > 1 else ()
    return Spec((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *columns), x.dtype)


def _matmul_gradient(g: Array, x: Array, y: Array) -> tuple[Any, Any]:
    left, right = (x if x.ndim > 1 else x[None, :]), (y if y.ndim > 1 else y[:, None])
    g = np.reshape(g, (*broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1]))
    dx, dy = g @ np.matrix_transpose(right), np.matrix_transpose(left) @ g
    return np.reshape(sum_to_shape(dx, left.shape), x.shape), np.reshape(sum_to_shape(dy, right.shape), y.shape)


def _matmul_gradient_in_one_sum(g: Array, x: Array, y: Array) -> tuple[Any, Any]:
    """A broadcast batch joins the contraction, so that every term may pass through every addition."""
    batches = math.prod(broadcast_shapes(x.shape[:-2], y.shape[:-2]))
    rows, columns = math.prod(x.shape[-2:-1]), y.shape[-1] if y.ndim > 1 else 1
    x_terms, y_terms = (n * batches // max(math.prod(each.shape[:-2]), 1) for n, each in ((columns, x), (rows, y)))
    x_zeros, y_zeros = np.zeros_like(x), np.zeros_like(y)
    return (
        bilinear(lambda g, y: _matmul_gradient(g, x_zeros, y)[0], g, y, x_terms),
        bilinear(lambda g, x: _matmul_gradient(g, x, y_zeros)[1], g, x, y_terms),
    )


def _matmul_gradient_rule(trial: Trial, g: Array, x: Array, y: Array) -> Any:
    broadcasts = x.shape[:-2] != y.shape[:-2]
    return algorithms(_matmul_gradient, *[_matmul_gradient_in_one_sum] * broadcasts)(trial)


@op(
    NUMERIC,
    lambda trial, x, y: sum_of_products(trial, np.matmul, x, y),
    infer=_infer_matmul,
    gradient=Gradient(_matmul_gradient, _matmul_gradient_rule),
)
def matmul(x: Array, y: Array) -> Any:
    return np.matmul(x, y)


def _infer_vecdot(x: Spec, y: Spec, *, axis: int) -> Spec:
    x_shape, y_shape = list(x.shape), list(y.shape)
    x_length, y_length = (shape.pop(normalize_axis(axis, len(shape))) for shape in (x_shape, y_shape))
    _check_contracted(x, y, (x_length,), (y_length,))
    return Spec(broadcast_shapes(tuple(x_shape), tuple(y_shape)), x.dtype)


def _vecdot_gradient(g: Array, x: Array, y: Array, *, axis: int) -> tuple[Any, ...]:
    left, right = np.moveaxis(x, axis, -1), np.moveaxis(y, axis, -1)
    pairs = ((left, right), (right, left))
    return tuple(np.moveaxis(sum_to_shape(g[..., None] * other, own.shape), -1, axis) for own, other in pairs)


def _vecdot_rule(trial: Trial, x: Array, y: Array, *, axis: int) -> Allowed:
    return sum_of_products(trial, partial(vecdot, axis=axis), x, y)


@op(NUMERIC, _vecdot_rule, infer=_infer_vecdot, gradient=Gradient(_vecdot_gradient))
def vecdot(x: Array, y: Array, *, axis: int = -1) -> Any:
    """The sum of conj(x) * y along an axis of each. The other axes broadcast."""
    return np.vecdot(np.moveaxis(x, axis, -1), np.moveaxis(y, axis, -1))


def _paired(x: Any, y: Any, axes: Pairs) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not isinstance(axes, int):
        return normalize_axes(axes[0], x.ndim, "axes"), normalize_axes(axes[1], y.ndim, "axes")
    if not 0 <= axes <= min(x.ndim, y.ndim):
        raise ValueError(f"axes={axes} is out of range for {x.ndim} and {y.ndim} dimensions")
    return tuple(range(x.ndim - axes, x.ndim)), tuple(range(axes))


def _kept(x: Any, contracted: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis for axis in range(x.ndim) if axis not in contracted)


def _lengths(x: Any, axes: tuple[int, ...]) -> Shape:
    return tuple(x.shape[axis] for axis in axes)


def _infer_tensordot(x: Spec, y: Spec, *, axes: Pairs) -> Spec:
    x_axes, y_axes = _paired(x, y, axes)
    _check_contracted(x, y, _lengths(x, x_axes), _lengths(y, y_axes))
    return Spec(_lengths(x, _kept(x, x_axes)) + _lengths(y, _kept(y, y_axes)), x.dtype)


def _tensordot_gradient(g: Array, x: Array, y: Array, *, axes: Pairs) -> tuple[Any, ...]:
    """That of the matrix product which the contraction is, once each operand's axes are gathered into two."""
    x_axes, y_axes = _paired(x, y, axes)
    sides = ((x, (_kept(x, x_axes), x_axes)), (y, (y_axes, _kept(y, y_axes))))
    left, right = (
        np.reshape(np.transpose(each, rows + columns), [math.prod(_lengths(each, part)) for part in (rows, columns)])
        for each, (rows, columns) in sides
    )
    return tuple(
        np.transpose(np.reshape(gradient, _lengths(each, rows + columns)), np.argsort(rows + columns))
        for gradient, (each, (rows, columns)) in zip(_matmul_gradient(g, left, right), sides, strict=True)
    )


def _tensordot_rule(trial: Trial, x: Array, y: Array, *, axes: Pairs) -> Allowed:
    return sum_of_products(trial, partial(tensordot, axes=axes), x, y)


@op(NUMERIC, _tensordot_rule, infer=_infer_tensordot, gradient=Gradient(_tensordot_gradient))
def tensordot(x: Array, y: Array, *, axes: Pairs = 2) -> Any:
    return np.tensordot(x, y, _paired(x, y, axes))
