// What nvcc gives every .cu file, for g++: vector types, intrinsics, launches and the common runtime calls.
#pragma once

#define __assert_fail emulator_assert_fail  // a failed assertion ends the launch, not the process
#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

// NVIDIA's cuda_fp16.h and cuda_bf16.h work on the host. These guards make them use the vector types below.
#define __VECTOR_TYPES_H__
#define __VECTOR_FUNCTIONS_H__
#define __DEVICE_LAUNCH_PARAMETERS_H__

#define EMULATOR_VECTORS(name, T)                                                   \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };     \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                        \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)
#undef EMULATOR_VECTORS
struct int3 { int x, y, z; };
struct float3 { float x, y, z; };
inline int3 make_int3(int x, int y, int z) { return {x, y, z}; }
inline float3 make_float3(float x, float y, float z) { return {x, y, z}; }

inline int __syncthreads_count(int vote, int line = __builtin_LINE()) { return emulator::barrier(vote, line); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return emulator::barrier(vote, line) != 0; }
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) { return emulator::barrier(!vote, line) == 0; }
inline int __any_sync(unsigned mask, int vote, int line = __builtin_LINE()) {
  return __ballot_sync(mask, vote, line) != 0;
}
inline int __all_sync(unsigned mask, int vote, int line = __builtin_LINE()) { return !__any_sync(mask, !vote, line); }
inline unsigned __activemask(int line = __builtin_LINE()) {
  return emulator::collective(emulator::ACTIVE, ~0u, 1, 0, line);
}
inline void __threadfence() {}
inline void __threadfence_block() {}

template <class T>
T __ldg(const T* address) { return *address; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned x, unsigned y) { return uint64_t(x) * y >> 32; }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline double rsqrt(double x) { return 1 / sqrtl(x); }
// The fast approximations are as accurate here as the functions that they approximate.
#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf
#define __powf powf
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __float2int_rn(float x) { return x != x ? 0 : fmin(fmax(rint(x), INT32_MIN), INT32_MAX); }
inline float __fdividef(float x, float y) { return x / y; }

// As fmin and fmax do, these ignore a NaN.
template <class X, class Y>
auto min(X x, Y y) -> decltype(x + y) { return y < x || x != x ? y : x; }
template <class X, class Y>
auto max(X x, Y y) -> decltype(x + y) { return y > x || x != x ? y : x; }

enum cudaError_t { cudaSuccess = 0, cudaErrorMemoryAllocation = 2, cudaErrorLaunchFailure = 719 };
enum cudaMemcpyKind {
  cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
using cudaStream_t = struct CUstream_st*;
constexpr unsigned cudaHostRegisterDefault = 0, cudaHostRegisterReadOnly = 8;

// A kernel may touch only memory from cudaMalloc or cudaHostRegister.
cudaError_t cudaMalloc(void** address, size_t bytes);
cudaError_t cudaFree(void* address);
cudaError_t cudaHostRegister(const void* address, size_t bytes, unsigned flags = cudaHostRegisterDefault);
cudaError_t cudaHostUnregister(const void* address);
cudaError_t cudaPeekAtLastError();
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t error);

template <class T>
cudaError_t cudaMalloc(T** address, size_t bytes) { return cudaMalloc((void**)address, bytes); }
inline cudaError_t cudaDeviceSynchronize() { return cudaPeekAtLastError(); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaPeekAtLastError(); }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return memcpy(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t = 0) {
  return cudaMemcpy(to, from, bytes, kind);
}
inline cudaError_t cudaMemset(void* to, int byte, size_t bytes) { return memset(to, byte, bytes), cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t = 0) {
  return cudaMemset(to, byte, bytes);
}

namespace emulator {

// Launches over all registered memory, and leaves a fault for cudaGetLastError.
void launch_from_host(Launch launch);

template <class Kernel>
struct Launcher {
  const char* name;
  Kernel kernel;

  auto operator()(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = 0) const {
    return [=, *this](auto... arguments) {
      auto call = [=, kernel = kernel] { kernel(arguments...); };
      auto thread = [](const char* closure) { (*(const decltype(call)*)closure)(); };
      launch_from_host({name, thread, (const char*)&call, sizeof call, grid, block, shared_bytes, nullptr, 0, true});
    };
  }
};
template <class Kernel>
Launcher(const char*, Kernel) -> Launcher<Kernel>;

}  // namespace emulator

// `EMULATOR_KERNEL(kernel)(grid, block)(arguments)` is `kernel<<<grid, block>>>(arguments)`.
#define EMULATOR_KERNEL(...) emulator::Launcher{#__VA_ARGS__, [=](auto... arguments) { __VA_ARGS__(arguments...); }}
