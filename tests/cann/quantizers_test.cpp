// CANN's separate quantizers, to the bit.
#include <cstring>

#include "reference/vendor_quantizers.h"
#include "support/cann_block.h"
#include "support/cann_operator.h"
#include "support/cpus.h"

namespace support {
namespace {

using enum DataType;
using reference::DynamicQuantizer;
using reference::Formula;
using reference::parts_of;
using reference::quantize_dynamically;

SUITE_ON_EACH_VECTOR_WIDTH(CannQuantizers);

constexpr std::array kByteCodeTypes{int8, e4m3, e5m2, hifloat8};

// Rows of zeros, with an infinity and with a NaN, among ordinary ones.
Array with_special_rows(Array x) {
  std::fill_n(x.values.begin(), x.columns(), 0);
  x.at(1, x.columns() - 1) = -INFINITY;
  x.at(2, 0) = NAN;
  return x;
}

TEST_P(CannQuantizers, EachTokenGetsTheVendorsScale) {
  Random random(1);
  for (const auto& [width, layout] :
       {std::pair{1, Layout::contiguous}, {203, Layout::scattered}, {8300, Layout::padded}}) {
    for (const DataType type : kByteCodeTypes) {
      if (width > 1000 && type != int8) continue;
      Tensors tensors;
      const Array x = with_special_rows(random.normal(type == int8 ? float16 : bfloat16, {2, 2, width}, 3));
      const Array factors = random.uniform(x.type, {width}, 0.5, 2);
      const View codes = tensors.blank(type, x.shape, layout);
      const View scales = tensors.blank(float32, {2, 2}, layout);
      const View offsets = tensors.blank(float32, {2, 2});
      const auto row_of = [w = width](int64_t i) { return i / w; };

      ACLNN(DynamicQuant, tensors.add(x, layout), nullptr, codes, scales).run();
      auto wanted = quantize_dynamically(x, {type, Formula::times_reciprocal, 4, row_of});
      EXPECT_TRUE(same(read(codes), wanted.codes) && same(read(scales), wanted.scales)) << width;

      ACLNN(DynamicQuantV2, tensors.add(x), tensors.add(factors, layout), nullptr, acl_type_of(type), codes, scales,
            offsets)
          .run();
      wanted = quantize_dynamically(smoothed(x, factors, std::identity()), {type, Formula::range, 4, row_of});
      EXPECT_TRUE(same(read(codes), wanted.codes) && same(read(scales), wanted.scales)) << width;
      EXPECT_TRUE(same(read(offsets), wanted.offsets));
    }
  }
}

TEST_P(CannQuantizers, EachExpertHasItsOwnSmoothing) {
  Random random(2);
  Tensors tensors;
  const Array x = random.normal(float16, {5, 40});
  const Array factors = random.uniform(float16, {4, 40}, 0.5, 2);
  const View codes = tensors.blank(int8, x.shape);
  const View scales = tensors.blank(float32, {5});
  const View ends = tensors.add(array_of(int32, {4}, {1, 1, 4, 5}));
  ACLNN(DynamicQuantV2, tensors.add(x), tensors.add(factors), ends, ACL_INT8, codes, scales, nullptr).run();
  const auto factor_of = [](int64_t i) { return std::array{0, 2, 2, 2, 3}.at(i / 40) * 40 + i % 40; };
  const auto wanted = quantize_dynamically(smoothed(x, factors, factor_of),
                                           {int8, Formula::times_reciprocal, 5, [](int64_t i) { return i / 40; }});
  EXPECT_TRUE(same(read(codes), wanted.codes) && same(read(scales), wanted.scales));
}

TEST_P(CannQuantizers, TensorsAndChannelsGetScalesToo) {
  Random random(3);
  for (const int64_t width : {70, 2100}) {
    for (const bool symmetric : {true, false}) {
      Tensors tensors;
      const Array x = random.normal(bfloat16, {2, 3, width});
      const DataType type = width < 100 ? hifloat8 : int8;
      const float top = type == int8 ? 127 : 56;
      const Formula formula = symmetric ? Formula::times_reciprocal : Formula::range;
      const View codes = tensors.blank(type, x.shape, Layout::padded);
      const auto check = [&](const char* mode, const Array& factors, const reference::IndexMap& factor_of,
                             const Dims& shape, const reference::IndexMap& group_of) {
        const View scales = tensors.blank(float32, shape);
        const auto offsets = symmetric ? std::nullopt : std::optional(tensors.blank(float32, shape));
        ACLNN(DynamicQuantV4, tensors.add(x), tensors.add(factors), nullptr, acl_type_of(type), symmetric, mode, 56.0F,
              codes, scales, offsets)
            .run();
        const auto wanted = quantize_dynamically(smoothed(x, factors, factor_of),
                                                 {type, formula, Array(float32, shape).size(), group_of, top});
        EXPECT_TRUE(same(read(codes), wanted.codes) && same(read(scales), wanted.scales)) << mode << width;
        EXPECT_TRUE(symmetric || same(read(*offsets), wanted.offsets));
      };
      check("pertensor", random.uniform(bfloat16, {width}, 1, 2), std::identity(), {1}, [](int64_t) { return 0; });
      check(
          "perchannel", random.uniform(bfloat16, {3}, 1, 2), [=](int64_t i) { return i / width; }, {2, width},
          [=](int64_t i) { return i / (3 * width) * width + i % width; });
    }
  }
}

TEST_P(CannQuantizers, MxFollowsEachRuleAndRounding) {
  struct Case {
    DataType type;
    int64_t rule;
    const char* mode;
    int64_t width;
  };
  Random random(4);
  for (const auto& [type, rule, mode, width] : {Case{e4m3, 0, "rint", 8230},
                                                {e4m3, 1, "rint", 601},
                                                {e5m2, 1, "rint", 64},
                                                {e2m1, 0, "rint", 90},
                                                {e2m1, 0, "floor", 150},
                                                {e2m1, 0, "round", 598}}) {
    Tensors tensors;
    Array x = with_special_rows(random.normal(rule == 1 ? float32 : bfloat16, {4, width}));
    for (int64_t i = 32; i < 64; ++i) x.at(3, i) = reference::rounded(x.type, x.at(3, i) * 0x1p-120);
    const int64_t groups = 2 * parts_of(width, 64);
    const View codes = tensors.blank(type, x.shape);
    const View scales = tensors.blank(e8m0, {4, groups / 2, 2}, Layout::padded);
    ACLNN(DynamicMxQuant, tensors.add(x, Layout::padded), 1, mode, acl_type_of(type), 32, rule, codes, scales).run();
    DynamicQuantizer how{type, rule == 0 ? Formula::mx_floor : Formula::mx_ceil, 4 * groups,
                         [=, w = width](int64_t i) { return i / w * groups + i % w / 32; }};
    how.mode = mode;
    const auto wanted = quantize_dynamically(x, how);
    EXPECT_TRUE(same(read(scales), wanted.scales)) << width;
    EXPECT_TRUE(same(read(codes), wanted.codes)) << width;
  }
}

TEST_P(CannQuantizers, BlocksStartAnewInEachBatch) {
  Random random(5);
  for (const auto& [rows, type, min_scale] : {std::tuple{1, int8, 0.0}, {1, e5m2, 3e4}, {128, e4m3, 0.0}}) {
    Tensors tensors;
    const int64_t batch_rows = rows + 2;
    const Array x = with_special_rows(random.normal(float16, {2, batch_rows, 133}));
    const int64_t blocks = parts_of(batch_rows, rows);
    const View codes = tensors.blank(type, x.shape);
    const View scales = tensors.blank(float32, {2, blocks, 2});
    ACLNN(DynamicBlockQuant, tensors.add(x), min_scale, nullptr, acl_type_of(type), rows, 128, codes, scales).run();
    DynamicQuantizer how{type, Formula::quotient, 4 * blocks, [=, r = rows](int64_t i) {
                           return (i / 133 / batch_rows * blocks + i / 133 % batch_rows / r) * 2 + i % 133 / 128;
                         }};
    if (min_scale > 0) how.most_scale = static_cast<float>(1 / min_scale);
    const auto wanted = quantize_dynamically(x, how);
    EXPECT_TRUE(same(read(scales), wanted.scales)) << rows;
    EXPECT_TRUE(same(read(codes), wanted.codes)) << rows;
  }
}

// A thread measures one patch of 128 x 4096 while it encodes another, whose height and width may differ.
TEST_P(CannQuantizers, BlocksOfManyPatchesKeepTheirOwnScales) {
  constexpr int64_t kRows = 386, kWidth = 4229, kAcross = 34;
  for (const auto& [input, type, layout, min_scale] : {std::tuple{float16, int8, Layout::contiguous, 0.0},
                                                       {bfloat16, e4m3, Layout::padded, 0.0},
                                                       {float32, e5m2, Layout::contiguous, 3e4}}) {
    Tensors tensors;
    Array x = Random(9).normal(input, {kRows, kWidth});
    // These patches leave the quick loop, and must still measure the next ones.
    x.at(133, 300) = INFINITY;
    x.at(5, 4100) = NAN;
    const View codes = tensors.blank(type, x.shape, layout);
    const View scales = tensors.blank(float32, {4, kAcross});
    ACLNN(DynamicBlockQuant, tensors.add(x, layout), min_scale, nullptr, acl_type_of(type), 128, 128, codes, scales)
        .run();
    DynamicQuantizer how{type, Formula::quotient, 4 * kAcross,
                         [](int64_t i) { return i / kWidth / 128 * kAcross + i % kWidth / 128; }};
    if (min_scale > 0) how.most_scale = static_cast<float>(1 / min_scale);
    const auto wanted = quantize_dynamically(x, how);
    EXPECT_TRUE(same(read(scales), wanted.scales));
    EXPECT_TRUE(same(read(codes), wanted.codes));
  }
}

TEST_P(CannQuantizers, QuantizeDividesAlongAnyAxis) {
  Random random(6);
  Array x = random.normal(float32, {3, 2, 75}, 40);
  x.values[7] = NAN;
  x.values[8] = -1e30;
  for (const int axis : {0, 1, 2, 3}) {
    Tensors tensors;
    const DataType type = kByteCodeTypes.at(axis);
    const int64_t count = axis == 3 ? 1 : x.shape[axis];
    const Array scales = random.uniform(float32, {count}, 0.2, 2);
    const Array zero_points = random.uniform(axis == 0 ? int32 : axis == 1 ? int8 : bfloat16, {count}, -9, 9);
    const View codes = tensors.blank(type, x.shape, Layout::scattered);
    ACLNN(Quantize, tensors.add(x, Layout::padded), tensors.add(scales), tensors.add(zero_points), acl_type_of(type),
          axis, codes)
        .run();
    const auto which = [=](int64_t i) { return i / std::array{150, 75, 1, 1}.at(axis); };
    EXPECT_TRUE(same(read(codes), quantize_with(x, scales, zero_points, which, type, true))) << axis;
  }
}

TEST_P(CannQuantizers, WholeVectorsRoundEveryTieAndKeepTheSignOfZero) {
  // Fp16's values have every tie of these types, and both neighbours of each. The last rows are not finite.
  Array x(float32, {64, 1024});
  for (int64_t i = 0; i < x.size(); ++i) x.values[i] = 3 * reference::value_of(float16, i >> 1 | (i & 1) << 15);
  const auto first = [](int64_t /*index*/) { return 0; };
  const Array scale(float32, {1}, 3);
  for (const DataType type : {int8, e4m3, e5m2}) {
    Tensors tensors;
    const View codes = tensors.blank(type, x.shape);
    ACLNN(Quantize, tensors.add(x), tensors.add(scale), nullptr, acl_type_of(type), 1, codes).run();
    const Array got = read(codes);
    EXPECT_TRUE(same(got, quantize_with(x, scale, {}, first, type, true)));
    EXPECT_EQ(std::signbit(got.values[1]), type != int8);
  }
}

TEST_P(CannQuantizers, EveryBfloat16IsScaledWithItsSign) {
  Array x(bfloat16, {256, 256});
  for (int64_t i = 0; i < x.size(); ++i) x.values[i] = reference::value_of(bfloat16, i >> 1 | (i & 1) << 15);
  Array scales(bfloat16, {256}, 0.75);
  for (int64_t row = 0; row < 256; row += 3) scales.values[row] = -0.75;
  const auto row_of = [](int64_t i) { return i / 256; };
  for (const DataType type : {e4m3, e5m2}) {
    Tensors tensors;
    const View codes = tensors.blank(type, x.shape);
    ACLNN(Quantize, tensors.add(x), tensors.add(scales), nullptr, acl_type_of(type), 0, codes).run();
    EXPECT_TRUE(same(read(codes), quantize_with(x, scales, {}, row_of, type, true)));
    ACLNN(AscendQuantV3, tensors.add(x), tensors.add(scales), nullptr, false, "round", acl_type_of(type), -2, codes)
        .run();
    EXPECT_TRUE(same(read(codes), quantize_with(x, scales, {}, row_of, type, false)));
  }
}

TEST(CannWideQuantizer, GivesUint8AndInt32Too) {
  Tensors tensors;
  const View x = tensors.add(array_of(float32, {4, 2}, {0.5, -3, 1.5, 33, NAN, 3e38, 1e6, -3e38}));
  const View scales = tensors.add(array_of(float32, {2}, {1, -2}));
  const View zero_points = tensors.add(array_of(int32, {2}, {2, 10}));
  const View words = tensors.blank(int32, {4, 2}, Layout::scattered);
  ACLNN(Quantize, x, scales, zero_points, ACL_INT32, 1, words).run();
  EXPECT_TRUE(same(read(words), {2, 12, 4, -6, 0, INT32_MIN, 1000002, INT32_MAX}));
  const View bytes = tensors.blank(uint8, {4, 2});
  ACLNN(Quantize, x, tensors.add(Array(float32, {1}, 0.5)), nullptr, ACL_UINT8, 0, bytes).run();
  EXPECT_TRUE(same(read(bytes), {1, 0, 3, 66, 0, 255, 255, 0}));
}

TEST_P(CannQuantizers, AscendQuantMultipliesAndRoundsAsAsked) {
  Random random(7);
  Tensors tensors;
  const Array x = random.normal(float16, {3, 70}, 60);
  const Array scales = random.powers_of_two(float16, {1, 70}, -1, 1);
  const Array offsets = random.uniform(float16, {1, 70}, -3, 3);
  const View codes = tensors.blank(int8, x.shape);
  for (const auto& [given, meant] :
       {std::pair{"round", "rint"}, {"floor", "floor"}, {"ceil", "ceil"}, {"trunc", "trunc"}}) {
    ACLNN(AscendQuant, tensors.add(x), tensors.add(scales), tensors.add(offsets), false, given, ACL_INT8, codes).run();
    EXPECT_TRUE(same(read(codes), quantize_with(x, scales, offsets, std::identity(), int8, false, meant))) << given;
  }
  const Array of_rows = random.uniform(float16, {3}, 1, 2);
  const View floats = tensors.blank(e4m3, x.shape);
  ACLNN(AscendQuantV3, tensors.add(x), tensors.add(of_rows), nullptr, true, "round", ACL_FLOAT8_E4M3FN, -2, floats)
      .run();
  const Array squares = smoothed(of_rows, of_rows, std::identity());
  EXPECT_TRUE(same(read(floats), quantize_with(
                                     x, squares, {}, [](int64_t i) { return i / 70; }, e4m3, false)));
}

// Large enough for the threads to share it, and for the passes to fetch ahead and store past the caches.
TEST(CannLargeQuantizers, GiveTheSameBitsAsOneRow) {
  constexpr int64_t kRows = 3200;
  constexpr int64_t kWidth = 2048;
  Tensors tensors;
  const Array row = Random(8).normal(bfloat16, {1, kWidth});
  View x = tensors.add(row);
  x.shape[0] = kRows;
  x.strides[0] = 0;
  const View codes = tensors.blank(e4m3, x.shape);
  const auto expect_rows = [&](const reference::FoundScales& wanted) {
    const auto* const bytes = static_cast<const char*>(codes.data);
    EXPECT_TRUE(same(read(View(codes.data, e4m3, row.shape)), wanted.codes));
    EXPECT_EQ(std::memcmp(bytes, bytes + kWidth, (kRows - 1) * kWidth), 0);
  };
  ACLNN(DynamicQuant, x, nullptr, codes, tensors.blank(float32, {kRows})).run();
  expect_rows(quantize_dynamically(row, {e4m3, Formula::times_reciprocal, 1, [](int64_t) { return 0; }}));
  ACLNN(DynamicBlockQuant, x, 0.0, "rint", ACL_FLOAT8_E4M3FN, 128, 128, codes, tensors.blank(float32, {25, 16})).run();
  expect_rows(quantize_dynamically(row, {e4m3, Formula::quotient, 16, [](int64_t i) { return i / 128; }}));
}

}  // namespace
}  // namespace support
