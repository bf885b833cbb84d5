// How many threads a rank may use: its share of the physical cores that affinity and the cgroup quota allow.
#pragma once

#include <sched.h>

#include <cstdint>
#include <span>
#include <string>

namespace qfuse {

// Where a rank runs. Ranks send these to each other as bytes.
struct Placement {
  uint64_t host = 0;  // differs between running kernels
  cpu_set_t cores{};
};

Placement own_placement();

// The ranks that compete with one, itself included.
struct Neighbours {
  int on_host = 1;        // these share its quota
  int on_same_cores = 1;  // a launcher may have bound the others elsewhere
};

Neighbours neighbours_of(const Placement& own, std::span<const Placement> all);

// In cores; infinite where there is none. `root` is put before /proc and /sys.
double cgroup_quota(const std::string& root = "");

// How many cores these processors lie on. A core's hardware threads share its vector units, so one keeps it busy.
int physical_cores(const cpu_set_t& processors, const std::string& root = "");

// While it lives, this process shares the cores with these ranks, in all its work.
class CoreSharing {
 public:
  explicit CoreSharing(Neighbours neighbours);
  CoreSharing(const CoreSharing&) = delete;
  CoreSharing& operator=(const CoreSharing&) = delete;
  ~CoreSharing();

 private:
  Neighbours neighbours_;
};

// QFUSE_THREADS, or else a rank's share, at least 1. The limits are read once in each thread that asks.
int thread_share();

}  // namespace qfuse
