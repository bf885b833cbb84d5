// From runs of fp32 values to codes and scales, and between fp32 and the other float types.
#include "cpu/codes.h"
#include "cpu/isa/small_floats.h"
#include "cpu/kernels.h"
#include "formats/e8m0.h"
#include "problem/quantized.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Stores a vector of finite values as codes.
template <typename Format>
class Encoder {
 public:
  void operator()(F32 value, std::byte* codes, auto at) const {
    if constexpr (formats::kBitsOf<Format> == 8) {
      store_bits(bytes_for(value), codes, at);
    } else {
      using Pairs [[gnu::vector_size(kLanes)]] = uint16_t;
      using Joined [[gnu::vector_size(kLanes / 2)]] = uint8_t;
      const auto pairs = as<Pairs>(bytes_for(value));
      const Joined joined = __builtin_convertvector(pairs | pairs >> 4, Joined);
      std::memcpy(codes + at.first / 2, &joined, at.count / 2);
    }
  }

 private:
  [[nodiscard]] Bytes bytes_for(F32 value) const {
    if constexpr (formats::kTypeOf<Format> == DataType::int8) {
      return round_to_int8(value);
    } else if constexpr (HasEncodingTable<Format>) {
      uint32_t indices[kLanes];
      store_bits(as<U32>(value) >> (32 - Format::kDecidingBits), indices);
      uint8_t codes[kLanes];
      unrolled<kLanes>([&](int lane) { codes[lane] = table_[indices[lane]]; });
      return load_bits<Bytes>(codes);
    } else {
      return narrow_to_bytes(codes_of<Format>(value));
    }
  }

  const uint8_t* table_ = HasEncodingTable<Format> ? encoding_table(formats::kTypeOf<Format>) : nullptr;
};

[[gnu::flatten]] float largest_of(const float* values, int64_t count) {
  LargestMagnitude largest;
  for_each_vector(count, [&](auto at) { largest.include(load_bits<F32>(values, at)); });
  return largest.value();
}

template <typename Format>
[[gnu::flatten]] float encode(const float* values, int64_t count, float largest, std::byte* codes) {
  const Encoder<Format> encoder;
  const float scale = formats::scale_for(largest, Format::kLargest);
  if (scale > 0) {
    for_each_vector(count, [&](auto at) { encoder(load_bits<F32>(values, at) / scale, codes, at); });
  } else {
    for_each_vector(count, [&](auto at) { encoder(F32{}, codes, at); });
  }
  return scale;
}

template <typename Format>
[[gnu::flatten]] void encode_mx(const float* values, int64_t count, std::byte* codes, std::byte* scales) {
  using namespace formats;
  constexpr int kLargestExponent =
      static_cast<int>(bits_of_float(Format::kLargest) >> kFloat32MantissaBits) - kFloat32Bias;
  const Encoder<Format> encoder;
  const auto encode_group = [&](int64_t first, int64_t size) {
    const int biased = as<int32_t>(largest_of(values + first, size)) >> kFloat32MantissaBits;
    const bool finite = biased != E8M0::kNaN;
    const int scale = !finite ? E8M0::kNaN : biased > kLargestExponent ? biased - kLargestExponent : 0;
    scales[first / kMxDepth] = static_cast<std::byte>(scale);
    const auto inverse = as<float>(static_cast<uint32_t>(2 * kFloat32Bias - scale) << kFloat32MantissaBits);
    for_each_vector(size, [&](auto at) {
      encoder(finite ? load_bits<F32>(values + first, at) * inverse : F32{}, codes + bytes_of(kTypeOf<Format>, first),
              at);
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
  kernels.largest = largest_of;
  for_each(formats::CodeFormats(), [&]<typename Format>(Format) {
    Quantizer& quantizer = kernels.quantizers[formats::kTypeOf<Format>];
    if constexpr (Format::kFacts.float_scales) quantizer.encode = encode<Format>;
    if constexpr (Format::kFacts.mx_scales) quantizer.encode_mx = encode_mx<Format>;
  });
  for_each_float_type([&]<DataType kType>() {
    kernels.to_floats[kType] = to_floats<kType>;
    kernels.from_floats[kType] = from_floats<kType>;
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
