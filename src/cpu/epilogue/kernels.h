// What the epilogue asks of an instruction set. Each call covers a run of one row, and problem/epilogue.h has the
// arithmetic. The output may be any input of its own type.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse::cpu {

struct EpilogueTerms {
  const float* bias;
  const std::byte* residual;
};

struct EpilogueKernels {
  // For the sum T(product) + addend.
  void (*from_product)(const float* product, const std::byte* addend, EpilogueTerms, int64_t count, std::byte* output);
  // For a sum of the output's type.
  void (*from_sum)(const std::byte* sum, EpilogueTerms, int64_t count, std::byte* output);
};

}  // namespace qfuse::cpu
