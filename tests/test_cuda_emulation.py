"""The emulator runs correct CUDA as a GPU does, and names what is wrong with the rest."""

import ctypes
from functools import cache
from importlib.metadata import distributions

import numpy as np
import pytest

from opconform.device_kernels.cuda.cache import CompileError
from opconform.device_kernels.cuda.emulation.build import build, translate
from opconform.device_kernels.cuda.emulation.kernel import EmulatedKernel, KernelFault


@cache
def kernel(body, parameters="const float* x, float* out, int n"):
    return EmulatedKernel(f"__global__ void mine({parameters}) {{ int t = threadIdx.x; {body} }}", "mine", bare=True)


def run(body, *, grid=1, block=64, n=64, **options):
    x, out = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    x.flags.writeable = False
    kernel(body)(grid, block, (x, out, n), **options)
    return out


STAGE = "__shared__ float s[64]; s[t] = x[t];"
VECTOR = "struct alignas(16) V { float v[4]; }; if (!t) *(V*)out = *(const V*)(x + n);"
FAULTS = {
    "read before the write": (STAGE + "out[t] = s[63 - t];", "missing barrier"),
    "read of a later warp": (STAGE + "if (t < 32) out[t] = s[t + 32];", "missing barrier"),
    "read of an earlier warp": (STAGE + "if (t >= 32) out[t] = s[t - 32];", "missing barrier"),
    "warp barrier across warps": (STAGE + "__syncwarp(); out[t] = s[t ^ 32];", "missing barrier"),
    "no warp barrier": (STAGE + "out[t] = s[t ^ 1];", "missing barrier"),
    "write before the read": (STAGE + "__syncthreads(); out[t] = s[t ^ 32]; s[t] = 0;", "missing barrier"),
    "global race": ("out[0] = t;", "race: byte 2 of argument 1"),
    "write past the end": ("out[t + 1] = 1;", "out-of-bounds write of 4 bytes at byte 256 of argument 1"),
    "read before the start": ("out[t] = x[t - 1];", "out-of-bounds read of 4 bytes at byte -4 of argument 0"),
    "memset past the end": ("if (!t) __builtin_memset(out, 0, 5 * n);", "out-of-bounds write of 320 bytes"),
    "shared index": ("__shared__ float s[32], r[32]; s[t] = r[0] = 0;", "out-of-bounds index 32"),
    "dynamic shared": ("extern __shared__ float s[]; s[t] = 0;", "out-of-bounds write .* of shared memory"),
    "write to an input": ("((float*)x)[t] = 0;", "write of argument 0, which is read-only"),
    "shuffle in a branch": ("if (t < 16) out[t] = __shfl_down_sync(~0u, x[t], 16);", "divergent shuffle"),
    "shuffle against barrier": ("if (t % 2) __shfl_xor_sync(~0u, t, 2); __syncthreads();", "divergent shuffle"),
    "lane outside the mask": ("__shfl_sync(0xffff, t, 0);", "divergent shuffle"),
    "two barriers": ("if (t < 32) __syncthreads();\n else __syncthreads();", "divergent barrier: .* line 2"),
    "division": ("out[t] = n / t;", "integer division by zero"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_raised_with_the_kernels_name(name):
    body, message = FAULTS[name]
    with pytest.raises(KernelFault, match=f"^kernel mine: {message}"):
        run(body)
    assert run(STAGE + "__syncthreads(); out[t] = s[63 - t];").tolist() == list(range(63, -1, -1))


def test_vector_load_must_be_aligned():
    assert run(VECTOR, n=4)[:5].tolist() == [4, 5, 6, 7, 0]
    with pytest.raises(KernelFault, match=r"kernel mine: misaligned access.* 16 bytes"):
        run(VECTOR, n=1)


def test_race_between_blocks_is_allowed_on_request():
    with pytest.raises(KernelFault, match="race"):
        run("out[t] = blockIdx.x;", grid=2)
    assert set(run("out[t] = blockIdx.x;", grid=2, repeatable=False)) <= {0, 1}


def test_shuffles_follow_the_programming_guide():
    body = """
        out[t] = __shfl_sync(~0u, t, 9, 8); out[64 + t] = __shfl_up_sync(~0u, t, 3, 16);
        out[128 + t] = __shfl_down_sync(~0u, t, 3, 16); out[192 + t] = __shfl_xor_sync(~0u, t, 8, 8);
        out[256 + t] = __ballot_sync(t % 2 ? 0xaaaaaaaa : 0x55555555, t % 32 < 4);
    """
    out, t = np.zeros((5, 64), np.int64), np.arange(64)
    kernel(body, "long long* out")(1, 64, (out,))
    want = [t // 8 * 8 + 1, np.where(t % 16 < 3, t, t - 3), np.where(t % 16 < 13, t + 3, t), t & ~8, 5 << t % 2]
    np.testing.assert_array_equal(out, want)


def test_update_in_place_and_atomics_happen_once():
    values, total = np.ones(48, np.float32), np.zeros(1, np.uint32)
    body = "int i = blockIdx.y * 24 + threadIdx.y * 6 + t; a[i] += 1; b[i] *= 3; atomicAdd(total, 2);"
    kernel(body, "float* a, float* b, unsigned* total")((1, 2), (6, 4), (values, values[:], total))
    assert set(values) == {6} and total[0] == 96


def test_unwritten_shared_memory_is_poison():
    assert np.isnan(run("extern __shared__ float s[]; out[t] = s[t];", shared_mem=256)).all()


@pytest.mark.parametrize("options", [{"block": 1025}, {"grid": 0}, {"grid": (1, 65536)}, {"shared_mem": 2**20}])
def test_launch_that_a_gpu_refuses(options):
    with pytest.raises(KernelFault, match="invalid launch"):
        run(VECTOR, **options)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="argument 2 of kernel mine must be int32, not int64"):
        run(VECTOR, n=np.int64(4))
    with pytest.raises(TypeError, match="argument 2 of kernel mine must be int32, not float"):
        run(VECTOR, n=4.0)
    with pytest.raises(TypeError, match="takes 3 arguments, and got 0"):
        kernel(VECTOR)(1, 1, ())
    with pytest.raises(ValueError, match="grid=-1"):
        run(VECTOR, grid=-1)
    with pytest.raises(CompileError, match="nonsense"):
        kernel("nonsense;")


def test_template_with_nvidias_half_type():
    if not list(distributions(name="nvidia-cuda-cccl")):
        pytest.skip("cuda_fp16.h needs the other headers of the cuda extra")
    source = """\ufeff#include <cuda_fp16.h>\r
    template <int N> __global__ void scale(__half* x, __half by) { assert(N > threadIdx.x); x[threadIdx.x] *= by; }"""
    x, scale = np.float16([1, 2, 3]), EmulatedKernel(source, "scale<2>")
    scale(1, 2, (x, np.float16(0.5)))
    assert x.tolist() == [0.5, 1, 3]
    with pytest.raises(KernelFault, match=r"assertion `N > threadIdx.x` failed at line 2"):
        scale(1, 3, (x, np.float16(0.5)))


def test_host_code_launches_kernels():
    source = """
    #include <cuda_runtime.h>
    template <class T, int N> __global__ void fill(T* out) { out[threadIdx.x] = N; }
    extern "C" const char* host(int threads, int* result) {
      int* out;
      cudaMalloc(&out, 8);
      fill<int, 7><<<1, threads>>>(out);
      cudaMemcpy(result, out, 8, cudaMemcpyDeviceToHost);
      cudaFree(out);
      return cudaGetErrorString(cudaGetLastError());
    }"""
    host, result = ctypes.CDLL(str(build(translate(source)))).host, (ctypes.c_int * 2)()
    host.restype = ctypes.c_char_p
    assert host(3, result).startswith(b"kernel fill<int, 7>: out-of-bounds write")
    assert (host(2, result), list(result)) == (b"no error", [7, 7])


def test_an_edited_header_is_compiled_again(tmp_path):
    source, out = '#include "value.cuh"\n__global__ void mine(int* out) { *out = VALUE; }', np.zeros(1, np.int32)
    for value in (1, 2):
        (tmp_path / "value.cuh").write_text(f"#define VALUE {value}")
        EmulatedKernel(source, "mine", options=[f"-I{tmp_path}"])(1, 1, (out,))
        assert out[0] == value
