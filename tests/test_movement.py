"""The CPU's data-movement kernels, on the sizes and strides that choose each of their loop bodies."""

import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.device_kernels.cpu.engine import CPU
from opconform.device_kernels.ops import bind
from opconform.device_kernels.regions import Region
from opconform.harness.dtypes import INT, bfloat16, float16

KERNELS, GRADIENTS, _ = bind(CPU)
ONE_OF_EACH_SIZE = [np.dtype(name) for name in ("int8", "float16", "float32", "int64", "complex128")]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def noise(shape, dtype, seed=0):
    """Random bits, so NaNs with payloads too."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(size), dtype).reshape(shape)


def assert_same_bits(got, want):
    assert (got.shape, got.dtype, got.flags.c_contiguous) == (want.shape, want.dtype, True)
    assert got.tobytes() == want.tobytes()


@st.composite
def views(draw, min_rank=0, sizes=(0, 1, 2, 3, 8, 16, 17, 33, 70)):
    """Stepped, reversed, broadcast and transposed."""
    shape = draw(st.lists(st.sampled_from(sizes), min_size=min_rank, max_size=3))
    steps = [draw(st.sampled_from([1, 1, 1, 2, 3, 4, -1, -2, 0])) for _ in shape]
    base = noise(
        [n * abs(step) or 1 for n, step in zip(shape, steps, strict=True)], draw(st.sampled_from(ONE_OF_EACH_SIZE))
    )
    view = base[
        *(slice(0, 0) if not n else slice(None, None, step or 1) for n, step in zip(shape, steps, strict=True)), ...
    ]
    return np.broadcast_to(view, shape).transpose(draw(st.permutations(range(len(shape)))))


@seeded
@given(views(), st.sampled_from([1, 1, 2, 3, 4, -1]))
def test_copy_writes_its_target_and_nothing_else(x, step):
    got = noise([abs(step) * size + 2 for size in x.shape], x.dtype, seed=1).copy()
    want = got.copy()
    inside = (*(slice(1, 1 + abs(step) * size) for size in x.shape), ...)
    stepped = (*(slice(None, None, step),) * x.ndim, ...)
    target = got[inside][stepped]
    want[inside][stepped] = x
    if x.size:
        CPU.copy([(Region(0, x.dtype, x.shape, target.strides), Region(1, x.dtype, x.shape, x.strides))])(target, x)
    assert_same_bits(got, want)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
def test_large_copies_cross_blocks_and_threads(dtype):
    x = noise((3, 517, 1031), dtype)
    for view in x, x.T, x.swapaxes(1, 2), x[..., ::-1], x[..., ::2], x[..., :3], np.broadcast_to(x[..., :1], x.shape):
        assert_same_bits(KERNELS["reshape"](view, (-1,)), view.flatten())
    assert_same_bits(KERNELS["matrix_transpose"](x[..., ::2]), x[..., ::2].mT.copy())


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("shape", [(517, 1031), (3, 200_003), (1, 400_009)])
def test_large_stacks_take_turns_and_lose_nothing(shape, axis):
    layers = [noise(shape, "float32", seed) for seed in range(3)]
    assert_same_bits(stacked := KERNELS["stack"](layers, axis=axis), np.stack(layers, axis))
    for got, want in zip(KERNELS["unstack"](stacked, axis=axis), layers, strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("value", [0.0, -0.0, 3.0])
def test_long_fills_keep_every_bit(value):
    assert_same_bits(KERNELS["full"](70_001, value, dtype=float16), np.full(70_001, value, float16))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
def test_copies_of_pixels(dtype):
    for x in (each.reshape(-1, 3) for each in fenced(3 * 1001, dtype)):
        x[...] = noise(x.shape, dtype)
        for view in x[::-1], x[:, ::-1], x[:, 1:], np.broadcast_to(x.reshape(-1, 1), (x.size, 2)):
            assert_same_bits(KERNELS["reshape"](view, (-1,)), view.flatten())


@pytest.mark.parametrize("width", [2, 3, 17, 64, 2049, 32769])
def test_rows_of_any_width_are_taken_and_put_back(width):
    x, order = noise((40, width), "int8"), np.arange(40)[::-1]
    assert_same_bits(KERNELS["take"](x, order, axis=0), x[::-1])
    assert_same_bits(KERNELS["scatter"](x, np.broadcast_to(order[:, None], x.shape), x, axis=0), x[::-1])


def test_a_plan_is_not_shared_between_layouts_or_equal_values():
    x = noise((4, 4), "float32")
    for view in x, x.T, x.view("int32"):
        assert_same_bits(KERNELS["flip"](view, axis=0), view[::-1])
    for value in 0.0, -0.0, False, 0:
        assert_same_bits(KERNELS["full"]((3,), value, dtype=x.dtype), np.full(3, value, x.dtype))
        assert_same_bits(KERNELS["pad"](x, ((1, 0),) * 2, mode="constant", value=value)[0], np.full(5, value, x.dtype))


def test_a_plan_is_not_shared_between_keywords_or_integers_that_wrap_alike():
    x = np.arange(5)
    assert KERNELS["slice"](x, axes=(0,), starts=(1,), ends=(3,), steps=None).size == 2
    assert KERNELS["slice"](x, axes=(0,), ends=(1,), starts=(3,), steps=None).size == 0
    for end, size in (-1, 4), (2**64 - 1, 5), (-(2**64) - 1, 0):
        assert KERNELS["slice"](x, axes=(0,), starts=(0,), ends=(end,), steps=None).size == size


def test_a_call_keeps_no_reference():
    x, indices = np.ones((4, 4)), np.array([9])
    before = sys.getrefcount(x), sys.getrefcount(indices)
    for _ in range(3):
        first, _ = KERNELS["split"](x, 2, axis=0)
        assert sys.getrefcount(first) == 2
        with pytest.raises(IndexError):
            KERNELS["take"](x, indices, axis=0)
    assert (sys.getrefcount(x), sys.getrefcount(indices)) == before


def test_threads_share_a_kernel_while_its_plans_are_evicted():
    x = noise((200_000,), "int32")

    def rolls(first):
        return all((KERNELS["roll"](x, by, axis=0)[by:] == x[:-by]).all() for by in range(first, first + 200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(rolls, [1, 1, 150, 300]))


def fenced(size, dtype):
    """Two arrays: one starts, and the other ends, at a page that cannot be read."""
    dtype = np.dtype(dtype)
    pages = -(-size * dtype.itemsize // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), "uint8")
    for fence in memory, memory[-mmap.PAGESIZE :]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    inside = memory[mmap.PAGESIZE : -mmap.PAGESIZE].view(dtype)
    return inside[:size], inside[-size:]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_nothing_is_read_beyond_an_operand(dtype):
    for x, mask in zip(fenced(17 * 17 * 5, dtype), fenced(17 * 17 * 5, "bool"), strict=True):
        for view in x, x[::-1], x[::2], x[::3], x[1::3], x[2::3], x[::4], x.reshape(17, -1).T:
            assert not KERNELS["reshape"](view, (-1,)).any()
            assert not KERNELS["add"](view, view).any()
        assert KERNELS["masked_select"](x, mask).size == 0
        for shape, size in ((1, 17, 85, 1), 2), ((1, 17, 5, 17), 2), ((5, 17, 17, 1), 17):
            if dtype == "float32":
                assert not pooled("max_pool2d", x.reshape(shape), size, 1, "NHWC").any()


def pooled(name, x, size, stride, layout, g=None):
    own = {"dilation": 1} if name == "max_pool2d" else {"count_include_pad": True}
    attributes = {"kernel_size": size, "stride": stride, "padding": 0, "ceil_mode": False, "layout": layout, **own}
    return KERNELS[name](x, **attributes) if g is None else GRADIENTS[name](g, x, **attributes)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("width", "channels", "size", "stride"),
    [(70, 1, 2, 1), (70, 1, 4, 5), (70, 3, 2, 3), (9, 19, 4, 2), (9, 128, 2, 2), (70, 1, 32, 33), (9, 1, 8, 8)],
)
def test_pooling_with_each_use_of_the_lanes(width, channels, size, stride, dtype):
    x = np.random.default_rng(0).integers(-50, 0, (2, 33, width, channels)).astype(dtype)
    x[1, 1, 1, 0] = np.nan

    def cells(image):
        windows = np.lib.stride_tricks.sliding_window_view(image, (size, size), (1, 2))[:, ::stride, ::stride]
        return windows.reshape(*windows.shape[:4], -1)

    np.testing.assert_array_equal(pooled("max_pool2d", x, size, stride, "NHWC"), cells(x).max(-1))
    np.testing.assert_array_equal(pooled("avg_pool2d", x, size, stride, "NHWC"), cells(x).mean(-1))
    positions, g = cells(np.arange(x.size).reshape(x.shape)), np.ones(cells(x).shape[:-1], dtype)
    winners = np.take_along_axis(positions, cells(x).argmax(-1, keepdims=True), -1)
    for name, sources in ("max_pool2d", winners), ("avg_pool2d", positions):
        want = np.bincount(sources.ravel(), minlength=x.size) / sources.shape[-1]
        np.testing.assert_array_equal(pooled(name, x, size, stride, "NHWC", g).ravel(), want)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_convolution_is_the_same_in_batches_and_bands(layout, monkeypatch):
    rng = np.random.default_rng(0)
    x, weight, bias = (rng.integers(-3, 4, shape).astype("float32") for shape in ((5, 4, 4, 4), (4, 2, 3, 3), 4))
    attributes = {"stride": 1, "padding": 1, "dilation": 1, "groups": 2, "layout": layout}

    def results():
        return KERNELS["conv2d"](x, weight, bias, **attributes), *GRADIENTS["conv2d"](x, x, weight, bias, **attributes)

    whole = results()
    for size in 5000, 1800:  # two images, and three rows
        monkeypatch.setattr("opconform.device_kernels.ops.convolution.BATCH_BYTES", size)
        np.testing.assert_equal(results(), whole)


def test_the_generator_is_splitmix64():
    def outputs(state):
        while True:
            word = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
            yield word ^ word >> 31
            state = (state + 0x9E3779B97F4A7C15) % 2**64

    key = next(outputs(0x9E3779B97F4A7C15))
    assert key == 0xE220A8397B1DCDAF  # the published first output for seed 0
    got = KERNELS["uniform"]((50_000,), low=0.0, high=1.0, seed=0, dtype=np.dtype("float64"))
    assert got.tolist() == [(word >> 11) / 2**53 for word, _ in zip(outputs(key), got, strict=False)]


def test_many_operands():
    x = noise((3000, 2), "int16")
    assert_same_bits(KERNELS["stack"](list(KERNELS["unstack"](x, axis=0)), axis=1), x.T)


@seeded
@given(views(min_rank=1, sizes=(1, 2, 3, 9)), st.sampled_from(["reflect", "edge", "wrap"]), st.data())
def test_pad_may_be_wider_than_the_input(x, mode, data):
    widths = tuple(data.draw(st.tuples(st.integers(0, 12), st.integers(0, 12))) for _ in x.shape)
    origins = np.pad(np.arange(x.size).reshape(x.shape), widths, mode)
    assert_same_bits(KERNELS["pad"](x, widths, mode=mode, value=0), x.flatten()[origins])
    counts = GRADIENTS["pad"](np.ones(origins.shape), np.ones(x.shape), widths, mode=mode, value=0)
    np.testing.assert_array_equal(counts.ravel(), np.bincount(origins.ravel()))


@seeded
@given(views(min_rank=1, sizes=(1, 2, 9, 40)), st.data())
def test_gathers_and_scatters_match_numpy(x, data):
    axis, rng = data.draw(st.integers(-x.ndim, x.ndim - 1)), np.random.default_rng(0)
    size = x.shape[axis]
    indices = rng.integers(-size, size, 22)[::-2]
    assert_same_bits(KERNELS["take"](x, indices, axis=axis), x.take(indices, axis))
    shuffled = rng.random(x.shape).argsort(axis)
    assert_same_bits(KERNELS["take_along_axis"](x, shuffled, axis=axis), np.take_along_axis(x, shuffled, axis))
    assert_same_bits(KERNELS["scatter"](x, shuffled, x, axis=axis), np.take_along_axis(x, shuffled.argsort(axis), axis))


@pytest.mark.parametrize("dtype", INT, ids=str)
def test_an_index_out_of_range_is_named(dtype):
    x, limits = np.zeros((5, 9), "float32"), np.iinfo(dtype)
    for index in (5, limits.max, *((-6, limits.min) if limits.min else ())):
        indices = np.array([0, index, 1], dtype)
        for call in (
            lambda indices: KERNELS["take"](x, indices, axis=0),
            lambda indices: KERNELS["take"](x[:, :0], indices, axis=0),
            lambda indices: KERNELS["take"](x[:0], indices[1:], axis=0),
            lambda indices: KERNELS["gather_nd"](x, np.stack([indices, indices], 1)),
            lambda indices: KERNELS["scatter"](x[:, 0], indices, x[:3, 0], axis=0),
            lambda indices: KERNELS["one_hot"](indices, 5, dtype=None),
        ):
            with pytest.raises(IndexError, match=f"index {index} is out of range"):
                call(indices)


def test_embedding_and_one_hot_refuse_negative_indices():
    with pytest.raises(IndexError, match=r"index -1 is out of range \[0, 3\)"):
        KERNELS["embedding"](np.zeros((3, 2)), np.array([-1]), padding_idx=None)
    with pytest.raises(IndexError, match="index -1"):
        KERNELS["one_hot"](np.array([-1]), 3, dtype=None)


def test_a_bad_index_is_found_by_any_thread_and_does_not_stick():
    x, indices = np.ones(3, "float32"), np.zeros(300_000, "int64")
    for position in 0, 150_000, -1:
        indices[position] = 3
        with pytest.raises(IndexError, match="index 3"):
            KERNELS["take"](x, indices, axis=0)
        indices[position] = 0
        assert KERNELS["take"](x, indices, axis=0).all()


@pytest.mark.parametrize(("shape", "axis"), [((200_000,), 0), ((700, 900), 0), ((700, 900), 1), ((40, 50, 300), 1)])
def test_threads_lose_no_update(shape, axis):
    indices = np.random.default_rng(0).integers(0, 2, shape)
    got = KERNELS["scatter_add"](np.zeros(shape, "int32"), indices, np.ones(shape, "int32"), axis=axis)
    np.testing.assert_array_equal(got.take(1, axis), indices.sum(axis))
    assert got.sum() == indices.size


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_half_types_accumulate_in_float32(dtype):
    ones, indices = np.ones((4096, 19), dtype), np.zeros(4096, "int64")
    assert KERNELS["scatter_add"](ones[:1, 0] - ones[0, 0], indices, ones[:, 0], axis=0) == 4096
    assert (GRADIENTS["embedding"](ones, ones[:1], indices, padding_idx=None) == 4096).all()


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 200_003])
def test_selection_by_mask(size, dtype):
    x, mask = noise((size, 3), dtype), noise((size, 3), "int8", seed=1) > 0
    assert_same_bits(KERNELS["masked_select"](x.T, mask.T), x.T[mask.T])
    np.testing.assert_array_equal(KERNELS["nonzero"](mask), mask.nonzero())


def test_repeat_by_counts():
    x, counts = noise((1000,), "float32"), np.random.default_rng(0).integers(0, 4, 1000)
    assert_same_bits(KERNELS["repeat"](x, counts, axis=None), x.repeat(counts))
    for wrong, message in ([2, -3], "negative count -3"), ([2**63 - 1] * 2, "too many"):
        with pytest.raises(ValueError, match=message):
            KERNELS["repeat"](x[:2], np.array(wrong), axis=0)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "uint32", "int32", "float32", "float64"])
@pytest.mark.parametrize("count", [1, 7, 600])
def test_ties_keep_their_order(dtype, count):
    pool = [0, 1, 2, 255] if np.dtype(dtype).kind != "f" else [-np.inf, -0.0, 0.0, 1, np.nan, -np.nan]
    x = np.random.default_rng(0).choice(np.array(pool, dtype), (9, 600))
    rank = np.nan_to_num(x.astype(float), nan=1e9)
    for largest in False, True:
        order = np.argsort(-rank if largest else rank, stable=True)
        assert_same_bits(KERNELS["topk"](x, count, axis=-1, largest=largest)[1], order[:, :count])
        assert_same_bits(KERNELS["sort"](x, axis=-1, descending=largest, stable=True), np.take_along_axis(x, order, -1))
