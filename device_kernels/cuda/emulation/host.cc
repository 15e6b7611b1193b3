// The runtime calls of host code that is compiled along with its kernels.
#include <algorithm>
#include <vector>

#include "runtime.h"

namespace {

thread_local std::vector<emulator::Region> registered;
thread_local cudaError_t last_error;
thread_local std::string last_fault;

}  // namespace

void emulator::launch_from_host(Launch launch) {
  launch.regions = registered.data();
  launch.region_count = registered.size();
  const char* message = emulator_launch(&launch);
  if (message && last_error == cudaSuccess) last_error = cudaErrorLaunchFailure, last_fault = message;
}

cudaError_t cudaHostRegister(const void* address, size_t bytes, unsigned flags) {
  registered.push_back({(const char*)address, bytes, !(flags & cudaHostRegisterReadOnly)});
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(const void* address) {
  auto region = std::find_if(registered.begin(), registered.end(), [&](auto& r) { return r.start == address; });
  if (region != registered.end()) registered.erase(region);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  if (posix_memalign(address, 256, bytes)) return cudaErrorMemoryAllocation;
  return cudaHostRegister(memset(*address, 0xff, bytes), bytes);
}

cudaError_t cudaFree(void* address) {
  cudaHostUnregister(address);
  free(address);
  return cudaSuccess;
}

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : error == cudaErrorLaunchFailure ? last_fault.c_str() : "out of memory";
}

// -fsanitize=thread also turns the standard library's atomics into calls.
extern "C" {

#define UPDATE_HOOK(bits, name, builtin)                                              \
  uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* address, uint##bits##_t value) { \
    return builtin(address, value, __ATOMIC_SEQ_CST);                                 \
  }
#define EXCHANGE_HOOK(bits, name)                                                                              \
  bool __tsan_atomic##bits##_##name(uint##bits##_t* address, uint##bits##_t* expected, uint##bits##_t value) { \
    return __atomic_compare_exchange_n(address, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);   \
  }
#define ATOMIC_HOOKS(bits)                                                                                         \
  uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t* at) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }  \
  UPDATE_HOOK(bits, store, __atomic_exchange_n)                                                                    \
  UPDATE_HOOK(bits, exchange, __atomic_exchange_n)                                                                 \
  UPDATE_HOOK(bits, fetch_add, __atomic_fetch_add)                                                                 \
  UPDATE_HOOK(bits, fetch_sub, __atomic_fetch_sub)                                                                 \
  EXCHANGE_HOOK(bits, compare_exchange_strong)                                                                     \
  EXCHANGE_HOOK(bits, compare_exchange_weak)
ATOMIC_HOOKS(8) ATOMIC_HOOKS(32) ATOMIC_HOOKS(64)

void __tsan_atomic_thread_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __tsan_vptr_update() {}
void __tsan_init() {}

}  // extern "C"
