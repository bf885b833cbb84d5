// Random operands of a linear layer, and a check of its bf16 output.
#pragma once

#include <bit>
#include <functional>
#include <string>
#include <vector>

#include "memory.h"
#include "qfuse/qfuse.h"

namespace bench {

inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
inline float from_bf16(uint16_t code) { return std::bit_cast<float>(uint32_t{code} << 16); }

// Bell-shaped, around zero.
std::vector<float> random_values(int64_t count, uint64_t seed);
Memory in_bf16(const std::vector<float>& values);

struct Shape {
  int64_t m, k, n;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] int64_t multiplications() const { return m * k * n; }
  // With few rows, calls take turns among this many copies of the weights, so that they come from memory.
  [[nodiscard]] int64_t copies_of(int64_t weight_bytes) const {
    return m > 16 ? 1 : (int64_t{512} << 20) / weight_bytes + 1;
  }
};

// Codes and then scales, in one block of memory.
struct Operand {
  Operand(qfuse::Context& context, int64_t rows, int64_t columns, qfuse::Scheme scheme, uint64_t seed);

  [[nodiscard]] qfuse::Quantized in(const Memory& copy) const;

  qfuse::Quantized layout;
  int64_t scales_offset;
  Memory memory;
  std::vector<float> values;  // dequantized
};

struct Layer {
  Layer(qfuse::Context& context, Shape size, qfuse::Scheme weight_scheme, qfuse::Scheme x_scheme);

  [[nodiscard]] qfuse::View output_view() const {
    return {output.data(), qfuse::DataType::bfloat16, {shape.m, shape.n}};
  }

  // Runs `work` on a cleared output, and throws unless samples of it are `factor` times the product, to within
  // `tolerance` of a typical element.
  void check(const std::string& who, const std::function<void(int64_t)>& work, double factor = 1,
             double tolerance = 0.03) const;

  Shape shape;
  Operand x;
  Operand weight;
  std::vector<Memory> weight_copies;
  Memory output;
};

}  // namespace bench
