// The vendor's 64-bit dequantization word: the top 19 bits of an fp32 scale, a 9-bit offset and a marker bit.
#pragma once

#include "formats/float32.h"

namespace qfuse::formats {

struct PackedScale {
  enum class Rounding { truncate, nearest_even };

  static constexpr float decode(uint64_t word) { return float_of_bits(static_cast<uint32_t>(word) & kScaleMask); }

  static constexpr int32_t offset_of(uint64_t word) {
    return (static_cast<int32_t>(word >> kOffsetShift & 0x1FF) ^ 256) - 256;
  }

  static constexpr uint64_t encode(float scale, float offset, Rounding rounding) {
    uint32_t bits = bits_of_float(scale);
    if (is_nan(scale)) {
      bits |= kFloat32NaN;  // A payload in the dropped bits alone would leave an infinity.
    } else if (rounding == Rounding::nearest_even) {
      bits = shift_right_rounded(bits, kDroppedBits) << kDroppedBits;
    }
    const int32_t whole = nearest_integer(offset, -256, 255);
    return kMarker | (static_cast<uint64_t>(whole) & 0x1FF) << kOffsetShift | (bits & kScaleMask);
  }

 private:
  static constexpr int kDroppedBits = 13;
  static constexpr uint32_t kScaleMask = ~0U << kDroppedBits;
  static constexpr int kOffsetShift = 37;
  static constexpr uint64_t kMarker = uint64_t{1} << 46;
};

}  // namespace qfuse::formats
