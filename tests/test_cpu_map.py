"""The CPU's map template against NumPy, over layouts, threads and forks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.device_kernels.cpu import buffers
from opconform.device_kernels.cpu.function import template
from opconform.device_kernels.cpu.map import map_, mapper
from opconform.device_kernels.cpu.runtime import launch
from opconform.device_kernels.formulas.trace import INDEX
from opconform.harness.dtypes import float32, float64, int64


def difference(x, y):
    return x - y


def sum_and_index(x, y, index, offset):
    return x + y, index + offset


def view(rng, shape, dtype):
    """Random integers under a random order of axes, with steps, reversals and broadcast axes."""
    shape = [size if rng.random() < 0.8 else 1 for size in shape]
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1, 3], len(shape))[order]
    base = rng.integers(0, 50, [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)])
    return np.asarray(base, dtype)[..., *(slice(None, None, step) for step in steps)].transpose(np.argsort(order))


sizes = st.sampled_from([0, 1, 2, 3, 7, 8, 15, 16, 17, 33, 64, 70, 300, 600, 4097, 70001])
shapes = st.lists(sizes, max_size=4).filter(lambda shape: np.prod(np.maximum(shape, 1)) < 300_000)
dtypes = st.sampled_from(["int8", "float16", "float32", "int64", "complex128"])


@settings(max_examples=400, deadline=None, derandomize=True)
@given(shapes, dtypes, st.integers(0, 2**32))
def test_any_layouts_agree_with_numpy(shape, dtype, seed):
    rng = np.random.default_rng(seed)
    x, y = view(rng, shape, dtype), view(rng, shape[rng.integers(2) :], dtype)
    np.testing.assert_array_equal(mapper(difference)(x, y), np.asarray(x - y), strict=True)

    total, index = map_(sum_and_index, None, x, y, INDEX, 5)
    assert total.flags.c_contiguous
    np.testing.assert_array_equal(total, x + y)
    np.testing.assert_array_equal(index.ravel(), np.arange(total.size) + 5)

    x, y = view(rng, shape, dtype), view(rng, shape, dtype)
    if np.broadcast_shapes(x.shape, y.shape) == x.shape:
        want = x - y
        assert map_(difference, None, x, y, out=x) is x
        np.testing.assert_array_equal(x, want)


def test_a_mapper_follows_the_memory_order_of_its_operands():
    x = np.ones((5, 6, 7), np.float32).transpose(2, 0, 1)
    assert mapper(difference)(np.ones(6, np.float32), x).strides == x.strides


@pytest.mark.parametrize(
    ("operands", "out", "error", "message"),
    [
        ((np.ones(2), np.ones(3)), None, ValueError, "do not broadcast"),
        ((np.ones(2), np.ones(2)), np.ones(1), ValueError, "shape of `out`"),
        ((np.ones(2), np.ones(2, ">f8")), None, TypeError, "argument 1"),
        ((np.ones(2), "2"), None, TypeError, "argument 1"),
        ((np.ones(2), np.ones(2, np.float32)), None, TypeError, "mixes float64 and float32"),
        ((np.ones(2),) * 30, None, TypeError, "at most 24"),
        ((np.broadcast_to(1.0, (1 << 40, 1)), np.broadcast_to(1.0, 1 << 40)), None, ValueError, "too big"),
    ],
)
def test_bad_operands_are_refused(operands, out, error, message):
    with pytest.raises(error, match=message):
        map_(difference, None, *operands, out=out)


def test_calls_leak_no_references():
    x = np.ones(100_000, np.float32)
    counts = []
    for _ in range(3):
        map_(sum_and_index, None, x, x, INDEX, 1)
        map_(difference, None, x, x, out=x)
        counts.append((sys.getrefcount(x), sys.getrefcount(float32), sys.getrefcount(int64)))
    assert counts[1] == counts[2]


@pytest.mark.parametrize("size", [buffers.SMALLEST // 16, buffers.SMALLEST])
def test_a_buffer_is_reused_only_when_no_view_of_it_is_left(size):
    x = np.ones(size, np.float32)
    live = [mapper(difference)(x, float(each)) for each in range(20)]
    assert [set(each.tolist()) for each in live] == [{1 - each} for each in range(20)]
    kept = mapper(difference)(x, 3.0)[5:].reshape(-1, 1)
    for _ in range(20):
        assert not np.shares_memory(mapper(difference)(x, x), kept)
    assert (kept == -2).all()
    assert len({id(mapper(difference)(x, x).base) for _ in range(20)}) == 1


def subtracts(value):
    x = np.full(1 << 20, value, np.float32)
    return all((mapper(difference)(x, 1.0) == value - 1).all() for _ in range(10))


def test_python_threads_share_the_pool():
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(subtracts, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_pool_survives_a_fork():
    assert subtracts(3)
    if (child := os.fork()) == 0:
        os._exit(0 if subtracts(4) else 1)
    assert os.waitpid(child, 0)[1] == 0


@template
def add_to_each(f):
    out, amounts = f.argument(), f.argument()
    with f.range(f.begin, f.end) as i:
        f.store(out + 8 * i, f.load(out + 8 * i, float64) + f.load(amounts + 8, float64), float64)
        with f.when(i == f.load(amounts, int64)):
            f.report(i)


@pytest.mark.parametrize(("count", "grain"), [(0, 1), (9, 100), (9, 1), (100_003, 7)])
def test_a_launch_does_each_item_once(count, grain):
    out = np.zeros(count + 1)
    assert launch(add_to_each(), count, grain, out, (8, 0.5)) == (8 if count else 0)
    assert out.tolist() == [0.5] * count + [0]


def test_a_damaged_cache_is_rebuilt(tmp_path):
    script = (
        "from opconform.device_kernels.cpu.jit import load; import ctypes;"
        "print(ctypes.CFUNCTYPE(ctypes.c_int)(load('define i32 @f() { ret i32 7 }', ['f'])[0])())"
    )
    for _ in range(2):
        environment = os.environ | {"OPCONFORM_CACHE": str(tmp_path)}
        assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "7\n"
        for path in (tmp_path / "cpu").iterdir():
            path.write_bytes(path.read_bytes()[:-50])
