// From the C ABI to the parameters of a typed function, and back.
#pragma once

#include <optional>
#include <utility>

#include "tensor.h"

namespace opconform::detail {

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

}  // namespace opconform::detail
