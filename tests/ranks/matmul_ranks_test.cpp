// The fused operator on each transport. All are held to one reference, and so to the same bits.
#include <thread>

#include "support/cann_matmul.h"
#include "support/devices.h"
#include "support/launch.h"

namespace support {
namespace {

SUITE_ON_EACH_LAUNCH(MatmulRanks);

std::vector<MatmulCase> with_each_exchange(int64_t m, int64_t k, int64_t n) {
  return {{.rows = {m}, .k = k, .n = n, .bias = true},
          {.rows = {m}, .k = k, .n = n, .exchange = Exchange::int8, .addend = true},
          {.mode = mode_named("e4m3 token"), .rows = {m}, .k = k, .n = n, .exchange = Exchange::fp8, .addend = true}};
}

void expect_through_cann(const Member& member, const std::vector<MatmulCase>& cases) {
  const Rank rank(member.join_cann());
  for (const MatmulCase& given : cases) {
    EXPECT_TRUE(same(MatmulCall(given, given.layer(member.rank), rank).run(rank.stream), given.expected(member.size)))
        << given;
  }
}

TEST_P(MatmulRanks, SumRowsThatDoNotDivideAmongThem) {
  on_ranks(GetParam(), 8, [](const Member& member) { expect_through_cann(member, with_each_exchange(97, 8, 130)); });
}

TEST_P(MatmulRanks, SumAResultOfManyChunks) {
  on_ranks(GetParam(), 2, [](const Member& member) { expect_through_cann(member, with_each_exchange(530, 2, 2050)); });
}

TEST_P(MatmulRanks, SixtyFourShareThreeColumns) {
  on_ranks(GetParam(), 64, [](const Member& member) { expect_through_cann(member, with_each_exchange(1, 16, 3)); });
}

TEST_P(MatmulRanks, MayDifferInKAndLayoutAndThreads) {
  on_ranks(GetParam(), 3, [](const Member& member) {
    auto comm = member.join();
    qfuse::Context context = new_context(member.rank + 1);
    for (MatmulCase given : with_each_exchange(70, 100, 700)) {
      std::vector<Layer> layers;
      for (const int64_t k : {1, 100, 33})
        layers.push_back(MatmulCase{.mode = given.mode, .rows = given.rows, .k = k, .n = given.n}.layer());
      given.layout = member.rank == 0 ? WeightLayout::packed : WeightLayout::plain;
      EXPECT_TRUE(same(run_native(context, given, layers[member.rank], &comm),
                       matmul_all_reduce(layers, given.reference_exchange())))
          << given;
    }
  });
}

TEST_P(MatmulRanks, ShapesMayChangeWhileOneRankIsSlow) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    const Rank rank(member.join_cann());
    const std::array<MatmulCase, 2> cases{{{.rows = {1}, .k = 4}, {.rows = {2048}, .k = 4}}};
    std::deque<MatmulCall> calls;
    for (int call = 0; call < 10; ++call) {
      if (member.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      calls.emplace_back(cases.at(call % 2), cases.at(call % 2).layer(member.rank), rank).queue(rank.stream);
    }
    ASSERT_EQ(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS);
    const std::array expected{cases[0].expected(2), cases[1].expected(2)};
    for (int call = 0; call < 10; ++call) EXPECT_TRUE(same(read(*calls[call].output.view), expected.at(call % 2)));
  });
}

TEST_P(MatmulRanks, NoValueIsTakenForAFlag) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    auto comm = member.join();
    qfuse::Context context;
    std::array values{-0.0F, -1e-40F};
    const View view(values.data(), DataType::float32, {2});
    all_reduce(context, comm, view, view);
    EXPECT_EQ(values, (std::array{0.0F, -1e-40F * 2}));
  });
}

TEST(MatmulGroups, TwoAtOnceDoNotWaitForEachOther) {
  for (const Launch launch : {Launch::threads, Launch::processes}) {
    on_ranks(launch, 4, [](const Member& member) {
      expect_through_cann({member.rank % 2, 2, member.launch, member.root + std::to_string(member.rank / 2)},
                          with_each_exchange(member.rank / 2 * 300 + 1, 8, 200));
    });
  }
}

}  // namespace
}  // namespace support
