// Large tensors that repeat a small one, whose results the reference can check.
#pragma once

#include "support/cann_matmul.h"

namespace support {

// No power of two is a multiple, so an index that wraps lands on another row's values.
inline constexpr int64_t kPeriod = 13;

// A contiguous tensor, repeated along its first axis to this length.
View repeated_to(Tensors& tensors, const View& small, int64_t length);
View blank_like(Tensors& tensors, const View& small, int64_t length);
AssertionResult repeats(const View& large, const View& small);

// Checks a case of kPeriod rows, and then the same with its rows repeated. Gives the most memory that the second took.
int64_t expect_tall_matmul(const MatmulCase& given, int64_t rows, const Rank& rank);

}  // namespace support
