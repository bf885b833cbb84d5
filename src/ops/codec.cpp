#include "ops/codec.h"

#include "cpu/exchange/reductions.h"

namespace qfuse::ops {
namespace {

// The int8 exchange's scales for a run, made dense.
class RunScales {
 public:
  RunScales(const ExchangeProblem& problem, Range columns)
      : dense_{problem.partial_scales.read(0, columns, spare_.data()),
               problem.sum_scales.read(0, columns, spare_.data() + spare_.size() / 2)} {}

  [[nodiscard]] cpu::WireScales dense() const { return dense_; }

 private:
  cpu::Run spare_;
  cpu::WireScales dense_;
};

cpu::CodecKernels kernels_of(const cpu::Kernels& kernels, const ExchangeProblem& problem) {
  const DataType type = problem.type;
  cpu::CodecKernels result{};
  if (is_layer_float(type)) result = kernels.codecs.at(static_cast<size_t>(problem.kind))[type];
  if (problem.kind == ExchangeKind::plain) result.combine = cpu::reduction_kernel(kernels, type, problem.reduction);
  return result;
}

}  // namespace

Codec::Codec(const cpu::Kernels& kernels, const ExchangeProblem& problem, const cpu::EpiloguePlan& plan,
             const Epilogue& epilogue)
    : problem_(problem), plan_(plan), epilogue_(epilogue), kernels_(kernels_of(kernels, problem)) {}

void Codec::encode(Range columns, const float* product, const std::byte* addend, std::byte* wire) const {
  kernels_.encode(product, addend, RunScales(problem_, columns).dense(), columns.size(), wire);
}

void Codec::combine(std::span<const std::byte* const> runs, Range columns, std::byte* wire) const {
  kernels_.combine(runs.data(), static_cast<int>(runs.size()), RunScales(problem_, columns).dense(), columns.size(),
                   wire);
}

void Codec::decode(int64_t row, Range columns, const std::byte* wire) const {
  if (wire_is_sum()) return plan_.from_stored_sum(epilogue_, row, columns, wire);
  plan_.from_sum(epilogue_, row, columns, [&](std::byte* sum) {
    kernels_.decode(wire, RunScales(problem_, columns).dense(), columns.size(), sum);
  });
}

void Codec::combine_to_output(std::span<const std::byte* const> runs, int64_t row, Range columns) const {
  if (wire_is_sum())
    return plan_.from_sum(epilogue_, row, columns, [&](std::byte* sum) { combine(runs, columns, sum); });
  cpu::Run wire;
  combine(runs, columns, wire.data());
  decode(row, columns, wire.data());
}

void Codec::exchange_alone(int64_t row, Range columns, const float* product, const std::byte* addend) const {
  cpu::Run wire;
  encode(columns, product, addend, wire.data());
  combine_to_output(std::array<const std::byte*, 1>{wire.data()}, row, columns);
}

}  // namespace qfuse::ops
