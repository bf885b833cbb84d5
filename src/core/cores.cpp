#include "core/cores.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include "core/hash.h"
#include "core/settings.h"

namespace qfuse {
namespace {

cpu_set_t allowed_cores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

// Version 2 of cgroups has "QUOTA PERIOD" in one file, and version 1 has two files. No limit is "max" or -1.
double quota_in(const std::string& folder, bool version2) {
  double quota = 0;
  double period = 0;
  if (version2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

}  // namespace

Placement own_placement() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return {.host = hash_bytes(boot), .cores = allowed_cores()};
}

Neighbours neighbours_of(const Placement& own, std::span<const Placement> all) {
  Neighbours result{0, 0};
  for (const Placement& other : all) {
    if (other.host != own.host) continue;
    cpu_set_t common;
    CPU_AND(&common, &own.cores, &other.cores);
    ++result.on_host;
    if (CPU_COUNT(&common) > 0) ++result.on_same_cores;
  }
  return {std::max(result.on_host, 1), std::max(result.on_same_cores, 1)};
}

double cgroup_quota(const std::string& root) {
  double quota = INFINITY;
  std::ifstream memberships(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (getline(memberships, id, ':') && getline(memberships, controllers, ':') && getline(memberships, path)) {
    const bool version2 = controllers.empty();
    if (!version2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (version2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Every ancestor's limit binds too.
    for (size_t end = path.size(); end != std::string::npos;
         end = end == 0 ? std::string::npos : path.rfind('/', end - 1)) {
      quota = std::min(quota, quota_in(mount + path.substr(0, end), version2));
    }
  }
  return quota;
}

int threads_for(Neighbours neighbours) {
  if (const int chosen = settings().threads; chosen > 0) return chosen;
  thread_local const cpu_set_t cores = allowed_cores();
  thread_local const int core_count = CPU_COUNT(&cores);
  thread_local const double quota = cgroup_quota();
  const double share = std::min(static_cast<double>(core_count) / neighbours.on_same_cores, quota / neighbours.on_host);
  return std::max(static_cast<int>(share), 1);
}

}  // namespace qfuse
