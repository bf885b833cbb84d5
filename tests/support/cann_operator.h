// Calls any two-phase operator on views: ACLNN(SwiGlu, x, -1, out).run().
#pragma once

#include "support/cann.h"

namespace support {

struct OperatorCall {
  // On a stream of its own.
  void run() const { Stream().run(second_phase, planned); }
  [[nodiscard]] AssertionResult refused(std::string_view part, int status = 161002) const {
    return failed(planned, status, part);
  }

  Planned planned;
  Stream::SecondPhase* second_phase;
};

// Tensors become descriptors, text loses its const, and the rest stays as it is.
template <typename Argument>
auto as_c_argument(const Argument& argument, std::deque<Descriptor>& descriptors) {
  if constexpr (std::is_convertible_v<Argument, Description>) {
    return static_cast<aclTensor*>(descriptors.emplace_back(argument));
  } else if constexpr (std::is_convertible_v<const Argument&, const char*> && !std::is_null_pointer_v<Argument>) {
    return const_cast<char*>(static_cast<const char*>(argument));
  } else {
    return argument;
  }
}

template <typename FirstPhase, typename... Arguments>
OperatorCall call_operator(FirstPhase* first, Stream::SecondPhase* second, const Arguments&... arguments) {
  std::deque<Descriptor> descriptors;
  OperatorCall call{{}, second};
  call.planned.status =
      first(as_c_argument(arguments, descriptors)..., &call.planned.workspace_size, &call.planned.executor);
  return call;
}

}  // namespace support

#define ACLNN(name, ...) support::call_operator(aclnn##name##GetWorkspaceSize, aclnn##name, __VA_ARGS__)
