// Quantized matmul + all-reduce, one element and one rounding at a time.
#pragma once

#include "qfuse/communicator.h"
#include "reference/quantized.h"

namespace reference {

// One rank's share. The weight is (n, k).
struct Layer {
  Quantized x;
  Quantized weight;
  std::optional<Array> bias{};
  std::optional<Array> addend{};
};

// The bounds are 0 for int8.
Estimates product(const Layer& layer);

struct Exchange {
  qfuse::Exchange kind = qfuse::Exchange::plain;
  DataType output = DataType::float32;
  Array partial_steps{};
  Array sum_steps{};
  DataType fp8 = DataType::e4m3;
};

// What each rank brings to the exchange: fp32 values, and perhaps an addend of the output's type.
struct Partial {
  Array values;
  std::optional<Array> addend{};
};

Array all_reduce(const std::vector<Partial>& ranks, const Exchange& exchange);

// Exact for int8, for floats whose sums need no rounding, and for groups whose scales are powers of two.
Array matmul_all_reduce(const std::vector<Layer>& ranks, const Exchange& exchange);

}  // namespace reference
