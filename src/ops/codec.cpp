#include "ops/codec.h"

#include <cstring>

#include "core/hash.h"
#include "cpu/reductions.h"

namespace qfuse::ops {
namespace {

// Room for a run of the widest type, on the stack.
struct alignas(kCacheLine) Spare : std::array<std::byte, bytes_of(DataType::float64, kMostRunColumns)> {};

// The int8 exchange's scales for a run, made dense.
class RunScales {
 public:
  RunScales(const ExchangeProblem& problem, Range columns)
      : dense_{problem.partial_scales.read(0, columns, spare_.data()),
               problem.sum_scales.read(0, columns, spare_.data() + spare_.size() / 2)} {}

  [[nodiscard]] cpu::WireScales dense() const { return dense_; }

 private:
  Spare spare_;
  cpu::WireScales dense_;
};

cpu::CodecKernels kernels_of(const cpu::Kernels& kernels, const ExchangeProblem& problem) {
  const DataType type = problem.output.type();
  cpu::CodecKernels result{};
  if (is_layer_float(type)) result = kernels.codecs.at(static_cast<size_t>(problem.kind))[type];
  if (problem.kind == ExchangeKind::plain) result.combine = cpu::reduction_kernel(kernels, type, problem.reduction);
  return result;
}

}  // namespace

Codec::Codec(const cpu::Kernels& kernels, const ExchangeProblem& problem)
    : problem_(problem), kernels_(kernels_of(kernels, problem)) {}

void Codec::encode(int64_t row, Range columns, const float* product, std::byte* wire) const {
  Spare addend;
  kernels_.encode(product, problem_.addend.read(row, columns, addend.data()), RunScales(problem_, columns).dense(),
                  columns.size(), wire);
}

void Codec::combine(std::span<const std::byte* const> runs, Range columns, std::byte* wire) const {
  kernels_.combine(runs.data(), static_cast<int>(runs.size()), RunScales(problem_, columns).dense(), columns.size(),
                   wire);
}

void Codec::decode(int64_t row, Range columns, const std::byte* wire) const {
  Spare spare;
  problem_.output.write(row, columns, spare.data(), [&](std::byte* output) {
    if (wire_is_output()) {
      std::memcpy(output, wire, bytes_of(problem_.output.type(), columns.size()));
    } else {
      kernels_.decode(wire, RunScales(problem_, columns).dense(), columns.size(), output);
    }
  });
}

void Codec::combine_to_output(std::span<const std::byte* const> runs, int64_t row, Range columns) const {
  Spare spare;
  if (wire_is_output()) {
    problem_.output.write(row, columns, spare.data(), [&](std::byte* output) { combine(runs, columns, output); });
  } else {
    combine(runs, columns, spare.data());
    decode(row, columns, spare.data());
  }
}

void Codec::exchange_alone(int64_t row, Range columns, const float* product) const {
  Spare spare;
  if (wire_is_output()) {
    problem_.output.write(row, columns, spare.data(),
                          [&](std::byte* output) { encode(row, columns, product, output); });
  } else {
    encode(row, columns, product, spare.data());
    combine_to_output(std::array<const std::byte*, 1>{spare.data()}, row, columns);
  }
}

uint64_t Codec::scales_hash() const {
  if (problem_.kind != ExchangeKind::int8) return 0;
  const int64_t size = bytes_of(problem_.output.type());
  uint64_t hash = kEmptyHash;
  for (int64_t column = 0; column < problem_.columns; ++column) {
    for (const Matrix* scales : {&problem_.partial_scales, &problem_.sum_scales}) {
      uint16_t low_bits = 0;
      uint16_t high_bits = 0;
      std::memcpy(&low_bits, scales->at(0, column), sizeof low_bits);
      std::memcpy(&high_bits, scales->at(0, column) + size - sizeof high_bits, sizeof high_bits);
      hash = hash_word(uint32_t{high_bits} << 16 | low_bits, hash);
    }
  }
  return hash;
}

}  // namespace qfuse::ops
