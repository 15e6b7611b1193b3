// A list input, attributes, inference, several outputs and complex numbers.
#include <opconform/extension.h>

#include <algorithm>
#include <cmath>

using namespace opconform;

// concat and conj have catalogue names, so `opconform run --place tour.cc` gives them those ops' suites.

static Spec concat_infer(const Inputs& arrays, int64_t axis) {
  Spec joined = arrays[0].spec();
  int along = arrays[0].normalize(axis);
  joined.shape[along] = 0;
  for (Input x : arrays) {
    OPCONFORM_CHECK(x.ndim() == arrays[0].ndim(), "the arrays differ in rank");
    for (int each = 0; each < x.ndim(); ++each)
      OPCONFORM_CHECK(each == along || x.shape(each) == joined.shape[each], "the arrays differ along axis ", each);
    joined.shape[along] += x.shape(along);
  }
  return joined;
}

// Calls `visit(part, offset in that part, offset in the whole, length)` for each run of elements that concat moves.
template <class Visit>
static void for_each_run(const Inputs& arrays, int64_t axis, Visit visit) {
  int along = arrays[0].normalize(axis);
  for (int64_t row = 0, offset = 0; row < arrays[0].size(0, along); ++row) {
    for (size_t part = 0; part < arrays.size(); ++part) {
      int64_t length = arrays[part].size(along);
      visit(part, row * length, offset, length);
      offset += length;
    }
  }
}

static void concat(const Inputs& arrays, int64_t axis, Output out) {
  dispatch<ALL>(out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    for_each_run(arrays, axis, [&](size_t part, int64_t in_part, int64_t in_whole, int64_t length) {
      std::copy_n(arrays[part].data<T>() + in_part, length, out.data<T>() + in_whole);
    });
  });
}

static void concat_backward(Input g, const Inputs& arrays, int64_t axis, const Outputs& gradients) {
  dispatch<FLOAT>(g.dtype(), [&](auto zero) {
    using T = decltype(zero);
    for_each_run(arrays, axis, [&](size_t part, int64_t in_part, int64_t in_whole, int64_t length) {
      std::copy_n(g.data<T>() + in_whole, length, gradients[part].data<T>() + in_part);
    });
  });
}

OPCONFORM_OP("concat(arrays: list[Tensor], *, axis: int64 = 0)")
    .dtypes(ALL).infer(concat_infer).forward(concat).backward(concat_backward);

static void conjugate(Input x, Output out) {
  dispatch<COMPLEX>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    std::transform(x.data<T>(), x.data<T>() + x.size(), out.data<T>(), [](T z) { return std::conj(z); });
  });
}

OPCONFORM_OP("conj(x)").dtypes(COMPLEX).forward(conjugate);

// x = mantissa * 2^exponent

static std::vector<Spec> frexp_infer(Input x) { return {x.spec(), {x.shape(), INT32}}; }

static void frexp_forward(Input x, Output mantissa, Output exponent) {
  for (int64_t i = 0; i < x.size(); ++i)
    mantissa.data<float>()[i] = std::frexp(x.data<float>()[i], exponent.data<int32_t>() + i);
}

static void frexp_backward(Input g, Input /* the exponent's, all zeros */, Input x, Output dx) {
  for (int64_t i = 0; i < x.size(); ++i) {
    int exponent;
    std::frexp(x.data<float>()[i], &exponent);
    dx.data<float>()[i] = std::ldexp(g.data<float>()[i], -exponent);
  }
}

OPCONFORM_OP("frexp(x) -> (mantissa, exponent)")
    .dtypes(FLOAT32).infer(frexp_infer).forward(frexp_forward).backward(frexp_backward);
