// The compiler of a file decides where its ops run.
#pragma once

#if defined(__HIPCC__)
#include <hip/hip_runtime.h>
#define OPCONFORM_TARGET "rocm"
#define OPCONFORM_GPU(name) hip##name
#elif defined(__CUDA_EMULATOR__)
#define OPCONFORM_TARGET "cuda-emulator"
#define OPCONFORM_GPU(name) cuda##name
#elif defined(__CUDACC__)
#define OPCONFORM_TARGET "cuda"
#define OPCONFORM_GPU(name) cuda##name
#else
#define OPCONFORM_TARGET "cpu"
#endif

#ifdef OPCONFORM_GPU
#define OPCONFORM_HOST_DEVICE __host__ __device__
#else
#define OPCONFORM_HOST_DEVICE
#endif

// Put a kernel whose template arguments have a comma in parentheses.
#ifdef __CUDA_EMULATOR__
#define OPCONFORM_LAUNCH(kernel, grid, block, ...) EMULATOR_KERNEL(kernel)(grid, block)(__VA_ARGS__)
#else
#define OPCONFORM_LAUNCH(kernel, grid, block, ...) kernel<<<grid, block>>>(__VA_ARGS__)
#endif
