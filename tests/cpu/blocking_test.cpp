// The blocking's choices. They change no result, so only this test and the benchmarks can see a bad one.
#include "cpu/matmul/blocking.h"

#include "support/cpus.h"
#include "support/random.h"

namespace support {
namespace {

using namespace qfuse::cpu;
using qfuse::kKiB;
using qfuse::kMiB;

constexpr Processor kAmd{kMiB, false};
constexpr Processor kIntel{kMiB, true};

// The sizes of an AVX-512 kernel for 8-bit weights.
MatmulKernel usual_kernel() {
  MatmulKernel kernel{};
  kernel.panel.nr = 64;
  kernel.row_packers.interleaved = 1;
  kernel.mr = 6;
  kernel.kc = 256;
  kernel.few_rows = 4;
  kernel.multiply_in_place = [](const PanelJob& /*job*/) {};
  return kernel;
}

Blocking blocking_for(int64_t m, int64_t n, WeightOrder order, int threads = 2, const Processor& processor = kAmd) {
  return choose_blocking({m, 4096, n, 8, order}, usual_kernel(), processor, threads);
}

TEST(Blocking, KeepsItsPromisesForAnyShape) {
  Random random(1);
  const auto any_size = [&](int most_bits) { return random.between(1, int64_t{1} << random.between(0, most_bits)); };
  for (int round = 0; round < 20000; ++round) {
    MatmulKernel kernel = usual_kernel();
    kernel.panel.nr = 8 << random.between(0, 3);
    kernel.row_packers.interleaved = 1 << random.between(0, 4);
    kernel.kc = 128 << random.between(0, 2);
    const ProductShape shape{any_size(10), any_size(18), any_size(18), 4 << random.between(0, 1),
                             static_cast<WeightOrder>(random.between(0, 3))};
    const Processor processor{random.between(256, 4096) * kKiB, round % 2 == 0};
    const Blocking b = choose_blocking(shape, kernel, processor, static_cast<int>(any_size(7)));
    ASSERT_TRUE(b.mc >= 1 && b.mc <= kMaxMc && b.mc % kernel.row_packers.interleaved == 0) << round;
    ASSERT_TRUE(b.nc >= kColumnStep && b.nc <= kMaxNc && b.nc % kColumnStep == 0 && b.nc % b.ns == 0) << round;
    ASSERT_LE(b.mc * b.nc, std::min(kMaxTileElements, processor.l2_bytes / 4 / kWordBytes)) << round;
    ASSERT_TRUE(b.ns % kernel.panel.nr == 0 && (!b.whole_windows || b.ns == kernel.panel.nr)) << round;
    ASSERT_TRUE(b.kw >= b.kc && b.kw <= kMaxKw && b.kw % b.kc == 0 && kernel.kc % b.kc == 0) << round;
    ASSERT_TRUE(!b.whole_windows || (b.kw % kernel.kc == 0 && b.mc <= kernel.few_rows)) << round;
    ASSERT_TRUE(b.column_shares >= 1 && b.column_shares <= qfuse::ceil_div(shape.n, kColumnStep)) << round;
    ASSERT_TRUE(b.prefetch_pace >= 0 && b.prefetch_pace <= qfuse::kCacheLine) << round;
  }
}

TEST(Blocking, ManyRowsGetTallTilesAndManyTasks) {
  const Blocking b = blocking_for(1024, 4096, WeightOrder::packed);
  EXPECT_EQ(std::tuple(b.mc, b.nc, b.ns, b.kw, b.kc, b.column_shares), std::tuple(512, 128, 128, 1024, 256, 16));
  EXPECT_FALSE(b.whole_windows);
  // Not 512 and 88.
  EXPECT_EQ(blocking_for(600, 4096, WeightOrder::packed).mc, 300);
}

TEST(Blocking, RowsAreSplitOnlyWhereColumnsCannotOccupyTheThreads) {
  EXPECT_EQ(blocking_for(256, 1024, WeightOrder::packed, 8).mc, 256);
  EXPECT_EQ(blocking_for(256, 256, WeightOrder::packed, 8).mc, 64);
  EXPECT_EQ(blocking_for(24, 128, WeightOrder::packed, 8).mc, 24);
}

TEST(Blocking, FewRowsFollowOnePanelAlongK) {
  for (const WeightOrder order : {WeightOrder::packed, WeightOrder::nk}) {
    EXPECT_EQ(blocking_for(4, 4096, order).ns, 64);
    EXPECT_TRUE(blocking_for(4, 4096, order).whole_windows);
    EXPECT_FALSE(blocking_for(5, 4096, order).whole_windows);
  }
  EXPECT_FALSE(blocking_for(1, 4096, WeightOrder::nk_strips).whole_windows);
}

TEST(Blocking, WeightsThatRunAlongNAreReadInWideStrips) {
  const Blocking b = blocking_for(8, 4096, WeightOrder::kn);
  EXPECT_EQ(std::tuple(b.ns, b.kc, b.column_shares), std::tuple(kMaxNc, 128, 2));
}

TEST(Blocking, PrefetchingIsPacedByTheRegisterTiles) {
  EXPECT_EQ(blocking_for(1, 4096, WeightOrder::packed).prefetch_pace, 0);
  EXPECT_EQ(blocking_for(6, 4096, WeightOrder::packed).prefetch_pace, 64);
  EXPECT_EQ(blocking_for(48, 4096, WeightOrder::packed).prefetch_pace, 16);
  EXPECT_EQ(blocking_for(6, 4096, WeightOrder::packed, 2, kIntel).prefetch_pace, 0);
  EXPECT_EQ(blocking_for(1, 4096, WeightOrder::nk).prefetch_pace, 0);
}

TEST(Blocking, SmallProductsWakeNoThread) {
  EXPECT_EQ(threads_worth_using({32, 64, 128, 8, WeightOrder::packed}), 1);
  EXPECT_GE(threads_worth_using({1, 4096, 4096, 8, WeightOrder::packed}), 64);
}

}  // namespace
}  // namespace support
