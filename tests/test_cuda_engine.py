"""The CUDA templates, on the emulator, against NumPy. The shapes reach each way of sharing out the work."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.device_kernels.cuda.emulator import EmulatorEngine
from opconform.device_kernels.engine import Monoid
from opconform.device_kernels.formulas.trace import INDEX, iterate, lookup, rarely, where
from opconform.device_kernels.ops import indexing, manipulation
from opconform.harness.dtypes import HALF, float32, int64
from opconform.harness.memory import VIEWS, lay_out

ENGINE = EmulatorEngine()
UINT32 = np.dtype(np.uint32)
ROWS = [(1, 1), (70, 3), (5, 129), (3, 1500), (1, 40_000), (9000, 3), (700, 40), (3, 2100), (256, 264)]

shapes = st.lists(st.sampled_from([0, 1, 2, 3, 5, 8, 33]), max_size=4).map(tuple).filter(lambda s: np.prod(s) < 2e4)
views = st.sampled_from(list(VIEWS))
quickly = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def integers(shape, dtype=np.int32, view="dense"):
    return lay_out(np.asarray(np.random.default_rng(0).integers(-99, 100, shape)).astype(dtype), view)


def same(x):
    return x


def affine(x, y, scale, position):
    return x * scale + y, position


@quickly
@given(shapes, views, views)
def test_map_reads_any_layout(shape, first, second):
    x, y = integers(shape, view=first), integers(shape[1:], view=second)
    values, positions = ENGINE.map(affine, (x.dtype, int64), x, y, 3, INDEX)
    np.testing.assert_array_equal(values, x * np.int32(3) + y, strict=True)
    np.testing.assert_array_equal(positions, np.arange(x.size).reshape(shape))


def test_map_takes_more_loops_than_usual():
    x = integers((2,) * 9).T
    np.testing.assert_array_equal(ENGINE.map(same, x.dtype, x), x)


def collatz(x):
    _, steps = iterate(lambda n, _: n > 1, lambda n, steps: (where(n % 2 == 1, 3 * n + 1, n >> 1), steps + 1), x, x * 0)
    return rarely(x == 1, lookup([0.5, -np.inf], float32, x & 1), steps.astype(float32))


def test_loops_tables_and_rare_paths():
    assert ENGINE.map(collatz, float32, np.int32([1, 2, 3, 27])).tolist() == [-np.inf, 1, 7, 111]


@pytest.mark.parametrize("dtype", HALF, ids=str)
def test_half_conversions_round_to_even(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = ENGINE.map(same, float32, every)
    np.testing.assert_array_equal(wide, every.astype(float32))
    tie = 1 << 12 if dtype == np.float16 else 1 << 15
    nearby = (wide.view(UINT32) + np.uint32([[0], [tie - 1], [tie], [tie + 1]])).view(float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            ENGINE.map(same, dtype, nearby).astype(float32), nearby.astype(dtype).astype(float32)
        )


def centred(row, x):
    largest = row.max(x)
    spread = row.sum(largest - x)
    return spread + row.count, x - spread + row.index.astype(x.dtype)


@pytest.mark.parametrize("shape", ROWS, ids=str)
@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("view", ["dense", "offset", "sliced"])
def test_rows_fold_in_passes(shape, axis, view):
    x = integers(shape, int64, view)
    spread = (x.max(axis, keepdims=True) - x).sum(axis, keepdims=True)
    index = np.arange(x.size).reshape(shape) if axis is None else np.indices(shape)[axis]
    per_row, per_element = ENGINE.reduce(centred, (int64, int64), x, axis=axis, keepdims=True)
    np.testing.assert_array_equal(per_row, spread + x.size // spread.size, strict=True)
    np.testing.assert_array_equal(per_element, x - spread + index, strict=True)


def compose(offset, factor, later_offset, later_factor):
    return offset * later_factor + later_offset, factor * later_factor


@pytest.mark.parametrize("shape", ROWS, ids=str)
@pytest.mark.parametrize("axis", [0, -1])
def test_scan_keeps_the_order_of_a_monoid_that_does_not_commute(shape, axis):
    offsets, factors = integers(shape, UINT32), integers(shape, UINT32, "reversed") | 1
    out = ENGINE.empty(shape, UINT32)
    ENGINE.scan(AFFINE, out, offsets, factors, axis=axis)
    out, offsets, factors = (np.moveaxis(each, axis, 0) for each in (out, offsets, factors))
    np.testing.assert_array_equal(out[0], offsets[0])
    np.testing.assert_array_equal(out[1:], out[:-1] * factors[1:] + offsets[1:])


AFFINE = Monoid(compose, lambda *_: (0, 1))


@pytest.mark.parametrize("dtype", [np.int8, np.complex128])
@quickly
@given(shapes, views, st.randoms())
def test_copy_permutes_any_layout(dtype, shape, view, random):
    x, axes = integers(shape, dtype, view), tuple(random.sample(range(len(shape)), len(shape)))
    np.testing.assert_array_equal(manipulation.permute_dims(ENGINE, x, axes), x.transpose(axes), strict=True)


def test_transpose_crosses_tiles():
    x = integers((2, 130, 67), np.int8)
    np.testing.assert_array_equal(manipulation.permute_dims(ENGINE, x, (0, 2, 1)), x.mT)


@pytest.mark.parametrize("axis", [0, 1])
def test_gather_checks_its_indices(axis):
    x, indices = integers((9, 9)), np.array([8, -9, 3, 3, 0])
    np.testing.assert_array_equal(indexing.take(ENGINE, x, indices, axis=axis), x.take(indices, axis))
    with pytest.raises(IndexError, match="index 9"):
        indexing.take(ENGINE, x, indices + 1, axis=axis)


@pytest.mark.parametrize("count", [40, 400])
@pytest.mark.parametrize(("dtype", "unit"), [(np.int8, 1), (np.float32, 1), (np.float32, 2.0**-149)])
def test_scatter_adds_every_duplicate(count, dtype, unit):
    indices, updates = integers((count, 3), int64) % 5, integers((count, 3), dtype) * dtype(unit)
    got = indexing.scatter_add(ENGINE, want := np.zeros((5, 3), dtype), indices, updates, axis=0)
    np.add.at(want, (indices, np.arange(3)), updates)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("size", [0, 1, 10_000])
def test_compress(size):
    x = integers((size,))
    np.testing.assert_array_equal(ENGINE.compress(x > 0, x), x[x > 0], strict=True)
    np.testing.assert_array_equal(ENGINE.compress(x > 0, None), np.flatnonzero(x > 0), strict=True)
