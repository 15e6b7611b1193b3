// An op's inputs and outputs.
#pragma once

#include <vector>

#include "dtypes.h"

namespace opconform {

using Shape = std::vector<int64_t>;

struct Spec {
  Shape shape;
  DType dtype;
};

template <bool writable>
struct Tensor {
  const OpconformTensor* dl;

  int ndim() const { return dl->ndim; }
  Shape shape() const { return Shape(dl->shape, dl->shape + dl->ndim); }
  int64_t shape(int64_t axis) const { return dl->shape[normalize(axis)]; }
  int64_t stride(int64_t axis) const { return dl->strides[normalize(axis)]; }  // in elements
  Spec spec() const { return {shape(), dtype()}; }

  int normalize(int64_t axis) const {
    OPCONFORM_CHECK(-ndim() <= axis && axis < ndim(), "axis=", axis, " is out of range for ", ndim(), " dimensions");
    return int(axis < 0 ? axis + ndim() : axis);
  }

  // The number of elements; given axes, the product of the lengths from `first` up to `last`.
  int64_t size(int first = 0, int last = INT32_MAX) const {
    int64_t product = 1;
    for (int axis = first; axis < last && axis < ndim(); ++axis) product *= dl->shape[axis];
    return product;
  }

  DType dtype() const {
    for (const DTypeInfo& each : DTYPES)
      if (each.code == dl->code && each.bits == dl->bits) return each.dtype;
    throw Error(OPCONFORM_UNSUPPORTED, "an unknown dtype");
  }

  template <class T>
  auto data(const char* file = __builtin_FILE(), int line = __builtin_LINE()) const {
    DType wanted = dtype_of(static_cast<const T*>(nullptr));
    if (wanted != dtype()) raise(OPCONFORM_WRONG_DTYPE, file, line, text(dtype(), " data was read as ", wanted));
    if (!dl->data && size()) raise(OPCONFORM_FAILED, file, line, "inference has shapes and dtypes, but no data");
    char* first = static_cast<char*>(dl->data) + dl->byte_offset;
    return reinterpret_cast<std::conditional_t<writable, T, const T>*>(first);
  }
};
using Input = Tensor<false>;
using Output = Tensor<true>;
using Inputs = std::vector<Input>;
using Outputs = std::vector<Output>;

// Enough blocks for a thread on each element, and never none, which a GPU refuses.
inline unsigned blocks_for(int64_t size, int threads) { return size > 0 ? unsigned((size - 1) / threads + 1) : 1; }

}  // namespace opconform
