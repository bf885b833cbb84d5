// Vector operations with AVX-512 F, BW, DQ and VL. portable/vector.h says what each one does.
#pragma once

#include <immintrin.h>

#include "cpu/isa/vector_types.h"

namespace qfuse::cpu::QFUSE_TARGET {

constexpr int kRegisters = 32;
constexpr bool kFusedMultiplyAdd = true;

template <typename Vector>
[[gnu::always_inline]] inline __m512i raw(Vector value) {
  return as<__m512i>(value);
}

inline F32 multiply_add(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
inline U32 repeat_128(const void* bytes) {
  return as<U32>(_mm512_broadcast_i32x4(_mm_loadu_si128(static_cast<const __m128i*>(bytes))));
}
inline U32 shuffle_bytes(U32 table, U32 indices) { return as<U32>(_mm512_shuffle_epi8(raw(table), raw(indices))); }

inline U32 widen(Halves value) { return as<U32>(_mm512_cvtepu16_epi32(as<__m256i>(value))); }
inline U32 widen(Bytes value) { return as<U32>(_mm512_cvtepu8_epi32(as<__m128i>(value))); }
inline Halves narrow_to_halves(U32 value) { return as<Halves>(_mm512_cvtepi32_epi16(raw(value))); }
inline Bytes narrow_to_bytes(U32 value) { return as<Bytes>(_mm512_cvtepi32_epi8(raw(value))); }

// One shuffle takes the place of widening and shifting.
inline F32 from_bfloat16(Halves codes) {
  constexpr U32 kLane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return as<F32>(
      _mm512_maskz_permutexvar_epi16(0xAAAAAAAA, raw(kLane << 16), _mm512_castsi256_si512(as<__m256i>(codes))));
}
inline F32 from_float16(Halves codes) { return _mm512_cvtph_ps(as<__m256i>(codes)); }
inline Halves to_float16(F32 value) { return as<Halves>(_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)); }

inline U32 high_halves(U32 first, U32 second) {
  constexpr U16 kOdd{1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                     33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
  return as<U32>(_mm512_permutex2var_epi16(raw(first), raw(kOdd), raw(second)));
}

inline I32 multiply_pairs(I16 a, I16 b) { return as<I32>(_mm512_madd_epi16(raw(a), raw(b))); }
inline I16 pack(I32 a, I32 b) { return as<I16>(_mm512_packs_epi32(raw(a), raw(b))); }
inline Octets pack(I16 a, I16 b) { return as<Octets>(_mm512_packs_epi16(raw(a), raw(b))); }

// Only the top needs a clamp: whatever is too low converts to the least int32, which narrowing saturates.
inline __m512i round_below_128(F32 value) {
  return _mm512_cvtps_epi32(_mm512_maskz_min_ps(_mm512_cmp_ps_mask(value, value, _CMP_ORD_Q), value, splat(127.0F)));
}

inline Bytes round_to_int8(F32 value) { return as<Bytes>(_mm512_cvtsepi32_epi8(round_below_128(value))); }

inline U32 round_to_int8(const F32 (&values)[4]) {
  constexpr U32 kOrder{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const __m512i low = _mm512_packs_epi32(round_below_128(values[0]), round_below_128(values[1]));
  const __m512i high = _mm512_packs_epi32(round_below_128(values[2]), round_below_128(values[3]));
  return as<U32>(_mm512_permutexvar_epi32(raw(kOrder), _mm512_packs_epi16(low, high)));
}

inline void store_past_caches(U32 value, void* place) { _mm512_stream_si512(static_cast<__m512i*>(place), raw(value)); }
inline void finish_stores_past_caches() { _mm_sfence(); }

template <typename Element>
Zipped zip(U32 a, U32 b) {
  const auto both = [](__m512i low, __m512i high) { return Zipped{as<U32>(low), as<U32>(high)}; };
  if (sizeof(Element) == 1) return both(_mm512_unpacklo_epi8(raw(a), raw(b)), _mm512_unpackhi_epi8(raw(a), raw(b)));
  if (sizeof(Element) == 2) return both(_mm512_unpacklo_epi16(raw(a), raw(b)), _mm512_unpackhi_epi16(raw(a), raw(b)));
  if (sizeof(Element) == 4) return both(_mm512_unpacklo_epi32(raw(a), raw(b)), _mm512_unpackhi_epi32(raw(a), raw(b)));
  return both(_mm512_unpacklo_epi64(raw(a), raw(b)), _mm512_unpackhi_epi64(raw(a), raw(b)));
}

inline void transpose_128(U32 (&rows)[4]) {
  const __m512i top_left = _mm512_shuffle_i32x4(raw(rows[0]), raw(rows[1]), _MM_SHUFFLE(1, 0, 1, 0));
  const __m512i top_right = _mm512_shuffle_i32x4(raw(rows[0]), raw(rows[1]), _MM_SHUFFLE(3, 2, 3, 2));
  const __m512i bottom_left = _mm512_shuffle_i32x4(raw(rows[2]), raw(rows[3]), _MM_SHUFFLE(1, 0, 1, 0));
  const __m512i bottom_right = _mm512_shuffle_i32x4(raw(rows[2]), raw(rows[3]), _MM_SHUFFLE(3, 2, 3, 2));
  rows[0] = as<U32>(_mm512_shuffle_i32x4(top_left, bottom_left, _MM_SHUFFLE(2, 0, 2, 0)));
  rows[1] = as<U32>(_mm512_shuffle_i32x4(top_left, bottom_left, _MM_SHUFFLE(3, 1, 3, 1)));
  rows[2] = as<U32>(_mm512_shuffle_i32x4(top_right, bottom_right, _MM_SHUFFLE(2, 0, 2, 0)));
  rows[3] = as<U32>(_mm512_shuffle_i32x4(top_right, bottom_right, _MM_SHUFFLE(3, 1, 3, 1)));
}

}  // namespace qfuse::cpu::QFUSE_TARGET
