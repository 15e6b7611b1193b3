"""Resizing an image, one axis at a time: its shape, gradient and rules."""

from dataclasses import replace
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from opconform.harness.bounds import Allowed, Trial, summation_error
from opconform.harness.dtypes import Array, Shape, float_format
from opconform.harness.shapes import Spec
from opconform.reference_kernels.linear_rules import bounded, finite_size, sums
from opconform.reference_kernels.moves import with_length
from opconform.reference_kernels.sliding import Pair, image_shape, pair, shape_in_layout


class Taps(NamedTuple):
    """Along one axis of `length` cells: for each output, the cells that it draws on and their weights."""

    axis: int
    length: int
    cells: Array
    weights: Array

    def _weighted(self, values: Array, tap: int) -> Array:
        weights = self.weights[:, tap].astype(values.dtype).reshape(with_length((1, 1, 1, 1), self.axis, -1))
        return np.where(weights != 0, weights * values, -0.0)  # adding -0 changes nothing

    def forward(self, x: Array) -> Array:
        first, *rest = (self._weighted(np.take(x, cells, self.axis), tap) for tap, cells in enumerate(self.cells.T))
        return sum(rest, first)

    def backward(self, g: Array) -> Array:
        totals = np.zeros(with_length(g.shape, self.axis, self.length), g.dtype)
        for tap, cells in enumerate(self.cells.T):
            np.add.at(totals.swapaxes(0, self.axis), cells, self._weighted(g, tap).swapaxes(0, self.axis))
        return totals


def _axes(shape: Shape, size: Pair, layout: str) -> list[tuple[int, int, int]]:
    """Each resized axis, with its lengths before and after."""
    first = layout.index("H")
    return list(zip((first, first + 1), shape[first : first + 2], pair(size, "size"), strict=True))


def _positions(inputs: int, outputs: int, align_corners: bool) -> Array:
    index = np.arange(outputs, dtype=np.longdouble)
    if align_corners:
        return index * (inputs - 1) / max(outputs - 1, 1)
    return np.asarray(((2 * index + 1) * inputs - outputs) / (2 * outputs)).clip(0, inputs - 1)


def taps(shape: Shape, *, size: Pair, mode: str, align_corners: bool, layout: str) -> list[Taps]:
    found = []
    for axis, inputs, outputs in _axes(shape, size, layout):
        if mode == "nearest":
            cells, weights = (np.arange(outputs) * inputs // outputs)[:, None], np.ones((outputs, 1))
        else:
            positions = _positions(inputs, outputs, align_corners)[:, None]
            cells = positions.astype(int) + np.arange(2)
            weights = 1 - np.abs(positions - cells)
        found.append(Taps(axis, inputs, np.minimum(cells, inputs - 1), weights))
    return found


def _doubts(trial: Trial, shape: Shape, *, size: Pair, mode: str, align_corners: bool, layout: str) -> list[Taps]:
    """How far off each weight may be, since positions are computed in the accumulator from a rounded scale."""
    found, roundings = [], 3 + 2 * trial.budget("divide", trial.accumulator)
    for axis, inputs, outputs in _axes(shape, size, layout):
        positions = _positions(inputs, outputs, align_corners)[:, None]
        if mode == "nearest":
            positions = (np.arange(outputs, dtype=np.longdouble) * inputs / outputs)[:, None]
        cells, shift = positions.astype(int) + np.arange(-1, 3), trial.growth(roundings) * (positions + 1)
        if mode == "nearest":  # a position on the edge of a cell may fall in the next one, unless the scale is exact
            on_edge = (np.abs(positions - np.rint(positions)) < shift) & (positions > 0)
            weights = on_edge * ((outputs // gcd(inputs, outputs)).bit_count() > 1) * (cells < positions + 1.0)
        else:
            weights = (np.abs(positions - cells) < 1 + shift) * (shift + trial.growth(3))
        found.append(Taps(axis, inputs, np.clip(cells, 0, inputs - 1), weights))
    return found


def infer(x: Spec, *, size: Pair, mode: str, align_corners: bool, layout: str) -> Spec:
    batch, channels, *extent = image_shape(x.shape, layout)
    if 0 in extent:
        raise ValueError(f"x has shape {list(x.shape)}, and an empty image cannot be resized")
    if align_corners and mode == "nearest":
        raise ValueError("align_corners=True is for mode='bilinear'")
    return replace(x, shape=shape_in_layout(layout, batch, channels, *pair(size, "size")))


def _through(values: Array, rows: Taps, columns: Taps, backward: bool) -> Array:
    return rows.backward(columns.backward(values)) if backward else columns.forward(rows.forward(values))


def resized(x: Array, **attrs: Any) -> Array:
    rows, columns = taps(x.shape, **attrs)
    return _through(x, rows, columns, False)


def gradient(g: Array, x: Array, **attrs: Any) -> Array:
    rows, columns = taps(x.shape, **attrs)
    return _through(g, rows, columns, True)


def rule(trial: Trial, values: Array, x: Array | None = None, **attrs: Any) -> Allowed:
    """For the op, whose `values` are x, and for its gradient, whose `values` are the cotangent."""
    shape, backward = (values if x is None else x).shape, x is not None
    (rows, columns), (row_doubt, column_doubt) = taps(shape, **attrs), _doubts(trial, shape, **attrs)

    def doubt(sizes: Array) -> Any:
        pairs = ((row_doubt, columns), (rows, column_doubt), (row_doubt, column_doubt))
        return sum(_through(sizes, *each, backward) for each in pairs)

    if attrs["mode"] == "nearest":
        allowed = sums(trial)[0] if backward else Allowed()
        return replace(allowed, free=(doubt(np.ones(values.shape)) > 0) | np.isinf(allowed.slack if backward else 0))
    sizes, touched = finite_size(values), [each._replace(weights=each.weights != 0) for each in (rows, columns)]
    terms = _through(np.ones(values.shape), touched[0], touched[1], backward)
    allowed = bounded(doubt(sizes) + summation_error(trial, _through(sizes, rows, columns, backward), terms, 2, False))
    # Beside an infinity, or a value whose differences overflow, each way of weighting gives something else.
    unruly = ~(np.abs(values) <= float_format(trial.accumulator).max / 2)
    if unruly.any():
        surely_nan = _through(np.isnan(values) * 1.0, rows, columns, backward) > 2 * doubt(np.ones(values.shape))
        allowed.free |= (doubt(unruly * 1.0) > 0) & ~surely_nan
    return allowed
