#include "cpu/exchange/calibration.h"

#include <cfloat>
#include <cmath>

#include "cpu/elements.h"
#include "formats/bfloat16.h"
#include "formats/float16.h"

namespace qfuse::cpu {
namespace {

using formats::BFloat16;
using formats::Float16;

constexpr double kLargestCode = 127;

// The exchange's Q, before its clamp.
float unclamped_code(float value) { return std::nearbyint(Float16::decode(Float16::encode(value))); }
bool clips(float code) { return !(code >= -128 && code <= 127); }

// The least positive value of the type that is not below `step`, or else the largest.
float rounded_up(double step, DataType type) {
  const auto in = [&]<typename Format>(Format, double largest) {
    const auto wanted = static_cast<float>(std::clamp<double>(step, FLT_MIN, largest));
    const uint16_t code = Format::encode(wanted);
    return Format::decode(Format::decode(code) < wanted ? code + 1 : code);
  };
  if (type == DataType::float16) return in(Float16(), Float16::kLargest);
  if (type == DataType::bfloat16) return in(BFloat16(), BFloat16::decode(0x7F7F));
  return static_cast<float>(std::clamp<double>(step, FLT_MIN, FLT_MAX));
}

class Samples {
 public:
  Samples(backend::Engine& engine, const Kernels& kernels, comm::Communicator* communicator,
          const CalibrationProblem& problem)
      : engine_(engine), kernels_(kernels), communicator_(communicator), problem_(problem) {}

  [[nodiscard]] std::vector<float> read(const Matrix& matrix, int64_t row = 0) const {
    std::vector<float> values(problem_.columns);
    read_floats(kernels_, matrix, row, {0, problem_.columns}, values.data());
    return values;
  }

  void write(const Matrix& scales, const std::vector<float>& steps) const {
    write_floats(kernels_, scales, 0, {0, problem_.columns}, steps.data());
  }

  // The call carries the samples' row count, so that ranks whose shapes differ find out.
  template <typename T>
  void reduce(std::vector<T>& values, Reduction reduction) const {
    if (communicator_ == nullptr) return;
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, int64_t>);
    AllReduceProblem all = dense_all_reduce(std::is_same_v<T, float> ? DataType::float32 : DataType::int64, reduction,
                                            std::ssize(values), values.data(), values.data());
    all.given_rows = problem_.rows;
    engine_.run(all, *communicator_);
  }

  [[nodiscard]] std::vector<float> largest_partials() const {
    std::vector<float> largest(problem_.columns);
    for (const Matrix& partial : problem_.partials) {
      for (int64_t row = 0; row < problem_.rows; ++row) {
        const std::vector<float> values = read(partial, row);
        for (size_t column = 0; column < values.size(); ++column) {
          if (std::isfinite(values[column])) largest[column] = std::max(largest[column], std::abs(values[column]));
        }
      }
    }
    reduce(largest, Reduction::max);
    return largest;
  }

  // Calls `visit(column, S)` for each element, S being the sum of the ranks' codes. Returns how many of this rank's
  // clip.
  template <typename Visit>
  [[nodiscard]] int64_t for_each_sum(const std::vector<float>& steps, const Visit& visit) const {
    const int64_t columns = problem_.columns;
    const int64_t rows_at_once = std::max<int64_t>(kMiB / columns, 1);
    int64_t clipped = 0;
    for (int64_t batch = 0; batch * rows_at_once < problem_.rows; ++batch) {
      const Range rows = Range{0, problem_.rows}.slice(batch, rows_at_once);
      std::vector<float> sums(rows.size() * columns);
      for (const Matrix& partial : problem_.partials) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          clipped += add_codes(read(partial, row), steps, &sums[(row - rows.begin) * columns]);
        }
      }
      reduce(sums, Reduction::sum);
      for (int64_t i = 0; i < std::ssize(sums); ++i) visit(i % columns, sums[i]);
    }
    return clipped;
  }

 private:
  static int64_t add_codes(const std::vector<float>& values, const std::vector<float>& steps, float* sums) {
    int64_t clipped = 0;
    for (size_t column = 0; column < values.size(); ++column) {
      const float code = unclamped_code(values[column] / steps[column]);
      clipped += clips(code) ? 1 : 0;
      sums[column] += std::isnan(code) ? 0 : std::clamp(code, -128.0F, 127.0F);
    }
    return clipped;
  }

  backend::Engine& engine_;
  const Kernels& kernels_;
  comm::Communicator* communicator_;
  const CalibrationProblem& problem_;
};

}  // namespace

void Calibrator::choose_scales(const CalibrationProblem& problem, double headroom, comm::Communicator* communicator) {
  const Samples samples(engine_, kernels_, communicator, problem);
  const DataType type = problem.partial_scales.type();
  std::vector<float> steps = samples.largest_partials();
  // A column that was all zeros tells nothing, so it gets the widest range of the others.
  const float widest = std::ranges::max(steps) > 0 ? std::ranges::max(steps) : 1;
  for (float& step : steps) step = rounded_up(headroom * (step > 0 ? step : widest) / kLargestCode, type);

  std::vector<float> sum_steps(problem.columns);
  std::ignore = samples.for_each_sum(
      steps, [&](int64_t column, float sum) { sum_steps[column] = std::max(sum_steps[column], std::abs(sum)); });
  // Sums are whole numbers of the first step, so a finer one would gain nothing.
  for (int64_t column = 0; column < problem.columns; ++column) {
    sum_steps[column] = rounded_up(steps[column] * std::max(headroom * sum_steps[column] / kLargestCode, 1.0), type);
  }
  samples.write(problem.partial_scales, steps);
  samples.write(problem.sum_scales, sum_steps);
}

Clipping Calibrator::count_clipping(const CalibrationProblem& problem, comm::Communicator* communicator) {
  const Samples samples(engine_, kernels_, communicator, problem);
  const std::vector<float> steps = samples.read(problem.partial_scales);
  const std::vector<float> sum_steps = samples.read(problem.sum_scales);
  const int64_t sums = problem.rows * problem.columns;
  int64_t clipped_sums = 0;
  std::vector<int64_t> counts{
      sums * std::ssize(problem.partials), samples.for_each_sum(steps, [&](int64_t column, float sum) {
        clipped_sums += clips(unclamped_code(sum * (steps[column] / sum_steps[column]))) ? 1 : 0;
      })};
  samples.reduce(counts, Reduction::sum);
  return {.partials = counts[0], .clipped_partials = counts[1], .sums = sums, .clipped_sums = clipped_sums};
}

}  // namespace qfuse::cpu
