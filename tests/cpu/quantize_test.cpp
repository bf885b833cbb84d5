// The quantizers' kernels.
#include <cmath>

#include "support/checks.h"
#include "support/cpus.h"
#include "support/tensors.h"

namespace support {
namespace {

SUITE_ON_EACH_VECTOR_WIDTH(Quantize);

std::vector<qfuse::Scheme> all_schemes() {
  using enum DataType;
  using enum qfuse::Granularity;
  std::vector<qfuse::Scheme> schemes{
      {e4m3, mx}, {e5m2, mx}, {e2m1, mx}, qfuse::Scheme::mxfp8_ceil, qfuse::Scheme::int8_group, {e4m3, block_1x64}};
  for (const DataType type : {int8, e4m3, e5m2, hifloat8}) {
    for (const auto granularity : {tensor, row, block_1x128, block_128x128}) schemes.push_back({type, granularity});
  }
  return schemes;
}

void expect_round_trip(qfuse::Context& context, const Array& values, qfuse::Scheme scheme,
                       Layout layout = Layout::contiguous, std::optional<double> largest = {}) {
  SCOPED_TRACE(testing::Message() << "type " << static_cast<int>(scheme.type) << ", granularity "
                                  << static_cast<int>(scheme.granularity) << ", columns " << values.columns());
  const reference::Quantized expected = reference::quantize(values, scheme, largest);
  Tensors tensors;
  const qfuse::Quantized result{tensors.blank(scheme.type, values.shape, layout),
                                tensors.blank(expected.scales.type, expected.scales.shape, layout),
                                scheme.granularity,
                                nullptr,
                                std::nullopt,
                                scheme.ceil_scales,
                                scheme.rotated};
  quantize(context, tensors.add(values, layout), result, {largest});
  EXPECT_TRUE(same(read(result.scales), expected.scales));
  EXPECT_TRUE(same(read(result.codes), expected.codes));
  const View back = tensors.blank(values.type, values.shape, layout);
  dequantize(context, result, back);
  EXPECT_TRUE(same(read(back), reference::dequantize(expected, values.type)));
}

TEST_P(Quantize, IsExactInEverySchemeAndType) {
  Random random(1);
  for (const auto scheme : all_schemes()) {
    expect_round_trip(context(), random.normal(DataType::float32, {2, 131, 134}), scheme);
    expect_round_trip(context(), random.normal(DataType::float16, {3, 90}), scheme, Layout::scattered);
    expect_round_trip(context(), random.normal(DataType::bfloat16, {1, 20002}), scheme, Layout::padded);
  }
}

TEST_P(Quantize, IsExactWithTheRotation) {
  Random random(3);
  for (const auto scheme : all_schemes()) {
    expect_round_trip(context(), random.normal(DataType::float32, {3, 294}), scheme.with_rotation(), Layout::scattered);
  }
  expect_round_trip(context(), random.normal(DataType::bfloat16, {1, 20002}), qfuse::Scheme::int8.with_rotation());
}

TEST_P(Quantize, TakesTheLargestSizeWhereItIsTold) {
  Tensors tensors;
  const View values = tensors.add(array_of(DataType::float32, {1, 2}, {-60, 4}));
  const qfuse::Quantized result = quantize(context(), values, qfuse::Scheme::hif8);
  EXPECT_TRUE(same(read(result.codes), {-15, 1}));
  quantize(context(), values, result, {.largest = 30720});
  EXPECT_TRUE(same(read(result.scales), {0x1p-9}));
}

TEST_P(Quantize, TakesHugeTinyZeroAndBadGroups) {
  Random random(2);
  Array values = random.any_codes(DataType::float32, {6, 258});
  for (int column = 0; column < values.columns(); ++column) {
    values.at(0, column) = 0;
    values.at(1, column) = reference::value_of(DataType::float32, random.between(0, 99));
    values.at(2, column) = reference::value_of(DataType::float32, random.between(0, 1 << 25));
  }
  values.at(3, 257) = NAN;
  values.at(4, 0) = -INFINITY;
  for (const auto scheme : all_schemes()) expect_round_trip(context(), values, scheme);
}

TEST_P(Quantize, TheLargestFloatsStayFinite) {
  for (const DataType type : {DataType::float32, DataType::float16, DataType::bfloat16}) {
    const double largest = reference::value_of(type, reference::code_of(type, INFINITY) - 1);
    for (const auto scheme : all_schemes()) {
      Tensors tensors;
      // A code that is rounded up to the next power of two may pass the end of fp16.
      const View back = tensors.blank(scheme.ceil_scales ? DataType::float32 : type, {1, 2});
      dequantize(context(), quantize(context(), tensors.add(array_of(type, {1, 2}, {largest, -largest})), scheme),
                 back);
      // An MX scale is rounded down, so that up to a quarter of the value is cut off.
      for (const double value : read(back).values) EXPECT_NEAR(std::abs(value), largest, largest / 4);
    }
  }
}

TEST_P(Quantize, RoundsEveryTie) {
  for (const DataType type : {DataType::int8, DataType::e4m3, DataType::e5m2, DataType::hifloat8}) {
    // With the largest value among them, the scale is 1.
    Array values(DataType::bfloat16, {1, 1 << 16});
    const double largest = reference::largest_of(type);
    for (int code = 0; code < values.size(); ++code) {
      const double value = reference::value_of(DataType::bfloat16, code);
      values.values[code] = std::abs(value) < largest ? value : largest;
    }
    expect_round_trip(context(), values, {type, qfuse::Granularity::row}, Layout::contiguous, largest);
  }
}

TEST_P(Quantize, MxSaturatesInsteadOfOverflowing) {
  Tensors tensors;
  const View values = tensors.add(array_of(DataType::float32, {1, 4}, {448, 464, 465, -511}));
  EXPECT_TRUE(same(read(quantize(context(), values, qfuse::Scheme::mxfp8).codes), {448, 448, 448, -448}));
  EXPECT_TRUE(same(read(quantize(context(), values, qfuse::Scheme::mxfp8_ceil).codes), {224, 224, 240, -256}));
}

}  // namespace
}  // namespace support
