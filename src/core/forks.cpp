#include "core/forks.h"

#include <pthread.h>

#include <atomic>

namespace qfuse {
namespace {

constinit std::atomic<uint64_t> forks_so_far{0};

[[gnu::constructor]] void count_forks() {
  pthread_atfork(nullptr, nullptr, [] { ++forks_so_far; });
}

}  // namespace

ProcessMark::ProcessMark() : forks_(forks_so_far) {}

bool ProcessMark::inherited() const { return forks_ != forks_so_far; }

}  // namespace qfuse
