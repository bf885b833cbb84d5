// What CANN's matmul refuses, by default and under a chip profile.
#include "support/cann_matmul.h"
#include "support/environment.h"

namespace support {
namespace {

class MatmulRules : public testing::Test {
 protected:
  // The call is good before the change, and afterwards is refused with a message that holds `words`.
  void expect_refused(const MatmulCase& given, std::string_view words, void (*change)(MatmulCall&),
                      int status = 161002) {
    MatmulCall call(given, ranks_[0]);
    const View output = *call.output.view;
    expect_accepted(call);
    change(call);
    EXPECT_TRUE(failed(call.plan(), status, words));
    EXPECT_TRUE(is_blank(output));
  }

  static void expect_accepted(const MatmulCall& call) {
    const Planned planned = call.plan();
    EXPECT_EQ(planned.status, 0) << recent_error();
    aclDestroyAclOpExecutor(planned.executor);
  }

  static void expect_refused_only_on(const char* chip, const MatmulCall& call) {
    expect_accepted(call);
    const Setting profile("QFUSE_SOC", chip);
    EXPECT_TRUE(failed(call.plan(), 161002, chip));
  }

  [[nodiscard]] const Rank& rank() const { return ranks_[0]; }

  const MatmulCase token{.exchange = Exchange::int8, .bias = true, .addend = true};
  const MatmulCase fp8{.mode = mode_named("e4m3 token"), .bias = true};
  const MatmulCase block{.mode = mode_named("e4m3 block"), .k = 300, .n = 130};
  const MatmulCase mx{.mode = mode_named("mxfp8"), .k = 96};
  const MatmulCase fp4{.mode = mode_named("mxfp4")};

 private:
  std::deque<Rank> ranks_ = local_ranks(1);
};

using Call = MatmulCall&;

void reshape(Description& tensor, const Dims& shape) { tensor = View(tensor->data, tensor->type, shape); }

TEST_F(MatmulRules, NullArguments) {
  expect_refused(
      token, "x1 is null", [](Call c) { c.x1 = {}; }, 161001);
  expect_refused(
      token, "x2 is null", [](Call c) { c.x2 = {}; }, 161001);
  expect_refused(
      token, "x2Scale is null", [](Call c) { c.x2_scale = {}; }, 161001);
  expect_refused(
      token, "output is null", [](Call c) { c.output = {}; }, 161001);
  expect_refused(
      token, "group is null", [](Call c) { c.group = nullptr; }, 161001);
  expect_refused(
      token, "reduceOp is null", [](Call c) { c.reduce_op = nullptr; }, 161001);
  expect_refused(mx, "x1Scale is null", [](Call c) { c.x1_scale = {}; });
}

TEST_F(MatmulRules, Options) {
  expect_refused(token, "reduceOp is \"max\"", [](Call c) { c.reduce_op = "max"; });
  expect_refused(token, "group is \"none\"", [](Call c) { c.group = "none"; });
  expect_refused(token, "commTurn is 1", [](Call c) { c.comm_turn = 1; });
  expect_refused(token, "streamMode is 0", [](Call c) { c.stream_mode = 0; });
  expect_refused(token, "commMode is \"aiv\"", [](Call c) { c.version = 5, c.comm_mode = "aiv"; });
  expect_refused(fp8, "commQuantMode is 2", [](Call c) { c.comm_quant_mode = 2; });
  expect_refused(token, "commQuantMode is 1", [](Call c) { c.comm_quant_mode = 1; });
  expect_refused(block, "commQuantMode is 1", [](Call c) { c.comm_quant_mode = 1; });
  expect_refused({.mode = mode_named("hif8 token")}, "commQuantMode is 1", [](Call c) { c.comm_quant_mode = 1; });
  expect_refused(token, "only one of commQuantScale1", [](Call c) { c.comm_scale2 = {}; });
  expect_refused(fp8, "commQuantScale1 is given", [](Call c) { c.comm_scale1 = c.comm_scale2 = c.bias; });
  EXPECT_TRUE(failed(MatmulCall(token, local_ranks(3)[0]).plan(), 161002, "group has 3 ranks"));
}

TEST_F(MatmulRules, GroupSize) {
  expect_refused(fp8, "groupSize is 32", [](Call c) { c.group_size = 32; });
  expect_refused(block, "549764202624", [](Call c) { c.group_size = 0; });
  expect_refused(block, "549764202624", [](Call c) { c.group_size = kMxGroupSize; });
  expect_refused(mx, "4295032864", [](Call c) { c.group_size = 0; });
  expect_refused(mx, "4295032864", [](Call c) { c.group_size |= int64_t{1} << 48; });
}

TEST_F(MatmulRules, Types) {
  using enum DataType;
  expect_refused(token, "x1 has type FLOAT16", [](Call c) { c.x1->type = float16; });
  expect_refused(fp8, "x1 has type FLOAT8_E4M3FN", [](Call c) { c.version = 3; });
  expect_refused(token, "x2 has type", [](Call c) { c.x2->type = e4m3; });
  expect_refused(fp8, "x2 has type", [](Call c) { c.x2->type = hifloat8; });
  expect_refused(mx, "x2 has type", [](Call c) { c.x2->type = e2m1; });
  expect_refused(token, "x2Scale has type FLOAT16, but must have FLOAT or BF16",
                 [](Call c) { c.x2_scale->type = float16; });
  expect_refused(token, "x2Scale has type", [](Call c) { c.x1_scale = {}; });
  expect_refused(fp8, "x2Scale has type", [](Call c) { c.x2_scale->type = bfloat16; });
  expect_refused(token, "x1Scale has type", [](Call c) { c.x1_scale->type = bfloat16; });
  expect_refused(token, "bias has type", [](Call c) { c.bias->type = float32; });
  expect_refused(fp8, "bias has type", [](Call c) { c.bias->type = int32; });
  expect_refused(block, "bias is given", [](Call c) { c.bias = c.x1_scale; });
  expect_refused(token, "output has type", [](Call c) { c.output->type = float32; });
  expect_refused(token, "x3 has type", [](Call c) { c.x3->type = float16; });
  expect_refused(token, "commQuantScale2 has type", [](Call c) { c.comm_scale2->type = float16; });
}

TEST_F(MatmulRules, Shapes) {
  expect_refused(token, "x1 has shape", [](Call c) { reshape(c.x1, {128}); });
  expect_refused(token, "x1 has shape", [](Call c) { reshape(c.x1, {1, 1, 5, 128}); });
  expect_refused(token, "may not be empty", [](Call c) { reshape(c.x1, {0, 128}); });
  expect_refused(token, "x2 has shape", [](Call c) { reshape(c.x2, {127, 40}); });
  expect_refused(token, "output has shape", [](Call c) { reshape(c.output, {1, 5, 40}); });
  expect_refused(token, "x3 has shape", [](Call c) { reshape(c.x3, {40}); });
  expect_refused(token, "bias has shape", [](Call c) { reshape(c.bias, {1, 40}); });
  expect_refused(token, "x1Scale has shape", [](Call c) { reshape(c.x1_scale, {4}); });
  expect_refused(token, "x2Scale has shape", [](Call c) { reshape(c.x2_scale, {40, 1}); });
  expect_refused(token, "commQuantScale2 has shape", [](Call c) { reshape(c.comm_scale2, {1, 40}); });
  expect_refused(block, "x1Scale has shape", [](Call c) { reshape(c.x1_scale, {1, 2}); });
  expect_refused(block, "x2Scale has shape", [](Call c) { reshape(c.x2_scale, {3, 2}); });
  expect_refused(mx, "x1Scale has shape", [](Call c) { reshape(c.x1_scale, {5, 3}); });
  EXPECT_TRUE(failed(MatmulCall({.mode = fp4.mode, .k = 96}, rank()).plan(), 161002, "k = 96"));
}

TEST_F(MatmulRules, Limits) {
  expect_refused(token, "at most 2147483647", [](Call c) { reshape(c.x1, {65536, 32768, 128}); });
  expect_refused(token, "at most 65535", [](Call c) { reshape(c.x1, {5, 65536}), reshape(c.x2, {65536, 40}); });
  expect_refused(token, "n = 65536", [](Call c) { reshape(c.x2, {128, 65536}); });
  const MatmulCase wide{.rows = {1}, .k = 2, .n = 65536};
  EXPECT_TRUE(same(MatmulCall(wide, rank()).run(rank().stream), wide.expected()));
}

TEST_F(MatmulRules, Layouts) {
  expect_refused(token, "x1 has strides", [](Call c) { c.x1->strides[0] = 256; });
  expect_refused(token, "x2 has strides", [](Call c) { c.x2->strides[1] = 256; });
  expect_refused(mx, "must be transposed", [](Call c) { reshape(c.x2, c.x2->shape); });
  expect_refused(mx, "x2Scale has shape", [](Call c) { c.x2_scale->strides[0] = 8; });
  expect_refused(token, "output has strides", [](Call c) { c.output->strides[0] = 0; });
  expect_refused(token, "negative", [](Call c) { c.bias->strides[0] = -1; });
  expect_refused(token, "x3 has offset -1", [](Call c) { c.x3.offset = -1; });
  expect_refused(token, "x3 has shape", [](Call c) { c.x3->strides[0] = INT64_MAX; });
  expect_refused(token, "x1 has null data", [](Call c) { c.x1->data = nullptr; });
  expect_refused(fp4, "x1 has offset 1", [](Call c) { c.x1.offset = 1; });
  expect_refused(token, "x1 has format FRACTAL_NZ", [](Call c) { c.x1.format = ACL_FORMAT_FRACTAL_NZ; });
  expect_refused(token, "x2 has storage shape", [](Call c) { c.x2.format = ACL_FORMAT_FRACTAL_NZ; });
  expect_refused(fp4, "x2 has format FRACTAL_NZ", [](Call c) { c.x2.format = ACL_FORMAT_FRACTAL_NZ; });
}

TEST_F(MatmulRules, ChipsTieTheInt8ScaleToTheOutput) {
  for (const auto* chip : {"Ascend950", "Ascend910B"}) {
    expect_refused_only_on(chip, MatmulCall({}, rank()));
    expect_refused_only_on(chip, MatmulCall({.mode = mode_named("int8 channel")}, rank()));
    MatmulCall call({.output = DataType::float16}, rank());
    call.x2_scale->type = DataType::bfloat16;
    expect_refused_only_on(chip, call);
    const Setting profile("QFUSE_SOC", chip);
    EXPECT_STREQ(aclrtGetSocName(), chip);
    call.output->type = DataType::bfloat16;
    expect_accepted(call);
    expect_accepted(MatmulCall({.output = DataType::float16}, rank()));
  }
}

TEST_F(MatmulRules, Ascend950) {
  expect_refused_only_on("Ascend950", MatmulCall({.mode = mx.mode, .rows = {2, 3}}, rank()));
  expect_refused_only_on("Ascend950", MatmulCall({.mode = fp8.mode, .layout = WeightLayout::plain_nz}, rank()));
  MatmulCall call(fp8, rank());
  call.version = 5;
  call.comm_mode = nullptr;
  expect_refused_only_on("Ascend950", call);
}

TEST_F(MatmulRules, Ascend910B) {
  expect_refused_only_on("Ascend910B", MatmulCall(fp8, rank()));
  expect_refused_only_on("Ascend910B", MatmulCall({.output = DataType::float16}, local_ranks(16)[0]));
  MatmulCall call({.output = DataType::float16}, rank());
  call.version = 5;
  call.comm_mode = "ccu";
  expect_refused_only_on("Ascend910B", call);
}

}  // namespace
}  // namespace support
