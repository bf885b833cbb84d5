// CANN's matmuls beside the quantized all-reduce: without ranks, and with fp16 or bf16 activations.
#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "aclnnop/aclnn_trans_quant_param_v2.h"
#include "core/view.h"
#include "reference/matmul.h"
#include "support/cann_block.h"
#include "support/cann_operator.h"
#include "support/cpus.h"

namespace support {
namespace {

using enum DataType;

SUITE_ON_EACH_CPU(CannProducts);

// x (rows, k) times the transpose of w (n, k), with what fp32 sums may miss it by.
reference::Estimates times_transposed(const Array& x, const Array& w) {
  reference::Estimates result;
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t column = 0; column < w.rows(); ++column) {
      double sum = 0;
      double sizes = 0;
      const double* const a = &x.values[row * x.columns()];
      const double* const b = &w.values[column * x.columns()];
      for (int64_t i = 0, k = x.columns(); i < k; ++i) {
        sum += a[i] * b[i];
        sizes += std::abs(a[i] * b[i]);
      }
      result.values.push_back(sum);
      result.bounds.push_back(static_cast<double>(x.columns() + 4) * reference::kRoundingError * sizes);
    }
  }
  return result;
}

reference::Estimates plus(reference::Estimates sums, const Array& bias) {
  for (int64_t i = 0; i < std::ssize(sums.values); ++i) {
    sums.values[i] += bias.cyclic(i);
    sums.bounds[i] += 2 * reference::kRoundingError * std::abs(sums.values[i]);
  }
  return sums;
}

// An (n, k) array as x2, of shape (k, n), whose memory runs along k or along n.
View as_x2(Tensors& tensors, const Array& weight, bool along_k) {
  return with_last_axes_exchanged(tensors.add(weight, along_k ? Layout::contiguous : Layout::transposed));
}

View packed_scales(Tensors& tensors, const Array& scales, const std::optional<Array>& offsets = {}) {
  const View words = tensors.blank(uint64, scales.shape);
  ACLNN(TransQuantParamV2, tensors.add(scales), tensors.add(offsets), words).run();
  return words;
}

struct Int8Operands {
  // `formula(sum, row, column)`, rounded to the type.
  [[nodiscard]] Array each(DataType type, const std::function<float(int32_t, int64_t, int64_t)>& formula) const {
    Array result(type, {x.rows(), w.rows()});
    for (int64_t i = 0; i < result.size(); ++i)
      result.values[i] = reference::rounded(type, formula(static_cast<int32_t>(sums[i]), i / w.rows(), i % w.rows()));
    return result;
  }

  Random random{1};
  Tensors tensors;
  Array x = random.any_codes(int8, {2, 3, 37});
  Array w = random.any_codes(int8, {70, 37});
  std::vector<double> sums = times_transposed(x, w).values;
  Array bias = random.uniform(int32, {70}, -999, 999);
  Array of_rows = random.uniform(float32, {3}, 0.1, 1);
  Array of_columns = random.powers_of_two(float32, {70}, -10, -7);
};

TEST_P(CannProducts, AFloatBiasComesAfterTheScalesAndAnIntegerOneBefore) {
  Int8Operands o;
  Tensors& tensors = o.tensors;
  const Array bias = o.random.normal(bfloat16, {70}, 30);
  const View out = tensors.blank(bfloat16, {2, 3, 70}, Layout::scattered);
  ACLNN(QuantMatmulV5, tensors.add(o.x), as_x2(tensors, o.w, false), tensors.add(o.of_rows), tensors.add(o.of_columns),
        nullptr, nullptr, nullptr, nullptr, tensors.add(bias), false, false, 0, out)
      .run();
  EXPECT_TRUE(same(read(out), o.each(bfloat16, [&](int32_t sum, int64_t row, int64_t column) {
    return static_cast<float>(sum) * o.of_columns.cyclic(column) * o.of_rows.cyclic(row) + bias.cyclic(column);
  })));

  const View x_transposed = with_last_axes_exchanged(tensors.add(o.x, Layout::transposed));
  ACLNN(QuantMatmulV4, x_transposed, tensors.add(o.w), tensors.add(o.of_columns), nullptr, tensors.add(o.of_rows),
        tensors.add(o.bias), true, true, out)
      .run();
  EXPECT_TRUE(same(read(out), o.each(bfloat16, [&](int32_t sum, int64_t row, int64_t column) {
    return (static_cast<float>(sum) + o.bias.cyclic(column)) * o.of_columns.cyclic(column) * o.of_rows.cyclic(row);
  })));
}

TEST_P(CannProducts, IntegerOutputsAreExact) {
  Int8Operands o;
  Tensors& tensors = o.tensors;
  const View x = tensors.add(o.x);
  const View w = tensors.add(o.w);
  const View totals = tensors.blank(int32, {2, 3, 70});
  // Past 2^24, where a float would round them.
  ACLNN(QuantMatmulV3, x, w, tensors.add(o.of_columns), nullptr, tensors.add(Array(int32, {70}, 1 << 30)), false, true,
        totals)
      .run();
  std::vector<double> wanted = o.sums;
  for (double& value : wanted) value += 1 << 30;
  EXPECT_TRUE(same(read(totals), wanted));

  // An offset counts once, whether the packed scales hold it, or it is given, or both.
  const Array offsets = o.random.uniform(float32, {70}, -200, 200);
  const Array codes = o.each(int8, [&](int32_t sum, int64_t /*row*/, int64_t column) {
    const float scaled = (static_cast<float>(sum) + o.bias.cyclic(column)) * o.of_columns.cyclic(column);
    return std::clamp(std::nearbyint(scaled), -256.0F, 255.0F) + std::nearbyint(offsets.cyclic(column));
  });
  for (const auto& [packed, given] : {std::pair{true, false}, {false, true}, {true, true}}) {
    const View out = tensors.blank(int8, {2, 3, 70});
    const auto only_if = [&](bool wanted_here) { return wanted_here ? std::optional(offsets) : std::nullopt; };
    ACLNN(QuantMatmulV3, x, w, packed_scales(tensors, o.of_columns, only_if(packed)), tensors.add(only_if(given)),
          tensors.add(o.bias), false, true, out)
        .run();
    EXPECT_TRUE(same(read(out), codes));
  }
}

TEST(CannFp4Groups, AreRoundedToTheScalesTypeAndThenToE4m3) {
  Random random(1);
  // The second has more columns than are converted at a time.
  for (const auto& [type, m, k, n] : {std::tuple{bfloat16, 5, 96, 71}, {float16, 1, 1 << 16, 66}}) {
    Tensors tensors;
    const Array x = random.any_codes(e4m3, {m, k});
    const Array codes = random.any_codes(e2m1, {n, k});
    const Array scales = random.uniform(type, {n, k / 32}, -70, 70);
    const Array of_columns = random.powers_of_two(float32, {1, n}, -14, -11);
    Array weights(float64, {n, k});
    for (int64_t i = 0; i < weights.size(); ++i) {
      weights.values[i] = reference::rounded(e4m3, reference::rounded(type, codes.values[i] * scales.values[i / 32])) *
                          of_columns.values[i / k];
    }
    const View out = tensors.blank(type, {m, n}, Layout::scattered);
    const auto call = [&, x1 = tensors.add(x), x2 = tensors.add(codes), x2_scale = tensors.add(scales)](
                          const Description& y_scale, int64_t group_size) {
      return ACLNN(QuantMatmulV5, x1, x2, nullptr, x2_scale, y_scale, nullptr, nullptr, nullptr, nullptr, false, true,
                   group_size, out);
    };
    const View y_scale = packed_scales(tensors, of_columns);
    EXPECT_TRUE(call({}, 32).refused("yScale is null"));
    EXPECT_TRUE(call(tensors.add(of_columns), 32).refused("yScale has type"));
    EXPECT_TRUE(call(y_scale, 64).refused("groupSize is 64"));
    call(y_scale, 32).run();
    EXPECT_TRUE(within(read(out), times_transposed(x, weights)));
  }
}

TEST(CannSingleScales, KeepNineteenBitsUnlessAFloatBiasFollows) {
  Tensors tensors;
  // Its packed form is 1 + 2^-8, which is a tie in bf16.
  const float scale = 1 + 0x1p-8F + 0x1p-11F;
  const auto run = [&](DataType type, const Description& x1_scale, int64_t scales, const Description& bias) {
    const View out = tensors.blank(bfloat16, {2, 2});
    ACLNN(QuantMatmulV5, tensors.add(Array(type, {2, 1}, 1)), tensors.add(Array(type, {1, 2}, 1)), x1_scale,
          tensors.add(Array(float32, {scales}, scale)), nullptr, nullptr, nullptr, nullptr, bias, false, false, 0, out)
        .run();
    return read(out).values.back();
  };
  const View zeros = tensors.add(Array(float32, {2}, 0));
  const View half = tensors.add(Array(float32, {1}, 0.5));
  EXPECT_EQ(run(int8, {}, 1, {}), 1);
  EXPECT_EQ(run(int8, {}, 1, tensors.add(Array(int32, {2}, 1))), 2);
  EXPECT_EQ(run(e4m3, half, 1, {}), 0.5);
  EXPECT_EQ(run(int8, {}, 2, {}), 1 + 0x1p-7);
  EXPECT_EQ(run(int8, {}, 1, zeros), 1 + 0x1p-7);
  EXPECT_EQ(run(e4m3, half, 1, zeros), 0.5 + 0x1p-8);
  EXPECT_EQ(run(e4m3, tensors.add(Array(float32, {2}, 0.5)), 1, {}), 0.5 + 0x1p-8);
}

TEST(CannProductShapes, BatchesBroadcast) {
  Random random(2);
  Tensors tensors;
  const Array x = random.any_codes(int8, {2, 1, 4, 9});
  const Array w = random.any_codes(int8, {3, 5, 9});
  const View out = tensors.blank(int32, {2, 3, 4, 5});
  const View scale = tensors.add(Array(float32, {1}, 7));
  ACLNN(QuantMatmulV3, tensors.add(x), tensors.add(w), scale, nullptr, nullptr, false, true, out).run();
  const std::vector<double> all = times_transposed(x, w).values;
  std::vector<double> wanted;
  for (int64_t i = 0; i < 120; ++i) wanted.push_back(all[(i / 60 * 4 + i / 5 % 4) * 15 + i / 20 % 3 * 5 + i % 5]);
  EXPECT_TRUE(same(read(out), wanted));

  const View batched = tensors.blank(int32, {2, 1, 2});
  ACLNN(QuantMatmulV3, tensors.add(Array(int8, {2, 1, 3}, 1)), tensors.add(Array(int8, {3, 2}, 1)), scale, nullptr,
        tensors.add(array_of(int32, {2, 1, 2}, {10, 20, 30, 40})), false, false, batched)
      .run();
  EXPECT_TRUE(same(read(batched), {13, 23, 33, 43}));
  ACLNN(QuantMatmulV3, tensors.blank(int8, {0, 9}), tensors.add(Array(int8, {9, 2})), scale, nullptr, nullptr, false,
        false, tensors.blank(int32, {0, 2}))
      .run();
}

TEST(CannProductShapes, NzWeightsGiveTheSameSums) {
  Int8Operands o;
  for (const bool transposed : {false, true}) {
    const View room = o.tensors.blank(int8, {96 * 80});
    View weight(room.data, int8, transposed ? Dims{70, 37} : Dims{37, 70});
    write(transposed ? weight : with_last_axes_exchanged(weight), o.w);
    const Descriptor converted(weight);
    ACLNN(TransMatmulWeight, static_cast<aclTensor*>(converted)).run();
    const View out = o.tensors.blank(int32, {2, 3, 70});
    ACLNN(QuantMatmulWeightNz, o.tensors.add(o.x), static_cast<aclTensor*>(converted), nullptr,
          o.tensors.add(o.of_columns), nullptr, nullptr, nullptr, nullptr, nullptr, false, transposed, 0, out)
        .run();
    EXPECT_TRUE(same(read(out), o.sums));
  }
}

TEST_P(CannProducts, Float8TakesEachKindOfScale) {
  Random random(3);
  Tensors tensors;
  const Array x = random.normal(e4m3, {5, 140});
  const Array w = random.normal(e5m2, {131, 140});
  const Array bias = random.normal(float32, {131});
  const View out = tensors.blank(float32, {5, 131});
  const auto run = [&](const Description& x1_scale, const View& x2_scale, const Description& terms, int64_t groups) {
    ACLNN(QuantMatmulV5, tensors.add(x), as_x2(tensors, w, false), x1_scale, x2_scale, nullptr, nullptr, nullptr,
          nullptr, terms, false, false, groups, out)
        .run();
    return read(out);
  };
  const auto scaled = [](reference::Estimates sums, double scale) {
    for (double& value : sums.values) value *= scale;
    for (double& bound : sums.bounds) bound *= scale;
    return sums;
  };
  const reference::Estimates sums = times_transposed(x, w);
  const Array quarter(float32, {1}, 0.25);
  EXPECT_TRUE(within(run({}, packed_scales(tensors, quarter), tensors.add(bias), 0), scaled(plus(sums, bias), 0.25)));
  EXPECT_TRUE(
      within(run(tensors.add(quarter), tensors.add(quarter), tensors.add(bias), 0), plus(scaled(sums, 0.0625), bias)));

  using qfuse::Granularity;
  for (const Granularity of_rows : {Granularity::block_1x128, Granularity::block_128x128}) {
    const reference::Layer layer{reference::quantize(x, {e4m3, of_rows}),
                                 reference::quantize(w, {e4m3, Granularity::block_128x128})};
    ACLNN(QuantMatmulV5, tensors.add(layer.x.codes), as_x2(tensors, layer.weight.codes, false),
          tensors.add(layer.x.scales), as_x2(tensors, layer.weight.scales, false), nullptr, nullptr, nullptr, nullptr,
          nullptr, false, false, of_rows == Granularity::block_1x128 ? 4303356032 : 549764202624, out)
        .run();
    EXPECT_TRUE(within(read(out), product(layer)));
  }
}

TEST_P(CannProducts, MxWeightsRunAlongKOrAlongN) {
  Random random(4);
  for (const auto& [x_type, w_type] : {std::pair{e4m3, e4m3}, {e4m3, e2m1}, {e2m1, e2m1}}) {
    Tensors tensors;
    Array w = random.normal(float32, {66, 168});
    std::fill_n(&w.at(1, 32), 32, 0);
    const reference::Layer layer{
        reference::quantize(random.normal(float32, {5, 168}), {x_type, qfuse::Granularity::mx}),
        reference::quantize(w, {w_type, qfuse::Granularity::mx})};
    const Array bias = random.normal(x_type == w_type ? float32 : bfloat16, {1, 66});
    const View x_scales(tensors.add(layer.x.scales).data, e8m0, {5, 3, 2});
    const View by_group = tensors.blank(e8m0, {3, 66, 2});
    write(qfuse::swapped(by_group, 0, 1), layer.weight.scales);
    for (const bool along_k : {true, false}) {
      const View out = tensors.blank(bias.type, {5, 66});
      ACLNN(QuantMatmulV5, tensors.add(layer.x.codes), as_x2(tensors, layer.weight.codes, along_k), x_scales, by_group,
            nullptr, nullptr, nullptr, nullptr, tensors.add(bias), false, false, 32, out)
          .run();
      EXPECT_TRUE(within(read(out), plus(product(layer), bias))) << along_k;
    }
  }
}

TEST_P(CannProducts, SixteenBitWeightsGiveARowTheSameBitsInAnyBatch) {
  Random random(5);
  const std::deque<Rank> ranks = local_ranks(1);
  const char* const group = ranks[0].group.c_str();
  for (const DataType type : {float16, bfloat16}) {
    Tensors tensors;
    const Array x = random.normal(type, {9, 301});
    const Array w = random.normal(type, {67, 301});
    const Array bias = random.normal(type, {67});
    const View x1 = tensors.add(x);
    std::vector<Array> results;
    for (const auto& [rows, along_k] : {std::pair{9, true}, {9, false}, {2, true}, {1, false}}) {
      const View out = tensors.blank(type, {rows, 67});
      ACLNN(MatmulAllReduce, View(x1.data, type, {rows, 301}), as_x2(tensors, w, along_k), tensors.add(bias), group,
            "sum", 0, 1, out)
          .run();
      results.push_back(read(out));
      EXPECT_TRUE(std::equal(results.back().values.begin(), results.back().values.end(), results[0].values.begin()))
          << rows;
    }
    EXPECT_TRUE(within(results[0], plus(times_transposed(x, w), bias)));
  }
}

TEST_P(CannProducts, WeightsAreDecodedToTheActivationsType) {
  Random random(6);
  const std::deque<Rank> ranks = local_ranks(1);
  for (const auto& [type, codes, depth] :
       {std::tuple{float16, int8, 96}, {bfloat16, int8, 0}, {bfloat16, hifloat8, 0}}) {
    Tensors tensors;
    const Array x = random.normal(type, {depth > 0 ? 1 : 7, 290});
    const Array stored = codes == int8 ? random.any_codes(int8, {66, 290}) : random.normal(codes, {66, 290});
    const Array scales = random.uniform(type, {depth > 0 ? 4 : 1, 66}, 0.01, 0.1);
    const auto offsets = codes == int8 ? std::optional(random.normal(type, scales.shape, 9)) : std::nullopt;
    Array w(type, stored.shape);
    for (int64_t i = 0; i < w.size(); ++i) {
      const int64_t group = (depth > 0 ? i % 290 / depth : 0) * 66 + i / 290;
      w.values[i] =
          reference::rounded(type, (stored.cyclic(i) + (offsets ? offsets->cyclic(group) : 0)) * scales.cyclic(group));
    }
    for (const bool along_k : {true, false}) {
      const View out = tensors.blank(type, {x.rows(), 66});
      ACLNN(WeightQuantMatmulAllReduce, tensors.add(x), as_x2(tensors, stored, along_k), nullptr, tensors.add(scales),
            tensors.add(offsets), nullptr, ranks[0].group.c_str(), "sum", 0, 1, depth, out)
          .run();
      EXPECT_TRUE(within(read(out), times_transposed(x, w))) << depth << along_k;
    }
  }
}

// Small whole numbers, so that every sum is exact. The rows and columns are enough for the paths of large products.
TEST(CannProductShapes, FloatProductsAreSummedOverRanksWithBiasAndX3Inside) {
  Random random(7);
  const std::deque<Rank> ranks = local_ranks(2);
  Tensors tensors;
  const auto whole = [&](const Dims& shape) {
    return array_of(bfloat16, shape, random.uniform(int8, shape, -1, 1).values);
  };
  std::vector<double> wanted(size_t{100} * 130);
  std::vector<View> outputs;
  for (const Rank& rank : ranks) {
    const Array x = whole({2, 50, 260});
    const Array w = whole({130, 260});
    const Array bias = whole({130});
    const Array x3 = whole({2, 50, 130});
    const std::vector<double> own = plus(plus(times_transposed(x, w), bias), x3).values;
    std::ranges::transform(wanted, own, wanted.begin(), std::plus());
    const View out = outputs.emplace_back(tensors.add(x3));
    const Planned planned = ACLNN(MatmulAllReduceV2, tensors.add(x), as_x2(tensors, w, outputs.size() == 1),
                                  tensors.add(bias), out, rank.group.c_str(), "sum", 0, 1, out)
                                .planned;
    const View workspace = tensors.blank(uint8, {static_cast<int64_t>(planned.workspace_size)});
    ASSERT_EQ(aclnnMatmulAllReduceV2(workspace.data, planned.workspace_size, planned.executor, rank.stream), 0)
        << recent_error();
  }
  for (const Rank& rank : ranks) ASSERT_EQ(aclrtSynchronizeStream(rank.stream), 0);
  for (const View& out : outputs) EXPECT_TRUE(same(read(out), wanted));
}

}  // namespace
}  // namespace support
