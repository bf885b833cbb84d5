#include "cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>

namespace support {
namespace {

using qfuse::cpu::Worker;

TEST(ThreadPool, RunsEachTaskOnceWhateverTheThreadCount) {
  qfuse::cpu::ThreadPool pool;
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> runs(round % 13);
    pool.run(round % 5 + 1, std::ssize(runs), [&](int64_t index, const Worker& /*worker*/) { ++runs[index]; });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
  }
}

TEST(ThreadPool, FinishesRunningTasksBeforeItThrows) {
  qfuse::cpu::ThreadPool pool;
  std::atomic<int> running = 0;
  const auto task = [&](int64_t /*index*/, const Worker& worker) {
    if (worker.is_caller()) throw std::range_error("stop");
    ++running;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    --running;
  };
  for (int round = 0; round < 5; ++round) {
    EXPECT_THROW(pool.run(3, 10000, task), std::range_error);
    EXPECT_EQ(running, 0);
  }
}

}  // namespace
}  // namespace support
