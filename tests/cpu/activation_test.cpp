// The activation functions' kernels, and the matmul that ends in them.
#include "reference/activation.h"

#include <bit>

#include "support/cpus.h"
#include "support/fused.h"

namespace support {
namespace {

SUITE_ON_EACH_CPU(Activations);

constexpr std::array kExactFunctions{reference::gelu, reference::gelu_tanh, reference::silu, reference::relu};

TEST_P(Activations, AreWithinTheirBoundOverAllFloats) {
  Array inputs(DataType::float32, {60001});
  Random random(1);
  for (int64_t i = 0; i < inputs.size(); ++i) {
    const double any = std::bit_cast<float>(static_cast<uint32_t>(random.between(0, 0x7F7FFFFF))) * (i % 2 * 2 - 1.0);
    inputs.values[i] = i % 3 == 0 ? any : static_cast<float>(random.between(-1e7, 1e7)) / (i % 3 == 1 ? 1.4e6F : 1e5F);
  }
  inputs.values[5] = NAN;
  inputs.values[7] = INFINITY;
  Tensors tensors;
  const auto* const values = static_cast<const float*>(tensors.add(inputs).data);
  for (size_t function = 0; function < kExactFunctions.size(); ++function) {
    const View result = tensors.blank(DataType::float32, inputs.shape);
    kernel_sets()[GetParam()].kernels.activations.at(function)(
        {values, nullptr, nullptr, nullptr, inputs.size(), static_cast<float*>(result.data)});
    const Array actual = read(result);
    for (int64_t i = 0; i < inputs.size(); ++i) {
      const double exact = kExactFunctions.at(function)(inputs.values[i]);
      const double got = actual.values[i];
      if (std::isnan(exact) ? std::isnan(got)
                            : got == exact || std::abs(got - exact) <= reference::activation_bound(exact))
        continue;
      FAIL() << "function " << function << " of " << inputs.values[i] << " is " << got << ", not " << exact;
    }
  }
}

// The product is exact, so the bounds are the function's and one rounding of the gated unit's product.
reference::Estimates activated(const Array& product, const Array& bias, size_t function, bool gated) {
  const int64_t columns = product.columns() / (gated ? 2 : 1);
  const auto biased = [&](int64_t row, int64_t column) {
    return reference::rounded(DataType::float32, product.at(row, column) + bias.values[column]);
  };
  reference::Estimates result;
  for (int64_t row = 0; row < product.rows(); ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const double exact = kExactFunctions.at(function)(biased(row, column));
      const double factor = gated ? biased(row, columns + column) : 1;
      result.values.push_back(exact * factor);
      result.bounds.push_back((reference::activation_bound(exact) + 2 * reference::kRoundingError * std::abs(exact)) *
                              std::abs(factor));
    }
  }
  return result;
}

void expect_activated(qfuse::Context& context, MatmulCase given, qfuse::Activation activation, Scheme scheme) {
  constexpr std::array<size_t, 7> kFunctions{2, 0, 1, 0, 1, 2, 3};
  const bool gated = activation < qfuse::Activation::gelu;
  const Dims shape = given.output_shape();
  const bool has_bias = std::exchange(given.bias, false);
  given.n *= gated ? 2 : 1;
  given.output = DataType::float32;
  SCOPED_TRACE(testing::Message() << given << ", activation " << static_cast<int>(activation));
  const Array bias = has_bias ? Random(2).normal(DataType::bfloat16, {given.n}) : Array(DataType::float32, {given.n});
  Tensors tensors;
  const Operands operands(context, given, given.layer(), tensors);
  const qfuse::Quantized result = blank_tokens(tensors, shape, scheme, given.free_layout());
  linear_act_quant(context, operands.x, operands.weight, result,
                   {activation, has_bias ? std::optional(tensors.add(bias, given.free_layout())) : std::nullopt});
  EXPECT_TRUE(quantized_from(read(result),
                             activated(given.expected(), bias, kFunctions.at(static_cast<size_t>(activation)), gated)));
}

TEST_P(Activations, FollowAMatmulInEveryMode) {
  constexpr std::array kResults{
      Scheme::int8, Scheme::int8_group, Scheme::mxfp8, Scheme::fp8_e4m3, Scheme::fp8_block.for_activations(),
      Scheme::mxfp4};
  int turn = 0;
  for (const Mode& mode : modes()) {
    for (const auto [m, n] : {std::array{1, 192}, {7, 70}}) {
      ++turn;
      const bool plain = turn % 5 == 0 && !mode.has_4_bits();
      expect_activated(context(),
                       {.mode = mode,
                        .rows = {m},
                        .k = 66,
                        .n = n,
                        .layout = plain          ? WeightLayout::plain
                                  : turn % 3 > 0 ? WeightLayout::packed
                                                 : WeightLayout::transposed,
                        .bias = turn % 4 < 2,
                        .strided = turn % 3 == 1},
                       static_cast<qfuse::Activation>(turn % 7), kResults.at(turn / 2 % kResults.size()));
    }
  }
}

TEST_P(Activations, PairEachGateWithItsPartnerAcrossTilesAndThreads) {
  for (const auto [m, k, n] : {std::array{2, 200, 4231}, {520, 8, 131}, {40, 130, 320}}) {
    for (const WeightLayout layout : {WeightLayout::packed, WeightLayout::transposed}) {
      expect_activated(context(), {.rows = {m}, .k = k, .n = n, .layout = layout, .bias = true},
                       qfuse::Activation::swiglu, layout == WeightLayout::packed ? Scheme::int8 : Scheme::int8_group);
    }
  }
}

}  // namespace
}  // namespace support
