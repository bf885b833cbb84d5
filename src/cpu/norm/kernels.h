// What add + norm + quantize asks of an instruction set. Each call covers a run of one row.
#pragma once

#include <cstddef>

#include "cpu/by_type.h"

namespace qfuse::cpu {

struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;  // the sum of squared distances from the mean
};

// y = ((x - mean) * factor + shift) * gamma + beta. `shift` carries the part of the mean that fp32 cannot.
struct Normalization {
  float mean;
  float factor;
  float shift;
  const std::byte* gamma;
  const std::byte* beta;
  const std::byte* scales;
  const std::byte* zero_points;
};

struct Traffic {
  // Two runs like the present one, of which the kernel fetches every other cache line as it goes; or null.
  std::array<const std::byte*, 2> upcoming;
  // The outputs are too large for the caches, so reading their old values into them would be a waste.
  bool past_caches;
};

// One run of each input, and where their sum goes: as floats, and if wanted in their own type.
struct Addition {
  const std::byte* x1;
  const std::byte* x2;
  const std::byte* bias;
  int64_t count;
  float* x;
  std::byte* sum;
};

// The passes that earlier rows still need, when a row is added. With static scales, x is quantized to `codes`. With
// dynamic ones, t is rounded to `codes` if there are any, and x is smoothed to t.
struct EarlierRows {
  Normalization by;
  std::byte* codes;
  bool past_caches;
  float* t;
  float scale;    // for t; one that has_quick_quotients
  float largest;  // of the new t
};

[[gnu::always_inline]] inline bool has_quick_quotients(float scale) {
  // One comparison of the bits, so that a loop over scales is vectorized.
  constexpr auto kLeast = __builtin_bit_cast(uint32_t, 0x1p-60F) + 1;
  return __builtin_bit_cast(uint32_t, scale) - kLeast < __builtin_bit_cast(uint32_t, 0x1p60F) - kLeast;
}

struct NormKernels {
  using Add = Moments(Addition, Traffic);
  // The same bits in one loop, which keeps memory busy during all the arithmetic. Only for the usual inputs: x1 and
  // beta, and no bias, zero points or smoothing.
  using Overlapped = Moments(Addition, Traffic, EarlierRows&);
  using Quantize = void(const float* x, Normalization, int64_t count, std::byte* codes, Traffic);
  // Writes t and returns max|t|, which is not finite if some t is not.
  using Smooth = float(const float* x, Normalization, int64_t count, float* t, Traffic);
  using Round = void(const float* t, float scale, int64_t count, std::byte* codes, bool past_caches);

  Add* add;
  ByFloatType<Quantize*> divide;  // by the type of the scales
  ByFloatType<Quantize*> multiply;
  Smooth* smooth;
  Round* round;
  // A set has both of these or neither.
  ByFloatType<Overlapped*> add_and_divide;
  Overlapped* add_and_round;
};

}  // namespace qfuse::cpu
