// The int4 quantizer. With only sixteen levels it pays to search: a scale that clips a group's extremes a little often
// rounds the rest better. Each lane tries one scale and zero point on the whole group, and the least squared error
// wins.
#pragma once

#include "cpu/isa/lanes.h"
#include "formats/int4.h"

namespace qfuse::cpu::QFUSE_TARGET {

struct Int4Grid {
  float scale;  // exact in bf16
  float zero_point;
};

inline F32 clamped(F32 value, F32 least, F32 most) {
  value = value < most ? value : most;
  return value > least ? value : least;
}

// The steps from the zero point to the nearest level.
inline F32 int4_steps(F32 quotient, F32 zero_point) {
  return nearest_integers(clamped(quotient, formats::Int4::kLeast - zero_point, formats::Int4::kLargest - zero_point));
}

// Normal, so that its reciprocal is finite.
inline F32 int4_scales(F32 wanted) {
  return rounded_to<DataType::bfloat16>(clamped(wanted, splat(FLT_MIN), splat(0x1p127F)));
}

// For finite values, not all zero.
inline Int4Grid search_int4_grid(const float* values, int64_t count) {
  constexpr int kCandidates = 16;
  float least = 0;
  float most = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = values[i] < least ? values[i] : least;
    most = values[i] > most ? values[i] : most;
  }
  const float usual = int4_scales(splat(most / 15 - least / 15))[0];

  Int4Grid best{};
  float best_error = __builtin_inff();
  for (int first = 0; first < kCandidates; first += kLanes) {
    // The range is cut into 14.25 to 16.875 steps, among them the usual 15. Each cut is tried with the zero points on
    // either side of the one that would centre it.
    F32 steps{};
    F32 side{};
    unrolled<kLanes>([&](int lane) {
      steps[lane] = 14.25F + 0.375F * static_cast<float>((first + lane) >> 1);
      side[lane] = lane % 2 == 0 ? -1 : 0;
    });
    const F32 scale = int4_scales(most / steps - least / steps);
    const F32 inverse = 1 / scale;
    const F32 zero_point = nearest_integers(
        clamped(side - (least / 2 + most / 2) * inverse, splat(formats::Int4::kLeast), splat(formats::Int4::kLargest)));
    F32 misses{};  // these three are sums of products, in steps
    F32 pull{};
    F32 weight{};
    for (int64_t i = 0; i < count; ++i) {
      const F32 quotient = values[i] * inverse;
      const F32 level = int4_steps(quotient, zero_point);
      const F32 miss = quotient - level;
      misses += miss * miss;
      pull += miss * level;
      weight += level * level;
    }
    // For these codes, least squares gives a better scale. Rounding to it anew can only lower the error further.
    const F32 fitted = int4_scales(weight > 0 ? scale + scale * (pull / weight) : scale);
    const F32 change = (fitted - scale) / scale;
    const F32 error = (misses + change * (change * weight - 2 * pull)) * (scale / usual) * (scale / usual);
    const F32 top = int4_steps(most / fitted, zero_point) * fitted;
    const F32 bottom = int4_steps(least / fitted, zero_point) * fitted;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (error[lane] >= best_error || top[lane] > FLT_MAX || bottom[lane] < -FLT_MAX) continue;
      best_error = error[lane];
      best = {fitted[lane], zero_point[lane]};
    }
  }
  return best;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
