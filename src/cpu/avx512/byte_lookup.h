// A look-up of float8 codes a byte at a time, with VBMI's table of 128 entries.
#pragma once

#include "cpu/kernels/float_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

class ByteLookup {
 public:
  static constexpr int kPairs = 2;

  explicit ByteLookup(const CodeTable& table) : negative_zero_is_nan_(table.negative_zero_is_nan) {
    unrolled<2>([&](int part) {
      low_[part] = load_bits<U32>(table.low_bytes.data() + part * kVectorBytes);
      high_[part] = load_bits<U32>(table.high_bytes.data() + part * kVectorBytes);
    });
  }

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    join_bytes(look_up(low_, words), look_up(high_, words) | (words & 0x80808080), pairs[0], pairs[1]);
    if (negative_zero_is_nan_) make_negative_zero_nan(pairs);
  }

 private:
  static U32 look_up(const U32 (&bytes)[2], U32 codes) {
    return as<U32>(_mm512_permutex2var_epi8(raw(bytes[0]), raw(codes), raw(bytes[1])));
  }

  U32 low_[2];
  U32 high_[2];
  bool negative_zero_is_nan_;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
