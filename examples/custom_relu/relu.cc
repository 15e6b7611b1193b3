// opconform run --place relu.cc
#include <opconform/extension.h>

using namespace opconform;

static void forward(Input x, Output out) {
  dispatch<REAL>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const T* in = x.data<T>();
    T* result = out.data<T>();
    for (int64_t i = 0, n = x.size(); i < n; ++i) result[i] = in[i] < zero ? zero : in[i];  // which keeps a NaN
  });
}

static void backward(Input g, Input x, Output dx) {
  dispatch<FLOAT>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const T *cotangent = g.data<T>(), *in = x.data<T>();
    T* result = dx.data<T>();
    for (int64_t i = 0, n = x.size(); i < n; ++i) result[i] = in[i] > zero ? cotangent[i] : zero;
  });
}

OPCONFORM_OP("relu(x)").dtypes(REAL).forward(forward).backward(backward);
