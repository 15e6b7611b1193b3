"""Logical and bitwise ops, and selection."""

from typing import Any

import numpy as np

from opconform.harness.dtypes import ALL, BOOL, INT, ORDERED, Array
from opconform.harness.op import Gradient, op
from opconform.harness.shapes import elementwise, predicate
from opconform.harness.signature import Mask, Operand


@op(ORDERED, infer=predicate)
def logical_and(x: Operand, y: Operand) -> Any:
    return (x != 0) & (y != 0)


@op(ORDERED, infer=predicate)
def logical_or(x: Operand, y: Operand) -> Any:
    return (x != 0) | (y != 0)


@op(ORDERED, infer=predicate)
def logical_xor(x: Operand, y: Operand) -> Any:
    return (x != 0) ^ (y != 0)


@op(ORDERED, infer=predicate)
def logical_not(x: Array) -> Any:
    return x == 0


@op(BOOL + INT, infer=elementwise)
def bitwise_and(x: Operand, y: Operand) -> Any:
    return np.bitwise_and(x, y)


@op(BOOL + INT, infer=elementwise)
def bitwise_or(x: Operand, y: Operand) -> Any:
    return np.bitwise_or(x, y)


@op(BOOL + INT, infer=elementwise)
def bitwise_xor(x: Operand, y: Operand) -> Any:
    return np.bitwise_xor(x, y)


@op(BOOL + INT, infer=elementwise)
def bitwise_invert(x: Array) -> Any:
    return ~x


def _count_is_out_of_range(x: Array, y: Array) -> Any:
    return (y < 0) | (y >= 8 * x.itemsize)


@op(INT, infer=elementwise, unspecified=_count_is_out_of_range)
def bitwise_left_shift(x: Operand, y: Operand) -> Any:
    return np.left_shift(x, y)


@op(INT, infer=elementwise, unspecified=_count_is_out_of_range)
def bitwise_right_shift(x: Operand, y: Operand) -> Any:
    return np.right_shift(x, y)


def _where_gradient(g: Array, condition: Array, x: Array, y: Array) -> Any:
    return np.where(condition, g, 0), np.where(condition, 0, g)


@op(ALL, infer=elementwise, gradient=Gradient(_where_gradient))
def where(condition: Mask, x: Operand, y: Operand) -> Any:
    return np.where(condition, x, y)
