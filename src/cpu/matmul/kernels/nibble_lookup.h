// A Lookup for FP4, for instruction sets whose vector.h has these two:
//
//   repeat_128(bytes)              16 bytes, in each 128-bit lane
//   shuffle_bytes(table, indices)  for each index from 0 to 15, that byte of its lane of the table
#pragma once

#include "cpu/matmul/kernels/float_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

class NibbleLookup {
 public:
  static constexpr int kPairs = 4;

  explicit NibbleLookup(const CodeTable& table)
      : low_(repeat_128(table.low_bytes.data())), high_(repeat_128(table.high_bytes.data())) {}

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    unrolled<2>([&](int half) {
      const U32 codes = words >> (4 * half) & 0x0F0F0F0F;
      join_bytes(shuffle_bytes(low_, codes), shuffle_bytes(high_, codes), pairs[half], pairs[half + 2]);
    });
  }

 private:
  U32 low_;
  U32 high_;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
