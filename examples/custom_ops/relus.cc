// Two ops in one library. They are new to opconform, so test_custom_ops.py says what they should give.
#include <opconform/extension.h>

#include <algorithm>

using namespace opconform;

static void relu(Input x, Output out) {
  dispatch<FLOAT32 | FLOAT64>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    std::transform(x.data<T>(), x.data<T>() + x.size(), out.data<T>(), [&](T value) { return std::max(value, zero); });
  });
}

static void relu_backward(Input g, Input x, Output dx) {
  dispatch<FLOAT32 | FLOAT64>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    std::transform(x.data<T>(), x.data<T>() + x.size(), g.data<T>(), dx.data<T>(),
                   [&](T value, T cotangent) { return value > zero ? cotangent : zero; });
  });
}

OPCONFORM_OP("relu2(x)").dtypes(FLOAT32 | FLOAT64).forward(relu).backward(relu_backward);
OPCONFORM_OP("relu3(x)").dtypes(FLOAT32).forward(relu).backward(relu_backward);
