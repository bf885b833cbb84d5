// What becomes of a finished sum: one rank's product, or the sum of all ranks' after an exchange.
#pragma once

#include "core/matrix.h"

namespace qfuse {

// output = T((T(sum) + bias) + residual), where T rounds to the output's type and the additions are in fp32. The
// terms count once, however many ranks there are.
struct Epilogue {
  Matrix bias{};      // optional; one row of a layer float
  Matrix residual{};  // optional; of the output's type, and may be the output
  Matrix output{};    // a layer float; without terms, any type that ranks can reduce

  [[nodiscard]] constexpr bool has_terms() const { return bias || residual; }
};

}  // namespace qfuse
