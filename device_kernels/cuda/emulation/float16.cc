// Conversions of float16, which not every g++ has.
#include "runtime.h"

float emulator::from_float16(unsigned short bits) noexcept {
  unsigned shifted = (bits & 0x7fff) << 13;
  if (shifted > 0x7c00 << 13) return __uint_as_float(0x7fffffff);  // as on a GPU, a NaN loses its sign and payload
  float size = shifted == 0x7c00 << 13 ? __uint_as_float(0x7f800000) : __uint_as_float(shifted) * 0x1p112f;
  return bits >> 15 ? -size : size;
}

unsigned short emulator::to_float16(float value) noexcept {
  if (value != value) return 0x7fff;
  float size = min(fabsf(value), 0x1p16f);
  int exponent = max(ilogbf(size), -14);
  return signbit(value) << 15 | ((exponent + 14) << 10) + int(rintf(ldexpf(size, 10 - exponent)));
}
