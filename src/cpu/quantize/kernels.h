// What the quantizers ask of an instruction set. Each call covers a run of one row. Every step is one correctly rounded
// operation, in one order, so all instruction sets give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse::cpu {

// A run of values that starts a group, and where its codes, scales and zero points go. All are dense.
struct GroupRun {
  const float* values;
  int64_t count;
  int64_t depth;  // of a group; a multiple of 32
  float top;      // as in QuantizedMatrix
  bool ceil;
  std::byte* codes;
  std::byte* scales;
  std::byte* zero_points;
};

// A format has those that its scales allow.
struct Quantizer {
  // Under one scale, which it returns: that which takes sizes up to `largest` to `top`. If that is 0 or NaN, the codes
  // are 0.
  float (*encode)(const float* values, int64_t count, float largest, float top, std::byte* codes);
  void (*encode_groups)(const GroupRun&);
  void (*encode_mx)(const GroupRun&);
};

}  // namespace qfuse::cpu
