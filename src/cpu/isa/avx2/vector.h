// Vector operations with AVX2, FMA and F16C. portable/vector.h says what each one does.
#pragma once

#include <immintrin.h>

#include "cpu/isa/vector_types.h"

namespace qfuse::cpu::QFUSE_TARGET {

constexpr int kRegisters = 16;
constexpr bool kFusedMultiplyAdd = true;

template <typename Vector>
[[gnu::always_inline]] inline __m256i raw(Vector value) {
  return as<__m256i>(value);
}
inline __m128i lower(__m256i value) { return _mm256_castsi256_si128(value); }
inline __m128i upper(__m256i value) { return _mm256_extracti128_si256(value, 1); }

inline F32 multiply_add(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
inline U32 repeat_128(const void* bytes) {
  return as<U32>(_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(bytes))));
}
inline U32 shuffle_bytes(U32 table, U32 indices) { return as<U32>(_mm256_shuffle_epi8(raw(table), raw(indices))); }

inline U32 widen(Halves value) { return as<U32>(_mm256_cvtepu16_epi32(as<__m128i>(value))); }
inline U32 widen(Bytes value) { return as<U32>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(as<int64_t>(value)))); }
inline Halves narrow_to_halves(U32 value) { return as<Halves>(_mm_packus_epi32(lower(raw(value)), upper(raw(value)))); }

inline Bytes narrow_to_bytes(U32 value) {
  const auto halves = as<__m128i>(narrow_to_halves(value));
  return as<Bytes>(_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
}

inline F32 from_bfloat16(Halves codes) { return as<F32>(widen(codes) << 16); }
inline F32 from_float16(Halves codes) { return _mm256_cvtph_ps(as<__m128i>(codes)); }
inline Halves to_float16(F32 value) { return as<Halves>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)); }

inline U32 high_halves(U32 first, U32 second) {
  return as<U32>(
      _mm256_permute4x64_epi64(_mm256_packus_epi32(raw(first >> 16), raw(second >> 16)), _MM_SHUFFLE(3, 1, 2, 0)));
}

inline I32 multiply_pairs(I16 a, I16 b) { return as<I32>(_mm256_madd_epi16(raw(a), raw(b))); }
inline I16 pack(I32 a, I32 b) { return as<I16>(_mm256_packs_epi32(raw(a), raw(b))); }
inline Octets pack(I16 a, I16 b) { return as<Octets>(_mm256_packs_epi16(raw(a), raw(b))); }

// Only the top needs a clamp: whatever is too low converts to the least int32, which packing saturates.
inline __m256i round_below_128(F32 value) {
  return _mm256_cvtps_epi32(
      _mm256_and_ps(_mm256_min_ps(value, splat(127.0F)), _mm256_cmp_ps(value, value, _CMP_ORD_Q)));
}

inline Bytes round_to_int8(F32 value) {
  const __m256i whole = round_below_128(value);
  const __m128i halves = _mm_packs_epi32(lower(whole), upper(whole));
  return as<Bytes>(_mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)));
}

inline U32 round_to_int8(const F32 (&values)[4]) {
  const __m256i low = _mm256_packs_epi32(round_below_128(values[0]), round_below_128(values[1]));
  const __m256i high = _mm256_packs_epi32(round_below_128(values[2]), round_below_128(values[3]));
  return as<U32>(_mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), raw(U32{0, 4, 1, 5, 2, 6, 3, 7})));
}

inline void store_past_caches(U32 value, void* place) { _mm256_stream_si256(static_cast<__m256i*>(place), raw(value)); }
inline void finish_stores_past_caches() { _mm_sfence(); }

template <typename Element>
Zipped zip(U32 a, U32 b) {
  const auto both = [](__m256i low, __m256i high) { return Zipped{as<U32>(low), as<U32>(high)}; };
  if (sizeof(Element) == 1) return both(_mm256_unpacklo_epi8(raw(a), raw(b)), _mm256_unpackhi_epi8(raw(a), raw(b)));
  if (sizeof(Element) == 2) return both(_mm256_unpacklo_epi16(raw(a), raw(b)), _mm256_unpackhi_epi16(raw(a), raw(b)));
  if (sizeof(Element) == 4) return both(_mm256_unpacklo_epi32(raw(a), raw(b)), _mm256_unpackhi_epi32(raw(a), raw(b)));
  return both(_mm256_unpacklo_epi64(raw(a), raw(b)), _mm256_unpackhi_epi64(raw(a), raw(b)));
}

inline void transpose_128(U32 (&rows)[2]) {
  const __m256i first = raw(rows[0]);
  const __m256i second = raw(rows[1]);
  rows[0] = as<U32>(_mm256_permute2x128_si256(first, second, 0x20));
  rows[1] = as<U32>(_mm256_permute2x128_si256(first, second, 0x31));
}

}  // namespace qfuse::cpu::QFUSE_TARGET
