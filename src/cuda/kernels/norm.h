// Add + norm + quantize, a block for each row. docs/add_layer_norm_quant.md has the arithmetic.
#pragma once

#include <cmath>

#include "cuda/kernels/quantize.h"
#include "problem/norm.h"

namespace qfuse::cuda {

template <typename At>
QFUSE_DEVICE Floats sum_of_inputs(const NormProblem& problem, At at) {
  const auto [x2, x1] = load_both(problem.x2, problem.x1 ? problem.x1 : problem.x2, at);
  const Floats x = problem.bias ? x2 + load(problem.bias, at) : x2;
  return problem.x1 ? x + x1 : x;
}

QFUSE_DEVICE Floats added(const NormProblem& problem, AlignedPlace at) { return sum_of_inputs(problem, at); }
// A copy in each pass would double this kernel's size, and it is the slowest to compile.
QFUSE_DEVICE_RARELY Floats added(const NormProblem& problem, Place at) { return sum_of_inputs(problem, at); }

// The passes over one row. A row that fits in the cache is read once; a longer one is added anew in each pass.
template <typename At>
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
  [[nodiscard]] QFUSE_DEVICE At place(int64_t index) const {
    if constexpr (std::is_same_v<At, AlignedPlace>) {
      return {{row_, index * kLanes, kLanes}};
    } else {
      return vector_in_row(row_, {0, problem_.width}, index);
    }
  }

  static QFUSE_DEVICE double total(const Floats& v) {
    return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
  }

  [[nodiscard]] QFUSE_DEVICE Floats x_at(At at) const {
    return cached_ ? cache()[at.column / kLanes] : added(problem_, at);
  }

  // The second pass measures from near the mean, so that a large one cancels nothing and a constant row is exact.
  QFUSE_DEVICE void measure() {
    const auto count = static_cast<double>(problem_.width);
    const Sums from_zero = team_.sum(vectors(), [&](int64_t index) {
      const Floats x = added(problem_, place(index));
      if (cached_) cache()[index] = x;
      if (cached_ && problem_.sum) store(problem_.sum, place(index), x);
      return Sums{total(x)};
    });
    const float origin = problem_.subtract_mean ? static_cast<float>(from_zero.values / count) : 0;
    const Sums from_origin = team_.sum(vectors(), [&](int64_t index) {
      const Floats gaps = within(place(index), x_at(place(index)) + splat(-origin));
      return Sums{total(gaps), total(gaps * gaps)};
    });
    const double gap = problem_.subtract_mean ? from_origin.values / count : 0;
    const double variance = from_origin.squares / count - gap * gap;
    const double factor = 1 / std::sqrt((variance < 0 ? 0 : variance) + problem_.epsilon);
    mean_ = static_cast<float>(origin + gap);
    factor_ = static_cast<float>(factor);
    shift_ = static_cast<float>((mean_ - (origin + gap)) * factor);
  }

  [[nodiscard]] QFUSE_DEVICE Floats normalized(At at) const {
    const Floats x = x_at(at);
    const Floats gamma = load_columns(problem_.gamma, at);
    const Floats beta = problem_.beta ? load_columns(problem_.beta, at) : Floats{};
    return vector_of([&](int i) { return ::fmaf(::fmaf(x[i] - mean_, factor_, shift_), gamma[i], beta[i]); });
  }

  QFUSE_DEVICE void quantize_statically(const NormOutput& output) const {
    team_.each(vectors(), [&](int64_t index) {
      const At at = place(index);
      const Floats y = normalized(at);
      const Floats scales = load_columns(output.scales, at);
      Floats values = output.quantization == Quantization::static_divide ? y / scales : y * scales;
      if (output.zero_points) values = values + load_columns(output.zero_points, at);
      store_bits<8>(output.result.codes, at, encoded<formats::Int8>(values));
    });
  }

  QFUSE_DEVICE void quantize_dynamically(const NormOutput& output) const {
    const QuantizedMatrix& result = output.result;
    const auto smoothed = [&](Place any) {
      const At at{any};
      const Floats y = normalized(at);
      return output.scales ? y * load_columns(output.scales, at) : y;
    };
    quantize_rows(result, {{row_, row_ + 1}, {0, problem_.width}}, row_, team_, smoothed, [&](uint32_t largest) {
      using namespace formats;
      if (problem_.width == 0) return kFloat32Sign | kFloat32Infinity;
      // The vendor's scale, which can differ from the quantizers' in its last bit.
      if (result.codes.type() == DataType::int8 && !result.scales.format.grouped() && largest < kFloat32Infinity)
        return bits_of_float(float_of_bits(largest) * (1 / Int8::kLargest));
      return scale_bits(result, largest);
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

template <typename At>
struct NormJob {
  // In fp32 this stays below the 48 KiB of shared memory that a block gets without asking.
  static constexpr int64_t kCacheVectors = 1280;

  NormProblem problem;

  [[nodiscard]] constexpr int64_t blocks() const { return problem.rows; }
  [[nodiscard]] constexpr int64_t cached_vectors() const {
    return problem.width <= kCacheVectors * kLanes ? ceil_div(problem.width, kLanes) : 0;
  }
  [[nodiscard]] constexpr int64_t shared_bytes() const { return kSlotsBytes + cached_vectors() * sizeof(Floats); }

  QFUSE_DEVICE void run(int64_t block) const {
    NormRow<At>(problem, block, std::is_same_v<At, AlignedPlace> || cached_vectors() > 0).run();
  }
};

// The usual case, which NormJob<AlignedPlace> can take.
inline bool is_aligned_and_cached(const NormProblem& problem) {
  const auto aligned = [](const auto&... matrices) { return (is_aligned(matrices) && ...); };
  const auto aligned_output = [&](const NormOutput& output) {
    return aligned(output.scales, output.zero_points, output.result.codes);
  };
  return problem.width % kLanes == 0 && NormJob<Place>{problem}.cached_vectors() > 0 &&
         aligned(problem.x1, problem.x2, problem.bias, problem.gamma, problem.beta, problem.sum) &&
         std::ranges::all_of(problem.outputs, aligned_output);
}

}  // namespace qfuse::cuda
