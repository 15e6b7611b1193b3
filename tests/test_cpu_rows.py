"""The CPU's reduce and scan templates, in every direction, layout and way of sharing rows among threads."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

from opconform.device_kernels.cpu.engine import CPU
from opconform.device_kernels.engine import Monoid
from opconform.device_kernels.formulas.trace import where
from opconform.device_kernels.layout import plan_rows
from opconform.device_kernels.rows import SUM, Row, trace_rows
from opconform.harness.dtypes import float32, int64

seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)


def integers(shape, dtype=np.int64):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def every_feature(row, x, weight, shift):
    """Exact in any order, with two passes, the index, the count, a scalar, and both kinds of result."""
    total = row.sum(x * row.index)
    spread = row.sum((x - total) * weight)
    return spread + row.count, x * total - spread + shift


def assert_every_feature(x, weight, axes):
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    index = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    total = np.sum(x * index, axes, keepdims=True)
    spread = np.sum((x - total) * weight, axes, keepdims=True)
    per_row, per_element = CPU.reduce(every_feature, (int64, int64), x, weight, 7, axis=axes, keepdims=True)
    np.testing.assert_array_equal(per_row, spread + index.size, strict=True)
    np.testing.assert_array_equal(per_element, x * total - spread + 7, strict=True)


@st.composite
def views(draw):
    whole = integers(draw(array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=19)))
    x = np.asarray(whole[draw(basic_indices(whole.shape, allow_newaxis=True))])
    x = x.transpose(draw(st.permutations(range(x.ndim))))
    return np.broadcast_to(x, [draw(st.sampled_from([1, 3])) if size == 1 else size for size in x.shape])


@seeded
@given(views(), st.data())
def test_reduce_takes_any_view_and_axes(x, data):
    axes = tuple(axis for axis in range(x.ndim) if data.draw(st.booleans()))
    weight = integers([data.draw(st.sampled_from([1, size])) for size in x.shape])
    assert_every_feature(x, weight, axes)


@pytest.mark.parametrize("step", [1, 2, 3, -1])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((200_003,), (0,)),
        ((3, 70_001), (1,)),
        ((70_001, 3), (0,)),
        ((70_001, 3), (1,)),
        ((70, 4_099), (0,)),
        ((301, 3, 211), (0, 2)),
        ((5, 301, 131), (1,)),
    ],
)
def test_reduce_shares_large_arrays_among_threads(shape, axes, step):
    x = integers((*shape[:-1], shape[-1] * abs(step)))[..., ::step]
    assert_every_feature(x, integers(shape[-1:]), axes)


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 20, 20, 10), (1, 2, 3)), ((3, 64, 9, 8), (0, 2, 3)), ((5, 1700), (1,))]
)
def test_operands_whose_innermost_axis_is_short_are_repacked(shape, axes):
    assert_every_feature(np.asfortranarray(integers(shape)), integers(shape[-1:]), axes)


@pytest.mark.parametrize("axis", [0, 1])
def test_an_operand_larger_than_any_cache(axis):
    x = integers((2048, 3100))
    np.testing.assert_array_equal(CPU.reduce(Row.sum, int64, x, axis=axis), x.sum(axis))


def test_results_follow_the_memory_order_of_the_operands():
    x = integers((4, 5, 6)).transpose(2, 0, 1)
    _, per_element = CPU.reduce(every_feature, (int64, int64), x, integers(()), 7, axis=0)
    assert per_element.strides == x.strides


def test_axes_that_step_evenly_become_one_loop():
    x = np.empty((2, 3, 4, 5), float32)
    plan = plan_rows([(x.shape, x.strides)], [(4, True)], (-1, -2), keepdims=False, indexed=True)
    assert ([loop.size for loop in plan.kept], [loop.size for loop in plan.reduced], plan.along) == ([6], [20], True)


def test_independent_folds_share_a_pass_and_unused_ones_cost_nothing():
    def formula(row, x):
        row.prod(x)
        return row.sum(x - row.max(x)) + row.min(x)

    assert [len(each.folds) for each in trace_rows(formula, (float32,), (float32,)).passes] == [2, 1]


def test_a_sum_is_the_same_on_every_call():
    x = np.random.default_rng(0).standard_normal((1000, 1000), np.float32)
    for axis in (None, 0):
        assert len({CPU.reduce(Row.sum, float32, x, axis=axis).tobytes() for _ in range(30)}) == 1


LAST_NONZERO = Monoid(lambda earlier, later: where(later != 0, later, earlier), lambda dtype: (0,))


@seeded
@given(views().filter(lambda x: x.ndim), st.data())
def test_scan_takes_any_view_and_axis(x, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    whole = np.full((*x.shape, 2), 99)
    out = data.draw(st.sampled_from([np.empty(x.shape, int64), np.flip(whole[..., 0]), np.empty(x.T.shape, int64).T]))
    CPU.scan(SUM, out, x, axis=axis)
    np.testing.assert_array_equal(out, np.cumsum(x, axis))
    assert np.all(whole[..., 1] == 99)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(3, 5), (203, 301), (9, 4_099)])
def test_scan_keeps_the_order_of_a_monoid_that_does_not_commute(shape, axis):
    x = integers(shape) // 8
    CPU.scan(LAST_NONZERO, out := np.empty_like(x), x, axis=axis)
    positions = np.maximum.accumulate(np.indices(shape)[axis] * (x != 0), axis)
    np.testing.assert_array_equal(out, np.take_along_axis(x, positions, axis))


_DIGEST = """
import hashlib, numpy as np
from opconform.device_kernels.cpu import KERNELS
x = np.random.default_rng(0).standard_normal((2, 150_001), np.float32)
print(hashlib.sha256(KERNELS["softmax"](x, axis=-1).tobytes()).hexdigest())
"""


def run_python(source, **environment):
    done = subprocess.run([sys.executable, "-c", source], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_result_depends_on_the_number_of_threads():
    assert run_python(_DIGEST, OPCONFORM_THREADS="1") == run_python(_DIGEST, OPCONFORM_THREADS="5")


_TAILS = """
import numpy as np
from opconform.device_kernels.cpu import KERNELS
x = np.random.default_rng(0).integers(-9, 10, (37, 41)).astype(np.float16)
for axis in (0, 1):
    assert np.array_equal(KERNELS["argmax"](x, axis=axis, keepdims=False), x.argmax(axis))
    assert np.array_equal(KERNELS["cumulative_sum"](x, axis=axis, dtype=None, include_initial=False), x.cumsum(axis))
"""


def test_tails_are_right_on_a_processor_with_no_vector_extension():
    run_python(_TAILS, OPCONFORM_CPU_FEATURES="")
