// What the quantizers ask of an instruction set. Each call covers a run of one row.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse::cpu {

struct Quantizer {
  // Returns the scale for sizes up to `largest`. If that is 0 or NaN, the codes are 0.
  float (*encode)(const float* values, int64_t count, float largest, std::byte* codes);
  void (*encode_mx)(const float* values, int64_t count, std::byte* codes, std::byte* scales);
};

}  // namespace qfuse::cpu
