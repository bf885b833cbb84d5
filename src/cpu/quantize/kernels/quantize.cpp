// From runs of fp32 values to codes and scales, and between fp32 and the other float types.
#include "cpu/codes.h"
#include "cpu/isa/small_floats.h"
#include "cpu/kernels.h"
#include "formats/e2m1.h"
#include "formats/e4m3.h"
#include "formats/e5m2.h"
#include "formats/e8m0.h"
#include "formats/hifloat8.h"
#include "problem/quantized.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// An Encoder has kLargest, and stores a vector of finite values as codes.
struct Int8Encoder {
  static constexpr float kLargest = 127;
  void operator()(F32 value, std::byte* codes, auto at) const { store_bits(round_to_int8(value), codes, at); }
};

template <typename Format>
struct Float8Encoder {
  static constexpr float kLargest = Format::kLargest;
  void operator()(F32 value, std::byte* codes, auto at) const {
    store_bits(narrow_to_bytes(codes_of<Format>(value)), codes, at);
  }
};

struct HiFloat8Encoder {
  static constexpr float kLargest = formats::HiFloat8::kLargest;
  const uint8_t* table = hifloat8_codes();

  void operator()(F32 value, std::byte* codes, auto at) const {
    uint32_t indices[kLanes];
    store_bits(as<U32>(value) >> kHiFloat8IndexShift, indices);
    for (int64_t lane = 0; lane < at.count; ++lane) codes[at.first + lane] = std::byte{table[indices[lane]]};
  }
};

struct Fp4Encoder {
  static constexpr float kLargest = formats::E2M1::kLargest;

  void operator()(F32 value, std::byte* codes, auto at) const {
    using Pairs [[gnu::vector_size(kLanes)]] = uint16_t;
    using Joined [[gnu::vector_size(kLanes / 2)]] = uint8_t;
    const auto pairs = as<Pairs>(narrow_to_bytes(codes_of<formats::E2M1>(value)));
    const Joined joined = __builtin_convertvector(pairs | pairs >> 4, Joined);
    std::memcpy(codes + at.first / 2, &joined, at.count / 2);
  }
};

[[gnu::flatten]] float largest_of(const float* values, int64_t count) {
  LargestMagnitude largest;
  for_each_vector(count, [&](auto at) { largest.include(load_bits<F32>(values, at)); });
  return largest.value();
}

template <typename Encoder>
[[gnu::flatten]] float encode(const float* values, int64_t count, float largest, std::byte* codes) {
  const Encoder encoder;
  const float scale = formats::scale_for(largest, Encoder::kLargest);
  if (scale > 0) {
    for_each_vector(count, [&](auto at) { encoder(load_bits<F32>(values, at) / scale, codes, at); });
  } else {
    for_each_vector(count, [&](auto at) { encoder(F32{}, codes, at); });
  }
  return scale;
}

template <typename Encoder, DataType kType>
[[gnu::flatten]] void encode_mx(const float* values, int64_t count, std::byte* codes, std::byte* scales) {
  using namespace formats;
  constexpr int kLargestExponent =
      static_cast<int>(bits_of_float(Encoder::kLargest) >> kFloat32MantissaBits) - kFloat32Bias;
  const auto encode_group = [&](int64_t first, int64_t size) {
    const int biased = as<int32_t>(largest_of(values + first, size)) >> kFloat32MantissaBits;
    const bool finite = biased != E8M0::kNaN;
    const int scale = !finite ? E8M0::kNaN : biased > kLargestExponent ? biased - kLargestExponent : 0;
    scales[first / kMxDepth] = static_cast<std::byte>(scale);
    const auto inverse = as<float>(static_cast<uint32_t>(2 * kFloat32Bias - scale) << kFloat32MantissaBits);
    for_each_vector(size, [&](auto at) {
      Encoder()(finite ? load_bits<F32>(values + first, at) * inverse : F32{}, codes + bytes_of(kType, first), at);
    });
  };
  int64_t first = 0;
  for (; first + kMxDepth <= count; first += kMxDepth) encode_group(first, kMxDepth);
  if (first < count) encode_group(first, count - first);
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
  using enum DataType;
  using E4M3Encoder = Float8Encoder<formats::E4M3>;
  using E5M2Encoder = Float8Encoder<formats::E5M2>;
  kernels.largest = largest_of;
  kernels.quantizers[int8] = {encode<Int8Encoder>, nullptr};
  kernels.quantizers[e4m3] = {encode<E4M3Encoder>, encode_mx<E4M3Encoder, e4m3>};
  kernels.quantizers[e5m2] = {encode<E5M2Encoder>, encode_mx<E5M2Encoder, e5m2>};
  kernels.quantizers[hifloat8] = {encode<HiFloat8Encoder>, nullptr};
  kernels.quantizers[e2m1] = {nullptr, encode_mx<Fp4Encoder, e2m1>};
  for_each_float_type([&]<DataType kType>() {
    kernels.to_floats[kType] = to_floats<kType>;
    kernels.from_floats[kType] = from_floats<kType>;
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
