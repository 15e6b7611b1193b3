"""A convolution, its two adjoints, and their rules. Arrays are channels-first here."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opconform.harness.bounds import Allowed, Trial
from opconform.harness.dtypes import HALF, Array, Shape
from opconform.harness.shapes import Spec
from opconform.reference_kernels.linear_rules import finite_size, sums
from opconform.reference_kernels.moves import counts, require_rank
from opconform.reference_kernels.sliding import (
    Slide,
    channels_first,
    image_shape,
    in_layout,
    overlaid,
    shape_in_layout,
    slides,
    transposed_slides,
    windows,
)


@dataclass
class Convolution:
    """In each group, a product of filters [output channels, taps] and patches [taps, positions]."""

    slides: list[Slide]
    groups: int
    weight_shape: Shape

    @classmethod
    def of(cls, x: Array | Spec, weight: Array | Spec, *, groups: int, layout: str, **attrs: Any) -> "Convolution":
        """With `output_padding` among the attributes, the one whose output has the shape of `x`."""
        find = transposed_slides if "output_padding" in attrs else slides
        return cls(find(image_shape(x.shape, layout)[2:], weight.shape[2:], **attrs), groups, weight.shape)

    def _filters(self, weight: Array) -> Array:
        outputs, inputs, height, width = self.weight_shape
        return weight.reshape(self.groups, outputs // self.groups, inputs * height * width)

    def _by_group(self, array: Array, row_axes: int) -> Array:
        """[batch, group, rows, positions], where the rows are the channels and the next `row_axes - 1` axes."""
        rows = np.prod(array.shape[1 : 1 + row_axes]) // self.groups
        return array.reshape(len(array), self.groups, rows, self.slides[0].count * self.slides[1].count)

    def _patches(self, x: Array) -> Array:
        return self._by_group(np.moveaxis(windows(x, self.slides), (4, 5), (2, 3)), 3)

    def forward(self, x: Array, weight: Array) -> Array:
        products = self._filters(weight) @ self._patches(x)
        return np.reshape(products, (len(x), len(weight), *(each.count for each in self.slides)))

    def to_input(self, g: Array, weight: Array) -> Array:
        patches = self._filters(weight).mT @ self._by_group(g, 1)
        patches = patches.reshape(len(g), self.groups * weight.shape[1], *weight.shape[2:], *g.shape[2:])
        return overlaid(np.moveaxis(patches, (2, 3), (4, 5)), self.slides)

    def to_weight(self, x: Array, g: Array) -> Array:
        return np.reshape(np.sum(self._by_group(g, 1) @ self._patches(x).mT, axis=0), self.weight_shape)


def infer(x: Spec, weight: Spec, bias: Spec | None, *, groups: int, layout: str, **attrs: Any) -> Spec:
    batch, channels, *_ = image_shape(x.shape, layout)
    require_rank("weight", weight.shape, 4, 4)
    counts(groups, "groups", 1)
    transposed, (whole, per_group, *size) = "output_padding" in attrs, weight.shape
    inputs, outputs = (whole, per_group * groups) if transposed else (per_group * groups, whole)
    if inputs != channels or whole % groups or 0 in size:
        raise ValueError(f"weight has shape {list(weight.shape)}, for {channels} input channels and groups={groups}")
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"bias has shape {list(bias.shape)}, for {outputs} output channels")
    both = Convolution.of(x, weight, groups=groups, layout=layout, **attrs).slides
    extent = [each.length if transposed else each.count for each in both]
    return replace(x, shape=shape_in_layout(layout, batch, outputs, *extent))


def convolve(x: Array, weight: Array, bias: Array | None, **attrs: Any) -> Array:
    convolution, layout = Convolution.of(x, weight, **attrs), attrs["layout"]
    apply = convolution.to_input if "output_padding" in attrs else convolution.forward
    out = apply(channels_first(x, layout), weight)
    return in_layout(out if bias is None else out + bias[:, None, None], layout)


def gradient(g: Array, x: Array, weight: Array, bias: Array | None, **attrs: Any) -> tuple[Array, ...]:
    convolution, layout = Convolution.of(x, weight, **attrs), attrs["layout"]
    g, x = channels_first(g, layout), channels_first(x, layout)
    if "output_padding" in attrs:
        to_x, to_weight = convolution.forward(g, weight), convolution.to_weight(g, x)
    else:
        to_x, to_weight = convolution.to_input(g, weight), convolution.to_weight(x, g)
    return in_layout(to_x, layout), to_weight, g.sum(axis=(0, 2, 3))


def rule(trial: Trial, x: Array, weight: Array, bias: Array | None, **attrs: Any) -> Allowed:
    (allowed,) = sums(trial, roundings_per_term=1)
    if bias is not None and trial.dtype in HALF:  # libraries add the bias to the rounded convolution
        shift = in_layout(bias[None, :, None, None], attrs["layout"])
        allowed.slack = allowed.slack + trial.roundoff * (finite_size(trial.want - shift) + allowed.slack)
    pads = any(each.before or each.after for each in Convolution.of(x, weight, **attrs).slides)
    if (pads or "output_padding" in attrs) and not np.isfinite(weight).all():  # a zero may be multiplied, or skipped
        allowed.free = True
    return allowed


def gradient_rule(trial: Trial, *args: Any, **attrs: Any) -> list[Allowed]:
    if not all(np.isfinite(array).all() for _, array in trial.call.arrays()):
        return [Allowed(free=True)] * len(trial.wants)
    return sums(trial, roundings_per_term=1)
