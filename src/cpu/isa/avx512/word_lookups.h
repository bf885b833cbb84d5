// Look-ups of 16-bit table entries, which need no more than AVX-512 BW.
#pragma once

#include "cpu/matmul/kernels/float_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

// The widest look-up has 64 entries, so bit 6 of a code chooses between two of them.
class Float8WordLookup {
 public:
  static constexpr int kPairs = 2;

  explicit Float8WordLookup(const CodeTable& table) : negative_zero_is_nan_(table.negative_zero_is_nan) {
    unrolled<4>([&](int part) { values_[part] = load_bits<U32>(table.bf16.data() + part * kVectorBytes / 2); });
  }

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    constexpr uint32_t kSigns = 0x80008000;
    pairs[0] = magnitudes_of(words) | (words << 8 & kSigns);
    pairs[1] = magnitudes_of(words >> 8) | (words & kSigns);
    if (negative_zero_is_nan_) make_negative_zero_nan(pairs);
  }

 private:
  // Reads the low seven bits of each half.
  [[nodiscard]] U32 magnitudes_of(U32 halves) const {
    const __m512i lower = _mm512_permutex2var_epi16(raw(values_[0]), raw(halves), raw(values_[1]));
    const __m512i upper = _mm512_permutex2var_epi16(raw(values_[2]), raw(halves), raw(values_[3]));
    return as<U32>(_mm512_mask_blend_epi16(_mm512_test_epi16_mask(raw(halves), _mm512_set1_epi16(64)), lower, upper));
  }

  U32 values_[4];
  bool negative_zero_is_nan_;
};

// vpermw reads five bits, and the table repeats after sixteen entries, so nothing needs masking.
class Fp4WordLookup {
 public:
  static constexpr int kPairs = 4;

  explicit Fp4WordLookup(const CodeTable& table) : values_(load_bits<U32>(table.bf16.data())) {}

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    unrolled<kPairs>(
        [&](int pair) { pairs[pair] = as<U32>(_mm512_permutexvar_epi16(raw(words >> (4 * pair)), raw(values_))); });
  }

 private:
  U32 values_;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
