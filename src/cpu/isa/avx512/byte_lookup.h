// A look-up of float8 codes a byte at a time, with VBMI's table of 128 entries.
#pragma once

#include "cpu/matmul/kernels/float_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

class ByteLookup {
 public:
  static constexpr int kPairs = 2;

  // Code 0 is masked out, which leaves the first entry to code 0x80: -0, or HiFloat8's NaN.
  explicit ByteLookup(const CodeTable& table) {
    unrolled<2>([&](int part) {
      low_[part] = load_bits<U32>(table.low_bytes.data() + part * kVectorBytes);
      high_[part] = load_bits<U32>(table.high_bytes.data() + part * kVectorBytes);
    });
    const uint32_t first = table.bf16[0x80];
    low_[0] |= U32{first & 0xFF};
    high_[0] |= U32{first >> 8};
  }

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    join_bytes(look_up(low_, words), look_up(high_, words) | (words & 0x80808080), pairs[0], pairs[1]);
  }

 private:
  static U32 look_up(const U32 (&bytes)[2], U32 codes) {
    const __mmask64 nonzero = _mm512_test_epi8_mask(raw(codes), raw(codes));
    return as<U32>(_mm512_maskz_permutex2var_epi8(nonzero, raw(bytes[0]), raw(codes), raw(bytes[1])));
  }

  U32 low_[2];
  U32 high_[2];
};

}  // namespace qfuse::cpu::QFUSE_TARGET
