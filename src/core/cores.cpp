#include "core/cores.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <fstream>
#include <sstream>

#include "core/hash.h"
#include "core/settings.h"
#include "core/text.h"

namespace qfuse {
namespace {

cpu_set_t allowed_cores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

// Empty if the file cannot be read. A plain stream would make running out of memory look like that too.
std::istringstream contents_of(const std::string& path) {
  std::string text;
  std::array<char, 512> part{};
  for (std::ifstream file(path); file; text.append(part.data(), file.gcount())) file.read(part.data(), part.size());
  std::istringstream contents(text);
  contents.exceptions(std::ios::badbit);
  return contents;
}

// Version 2 of cgroups has "QUOTA PERIOD" in one file, and version 1 has two files. No limit is "max" or -1.
double quota_in(const std::string& folder, bool version2) {
  double quota = 0;
  double period = 0;
  if (version2) {
    contents_of(folder + "/cpu.max") >> quota >> period;
  } else {
    contents_of(folder + "/cpu.cfs_quota_us") >> quota;
    contents_of(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

// How many live groups have each count of neighbours. It takes no lock, which a fork could leave held.
class Tally {
 public:
  void change(int neighbours, int by) { groups_.at(neighbours) += by; }

  [[nodiscard]] int most() const {
    int neighbours = kMaxRanks;
    while (neighbours > 1 && groups_[neighbours].load(std::memory_order_relaxed) == 0) --neighbours;
    return neighbours;
  }

 private:
  std::array<std::atomic<int>, kMaxRanks + 1> groups_{};
};

constinit Tally on_host;
constinit Tally on_same_cores;

}  // namespace

Placement own_placement() {
  std::string boot;
  contents_of("/proc/sys/kernel/random/boot_id") >> boot;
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
  std::istringstream memberships = contents_of(root + "/proc/self/cgroup");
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

int physical_cores(const cpu_set_t& processors, const std::string& root) {
  cpu_set_t firsts;
  CPU_ZERO(&firsts);
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (!CPU_ISSET(processor, &processors)) continue;
    // The list starts with the core's lowest processor, as in "3,67" or "6-7".
    std::istringstream siblings =
        contents_of(cat(root, "/sys/devices/system/cpu/cpu", processor, "/topology/thread_siblings_list"));
    int first = 0;
    CPU_SET(siblings >> first ? first : processor, &firsts);
  }
  return CPU_COUNT(&firsts);
}

CoreSharing::CoreSharing(Neighbours neighbours) : neighbours_(neighbours) {
  on_host.change(neighbours.on_host, 1);
  on_same_cores.change(neighbours.on_same_cores, 1);
}

CoreSharing::~CoreSharing() {
  on_host.change(neighbours_.on_host, -1);
  on_same_cores.change(neighbours_.on_same_cores, -1);
}

int thread_share() {
  if (const int chosen = settings().threads; chosen > 0) return chosen;
  thread_local const cpu_set_t cores = allowed_cores();
  thread_local const int core_count = read_placement_is_on() ? physical_cores(cores) : CPU_COUNT(&cores);
  thread_local const double quota = cgroup_quota();
  const double share = std::min(static_cast<double>(core_count) / on_same_cores.most(), quota / on_host.most());
  return std::max(static_cast<int>(share), 1);
}

}  // namespace qfuse
