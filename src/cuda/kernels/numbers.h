// Vectors of fp32 values, to and from the number formats that a type names at run time.
#pragma once

#include "cuda/kernels/memory.h"
#include "formats/bfloat16.h"
#include "formats/e8m0.h"
#include "formats/packed_scale.h"
#include "problem/quantized.h"

namespace qfuse::cuda {

using Floats = Vector<float>;

// The layer floats.
struct Single {
  static constexpr int kBits = 32;
  static constexpr float decode(uint32_t code) { return formats::float_of_bits(code); }
  static constexpr uint32_t encode(float value) { return formats::bits_of_float(value); }
};

struct Half {
  static constexpr int kBits = 16;
  static QFUSE_DEVICE float decode(uint16_t code) { return float_of_half(code); }
  static QFUSE_DEVICE uint32_t encode_two(float low, float high) { return two_halves(low, high); }
  static QFUSE_DEVICE uint16_t encode(float value) { return two_halves(value, 0); }
};

struct Brain {
  static constexpr int kBits = 16;
  static constexpr float decode(uint32_t code) { return formats::float_of_bits(code << 16); }
  static QFUSE_DEVICE uint32_t encode_two(float low, float high) { return two_bfloats(low, high); }
};

// Returns `body(Format())`.
template <typename Body>
QFUSE_DEVICE auto with_layer_float(DataType type, const Body& body) {
  if (type == DataType::bfloat16) return body(Brain());
  if (type == DataType::float16) return body(Half());
  return body(Single());
}

template <typename Format>
constexpr int kStoredBits = formats::kBitsOf<Format>;
template <typename Format>
requires requires { Format::kBits; }
inline constexpr int kStoredBits<Format> = Format::kBits;

template <typename Format>
QFUSE_DEVICE Floats decoded(const Bits& codes) {
  if constexpr (std::is_same_v<Format, formats::E4M3> && kHasFloat8) {
    const auto pairs =
        array_of<kLanes / 2>([&](int i) { return floats_of_e4m3(codes[2 * i] | codes[2 * i + 1] << 8); });
    return vector_of([&](int i) { return pairs[i / 2][i % 2]; });
  } else if constexpr (std::is_same_v<Format, formats::E5M2>) {
    return vector_of([&](int i) { return float_of_half(codes[i] << 8); });
  } else {
    return vector_of([&](int i) { return Format::decode(codes[i]); });
  }
}

template <typename Format>
QFUSE_DEVICE Floats values_in(Stored<kStoredBits<Format>> stored) {
  if constexpr (std::is_same_v<Format, Brain>) {
    const auto pairs = array_of<kLanes / 2>([&](int i) { return floats_of_bfloats(stored.words[i]); });
    return vector_of([&](int i) { return pairs[i / 2][i % 2]; });
  } else {
    return decoded<Format>(unpacked(stored));
  }
}

// With the hardware's conversion where there is one. That for E5M2 saturates an infinity, but no kernel has one to
// encode: it makes its scale NaN.
template <typename Format>
QFUSE_DEVICE Stored<kStoredBits<Format>> stored_as(const Floats& v) {
  constexpr bool kE4m3 = std::is_same_v<Format, formats::E4M3>;
  if constexpr (kStoredBits<Format> == 16) {
    return {array_of<4>([&](int i) { return Format::encode_two(v[2 * i], v[2 * i + 1]); })};
  } else if constexpr (std::is_same_v<Format, formats::Int8>) {
    return {four_int8(v[0], v[1], v[2], v[3]), four_int8(v[4], v[5], v[6], v[7])};
  } else if constexpr (kHasFloat8 && (kE4m3 || std::is_same_v<Format, formats::E5M2>)) {
    const auto two = [&](int i) -> uint32_t { return kE4m3 ? two_e4m3(v[i], v[i + 1]) : two_e5m2(v[i], v[i + 1]); };
    return {two(0) | two(2) << 16, two(4) | two(6) << 16};
  } else {
    return packed<kStoredBits<Format>>(vector_of([&](int i) -> uint32_t { return Format::encode(v[i]); }));
  }
}

template <typename Format>
QFUSE_DEVICE Bits encoded(const Floats& values) {
  return unpacked(stored_as<Format>(values));
}

// These two are for fp16 and bf16.
QFUSE_DEVICE Floats decode_halves(DataType type, const Bits& codes) {
  return type == DataType::float16 ? decoded<Half>(codes) : decoded<Brain>(codes);
}

QFUSE_DEVICE Bits encode_halves(DataType type, const Floats& values) {
  return type == DataType::float16 ? encoded<Half>(values) : encoded<Brain>(values);
}

// These are for the layer floats.
QFUSE_DEVICE Floats rounded_to(DataType type, const Floats& values) {
  return type == DataType::float32 ? values : decode_halves(type, encode_halves(type, values));
}

template <typename At>
QFUSE_DEVICE Floats load(const Matrix& matrix, At at) {
  if (matrix.type() == DataType::float32) return decoded<Single>(load_bits<32>(matrix, at));
  return decode_halves(matrix.type(), load_bits<16>(matrix, at));
}

// For two matrices of one type. No branch lies between the loads, so their waits overlap.
QFUSE_DEVICE std::array<Floats, 2> load_both(const Matrix& a, const Matrix& b, Place at) {
  if (a.type() == DataType::float32)
    return {decoded<Single>(load_bits<32>(a, at)), decoded<Single>(load_bits<32>(b, at))};
  const std::array<Bits, 2> codes{load_bits<16>(a, at), load_bits<16>(b, at)};
  return {decode_halves(a.type(), codes[0]), decode_halves(a.type(), codes[1])};
}

QFUSE_DEVICE void store(const Matrix& matrix, AlignedPlace at, const Floats& values) {
  with_layer_float(matrix.type(), [&]<typename Format>(Format) {
    *reinterpret_cast<Stored<Format::kBits>*>(pitched_address<Format::kBits>(matrix, at)) = stored_as<Format>(values);
  });
}

QFUSE_DEVICE void store(const Matrix& matrix, Place at, const Floats& values) {
  if (matrix.type() == DataType::float32) return store_bits<32>(matrix, at, encoded<Single>(values));
  store_bits<16>(matrix, at, encode_halves(matrix.type(), values));
}

// For a matrix of one row.
template <typename At>
QFUSE_DEVICE Floats load_columns(const Matrix& matrix, At at) {
  at.row = 0;
  return load(matrix, at);
}

QFUSE_DEVICE Bits load_codes(const Matrix& codes, Place at) {
  return bits_of(codes.type()) == 4 ? load_bits<4>(codes, at) : load_bits<8>(codes, at);
}

QFUSE_DEVICE void store_codes(const Matrix& codes, Place at, const Bits& bits) {
  bits_of(codes.type()) == 4 ? store_bits<4>(codes, at, bits) : store_bits<8>(codes, at, bits);
}

QFUSE_DEVICE Floats decode_codes(DataType type, const Bits& codes) {
  return with_format(formats::CodeFormats(), type, [&](auto format) { return decoded<decltype(format)>(codes); });
}

QFUSE_DEVICE Bits encode_codes(DataType type, const Floats& values) {
  return with_format(formats::CodeFormats(), type, [&](auto format) { return encoded<decltype(format)>(values); });
}

// One scale, of any type that scales have.
QFUSE_DEVICE float read_scale(const Matrix& scales, int64_t row, int64_t column) {
  const uint32_t bits = read_element(scales, row, column);
  switch (scales.type()) {
    case DataType::float32: return Single::decode(bits);
    case DataType::float16: return Half::decode(bits);
    case DataType::bfloat16: return formats::BFloat16::decode(bits);
    case DataType::e8m0: return formats::E8M0::decode(bits);
    case DataType::int64:
    case DataType::uint64: return formats::PackedScale::decode(bits);
    default: QFUSE_TRAP(); return 0;
  }
}

// The scale that covers an element, or 1 where there are none.
QFUSE_DEVICE float scale_of(const GroupScales& scales, int64_t row, int64_t column) {
  return scales ? read_scale(scales.values, scales.block_of(row), scales.groups_of({column, column + 1}).begin) : 1;
}

// Lane by lane. Each is one correctly rounded operation: the build never contracts two of them.
QFUSE_DEVICE Floats operator+(const Floats& a, const Floats& b) {
  return vector_of([&](int i) { return a[i] + b[i]; });
}

QFUSE_DEVICE Floats operator*(const Floats& a, const Floats& b) {
  return vector_of([&](int i) { return a[i] * b[i]; });
}

QFUSE_DEVICE Floats operator/(const Floats& a, const Floats& b) {
  return vector_of([&](int i) { return a[i] / b[i]; });
}

QFUSE_DEVICE Floats splat(float value) {
  return vector_of([&](int /*i*/) { return value; });
}

QFUSE_DEVICE float total_of(const Floats& v) {
  return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
}

// With 0 in the lanes past the end.
QFUSE_DEVICE Floats within(Place at, const Floats& values) {
  return vector_of([&](int i) { return i < at.count ? values[i] : 0; });
}

// As bits, whose order is that of the sizes, with infinity and then NaN on top.
QFUSE_DEVICE uint32_t largest_size(Place at, const Floats& values) {
  uint32_t largest = 0;
  each_lane([&](int i) {
    const uint32_t size = formats::magnitude_bits(values[i]);
    if (i < at.count && size > largest) largest = size;
  });
  return largest;
}

}  // namespace qfuse::cuda
