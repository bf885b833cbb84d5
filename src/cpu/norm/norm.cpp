#include "cpu/norm/norm.h"

#include <cmath>
#include <utility>
#include <vector>

#include "cpu/matmul/blocking.h"
#include "cpu/norm/moments.h"
#include "cpu/quantize/quantize.h"

namespace qfuse::cpu {
namespace {

// A row up to this long stays in cache between the passes. A longer one is cut into runs of at most this length,
// and each pass adds the inputs anew.
constexpr int64_t kRunLength = RunQuantizer::kMostColumns;

// Smaller inputs are likely to be in a cache, from which the hardware fetches them well enough.
constexpr int64_t kLeastFetchedBytes = 2 * kMiB;
// With tensors this large, the first outputs have left the last-level cache before the call ends.
constexpr int64_t kLeastUncachedBytes = 12 * kMiB;

struct NormScratch {
  using Run = ScratchArray<float, kRunLength, 5>;
  Run x;
  Run t;
  // For strided tensors: five that change with the row, then gamma, beta and two for each output.
  std::array<Run, 11> spare;
};

bool needs_largest_of_row(const NormOutput& output) {
  return output.quantization == Quantization::dynamic && !output.result.scales.format.grouped();
}

// The vendor's scale, which can differ from the quantizers' in its last bit.
float int8_scale(float largest) { return std::isfinite(largest) ? largest * (1.0F / 127) : NAN; }

// The passes over some columns, of one row after another. In each row add() comes first.
class Passes {
 public:
  Passes(const Context& context, const NormProblem& problem, const Worker& worker, Range columns)
      : problem_(problem), all_kernels_(context.kernels()), scratch_(worker.scratch<NormScratch>()), columns_(columns) {
    const std::byte* const gamma = problem.gamma.read(0, columns, spare(5));
    const std::byte* const beta = problem.beta.read(0, columns, spare(6));
    for (int index = 0; index < problem.output_count; ++index) {
      const NormOutput& output = problem.outputs.at(index);
      by_.at(index) = {0,
                       0,
                       0,
                       gamma,
                       beta,
                       output.scales.read(0, columns, spare(7 + 2 * index)),
                       output.zero_points.read(0, columns, spare(8 + 2 * index))};
    }
  }

  Passes(const Passes&) = delete;
  Passes& operator=(const Passes&) = delete;
  ~Passes() {
    if (size_ >= kLeastUncachedBytes) all_kernels_.finish_stores();
  }

  Moments add(int64_t row, bool write_sum) {
    return add_with(row, write_sum, [&](Addition job) {
      return kernels_.add(job, {next_inputs(0), past_caches(problem_.sum)});
    });
  }

  // For whole rows.
  void run_all(Range rows) {
    normalize_by(add(rows.begin, true));
    run_overlapped({rows.begin + 1, rows.end});
    while (true) {
      for (int index = 0; index < problem_.output_count; ++index) quantize(index, 0);
      if (row_ + 1 == rows.end) return;
      normalize_by(add(row_ + 1, true));
    }
  }

  void normalize_by(const Moments& moments) {
    for (Normalization& by : by_) standardize(by, moments, problem_.subtract_mean, problem_.epsilon);
  }

  // Makes t, which is what gets quantized, and returns max|t|.
  float smooth(int index) {
    const float largest =
        kernels_.smooth(scratch_.x.data(), by_.at(index), columns_.size(), t(index), {next_inputs(1), false});
    if (!problem_.outputs.at(index).result.rotated) return largest;
    all_kernels_.rotate(t(index), columns_.size());
    return all_kernels_.largest(t(index), columns_.size());
  }

  // `largest` is max|t| in the rest of the row.
  void quantize(int index, float largest) {
    const NormOutput& output = problem_.outputs.at(index);
    const Matrix& codes = output.result.codes;
    if (output.quantization != Quantization::dynamic) {
      const auto& kernels = output.quantization == Quantization::static_divide ? kernels_.divide : kernels_.multiply;
      codes.write(row_, columns_, spare(4), [&](std::byte* dense) {
        kernels[output.scales.type()](scratch_.x.data(), by_.at(index), columns_.size(), dense,
                                      {next_inputs(1), past_caches(codes)});
      });
      return;
    }
    largest = larger(largest, smooth(index));
    const RunQuantizer quantizer(all_kernels_, output.result, problem_.width, spare(4));
    if (!needs_largest_of_row(output)) return quantizer.encode_groups(row_, columns_, t(index));
    const float scale =
        codes.type() == DataType::int8 ? round(index, largest) : quantizer.encode(row_, columns_, t(index), largest);
    if (columns_.begin == 0) quantizer.write_scale(row_, 0, scale);
  }

 private:
  template <typename Kernel>
  Moments add_with(int64_t row, bool write_sum, const Kernel& kernel) {
    row_ = row;
    Moments moments;
    const auto add_into = [&](std::byte* sum) {
      moments = kernel({problem_.x1.read(row, columns_, spare(0)), problem_.x2.read(row, columns_, spare(1)),
                        problem_.bias.read(row, columns_, spare(2)), columns_.size(), scratch_.x.data(), sum});
    };
    if (write_sum && problem_.sum) {
      problem_.sum.write(row, columns_, spare(3), add_into);
    } else {
      add_into(nullptr);
    }
    return moments;
  }

  // Where a kernel allows it, adds these rows and finishes all before the last, which it leaves as add() and
  // normalize_by() would. Otherwise it does nothing.
  void run_overlapped(Range rows) {
    const NormOutput& output = problem_.outputs.front();
    const bool usual = problem_.output_count == 1 && problem_.x1 && !problem_.bias && !output.zero_points &&
                       output.result.codes.type() == DataType::int8 && output.result.codes.dense_rows() &&
                       !output.result.rotated;
    if (!usual || kernels_.add_and_round == nullptr) return;
    // That loop leaves the fetching to the hardware, where the separate passes fetch the next row themselves.
    if (size_ >= kLeastFetchedBytes && !this_processor().follows_streams) return;
    static constinit std::array<float, kRunLength> zeros{};
    if (!problem_.beta) by_.front().beta = reinterpret_cast<const std::byte*>(zeros.data());
    EarlierRows earlier{{}, nullptr, past_caches(output.result.codes), scratch_.t.data(), 1, 0};
    if (output.quantization == Quantization::static_divide) {
      overlap_static_scales(rows, output, earlier);
    } else if (needs_largest_of_row(output) && !output.scales) {
      overlap_dynamic_scales(rows, output.result, earlier);
    }
  }

  void overlap_static_scales(Range rows, const NormOutput& output, EarlierRows& earlier) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      earlier.codes = output.result.codes.at(row - 1, 0);
      add_overlapped(row, kernels_.add_and_divide[output.scales.type()], earlier);
    }
  }

  // A row's scale is known one turn after it was added, so its codes are written in the turn after that.
  void overlap_dynamic_scales(Range rows, const QuantizedMatrix& result, EarlierRows& earlier) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      add_overlapped(row, kernels_.add_and_round, earlier);
      earlier.codes = result.codes.at(row - 1, 0);
      earlier.scale = int8_scale(earlier.largest);
      RunQuantizer(all_kernels_, result, problem_.width, nullptr).write_scale(row - 1, 0, earlier.scale);
      if (row + 1 < rows.end && has_quick_quotients(earlier.scale)) continue;
      kernels_.round(earlier.t, earlier.scale, columns_.size(), std::exchange(earlier.codes, nullptr),
                     earlier.past_caches);
    }
  }

  void add_overlapped(int64_t row, NormKernels::Overlapped* kernel, EarlierRows& earlier) {
    earlier.by = by_.front();
    normalize_by(add_with(row, true, [&](Addition job) {
      return kernel(job, {{}, past_caches(problem_.sum)}, earlier);
    }));
  }

  float round(int index, float largest) {
    const Matrix& codes = problem_.outputs.at(index).result.codes;
    const float scale = int8_scale(largest);
    codes.write(row_, columns_, spare(4),
                [&](std::byte* dense) { kernels_.round(t(index), scale, columns_.size(), dense, past_caches(codes)); });
    return scale;
  }

  std::byte* spare(int index) { return reinterpret_cast<std::byte*>(scratch_.spare.at(index).data()); }

  // The last output may overwrite x, which halves what the cache must hold.
  float* t(int index) { return index + 1 == problem_.output_count ? scratch_.x.data() : scratch_.t.data(); }

  // The first pass fetches the even cache lines of the next row, and the second the odd ones.
  [[nodiscard]] std::array<const std::byte*, 2> next_inputs(int pass) const {
    if (size_ < kLeastFetchedBytes || row_ + 1 == problem_.rows || columns_.size() != problem_.width) return {};
    const auto start = [&](const Matrix& input) { return input.at(row_ + 1, 0) + pass * kCacheLine; };
    return {start(problem_.x1 ? problem_.x1 : problem_.x2), start(problem_.x2)};
  }

  // An output that replaces an input is in the cache already.
  [[nodiscard]] bool past_caches(const Matrix& output) const {
    return size_ >= kLeastUncachedBytes && output.dense_rows() && output.at(0, 0) != problem_.x1.at(0, 0) &&
           output.at(0, 0) != problem_.x2.at(0, 0);
  }

  const NormProblem& problem_;
  int64_t size_ = bytes_of(problem_.x2.type(), problem_.rows* problem_.width);
  const Kernels& all_kernels_;
  const NormKernels& kernels_ = all_kernels_.norm[problem_.x2.type()];
  NormScratch& scratch_;
  Range columns_;
  int64_t row_ = 0;
  std::array<Normalization, 2> by_{};
};

void normalize_short_rows(Context& context, const NormProblem& problem) {
  context.run_over({0, problem.rows}, bytes_of(DataType::float32, problem.width),
                   [&](Range rows, const Worker& worker) {
                     Passes(context, problem, worker, {0, problem.width}).run_all(rows);
                   });
}

// The threads share the row. Its runs are cut by its width alone and merged in order, so they cannot change its bits.
void normalize_long_row(Context& context, const NormProblem& problem, int64_t row) {
  const int64_t length = even_length(problem.width, kRunLength, kBlockSide);
  const int64_t runs = ceil_div(problem.width, length);
  const auto for_each_run = [&](const auto& pass) {
    context.run_over({0, runs}, bytes_of(DataType::float32, length), [&](Range share, const Worker& worker) {
      for (int64_t run = share.begin; run < share.end; ++run) {
        Passes passes(context, problem, worker, Range{0, problem.width}.slice(run, length));
        pass(passes, run);
      }
    });
  };

  std::vector<Moments> parts(runs);
  for_each_run([&](Passes& passes, int64_t run) { parts[run] = passes.add(row, false); });
  Moments moments = parts[0];
  for (int64_t run = 1; run < runs; ++run) moments = merged(moments, parts[run]);

  std::array<float, 2> largest{};
  for (int index = 0; index < problem.output_count; ++index) {
    if (!needs_largest_of_row(problem.outputs.at(index))) continue;
    std::vector<float> sizes(runs);
    for_each_run([&](Passes& passes, int64_t run) {
      passes.add(row, false);
      passes.normalize_by(moments);
      sizes[run] = passes.smooth(index);
    });
    for (const float size : sizes) largest.at(index) = larger(largest.at(index), size);
  }

  // The sum may replace an input, so only this last pass writes it.
  for_each_run([&](Passes& passes, int64_t /*run*/) {
    passes.add(row, true);
    passes.normalize_by(moments);
    for (int index = 0; index < problem.output_count; ++index) passes.quantize(index, largest.at(index));
  });
}

void finish_empty_rows(const Context& context, const NormProblem& problem) {
  for (int index = 0; index < problem.output_count; ++index) {
    const NormOutput& output = problem.outputs.at(index);
    if (!needs_largest_of_row(output)) continue;
    const RunQuantizer quantizer(context.kernels(), output.result, 0, nullptr);
    for (int64_t row = 0; row < problem.rows; ++row) quantizer.write_scale(row, 0, -INFINITY);
  }
}

}  // namespace

void add_norm_quant(Context& context, const NormProblem& problem) {
  if (problem.width == 0) {
    finish_empty_rows(context, problem);
  } else if (problem.width <= kRunLength) {
    normalize_short_rows(context, problem);
  } else {
    for (int64_t row = 0; row < problem.rows; ++row) normalize_long_row(context, problem, row);
  }
}

}  // namespace qfuse::cpu
