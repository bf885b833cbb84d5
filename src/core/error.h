// Ways to throw qfuse::Error. The message is put together only on failure.
#pragma once

#include <cerrno>
#include <string_view>
#include <system_error>

#include "core/text.h"
#include "qfuse/error.h"

namespace qfuse {

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, cat(parts...));
}

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorCode::invalid_argument, parts...);
}

template <typename... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]]
    refuse(parts...);
}

template <typename T>
T* not_null(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorCode::null_argument, name, " is null, but is required");
  return pointer;
}

// For a system call that has just failed and set errno.
[[noreturn]] inline void fail_with_errno(std::string_view attempt) {
  const int cause = errno;
  fail(ErrorCode::system, "could not ", attempt, ": ", std::generic_category().message(cause));
}

}  // namespace qfuse
