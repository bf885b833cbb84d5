// Vector operations in plain C++, for any CPU. The other folders give the same names to their own instructions.
#pragma once

#include <utility>

#include "cpu/isa/vector_types.h"
#include "formats/float16.h"

namespace qfuse::cpu::QFUSE_TARGET {

constexpr int kRegisters = 16;
constexpr bool kFusedMultiplyAdd = false;

inline F32 multiply_add(F32 a, F32 b, F32 c) { return a * b + c; }

// 16 bytes, in each 128-bit lane.
inline U32 repeat_128(const void* bytes) {
  U32 value;
  __builtin_memcpy(&value, bytes, sizeof value);
  return value;
}

// For each index from 0 to 15, that byte of its 128-bit lane of the table.
inline U32 shuffle_bytes(U32 table, U32 indices) {
  Octets result{};
  for (int byte = 0; byte < kVectorBytes; ++byte) result[byte] = as<Octets>(table)[as<Octets>(indices)[byte] & 15];
  return as<U32>(result);
}

inline U32 widen(Halves value) { return __builtin_convertvector(value, U32); }
inline U32 widen(Bytes value) { return __builtin_convertvector(value, U32); }
// The values must fit.
inline Halves narrow_to_halves(U32 value) { return __builtin_convertvector(value, Halves); }
inline Bytes narrow_to_bytes(U32 value) { return __builtin_convertvector(value, Bytes); }

inline F32 from_bfloat16(Halves codes) { return as<F32>(widen(codes) << 16); }
inline F32 from_float16(Halves codes) {
  F32 result{};
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = formats::Float16::decode(codes[lane]);
  return result;
}

inline Halves to_float16(F32 value) {
  Halves result{};
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = formats::Float16::encode(value[lane]);
  return result;
}

// Ties to even, clamped, and 0 for NaN.
inline Bytes round_to_int8(F32 value) {
  // At this size a float's last bit is worth 1, so adding it rounds to an integer and leaves that in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const F32 clamped =
      value >= -128.0F ? (value <= 127.0F ? value : splat(127.0F)) : (value < 0.0F ? splat(-128.0F) : F32{});
  return narrow_to_bytes(as<U32>(clamped + kRounder) & 0xFF);
}

// The same for as many values as fill a vector.
inline U32 round_to_int8(const F32 (&values)[4]) {
  const auto word = [&](int part) { return as<uint32_t>(round_to_int8(values[part])); };
  return U32{word(0), word(1), word(2), word(3)};
}

// The top 16 bits of each lane, in order.
inline U32 high_halves(U32 first, U32 second) {
  return as<U32>(__builtin_shufflevector(as<U16>(first), as<U16>(second), 1, 3, 5, 7, 9, 11, 13, 15));
}

// Each lane is the sum of its two products.
inline I32 multiply_pairs(I16 a, I16 b) {
  I32 sums{};
  for (int lane = 0; lane < kLanes; ++lane) sums[lane] = a[2 * lane] * b[2 * lane] + a[2 * lane + 1] * b[2 * lane + 1];
  return sums;
}

// Narrows signed elements, which saturate. Each 128 bits of the result hold those of `a`, and then those of `b`.
template <typename Wide>
auto pack(Wide a, Wide b) {
  constexpr bool kWords = sizeof(a[0]) == 4;
  constexpr int kCount = kWords ? 4 : 8;
  constexpr int kMost = kWords ? INT16_MAX : INT8_MAX;
  std::conditional_t<kWords, I16, Octets> result{};
  for (int i = 0; i < 2 * kCount; ++i) {
    const int value = i < kCount ? a[i] : b[i - kCount];
    result[i] = value > kMost ? kMost : value < -kMost - 1 ? -kMost - 1 : value;
  }
  return result;
}

// For aligned places that will not be read soon. Other threads may see such stores only once they are finished.
inline void store_past_caches(U32 value, void* place) { *static_cast<U32*>(place) = value; }
inline void finish_stores_past_caches() {}

template <typename Element>
Zipped zip(U32 a, U32 b) {
  typedef Element Vector [[gnu::vector_size(kVectorBytes)]];  // NOLINT(modernize-use-using): GCC drops it on an alias.
  constexpr size_t kCount = kVectorBytes / sizeof(Element);
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>)->Zipped {
    return {as<U32>(__builtin_shufflevector(as<Vector>(a), as<Vector>(b), (kIndex / 2 + kIndex % 2 * kCount)...)),
            as<U32>(__builtin_shufflevector(as<Vector>(a), as<Vector>(b),
                                            ((kCount + kIndex) / 2 + kIndex % 2 * kCount)...))};
  }
  (std::make_index_sequence<kCount>());
}

// Transposes the square whose rows are these vectors and whose elements are their 128-bit lanes.
inline void transpose_128(U32 (&/*rows*/)[1]) {}

}  // namespace qfuse::cpu::QFUSE_TARGET
