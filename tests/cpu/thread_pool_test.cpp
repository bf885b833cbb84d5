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

TEST(ThreadPool, ReadsAheadInMemoryThatIsGone) {
  qfuse::cpu::ThreadPool pool;
  std::vector<int> runs(8);
  pool.keep_threads_for(3, [&] {
    for (int round = 0; round < 200; ++round) {
      pool.read_ahead(nullptr, int64_t{1} << 40);
      pool.run(3, std::ssize(runs), [&](int64_t index, const Worker& /*worker*/) { ++runs[index]; });
    }
  });
  EXPECT_EQ(runs, std::vector(runs.size(), 200));
}

TEST(ThreadPool, BorrowsMoreThreadsOrFewerThanItWants) {
  for (const int lent : {0, 1, 5}) {
    int loans = 0;
    qfuse::cpu::ThreadPool pool([&](int /*threads*/, const std::function<void()>& body) {
      ++loans;
      std::vector<std::jthread> others(lent);
      for (std::jthread& thread : others) thread = std::jthread(body);
      body();
    });
    std::vector<int> runs(10000);
    pool.run(3, std::ssize(runs),
             [&](int64_t index, const Worker& worker) { runs[index] += worker.scratch<int>() = 1; });
    EXPECT_EQ(runs, std::vector(runs.size(), 1));
    EXPECT_EQ(loans, 1);
  }
}

TEST(ThreadPool, KeepsLentThreadsForManyRunsAndGivesThemBackAfterAFailure) {
  for (const int lent : {0, 1, 5}) {
    int loans = 0;
    qfuse::cpu::ThreadPool pool([&](int /*threads*/, const std::function<void()>& body) {
      ++loans;
      std::vector<std::jthread> others(lent);
      for (std::jthread& thread : others) thread = std::jthread(body);
      body();
    });
    std::vector<int> runs(100);
    const auto count = [&] {
      pool.run(3, std::ssize(runs), [&](int64_t index, const Worker& /*worker*/) { ++runs[index]; });
    };
    const auto failing = [&] {
      for (int round = 0; round < 50; ++round) count();
      throw std::range_error("stop");
    };
    EXPECT_THROW(pool.keep_threads_for(3, failing), std::range_error);
    pool.keep_threads_for(3, count);
    count();
    EXPECT_EQ(runs, std::vector(runs.size(), 52));
    EXPECT_EQ(loans, 3);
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
