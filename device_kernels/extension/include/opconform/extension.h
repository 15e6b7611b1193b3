// All that a custom op needs. There is nothing to link, and no C++ type crosses into the host.
#pragma once

#include "abi.h"

#ifdef __cplusplus
#if __cplusplus < 201703L
#error "opconform/extension.h needs C++17: compile with -std=c++17"
#endif

#include "arguments.h"
#include "on_target.h"

#define OPCONFORM_PASTE(a, b) a##b
#define OPCONFORM_NAME(number) OPCONFORM_PASTE(opconform_op_, number)
#define OPCONFORM_OP(signature) \
  [[maybe_unused]] static const auto& OPCONFORM_NAME(__COUNTER__) = (*new ::opconform::Op(signature))

namespace opconform {

namespace detail {
// Hidden, so that each library has a list of its own.
__attribute__((visibility("hidden"))) inline const OpconformOp* ops = nullptr;
}  // namespace detail

namespace {  // an Op differs by target, and one library may hold files of two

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
