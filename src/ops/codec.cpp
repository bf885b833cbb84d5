#include "ops/codec.h"

#include <cstring>

#include "cpu/elements.h"
#include "cpu/exchange/reductions.h"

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

// Such an output will have left the nearer caches before it is read, so fetching its old values would be a waste.
bool is_large_and_plain(const ExchangeProblem& problem) {
  constexpr int64_t kLeastBytes = 8 * kMiB;
  return !problem.bias && !problem.residual && problem.output.dense_rows() &&
         bytes_of(problem.output.type(), problem.rows * problem.columns) >= kLeastBytes;
}

}  // namespace

Codec::Codec(const cpu::Kernels& kernels, const ExchangeProblem& problem)
    : all_kernels_(kernels),
      problem_(problem),
      kernels_(kernels_of(kernels, problem)),
      past_caches_(wire_is_output() && is_large_and_plain(problem)) {}

template <typename Fill>
void Codec::write_sum(int64_t row, Range columns, const Fill& fill) const {
  Spare spare;
  if (!problem_.bias && !problem_.residual) return problem_.output.write(row, columns, spare.data(), fill);
  Spare sum;
  Spare residual;
  std::array<float, kMostRunColumns> bias;
  fill(sum.data());
  if (problem_.bias) cpu::read_floats(all_kernels_, problem_.bias, 0, columns, bias.data());
  problem_.output.write(row, columns, spare.data(), [&](std::byte* output) {
    all_kernels_.add_terms[problem_.output.type()](sum.data(), problem_.bias ? bias.data() : nullptr,
                                                   problem_.residual.read(row, columns, residual.data()),
                                                   columns.size(), output);
  });
}

void Codec::encode(int64_t row, Range columns, const float* product, std::byte* wire) const {
  Spare addend;
  kernels_.encode(product, problem_.addend.read(row, columns, addend.data()), RunScales(problem_, columns).dense(),
                  columns.size(), wire);
}

void Codec::combine(std::span<const std::byte* const> runs, Range columns, std::byte* wire) const {
  kernels_.combine(runs.data(), static_cast<int>(runs.size()), RunScales(problem_, columns).dense(), columns.size(),
                   wire);
}

void Codec::finish_decoding() const {
  if (past_caches_) all_kernels_.finish_stores();
}

void Codec::decode(int64_t row, Range columns, const std::byte* wire) const {
  write_sum(row, columns, [&](std::byte* output) {
    if (wire_is_output()) {
      const int64_t bytes = bytes_of(problem_.output.type(), columns.size());
      if (past_caches_) return all_kernels_.copy_past_caches(wire, bytes, output);
      std::memcpy(output, wire, bytes);
    } else {
      kernels_.decode(wire, RunScales(problem_, columns).dense(), columns.size(), output);
    }
  });
}

void Codec::combine_to_output(std::span<const std::byte* const> runs, int64_t row, Range columns) const {
  Spare spare;
  if (wire_is_output()) {
    write_sum(row, columns, [&](std::byte* output) { combine(runs, columns, output); });
  } else {
    combine(runs, columns, spare.data());
    decode(row, columns, spare.data());
  }
}

void Codec::exchange_alone(int64_t row, Range columns, const float* product) const {
  Spare spare;
  if (wire_is_output()) {
    write_sum(row, columns, [&](std::byte* output) { encode(row, columns, product, output); });
  } else {
    encode(row, columns, product, spare.data());
    combine_to_output(std::array<const std::byte*, 1>{spare.data()}, row, columns);
  }
}

}  // namespace qfuse::ops
