// The order of an exchange's steps and rounds, and its sizes, apart from any back end.
#include "exchange/schedule.h"

#include <gtest/gtest.h>

#include "core/text.h"

namespace {

using qfuse::Chunk;
using qfuse::Range;
using qfuse::comm::Inbox;
using qfuse::exchange::Schedule;

// Rank 0 of two, which moves nothing and writes down its steps, each with the first row of its chunk.
class Recorder final : public qfuse::exchange::Channel, public qfuse::exchange::Steps {
 public:
  explicit Recorder(bool overlaps) : Channel({0, 2}, overlaps) {}

  std::byte* acquire() override { return nullptr; }
  void post(Parts parts) override {
    most_open_rounds = std::max(most_open_rounds, ++open_rounds);
    most_posted = std::max({most_posted, parts(0, 0).end, parts(0, 1).end});
    most_received = std::max(most_received, parts(0, 0).size() + parts(1, 0).size());
  }
  const Inbox& receive() override { return inbox_; }
  void release() override { --open_rounds; }
  void deliver(int64_t /*bytes*/, Places /*places*/) override { ADD_FAILURE(); }
  void copy(std::byte* /*to*/, const std::byte* /*from*/, int64_t /*bytes*/) override { ADD_FAILURE(); }

  void encode(const Chunk& chunk, Range /*kept*/, std::byte* /*wire*/) override { note("encode", chunk); }
  void sum(const Chunk& chunk, Range /*pieces*/, const Inbox& /*parts*/, std::byte* /*wire*/) override {
    note("sum", chunk);
  }
  void decode(const qfuse::exchange::Ownership& owners, const Inbox& /*sums*/) override {
    note("decode", owners.chunk);
  }
  void sum_and_decode(const Chunk& chunk, const Inbox& /*parts*/) override { note("both", chunk); }

  std::string steps;
  int open_rounds = 0;
  int most_open_rounds = 0;
  int64_t most_posted = 0;
  int64_t most_received = 0;

 private:
  void note(std::string_view step, const Chunk& chunk) { steps += qfuse::cat(step, chunk.rows.begin, " "); }

  Inbox inbox_{};
};

// Each row is one piece, and a chunk has at most three.
void expect_steps(int64_t rows, bool overlaps, std::string_view steps, int most_open_rounds) {
  const Schedule schedule({.rows = rows, .columns = 100, .kind = qfuse::ExchangeKind::e4m3}, 2, 3);
  Recorder recorder(overlaps);
  schedule.run(recorder, recorder);
  EXPECT_EQ(recorder.steps, steps);
  EXPECT_EQ(recorder.open_rounds, 0);
  EXPECT_EQ(recorder.most_open_rounds, most_open_rounds);
  EXPECT_EQ(recorder.most_posted, schedule.slot_bytes());
  EXPECT_EQ(recorder.most_received, schedule.inbox_bytes());
}

TEST(Schedule, ComputesAChunkWhileTheTwoBeforeItTravel) {
  expect_steps(9, true, "encode0 encode3 sum0 encode6 sum3 decode0 sum6 decode3 decode6 ", 3);
}

TEST(Schedule, FinishesEachChunkInTurnOnAChannelWithOneSlot) {
  expect_steps(6, false, "encode0 sum0 decode0 encode3 sum3 decode3 ", 1);
}

TEST(Schedule, TakesOneRoundForASmallResultAndNoneForAnEmptyOne) {
  for (const bool overlaps : {false, true}) {
    expect_steps(1, overlaps, "encode0 both0 ", 1);
    expect_steps(0, overlaps, "", 0);
  }
}

TEST(Schedule, TakesOneStepUpTo128KiBFromAllRanks) {
  const auto in_one_step = [](int64_t columns) {
    return Schedule({.rows = 1, .columns = columns, .type = qfuse::DataType::float32}, 4, 1 << 20).in_one_step();
  };
  EXPECT_TRUE(in_one_step(8192));
  EXPECT_FALSE(in_one_step(8193));
}

}  // namespace
