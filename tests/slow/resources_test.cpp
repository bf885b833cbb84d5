// Memory and descriptors over many calls and many rows. Each rank is a process, so that the system counts it alone.
#include "slow/repeats.h"
#include "support/launch.h"
#include "support/process.h"

namespace support {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

TEST(Resources, StayFlatOver100000CallsOfChangingShape) {
  on_ranks(Launch::processes, 4, [](const Member& member) {
    constexpr int kCalls = 100'000, kWarmUpCalls = 10'000;
    constexpr int64_t kMostRows = 48, kMostDepth = 128, kMostColumns = 300;
    const Rank rank(member.join_cann());
    const MatmulCase largest{.rows = {kMostRows}, .k = kMostDepth, .n = kMostColumns, .output = DataType::float16};
    Layer ones = largest.layer();
    for (Array* each : {&ones.x.codes, &ones.x.scales, &ones.weight.codes, &ones.weight.scales})
      std::ranges::fill(each->values, 1);
    MatmulCall call(largest, ones, rank);
    Random random(1);
    int64_t memory = 0, descriptors = 0;
    for (int number = 0; number < kCalls; ++number) {
      if (number == kWarmUpCalls) {
        memory = resident_bytes();
        descriptors = open_descriptors();
      }
      const int64_t m = random.between(1, kMostRows), k = random.between(1, kMostDepth),
                    n = random.between(1, kMostColumns);
      const auto reshape = [](Description& tensor, const Dims& shape) {
        tensor = View(tensor->data, tensor->type, shape);
      };
      reshape(call.x1, {m, k});
      reshape(call.x2, {k, n});
      reshape(call.x1_scale, {m});
      reshape(call.x2_scale, {n});
      reshape(call.output, {m, n});
      call.queue(rank.stream);
      ASSERT_EQ(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS) << recent_error();
      const auto* const sums = static_cast<const uint16_t*>(call.output->data);
      ASSERT_EQ(std::count(sums, sums + m * n, reference::code_of(largest.output, 4.0 * static_cast<double>(k))), m * n)
          << "call " << number;
    }
    // The smallest allocation, lost in each call, would come to nearly three times this.
    EXPECT_LE(resident_bytes() - memory, kMebibyte);
    EXPECT_EQ(open_descriptors(), descriptors);
  });
}

TEST(Resources, TenTimesTheRowsStayWithinTheMemoryBound) {
  on_ranks(Launch::processes, 2, [](const Member& member) {
    constexpr int64_t kDepth = 512;
    for (const auto& [mode, exchange] : {std::pair{"int8 token", Exchange::plain},
                                         {"int8 token", Exchange::int8},
                                         {"e4m3 token", Exchange::fp8},
                                         {"mxfp4", Exchange::plain}}) {
      const MatmulCase given{.mode = mode_named(mode), .rows = {kPeriod}, .k = kDepth, .n = 4096, .exchange = exchange};
      for (const int64_t rows : {1024, 10240}) {
        // A new stream has no scratch memory yet.
        const int64_t bytes = expect_tall_matmul(given, rows, Rank(member.join_cann()));
        EXPECT_LE(bytes, 64 * kMebibyte + 2 * rows * kDepth) << given << ", repeated to " << rows << " rows";
      }
    }
  });
}

}  // namespace
}  // namespace support
