// Loops, loads and stores over runs of any length. A run's last vector may be partial; nothing past it is touched.
#pragma once

#include <cstddef>
#include <cstring>
#include <utility>

#include "core/data_type.h"
#include "formats/float32.h"
#include "vector.h"

namespace qfuse::cpu::QFUSE_TARGET {

// How far ahead in a stream a kernel fetches into the first-level cache.
constexpr int64_t kNearBytes = 512;

// Which elements of a run a vector holds.
struct WholeVector {
  int64_t first;
  static constexpr int64_t count = kLanes;
};
struct PartialVector {
  int64_t first;
  int64_t count;
};

template <typename Body>
void for_each_vector(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(WholeVector{first});
  if (first < count) body(PartialVector{first, count - first});
}

// Calls `body(i)` for each i below kCount, i being a constant, so that arrays indexed by it stay in registers.
template <int kCount, typename Body>
void unrolled(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) { (body(std::integral_constant<int, kIndex>()), ...); }
  (std::make_integer_sequence<int, kCount>());
}

// Missing lanes are zero.
template <typename Vector, typename Lanes = WholeVector>
[[gnu::always_inline]] inline Vector load_bits(const void* run, Lanes at = {}) {
  constexpr int64_t kSize = sizeof(Vector) / kLanes;
  Vector value{};
  std::memcpy(&value, static_cast<const std::byte*>(run) + at.first * kSize, at.count * kSize);
  return value;
}

template <typename Vector, typename Lanes = WholeVector>
[[gnu::always_inline]] inline void store_bits(Vector value, void* run, Lanes at = {}) {
  constexpr int64_t kSize = sizeof(Vector) / kLanes;
  std::memcpy(static_cast<std::byte*>(run) + at.first * kSize, &value, at.count * kSize);
}

// Zeroes the lanes that are not part of the run.
inline F32 within(WholeVector /*at*/, F32 value) { return value; }
inline F32 within(PartialVector at, F32 value) {
  I32 lane{};
  unrolled<kLanes>([&](int index) { lane[index] = index; });
  return lane < static_cast<int32_t>(at.count) ? value : F32{};
}

inline uint32_t sum_of_lanes(U32 value) {
  uint32_t lanes[kLanes];
  store_bits(value, lanes);
  uint32_t sum = 0;
  for (const uint32_t lane : lanes) sum += lane;
  return sum;
}

// The bits of |value|. As integers these order as the values do, with NaN above infinity.
inline I32 magnitudes(F32 value) { return as<I32>(as<U32>(value) & ~formats::kFloat32Sign); }
inline I32 nan_lanes(F32 value) { return magnitudes(value) > static_cast<int32_t>(formats::kFloat32Infinity); }

// max|value| over all that it is shown. Unlike a float maximum, it keeps a NaN.
class LargestMagnitude {
 public:
  void include(F32 value) {
    // In this form GCC sees a maximum, and not a chain of comparisons and blends.
    const I32 before = bits_;
    const I32 size = magnitudes(value);
    bits_ = size > before ? size : before;
  }

  [[nodiscard]] float value() const {
    int32_t lanes[kLanes];
    store_bits(bits_, lanes);
    int32_t largest = 0;
    for (const int32_t lane : lanes) largest = lane > largest ? lane : largest;
    return as<float>(largest);
  }

 private:
  I32 bits_{};
};

// For sizes below 2^22. Ties go to even.
inline F32 nearest_integers(F32 value) { return value + 0x1.8p23F - 0x1.8p23F; }

// Drops the low kCount bits, rounding to nearest with ties to even.
template <int kCount>
U32 shift_right_rounded(U32 bits) {
  return (bits + ((1U << (kCount - 1)) - 1) + ((bits >> kCount) & 1)) >> kCount;
}

inline U32 to_bfloat16(F32 value) {
  // NOLINTNEXTLINE(misc-redundant-expression): false only for NaN.
  return value == value ? shift_right_rounded<16>(as<U32>(value)) : splat(formats::kFloat32NaN >> 16);
}

inline F32 from_int8(Bytes codes) { return to_float(as<I32>(widen(codes) << 24) >> 24); }

template <DataType kType, typename Lanes>
[[gnu::always_inline]] inline F32 load(const void* run, Lanes at) {
  if constexpr (kType == DataType::float16) return from_float16(load_bits<Halves>(run, at));
  if constexpr (kType == DataType::bfloat16) return from_bfloat16(load_bits<Halves>(run, at));
  if constexpr (kType == DataType::float32) return load_bits<F32>(run, at);
}

template <DataType kType, typename Lanes>
[[gnu::always_inline]] inline void store(F32 value, void* run, Lanes at) {
  if constexpr (kType == DataType::float16) store_bits(to_float16(value), run, at);
  if constexpr (kType == DataType::bfloat16) store_bits(narrow_to_halves(to_bfloat16(value)), run, at);
  if constexpr (kType == DataType::float32) store_bits(value, run, at);
}

// The value after a store and a load.
template <DataType kType>
F32 rounded_to(F32 value) {
  if constexpr (kType == DataType::float16) return from_float16(to_float16(value));
  if constexpr (kType == DataType::bfloat16) return as<F32>(to_bfloat16(value) << 16);
  if constexpr (kType == DataType::float32) return value;
}

// Calls `body.operator()<type>()` for fp32, fp16 and bf16.
template <typename Body>
void for_each_float_type(const Body& body) {
  body.template operator()<DataType::float32>();
  body.template operator()<DataType::float16>();
  body.template operator()<DataType::bfloat16>();
}

}  // namespace qfuse::cpu::QFUSE_TARGET
