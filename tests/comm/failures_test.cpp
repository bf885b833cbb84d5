// A peer that dies, leaves, stalls or disagrees.
#include <dlfcn.h>

#include <csignal>
#include <thread>

#include "qfuse/error.h"
#include "support/cann_matmul.h"
#include "support/environment.h"
#include "support/launch.h"

namespace support {
namespace {

using namespace std::chrono_literals;
using qfuse::ErrorCode;

SUITE_ON_EACH_LAUNCH(Failure);

HcclResult async_error(const Rank& rank) {
  HcclResult error = HCCL_E_INTERNAL;
  HcclGetCommAsyncError(rank.comm, &error);
  return error;
}

void sum_a_float(qfuse::Communicator& comm) {
  qfuse::Context context;
  float value = 0;
  const View view(&value, DataType::float32, {1});
  all_reduce(context, comm, view, view);
}

// A barrier fails as told, and so does the next one.
void expect_failed(const Rank& rank, aclError status, HcclResult result, std::string_view cause) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    HcclBarrier(rank.comm, rank.stream);
    EXPECT_TRUE(failed(aclrtSynchronizeStream(rank.stream), status, cause));
    EXPECT_EQ(async_error(rank), result);
  }
}

TEST_P(Failure, RanksThatDisagreeOnTheShapeSeeBothCalls) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    const Rank rank(member.join_cann());
    const MatmulCall call({.rows = {member.rank == 0 ? 2 : 4}, .n = member.rank == 0 ? 8 : 4}, rank);
    call.queue(rank.stream);
    EXPECT_TRUE(failed(aclrtSynchronizeStream(rank.stream), ACL_ERROR_RT_PARAM_INVALID, "2 x 8"));
    expect_failed(rank, ACL_ERROR_RT_PARAM_INVALID, HCCL_E_PARA, "4 x 4");
  });
}

TEST_P(Failure, EveryPartOfACallIsCompared) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    const MatmulCase usual{.exchange = Exchange::int8};
    for (const MatmulCase& other : {MatmulCase{},
                                    {.output = DataType::float16, .exchange = Exchange::int8},
                                    {.exchange = Exchange::int8, .seed = 2}}) {
      auto comm = member.join();
      qfuse::Context context;
      const MatmulCase& own = member.rank == 0 ? usual : other;
      EXPECT_TRUE(throws(ErrorCode::ranks_disagree, "rank 1 made", [&] {
        run_native(context, own, own.layer(), &comm);
      })) << other;
    }
    const Rank rank(member.join_cann());
    float value = 0;
    HcclBroadcast(&value, 1, HCCL_DATA_TYPE_FP32, member.rank, rank.comm, rank.stream);
    EXPECT_TRUE(failed(aclrtSynchronizeStream(rank.stream), ACL_ERROR_RT_PARAM_INVALID, "from root 1"));
  });
}

// MPI_Finalize would wait for the ranks that failed, which never call it.
void fail_if_mpi_was_finalized() {
  int finalized = 0;
  reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "MPI_Finalized"))(&finalized);
  if (finalized != 0) _exit(1);
}

TEST_P(Failure, AStalledRankIsNamedAndANewGroupWorks) {
  const Variable timeout("HCCL_EXEC_TIMEOUT", "1.5");
  on_ranks(GetParam(), 3, [](const Member& member) {
    if (member.launch == Launch::mpi) std::atexit(fail_if_mpi_was_finalized);
    const Rank rank(member.join_cann());
    if (member.rank != 2) expect_failed(rank, ACL_ERROR_RT_TASK_TIMEOUT, HCCL_E_TIMEOUT, "rank 2");
    const Rank again(member.join_cann());
    HcclBarrier(again.comm, again.stream);
    EXPECT_EQ(aclrtSynchronizeStream(again.stream), ACL_SUCCESS);
  });
}

TEST_P(Failure, ANativeCallThatThrowsFailsItsPeers) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    auto comm = member.join();
    qfuse::Context context;
    float value = 0;
    const View view(&value, member.rank == 0 ? DataType::float32 : DataType::e4m3, {1});
    EXPECT_TRUE(throws(member.rank == 0 ? ErrorCode::peer_lost : ErrorCode::invalid_argument, "input has type",
                       [&] { all_reduce(context, comm, view, view); }));
  });
}

// Rank 1 makes its call only once rank 0 is done, so a call of rank 0 waits unless something else ends it.
void expect_group_fails_after(const Member& member, std::string_view cause,
                              const std::function<void(qfuse::Communicator&)>& on_rank_0) {
  auto comm = member.join();
  auto barrier = member.join();
  if (member.rank == 0) on_rank_0(comm);
  sum_a_float(barrier);
  EXPECT_TRUE(throws(ErrorCode::peer_lost, cause, [&] {
    // Under MPI the news may come after rank 0's part of the first call.
    sum_a_float(comm);
    sum_a_float(comm);
  }));
}

TEST_P(Failure, ACallRefusedBecauseAnotherIsUnderWayFailsTheGroup) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    expect_group_fails_after(member, "rank 0 gave up a call: comm is in use", [](qfuse::Communicator& comm) {
      // One of the two waits, and the other is refused.
      const auto call = [&] { EXPECT_THROW(sum_a_float(comm), qfuse::Error); };
      const std::jthread other(call);
      call();
    });
  });
}

TEST_P(Failure, AnotherThreadMayAbandonACallThatWaits) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    expect_group_fails_after(member, "rank 0 gave up a call: enough", [](qfuse::Communicator& comm) {
      const std::jthread other([&] {
        std::this_thread::sleep_for(50ms);
        comm.abandon("enough");
      });
      EXPECT_TRUE(throws(ErrorCode::peer_lost, "enough", [&] { sum_a_float(comm); }));
    });
  });
}

TEST_P(Failure, ARefusedFirstPhaseMayBeTriedAgain) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    const Rank rank(member.join_cann());
    const MatmulCase given;
    MatmulCall call(given, given.layer(member.rank), rank);
    call.comm_turn = 1;
    EXPECT_TRUE(member.rank == 0 || failed(call.plan(), 161002, "commTurn"));
    call.comm_turn = 0;
    EXPECT_TRUE(same(call.run(rank.stream), given.expected(2)));
  });
}

TEST(LostPeer, OneThatDestroysItsHandleIsNamed) {
  for (const Launch launch : {Launch::threads, Launch::processes}) {
    on_ranks(launch, 3, [](const Member& member) {
      const Rank rank(member.join_cann());
      if (member.rank != 1) expect_failed(rank, ACL_ERROR_RT_SUSPECT_REMOTE_ERROR, HCCL_E_REMOTE, "rank 1");
    });
  }
}

TEST(LostPeer, OneThatExitsIsNamed) {
  on_ranks(Launch::processes, 3, [](const Member& member) {
    const Rank rank(member.join_cann());
    if (member.rank == 0) _exit(0);
    expect_failed(rank, ACL_ERROR_RT_SUSPECT_REMOTE_ERROR, HCCL_E_REMOTE, "rank 0");
  });
}

TEST(LostPeer, AStoppedProcessIsNamedAfterTheTimeout) {
  const Variable timeout("HCCL_EXEC_TIMEOUT", "1.5");
  on_ranks(
      Launch::processes, 4,
      [](const Member& member) {
        const Rank rank(member.join_cann());
        if (member.rank == 1) raise(SIGSTOP);
        expect_failed(rank, ACL_ERROR_RT_TASK_TIMEOUT, HCCL_E_TIMEOUT, "rank 1");
      },
      1);
}

// Every call that returns has the right sum, until one names the victim.
void sum_until_killed(const Member& member, int victim, std::chrono::microseconds lifetime) {
  constexpr int32_t kCount = 600000;
  auto comm = member.join();
  qfuse::Context context;
  std::vector<int32_t> values(kCount);
  const View view(values.data(), DataType::int32, {kCount});
  EXPECT_TRUE(throws(ErrorCode::peer_lost, "rank " + std::to_string(victim) + " died", [&] {
    for (int call = 0;; ++call) {
      if (call == 1 && member.rank == victim) {
        std::thread([=] {
          std::this_thread::sleep_for(lifetime);
          raise(SIGKILL);
        }).detach();
      }
      std::ranges::fill(values, call + member.rank);
      all_reduce(context, comm, view, view);
      ASSERT_EQ(std::ranges::count(values, 4 * call + 6), kCount);
    }
  }));
}

TEST(LostPeer, OneKilledAtAnyPointOfACallIsNamed) {
  // Far above the two seconds allowed; a death that went unseen shows as a timeout.
  const Variable timeout("HCCL_EXEC_TIMEOUT", "20");
  Random random(1);
  for (int round = 0; round < 20; ++round) {
    const std::chrono::microseconds lifetime(random.between(0, 30000));
    on_ranks(
        Launch::processes, 4, [&](const Member& member) { sum_until_killed(member, round % 4, lifetime); }, round % 4);
  }
}

TEST(LostPeer, WorkDroppedFromItsStreamFailsTheGroup) {
  const auto ranks = local_ranks(2);
  Gate gate(ranks[0].stream);
  HcclBarrier(ranks[0].comm, ranks[0].stream);
  gate.break_down();
  expect_failed(ranks[1], ACL_ERROR_RT_SUSPECT_REMOTE_ERROR, HCCL_E_REMOTE, "rank 0 gave up");
}

TEST(LostPeer, TheCallerMayEndAWait) {
  auto ranks = qfuse::Communicator::for_threads(2, {.while_waiting = [] { throw std::range_error("interrupted"); }});
  EXPECT_THROW(sum_a_float(ranks[0]), std::range_error);
  EXPECT_TRUE(throws(ErrorCode::peer_lost, "interrupted", [&] { sum_a_float(ranks[1]); }));
}

TEST(LostPeer, AThrowOfAnyTypeFailsTheGroup) {
  auto ranks = qfuse::Communicator::for_threads(2, {.while_waiting = [] { throw 1; }});
  EXPECT_THROW(sum_a_float(ranks[0]), int);
  EXPECT_TRUE(throws(ErrorCode::peer_lost, "rank 0 gave up", [&] { sum_a_float(ranks[1]); }));
}

}  // namespace
}  // namespace support
