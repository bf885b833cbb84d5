// What ranks say to each other while they meet.
#pragma once

#include <cstddef>
#include <span>

#include "comm/failures.h"
#include "comm/transport.h"
#include "core/hash.h"

namespace qfuse::comm {

constexpr uint64_t kVersion = hash_bytes(QFUSE_VERSION);

// From a guest to the host.
struct Hello {
  uint64_t version;
  uint64_t beacon;
  Membership member;
};

// From the host to a guest.
struct Reply {
  enum class Kind : uint32_t { roster, welcome, failure };
  uint64_t arrived;  // a bit for each rank that is here
  Kind kind;
  FailureRecord failure;

  // A roster is sent without its record, so that those of 64 ranks fit in the queue of a guest that is not reading.
  [[nodiscard]] size_t length() const { return kind == Kind::failure ? sizeof(Reply) : offsetof(Reply, failure); }
};

template <typename Message>
std::span<std::byte> bytes_in(Message& message) {
  return std::as_writable_bytes(std::span(&message, 1));
}

}  // namespace qfuse::comm
