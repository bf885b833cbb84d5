// Stands between this program and the system's memory and threads.
#pragma once

#include <atomic>
#include <cstdint>

namespace faults {

struct Requests {
  // Counts a request, and says whether to grant it.
  bool grant();

  std::atomic<int64_t> made{0};
  std::atomic<int64_t> first_refused{INT64_MAX};
  std::atomic<int64_t> last_refused{INT64_MAX};
  std::atomic<bool> any_refused{false};
  std::atomic<int64_t> live{0};
};

inline constinit Requests memory_requests;
inline constinit Requests thread_requests;
inline constinit thread_local bool exempt = false;

}  // namespace faults
