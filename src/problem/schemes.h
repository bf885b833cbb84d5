// The tables behind the native API's and Python's names: what each granularity means, the named schemes and functions,
// and which activations go with which weights.
#pragma once

#include "core/text.h"
#include "problem/activation.h"
#include "problem/quantized.h"
#include "qfuse/fused.h"

namespace qfuse {

using GranularitySet = EnumSet<Granularity>;

struct GranularityFacts {
  Granularity granularity;
  std::string_view name;
  ScaleFormat format;  // float32 stands for any float type
  // A row's scales may be padded to a multiple of this many. The C++ API's own are, as CANN's are; Python's are not.
  int64_t padded_to = 1;

  [[nodiscard]] constexpr TypeSet code_types() const {
    if (format.exponents()) return kMxTypes;
    return format.rows == 1 ? kFloatScaledTypes : kFloat8Types | DataType::int8;
  }
  [[nodiscard]] constexpr DataType written_scale_type(DataType codes) const {
    return format.exponents() ? format.type : formats::facts_of(codes)->scale_type;
  }
  [[nodiscard]] constexpr int least_rank() const { return format.rows > 1 && !format.whole_tensor() ? 2 : 1; }

  // How many codes along an axis share a scale, or 0 if the scales lack that axis.
  [[nodiscard]] constexpr int64_t codes_per_scale(int axis, int rank) const {
    if (format.whole_tensor()) return 0;
    return axis == rank - 1 ? format.depth : axis == rank - 2 ? format.rows : 1;
  }
};

inline constexpr auto kGranularities = std::to_array<GranularityFacts>({
    {Granularity::tensor, "tensor", {DataType::float32, kAllRows, kWholeRow}},
    {Granularity::row, "row", {DataType::float32, 1, kWholeRow}},
    {Granularity::block_1x128, "block_1x128", {DataType::float32, 1, kBlockSide}},
    {Granularity::block_128x128, "block_128x128", {DataType::float32, kBlockSide, kBlockSide}},
    {Granularity::mx, "mx", kMxScales, 2},
    {Granularity::block_1x32, "block_1x32", {DataType::float32, 1, 32}},
    {Granularity::block_1x64, "block_1x64", {DataType::float32, 1, 64}},
});

// Null for a value that names none.
constexpr const GranularityFacts* facts_of(Granularity granularity) {
  const auto* const found = std::ranges::find(kGranularities, granularity, &GranularityFacts::granularity);
  return found == kGranularities.end() ? nullptr : found;
}

inline void append(std::string& text, Granularity granularity) {
  const GranularityFacts* const facts = facts_of(granularity);
  text += facts == nullptr ? "an unknown granularity" : facts->name;
}

// The quantizer for these codes writes zero points.
constexpr bool finds_zero_points(DataType codes) { return codes == DataType::int4; }

struct NamedScheme {
  std::string_view name;
  Scheme scheme;
};

inline constexpr auto kSchemes = std::to_array<NamedScheme>({
    {"int8", Scheme::int8},
    {"fp8_e4m3", Scheme::fp8_e4m3},
    {"fp8_e5m2", Scheme::fp8_e5m2},
    {"hif8", Scheme::hif8},
    {"fp8_block", Scheme::fp8_block},
    {"mxfp8", Scheme::mxfp8},
    {"mxfp4", Scheme::mxfp4},
    {"mxfp8_ceil", Scheme::mxfp8_ceil},
    {"int8_group", Scheme::int8_group},
    {"int4", Scheme::int4},
});

struct ActivationFacts {
  Activation activation;
  std::string_view name;
  ActivationFunction function;
  bool gated;
};

inline constexpr auto kActivations = std::to_array<ActivationFacts>({
    {Activation::swiglu, "swiglu", ActivationFunction::silu, true},
    {Activation::geglu, "geglu", ActivationFunction::gelu, true},
    {Activation::geglu_tanh, "geglu_tanh", ActivationFunction::gelu_tanh, true},
    {Activation::gelu, "gelu", ActivationFunction::gelu, false},
    {Activation::gelu_tanh, "gelu_tanh", ActivationFunction::gelu_tanh, false},
    {Activation::silu, "silu", ActivationFunction::silu, false},
    {Activation::relu, "relu", ActivationFunction::relu, false},
});

// Operands that `linear` multiplies. Among the activations' types, bfloat16 stands for plain values without scales.
struct Pairing {
  TypeSet weight_types;
  GranularitySet weight_granularities;
  TypeSet x_types;
  GranularitySet x_granularities;

  [[nodiscard]] constexpr bool takes_weight(Scheme weight) const {
    return weight_types.contains(weight.type) && weight_granularities.contains(weight.granularity);
  }
};

inline constexpr auto kPairings = [] {
  using enum DataType;
  using enum Granularity;
  return std::to_array<Pairing>({
      {int8, {tensor, row}, int8, {tensor, row}},
      {kFloat8Types, {tensor, row}, kFloat8Types | bfloat16, {tensor, row}},
      {kFloat8Types, block_128x128, kFloat8Types | bfloat16, {block_1x128, block_128x128}},
      {kMxTypes, mx, kMxTypes | bfloat16, mx},
      {kIntegerCodeTypes, {tensor, row, block_1x32, block_1x64, block_1x128}, int8, block_1x32},
      {e2m1, mx, int8, block_1x32},
  });
}();

}  // namespace qfuse
