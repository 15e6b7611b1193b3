"""Window ops written again, tap by tap in the accumulator: these pass their suites, and fail with a fault planted."""

from fractions import Fraction
from functools import partial
from itertools import product

import numpy as np
import pytest
from examining import first_failure, reference

from opconform.harness.dtypes import accumulator, bfloat16


def both(value):
    return value if isinstance(value, tuple) else (value, value)


def geometry(extent, size, stride, padding, dilation, ceil_mode=False, fault=""):
    """For each axis: the input cell of every output and tap, and where the padding ends."""
    for axis, (n, k, s, d) in enumerate(zip(extent, both(size), both(stride), both(dilation), strict=True)):
        span = (k - 1) * d + 1
        if isinstance(padding, str):
            needed = max((n - 1) // s * s + (k if fault == "same ignores dilation" else span) - n, 0)
            before = (padding == "SAME") * (needed + (fault == "same pads first")) // 2
            after = (padding == "SAME") * max((n - 1) // s * s + span - n, 0) - before
        else:
            before, after = padding[2 * axis : 2 * axis + 2] if len(both(padding)) == 4 else both(both(padding)[axis])
        starts = list(range(-before, n + after - span + 1, s))
        if ceil_mode and starts[-1] + span < n + after and (starts[-1] + s < n or fault == "ceil keeps the last"):
            starts.append(starts[-1] + s)
        yield np.add.outer(starts, np.arange(k) * d), n + after


def in_channels_first(kernel):
    def laid_out(x, *operands, layout, fault="", **attrs):
        work = x.dtype if fault == "narrow sums" else accumulator(x.dtype)
        wide = [each if each is None else each.astype(work) for each in (x, *operands)]
        if fault == "narrow inputs":
            wide[0] = wide[0].astype(np.float32 if work == np.float64 else np.float16).astype(work)
        if layout == "NHWC":
            wide[0] = wide[0].transpose(0, 3, 1, 2)
        out = kernel(*wide, fault=fault, **attrs).astype(x.dtype)
        return out.transpose(0, 2, 3, 1) if layout == "NHWC" else out

    return laid_out


def taps(x, rows, columns, fill):
    bordered = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=fill)
    rows, columns = (np.where((a >= 0) & (a < n), a, -1) for a, n in zip((rows, columns), x.shape[2:], strict=True))
    return bordered[:, :, rows.T[:, None, :, None], columns.T[None, :, None, :]]


@in_channels_first
def conv2d(x, weight, bias, *, stride, padding, dilation, groups, fault):
    (rows, _), (columns, _) = geometry(x.shape[2:], weight.shape[2:], stride, padding, dilation, fault=fault)
    cells, outputs, inputs = taps(x, rows, columns, 0), *weight.shape[:2]
    group = np.arange(outputs) % groups if fault == "groups interleaved" else np.arange(outputs) * groups // outputs
    out = np.zeros((len(x), outputs, len(rows), len(columns)), x.dtype)
    for c, i, j in reversed(list(np.ndindex(inputs - (fault == "last channel" and inputs > 64), *weight.shape[2:]))):
        out += cells[:, group * inputs + c, i, j] * weight[:, c, i, j, None, None]
    return out if bias is None else out + bias[:, None, None]


@in_channels_first
def conv2d_transpose(x, weight, bias, *, stride, padding, output_padding, dilation, groups, fault):
    (s, t), (d, e), (height, width), per_group = both(stride), both(dilation), x.shape[2:], weight.shape[1]
    full = [
        (n - 1) * a + (k - 1) * b + 1 for n, k, a, b in zip(x.shape[2:], weight.shape[2:], (s, t), (d, e), strict=True)
    ]
    out = np.zeros((len(x), per_group * groups, full[0] + s + d, full[1] + t + e), x.dtype)
    for c, i, j in np.ndindex(len(weight), *weight.shape[2:]):
        first, tap = c * groups // len(weight) * per_group, weight[c, :, ~i if fault == "flipped" else i, j]
        target = out[:, first : first + per_group, i * d :: s, j * e :: t]
        target[:, :, :height, :width] += x[:, c, None] * tap[:, None, None]
    for axis, (n, step, extra) in enumerate(zip(x.shape[2:], (s, t), both(output_padding), strict=True)):
        if padding == "SAME":
            kept = np.arange(n * step) + max(full[axis] + extra - n * step, 0) // 2
        else:
            sides = (0, 0) if padding == "VALID" else both(padding)
            before, after = sides[2 * axis : 2 * axis + 2] if len(sides) == 4 else both(sides[axis])
            kept = np.arange(before, full[axis] + extra - after)
        out = out.take(kept, 2 + axis)
    return out if bias is None else out + bias[:, None, None]


@in_channels_first
def max_pool2d(x, *, kernel_size, stride, padding, dilation, ceil_mode, fault):
    (rows, _), (columns, _) = geometry(
        x.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode, fault
    )
    cells = taps(x, rows, columns, 0 if fault == "pads with zeros" else -np.inf)
    start = np.finfo(x.dtype).min if fault == "finite start" else -np.inf
    return (np.fmax if fault == "drops NaN" else np.maximum).reduce(cells, (2, 3), initial=start)


@in_channels_first
def avg_pool2d(x, *, kernel_size, stride, padding, ceil_mode, count_include_pad, fault):
    axes = list(geometry(x.shape[2:], kernel_size, stride or kernel_size, padding, 1, ceil_mode, fault))
    counts = [
        ((cells < end) | (fault == "counts the overhang") if count_include_pad else (cells >= 0) & (cells < n)).sum(1)
        for (cells, end), n in zip(axes, x.shape[2:], strict=True)
    ]
    cells = taps(x, axes[0][0], axes[1][0], 0)
    serial = cells.reshape(*x.shape[:2], cells.shape[2] * cells.shape[3], *cells.shape[4:]).cumsum(2)[:, :, -1]
    return serial * (1 / np.outer(*counts).astype(x.dtype))


@in_channels_first
def interpolate2d(x, *, size, mode, align_corners, fault):
    number = np.float32 if fault == "narrow positions" else x.dtype.type
    for axis, n, m in zip((2, 3), x.shape[2:], both(size), strict=True):
        index = np.arange(m).astype(number)
        if mode == "nearest":
            x = x.take(((index + 0.5 * (fault == "rounds")) * (number(n) / m)).astype(int), axis)
            continue
        at = index * (number(n - 1) / max(m - 1, 1)) if align_corners else (index + 0.5) * (number(n) / m) - 0.5
        at = at if fault == "extrapolates" else at.clip(0)
        cell = at.astype(int)
        low, high = x.take(cell, axis), x.take(np.minimum(cell + 1, n - 1), axis)
        x = low + (high - low) * (at - cell).astype(x.dtype).reshape(-1, *[1] * (3 - axis))
    return x


KERNELS = {
    each: globals()[each] for each in ("conv2d", "conv2d_transpose", "max_pool2d", "avg_pool2d", "interpolate2d")
}


@pytest.mark.parametrize(("name", "dtype"), list(product(KERNELS, ["bfloat16", "float16", "float32", "float64"])))
def test_another_implementation_passes(name, dtype):
    assert first_failure(name, dtype, KERNELS[name], seed=len(dtype)) is None


@pytest.mark.parametrize(
    ("name", "dtype", "fault"),
    [
        *((name, dtype, "narrow inputs") for name in KERNELS for dtype in ("float32", "float64")),
        *((name, "float16", "narrow sums") for name in ("conv2d", "conv2d_transpose", "avg_pool2d")),
        *(("conv2d", "bfloat16", each) for each in ("same pads first", "same ignores dilation", "groups interleaved")),
        ("conv2d", "float32", "last channel"),
        ("conv2d_transpose", "float32", "flipped"),
        *(("max_pool2d", "float32", each) for each in ("pads with zeros", "finite start", "drops NaN")),
        ("max_pool2d", "float32", "ceil keeps the last"),
        ("avg_pool2d", "bfloat16", "counts the overhang"),
        *(("interpolate2d", "float64", each) for each in ("narrow positions", "rounds", "extrapolates")),
    ],
)
def test_a_planted_fault_fails(name, dtype, fault):
    assert "exception" not in first_failure(name, dtype, partial(KERNELS[name], fault=fault))


def test_a_convolution_is_rounded_once():
    x, weight = np.random.default_rng(0).standard_normal((2, 1, 5, 3, 3))
    attrs = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "layout": "NCHW"}
    exact = sum(Fraction(a) * Fraction(b) for a, b in zip(x.flat, weight.flat, strict=True))
    assert reference("conv2d")(x, weight, None, **attrs).item() == float(exact)


def max_gradient(share):
    def gradient(g, x, *, kernel_size, stride, padding, dilation, ceil_mode, layout):
        order = (0, 3, 1, 2) if layout == "NHWC" else (0, 1, 2, 3)
        g, planes = (each.transpose(order).astype(np.float64) for each in (g, x))
        (rows, _), (columns, _) = geometry(
            planes.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode
        )
        cells = taps(planes, rows, columns, -np.inf)
        labels = taps(np.arange(x.size).reshape(x.shape).transpose(order), rows, columns, x.size)
        ties = cells == cells.max((2, 3), keepdims=True)
        parts = share(ties) * g[:, :, None, None]
        return np.bincount(labels.ravel(), parts.ravel(), x.size + 1)[:-1].reshape(x.shape).astype(x.dtype)

    return gradient


@pytest.mark.parametrize("dtype", [bfloat16, np.float32])
def test_the_maxima_of_a_window_may_share_its_gradient_but_not_each_get_it(dtype):
    check = partial(first_failure, "max_pool2d", dtype, reference("max_pool2d"))
    assert check(max_gradient(lambda ties: ties / ties.sum((2, 3), keepdims=True))) is None
    assert "wrong total" in check(max_gradient(lambda ties: ties))
    assert "wrong total" in check(max_gradient(lambda ties: ties * (ties.sum((2, 3), keepdims=True) == 1)))
