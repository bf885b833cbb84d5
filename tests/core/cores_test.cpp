#include "core/cores.h"

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "qfuse/communicator.h"
#include "support/environment.h"

namespace support {
namespace {

using Files = std::initializer_list<std::pair<const char*, const char*>>;

// Returns `read(root)`, for a root folder that holds these.
auto read_from(Files files, const auto& read) {
  const std::filesystem::path root = testing::TempDir() + "qfuse-system-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const auto result = read(root);
  remove_all(root);
  return result;
}

double quota_given(Files files) { return read_from(files, qfuse::cgroup_quota); }

TEST(Cores, HardwareThreadsOfOneCoreCountOnce) {
  const auto cores_among = [](std::initializer_list<int> numbers) {
    cpu_set_t processors;
    CPU_ZERO(&processors);
    for (const int number : numbers) CPU_SET(number, &processors);
    return read_from({{"sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0-1\n"},
                      {"sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "0-1\n"},
                      {"sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "2,66\n"},
                      {"sys/devices/system/cpu/cpu66/topology/thread_siblings_list", "2,66\n"},
                      {"sys/devices/system/cpu/cpu3/topology/thread_siblings_list", "3\n"}},
                     [&](const std::string& root) { return qfuse::physical_cores(processors, root); });
  };
  EXPECT_EQ(cores_among({0, 1, 2, 3, 66}), 3);
  EXPECT_EQ(cores_among({1, 66}), 2);
  EXPECT_EQ(cores_among({0, 8, 9}), 3) << "a processor that the system does not describe is a core";
}

TEST(Cores, TheTightestCgroupQuotaBinds) {
  EXPECT_EQ(quota_given({{"proc/self/cgroup", "0::/a/b\n"},
                         {"sys/fs/cgroup/a/cpu.max", "150000 100000\n"},
                         {"sys/fs/cgroup/a/b/cpu.max", "max 100000\n"}}),
            1.5);
  EXPECT_EQ(quota_given({{"proc/self/cgroup", "3:memory:/x\n2:cpu,cpuacct:/x\n"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200\n"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "50\n"}}),
            4);
  EXPECT_EQ(quota_given({{"proc/self/cgroup", "0::/\n"}}), INFINITY);
}

TEST(Cores, RanksShareThemUnlessToldOtherwise) {
  const Setting unset("QFUSE_THREADS", "");
  const qfuse::Context context;
  const int alone = context.threads();
  {
    const auto ranks = qfuse::Communicator::for_threads(2);
    EXPECT_EQ(context.threads(), std::max(alone / 2, 1));
    const Setting chosen("QFUSE_THREADS", "7");
    EXPECT_EQ(context.threads(), 7);
  }
  EXPECT_EQ(context.threads(), alone);
}

}  // namespace
}  // namespace support
