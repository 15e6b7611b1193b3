// The dtypes, their C++ types, and dispatch from the one to the other.
#pragma once

#include <complex>
#include <type_traits>

#include "errors.h"
#include "target.h"

namespace opconform {

// A half type only stores: it reads as a float, and a float is rounded into it to nearest even.
template <int exponent_bits>
struct Half {
  uint16_t bits;

  Half() = default;
  OPCONFORM_HOST_DEVICE explicit Half(float value) { *this = value; }

  OPCONFORM_HOST_DEVICE Half& operator=(float value) {
    uint32_t word = pun<uint32_t>(value), size = word & 0x7fffffff, rounded;
    if (size > 0x7f800000) rounded = 0x7fff;
    else if (exponent_bits == 5 && size < 113u << 23) rounded = pun<uint32_t>(pun<float>(size) + 0.5f) & 0x7fff;
    else rounded = (size - rebias + (1u << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    bits = uint16_t((word >> 16 & 0x8000) | (size <= 0x7f800000 && rounded > infinity ? infinity : rounded));
    return *this;
  }

  OPCONFORM_HOST_DEVICE operator float() const {
    uint32_t size = bits & 0x7fff, word = size << dropped;
    if (size >= infinity) word |= 0x7f800000;
    else if (exponent_bits == 5 && size < 0x400) word = pun<uint32_t>(size * 0x1p-24f);
    else word += rebias;
    return pun<float>(word | uint32_t(bits & 0x8000) << 16);
  }

 private:
  static constexpr uint32_t dropped = 8 + exponent_bits, infinity = 0x8000 - (0x8000 >> exponent_bits);
  static constexpr uint32_t rebias = (128u - (1u << (exponent_bits - 1))) << 23;

  template <class To, class From>
  OPCONFORM_HOST_DEVICE static To pun(From from) {
    union { From from; To to; } both{from};
    return both.to;
  }
};
using float16 = Half<5>;
using bfloat16 = Half<8>;

template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, float16> || std::is_same_v<T, bfloat16>, float, T>;

// The constant, its bit, its name, its C++ type and its DLPack code.
#define OPCONFORM_DTYPES(X)                                                                                   \
  X(BOOL, 0, "bool", bool, 6) X(INT8, 1, "int8", int8_t, 0) X(INT16, 2, "int16", int16_t, 0)                  \
  X(INT32, 3, "int32", int32_t, 0) X(INT64, 4, "int64", int64_t, 0) X(UINT8, 5, "uint8", uint8_t, 1)          \
  X(UINT16, 6, "uint16", uint16_t, 1) X(UINT32, 7, "uint32", uint32_t, 1) X(UINT64, 8, "uint64", uint64_t, 1) \
  X(FLOAT16, 9, "float16", float16, 2) X(BFLOAT16, 10, "bfloat16", bfloat16, 4)                               \
  X(FLOAT32, 11, "float32", float, 2) X(FLOAT64, 12, "float64", double, 2)                                    \
  X(COMPLEX64, 13, "complex64", std::complex<float>, 5) X(COMPLEX128, 14, "complex128", std::complex<double>, 5)

#define OPCONFORM_EACH(constant, bit, name, T, code) constant = 1 << bit,
enum DType : uint32_t { OPCONFORM_DTYPES(OPCONFORM_EACH) };
#undef OPCONFORM_EACH

constexpr uint32_t INT = INT8 | INT16 | INT32 | INT64 | UINT8 | UINT16 | UINT32 | UINT64, HALF = FLOAT16 | BFLOAT16;
constexpr uint32_t FLOAT = HALF | FLOAT32 | FLOAT64, COMPLEX = COMPLEX64 | COMPLEX128, INEXACT = FLOAT | COMPLEX;
constexpr uint32_t REAL = INT | FLOAT, NUMERIC = REAL | COMPLEX, ORDERED = BOOL | REAL, ALL = BOOL | NUMERIC;

struct DTypeInfo {
  DType dtype;
  const char* name;
  uint8_t code, bits;
};
#define OPCONFORM_EACH(constant, bit, name, T, code) {constant, name, code, 8 * sizeof(T)},
constexpr DTypeInfo DTYPES[] = {OPCONFORM_DTYPES(OPCONFORM_EACH)};
#undef OPCONFORM_EACH

inline const DTypeInfo& info(DType dtype) {
  for (const DTypeInfo& each : DTYPES)
    if (each.dtype == dtype) return each;
  throw Error(OPCONFORM_FAILED, text(uint32_t(dtype), " is not a dtype"));
}
inline std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << info(dtype).name; }

#define OPCONFORM_EACH(constant, bit, name, T, code) constexpr DType dtype_of(const T*) { return constant; }
OPCONFORM_DTYPES(OPCONFORM_EACH)
#undef OPCONFORM_EACH

// Calls `body(T())` for the T of this dtype. Only the types in the set are compiled.
template <uint32_t set, class Body>
void dispatch(DType dtype, Body body) {
#define OPCONFORM_EACH(constant, bit, name, T, code) \
  if constexpr ((set & constant) != 0)               \
    if (dtype == constant) return void(body(T()));
  OPCONFORM_DTYPES(OPCONFORM_EACH)
#undef OPCONFORM_EACH
  throw Error(OPCONFORM_UNSUPPORTED, text("no kernel for ", dtype));
}

}  // namespace opconform
