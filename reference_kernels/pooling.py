"""The maximum and the mean of each window: their shapes, gradients and rules."""

from dataclasses import replace
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial, summation_error
from opconform.harness.dtypes import Array, float_format
from opconform.harness.shapes import Spec
from opconform.reference_kernels.linear_rules import bounded, finite_size
from opconform.reference_kernels.moves import first_of, same
from opconform.reference_kernels.sliding import (
    Pair,
    Slide,
    channels_first,
    image_shape,
    in_layout,
    overlaid,
    pair,
    shape_in_layout,
    slides,
    windows,
)

CELLS = (4, 5)  # the axes of a window


class Pool:
    """The windows of one call. Its methods take and give arrays in the call's layout."""

    def __init__(
        self,
        x: Array | Spec,
        *,
        kernel_size: Pair,
        stride: Pair | None,
        layout: str,
        count_include_pad: bool = False,
        **attrs: Any,
    ) -> None:
        extent, size = image_shape(x.shape, layout)[2:], pair(kernel_size, "kernel_size")
        self.slides: list[Slide] = slides(extent, size, kernel_size if stride is None else stride, **attrs)
        self.layout, self.count_include_pad = layout, count_include_pad

    def windows(self, x: Array, fill: float = 0) -> Array:
        return windows(channels_first(x, self.layout), self.slides, fill)

    def sums(self, x: Array) -> Array:
        return in_layout(self.windows(x).sum(CELLS), self.layout)

    def maxima(self, x: Array) -> Array:
        return in_layout(self.windows(x, -np.inf).max(CELLS), self.layout)

    def spread(self, g: Array, shares: Any = True) -> Array:
        """Send each window's cotangent to the cells that have a share."""
        parts = np.where(shares, channels_first(g, self.layout)[..., None, None], 0)
        return in_layout(overlaid(parts, self.slides), self.layout)

    def divisors(self) -> Array:
        rows, columns = (each.covered(with_padding=self.count_include_pad) for each in self.slides)
        return in_layout(np.outer(rows, columns)[None, None], self.layout)

    def winners(self, x: Array) -> Array:
        """Which cells of each window hold its maximum."""
        cells = self.windows(x, -np.inf)
        return same(cells, cells.max(CELLS, keepdims=True)) & self.windows(np.ones(x.shape, bool))


def infer(x: Spec, **attrs: Any) -> Spec:
    both = Pool(x, **attrs).slides
    if not all(each.covered().all() for each in both):
        raise ValueError(f"padding={attrs['padding']!r} leaves a window with no element of x")
    batch, channels, *_ = image_shape(x.shape, attrs["layout"])
    return replace(x, shape=shape_in_layout(attrs["layout"], batch, channels, *(each.count for each in both)))


def max_rule(trial: Trial, x: Array, **attrs: Any) -> Allowed:
    """Exact, but the larger of -0 and +0 is either."""
    negative, positive = (Pool(x, **attrs).sums((x == 0) & (np.signbit(x) == sign)) > 0 for sign in (True, False))
    return Allowed(any_zero_sign=negative & positive)


def max_gradient(g: Array, x: Array, **attrs: Any) -> Array:
    """To the first maximum of each window."""
    pool = Pool(x, **attrs)
    winners = pool.winners(x)
    flat = winners.reshape(*winners.shape[:4], np.prod(winners.shape[4:]))
    return pool.spread(g, winners & (flat.cumsum(-1) == 1).reshape(winners.shape))


def max_gradient_rule(trial: Trial, g: Array, x: Array, **attrs: Any) -> Allowed:
    """The maxima of a window may share its cotangent in any way, so long as each plane's total is kept."""
    pool, plane = Pool(x, **attrs), (2, 3) if attrs["layout"] == "NCHW" else (1, 2)
    tiny = float_format(trial.dtype).tiny * ("flushes_subnormals" in trial.traits)
    winners = pool.winners(np.where(np.abs(x) < tiny, 0, x))
    tied = winners & (winners.sum(CELLS, keepdims=True) > 1)
    size, certain = pool.spread(finite_size(g), winners), pool.spread(g, winners & ~tied)
    error = summation_error(trial, size, pool.spread(np.ones(g.shape), winners), 0, False)
    error = error + 2 * trial.roundoff * pool.spread(finite_size(g), tied)
    low, high = (certain + pool.spread(side(g, 0), tied) for side in (np.minimum, np.maximum))
    free = ~(np.isfinite(x).all(plane, keepdims=True) & np.isfinite(error + certain).all(plane, keepdims=True))
    leeway = np.sum(error + trial.roundoff * np.maximum(-low, high) + trial.underflow, plane, keepdims=True)

    def holds(dx: Array) -> str | None:
        dx = dx.astype(g.dtype)
        wrong = (np.abs(np.sum(dx - trial.want, plane, keepdims=True)) > leeway) & ~free
        wrong &= np.isfinite(dx).all(plane, keepdims=True)  # an overflow has been judged by element
        return f"the gradients of the plane at {list(first_of(wrong))} have the wrong total" if wrong.any() else None

    within = np.where(free, -np.inf, low - error), np.where(free, np.inf, high + error)
    return Allowed(slack=high - low + error, within=within, free=free, holds=holds)


def _division_roundings(trial: Trial) -> float:
    """A quotient, or a product with a reciprocal."""
    return 1 + 2 * trial.budget("divide", trial.accumulator)


def mean_rule(trial: Trial, x: Array, **attrs: Any) -> Allowed:
    """Each term or their sum is divided. Adding a zero rounds nothing."""
    pool = Pool(x, **attrs)
    terms = pool.sums(x != 0)
    error = summation_error(trial, pool.sums(finite_size(x)), terms, _division_roundings(trial), False)
    return bounded(error / pool.divisors() + terms * trial.underflow_in(trial.accumulator))


def mean_gradient(g: Array, x: Array, **attrs: Any) -> Array:
    pool = Pool(x, **attrs)
    return pool.spread(g / pool.divisors())


def mean_gradient_rule(trial: Trial, g: Array, x: Array, **attrs: Any) -> Allowed:
    size, terms = mean_gradient(finite_size(g), x, **attrs), Pool(x, **attrs).spread(np.ones(g.shape))
    return bounded(summation_error(trial, size, terms, _division_roundings(trial), False))
