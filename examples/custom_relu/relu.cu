// opconform run --place relu.cu
#include <opconform/extension.h>

using namespace opconform;

constexpr int THREADS = 256;

template <class T>
__global__ void relu_kernel(const T* x, T* out, int64_t n) {
  int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] < T(0) ? T(0) : x[i];
}

template <class T>
__global__ void relu_gradient_kernel(const T* g, const T* x, T* dx, int64_t n) {
  int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) dx[i] = x[i] > T(0) ? g[i] : T(0);
}

static void forward(Input x, Output out) {
  dispatch<FLOAT>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    OPCONFORM_LAUNCH(relu_kernel<T>, blocks_for(x.size(), THREADS), THREADS, x.data<T>(), out.data<T>(), x.size());
  });
}

static void backward(Input g, Input x, Output dx) {
  dispatch<FLOAT>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    OPCONFORM_LAUNCH(relu_gradient_kernel<T>, blocks_for(x.size(), THREADS), THREADS, g.data<T>(), x.data<T>(),
                     dx.data<T>(), x.size());
  });
}

OPCONFORM_OP("relu(x)").dtypes(FLOAT).forward(forward).backward(backward);
