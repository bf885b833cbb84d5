#include "problem/exchange.h"

#include <array>

namespace qfuse {

void append(std::string& text, ExchangeKind kind) {
  constexpr std::array kNames{"plain", "int8", "FP8 (E4M3FN)", "FP8 (E5M2)"};
  text += kNames.at(static_cast<size_t>(kind));
}

void append(std::string& text, Reduction reduction) {
  constexpr std::array kNames{"sum", "product", "max", "min"};
  text += kNames.at(static_cast<size_t>(reduction));
}

AllReduceProblem dense_all_reduce(DataType type, Reduction reduction, int64_t count, const void* input, void* output) {
  return {.input = Matrix(View(input, type, {count}), 1),
          .exchange = {.rows = 1, .columns = count, .type = type, .reduction = reduction},
          .epilogue = {.output = Matrix(View(output, type, {count}), 1)},
          .given_rows = 1,
          .given_columns = count};
}

}  // namespace qfuse
