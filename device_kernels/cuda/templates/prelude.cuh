// Types, loop nests and 16-byte accesses. The generated text ahead of this defines:
//   THREADS   the most threads in a block
//   OPERANDS  how many addresses a loop nest steps
//   RANK      the most loops in a nest
//   V         the elements in a chunk: as many of the widest operand as fill 16 bytes
// A kernel for long rows may know more, which leaves no test between one access and the next:
//   REGULAR   every chunk is whole, and every dense one is aligned
//   STEPS     if so, each operand's step within a chunk, or -1 where only the nest has it
//   FLAT      a row is one loop
#define INLINE __device__ __forceinline__

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct alignas(8) c64 { f32 real, imag; };
struct alignas(16) c128 { f64 real, imag; };

template <class To, class From>
INLINE To bit_cast(From value) {
  union { From from; To to; } both = {value};
  return both.to;
}

// Half types travel as their bits. The instructions that convert them are the only code that the emulator skips.
INLINE f32 from_float16(u16 bits) {
#ifdef __CUDA_ARCH__
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  return emulator::from_float16(bits);
#endif
}

INLINE u16 to_float16(f32 value) {
#ifdef __CUDA_ARCH__
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return emulator::to_float16(value);
#endif
}

INLINE f32 from_bfloat16(u16 bits) { return bit_cast<f32>(u32(bits) << 16); }

INLINE u16 to_bfloat16(f32 value) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  u32 bits = bit_cast<u32>(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Loops, innermost first, with each operand's stride in bytes. An item is a chunk of the innermost loop.
struct Nest {
  i64 items, inner_items, rank;
  i64 origin[OPERANDS];
  struct { i64 size, stride[OPERANDS]; } loop[RANK];
};

// A chunk of `count` elements: for each operand, the first one's offset and the step to the next.
struct Cursor {
  i64 at[OPERANDS], step[OPERANDS];
  int count;
};

template <int WIDTH, bool KNOWN = false>
INLINE Cursor locate(const Nest& nest, i64 item, Cursor cursor = {}) {
  constexpr i64 steps[OPERANDS] = STEPS;
  int rank = KNOWN && FLAT ? 1 : nest.rank;
  u64 outer = rank > 1 ? u64(item) / u64(nest.inner_items) : 0;
  i64 first = (item - outer * nest.inner_items) * WIDTH, left = nest.loop[0].size - first;
  cursor.count = !KNOWN && left < WIDTH ? left : WIDTH;
#pragma unroll
  for (int k = 0; k < OPERANDS; ++k) {
    cursor.step[k] = KNOWN && steps[k] >= 0 ? steps[k] : nest.loop[0].stride[k];
    cursor.at[k] += nest.origin[k] + first * cursor.step[k];
  }
#pragma unroll 1
  for (int axis = 1; axis < rank; ++axis) {
    u64 rest = axis + 1 < rank ? outer / u64(nest.loop[axis].size) : 0;
    i64 index = outer - rest * nest.loop[axis].size;
#pragma unroll
    for (int k = 0; k < OPERANDS; ++k) cursor.at[k] += index * nest.loop[axis].stride[k];
    outer = rest;
  }
  return cursor;
}

#define GRID_STRIDE(item, items) \
  for (i64 item = i64(blockIdx.x) * blockDim.x + threadIdx.x; item < (items); item += i64(gridDim.x) * blockDim.x)

template <class T>
INLINE T& element(T* array, i64 offset) { return *(T*)((char*)array + offset); }

template <class T>
struct alignas(V * sizeof(T)) Chunk { T v[V]; };

template <class T>
INLINE bool is_vector(const T* first, i64 step, int count) {
  return count == V && step == sizeof(T) && (REGULAR || u64(first) % sizeof(Chunk<T>) == 0);
}

// A short chunk repeats its first element, so that a formula sees only values that it was given.
template <class T>
INLINE Chunk<T> load(const T* array, i64 offset, i64 step, int count) {
  const T* first = &element(array, offset);
  if (is_vector(first, step, count)) return *(const Chunk<T>*)first;
  Chunk<T> chunk;
  chunk.v[0] = *first;
#pragma unroll
  for (int i = 1; i < V; ++i) chunk.v[i] = step && i < count ? element(first, i * step) : chunk.v[0];
  return chunk;
}

template <class T>
INLINE void store(T* array, i64 offset, i64 step, int count, Chunk<T> chunk) {
  T* first = &element(array, offset);
  if (is_vector(first, step, count)) {
    *(Chunk<T>*)first = chunk;
    return;
  }
#pragma unroll
  for (int i = 0; i < V; ++i) {
    if (i < count) element(first, i * step) = chunk.v[i];
  }
}
