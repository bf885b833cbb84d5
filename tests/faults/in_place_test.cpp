// Where an operator works in place it copies nothing, which shows in the allocations that it makes.
#include "faults/requests.h"
#include "support/cann_matmul.h"
#include "support/cann_norm.h"

namespace support {
namespace {

// The least of several runs, as first calls set things up and a queue grows now and then.
int64_t allocations_of(const std::function<void()>& run) {
  int64_t least = INT64_MAX;
  for (int round = 0; round < 5; ++round) {
    const int64_t before = faults::memory_requests.made;
    run();
    least = std::min(least, faults::memory_requests.made - before);
  }
  return least;
}

TEST(CannInPlace, AMatmulDoesNotCopyX3) {
  const auto ranks = local_ranks(1);
  MatmulCall call({.addend = true}, ranks[0]);
  const auto run = [&] { std::ignore = call.run(ranks[0].stream); };
  const int64_t apart = allocations_of(run);
  call.output = call.x3;
  EXPECT_EQ(allocations_of(run), apart);
  call.output->data = call.x1->data;
  EXPECT_GT(allocations_of(run), apart);
}

TEST(CannInPlace, ANormDoesNotCopyX1OrX2) {
  Random random(1);
  NormCall call(random_norm_inputs(random, DataType::bfloat16, {6, 64}), "dynamic");
  const auto run = [&] { call.run(); };
  const int64_t apart = allocations_of(run);
  for (const Description& input : {call.x1, call.x2}) {
    call.sum = input;
    EXPECT_EQ(allocations_of(run), apart);
  }
  call.codes[0]->data = call.x1->data;
  EXPECT_GT(allocations_of(run), apart);
}

}  // namespace
}  // namespace support
