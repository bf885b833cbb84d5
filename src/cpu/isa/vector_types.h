// The vectors of one build of the kernels. CMake compiles this folder once for each instruction set, naming its
// namespace in QFUSE_TARGET and putting its folder, with vector.h, on the include path.
#pragma once

#include <cstdint>

namespace qfuse::cpu::QFUSE_TARGET {

constexpr int64_t kVectorBytes = QFUSE_VECTOR_BYTES;
constexpr int64_t kLanes = kVectorBytes / 4;

using F32 [[gnu::vector_size(kVectorBytes)]] = float;
using I32 [[gnu::vector_size(kVectorBytes)]] = int32_t;
using U32 [[gnu::vector_size(kVectorBytes)]] = uint32_t;
using I16 [[gnu::vector_size(kVectorBytes)]] = int16_t;
using U16 [[gnu::vector_size(kVectorBytes)]] = uint16_t;
using Octets [[gnu::vector_size(kVectorBytes)]] = uint8_t;
// As many narrow elements as a vector has 32-bit lanes.
using Halves [[gnu::vector_size(kLanes * 2)]] = uint16_t;
using Bytes [[gnu::vector_size(kLanes)]] = uint8_t;

// The same bits as another type.
template <typename To, typename From>
[[gnu::always_inline]] inline To as(From from) {
  return __builtin_bit_cast(To, from);
}

// Subtracting zero, unlike adding it, changes no float, so the compiler keeps only the broadcast.
inline F32 splat(float value) { return value - F32{}; }
inline U32 splat(uint32_t value) { return value - U32{}; }

inline F32 to_float(I32 value) { return __builtin_convertvector(value, F32); }

// Each pair holds the lower and the upper halves of two vectors' 128-bit lanes, their elements taken in turn.
struct Zipped {
  U32 low;
  U32 high;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
