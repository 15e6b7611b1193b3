// All that a custom op needs. There is nothing to link, and no C++ type crosses into the host.
#pragma once

#include <stdint.h>

// ---- The C ABI. A library exports opconform_abi_version() and opconform_ops(), which gives the first op of a list.

#define OPCONFORM_ABI_VERSION 1

// DLPack's DLTensor, field for field. It has its own name so that dlpack.h may be included too.
typedef struct {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} OpconformTensor;

// An argument: one item, a list of them, or None if count < 0. An item is a tensor, an int64_t (for bool and int too),
// a double, or for a string an OpconformValue of chars.
typedef struct {
  const void* items;
  int64_t count;
} OpconformValue;

enum { OPCONFORM_INVALID, OPCONFORM_WRONG_DTYPE, OPCONFORM_UNSUPPORTED, OPCONFORM_FAILED };

typedef struct {
  const OpconformValue* arguments;
  OpconformTensor* tensors;  // those of all the arguments, inputs first
  const int64_t* bytes;      // for each of them, how much memory follows `data`, guard bands included
  int32_t input_count, tensor_count;
  void* host;
  void (*add_output)(void* host, const OpconformTensor* spec);
  void (*fail)(void* host, int32_t kind, const char* message);
} OpconformCall;

typedef struct {
  const char* parameters;  // their types, as in "Input, list[int64], Output"; null if the op lacks this function
  void (*run)(void (*function)(void), OpconformCall* call);
  void (*function)(void);
} OpconformFunction;

typedef struct OpconformOp {
  const char *signature, *target;
  uint32_t dtypes, strided;
  OpconformFunction forward, backward, infer;
  const struct OpconformOp* next;
} OpconformOp;

#ifdef __cplusplus
#if __cplusplus < 201703L
#error "opconform/extension.h needs C++17: compile with -std=c++17"
#endif

#include <complex>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// ---- Targets. The compiler of a file decides where its ops run.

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

// The message's parts are anything that a stream prints.
#define OPCONFORM_THROW(...) ::opconform::raise(OPCONFORM_FAILED, __FILE__, __LINE__, ::opconform::text(__VA_ARGS__))
#define OPCONFORM_CHECK(condition, ...) \
  ((condition) ? void() : ::opconform::refuse(#condition, __FILE__, __LINE__, ::opconform::text(__VA_ARGS__)))

#define OPCONFORM_PASTE(a, b) a##b
#define OPCONFORM_NAME(number) OPCONFORM_PASTE(opconform_op_, number)
#define OPCONFORM_OP(signature) \
  [[maybe_unused]] static const auto& OPCONFORM_NAME(__COUNTER__) = (*new ::opconform::Op(signature))

namespace opconform {

// ---- Errors

struct Error : std::runtime_error {
  int kind;
  Error(int kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
};

template <class... Part>
std::string text(const Part&... parts) {
  std::ostringstream stream;
  (void)(stream << ... << parts);
  return stream.str();
}

[[noreturn]] inline void raise(int kind, const char* file, int line, const std::string& message) {
  throw Error(kind, text(message, " (", file, ":", line, ")"));
}

[[noreturn]] inline void refuse(const char* condition, const char* file, int line, const std::string& message) {
  raise(OPCONFORM_INVALID, file, line, text(message, message.empty() ? "" : ": ", "expected ", condition));
}

// ---- Dtypes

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

// ---- Tensors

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

// ---- From the C ABI to a typed function

namespace detail {

// Hidden, so that each library has a list of its own.
__attribute__((visibility("hidden"))) inline const OpconformOp* ops = nullptr;

template <class T>
struct Argument {
  static_assert(sizeof(T) == 0, "a parameter must be an Input, Output, bool, int, int64_t, float, double or "
                                "std::string, or a std::vector or std::optional of one");
};

#define OPCONFORM_ARGUMENT(T, type, Item, ...)                    \
  template <>                                                     \
  struct Argument<T> {                                            \
    static std::string name() { return type; }                    \
    static T read(OpconformValue value, int64_t index = 0) {      \
      auto& item = static_cast<const Item*>(value.items)[index];  \
      return __VA_ARGS__;                                         \
    }                                                             \
  };
OPCONFORM_ARGUMENT(Input, "Input", OpconformTensor, {&item})
OPCONFORM_ARGUMENT(Output, "Output", OpconformTensor, {&item})
OPCONFORM_ARGUMENT(bool, "bool", int64_t, item != 0)
OPCONFORM_ARGUMENT(int, "int", int64_t, int(item))
OPCONFORM_ARGUMENT(int64_t, "int64", int64_t, item)
OPCONFORM_ARGUMENT(float, "float", double, float(item))
OPCONFORM_ARGUMENT(double, "float", double, item)
OPCONFORM_ARGUMENT(std::string, "str", OpconformValue, std::string(static_cast<const char*>(item.items), item.count))
#undef OPCONFORM_ARGUMENT

template <class T>
struct Argument<std::vector<T>> {
  static std::string name() { return "list[" + Argument<T>::name() + "]"; }
  static std::vector<T> read(OpconformValue value) {
    std::vector<T> items;
    for (int64_t index = 0; index < value.count; ++index) items.push_back(Argument<T>::read(value, index));
    return items;
  }
};

template <class T>
struct Argument<std::optional<T>> {
  static std::string name() { return Argument<T>::name() + " | None"; }
  static std::optional<T> read(OpconformValue value) {
    return value.count < 0 ? std::nullopt : std::optional<T>(Argument<T>::read(value));
  }
};

template <class Result, class... Parameter, size_t... index>
Result apply(Result (*function)(Parameter...), const OpconformValue* arguments, std::index_sequence<index...>) {
  return function(Argument<std::decay_t<Parameter>>::read(arguments[index])...);
}

inline void add_outputs(OpconformCall& call, std::vector<Spec> specs) {
  for (Spec& spec : specs) {
    auto& dtype = info(spec.dtype);
    auto ndim = int32_t(spec.shape.size());
    OpconformTensor out{nullptr, 1, 0, ndim, dtype.code, dtype.bits, 1, spec.shape.data(), nullptr, 0};
    call.add_output(call.host, &out);
  }
}

}  // namespace detail

// What follows differs by target, and one library may hold files of two.
namespace {

#ifdef OPCONFORM_GPU
// Gives the device a copy of each tensor that is on the host. The emulator reads inputs where they are, read-only.
class OnTarget {
  OpconformCall& call;
  std::vector<void*> originals;

  static void check(OPCONFORM_GPU(Error_t) status) {
    if (status == OPCONFORM_GPU(Success)) return;
    Error error(OPCONFORM_FAILED, OPCONFORM_GPU(GetErrorString)(status));
    (void)OPCONFORM_GPU(GetLastError)();
    throw error;
  }

 public:
  explicit OnTarget(OpconformCall& call) : call(call), originals(call.tensor_count) {}

  void enter() {
    (void)OPCONFORM_GPU(GetLastError)();
    for (int index = 0; index < call.tensor_count; ++index) {
      OpconformTensor& tensor = call.tensors[index];
#ifdef __CUDA_EMULATOR__
      if (index < call.input_count) cudaHostRegister(tensor.data, call.bytes[index], cudaHostRegisterReadOnly);
      if (index < call.input_count) continue;
#else
      if (tensor.device_type != 1) check(OPCONFORM_GPU(SetDevice)(tensor.device_id));
#endif
      if (tensor.device_type != 1 || !call.bytes[index]) continue;
      void* copy;
      check(OPCONFORM_GPU(Malloc)(&copy, call.bytes[index]));
      originals[index] = std::exchange(tensor.data, copy);
      check(OPCONFORM_GPU(Memcpy)(copy, originals[index], call.bytes[index], OPCONFORM_GPU(MemcpyHostToDevice)));
    }
  }

  void leave() {
    check(OPCONFORM_GPU(GetLastError)());
    check(OPCONFORM_GPU(DeviceSynchronize)());
    for (int index = call.input_count; index < call.tensor_count; ++index) {
      void *original = originals[index], *copy = call.tensors[index].data;
      if (original) check(OPCONFORM_GPU(Memcpy)(original, copy, call.bytes[index], OPCONFORM_GPU(MemcpyDeviceToHost)));
    }
  }

  ~OnTarget() {
    for (int index = 0; index < call.tensor_count; ++index) {
      if (originals[index]) (void)OPCONFORM_GPU(Free)(call.tensors[index].data);
#ifdef __CUDA_EMULATOR__
      if (index < call.input_count) cudaHostUnregister(call.tensors[index].data);
#endif
    }
  }
};
#else
struct OnTarget {
  explicit OnTarget(OpconformCall&) {}
  void enter() {}
  void leave() {}
};
#endif

class Op : OpconformOp {
  template <class Result, class... Parameter>
  static void run(void (*erased)(), OpconformCall* call) {
    auto function = reinterpret_cast<Result (*)(Parameter...)>(erased);
    try {
      if constexpr (std::is_void_v<Result>) {
        OnTarget target(*call);
        target.enter();
        detail::apply(function, call->arguments, std::index_sequence_for<Parameter...>());
        target.leave();
      } else {
        detail::add_outputs(*call, {detail::apply(function, call->arguments, std::index_sequence_for<Parameter...>())});
      }
    } catch (const Error& error) {
      call->fail(call->host, error.kind, error.what());
    } catch (const std::exception& error) {
      call->fail(call->host, OPCONFORM_FAILED, error.what());
    } catch (...) {
      call->fail(call->host, OPCONFORM_FAILED, "threw something that is not a std::exception");
    }
  }

  template <class Result, class... Parameter>
  Op& set(OpconformFunction& slot, Result (*function)(Parameter...)) {
    auto& types = *new std::string;  // which lives as long as the library
    ((types += (types.empty() ? "" : ", ") + detail::Argument<std::decay_t<Parameter>>::name()), ...);
    slot = {types.c_str(), run<Result, Parameter...>, reinterpret_cast<void (*)()>(function)};
    return *this;
  }

 public:
  explicit Op(const char* signature) : OpconformOp{signature, OPCONFORM_TARGET, 0, 0, {}, {}, {}, detail::ops} {
    detail::ops = this;
  }
  Op& dtypes(uint32_t set) { return OpconformOp::dtypes = set, *this; }
  Op& strided() { return OpconformOp::strided = 1, *this; }

  template <class... Parameter>
  Op& forward(void (*function)(Parameter...)) { return set(OpconformOp::forward, function); }
  template <class... Parameter>
  Op& backward(void (*function)(Parameter...)) { return set(OpconformOp::backward, function); }
  template <class... Parameter>
  Op& infer(Spec (*function)(Parameter...)) { return set(OpconformOp::infer, function); }
  template <class... Parameter>
  Op& infer(std::vector<Spec> (*function)(Parameter...)) { return set(OpconformOp::infer, function); }
};

}  // namespace
}  // namespace opconform

#ifndef __HIP_DEVICE_COMPILE__
#define OPCONFORM_EXPORT extern "C" __attribute__((weak, visibility("default")))
OPCONFORM_EXPORT int32_t opconform_abi_version() { return OPCONFORM_ABI_VERSION; }
OPCONFORM_EXPORT const OpconformOp* opconform_ops() { return opconform::detail::ops; }
#endif
#endif  // __cplusplus
