#include "comm/shm/beacon.h"

#include <unistd.h>

#include "core/error.h"

namespace qfuse::comm {
namespace {

std::string name_of(uint64_t id) { return cat("qfuse/rank/", id); }

}  // namespace

Beacon::Beacon() : id_(random_word()) {
  if (!own_.bind(name_of(id_))) fail_with_errno("name a rank's socket");
}

bool Beacon::sees(uint64_t other) const { return probe_.connect(name_of(other)); }

uint64_t random_word() {
  uint64_t word = 0;
  if (getentropy(&word, sizeof word) != 0) fail_with_errno("get random bytes");
  return word;
}

}  // namespace qfuse::comm
