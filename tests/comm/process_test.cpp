// What the library does to the process around it: forks, idle time and memory.
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "support/cann_matmul.h"
#include "support/environment.h"
#include "support/launch.h"

namespace support {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;
#elif defined(__clang__)
constexpr bool kSanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool kSanitized = false;
#endif

void expect_in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

rusage usage() {
  rusage used{};
  getrusage(RUSAGE_SELF, &used);
  return used;
}

TEST(Fork, TheChildComputesButCannotUseInheritedHandles) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers' own locks do not survive a fork among threads";
  const MatmulCase given{.rows = {64}, .k = 256, .n = 512};
  const Array expected = given.expected();
  qfuse::Context context({.threads = 3});
  auto comms = qfuse::Communicator::for_threads(1);
  const auto ranks = local_ranks(1);
  EXPECT_TRUE(same(run_native(context, given, given.layer()), expected));
  expect_in_child([&] {
    EXPECT_TRUE(same(run_native(context, given, given.layer()), expected));
    EXPECT_TRUE(same(run_cann(given, 1)[0], expected));
    EXPECT_TRUE(refuses("fork", [&] { run_native(context, given, given.layer(), comms.data()); }));
    EXPECT_EQ(aclrtSynchronizeStream(ranks[0].stream), ACL_ERROR_RT_INVALID_HANDLE);
    EXPECT_EQ(HcclBarrier(ranks[0].comm, nullptr), HCCL_E_PARA);
    comms.clear();
  });
  EXPECT_TRUE(same(run_native(context, given, given.layer(), comms.data()), expected));
}

TEST(Fork, AChildDoesNotHideItsParentsDeath) {
  const Variable timeout("HCCL_EXEC_TIMEOUT", "4");
  on_ranks(
      Launch::processes, 2,
      [](const Member& member) {
        auto comm = member.join();
        if (member.rank == 1) {
          if (fork() != 0) raise(SIGKILL);
          close(STDOUT_FILENO);
          close(STDERR_FILENO);
          sleep(5);
          _exit(0);
        }
        qfuse::Context context;
        float value = 0;
        const View view(&value, DataType::float32, {1});
        EXPECT_TRUE(throws(qfuse::ErrorCode::peer_lost, "rank 1 died", [&] { all_reduce(context, comm, view, view); }));
      },
      1);
}

// A spinning thread would use all of the second; the limit is on processor time, which a busy machine does not raise.
TEST(Waiting, UsesNoProcessorTime) {
  qfuse::Context context({.threads = 4});
  const MatmulCase given{.rows = {64}, .k = 256, .n = 512};
  run_native(context, given, given.layer());
  const auto ranks = local_ranks(8);
  for (int rank = 1; rank < 8; ++rank) HcclBarrier(ranks[rank].comm, ranks[rank].stream);
  const std::clock_t before = std::clock();
  EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(ranks[1].stream, 1000), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
  HcclBarrier(ranks[0].comm, ranks[0].stream);
}

TEST(Waiting, RanksPinnedToOneCoreTakeOneThreadEach) {
  on_ranks(Launch::processes, 8, [](const Member& member) {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 1; --core) CPU_CLR(core, &cores);
    ASSERT_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
    auto comm = member.join();
    qfuse::Context context;
    EXPECT_EQ(context.threads(), 1);
    const MatmulCase given;
    EXPECT_TRUE(same(run_native(context, given, given.layer(member.rank), &comm), given.expected(8)));
  });
}

TEST(Memory, AGibibyteOfOutputNeedsLittleMore) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers' own memory would count";
  on_ranks(Launch::processes, 2, [](const Member& member) {
    constexpr int64_t kRows = 32768, kDepth = 16, kColumns = 16384;
    const std::vector<int8_t> codes(kRows * kDepth, 1);
    const float scale = 1;
    const auto operand = [&](int64_t rows) {
      return qfuse::Quantized{
          {codes.data(), DataType::int8, {rows, kDepth}}, {&scale, DataType::float32, {1}}, qfuse::Granularity::tensor};
    };
    Tensors tensors;
    const View output = tensors.blank(DataType::bfloat16, {kRows, kColumns});
    const int64_t kibibytes_before = usage().ru_maxrss;
    auto comm = member.join();
    qfuse::Context context;
    for (const Exchange exchange : {Exchange::plain, Exchange::fp8}) {
      linear(context, operand(kRows), operand(kColumns), output, {.comm = &comm, .exchange = exchange});
      const auto* const sums = static_cast<const uint16_t*>(output.data);
      EXPECT_EQ(sums[0], reference::code_of(DataType::bfloat16, 2 * kDepth));
      EXPECT_EQ(std::memcmp(sums, sums + 1, (kRows * kColumns - 1) * sizeof *sums), 0);
    }
    EXPECT_LE((usage().ru_maxrss - kibibytes_before) * 1024, (64 << 20) + 2 * kRows * kDepth);
  });
}

}  // namespace
}  // namespace support
