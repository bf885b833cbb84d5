// The failures that ranks find in each other, worded alike on every transport, and the form in which they travel.
#pragma once

#include <array>

#include "core/error.h"
#include "core/waiting.h"

namespace qfuse::comm {

inline Error peer_left(int rank) {
  return {ErrorCode::peer_lost, cat("rank ", rank, " destroyed its communicator while it was still needed")};
}

inline Error peer_died(int rank) {
  return {ErrorCode::peer_lost, cat("rank ", rank, " died or exited while it was still needed")};
}

inline Error peer_stalled(int rank, Seconds timeout) {
  return {ErrorCode::timeout, cat("rank ", rank, " did not arrive within HCCL_EXEC_TIMEOUT, ", timeout.count(), " s")};
}

struct FailureRecord {
  ErrorCode code;
  std::array<char, 1020> text;

  static FailureRecord of(const Error& error) {
    FailureRecord record{error.code(), {}};
    std::string_view(error.what()).copy(record.text.data(), record.text.size());
    return record;
  }

  [[nodiscard]] Error error() const {
    const std::string_view all(text.data(), text.size());
    return {code, std::string(all.substr(0, all.find('\0')))};
  }
};

}  // namespace qfuse::comm
