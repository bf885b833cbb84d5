// From runs of fp32 values to codes and scales, and between fp32 and the other float types.
#include "cpu/kernels.h"
#include "cpu/quantize/kernels/encoder.h"
#include "formats/e8m0.h"
#include "problem/quantized.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

[[gnu::flatten]] float largest_of(const float* values, int64_t count) {
  LargestMagnitude largest;
  for_each_vector(count, [&](auto at) { largest.include(load_bits<F32>(values, at)); });
  return largest.value();
}

template <typename Format>
[[gnu::flatten]] float encode(const float* values, int64_t count, float largest, float top, std::byte* codes) {
  const Encoder<Format> encoder;
  const float scale = formats::scale_for(largest, top);
  if (scale > 0) {
    for_each_vector(count, [&](auto at) { encoder(load_bits<F32>(values, at) / scale, codes, at); });
  } else {
    for_each_vector(count, [&](auto at) { encoder(F32{}, codes, at); });
  }
  return scale;
}

// Calls `body(index, values, count, codes)` for each group. The usual count is a constant, which unrolls its loops.
template <typename Format, typename Body>
void for_each_group(const GroupRun& run, const Body& body) {
  int64_t index = 0;
  for (int64_t first = 0; first < run.count; first += run.depth, ++index) {
    const int64_t count = run.count - first < run.depth ? run.count - first : run.depth;
    std::byte* const codes = run.codes + bytes_of(formats::kTypeOf<Format>, first);
    count == kMxDepth ? body(index, run.values + first, kMxDepth, codes)
                      : body(index, run.values + first, count, codes);
  }
}

template <typename Format>
[[gnu::flatten]] void encode_groups(const GroupRun& run) {
  for_each_group<Format>(run, [=](int64_t index, const float* values, int64_t count, std::byte* codes) {
    const float scale = encode<Format>(values, count, largest_of(values, count), run.top, codes);
    std::memcpy(run.scales + index * sizeof scale, &scale, sizeof scale);
  });
}

template <>
[[gnu::flatten]] void encode_groups<formats::Int4>(const GroupRun& run) {
  const Encoder<formats::Int4> encoder;
  for_each_group<formats::Int4>(run, [=](int64_t index, const float* values, int64_t count, std::byte* codes) {
    const float largest = largest_of(values, count);
    Int4Grid grid{largest <= FLT_MAX ? 0 : __builtin_nanf(""), 0};
    if (largest > 0 && largest <= FLT_MAX)
      grid = run.top == 0 ? search_int4_grid(values, count) : Int4Grid{int4_scales(splat(largest / run.top))[0], 0};
    for_each_vector(count, [&](auto at) {
      const F32 steps = int4_steps(load_bits<F32>(values, at) / grid.scale, splat(grid.zero_point));
      encoder(grid.scale > 0 ? steps + grid.zero_point : F32{}, codes, at);
    });
    const uint16_t scale = as<uint32_t>(grid.scale) >> 16;
    std::memcpy(run.scales + index * sizeof scale, &scale, sizeof scale);
    run.zero_points[index] = static_cast<std::byte>(static_cast<int8_t>(grid.zero_point));
  });
}

template <typename Format>
[[gnu::flatten]] void encode_mx(const GroupRun& run) {
  using namespace formats;
  const Encoder<Format> encoder;
  for_each_group<Format>(run, [=](int64_t index, const float* values, int64_t count, std::byte* codes) {
    const uint8_t scale =
        E8M0::scale_for(as<uint32_t>(largest_of(values, count)), as<uint32_t>(Format::kLargest), run.ceil);
    run.scales[index] = std::byte{scale};
    const auto inverse = as<float>(static_cast<uint32_t>(2 * kFloat32Bias - scale) << kFloat32MantissaBits);
    for_each_vector(count, [&](auto at) {
      encoder(scale != E8M0::kNaN ? load_bits<F32>(values, at) * inverse : F32{}, codes, at);
    });
  });
}

// Lanes that differ in one bit become their sum, in the lower, and their difference.
template <int kBit>
F32 butterflies(F32 value) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    const U32 signs{((kLane & kBit) != 0 ? formats::kFloat32Sign : 0)...};
    return __builtin_shufflevector(value, value, (kLane ^ kBit)...) + as<F32>(as<U32>(value) ^ signs);
  }
  (std::make_integer_sequence<int, kLanes>());
}

// The factor comes first, and then the butterflies, from neighbours to halves.
[[gnu::flatten]] void rotate(float* values, int64_t count) {
  constexpr int kVectors = kMxDepth / kLanes;
  constexpr float kNormalizer = 0.17677669529663688F;  // 1 / sqrt(32)
  for (const float* const end = values + count / kMxDepth * kMxDepth; values < end; values += kMxDepth) {
    F32 parts[kVectors];
    unrolled<kVectors>([&](int part) { parts[part] = load_bits<F32>(values + part * kLanes) * kNormalizer; });
    unrolled<5>([&](auto stage) {
      constexpr int kBit = 1 << stage;
      unrolled<kVectors>([&](auto part) {
        if constexpr (kBit < kLanes) {
          parts[part] = butterflies<kBit>(parts[part]);
        } else if constexpr ((part * kLanes & kBit) == 0) {
          const F32 upper = parts[part + kBit / kLanes];
          parts[part + kBit / kLanes] = parts[part] - upper;
          parts[part] += upper;
        }
      });
    });
    unrolled<kVectors>([&](int part) { store_bits(parts[part], values + part * kLanes); });
  }
}

template <DataType kType>
[[gnu::flatten]] void to_floats(const std::byte* elements, int64_t count, float* values) {
  for_each_vector(count, [=](auto at) { store_bits(load<kType>(elements, at), values, at); });
}

template <DataType kType>
[[gnu::flatten]] void from_floats(const float* values, int64_t count, std::byte* elements) {
  for_each_vector(count, [=](auto at) { store<kType>(load_bits<F32>(values, at), elements, at); });
}

}  // namespace

void install_quantizers(Kernels& kernels) {
  kernels.largest = largest_of;
  kernels.rotate = rotate;
  for_each(formats::CodeFormats(), [&]<typename Format>(Format) {
    Quantizer& quantizer = kernels.quantizers[formats::kTypeOf<Format>];
    if constexpr (Format::kFacts.float_scales) {
      quantizer.encode = encode<Format>;
      quantizer.encode_groups = encode_groups<Format>;
    }
    if constexpr (Format::kFacts.mx_scales) quantizer.encode_mx = encode_mx<Format>;
  });
  for_each_float_type([&]<DataType kType>() {
    kernels.to_floats[kType] = to_floats<kType>;
    kernels.from_floats[kType] = from_floats<kType>;
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
