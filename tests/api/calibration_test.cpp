#include "qfuse/calibration.h"

#include <cmath>

#include "support/checks.h"
#include "support/launch.h"
#include "support/tensors.h"

namespace support {
namespace {

class Calibration : public testing::Test {
 protected:
  static Array sample(int rank) { return Random(rank).normal(DataType::bfloat16, {50, 9}, rank + 1); }
  static qfuse::ExchangeScales blank_scales(Tensors& owner) {
    return {owner.blank(DataType::bfloat16, {9}), owner.blank(DataType::bfloat16, {9})};
  }

  qfuse::Context context;
  Tensors tensors;
  const std::vector<View> partials{tensors.add(sample(0)), tensors.add(sample(1), Layout::scattered)};
  const qfuse::ExchangeScales scales = blank_scales(tensors);
};

TEST_F(Calibration, ItsScalesClipNothingAndWasteLittle) {
  const qfuse::Clipping counts = calibrate(context, partials, scales);
  EXPECT_EQ(std::tuple(counts.partials, counts.clipped_partials, counts.sums, counts.clipped_sums),
            std::tuple(900, 0, 450, 0));
  const std::array samples{sample(0), sample(1)};
  for (int column = 0; column < 9; ++column) {
    double largest = 0;
    double largest_sum = 0;
    for (int row = 0; row < 50; ++row) {
      largest = std::max({largest, std::abs(samples[0].at(row, column)), std::abs(samples[1].at(row, column))});
      largest_sum = std::max(largest_sum, std::abs(samples[0].at(row, column) + samples[1].at(row, column)));
    }
    EXPECT_NEAR(read(scales.partial).values[column] * 127 / largest, 1, 0x1p-7);
    EXPECT_NEAR(read(scales.sum).values[column] * 127 / std::max(largest, largest_sum), 1, 0x1p-5);
  }
}

TEST_F(Calibration, CountsWhatWouldClip) {
  const View unit = tensors.add(Array(DataType::float32, {4}, 1));
  const std::vector given{tensors.add(array_of(DataType::float32, {4}, {128, 100, -128, NAN})),
                          tensors.add(array_of(DataType::float32, {4}, {0, 100, 0, 0}))};
  const qfuse::Clipping counts = count_clipping(context, given, {unit, unit});
  EXPECT_EQ(std::pair(counts.clipped_partials, counts.clipped_sums), (std::pair<int64_t, int64_t>(2, 1)));
  EXPECT_GT(calibrate(context, partials, scales, {.headroom = 0.5}).clipped_partials, 0);
  EXPECT_TRUE(refuses("headroom is 0", [&] { calibrate(context, partials, scales, {.headroom = 0}); }));
}

TEST_F(Calibration, RanksTogetherFindWhatOneWithAllTheSamplesDoes) {
  calibrate(context, partials, scales);
  on_threads(2, Slots::small, [&](qfuse::Communicator& comm) {
    qfuse::Context own_context;
    Tensors own_tensors;
    const qfuse::ExchangeScales own = blank_scales(own_tensors);
    EXPECT_EQ(calibrate(own_context, {&partials[comm.rank()], 1}, own, {.comm = &comm}).partials, 900);
    EXPECT_TRUE(same(read(own.partial), read(scales.partial)));
    EXPECT_TRUE(same(read(own.sum), read(scales.sum)));
  });
}

}  // namespace
}  // namespace support
