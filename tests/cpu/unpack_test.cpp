// Rows that are read back out of a packed weight have the bits of the weight's own values.
#include <vector>

#include "qfuse/qfuse.h"
#include "support/cpus.h"

namespace support {
namespace {

SUITE_ON_EACH_CPU(Unpack);

TEST_P(Unpack, GivesWhatDequantizeGives) {
  using qfuse::DataType;
  using qfuse::Scheme;
  using qfuse::View;
  constexpr int64_t kN = 131;
  constexpr int64_t kK = 582;
  std::vector<float> weight(kN * kK);
  for (size_t i = 0; i < weight.size(); ++i)
    weight[i] = static_cast<float>(i * 7919 % 1009) - static_cast<float>(i % 701);
  const std::vector<int64_t> rows{130, 0, 17, 17, 127, 66};

  for (const Scheme scheme :
       {Scheme::int8, Scheme::int8.with_rotation(), Scheme::int8_group, Scheme::int4, Scheme::hif8, Scheme::fp8_block,
        Scheme::mxfp8, Scheme::mxfp4, Scheme{DataType::int8, qfuse::Granularity::tensor},
        Scheme{DataType::int4, qfuse::Granularity::block_1x128}}) {
    const qfuse::Quantized codes = quantize(context(), View(weight.data(), DataType::float32, {kN, kK}), scheme);
    std::vector<float> all(weight.size());
    dequantize(context(), codes, View(all.data(), DataType::float32, {kN, kK}));
    std::vector<float> expected;
    for (const int64_t row : rows) expected.insert(expected.end(), &all[row * kK], &all[row * kK] + kK);

    const qfuse::Packed packed = pack(context(), codes);
    std::vector<float> found(expected.size());
    const View result(found.data(), DataType::float32, {std::ssize(rows), kK});
    dequantize_rows(context(), packed, rows, result);
    EXPECT_TRUE(found == expected) << static_cast<int>(scheme.type) << " by " << static_cast<int>(scheme.granularity);
    for (const int64_t outside : {int64_t{-1}, kN})
      EXPECT_THROW(dequantize_rows(context(), packed, std::vector(rows.size(), outside), result), qfuse::Error);
  }
}

}  // namespace
}  // namespace support
