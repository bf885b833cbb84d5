// Float8 products with AVX2, which has no look-up of more than 16 bytes. A general one is slow, so each format that
// allows it has a shorter way for its weights.
#pragma once

#include "cpu/isa/x86/in_place.h"
#include "cpu/matmul/kernels/float_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

// vpshufb looks up 16 entries, and gives 0 for a negative index. So with the index lowered by 16 each time, a code
// meets every slice of the table up to its own; each slice is kept as its XOR with the one before, and they cancel.
class ShuffleLookup {
 public:
  static constexpr int kPairs = 2;

  explicit ShuffleLookup(const CodeTable& table) : negative_zero_is_nan_(table.negative_zero_is_nan) {
    unrolled<kSlices>([&](int slice) {
      low_[slice] = difference(table.low_bytes.data(), slice);
      high_[slice] = difference(table.high_bytes.data(), slice);
    });
  }

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    U32 index = words & 0x7F7F7F7F;
    U32 low{};
    U32 high = words & 0x80808080;
    unrolled<kSlices>([&](int slice) {
      low ^= shuffle_bytes(low_[slice], index);
      high ^= shuffle_bytes(high_[slice], index);
      index = as<U32>(_mm256_sub_epi8(raw(index), _mm256_set1_epi8(16)));
      settle(low, high, index);  // Finishes each slice before the next, for want of registers.
    });
    join_bytes(low, high, pairs[0], pairs[1]);
    if (negative_zero_is_nan_) make_negative_zero_nan(pairs);
  }

 private:
  static constexpr int kSlices = 8;

  static U32 difference(const uint8_t* bytes, int64_t slice) {
    return repeat_128(bytes + 16 * slice) ^ (slice == 0 ? U32{} : repeat_128(bytes + 16 * (slice - 1)));
  }

  U32 low_[kSlices];
  U32 high_[kSlices];
  bool negative_zero_is_nan_;
};

// E5M2 and E4M3 need no table: a few shifts make them fp16, for vcvtph2ps. E4M3's exponent then has the wrong bias, so
// that its values come out 2^8 too small. kMakesUp says whether this Dot makes up for that, or the activations have.
template <DataType kType, bool kMakesUp = false>
struct HalfDot : FloatDotFor<4> {
  static constexpr int kSteps = 4;
  static constexpr float kShortfall = kType == DataType::e4m3 ? 256 : 1;
  static constexpr TypeSet kWeightTypes = kType;
  // Making up for it in bf16 activations might overflow.
  static constexpr TypeSet kXTypes = kShortfall == 1 || kMakesUp ? kAllXTypes : kFloat8Types;

  explicit HalfDot(const CodeTable& /*table*/) {}

  static void expand(U32 words, U32 (&operands)[kSteps]) {
    // The lower 128 bits get each column's first two codes, and the upper its last two.
    constexpr uint8_t kOrder[16]{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    const auto pairs =
        as<U16>(_mm256_permute4x64_epi64(raw(shuffle_bytes(words, repeat_128(kOrder))), _MM_SHUFFLE(3, 1, 2, 0)));
    unrolled<2>([&](int odd) {
      const __m256i halves = raw(to_halves(odd != 0 ? pairs & 0xFF00 : pairs << 8));
      operands[odd] = as<U32>(_mm256_cvtph_ps(lower(halves)) * (kMakesUp ? kShortfall : 1));
      operands[odd + 2] = as<U32>(_mm256_cvtph_ps(upper(halves)) * (kMakesUp ? kShortfall : 1));
    });
  }

  static F32 add(F32 sum, U32 weights, U32 x) { return multiply_add(as<F32>(weights), as<F32>(x), sum); }

 private:
  // From a code in the upper byte. The shift leaves a copy of the sign in the exponent's top bit, which must be set for
  // NaN alone: the one code from which adding 1 carries into it.
  static U16 to_halves(U16 codes) {
    if (kType == DataType::e5m2) return codes;
    const auto shifted = as<U16>(as<I16>(codes) >> 1);
    return shifted ^ ((shifted + 0x80) & 0x4000);
  }
};

using LookupDot = Fp32Dot<ShuffleLookup>;

// Expands float8 activations for HalfDot<e4m3>.
struct EnlargingDot : LookupDot {
  using LookupDot::LookupDot;

  void expand(U32 words, U32 (&operands)[kSteps]) const {
    LookupDot::expand(words, operands);
    for (U32& operand : operands) operand = as<U32>(as<F32>(operand) * HalfDot<DataType::e4m3>::kShortfall);
  }
};

// Each eight HiFloat8 codes in a row are eight evenly spaced bf16 codes, once the exponent bits of the negative
// exponents are inverted. So a code's upper four bits look up a base, a spacing and those bits to invert.
class HiFloat8Lookup {
 public:
  static constexpr int kPairs = 2;

  explicit HiFloat8Lookup(const CodeTable& /*table*/) {}

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    const auto look_up = [run = words >> 3 & 0x0F0F0F0F](const Table& table) {
      return shuffle_bytes(repeat_128(table), run);
    };
    const auto equals = [](U32 bytes, uint8_t code) { return as<U32>(as<Octets>(bytes) == code); };
    const U32 infinite = equals(words & 0x7F7F7F7F, formats::HiFloat8::kInfinity);
    const U32 nan = equals(words, formats::HiFloat8::kNaN);
    // The base of infinity's run becomes 0x7DC0, which its seven spacings take to 0x7F80. That of zero has no low bits.
    const U32 low = look_up(kLowBytes) | (infinite & 0x40404040) | nan;
    const U32 high = (look_up(kHighBytes) & ~equals(words, 0)) | (infinite & 0x38383838) | nan | (words & 0x80808080);
    join_bytes(low, high, pairs[0], pairs[1]);
    const U32 steps = (words ^ look_up(kInverted)) & 0x07070707;
    const U32 spacings = look_up(kSpacings);
    unrolled<kPairs>([&](int odd) {
      const __m256i offsets = _mm256_maddubs_epi16(raw(spacings & 0x00FF00FFU << 8 * odd), raw(steps));
      pairs[odd] = as<U32>(as<U16>(pairs[odd]) + as<U16>(offsets));
    });
  }

 private:
  using Table = uint8_t[16];

  // The bases are the powers of two with the exponents -23, 0, 1, -1, 2, 3, -2, -3, 4, 6, -5, -7, 8, 12, -11 and -15.
  static constexpr Table kHighBytes{0x34, 0x3F, 0x40, 0x3F, 0x40, 0x41, 0x3E, 0x3E,
                                    0x41, 0x42, 0x3D, 0x3C, 0x43, 0x45, 0x3A, 0x38};
  static constexpr Table kLowBytes{0, 0x80, 0, 0, 0x80, 0, 0x80, 0, 0x80, 0x80, 0, 0, 0x80, 0x80, 0, 0};
  static constexpr Table kSpacings{128, 16, 16, 16, 16, 16, 16, 16, 32, 32, 32, 32, 64, 64, 64, 64};
  static constexpr Table kInverted{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 0, 0, 6, 6};
};

struct HiFloat8Dot : Fp32Dot<HiFloat8Lookup> {
  static constexpr TypeSet kWeightTypes = DataType::hifloat8;
  using Fp32Dot::Fp32Dot;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
