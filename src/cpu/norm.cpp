#include "cpu/norm.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "formats/float32.h"

namespace qfuse::cpu {
namespace {

// A row up to this long stays in cache between the passes. A longer one is cut into runs of at most this length,
// and each pass adds the inputs anew.
constexpr int64_t kRunLength = 16384;

struct Scratch {
  // The padding keeps the arrays' elements out of the same cache sets.
  using Run = std::array<float, kRunLength + 80>;
  Run x;
  Run t;
  std::array<Run, 4> spare;  // for strided tensors
  Run codes;
};

Moments merged(const Moments& a, const Moments& b) {
  const double count = a.count + b.count;
  const double gap = b.mean - a.mean;
  return {count, a.mean + gap * (b.count / count), a.squares + b.squares + gap * gap * (a.count * b.count / count)};
}

float dynamic_scale(float largest) { return std::isfinite(largest) ? largest * (1.0F / 127) : NAN; }

void write_row_scale(const NormOutput& output, int64_t row, float scale) {
  std::memcpy(output.row_scales.at(row, 0), &scale, sizeof scale);
}

// The passes over one run of one row. add() comes first.
class Run {
 public:
  Run(const Context& context, const NormProblem& problem, const Worker& worker, int64_t row, Range columns)
      : problem_(problem),
        kernels_(context.kernels().norm[problem.x1.type()]),
        scratch_(worker.scratch<Scratch>()),
        row_(row),
        columns_(columns) {}

  Moments add(bool write_sum) {
    Moments moments;
    const auto add_into = [&](std::byte* sum) {
      moments = kernels_.add(read(problem_.x1, 0), read(problem_.x2, 1), read(problem_.bias, 2), columns_.size(),
                             scratch_.x.data(), sum);
    };
    if (write_sum && problem_.sum) {
      problem_.sum.write(row_, columns_, spare(3), add_into);
    } else {
      add_into(nullptr);
    }
    return moments;
  }

  void quantize_static(const Moments& moments, int index) {
    const NormOutput& output = problem_.outputs.at(index);
    const auto& kernels = problem_.quantization == Quantization::static_divide ? kernels_.divide : kernels_.multiply;
    write_codes(output, [&](std::byte* codes) {
      kernels[output.scales.type()](scratch_.x.data(), normalization(moments, output), columns_.size(), codes,
                                    {in_next_row(problem_.x1), in_next_row(problem_.x2)});
    });
  }

  // Returns max|t|.
  float smooth(const Moments& moments, int index) {
    return kernels_.smooth(scratch_.x.data(), normalization(moments, problem_.outputs.at(index)), columns_.size(),
                           t(index), {in_next_row(problem_.x1), in_next_row(problem_.sum)});
  }

  void round(float scale, int index) {
    const NormOutput& output = problem_.outputs.at(index);
    write_codes(output, [&](std::byte* codes) {
      kernels_.round(t(index), scale, columns_.size(), codes, {in_next_row(problem_.x2), in_next_row(output.codes)});
    });
  }

 private:
  std::byte* spare(int index) { return reinterpret_cast<std::byte*>(scratch_.spare.at(index).data()); }
  const std::byte* read(const Matrix& matrix, int spare_index) {
    return matrix.read(row_, columns_, spare(spare_index));
  }

  // The last output may overwrite x, which halves what the cache must hold.
  float* t(int index) { return index + 1 == problem_.output_count ? scratch_.x.data() : scratch_.t.data(); }

  const std::byte* in_next_row(const Matrix& matrix) {
    const bool worth_it = matrix && row_ + 1 < problem_.rows && columns_.size() == problem_.width;
    return worth_it ? matrix.at(row_ + 1, 0) : reinterpret_cast<const std::byte*>(scratch_.x.data());
  }

  template <typename Fill>
  void write_codes(const NormOutput& output, const Fill& fill) {
    output.codes.write(row_, columns_, reinterpret_cast<std::byte*>(scratch_.codes.data()), fill);
  }

  Normalization normalization(const Moments& moments, const NormOutput& output) {
    const double factor = 1 / std::sqrt(moments.squares / moments.count + problem_.epsilon);
    const auto mean = static_cast<float>(moments.mean);
    return {.mean = mean,
            .factor = static_cast<float>(factor),
            .shift = static_cast<float>((mean - moments.mean) * factor),
            .gamma = read(problem_.gamma, 0),
            .beta = read(problem_.beta, 1),
            .scales = read(output.scales, 2),
            .zero_points = read(output.zero_points, 3)};
  }

  const NormProblem& problem_;
  const NormKernels& kernels_;
  Scratch& scratch_;
  int64_t row_;
  Range columns_;
};

void normalize_short_row(const Context& context, const NormProblem& problem, const Worker& worker, int64_t row) {
  Run run(context, problem, worker, row, {0, problem.width});
  const Moments moments = run.add(true);
  for (int index = 0; index < problem.output_count; ++index) {
    if (problem.quantization == Quantization::dynamic) {
      const float scale = dynamic_scale(run.smooth(moments, index));
      run.round(scale, index);
      write_row_scale(problem.outputs.at(index), row, scale);
    } else {
      run.quantize_static(moments, index);
    }
  }
}

// The threads share the row. Its runs are cut by its width alone and merged in order, so they cannot change its bits.
void normalize_long_row(Context& context, const NormProblem& problem, int64_t row) {
  const int64_t length = even_length(problem.width, kRunLength, kCacheLine);
  const int64_t runs = ceil_div(problem.width, length);
  const auto for_each_run = [&](const auto& pass) {
    context.run_over({0, runs}, length * bytes_of(DataType::float32), [&](Range share, const Worker& worker) {
      for (int64_t number = share.begin; number < share.end; ++number) {
        Run run(context, problem, worker, row, Range{0, problem.width}.slice(number, length));
        pass(run, number);
      }
    });
  };

  std::vector<Moments> parts(runs);
  for_each_run([&](Run& run, int64_t number) { parts[number] = run.add(false); });
  Moments moments = parts[0];
  for (int64_t number = 1; number < runs; ++number) moments = merged(moments, parts[number]);

  const bool dynamic = problem.quantization == Quantization::dynamic;
  std::array<float, 2> scales{};
  for (int index = 0; dynamic && index < problem.output_count; ++index) {
    std::vector<uint32_t> largest(runs);
    for_each_run([&](Run& run, int64_t number) {
      run.add(false);
      largest[number] = formats::bits_of_float(run.smooth(moments, index));
    });
    scales.at(index) = dynamic_scale(formats::float_of_bits(std::ranges::max(largest)));
    write_row_scale(problem.outputs.at(index), row, scales.at(index));
  }

  // The sum may replace an input, so only this last pass writes it.
  for_each_run([&](Run& run, int64_t /*number*/) {
    run.add(true);
    for (int index = 0; index < problem.output_count; ++index) {
      if (dynamic) {
        run.smooth(moments, index);
        run.round(scales.at(index), index);
      } else {
        run.quantize_static(moments, index);
      }
    }
  });
}

}  // namespace

void add_norm_quant(Context& context, const NormProblem& problem) {
  if (problem.width == 0) {
    for (int index = 0; problem.quantization == Quantization::dynamic && index < problem.output_count; ++index) {
      for (int64_t row = 0; row < problem.rows; ++row) write_row_scale(problem.outputs.at(index), row, -INFINITY);
    }
  } else if (problem.width > kRunLength) {
    for (int64_t row = 0; row < problem.rows; ++row) normalize_long_row(context, problem, row);
  } else {
    context.run_over({0, problem.rows}, problem.width * bytes_of(DataType::float32),
                     [&](Range rows, const Worker& worker) {
                       for (int64_t row = rows.begin; row < rows.end; ++row)
                         normalize_short_row(context, problem, worker, row);
                     });
  }
}

}  // namespace qfuse::cpu
