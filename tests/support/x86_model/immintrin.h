// A plain model of the x86 instructions that the kernels use, after Intel's descriptions of them. With this folder
// first on the include path, a set of kernels builds without its compiler flags, and runs on a CPU that lacks them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "formats/float16.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): these are Intel's names.
using __m128i [[gnu::vector_size(16)]] = long long;
using __m256i [[gnu::vector_size(32)]] = long long;
using __m512i [[gnu::vector_size(64)]] = long long;
using __m256 [[gnu::vector_size(32)]] = float;
using __m512 [[gnu::vector_size(64)]] = float;
using __mmask64 = uint64_t;

// Each instruction is a call, or the unrolled kernels would take minutes to compile.
namespace x86_model {

template <typename Lane, typename Vector>
constexpr int kCount = sizeof(Vector) / sizeof(Lane);

template <typename Lane, typename Vector>
auto lanes(const Vector& vector) {
  return std::bit_cast<std::array<Lane, kCount<Lane, Vector>>>(vector);
}

// The vector whose lane i is `lane(i)`.
template <typename Vector, typename Lane, typename Function>
Vector build(const Function& lane) {
  std::array<Lane, kCount<Lane, Vector>> result;
  for (int i = 0; i < kCount<Lane, Vector>; ++i) result[i] = static_cast<Lane>(lane(i));
  return std::bit_cast<Vector>(result);
}

template <typename Narrow>
Narrow saturated(int64_t value) {
  return static_cast<Narrow>(
      std::clamp<int64_t>(value, std::numeric_limits<Narrow>::min(), std::numeric_limits<Narrow>::max()));
}

// Lane by lane. The result's lanes past the source's are zero, and the source's past the result's are dropped.
template <typename Result, typename From, typename To, typename Vector, typename Function>
[[gnu::noinline]] Result convert(Vector source, Function function) {
  return build<Result, To>(
      [&, from = lanes<From>(source)](int i) { return i < kCount<From, Vector> ? function(from[i]) : 0; });
}

template <typename Result, typename From, typename To>
Result resize(auto source) {
  return convert<Result, From, To>(source, [](From value) { return value; });
}

// The result's lane i is lane `pick(i)` of a and b joined, or zero if that is negative.
template <typename Lane, typename Result, typename Vector, typename Pick>
[[gnu::noinline]] Result select(Vector a, Vector b, Pick pick) {
  return build<Result, Lane>([&, both = lanes<Lane>(std::array{lanes<Lane>(a), lanes<Lane>(b)})](int i) {
    const int index = pick(i);
    return index < 0 ? 0 : both[index];
  });
}

// An index's bits beyond the tables are ignored.
template <typename Lane, typename Vector>
Vector permute(Vector a, Vector indices, Vector b, uint64_t kept = ~uint64_t{0}) {
  return select<Lane, Vector>(a, b, [=, index = lanes<Lane>(indices)](int i) {
    return (kept >> i & 1) != 0 ? static_cast<int>(index[i] % (2 * kCount<Lane, Vector>)) : -1;
  });
}

// These three work on each 128 bits by themselves.
template <typename Vector>
Vector shuffle(Vector table, Vector indices) {
  return select<uint8_t, Vector>(table, table, [index = lanes<int8_t>(indices)](int i) {
    return index[i] < 0 ? -1 : i / 16 * 16 + index[i] % 16;
  });
}

template <typename Lane, int kHalf, typename Vector>
Vector unpack(Vector a, Vector b) {
  constexpr int kPart = 16 / sizeof(Lane);
  return select<Lane, Vector>(
      a, b, [](int i) { return i % 2 * kCount<Lane, Vector> + i / kPart * kPart + kHalf * kPart / 2 + i % kPart / 2; });
}

template <typename Wide, typename Narrow, typename Vector>
[[gnu::noinline]] Vector pack(Vector a, Vector b) {
  constexpr int kPart = 16 / sizeof(Wide);
  return build<Vector, Narrow>([both = std::array{lanes<Wide>(a), lanes<Wide>(b)}](int i) {
    return saturated<Narrow>(both[i / kPart % 2][i / kPart / 2 * kPart + i % kPart]);
  });
}

// Sums of neighbouring products. In 16 bits they saturate, and in 32 they wrap.
template <typename A, typename B, typename Sum, typename Vector>
[[gnu::noinline]] Vector dot(Vector a, Vector b) {
  constexpr int kTerms = sizeof(Sum) / sizeof(A);
  return build<Vector, Sum>([left = lanes<A>(a), right = lanes<B>(b)](int i) {
    uint32_t sum = 0;
    for (int term = 0; term < kTerms; ++term) sum += left[i * kTerms + term] * right[i * kTerms + term];
    return sizeof(Sum) == 2 ? saturated<Sum>(static_cast<int32_t>(sum)) : static_cast<Sum>(sum);
  });
}

// The upper pair goes first. Subnormal inputs and results become zero.
template <typename Floats, typename Vector>
[[gnu::noinline]] Floats dot_bf16(Floats sums, Vector a, Vector b) {
  const auto flushed = [](float value) { return std::abs(value) < FLT_MIN ? std::copysign(0.0F, value) : value; };
  const auto value = [&](uint32_t half) { return flushed(std::bit_cast<float>(half << 16)); };
  return build<Floats, float>([&, left = lanes<uint16_t>(a), right = lanes<uint16_t>(b)](int i) {
    float sum = flushed(sums[i]);
    for (const int half : {1, 0}) sum = flushed(std::fma(value(left[2 * i + half]), value(right[2 * i + half]), sum));
    return sum;
  });
}

template <typename Floats>
[[gnu::noinline]] Floats fused(Floats a, Floats b, Floats c) {
  return build<Floats, float>([&](int i) { return std::fma(a[i], b[i], c[i]); });
}

// What does not fit, and NaN, becomes the least int32.
template <typename Result>
Result to_int32(auto floats) {
  return convert<Result, float, int32_t>(floats, [](float value) {
    return std::abs(value) < 0x1p31F ? static_cast<int32_t>(std::rint(value)) : INT32_MIN;
  });
}

template <typename Lane, typename Vector>
[[gnu::noinline]] uint64_t nonzero_lanes(Vector vector) {
  uint64_t mask = 0;
  for (int i = 0; const Lane lane : lanes<Lane>(vector)) mask |= uint64_t{lane != 0} << i++;
  return mask;
}

template <typename Vector>
Vector repeat(__m128i part) {
  return select<uint64_t, Vector>(part, part, [](int i) { return i % 2; });
}

// Like the instruction, it insists on alignment.
template <typename Vector>
void stream(Vector* place, Vector value) {
  if (reinterpret_cast<uintptr_t>(place) % sizeof value != 0) std::abort();
  std::memcpy(place, &value, sizeof value);
}

// Only these two immediates are modelled.
enum class Comparison { ordered };
enum class Rounding { nearest };

}  // namespace x86_model

#define _MM_SHUFFLE(d, c, b, a) ((d) << 6 | (c) << 4 | (b) << 2 | (a))
#define _CMP_ORD_Q x86_model::Comparison::ordered
#define _MM_FROUND_TO_NEAREST_INT x86_model::Rounding::nearest

// What every width has. P is the names' prefix, and I the integer vector.
// NOLINTBEGIN(bugprone-macro-parentheses): those are types.
#define QFUSE_MODEL_UNPACK(P, I, bits)                                                             \
  inline I P##_unpacklo_epi##bits(I a, I b) { return x86_model::unpack<uint##bits##_t, 0>(a, b); } \
  inline I P##_unpackhi_epi##bits(I a, I b) { return x86_model::unpack<uint##bits##_t, 1>(a, b); }

#define QFUSE_MODEL_PACKS(P, I)                                                           \
  inline I P##_packs_epi16(I a, I b) { return x86_model::pack<int16_t, int8_t>(a, b); }   \
  inline I P##_packs_epi32(I a, I b) { return x86_model::pack<int32_t, int16_t>(a, b); }  \
  inline I P##_packus_epi16(I a, I b) { return x86_model::pack<int16_t, uint8_t>(a, b); } \
  inline I P##_packus_epi32(I a, I b) { return x86_model::pack<int32_t, uint16_t>(a, b); }

// F is the float vector, and H the integer one of half the width.
#define QFUSE_MODEL_WIDE(P, I, F, H)                                                                   \
  QFUSE_MODEL_PACKS(P, I)                                                                              \
  QFUSE_MODEL_UNPACK(P, I, 8)                                                                          \
  QFUSE_MODEL_UNPACK(P, I, 16)                                                                         \
  QFUSE_MODEL_UNPACK(P, I, 32)                                                                         \
  QFUSE_MODEL_UNPACK(P, I, 64)                                                                         \
  inline I P##_set1_epi8(char value) {                                                                 \
    return x86_model::build<I, char>([=](int) { return value; });                                      \
  }                                                                                                    \
  inline I P##_set1_epi16(int16_t value) {                                                             \
    return x86_model::build<I, int16_t>([=](int) { return value; });                                   \
  }                                                                                                    \
  inline I P##_shuffle_epi8(I table, I indices) { return x86_model::shuffle(table, indices); }         \
  inline I P##_madd_epi16(I a, I b) { return x86_model::dot<int16_t, int16_t, int32_t>(a, b); }        \
  inline I P##_maddubs_epi16(I a, I b) { return x86_model::dot<uint8_t, int8_t, int16_t>(a, b); }      \
  inline F P##_fmadd_ps(F a, F b, F c) { return x86_model::fused(a, b, c); }                           \
  inline I P##_cvtepu8_epi32(__m128i bytes) { return x86_model::resize<I, uint8_t, uint32_t>(bytes); } \
  inline I P##_cvtepu16_epi32(H halves) { return x86_model::resize<I, uint16_t, uint32_t>(halves); }   \
  inline I P##_cvtps_epi32(F values) { return x86_model::to_int32<I>(values); }                        \
  inline F P##_cvtph_ps(H codes) {                                                                     \
    return x86_model::convert<F, uint16_t, float>(codes, qfuse::formats::Float16::decode);             \
  }                                                                                                    \
  inline H P##_cvtps_ph(F values, x86_model::Rounding) {                                               \
    return x86_model::convert<H, float, uint16_t>(values, qfuse::formats::Float16::encode);            \
  }
// NOLINTEND(bugprone-macro-parentheses)

QFUSE_MODEL_PACKS(_mm, __m128i)
QFUSE_MODEL_WIDE(_mm256, __m256i, __m256, __m128i)
QFUSE_MODEL_WIDE(_mm512, __m512i, __m512, __m256i)

#define _mm_sfence() static_cast<void>(0)  // Clang lets nobody define a function of this name.
inline int64_t _mm_cvtsi128_si64(__m128i value) { return value[0]; }
inline __m128i _mm_cvtsi64_si128(int64_t value) { return __m128i{value, 0}; }
inline __m128i _mm_loadu_si128(const void* place) {
  __m128i value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

inline __m256i _mm256_broadcastsi128_si256(__m128i part) { return x86_model::repeat<__m256i>(part); }
inline __m128i _mm256_extracti128_si256(__m256i value, int half) {
  return __m128i{value[2 * half], value[2 * half + 1]};
}
inline __m128i _mm256_castsi256_si128(__m256i value) { return _mm256_extracti128_si256(value, 0); }
inline void _mm256_stream_si256(__m256i* place, __m256i value) { x86_model::stream(place, value); }
inline __m256 _mm256_min_ps(__m256 a, __m256 b) { return a < b ? a : b; }
inline __m256 _mm256_and_ps(__m256 a, __m256 b) {
  return std::bit_cast<__m256>(std::bit_cast<__m256i>(a) & std::bit_cast<__m256i>(b));
}
inline __m256 _mm256_cmp_ps(__m256 a, __m256 b, x86_model::Comparison /*ordered*/) {
  return x86_model::build<__m256, int32_t>([&](int i) { return std::isunordered(a[i], b[i]) ? 0 : -1; });
}
inline __m256i _mm256_sub_epi8(__m256i a, __m256i b) {
  using Octets [[gnu::vector_size(32)]] = uint8_t;
  return std::bit_cast<__m256i>(std::bit_cast<Octets>(a) - std::bit_cast<Octets>(b));
}
inline __m256i _mm256_permutevar8x32_epi32(__m256i table, __m256i indices) {
  return x86_model::permute<uint32_t>(table, indices, table);
}
inline __m256i _mm256_permute4x64_epi64(__m256i a, int order) {
  return x86_model::select<uint64_t, __m256i>(a, a, [=](int i) { return order >> 2 * i & 3; });
}
inline __m256i _mm256_permute2x128_si256(__m256i a, __m256i b, int order) {
  return x86_model::select<uint64_t, __m256i>(a, b, [=](int i) {
    const int choice = order >> i / 2 * 4;
    return (choice & 8) != 0 ? -1 : (choice & 3) * 2 + i % 2;
  });
}

inline __m512i _mm512_broadcast_i32x4(__m128i part) { return x86_model::repeat<__m512i>(part); }
inline void _mm512_stream_si512(__m512i* place, __m512i value) { x86_model::stream(place, value); }
inline __m256i _mm512_cvtepi32_epi16(__m512i value) { return x86_model::resize<__m256i, uint32_t, uint16_t>(value); }
inline __m128i _mm512_cvtepi32_epi8(__m512i value) { return x86_model::resize<__m128i, uint32_t, uint8_t>(value); }
inline __m128i _mm512_cvtsepi32_epi8(__m512i value) {
  return x86_model::convert<__m128i, int32_t, int8_t>(value, x86_model::saturated<int8_t>);
}
inline uint64_t _mm512_test_epi8_mask(__m512i a, __m512i b) { return x86_model::nonzero_lanes<uint8_t>(a & b); }
inline uint64_t _mm512_test_epi16_mask(__m512i a, __m512i b) { return x86_model::nonzero_lanes<uint16_t>(a & b); }
inline uint64_t _mm512_cmp_ps_mask(__m512 a, __m512 b, x86_model::Comparison /*ordered*/) {
  return x86_model::nonzero_lanes<int32_t>(
      x86_model::build<__m512i, int32_t>([&](int i) { return !std::isunordered(a[i], b[i]); }));
}
inline __m512 _mm512_maskz_min_ps(uint64_t kept, __m512 a, __m512 b) {
  return x86_model::build<__m512, float>([&](int i) { return (kept >> i & 1) == 0 ? 0 : a[i] < b[i] ? a[i] : b[i]; });
}
inline __m512i _mm512_mask_blend_epi16(uint64_t mask, __m512i a, __m512i b) {
  return x86_model::select<uint16_t, __m512i>(a, b, [=](int i) { return (mask >> i & 1) != 0 ? 32 + i : i; });
}
inline __m512i _mm512_maskz_permutex2var_epi8(uint64_t kept, __m512i a, __m512i indices, __m512i b) {
  return x86_model::permute<uint8_t>(a, indices, b, kept);
}
inline __m512i _mm512_permutex2var_epi16(__m512i a, __m512i indices, __m512i b) {
  return x86_model::permute<uint16_t>(a, indices, b);
}
inline __m512i _mm512_permutexvar_epi16(__m512i indices, __m512i table) {
  return x86_model::permute<uint16_t>(table, indices, table);
}
inline __m512i _mm512_maskz_permutexvar_epi16(uint64_t kept, __m512i indices, __m512i table) {
  return x86_model::permute<uint16_t>(table, indices, table, kept);
}
// The upper half is undefined, so it gets what nothing should read.
inline __m512i _mm512_castsi256_si512(__m256i low) { return __m512i{low[0], low[1], low[2], low[3], -1, -1, -1, -1}; }
inline __m512i _mm512_permutexvar_epi32(__m512i indices, __m512i table) {
  return x86_model::permute<uint32_t>(table, indices, table);
}
inline __m512i _mm512_shuffle_i32x4(__m512i a, __m512i b, int order) {
  return x86_model::select<uint64_t, __m512i>(a, b,
                                              [=](int i) { return i / 4 * 8 + (order >> i / 2 * 2 & 3) * 2 + i % 2; });
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
