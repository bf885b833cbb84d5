// A forked child has its parent's memory but not its threads, so objects that own threads or peers are dead there.
#pragma once

#include <cstdint>

namespace qfuse {

// Remembers the process in which it was made.
class ProcessMark {
 public:
  ProcessMark();

  [[nodiscard]] bool inherited() const;

 private:
  uint64_t forks_;
};

}  // namespace qfuse
