// Starts threads, and reports a refusal as the library's own error.
#pragma once

#include <system_error>
#include <thread>
#include <utility>

#include "core/error.h"

namespace qfuse {

template <typename Body>
std::thread start_thread(Body body) {
  try {
    return std::thread(std::move(body));
  } catch (const std::system_error& error) {
    fail(ErrorCode::system, "could not start a thread: ", error.what());
  }
}

}  // namespace qfuse
