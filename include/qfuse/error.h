// The one exception type that qfuse's C++ functions throw, besides std::bad_alloc.
// Its message names the argument or the rank at fault, what was found and what is allowed.
#pragma once

#include <stdexcept>
#include <string>

namespace qfuse {

// Later versions may add codes.
enum class ErrorCode {
  null_argument,
  invalid_argument,
  unavailable,     // this machine or this build lacks something that the call needs
  system,          // the operating system or MPI refused a request
  peer_lost,       // another rank died, left or gave up a call
  timeout,         // another rank did not arrive in time
  ranks_disagree,  // the ranks made different calls
};

class [[gnu::visibility("default")]] Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace qfuse
