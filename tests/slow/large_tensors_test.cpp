// Sizes at which 32 bits no longer hold an index, or a float a sum.
#include "slow/repeats.h"
#include "support/cann_norm.h"

namespace support {
namespace {

// With 4096 columns, one row more than 2^31 elements.
constexpr int64_t kManyRows = 524289;

// The residual is x itself, which halves the memory needed.
reference::NormInputs doubling_inputs(const Dims& shape) {
  Random random(1);
  reference::NormInputs inputs = random_norm_inputs(random, DataType::bfloat16, shape);
  inputs.x = *inputs.residual;
  return inputs;
}

void expect_dynamic_result(const View& codes, const View& scales, const reference::NormInputs& inputs) {
  EXPECT_TRUE(quantized_from(read(qfuse::Quantized{codes, scales, qfuse::Granularity::row}), normalize(inputs)));
}

TEST(LargeTensors, ANormPassesTwoBillionElements) {
  const reference::NormInputs inputs = doubling_inputs({kPeriod, 4096});
  NormCall call(inputs, "dynamic");
  call.run();
  const View sum = *call.sum.view, codes = *call.codes[0].view, scales = *call.row_scales[0].view;
  expect_dynamic_result(codes, scales, inputs);

  call.sum = call.x2 = call.x1 = repeated_to(call.tensors, *call.x1.view, kManyRows);
  call.codes[0] = blank_like(call.tensors, codes, kManyRows);
  call.row_scales[0] = blank_like(call.tensors, scales, kManyRows);
  call.run();
  EXPECT_TRUE(repeats(*call.sum.view, sum));
  EXPECT_TRUE(repeats(*call.codes[0].view, codes));
  EXPECT_TRUE(repeats(*call.row_scales[0].view, scales));
}

// Repeating a row changes neither its mean nor its variance.
TEST(LargeTensors, ANormTakesOneRowOf67Million) {
  constexpr int64_t kShort = 1024, kLong = int64_t{1} << 26;
  const reference::NormInputs inputs = doubling_inputs({1, kShort});
  NormCall call(inputs, "dynamic");
  const View x = repeated_to(call.tensors, {call.x1->data, call.x1->type, {kShort}}, kLong);
  call.x2 = call.x1 = View(x.data, x.type, {1, kLong});
  call.gamma = repeated_to(call.tensors, *call.gamma.view, kLong);
  call.beta = repeated_to(call.tensors, *call.beta.view, kLong);
  call.sum = call.tensors.blank(x.type, {1, kLong});
  call.codes[0] = call.tensors.blank(DataType::int8, {1, kLong});
  call.run();
  const View first_codes(call.codes[0]->data, DataType::int8, {1, kShort});
  expect_dynamic_result(first_codes, *call.row_scales[0].view, inputs);
  EXPECT_TRUE(repeats(*call.codes[0].view, first_codes));
}

TEST(LargeTensors, AMatmulsOutputPassesTwoBillionElements) {
  const auto ranks = local_ranks(1);
  const Mode& fp8 = mode_named("e4m3 token");
  for (const MatmulCase& given : {MatmulCase{.rows = {kPeriod}, .k = 1, .n = 32768},
                                  {.rows = {kPeriod}, .k = 1, .n = 32768, .exchange = Exchange::int8},
                                  {.mode = fp8, .rows = {kPeriod}, .k = 1, .n = 32768, .exchange = Exchange::fp8}})
    expect_tall_matmul(given, 65537, ranks[0]);
}

TEST(LargeTensors, AMatmulsActivationsPassTwoBillionElements) {
  const auto ranks = local_ranks(1);
  for (const auto* mode : {"int8 token", "mxfp4"})
    expect_tall_matmul({.mode = mode_named(mode), .rows = {kPeriod}, .k = 4096, .n = 8}, kManyRows, ranks[0]);
}

TEST(LargeTensors, AWeightPassesTwoBillionElements) {
  qfuse::Context context;
  for (const auto* mode : {"int8 token", "mxfp8"}) {
    const MatmulCase given{.mode = mode_named(mode), .rows = {1}, .k = 4096, .n = kPeriod};
    const Layer layer = given.layer();
    Tensors tensors;
    const qfuse::Quantized x = tensors.add(layer.x), small = tensors.add(layer.weight);
    const qfuse::Quantized weight{repeated_to(tensors, small.codes, kManyRows),
                                  repeated_to(tensors, small.scales, kManyRows), small.granularity};
    const View expected = tensors.add(given.expected());
    const auto expect_result = [&](const auto& any_weight) {
      const View output = tensors.blank(given.output, {1, kManyRows});
      linear(context, x, any_weight, output);
      EXPECT_TRUE(repeats(output, expected)) << given;
    };
    expect_result(weight);
    expect_result(pack(context, weight));
  }
}

}  // namespace
}  // namespace support
