// Int8 activations in groups times integer or FP4 weights, the int4 quantizer, and the rotation. Only the CPU has
// these.
#include <cfloat>
#include <cmath>

#include "cpu/kernel_table.h"
#include "support/cpus.h"
#include "support/layers.h"

namespace support {
namespace {

SUITE_ON_EACH_CPU(Groups);

using qfuse::Granularity;

void expect_exact_product(qfuse::Context& context, MatmulCase given, const Layer& layer) {
  const Array expected = reference::matmul_all_reduce({layer}, given.reference_exchange());
  for (const WeightLayout layout : {WeightLayout::transposed, WeightLayout::packed}) {
    given.layout = layout;
    ASSERT_TRUE(same(run_native(context, given, layer), expected)) << given;
  }
}

MatmulCase case_of(std::string_view mode, int64_t m, int64_t k, int64_t n) {
  return {.mode = mode_named(mode), .rows = {m}, .k = k, .n = n, .output = DataType::float32};
}

constexpr std::array kOneOfEachKernel{"int4", "int8 groups, zero points", "int8 groups x mxfp4"};

TEST_P(Groups, AreExactForEveryRowCountAndAcrossTiles) {
  for (const auto* name : kOneOfEachKernel) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (int64_t rows = 1; rows <= 15; ++rows) {
      const MatmulCase given = case_of(name, rows, 550, 33);
      expect_exact_product(context(), given, given.layer());
    }
    for (const auto [m, k, n] : {std::array{530, 34, 140}, {7, 70, 2100}, {2, 17000, 65}}) {
      const MatmulCase given = case_of(name, m, k, n);
      expect_exact_product(context(), given, given.layer());
    }
  }
}

// Some instructions add in 16 bits, and offsets make their operands larger still.
TEST_P(Groups, DoNotOverflowAtTheEndsOfTheRanges) {
  for (const auto* name : kOneOfEachKernel) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const int64_t rows : {2, 8}) {
      const MatmulCase given = case_of(name, rows, 64, 4);
      Layer layer = given.layer();
      const auto end = [&](int64_t side) {
        return reference::rounded(given.mode.weight.type, side % 2 == 0 ? -1e3 : 1e3);
      };
      for (int64_t i = 0; i < layer.x.codes.size(); ++i) layer.x.codes.values[i] = i / 64 % 2 == 0 ? -128 : 127;
      for (int64_t i = 0; i < layer.weight.codes.size(); ++i) layer.weight.codes.values[i] = end(i / 64);
      auto& zero_points = layer.weight.zero_points;
      for (int64_t i = 0; zero_points && i < zero_points->size(); ++i) zero_points->values[i] = end(i / 4);
      expect_exact_product(context(), given, layer);
    }
  }
}

TEST_P(Groups, TakeZeroNanAndExtremeScales) {
  for (const auto* name : kOneOfEachKernel) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const int64_t rows : {3, 8}) {
      const MatmulCase given = case_of(name, rows, 160, 70);
      Layer layer = given.layer();
      layer.x.scales.at(0, 1) = 0;
      layer.x.scales.at(1, 4) = NAN;
      layer.weight.scales.at(65, 2) = NAN;
      for (int64_t row = 0; row < rows; ++row) layer.x.scales.at(row, 3) = 0x1p120;
      for (int64_t column = 0; column < given.n; ++column) layer.weight.scales.at(column, 3) = 0x1p-127;
      expect_exact_product(context(), given, layer);
    }
  }
}

TEST_P(Groups, KMayPassTheVendorsLimit) {
  for (const auto& [name, k] : {std::pair{"int4", 140000}, {"mxfp8", 70000}, {"int8 token", 131071}}) {
    const MatmulCase given = case_of(name, 1, k, 2);
    Layer layer = given.layer();
    if (given.mode.integer()) {
      std::ranges::fill(layer.x.codes.values, -128);
      std::ranges::fill(layer.weight.codes.values, -128);
    }
    expect_exact_product(context(), given, layer);
  }
}

TEST_P(Groups, ZeroGroupsOfMxWeightsChangeNothing) {
  for (const auto* name : {"mxfp8", "mxfp4", "int8 groups x mxfp4"}) {
    for (const int64_t rows : {1, 8}) {
      const MatmulCase given = case_of(name, rows, 300, 70);
      Layer layer = given.layer();
      for (const auto& [column, group] : {std::pair{0, 0}, {5, 9}, {69, 3}}) {
        for (int k = 32 * group; k < std::min(32 * group + 32, 300); ++k) layer.weight.codes.at(column, k) = 0;
        layer.weight.scales.at(column, group) = column == 5 ? NAN : 0x1p-127;
      }
      expect_exact_product(context(), given, layer);
    }
  }
}

reference::Quantized int4_of(qfuse::Context& context, const Array& values, Granularity granularity,
                             Layout layout = Layout::contiguous) {
  Tensors tensors;
  const auto result = tensors.add(reference::Quantized(values.shape, {DataType::int4, granularity}), layout, layout);
  quantize(context, tensors.add(values, layout), result);
  const View back = tensors.blank(DataType::float32, values.shape, layout);
  dequantize(context, result, back);
  reference::Quantized found = read(result);
  EXPECT_TRUE(same(read(back), reference::dequantize(found, DataType::float32)));
  return found;
}

// With the scale of the whole range, rounded to bf16, and the zero point that centres it.
double plain_squared_error(std::span<const double> group) {
  const double least = std::min(std::ranges::min(group), 0.0);
  const double most = std::max(std::ranges::max(group), 0.0);
  const double scale = reference::rounded(DataType::bfloat16, (most - least) / 15);
  const double zero_point = std::clamp(std::nearbyint(-(least + most) / 2 / scale - 0.5), -8.0, 7.0);
  double error = 0;
  for (const double value : group)
    error += std::pow(value - (reference::rounded(DataType::int4, value / scale + zero_point) - zero_point) * scale, 2);
  return error;
}

TEST_P(Groups, Int4RoundsToAGridThatBeatsThePlainOne) {
  Random random(1);
  for (const auto& [granularity, depth] :
       {std::pair{Granularity::block_1x32, 32}, {Granularity::block_1x64, 64}, {Granularity::block_1x128, 128}}) {
    Array values = random.normal(DataType::float32, {40, 278});
    for (int column = 0; column < values.columns(); ++column) values.at(0, column) = std::abs(values.at(0, column));
    const reference::Quantized found = int4_of(context(), values, granularity, Layout::scattered);
    const Array back = reference::dequantize(found, DataType::float32);
    double ours = 0;
    double plain = 0;
    for (int64_t row = 0; row < values.rows(); ++row) {
      for (int64_t first = 0; first < values.columns(); first += depth) {
        const int64_t count = std::min<int64_t>(depth, values.columns() - first);
        double error = 0;
        for (int64_t column = first; column < first + count; ++column) {
          const float quotient =
              values.cyclic(row * values.columns() + column) / static_cast<float>(found.scale_at(row, column));
          ASSERT_EQ(found.codes.at(row, column),
                    std::clamp(std::nearbyint(quotient) + found.zero_point_at(row, column), -8.0, 7.0));
          error += std::pow(back.at(row, column) - values.at(row, column), 2);
        }
        // The plain grid is among those tried, and the search sums in fp32.
        const double bar = plain_squared_error(std::span(&values.at(row, first), count));
        ASSERT_LE(error, bar * (1 + 1e-4)) << row << ", " << first;
        ours += error;
        plain += bar;
      }
    }
    EXPECT_LT(ours, 0.95 * plain);

    qfuse::cpu::adopt_kernels(kernel_sets().front().kernels);
    qfuse::Context portable;
    const reference::Quantized again = int4_of(portable, values, granularity);
    EXPECT_TRUE(same(found.codes, again.codes) && same(found.scales, again.scales));
  }
}

// Each level is there twice. The extremes lie a little outside the grid, so no even cut of the range finds its step.
TEST_P(Groups, Int4FitsItsScaleToTheCodesByLeastSquares) {
  Array values = Random(3).normal(DataType::float32, {1, 32});
  double products = 0;
  double squares = 0;
  for (int column = 0; column < 32; ++column) {
    const int level = column % 16 - 8;
    values.at(0, column) = level + (column == 0 ? -0.125 : column == 15 ? 0.125 : 0);
    products += level * values.at(0, column);
    squares += level * level;
  }
  const reference::Quantized found = int4_of(context(), values, Granularity::block_1x32);
  EXPECT_EQ(found.zero_point_at(0, 0), 0);
  EXPECT_EQ(found.scale_at(0, 0), reference::rounded(DataType::bfloat16, products / squares));
}

TEST_P(Groups, Int4TakesHugeTinyZeroAndBadGroups) {
  Array values = Random(2).normal(DataType::float32, {7, 32});
  const std::array<double, 7> sizes{0, 0x1p-120, 0x1p100, 1, 1, 1, 1};
  for (int64_t i = 0; i < values.size(); ++i)
    values.values[i] = reference::rounded(values.type, values.values[i] * sizes.at(i / 32));
  values.at(3, 0) = values.at(4, 0) = FLT_MAX;
  values.at(4, 1) = -FLT_MAX;
  values.at(5, 31) = NAN;
  values.at(6, 7) = -INFINITY;
  const reference::Quantized found = int4_of(context(), values, Granularity::block_1x32);
  const Array back = reference::dequantize(found, DataType::float32);
  const std::vector<double> largest = found.largest_in_groups(values.values);
  for (int64_t i = 0; i < 5 * int64_t{32}; ++i) EXPECT_NEAR(back.values[i], values.values[i], largest[i / 32] / 5) << i;
  EXPECT_TRUE(std::isnan(found.scales.values[5]) && std::isnan(found.scales.values[6]));
  EXPECT_TRUE(
      std::all_of(found.codes.values.end() - 64, found.codes.values.end(), [](double code) { return code == 0; }));
}

TEST_P(Groups, TheRotationIsAHadamardMatrixOnEachWhole32) {
  const Array values = Random(3).normal(DataType::float32, {3, 70});
  const Array rotated = reference::rotate(values);
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t column = i % 70;
    double expected = column < 64 ? 0 : values.values[i];
    for (unsigned other = 0; column < 64 && other < 32; ++other) {
      const int sign = std::popcount(other & static_cast<unsigned>(column)) % 2 == 0 ? 1 : -1;
      expected += sign * values.values[i - column % 32 + other] / std::sqrt(32);
    }
    EXPECT_NEAR(rotated.values[i], expected, 1e-5);
  }
  Tensors tensors;
  const reference::Quantized found = read(quantize(context(), tensors.add(values), Scheme::int8.with_rotation()));
  EXPECT_TRUE(same(found.codes, reference::quantize(rotated, Scheme::int8).codes));
}

TEST_P(Groups, TheRotationCancelsInAProductAndTamesOutliers) {
  Random random(4);
  Array x = random.normal(DataType::float32, {8, 512});
  const Array weight = random.normal(DataType::float32, {40, 512});
  for (int64_t row = 0; row < x.rows(); ++row) x.at(row, 100) = 64;
  const auto error_with = [&](Scheme scheme) {
    Tensors tensors;
    const View y = tensors.blank(DataType::float32, {8, 40});
    linear(context(), quantize(context(), tensors.add(x), scheme.for_activations()),
           pack(context(), quantize(context(), tensors.add(weight), scheme)), y);
    double squares = 0;
    const Array result = read(y);
    for (int64_t i = 0; const double value : result.values) {
      const double* const row = &x.at(i / 40, 0);
      squares += std::pow(value - std::inner_product(row, row + 512, &weight.values[i % 40 * 512], 0.0), 2);
      ++i;
    }
    return std::sqrt(squares);
  };
  EXPECT_LT(error_with(Scheme::int8.with_rotation()), error_with(Scheme::int8) / 3);
}

}  // namespace
}  // namespace support
