// The matmul kernels on one rank.
#include <cmath>

#include "support/cann_matmul.h"
#include "support/cpus.h"
#include "support/x86_model/tiles.h"

namespace support {
namespace {

SUITE_ON_EACH_CPU(Product);

std::vector<WeightLayout> native_layouts(const Mode& mode) {
  if (reference::bit_count(mode.weight.type) == 4) return {WeightLayout::transposed, WeightLayout::packed};
  return {WeightLayout::transposed, WeightLayout::plain, WeightLayout::packed};
}

MatmulCase fp32_case(const Mode& mode, int64_t m, int64_t k, int64_t n, Values values = Values::summable) {
  return {.mode = mode,
          .rows = {m},
          .k = mode.has_4_bits() ? k + k % 2 : k,
          .n = n,
          .output = DataType::float32,
          .values = values};
}

// With all codes and all scales 1.
Layer ones(const MatmulCase& given) {
  Layer layer{{{given.rows[0], given.k}, given.mode.x}, {{given.n, given.k}, given.mode.weight}};
  std::ranges::fill(layer.x.codes.values, 1);
  std::ranges::fill(layer.weight.codes.values, 1);
  return layer;
}

void expect_exact(qfuse::Context& context, MatmulCase given, const Layer& layer) {
  const Array expected = reference::matmul_all_reduce({layer}, given.reference_exchange());
  for (const WeightLayout layout : native_layouts(given.mode)) {
    given.layout = layout;
    ASSERT_TRUE(same(run_native(context, given, layer), expected)) << given;
  }
}

TEST_P(Product, IsExactAtOddSizesInEveryModeAndLayout) {
  constexpr std::array<std::array<int64_t, 3>, 8> kSizes{
      {{1, 1, 1}, {1, 576, 193}, {2, 33, 17}, {3, 64, 64}, {4, 1101, 65}, {11, 96, 131}, {17, 257, 15}, {43, 130, 70}}};
  for (const Mode& mode : modes()) {
    if (!has_own_kernel(mode)) continue;
    for (const auto [m, k, n] : kSizes) {
      MatmulCase given = fp32_case(mode, m, k, n);
      given.bias = m % 2 == 1;
      given.strided = m % 3 == 2;
      expect_exact(context(), given, given.layer());
    }
  }
}

TEST_P(Product, IsExactForFewInt8RowsInEveryCannLayout) {
  using enum WeightLayout;
  for (const auto [m, k, n] : {std::array{1, 36, 128}, {2, 548, 300}, {3, 132, 385}, {3, 70, 256}}) {
    for (const WeightLayout layout : {transposed, plain, transposed_nz, plain_nz}) {
      const MatmulCase given{.mode = mode_named("int8 token"), .rows = {m}, .k = k, .n = n, .layout = layout};
      EXPECT_TRUE(same(run_cann(given, 1)[0], given.expected(1))) << given;
    }
  }
}

TEST_P(Product, IsExactForSomeMoreInt8RowsOfLongLines) {
  for (const int64_t rows : {4, 5, 6, 11, 20, 21}) {
    const MatmulCase given{.mode = mode_named("int8 token"), .rows = {rows}, .k = 2048 + rows * 7, .n = 131};
    EXPECT_TRUE(same(run_native(context(), given, given.layer()), given.expected())) << given;
  }
}

// AMX takes 32 rows, then 16, and then the rest.
TEST_P(Product, IsExactAroundWholeTilesOfInt8) {
  for (const int64_t rows : {7, 15, 16, 31, 32, 33, 48, 63}) {
    const MatmulCase given = fp32_case(mode_named("int8 token"), rows, 577, 70);
    expect_exact(context(), given, given.layer());
    EXPECT_FALSE(x86_model::tile_unit.configured()) << "the thread was not left as it was found";
  }
}

TEST_P(Product, IsExactAcrossTilesAndThreads) {
  constexpr std::array<std::array<int64_t, 3>, 4> kSizes{
      {{129, 129, 129}, {530, 34, 140}, {7, 70, 2100}, {1, 4200, 300}}};
  for (const auto* name : {"int8 token", "e4m3 block", "mxfp8", "mxfp4"}) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const auto [m, k, n] : kSizes) {
      const MatmulCase given = fp32_case(mode_named(name), m, k, n);
      expect_exact(context(), given, given.layer());
    }
  }
}

// Few rows take many blocks in one call. The ragged end of k, a last narrow panel and a second window are left over.
TEST_P(Product, IsExactForFewRowsOfManyBlocks) {
  for (const auto* name : {"int8 token", "hif8 token", "e4m3 block", "mxfp8", "mxfp4", "mxfp8 x mxfp4"}) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const auto [m, k, n] :
         {std::array{1, 16900, 65}, {2, 2048, 64}, {3, 2210, 67}, {4, 384, 130}, {5, 700, 33}, {6, 700, 33}}) {
      const MatmulCase given = fp32_case(mode_named(name), m, k, n);
      expect_exact(context(), given, given.layer());
    }
  }
}

TEST_P(Product, StaysWithinTheBoundForAnyCodes) {
  for (const Mode& mode : modes()) {
    if (!has_own_kernel(mode)) continue;
    MatmulCase given = fp32_case(mode, 9, 300, 70, Values::any);
    given.bias = true;
    const Layer layer = given.layer();
    EXPECT_TRUE(within(run_native(context(), given, layer), reference::product(layer))) << given;
  }
}

TEST_P(Product, DecodesEveryCodeOnBothSides) {
  for (const auto* name : {"int8 token", "e4m3 token", "e5m2 token", "hif8 token", "bf16 x e4m3"}) {
    if (!has_own_kernel(mode_named(name))) continue;
    const MatmulCase given = fp32_case(mode_named(name), 256, 1, 256);
    Layer layer = ones(given);
    for (int code = 0; code < 256; ++code)
      layer.weight.codes.values[code] = reference::value_of(given.mode.weight.type, code);
    layer.x.codes.values = layer.weight.codes.values;
    expect_exact(context(), given, layer);
  }
}

TEST_P(Product, ARowsBitsDependOnNeitherBatchNorThreadsNorLayout) {
  qfuse::Context one_thread({.threads = 1});
  for (const Mode& mode : modes()) {
    if (!has_own_kernel(mode)) continue;
    const MatmulCase whole = fp32_case(mode, 301, 600, 70, Values::any);
    const Layer layer = whole.layer();
    const Array all = run_native(context(), whole, layer);
    for (const int64_t rows : {1, 2, 4, 18}) {
      MatmulCase part = fp32_case(mode, rows, whole.k, whole.n);
      Layer first_rows{{{rows, whole.k}, mode.x}, layer.weight};
      std::copy_n(layer.x.codes.values.begin(), first_rows.x.codes.size(), first_rows.x.codes.values.begin());
      std::copy_n(layer.x.scales.values.begin(), first_rows.x.scales.size(), first_rows.x.scales.values.begin());
      for (const WeightLayout layout : native_layouts(mode)) {
        part.layout = layout;
        EXPECT_TRUE(
            same(run_native(one_thread, part, first_rows), {all.values.begin(), all.values.begin() + rows * whole.n}))
            << part;
      }
    }
  }
}

TEST_P(Product, Int8ProductsDoNotSaturate) {
  for (const int64_t rows : {1, 32}) {
    for (const auto& [code, k, sum] : {std::array{127, 64, 1032256}, {-128, 64, 1048576}, {-128, 65535, 1073725440}}) {
      const MatmulCase given = fp32_case(mode_named("int8 token"), rows, k, 2);
      Layer layer = ones(given);
      std::ranges::fill(layer.x.codes.values, code);
      std::ranges::fill(layer.weight.codes.values, code);
      EXPECT_TRUE(same(run_native(context(), given, layer), std::vector<double>(rows * 2, sum)));
    }
  }
}

TEST_P(Product, AnInt32BiasWraps) {
  const MatmulCase given = fp32_case(mode_named("int8 token"), 1, 1, 1);
  Layer layer = ones(given);
  layer.bias = Array(DataType::int32, {1}, INT32_MAX);
  EXPECT_TRUE(same(run_native(context(), given, layer), {-0x1p31}));
}

TEST_P(Product, ReadsBothEndsOfE8M0) {
  for (const auto* name : {"mxfp8", "mxfp4", "mxfp8 x mxfp4"}) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const auto& [left, right, sum] :
         {std::array<double, 3>{0, 254, 64}, {254, 0, 64}, {134, 127, 8192}, {255, 127, NAN}, {127, 255, NAN}}) {
      MatmulCase given = fp32_case(mode_named(name), 1, 64, 1);
      Layer layer = ones(given);
      std::ranges::fill(layer.x.scales.values, reference::value_of(DataType::e8m0, std::lround(left)));
      std::ranges::fill(layer.weight.scales.values, reference::value_of(DataType::e8m0, std::lround(right)));
      for (const WeightLayout layout : native_layouts(given.mode)) {
        given.layout = layout;
        EXPECT_TRUE(same(run_native(context(), given, layer), {sum})) << given << ", scales " << left << ' ' << right;
      }
    }
  }
}

TEST_P(Product, ExtremeMxScalesMixWithModerateOnes) {
  for (const auto* name : {"mxfp8", "mxfp4", "mxfp8 x mxfp4"}) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const int64_t rows : {2, 8}) {
      const MatmulCase given = fp32_case(mode_named(name), rows, 700, 70);
      Layer layer = given.layer();
      for (int64_t row = 0; row < layer.x.scales.rows(); ++row) layer.x.scales.at(row, 3) *= 0x1p-120;
      for (int64_t row = 0; row < layer.weight.scales.rows(); ++row) layer.weight.scales.at(row, 3) *= 0x1p120;
      layer.x.scales.at(1, 17) = NAN;
      layer.weight.scales.at(66, 0) = NAN;
      expect_exact(context(), given, layer);
    }
  }
}

TEST_P(Product, OneExtremeWeightScaleIsFoundInAnyBlock) {
  for (const auto* name : {"mxfp8", "mxfp4"}) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const int64_t group : {0, 37, 63, 69}) {
      const MatmulCase given = fp32_case(mode_named(name), 1, 2240, 64);
      Layer layer = given.layer();
      layer.weight.scales.at(63, group) = NAN;
      expect_exact(context(), given, layer);
    }
  }
}

TEST_P(Product, NanAndInfinityReachOnlyTheOutputsThatTheyFeed) {
  for (const auto* name : {"e5m2 token", "hif8 token", "hif8 block", "e4m3 x e5m2 mx"}) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const int64_t rows : {2, 7}) {
      const MatmulCase given = fp32_case(mode_named(name), rows, 133, 67);
      Layer layer = given.layer();
      layer.x.codes.at(1, 132) = NAN;
      layer.weight.codes.at(3, 0) = NAN;
      layer.weight.codes.at(34, 132) = -INFINITY;
      expect_exact(context(), given, layer);
    }
  }
}

TEST_P(Product, ReadsNzWeights) {
  for (const auto* name : {"int8 token", "e4m3 channel", "hif8 block", "mxfp8"}) {
    if (!has_own_kernel(mode_named(name))) continue;
    for (const WeightLayout layout : {WeightLayout::transposed_nz, WeightLayout::plain_nz}) {
      if (mode_named(name).mx() && layout == WeightLayout::plain_nz) continue;
      for (const auto [m, k, n] : {std::array{1, 1, 40}, {2, 50, 1}, {3, 510, 270}, {40, 128, 64}}) {
        const MatmulCase given{.mode = mode_named(name), .rows = {m}, .k = k, .n = n, .layout = layout};
        EXPECT_TRUE(same(run_cann(given, 1)[0], given.expected())) << given;
      }
    }
  }
}

}  // namespace
}  // namespace support
