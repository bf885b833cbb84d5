// The forms in which CANN's matmul takes its arguments.
#include "aclnnop/aclnn_quant_matmul_all_reduce_v4.h"
#include "support/cann_matmul.h"

namespace support {
namespace {

class CannMatmul : public testing::Test {
 protected:
  std::deque<Rank> ranks = local_ranks(1);
  const Rank& rank = ranks[0];
};

TEST_F(CannMatmul, EveryVersionTakesItsOwnArguments) {
  for (int version = 1; version <= 5; ++version) {
    const MatmulCase given{.mode = mode_named(version == 1 ? "int8 channel" : "int8 token"),
                           .rows = {2, 3},
                           .exchange = version >= 3 ? Exchange::int8 : Exchange::plain,
                           .bias = true,
                           .addend = true};
    MatmulCall call(given, rank);
    call.version = version;
    EXPECT_TRUE(same(call.run(rank.stream), given.expected())) << version;
  }
}

TEST_F(CannMatmul, AChannelScaleMayBeBf16OrSignedOrARow) {
  const MatmulCase given{.mode = mode_named("int8 channel")};
  MatmulCall call(given, rank);
  call.x2_scale->type = DataType::int64;
  EXPECT_TRUE(same(call.run(rank.stream), given.expected()));
  call.x2_scale = call.tensors.add(array_of(DataType::bfloat16, {1, given.n}, given.layer().weight.scales.values));
  EXPECT_TRUE(same(call.run(rank.stream), given.expected()));
}

TEST_F(CannMatmul, TransposedScalesMayBeDescribedAsViews) {
  for (const auto* name : {"e4m3 block", "mxfp8"}) {
    const MatmulCase given{.mode = mode_named(name), .k = 256, .n = 256};
    MatmulCall call(given, rank);
    std::swap(call.x2_scale->shape[0], call.x2_scale->shape[1]);
    std::swap(call.x2_scale->strides[0], call.x2_scale->strides[1]);
    EXPECT_TRUE(same(call.run(rank.stream), given.expected())) << name;
  }
}

TEST_F(CannMatmul, RowBlocksRestartInEachBatch) {
  const MatmulCase given{.mode = mode_named("e4m3 block"), .rows = {3, 130}, .k = 576, .n = 9};
  EXPECT_TRUE(same(MatmulCall(given, rank).run(rank.stream), given.expected()));
}

TEST_F(CannMatmul, BatchesMayShareMxScales) {
  const MatmulCase given{.mode = mode_named("mxfp8"), .rows = {2, 3}, .k = 96};
  Layer layer = given.layer();
  std::copy_n(layer.x.scales.values.begin(), 12, layer.x.scales.values.begin() + 12);
  MatmulCall call(given, layer, rank);
  call.x1_scale->shape[0] = 3;
  EXPECT_TRUE(same(call.run(rank.stream), matmul_all_reduce({layer}, given.reference_exchange())));
}

TEST_F(CannMatmul, GroupSizeIsInferredWhereItDivides) {
  for (const auto& [name, field] : {std::pair{"e4m3 block", 128}, {"mxfp4", 32}}) {
    const MatmulCase given{.mode = mode_named(name), .rows = {128}, .k = 256, .n = 128};
    MatmulCall call(given, rank);
    for (const int group_size : {0, field}) {
      call.group_size = group_size;
      EXPECT_TRUE(same(call.run(rank.stream), given.expected())) << name;
    }
  }
}

TEST_F(CannMatmul, EveryTensorMayHaveAnOffset) {
  const MatmulCase given{.exchange = Exchange::int8, .bias = true, .addend = true};
  MatmulCall call(given, rank);
  const View output = *call.output.view;
  for (Description* each : {&call.x1, &call.x2, &call.bias, &call.x3, &call.x1_scale, &call.x2_scale, &call.comm_scale1,
                            &call.comm_scale2, &call.output}) {
    each->offset = 8;
    each->view->data = static_cast<char*>(each->view->data) - reference::bit_count(each->view->type);
  }
  call.queue(rank.stream);
  ASSERT_EQ(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS);
  EXPECT_TRUE(same(read(output), given.expected()));
}

TEST_F(CannMatmul, TheOutputMayBeX3) {
  const MatmulCase given{.rows = {40}, .n = 300, .addend = true};
  MatmulCall call(given, rank);
  call.output = call.x3;
  EXPECT_TRUE(same(call.run(rank.stream), given.expected()));
}

TEST_F(CannMatmul, AnOverwrittenWeightIsReadAnew) {
  const MatmulCase given;
  Layer layer = given.layer();
  const MatmulCall call(given, layer, rank);
  EXPECT_TRUE(same(call.run(rank.stream), given.expected()));
  layer.weight.codes = given.layer(1).weight.codes;
  write(with_last_axes_exchanged(*call.x2.view), layer.weight.codes);
  EXPECT_TRUE(same(call.run(rank.stream), matmul_all_reduce({layer}, given.reference_exchange())));
}

TEST(CannMatmulBias, CountsOnceForEachRank) {
  const auto ranks = local_ranks(2);
  const MatmulCase given{.rows = {1}, .k = 4, .n = 1};
  const Layer layer{{{1, 4}, Scheme::int8}, {{1, 4}, Scheme::int8}, Array(DataType::int32, {1}, 100)};
  const MatmulCall first(given, layer, ranks[0]);
  first.queue(ranks[0].stream);
  EXPECT_TRUE(same(MatmulCall(given, layer, ranks[1]).run(ranks[1].stream), {200}));
  EXPECT_EQ(aclrtSynchronizeStream(ranks[0].stream), ACL_SUCCESS);
}

}  // namespace
}  // namespace support
