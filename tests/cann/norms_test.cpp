// CANN's norms and SwiGLU. Their fp32 results are checked within a bound, and all that is made from those to the bit.
#include "reference/activation.h"
#include "reference/vendor_quantizers.h"
#include "support/cann_block.h"
#include "support/cann_norm.h"
#include "support/cann_operator.h"
#include "support/cpus.h"

namespace support {
namespace {

using enum DataType;

SUITE_ON_EACH_VECTOR_WIDTH(CannNorms);

Array retyped(Array array, DataType type) {
  array.type = type;
  for (double& value : array.values) value = reference::rounded(type, value);
  return array;
}

reference::NormInputs rms_inputs(Random& random, DataType type, const Dims& shape, int gamma_rank = 1) {
  reference::NormInputs inputs = random_norm_inputs(random, type, shape, gamma_rank);
  inputs.rms = true;
  inputs.beta.reset();
  return inputs;
}

// The means, and 1 / sqrt(variance + epsilon).
std::array<reference::Estimates, 2> statistics_of(const reference::NormInputs& inputs) {
  const Array x = sum(inputs, float32);
  const int64_t width = inputs.gamma.size();
  std::array<reference::Estimates, 2> result;
  for (int64_t start = 0; start < x.size(); start += width) {
    double mean = 0;
    double squares = 0;
    for (int64_t i = start; i < start + width; ++i) {
      mean += inputs.rms ? 0 : x.values[i] / static_cast<double>(width);
      squares += x.values[i] * x.values[i] / static_cast<double>(width);
    }
    result[0].values.push_back(mean);
    result[0].bounds.push_back(16 * reference::kRoundingError * std::sqrt(squares));
    result[1].values.push_back(1 / std::sqrt(squares - mean * mean + inputs.epsilon));
    result[1].bounds.push_back(16 * reference::kRoundingError * result[1].values.back());
  }
  return result;
}

// The values that a quantizer behind the norm is given.
Array normalized_in_fp32(const reference::NormInputs& inputs) {
  Tensors tensors;
  const auto wide = [&](const Array& array) { return tensors.add(retyped(array, float32)); };
  const View y = tensors.blank(float32, inputs.x.shape);
  ACLNN(AddRmsNorm, wide(inputs.x), wide(*inputs.residual), wide(inputs.gamma), inputs.epsilon, y, nullptr, nullptr)
      .run();
  EXPECT_TRUE(within(read(y), normalize(inputs)));
  return read(y);
}

TEST_P(CannNorms, RmsNormsGiveTheirSumAndRstd) {
  Random random(1);
  for (const auto& [type, shape, layout] : {std::tuple{float16, Dims{3, 5, 15}, Layout::scattered},
                                            {bfloat16, Dims{2, 2, 4200}, Layout::padded},
                                            {float32, Dims{2, 1, 1}, Layout::contiguous}}) {
    Tensors tensors;
    reference::NormInputs inputs = rms_inputs(random, type, shape, 2);
    inputs.epsilon = 0;
    const View y = tensors.blank(type, shape, layout);
    const View rstd = tensors.blank(float32, {shape[0], 1, 1}, layout);
    const View x = tensors.add(inputs.x, layout);
    ACLNN(AddRmsNorm, x, tensors.add(inputs.residual), tensors.add(inputs.gamma, layout), 0.0, y, rstd, x).run();
    EXPECT_TRUE(within(read(y), normalize(inputs)) && within(read(rstd), statistics_of(inputs)[1]));
    EXPECT_TRUE(same(read(x), sum(inputs, type)));

    inputs.residual.reset();
    inputs.gamma = random.normal(float32, inputs.gamma.shape);
    inputs.epsilon = 0.25;
    write(x, inputs.x);
    ACLNN(RmsNorm, x, tensors.add(inputs.gamma), 0.25, x, rstd).run();
    EXPECT_TRUE(within(read(x), normalize(inputs)) && within(read(rstd), statistics_of(inputs)[1]));
  }
}

TEST_P(CannNorms, AnInfinityGivesAnRstdOfZero) {
  Tensors tensors;
  const View y = tensors.blank(float32, {2, 2});
  const View rstd = tensors.blank(float32, {2, 1});
  ACLNN(RmsNorm, tensors.add(array_of(float32, {2, 2}, {1, INFINITY, 1, NAN})), tensors.add(Array(float32, {2}, 1)),
        1e-6, y, rstd)
      .run();
  EXPECT_TRUE(same(read(rstd), {0, NAN}) && same(read(y), {0, NAN, NAN, NAN}));
}

TEST_P(CannNorms, LayerNormTakesMixedTypes) {
  Random random(2);
  for (const auto& [first, second, width] :
       {std::tuple{float16, float16, 77}, {bfloat16, float32, 8200}, {float32, float16, 130}}) {
    Tensors tensors;
    const DataType type = first == second ? first : float32;
    // The reference adds its residual last, as the vendor does its bias.
    const reference::NormInputs inputs{random.normal(first, {2, width}), random.normal(type, {width}),
                                       random.normal(float32, {width}), random.normal(float32, {width}),
                                       random.uniform(second, {2, width}, 0, 1)};
    const View y = tensors.blank(type, {2, width});
    const View x = tensors.blank(type, {2, width});
    const View mean = tensors.blank(float32, {2, 1});
    const View rstd = tensors.blank(float32, {2, 1});
    ACLNN(AddLayerNorm, tensors.add(inputs.x), tensors.add(inputs.bias), tensors.add(inputs.gamma),
          tensors.add(inputs.beta), tensors.add(inputs.residual), 1e-5, width != 130, y, mean, rstd, x)
        .run();
    const auto [means, rstds] = statistics_of(inputs);
    EXPECT_TRUE(within(read(y), normalize(inputs)) && within(read(mean), means) && within(read(rstd), rstds));
    EXPECT_TRUE(width != 130 ? same(read(x), sum(inputs, type)) : AssertionResult(is_blank(x)));
  }
}

TEST_P(CannNorms, StaticScalesFollowTheNorm) {
  Random random(3);
  for (const auto& [type, width] : {std::pair{int8, 8250}, {e4m3, 99}}) {
    Tensors tensors;
    const reference::NormInputs inputs = rms_inputs(random, float16, {2, width});
    const Array y = normalized_in_fp32(inputs);
    const std::array scales{random.uniform(float32, {width}, 0.01, 0.1), random.uniform(float32, {width}, 1, 9)};
    const Array zero_points = random.uniform(int32, {width}, -9, 9);
    const std::array codes{tensors.blank(type, y.shape), tensors.blank(type, y.shape, Layout::scattered)};
    const View x = tensors.add(inputs.x);
    const View x2 = *tensors.add(inputs.residual);
    const View gamma = tensors.add(inputs.gamma);
    ACLNN(AddRmsNormQuant, x, x2, gamma, tensors.add(scales[0]), tensors.add(scales[1]), tensors.add(zero_points),
          nullptr, -1, inputs.epsilon, true, codes[0], codes[1], x)
        .run();
    EXPECT_TRUE(same(read(codes[0]), quantize_with(y, scales[0], zero_points, std::identity(), type, true)));
    EXPECT_TRUE(same(read(codes[1]), quantize_with(y, scales[1], {}, std::identity(), type, true)));
    EXPECT_TRUE(same(read(x), sum(inputs, float16)));

    reference::NormInputs shifted = inputs;
    shifted.beta = random.normal(float16, {width});
    const View floats = tensors.blank(float16, y.shape);
    ACLNN(AddRmsNormQuantV2, tensors.add(inputs.x), x2, gamma, tensors.add(scales[1]), nullptr, nullptr, nullptr,
          tensors.add(shifted.beta), -1, inputs.epsilon, false, codes[0], codes[1], x, floats)
        .run();
    EXPECT_TRUE(within(read(codes[0]), rescale(normalize(shifted), scales[1], {}, false)));
    EXPECT_TRUE(same(read(floats), retyped(y, float16)));
  }
}

TEST_P(CannNorms, DynamicScalesFollowTheNorm) {
  using reference::Formula;
  Random random(4);
  for (const auto& [type, width] : {std::pair{int8, 8250}, {e5m2, 98}}) {
    Tensors tensors;
    const reference::NormInputs inputs = rms_inputs(random, bfloat16, {2, width});
    const Array y = normalized_in_fp32(inputs);
    const std::array factors{random.uniform(bfloat16, {width}, 1, 2), random.uniform(bfloat16, {width}, 3, 9)};
    const std::array codes{tensors.blank(type, y.shape), tensors.blank(type, y.shape)};
    const std::array scales{tensors.blank(float32, {2}), tensors.blank(float32, {2})};
    const View x1 = tensors.add(inputs.x);
    const View x2 = *tensors.add(inputs.residual);
    const View gamma = tensors.add(inputs.gamma);
    const View x = tensors.blank(bfloat16, y.shape);
    const auto expect_output = [&, t = type, w = width](int index, const Array& values) {
      const auto wanted =
          reference::quantize_dynamically(values, {t, Formula::times_reciprocal, 2, [=](int64_t i) { return i / w; }});
      EXPECT_TRUE(same(read(codes.at(index)), wanted.codes) && same(read(scales.at(index)), wanted.scales)) << w;
    };

    constexpr std::array kSecondOnly{false, true};
    const aclBoolArray* const mask = aclCreateBoolArray(kSecondOnly.data(), 2);
    ACLNN(AddRmsNormDynamicQuantV2, x1, x2, gamma, nullptr, nullptr, tensors.add(Array(bfloat16, {width})),
          inputs.epsilon, mask, codes[0], codes[1], x, scales[0], scales[1])
        .run();
    aclDestroyBoolArray(mask);
    expect_output(1, y);
    EXPECT_TRUE(is_blank(codes[0]) && is_blank(scales[0]) && same(read(x), sum(inputs, bfloat16)));

    ACLNN(AddRmsNormDynamicQuant, x1, x2, gamma, tensors.add(factors[0]), tensors.add(factors[1]), inputs.epsilon,
          codes[0], codes[1], x, scales[0], scales[1])
        .run();
    for (const int index : {0, 1}) expect_output(index, smoothed(y, factors.at(index), std::identity()));

    const DataType mx_type = type == int8 ? e4m3 : e2m1;
    const int64_t groups = 2 * reference::parts_of(width, 64);
    const View mx_codes = tensors.blank(mx_type, y.shape);
    const View mx_scales = tensors.blank(e8m0, {2, groups / 2, 2});
    const View rstd = tensors.blank(float32, {2, 1});
    ACLNN(AddRmsNormDynamicMxQuant, x1, x2, gamma, nullptr, inputs.epsilon, 0, "rint", acl_type_of(mx_type), true,
          mx_codes, x2, mx_scales, rstd)
        .run();
    const auto wanted = reference::quantize_dynamically(
        y, {mx_type, Formula::mx_floor, 2 * groups, [=, w = width](int64_t i) { return i / w * groups + i % w / 32; }});
    EXPECT_TRUE(same(read(mx_codes), wanted.codes) && same(read(mx_scales), wanted.scales));
    EXPECT_TRUE(within(read(rstd), statistics_of(inputs)[1]) && same(read(x2), sum(inputs, bfloat16)));
  }
}

TEST_P(CannNorms, LayerNormQuantV2AddsAFloatOutputToTheFirstVersionsBits) {
  Random random(5);
  const reference::NormInputs inputs = random_norm_inputs(random, float16, {3, 150});
  for (const char* mode : {"static", "dynamic"}) {
    NormCall first(inputs, mode);
    NormCall c(inputs, mode);
    first.scales[0] = first.tensors.add(Array(float16, {150}, 0.03));
    c.scales[0] = c.tensors.add(Array(float16, {1}, 0.03));
    c.gamma = View(c.gamma->data, float16, {1, 150});
    c.beta = View(c.beta->data, float16, {1, 150});
    const View y = c.tensors.blank(float16, {3, 150});
    first.run();
    ACLNN(AddLayerNormQuantV2, c.x1, c.x2, c.gamma, c.beta, nullptr, c.scales[0], nullptr, nullptr, nullptr, mode,
          c.epsilon, true, true, c.codes[0], c.codes[1], c.sum, y, c.row_scales[0], c.row_scales[1])
        .run();
    EXPECT_TRUE(within(read(y), normalize(inputs)) && same(read(*c.sum.view), read(*first.sum.view)));
    EXPECT_TRUE(same(read(*c.codes[0].view), read(*first.codes[0].view))) << mode;
    EXPECT_TRUE(same(read(*c.row_scales[0].view), read(*first.row_scales[0].view)));
  }
}

// `run` is the number of neighbouring elements in each half.
reference::Estimates swiglu_of(const Array& x, int64_t run, bool left = true) {
  reference::Estimates result;
  for (int64_t i = 0; i < x.size() / 2; ++i) {
    const int64_t first = i / run * 2 * run + i % run;
    const double activated = reference::silu(x.values[first + (left ? 0 : run)]);
    const double up = x.values[first + (left ? run : 0)];
    result.values.push_back(activated * up);
    result.bounds.push_back(std::abs(up) *
                            (reference::activation_bound(activated) + std::abs(activated) * reference::kRoundingError));
  }
  return result;
}

TEST_P(CannNorms, SwiGluSplitsAnyAxis) {
  Random random(6);
  for (const auto& [type, axis, run] : {std::tuple{float32, -1, 67}, {bfloat16, 1, 134}, {float16, 0, 32 * 2 * 134}}) {
    Tensors tensors;
    const Array x = random.normal(type, {axis == 0 ? 64 : 3, 2, 134}, 3);
    Dims shape = x.shape;
    shape[axis < 0 ? 2 : axis] /= 2;
    const View out = tensors.blank(type, shape, Layout::padded);
    ACLNN(SwiGlu, tensors.add(x, Layout::padded), axis, out).run();
    EXPECT_TRUE(within(read(out), swiglu_of(x, run))) << axis;
  }
}

TEST_P(CannNorms, DequantSwigluQuantIsItsThreeSteps) {
  Random random(7);
  for (const auto& [bias_type, half, left] : {std::tuple{int32, 8200, true}, {bfloat16, 70, false}}) {
    Tensors tensors;
    const Array sums = random.uniform(int32, {2, 2 * half}, -3e4, 3e4);
    const Array of_columns = random.uniform(float32, {2 * half}, 0.001, 0.01);
    const Array of_rows = random.uniform(float32, {2}, 0.01, 0.03);
    const Array bias = random.uniform(bias_type, {2 * half}, -3, 3);
    Array x(float32, sums.shape);
    for (int64_t i = 0; i < x.size(); ++i) {
      const float before = bias_type == int32 ? bias.cyclic(i) : 0;
      x.values[i] =
          (sums.cyclic(i) + before) * of_columns.cyclic(i) * of_rows.cyclic(i / (2 * half)) + (bias.cyclic(i) - before);
    }
    const Array factors = random.uniform(float32, {half}, 1, 2);
    const qfuse::Quantized result{tensors.blank(int8, {2, half}), tensors.blank(float32, {2}), qfuse::Granularity::row};
    ACLNN(DequantSwigluQuant, tensors.add(sums), tensors.add(of_columns), tensors.add(of_rows), tensors.add(bias),
          tensors.add(factors), nullptr, nullptr, left, "dynamic", result.codes, result.scales)
        .run();
    EXPECT_TRUE(quantized_from(read(result), rescale(swiglu_of(x, half, left), factors, {}, false)));

    x = retyped(x, float16);
    const Array scale(float32, {1}, 0.07);
    const Array offset(float32, {1}, 2.5);
    ACLNN(DequantSwigluQuant, tensors.add(x), nullptr, nullptr, nullptr, tensors.add(scale), tensors.add(offset),
          nullptr, left, nullptr, result.codes, result.scales)
        .run();
    EXPECT_TRUE(within(read(result.codes), rescale(swiglu_of(x, half, left), scale, offset, true)));
  }
}

}  // namespace
}  // namespace support
