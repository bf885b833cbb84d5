// Add + norm + quantize, a block for each row, in any layout and of any width. rows.h has a faster kernel for most.
// docs/add_layer_norm_quant.md has the arithmetic.
#pragma once

#include <cmath>

#include "cuda/kernels/quantize.h"
#include "problem/norm.h"

namespace qfuse::cuda {

// A copy in each pass would double this kernel's size, and it is the slowest to compile.
QFUSE_DEVICE_RARELY Floats added(const NormProblem& problem, Place at) {
  const auto [x2, x1] = load_both(problem.x2, problem.x1 ? problem.x1 : problem.x2, at);
  const Floats x = problem.bias ? x2 + load(problem.bias, at) : x2;
  return problem.x1 ? x + x1 : x;
}

// As scale_bits, but for the vendor's int8 scale, which can differ from the quantizers' in its last bit.
QFUSE_DEVICE uint32_t norm_scale_bits(const QuantizedMatrix& result, uint32_t largest) {
  using namespace formats;
  if (result.codes.type() == DataType::int8 && !result.scales.format.grouped() && largest < kFloat32Infinity)
    return bits_of_float(float_of_bits(largest) * (1 / Int8::kLargest));
  return scale_bits(result, largest);
}

// The passes over one row. A row that fits in the cache is read once; a longer one is added anew in each pass.
class NormRow {
 public:
  QFUSE_DEVICE NormRow(const NormProblem& problem, int64_t row, bool cached)
      : problem_(problem), row_(row), cached_(cached) {}

  QFUSE_DEVICE void run() {
    measure();
    for (int index = 0; index < problem_.output_count; ++index) {
      const NormOutput& output = problem_.outputs[index];
      output.quantization == Quantization::dynamic ? quantize_dynamically(output) : quantize_statically(output);
    }
    if (cached_ || !problem_.sum) return;
    // The sum may replace an input, so it waits until no thread needs that any more.
    barrier();
    team_.each(vectors(), [&](int64_t index) { store(problem_.sum, place(index), added(problem_, place(index))); });
  }

 private:
  static QFUSE_DEVICE Floats* cache() { return reinterpret_cast<Floats*>(shared_memory() + kSlotsBytes); }
  [[nodiscard]] QFUSE_DEVICE int64_t vectors() const { return ceil_div(problem_.width, kLanes); }
  [[nodiscard]] QFUSE_DEVICE Place place(int64_t index) const {
    return vector_in_row(row_, {0, problem_.width}, index);
  }

  [[nodiscard]] QFUSE_DEVICE Floats x_at(Place at) const {
    return cached_ ? cache()[at.column / kLanes] : added(problem_, at);
  }

  // The second pass measures from near the mean, so that a large one cancels nothing and a constant row is exact.
  QFUSE_DEVICE void measure() {
    const auto count = static_cast<double>(problem_.width);
    const Sums from_zero = team_.sum(vectors(), [&](int64_t index) {
      const Floats x = added(problem_, place(index));
      if (cached_) cache()[index] = x;
      if (cached_ && problem_.sum) store(problem_.sum, place(index), x);
      return Sums{total_of(x)};
    });
    const float origin = problem_.subtract_mean ? static_cast<float>(from_zero.values / count) : 0;
    const Sums from_origin = team_.sum(vectors(), [&](int64_t index) {
      const Floats gaps = within(place(index), x_at(place(index)) + splat(-origin));
      return Sums{total_of(gaps), total_of(gaps * gaps)};
    });
    const double gap = problem_.subtract_mean ? from_origin.values / count : 0;
    const double variance = from_origin.squares / count - gap * gap;
    const double factor = 1 / std::sqrt((variance < 0 ? 0 : variance) + problem_.epsilon);
    mean_ = static_cast<float>(origin + gap);
    factor_ = static_cast<float>(factor);
    shift_ = static_cast<float>((mean_ - (origin + gap)) * factor);
  }

  [[nodiscard]] QFUSE_DEVICE Floats normalized(Place at) const {
    const Floats x = x_at(at);
    const Floats gamma = load_columns(problem_.gamma, at);
    const Floats beta = problem_.beta ? load_columns(problem_.beta, at) : Floats{};
    return vector_of([&](int i) { return ::fmaf(::fmaf(x[i] - mean_, factor_, shift_), gamma[i], beta[i]); });
  }

  QFUSE_DEVICE void quantize_statically(const NormOutput& output) const {
    team_.each(vectors(), [&](int64_t index) {
      const Place at = place(index);
      const Floats y = normalized(at);
      const Floats scales = load_columns(output.scales, at);
      Floats values = output.quantization == Quantization::static_divide ? y / scales : y * scales;
      if (output.zero_points) values = values + load_columns(output.zero_points, at);
      store_bits<8>(output.result.codes, at, encoded<formats::Int8>(values));
    });
  }

  QFUSE_DEVICE void quantize_dynamically(const NormOutput& output) const {
    const QuantizedMatrix& result = output.result;
    const auto smoothed = [&](Place at) {
      const Floats y = normalized(at);
      return output.scales ? y * load_columns(output.scales, at) : y;
    };
    quantize_rows(result, {{row_, row_ + 1}, {0, problem_.width}}, row_, team_, smoothed, [&](uint32_t largest) {
      return problem_.width == 0 ? formats::kFloat32Sign | formats::kFloat32Infinity : norm_scale_bits(result, largest);
    });
  }

  const NormProblem& problem_;
  Team team_;
  int64_t row_;
  bool cached_;
  float mean_ = 0;
  float factor_ = 0;
  float shift_ = 0;  // makes up for the rounding of the mean
};

struct NormJob {
  // In fp32 this stays below the 48 KiB of shared memory that a block gets without asking.
  static constexpr int64_t kCacheVectors = 1280;

  NormProblem problem;

  [[nodiscard]] constexpr int64_t blocks() const { return problem.rows; }
  [[nodiscard]] constexpr int64_t cached_vectors() const {
    return problem.width <= kCacheVectors * kLanes ? ceil_div(problem.width, kLanes) : 0;
  }
  [[nodiscard]] constexpr int64_t shared_bytes() const { return kSlotsBytes + cached_vectors() * sizeof(Floats); }

  QFUSE_DEVICE void run(int64_t block) const { NormRow(problem, block, cached_vectors() > 0).run(); }
};

}  // namespace qfuse::cuda
