"""The places cuda:N, over a stand-in for CuPy, and cuda-emulator."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

cupy = pytest.importorskip("cupy")

from fake_gpu import PROPERTIES, load_gpu  # noqa: E402

from opconform.device_kernels.cuda import emulator, gpu, nvrtc  # noqa: E402
from opconform.device_kernels.cuda.cache import CompileError  # noqa: E402
from opconform.harness.dtypes import bfloat16  # noqa: E402
from opconform.harness.errors import Unavailable  # noqa: E402
from opconform.harness.memory import VIEWS, lay_out  # noqa: E402


@pytest.fixture(scope="module")
def place():
    return load_gpu().place("0")


def call(place, op, *operands, **attributes):
    return place.to_host(place.kernels[op](*map(place.to_device, operands), **attributes))


@pytest.mark.skipif(cupy.is_available(), reason="there is a GPU")
def test_no_gpu_is_explained():
    with pytest.raises(Unavailable, match=r"no GPU was found .* cuda-emulator"):
        gpu.place("0")


@pytest.mark.parametrize(("argument", "message"), [("1", "no GPU number 1"), ("-1", "device number"), ("x", "'x'")])
def test_bad_device_is_named(argument, message):
    with pytest.raises(Unavailable, match=message):
        load_gpu().place(argument)


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_keeps_its_layout_on_the_device(place, view):
    x = lay_out(np.arange(60).reshape(3, 4, 5).astype(bfloat16), view)
    on_device = place.to_device(x)
    assert on_device.strides == x.strides
    assert on_device.data.ptr - on_device.data.mem.ptr == (
        x.ctypes.data - x.base.ctypes.data if x.base is not None else 0
    )
    np.testing.assert_array_equal(call(place, "negative", x), -x)


def test_kernels_run_on_their_own_device():
    module = load_gpu(count=2)
    call(module.place("1"), "negative", np.ones(3, bfloat16))
    assert (module.cupy.launched_on, module.cupy.current) == ({1}, 0)


def test_an_illegal_access_makes_the_place_unhealthy():
    module = load_gpu()
    place = module.place("0")
    x = place.to_device(np.ones(3, bfloat16))
    assert place.healthy()
    module.cupy.broken = True
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        place.to_host(x)
    assert not place.healthy()


@pytest.mark.parametrize(("workers", "share"), [("1", 0), ("6", 1 / 8)])
def test_workers_share_the_memory(monkeypatch, workers, share):
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", workers)
    module = load_gpu()
    module.place("0")
    assert module.cupy.limit == PROPERTIES["totalGlobalMem"] * share


def test_library_is_given_no_half_type_negative_nan_or_float32_subnormal(place):
    sorted_ = call(place, "sort", np.float32([-np.nan, 1]), axis=0, descending=False, stable=True)
    assert sorted_[0] == 1 and not np.signbit(sorted_[1])
    assert call(place, "isin", np.float32([0, 1e-45]), np.float32([1e-45]), invert=False).tolist() == [False, True]
    ones = np.ones((2, 300), bfloat16)
    np.testing.assert_array_equal(call(place, "matmul", ones, ones.T), np.full((2, 2), 300, bfloat16), strict=True)


def test_nvrtc_gives_a_cubin_or_its_log():
    assert nvrtc.cubin("__global__ void k() {}").read_bytes().startswith(b"\x7fELF")
    with pytest.raises(CompileError, match="nonsense"):
        nvrtc.cubin("__global__ void k() { nonsense; }")


def test_emulator_leaves_out_library_ops_and_can_compile_for_a_gpu():
    place = emulator.place("sm_90")
    assert {"exp", "softmax", "max_pool2d"} <= set(place.kernels)
    assert not {"matmul", "conv2d", "sort"} & {*place.kernels, *place.gradients}
    assert call(place, "softmax", np.zeros(4, np.float16), axis=0).tolist() == [0.25] * 4
    with pytest.raises(Unavailable, match="sm_90"):
        emulator.place("0")
    with pytest.raises(Unavailable, match="cannot compile for sm_12"):
        emulator.place("sm_12")


def test_a_sticky_error_fails_its_own_case_alone(tmp_path):
    backend = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
from pathlib import Path
from fake_gpu import load_gpu

def place(argument):
    gpu, marker = load_gpu(), Path(__file__).with_name("broke")
    place = gpu.place("0")
    negative = place.kernels["negative"]

    def breaks_once(x):
        if not marker.exists():
            marker.touch()
            gpu.cupy.broken = True
        return negative(x)

    place.kernels["negative"] = breaks_once
    return place
"""
    (tmp_path / "sticky.py").write_text(backend)
    options = "--place sticky.py --op negative --dtype int32 --level quick -n 0 --out ."
    done = subprocess.run([sys.executable, "-m", "opconform", "run", *options.split()], cwd=tmp_path, check=False)
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert done.returncode == 1
    assert sum(result["failed"] for result in results) == 1
    assert sum(result["cases"] for result in results) > 10


def test_signs_that_a_gpu_drops_are_kept(place):
    assert np.signbit(place.to_host(place.kernels["full"]((2,), -0.0, dtype=np.dtype(np.float32)))).all()
    assert call(place, "signbit", np.uint16([0xFE00, 0x7E00]).view(np.float16)).tolist() == [True, False]
