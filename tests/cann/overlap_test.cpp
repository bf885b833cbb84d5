// Outputs that share memory with inputs, or with each other.
#include <sys/mman.h>
#include <unistd.h>

#include "aclnnop/aclnn_quant_matmul_all_reduce_v2.h"
#include "aclnnop/aclnn_trans_quant_param_v2.h"
#include "support/cann_matmul.h"
#include "support/cann_norm.h"
#include "support/devices.h"

namespace support {
namespace {

// A dense view like `like`, some bytes into the memory of `host`.
View lodged_in(const View& host, const View& like, int64_t bytes = 0) {
  return {static_cast<std::byte*>(host.data) + bytes, like.type, like.shape};
}

// More rows than one pass takes, and each row of the output covers rows of x1 that a later pass reads.
MatmulCase tall_case() { return {.rows = {1100}, .k = 64, .n = 32}; }

// Puts x1 at the start of memory that also has room for the output, half way into x1.
void lodge_output_in_x1(MatmulCall& call) {
  const Array codes = read(*call.x1.view);
  const View room = call.tensors.blank(DataType::int8, {2 * codes.size()});
  call.x1 = lodged_in(room, *call.x1.view);
  write(*call.x1.view, codes);
  call.output = lodged_in(room, *call.output.view, codes.size() / 2);
}

TEST(CannOverlap, AnOutputMayLieInX1OnEachRank) {
  const MatmulCase given = tall_case();
  for (const int size : {1, 2}) {
    const auto ranks = local_ranks(size);
    std::deque<MatmulCall> calls;
    for (int rank = 0; rank < size; ++rank) {
      lodge_output_in_x1(calls.emplace_back(given, given.layer(rank), ranks[rank]));
      calls.back().queue(ranks[rank].stream);
    }
    for (const Rank& rank : ranks) EXPECT_EQ(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS) << recent_error();
    for (const MatmulCall& call : calls) EXPECT_TRUE(same(read(*call.output.view), given.expected(size))) << size;
  }
}

TEST(CannOverlap, AnOutputMayLieInThePaddedStorageOfAnNzWeight) {
  const auto ranks = local_ranks(1);
  // The last strip starts after the weight's first k * n bytes. The second pass of rows reads it again.
  const MatmulCase given{.rows = {1100}, .k = 64, .n = 33, .layout = WeightLayout::plain_nz};
  MatmulCall call(given, ranks[0]);
  const View tiles(call.x2->data, DataType::int8, call.x2.storage);
  const View room = call.tensors.blank(DataType::int8, {128 << 10});
  write(lodged_in(room, tiles), read(tiles));
  call.x2->data = room.data;
  call.output = lodged_in(room, *call.output.view, given.k * given.n);
  EXPECT_TRUE(same(call.run(ranks[0].stream), given.expected()));
}

TEST(CannOverlap, IsFoundAnewAfterAnAddressChanges) {
  const auto ranks = local_ranks(1);
  const MatmulCase given = tall_case();
  MatmulCall call(given, ranks[0]);
  const View apart = *call.output.view;
  lodge_output_in_x1(call);
  const Descriptor x1(call.x1), x2(call.x2), x1_scale(call.x1_scale), x2_scale(call.x2_scale), output(apart);
  Planned planned;
  ASSERT_EQ(aclnnQuantMatmulAllReduceV2GetWorkspaceSize(x1, x2, nullptr, nullptr, x2_scale, x1_scale, call.group, "sum",
                                                        0, 1, output, &planned.workspace_size, &planned.executor),
            0);
  aclSetAclOpExecutorRepeatable(planned.executor);
  aclSetOutputTensorAddr(planned.executor, 0, output, call.output->data);
  // The second run must copy x1 again, and the change that follows it must not reach it while it is queued.
  ranks[0].stream.run(aclnnQuantMatmulAllReduceV2, planned);
  EXPECT_TRUE(same(read(*call.output.view), given.expected()));
  Layer layer = given.layer();
  layer.x.codes = given.layer(1).x.codes;
  write(*call.x1.view, layer.x.codes);
  Gate gate(ranks[0].stream);
  EXPECT_EQ(aclnnQuantMatmulAllReduceV2(nullptr, 0, planned.executor, ranks[0].stream), 0);
  aclSetOutputTensorAddr(planned.executor, 0, output, apart.data);
  gate.open();
  EXPECT_EQ(aclrtSynchronizeStream(ranks[0].stream), ACL_SUCCESS);
  EXPECT_TRUE(same(read(*call.output.view), matmul_all_reduce({layer}, given.reference_exchange())));
  EXPECT_TRUE(is_blank(apart));
  aclDestroyAclOpExecutor(planned.executor);
}

TEST(CannOverlap, AnOutputMayBeX3ShiftedByARowWithUnmappedPagesBetweenRows) {
  if (on_real_gpu()) GTEST_SKIP() << "managed memory cannot be unmapped in part";
  const auto ranks = local_ranks(1);
  const MatmulCase given{.addend = true};
  MatmulCall call(given, ranks[0]);
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t rows = given.rows[0];
  const auto pages = test_pages(2 * page * (rows + 1));
  const auto row_at = [&](int64_t row) { return pages.get() + 2 * page * row; };
  const Array addend = read(*call.x3.view);
  call.x3 = View(row_at(0), given.output, given.output_shape(), {page, 1});
  call.x3.offset = page;
  call.x3->data = row_at(0) - 2 * page;
  call.output = View(row_at(1), given.output, given.output_shape(), {page, 1});
  std::fill(row_at(0), row_at(rows + 1), 0xFF);
  write(View(row_at(0), given.output, given.output_shape(), {page, 1}), addend);
  for (int64_t row = 0; row <= rows; ++row) mprotect(row_at(row) + page, page, PROT_NONE);
  call.queue(ranks[0].stream);
  EXPECT_EQ(aclrtSynchronizeStream(ranks[0].stream), ACL_SUCCESS) << recent_error();
  mprotect(pages.get(), row_at(rows + 1) - row_at(0), PROT_READ | PROT_WRITE);
  EXPECT_TRUE(same(read(*call.output.view), given.expected()));
}

TEST(CannOverlap, ANormsOutputsMayLieInItsInputs) {
  Random random(1);
  const auto inputs = random_norm_inputs(random, DataType::bfloat16, {6, 64});
  NormCall apart(inputs, "dynamic");
  apart.run();
  NormCall call(inputs, "dynamic");
  call.sum = call.x1;
  call.codes[0] = lodged_in(*call.x2.view, *call.codes[0].view, 6 * 64);
  call.row_scales[0] = lodged_in(*call.gamma.view, *call.row_scales[0].view);
  call.run();
  EXPECT_TRUE(same(read(*call.sum.view), read(*apart.sum.view)));
  EXPECT_TRUE(same(read(*call.codes[0].view), read(*apart.codes[0].view)));
  EXPECT_TRUE(same(read(*call.row_scales[0].view), read(*apart.row_scales[0].view)));
}

TEST(CannOverlap, PackedScalesMayReplaceTheirFloats) {
  Tensors tensors;
  const View words = tensors.blank(DataType::uint64, {3});
  const View scales(words.data, DataType::float32, {3});
  write(scales, array_of(DataType::float32, {3}, {1, 2, 4}));
  Planned planned;
  planned.status = aclnnTransQuantParamV2GetWorkspaceSize(Descriptor(scales), nullptr, Descriptor(words),
                                                          &planned.workspace_size, &planned.executor);
  Stream().run(aclnnTransQuantParamV2, planned);
  EXPECT_TRUE(same(read(words), {0x4000'3F800000, 0x4000'40000000, 0x4000'40800000}));
}

TEST(CannOverlap, OutputsAreRefusedOnlyWhereBothAreWrittenAndMeet) {
  Random random(1);
  const auto inputs = random_norm_inputs(random, DataType::bfloat16, {6, 64});
  NormCall call(inputs, "dynamic");
  const View wide = call.tensors.blank(DataType::int8, {6, 128});
  call.codes[0] = call.codes[1] = View(wide.data, DataType::int8, {6, 64}, {128, 1});
  call.run();
  call.scales[0] = call.scales[1] = call.gamma;
  EXPECT_TRUE(failed(call.plan(), 161002, "y1Out overlaps y2Out"));
  call.codes[1].offset = 64;
  call.run();
  call.row_scales[1] = lodged_in(*call.sum.view, *call.row_scales[1].view);
  EXPECT_TRUE(failed(call.plan(), 161002, "xOut overlaps outScales2Out"));
  call.additional_output = false;
  call.run();
}

}  // namespace
}  // namespace support
