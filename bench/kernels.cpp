// The operators in one process. bench/run.py starts this, and sets the threads of qfuse and OpenMP alike.
#include <iostream>
#include <span>

#include "cases.h"

int main(int count, char** words) try {
  const std::span arguments(words, count);
  if (arguments.size() != 4) throw std::invalid_argument("usage: bench_kernels best|avx2 FILTER ROUNDS");
  const bench::Rounds rounds(arguments[2], arguments[3]);
  qfuse::Context context;
  if (std::string_view(arguments[1]) == "avx2") {
    bench::run_avx2_cases(rounds, context);
  } else {
    bench::run_matmul_cases(rounds, context);
    bench::run_fused_cases(rounds, context);
    bench::run_norm_cases(rounds, context);
    bench::run_cann_cases(rounds, context);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
