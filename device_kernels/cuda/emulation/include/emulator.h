// The core of CUDA C++ for g++: qualifiers, thread indices, barriers and shuffles.
// It includes nothing, so it costs nothing to compile. cuda_runtime.h has the rest.
#pragma once

#define __CUDA_EMULATOR__ 1
#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// One host thread runs a whole block, and the runtime can find a library's thread-local storage.
#define __shared__ thread_local

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
};

#ifndef EMULATOR_RUNTIME
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;
#endif
constexpr int warpSize = 32;

// The mathematics that a GPU does in hardware.
#define EMULATOR_MATH(T, f)                                                                             \
  extern "C" T sqrt##f(T) noexcept, fabs##f(T) noexcept, floor##f(T) noexcept, ceil##f(T) noexcept,     \
      trunc##f(T) noexcept, rint##f(T) noexcept, copysign##f(T, T) noexcept, fma##f(T, T, T) noexcept;
EMULATOR_MATH(float, f)
EMULATOR_MATH(double, )
#undef EMULATOR_MATH

namespace emulator {

using Size = decltype(sizeof 0);
using Bits = unsigned long long;

// Memory that a kernel may touch.
struct Region {
  const char* start;
  Size bytes;
  bool writable;
};

struct Launch {
  const char* name;
  void (*thread)(const char* arguments);
  const char* arguments;
  Size argument_bytes;
  dim3 grid, block;
  Size shared_bytes;
  const Region* regions;
  Size region_count;
  bool repeatable;  // whether both orders of threads must give the same result
};

enum Collective { SHUFFLE, VOTE, SYNC, ACTIVE };

// Null if the kernel ran cleanly, else what it did wrong.
extern "C" const char* emulator_launch(const Launch* launch) noexcept;
// Waits for the block, and counts the threads that vote true.
int barrier(bool vote, int line) noexcept;
// Waits for the lanes in `mask`. A shuffle gives the value of lane `source`; the others give a ballot.
Bits collective(Collective kind, unsigned mask, Bits value, int source, int line) noexcept;
int lane() noexcept;
extern char dynamic_shared[];
// Checks an address that is about to be updated atomically.
void atomic(const void* address, Size bytes) noexcept;
// The instructions cvt.f32.f16 and cvt.rn.f16.f32.
float from_float16(unsigned short bits) noexcept;
unsigned short to_float16(float value) noexcept;

template <class T>
T shuffle(unsigned mask, T value, int source, int line) {
  static_assert(sizeof value <= sizeof(Bits), "a shuffle moves at most 8 bytes");
  Bits bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = collective(SHUFFLE, mask, bits, source, line);
  __builtin_memcpy((void*)&value, &bits, sizeof value);
  return value;
}

template <class T, class Update>
__attribute__((no_sanitize("thread"), noinline)) T update(T* address, Update change) {
  atomic(address, sizeof(T));
  T old = *address;
  *address = change(old);
  return old;
}

// How Python calls a kernel. The arguments start with a table of their offsets.
template <class... Parameter>
struct Signature {
  template <class T>
  static constexpr int describe(T**) { return 'p' + 256 * sizeof(T*); }
  template <class T>
  static constexpr int describe(T*) {
    if constexpr (__is_class(T) || __is_union(T) || __is_enum(T)) return 'V' + 256 * sizeof(T);
    else return (__is_same(T, bool) ? 'b' : T(0.5) ? 'f' : T(-1) < 0 ? 'i' : 'u') + 256 * sizeof(T);
  }
  static constexpr int parameters[] = {describe((Parameter*)nullptr)..., 0};

  template <auto kernel, int... position>
  static void unpack(const char* arguments) {
    kernel(*(const Parameter*)(arguments + ((const Size*)arguments)[position])...);
  }
  template <auto kernel>
  static constexpr auto thread = unpack<kernel, __integer_pack(int(sizeof...(Parameter)))...>;
};

template <class... Parameter>
Signature<Parameter...> signature(void (*)(Parameter...));

}  // namespace emulator

#define EMULATOR_EXPORT(...)                                                    \
  using EmulatorSignature = decltype(emulator::signature(__VA_ARGS__));         \
  extern "C" const int* const emulator_parameters = EmulatorSignature::parameters; \
  extern "C" void (*const emulator_thread)(const char*) = EmulatorSignature::thread<__VA_ARGS__>;

inline void __syncthreads(int line = __builtin_LINE()) { emulator::barrier(false, line); }

inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE()) {
  emulator::collective(emulator::SYNC, mask, 0, 0, line);
}

inline unsigned __ballot_sync(unsigned mask, int vote, int line = __builtin_LINE()) {
  return emulator::collective(emulator::VOTE, mask, vote != 0, 0, line);
}

// A lane whose source falls outside its group of `width` lanes keeps its own value.
template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, int line = __builtin_LINE()) {
  return emulator::shuffle(mask, value, (emulator::lane() & -width) + (source & (width - 1)), line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, int line = __builtin_LINE()) {
  unsigned lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane, line);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, int line = __builtin_LINE()) {
  unsigned lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width + delta < unsigned(width) ? lane + delta : lane, line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, int line = __builtin_LINE()) {
  int lane = emulator::lane();
  return emulator::shuffle(mask, value, (lane ^ flip) < (lane & -width) + width ? lane ^ flip : lane, line);
}

#define EMULATOR_ATOMIC(name, result)                                        \
  template <class T>                                                         \
  T name(T* address, decltype(T()) value) {                                  \
    return emulator::update(address, [value](T old) -> T { return result; }); \
  }
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicMin, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, value > old ? value : old)
EMULATOR_ATOMIC(atomicAnd, old & value)
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
#undef EMULATOR_ATOMIC

template <class T>
T atomicCAS(T* address, decltype(T()) expected, decltype(T()) value) {
  return emulator::update(address, [=](T old) { return old == expected ? value : old; });
}
