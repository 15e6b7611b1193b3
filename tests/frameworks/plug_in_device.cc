// A Paddle plug-in device in host memory, with one kernel: an abs that keeps the sign of zero.
#include <cstring>
#include <string>
#include <vector>

#include "paddle/phi/backends/custom/fake_cpu_device.h"
#include "paddle/phi/capi/all.h"

void InitPlugin(CustomRuntimeParams* params) {
  InitFakeCPUDevice(params);
  global_free_memory = size_t{1} << 32;  // the header's 1 MB holds no long case
}

template <typename T>
void Abs(const phi::Context& context, const phi::DenseTensor& x, phi::DenseTensor* out) {
  const T* from = x.data<T>();
  T* to = context.template Alloc<T>(out);
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = from[i] < 0 ? -from[i] : from[i];
}

PD_BUILD_PHI_KERNEL(abs, FakeCPU, ALL_LAYOUT, Abs, float) {}
