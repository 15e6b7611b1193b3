// Ops that show the host what they were given.
#include <opconform/extension.h>

#include <algorithm>

using namespace opconform;
using std::string, std::vector;

template <class T>
static string join(const vector<T>& items) {
  string joined;
  for (T item : items) joined += text(item, ",");
  return joined;
}

#define ATTRIBUTES                                                                                                \
  bool b, int i, int64_t l, double f, const string &s, vector<bool> bs, const vector<int>&is, vector<int64_t> ls, \
      vector<float> fs, vector<string> ss, std::optional<int> maybe
#define SEEN                                                                                                      \
  text(b, " ", i, " ", l, " ", f, " ", s, " ", join(bs), " ", join(is), " ", join(ls), " ", join(fs), " ", join(ss), \
       " ", maybe ? text(*maybe) : "none")

static void spell(const string& seen, Output out) {
  for (int64_t i = 0; i < out.size(); ++i) out.data<float>()[i] = i < int64_t(seen.size()) ? uint8_t(seen[i]) : 0;
}
static void echo(Input, ATTRIBUTES, Output out) { spell(SEEN, out); }
static void echo_backward(Input, Input, ATTRIBUTES, Output dx) { spell("back " + SEEN, dx); }

OPCONFORM_OP("echo(x, b: bool = True, i: int = -1, *, l: int64 = 2, f: float = 3, s: str = 'a', bs: list[bool] = [],"
             "is_: list[int] = [1, 2], ls: list[int64] = [], fs: list[float] = [], ss: list[str] = [],"
             "maybe: int = None)")
    .dtypes(FLOAT32).forward(echo).backward(echo_backward);

template <uint32_t set>
static void copy(Input x, Output out) {
  dispatch<set>(x.dtype(), [&](auto zero) {
    std::copy_n(x.data<decltype(zero)>(), x.size(), out.data<decltype(zero)>());
  });
}
OPCONFORM_OP("copy_int(x)").dtypes(ALL).forward(copy<INT>);
OPCONFORM_OP("copy_float(x)").dtypes(ALL).forward(copy<FLOAT>);
OPCONFORM_OP("copy_half(x)").dtypes(ALL).forward(copy<HALF>);
OPCONFORM_OP("copy_complex(x)").dtypes(ALL).forward(copy<COMPLEX>);
OPCONFORM_OP("copy_union(x)").dtypes(ALL).forward(copy<BOOL | HALF | COMPLEX>);

static Spec convert_infer(Input x, Input like) { return {x.shape(), like.dtype()}; }
static void convert(Input x, Input, Output out) {
  dispatch<HALF | FLOAT32>(x.dtype(), [&](auto from) {
    dispatch<HALF | FLOAT32>(out.dtype(), [&](auto to) {
      std::transform(x.data<decltype(from)>(), x.data<decltype(from)>() + x.size(), out.data<decltype(to)>(),
                     [](float value) { return decltype(to)(value); });
    });
  });
}
OPCONFORM_OP("convert(x, like: AnyTensor)").dtypes(HALF | FLOAT32).infer(convert_infer).forward(convert);

static void shift(Input x, std::optional<Input> by, Output out) {
  for (int64_t i = 0; i < x.size(); ++i)
    out.data<float>()[i] = x.data<float>()[i * x.stride(0)] + (by ? by->data<float>()[0] : x.stride(0));
}
static void shift_backward(Input g, Input, std::optional<Input>, Output dx, std::optional<Output> dby) {
  float total = 0;
  for (int64_t i = 0; i < g.size(); ++i) total += dx.data<float>()[i] = g.data<float>()[i * g.stride(0)];
  if (dby) dby->data<float>()[0] = total;
}
OPCONFORM_OP("shift(x, by=None)").dtypes(FLOAT32).strided().forward(shift).backward(shift_backward);

static void complain(Input x, string how, Output) {
  OPCONFORM_CHECK(how != "check", "how is ", how, " for ", x.dtype());
  if (how == "throw") OPCONFORM_THROW("thrown with ", x.size(), " elements");
  if (how == "dtype") x.data<double>();
  if (how == "standard") vector<int>().at(1);
  throw 42;
}
OPCONFORM_OP("complain(x, how: str)").dtypes(FLOAT32).forward(complain);

// Catalogue names, each with a fault.

static void overruns(Input x, Output out) {
  for (int64_t i = 0; i <= x.size(); ++i) out.data<float>()[i] = i < x.size() ? -x.data<float>()[i] : 0;
}
static void skips_its_tail(Input x, Output out) { std::copy_n(x.data<float>(), x.size() / 4 * 4, out.data<float>()); }
static void adds_to_its_output(Input x, Output out) {
  for (int64_t i = 0; i < x.size(); ++i) out.data<float>()[i] += x.data<float>()[i];
}
static void segfaults(Input, Output) {
  volatile float* volatile nowhere = nullptr;
  *nowhere = 1;
}
static void hangs(Input, Output) {
  for (volatile bool forever = true; forever;) {}
}
OPCONFORM_OP("negative(x)").dtypes(FLOAT32).forward(overruns);
OPCONFORM_OP("positive(x)").dtypes(FLOAT32).forward(skips_its_tail);
OPCONFORM_OP("real(x)").dtypes(FLOAT32).forward(adds_to_its_output);
OPCONFORM_OP("square(x)").dtypes(FLOAT32).forward(segfaults);
OPCONFORM_OP("abs(x)").dtypes(FLOAT32).forward(hangs);
