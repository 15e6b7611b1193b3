// Exceptions that reach the host with their kind, file and line.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "abi.h"

// The message's parts are anything that a stream prints.
#define OPCONFORM_THROW(...) ::opconform::raise(OPCONFORM_FAILED, __FILE__, __LINE__, ::opconform::text(__VA_ARGS__))
#define OPCONFORM_CHECK(condition, ...) \
  ((condition) ? void() : ::opconform::refuse(#condition, __FILE__, __LINE__, ::opconform::text(__VA_ARGS__)))

namespace opconform {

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

}  // namespace opconform
