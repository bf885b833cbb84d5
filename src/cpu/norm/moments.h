// From the moments of a row's runs to what its norm does to each value.
#pragma once

#include <cmath>

#include "cpu/norm/kernels.h"

namespace qfuse::cpu {

inline Moments merged(const Moments& a, const Moments& b) {
  const double count = a.count + b.count;
  const double gap = b.mean - a.mean;
  return {count, a.mean + gap * (b.count / count), a.squares + b.squares + gap * gap * (a.count * b.count / count)};
}

// Sets the mean, the factor and the shift.
inline void standardize(Normalization& by, const Moments& moments, bool subtract_mean, float epsilon) {
  const double centre = subtract_mean ? moments.mean : 0;
  const double variance = moments.squares / moments.count + (moments.mean - centre) * (moments.mean - centre);
  const double factor = 1 / std::sqrt(variance + epsilon);
  by.mean = static_cast<float>(centre);
  by.factor = static_cast<float>(factor);
  by.shift = static_cast<float>((by.mean - centre) * factor);
}

}  // namespace qfuse::cpu
