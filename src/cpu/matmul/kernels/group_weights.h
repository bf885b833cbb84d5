// How the kernels of group_tiles.h read the weights: their codes as bytes, and each group's scales and zero points.
#pragma once

#include "cpu/matmul/kernels/integer_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

// A kind of weights. split() turns a vector of words into kWords vectors of bytes, which hold the values plus kOffset.
template <typename Dot>
struct Int8Codes {
  static constexpr DataType kType = DataType::int8;
  static constexpr int kWords = 1;
  static constexpr int kOffset = Dot::kWeightOffset;
  static constexpr uint32_t kFlip = kOffset * 0x01010101U;

  static void split(U32 words, U32 (&bytes)[kWords]) { bytes[0] = words; }
};

template <typename Dot>
struct Int4Codes {
  static constexpr DataType kType = DataType::int4;
  static constexpr int kWords = 2;
  static constexpr int kOffset = 8;
  static constexpr uint32_t kFlip = 0x88888888;

  static void split(U32 words, U32 (&bytes)[kWords]) {
    bytes[0] = words & 0x0F0F0F0F;
    bytes[1] = words >> 4 & 0x0F0F0F0F;
  }
};

// The bytes hold twice the values.
template <typename Dot>
struct Fp4Codes {
  static constexpr DataType kType = DataType::e2m1;
  static constexpr int kWords = 2;
  static constexpr int kOffset = Dot::kWeightOffset != 0 ? 12 : 0;
  static constexpr uint32_t kFlip = 0;

  static void split(U32 words, U32 (&bytes)[kWords]) { double_fp4<kOffset>(words, bytes); }
};

// A job's scales and zero points, for one group of 32 at a time. FP4 has E8M0 scales and no zero points.
template <bool kFp4>
class ColumnScales {
 public:
  explicit ColumnScales(const PanelScales& given) : given_(given) {}

  [[nodiscard]] bool have_zero_points() const { return !kFp4 && given_.zero_points != nullptr; }

  void select(int64_t index) {
    const uint64_t group = static_cast<uint64_t>(given_.first + index) >> given_.log_sharing;
    const int log_per_word = kFp4 ? 2 : given_.in_halves ? 1 : 0;
    scales_ = given_.of_columns + (group >> log_per_word) * kNr;
    half_shift_ = given_.in_halves && group % 2 == 0 ? 16 : 0;
    byte_shift_ = 24 - 8 * (group % 4);
    const uint64_t bit = group * given_.zero_point_bits;
    zero_points_ = bit / kWordBits * kNr;
    zero_point_shift_ = kWordBits - given_.zero_point_bits - bit % kWordBits;
  }

  // They lie apart from the codes, so they make streams of their own.
  // GCC drops a call that only prefetches, so this is always inlined and uses no lambda.
  [[gnu::always_inline]] void fetch_ahead(bool past_caches = false) const {
    constexpr int64_t kNear = 8 * kNr;
#pragma GCC unroll 4
    for (int64_t word = 0; word < kNr; word += kCacheLine / kWordBytes) fetch_line(scales_ + kNear + word, past_caches);
    if (!have_zero_points()) return;
    const uint32_t* const line = given_.zero_points + zero_points_ + byte_shift_ / 8 * kLanes;
    fetch_line(line + kNear / 2, past_caches);
  }

  [[nodiscard]] F32 scales(int64_t column) const {
    const U32 word = load_bits<U32>(scales_ + column);
    if constexpr (!kFp4) return as<F32>(word << half_shift_ & (given_.in_halves ? 0xFFFF0000 : ~0U));
    // E8M0's least code stands for a subnormal float, and its last for NaN. Both need the same mantissa bit.
    const U32 code = word << byte_shift_ >> 24;
    const U32 bits = code << formats::kFloat32MantissaBits;
    return as<F32>(((code + 1) & 0xFE) == 0 ? bits | 0x400000 : bits) * 0.5F;
  }

  [[nodiscard]] I32 zero_points(int64_t column) const {
    if (!have_zero_points()) return I32{};
    const U32 word = load_bits<U32>(given_.zero_points + zero_points_ + column);
    return as<I32>(word << zero_point_shift_) >> (kWordBits - given_.zero_point_bits);
  }

 private:
  PanelScales given_;
  const uint32_t* scales_ = nullptr;
  int64_t zero_points_ = 0;
  int half_shift_ = 0;
  int byte_shift_ = 0;
  int zero_point_shift_ = 0;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
