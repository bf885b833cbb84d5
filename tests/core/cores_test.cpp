#include "core/cores.h"

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "qfuse/communicator.h"
#include "support/environment.h"

namespace support {
namespace {

double quota_given(std::initializer_list<std::pair<const char*, const char*>> files) {
  const std::filesystem::path root = testing::TempDir() + "qfuse-cgroup-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const double quota = qfuse::cgroup_quota(root);
  remove_all(root);
  return quota;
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
