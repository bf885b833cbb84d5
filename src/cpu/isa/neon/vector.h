// Vector operations with AArch64's NEON. portable/vector.h says what each one does.
#pragma once

#include <arm_neon.h>

#include "cpu/isa/vector_types.h"

namespace qfuse::cpu::QFUSE_TARGET {

constexpr int kRegisters = 32;
constexpr bool kFusedMultiplyAdd = true;

inline F32 multiply_add(F32 a, F32 b, F32 c) {
  return as<F32>(vfmaq_f32(as<float32x4_t>(c), as<float32x4_t>(a), as<float32x4_t>(b)));
}
inline U32 repeat_128(const void* bytes) { return as<U32>(vld1q_u8(static_cast<const uint8_t*>(bytes))); }
inline U32 shuffle_bytes(U32 table, U32 indices) {
  return as<U32>(vqtbl1q_u8(as<uint8x16_t>(table), as<uint8x16_t>(indices)));
}

inline U32 widen(Halves value) { return as<U32>(vmovl_u16(as<uint16x4_t>(value))); }
inline U32 widen(Bytes value) { return widen(as<Halves>(vget_low_u16(vmovl_u8(vcreate_u8(as<uint32_t>(value)))))); }
inline Halves narrow_to_halves(U32 value) { return as<Halves>(vmovn_u32(as<uint32x4_t>(value))); }
inline Bytes narrow_to_bytes(U32 value) { return as<Bytes>(shuffle_bytes(value, splat(0x0C080400U))[0]); }

inline F32 from_bfloat16(Halves codes) { return as<F32>(widen(codes) << 16); }
inline F32 from_float16(Halves codes) { return as<F32>(vcvt_f32_f16(as<float16x4_t>(codes))); }
inline Halves to_float16(F32 value) { return as<Halves>(vcvt_f16_f32(as<float32x4_t>(value))); }

inline U32 high_halves(U32 first, U32 second) {
  return as<U32>(vuzp2q_u16(as<uint16x8_t>(first), as<uint16x8_t>(second)));
}

// The conversion itself saturates, and gives 0 for NaN.
inline U32 round_to_int8(const F32 (&values)[4]) {
  const auto halves = [&](int part) { return vqmovn_s32(vcvtnq_s32_f32(as<float32x4_t>(values[part]))); };
  const auto bytes = [&](int part) { return vqmovn_s16(vcombine_s16(halves(part), halves(part + 1))); };
  return as<U32>(vcombine_s8(bytes(0), bytes(2)));
}

inline Bytes round_to_int8(F32 value) { return as<Bytes>(round_to_int8({value, value, value, value})[0]); }

// Arm cores find streams of whole-line stores by themselves.
inline I32 multiply_pairs(I16 a, I16 b) {
  const auto left = as<int16x8_t>(a);
  const auto right = as<int16x8_t>(b);
  return as<I32>(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right)));
}
inline I16 pack(I32 a, I32 b) { return as<I16>(vqmovn_high_s32(vqmovn_s32(as<int32x4_t>(a)), as<int32x4_t>(b))); }
inline Octets pack(I16 a, I16 b) { return as<Octets>(vqmovn_high_s16(vqmovn_s16(as<int16x8_t>(a)), as<int16x8_t>(b))); }

inline void store_past_caches(U32 value, void* place) { *static_cast<U32*>(place) = value; }
inline void finish_stores_past_caches() {}

template <typename Element>
Zipped zip(U32 a, U32 b) {
  const auto both = [](auto low, auto high) { return Zipped{as<U32>(low), as<U32>(high)}; };
  if (sizeof(Element) == 1)
    return both(vzip1q_u8(as<uint8x16_t>(a), as<uint8x16_t>(b)), vzip2q_u8(as<uint8x16_t>(a), as<uint8x16_t>(b)));
  if (sizeof(Element) == 2)
    return both(vzip1q_u16(as<uint16x8_t>(a), as<uint16x8_t>(b)), vzip2q_u16(as<uint16x8_t>(a), as<uint16x8_t>(b)));
  if (sizeof(Element) == 4)
    return both(vzip1q_u32(as<uint32x4_t>(a), as<uint32x4_t>(b)), vzip2q_u32(as<uint32x4_t>(a), as<uint32x4_t>(b)));
  return both(vzip1q_u64(as<uint64x2_t>(a), as<uint64x2_t>(b)), vzip2q_u64(as<uint64x2_t>(a), as<uint64x2_t>(b)));
}

inline void transpose_128(U32 (&/*rows*/)[1]) {}

}  // namespace qfuse::cpu::QFUSE_TARGET
