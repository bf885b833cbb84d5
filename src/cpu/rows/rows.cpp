// Each thread takes whole rows. A row is measured first, for its norm and for any scale that covers all of it, and is
// then written a run at a time. A row of one run is computed only once, as its values are still there.
#include "cpu/rows/rows.h"

#include <cstring>
#include <limits>

#include "cpu/elements.h"
#include "cpu/norm/moments.h"
#include "cpu/quantize/quantize.h"
#include "cpu/rows/row_runs.h"

namespace qfuse::cpu {
namespace {

struct RowScratch {
  RowRun first;   // the norm's x
  RowRun values;  // what the outputs are made from
  RowRun smoothed;
  std::array<RowRun, 5> spare;
  ScratchArray<float, kRowRun / kMxDepth> group_scales;
  ScratchArray<std::byte, kRowRun / kMxDepth> mx_codes;
  ColumnRanges ranges;
  // Gamma and beta, or the gate's scales and biases.
  std::array<ParameterRun, 4> of_source;
  // For each output, its scales or smoothing, and its offsets.
  std::array<std::array<ParameterRun, 2>, 3> of_outputs;
};

// The values of a run, which a source makes from the inputs.
class RowSource {
 public:
  RowSource(const Kernels& kernels, const RowsProblem& problem, RowScratch& scratch, const RowStreams& streams)
      : kernels_(kernels), problem_(problem), scratch_(scratch), streams_(streams) {}

  [[nodiscard]] int64_t runs() const { return runs_; }
  [[nodiscard]] Range run(int64_t index) const { return Range{0, problem_.width}.slice(index, kRowRun); }

  void start(int64_t row) {
    row_ = row;
    held_ = -1;
    if (problem_.norm) find_statistics(*problem_.norm);
  }

  // Leaves a run's values in the scratch, and returns max|value|. `factors` apply only without a norm or a gate. In its
  // last pass a long row writes its sum, which may replace an input.
  float make(int64_t index, bool last_pass, const float* factors) {
    if (index == held_ && runs_ == 1) return largest_;
    held_ = index;
    const Range columns = run(index);
    if (problem_.norm) {
      if (runs_ > 1) add(*problem_.norm, columns, last_pass);
      return largest_ = normalize(*problem_.norm, columns, true, scratch_.values.data());
    }
    float* const values = scratch_.values.data();
    if (problem_.gate)
      return largest_ = kernels_.rows.gate(gate_job(*problem_.gate, columns), values, all_ahead(columns));
    const Elements input = in_place(columns);
    return largest_ = kernels_.rows.load[input.type](input.data, factors, columns.size(), values, {});
  }

  Elements in_place(Range columns) { return {problem_.input.read(row_, columns, spare(0)), problem_.input.type()}; }

  // Whether store() can take the place of make() and a pass over its values.
  [[nodiscard]] bool stores_at_once(const RowOutput& output) const {
    const DataType type = output.values.type();
    return problem_.outputs.size() == 1 && is_layer_float(type) && !output.before_beta &&
           (problem_.norm || (problem_.gate && type == problem_.input.type()));
  }

  void store(Range columns, const Matrix& output, std::byte* dense) {
    if (problem_.gate)
      return kernels_.rows.store_gated[output.type()](gate_job(*problem_.gate, columns), dense,
                                                      all_ahead(columns, output));
    const RowNorm& norm = problem_.norm.value();  // NOLINT(bugprone-unchecked-optional-access)
    if (runs_ > 1) add(norm, columns, true);
    kernels_.rows.store_normalized[output.type()](x_, with_terms(norm, columns, true), columns.size(), dense,
                                                  while_writing(columns, output));
  }

  // For the run that make() was last given.
  float normalize(const RowNorm& norm, Range columns, bool with_beta, float* values) {
    return kernels_.rows.normalize(x_, with_terms(norm, columns, with_beta), columns.size(), values, {});
  }

  // The longest passes fetch the next run, so that memory is busy during the arithmetic.
  [[nodiscard]] RowTraffic while_writing(Range columns, const Matrix& output) const {
    if (problem_.gate) return streams_.fetching(problem_.rows, 0, 0, output);
    return problem_.norm ? ahead(columns, 1, output) : all_ahead(columns, output);
  }

 private:
  // The row and the column at which the next run starts.
  [[nodiscard]] std::array<int64_t, 2> after(Range columns) const {
    return columns.end == problem_.width ? std::array<int64_t, 2>{row_ + 1, 0} : std::array{row_, columns.end};
  }

  [[nodiscard]] RowTraffic ahead(Range columns, int pass, const Matrix& output) const {
    const auto [row, column] = after(columns);
    return streams_.fetching(row, column, pass, output);
  }

  std::byte* spare(int index) { return bytes_in(scratch_.spare.at(index)); }

  [[nodiscard]] RowTraffic all_ahead(Range columns, const Matrix& output = {}) const {
    const auto [row, column] = after(columns);
    return streams_.fetching_all(row, column, output);
  }

  const Normalization& with_terms(const RowNorm& norm, Range columns, bool with_beta) {
    const auto parameter = [&](int index, const Matrix& matrix) {
      return reinterpret_cast<const std::byte*>(scratch_.of_source.at(index).of(kernels_, matrix, 0, columns));
    };
    by_.gamma = parameter(0, norm.gamma);
    by_.beta = with_beta ? parameter(1, norm.beta) : nullptr;
    return by_;
  }

  Moments add(const RowNorm& norm, Range columns, bool write_sum) {
    // Inputs of different types are all widened.
    const auto differs = [&](const Matrix& other) { return other && other.type() != problem_.input.type(); };
    const DataType type = differs(norm.residual) || differs(norm.bias) ? DataType::float32 : problem_.input.type();
    const auto read = [&](const Matrix& input, int index) -> const std::byte* {
      if (!input || input.type() == type) return input.read(row_, columns, spare(index));
      read_floats(kernels_, input, row_, columns, scratch_.spare.at(index).data());
      return spare(index);
    };
    Moments moments;
    const auto add_into = [&](std::byte* sum) {
      moments = kernels_.norm[type].add(
          {read(norm.residual, 0), read(problem_.input, 1), read(norm.bias, 2), columns.size(), x_, sum},
          ahead(columns, 0, norm.sum).traffic);
    };
    if (write_sum && norm.sum) {
      norm.sum.write(row_, columns, spare(3), add_into);
    } else {
      add_into(nullptr);
    }
    // An infinity makes the mean square infinite, but the moments about the mean NaN.
    if (!norm.subtract_mean && !std::isfinite(moments.mean + moments.squares) && !columns.empty())
      return {moments.count, 0, std::isnan(kernels_.largest(x_, columns.size())) ? NAN : INFINITY};
    return moments;
  }

  void find_statistics(const RowNorm& norm) {
    Moments moments = add(norm, run(0), runs_ == 1);
    for (int64_t index = 1; index < runs_; ++index) moments = merged(moments, add(norm, run(index), false));
    standardize(by_, moments, norm.subtract_mean, norm.epsilon);
    if (norm.means) std::memcpy(norm.means.at(row_, 0), &by_.mean, sizeof(float));
    if (norm.rstds) std::memcpy(norm.rstds.at(row_, 0), &by_.factor, sizeof(float));
  }

  GateJob gate_job(const RowGate& gate, Range columns) {
    const auto half = [&](int index, const Matrix& input) {
      const Matrix& bias = gate.biases.at(index);
      const bool integer_bias = bias.type() == DataType::int32;
      return GateJob::Half{input.read(row_, columns, spare(index)),
                           integer_bias ? bias.read(0, columns, spare(2 + index)) : nullptr,
                           scratch_.of_source.at(index).of(kernels_, gate.column_scales.at(index), 0, columns),
                           integer_bias ? nullptr : scratch_.of_source.at(2 + index).of(kernels_, bias, 0, columns)};
    };
    return {{half(0, problem_.input), half(1, gate.up)},
            problem_.input.type(),
            gate.row_scales ? read_float(gate.row_scales, row_, 0) : 1,
            columns.size()};
  }

  const Kernels& kernels_;
  const RowsProblem& problem_;
  RowScratch& scratch_;
  const RowStreams& streams_;
  int64_t runs_ = std::max<int64_t>(ceil_div(problem_.width, kRowRun), 1);
  // The norm works in place, which spares the first-level cache, unless an output needs x again.
  float* x_ =
      (std::ranges::any_of(problem_.outputs, &RowOutput::before_beta) ? scratch_.first : scratch_.values).data();
  int64_t row_ = 0;
  int64_t held_ = -1;
  float largest_ = 0;
  Normalization by_{};
};

// The first expert whose rows end after this one. Ends that are out of order choose some expert, and no other memory.
int64_t expert_of(const DynamicScales& dynamic, int64_t row) {
  Range experts{0, dynamic.experts - 1};
  while (!experts.empty()) {
    const int64_t middle = (experts.begin + experts.end) / 2;
    int32_t end = 0;
    std::memcpy(&end, dynamic.expert_ends.at(0, middle), sizeof end);
    experts = end > row ? Range{experts.begin, middle} : Range{middle + 1, experts.end};
  }
  return experts.begin;
}

// Only Quantize gives these types, and no matmul takes them, so they have no kernel.
template <typename Integer>
void encode_as(const EncodeJob& job) {
  using Limits = std::numeric_limits<Integer>;
  for (int64_t i = 0; i < job.count; ++i) {
    const int64_t which = i >> job.log_sharing;
    const float value = job.values.floats()[i] / job.scales[which] + (job.offsets == nullptr ? 0 : job.offsets[which]);
    const double whole = std::isnan(value) ? 0 : std::nearbyint(value);
    const auto code = static_cast<Integer>(std::clamp<double>(whole, Limits::min(), Limits::max()));
    std::memcpy(job.codes + i * sizeof code, &code, sizeof code);
  }
}

// One thread's work on rows.
class RowPasses {
 public:
  RowPasses(const Context& context, const RowsProblem& problem, const Worker& worker)
      : kernels_(context.kernels()), problem_(problem), scratch_(worker.scratch<RowScratch>()) {}

  void run(int64_t row) {
    row_ = row;
    source_.start(row);
    if (source_.runs() > 1) {
      for (int index = 0; index < std::ssize(problem_.outputs); ++index) measure_long_row(index);
    }
    for (int64_t run = 0; run < source_.runs(); ++run) {
      for (int index = 0; index < std::ssize(problem_.outputs); ++index) write(index, run);
    }
  }

 private:
  struct Smoothed {
    Elements values;
    float largest;
  };

  // The kernels can measure and encode an input's own elements, which spares a pass.
  [[nodiscard]] bool reads_in_place(const RowOutput& output) const {
    return !problem_.norm && !problem_.gate && kCodeTypes.contains(output.values.type()) &&
           !(output.dynamic && (output.dynamic->smoothing || output.dynamic->rule == ScaleRule::range));
  }

  // An output's values in one run. Only the first to ask for a run of a long row has it made.
  Smoothed values_for(int index, int64_t run, bool last_pass) {
    const RowOutput& output = problem_.outputs.at(index);
    const Range columns = source_.run(run);
    if (reads_in_place(output)) {
      const Elements input = source_.in_place(columns);
      const bool measures = has_row_scales(output) && (!last_pass || source_.runs() == 1);
      return {input, measures ? kernels_.rows.largest(input, columns.size()) : 0};
    }
    const float* factors = nullptr;
    if (output.dynamic) {
      factors = scratch_.of_outputs.at(index)[0].of(kernels_, output.dynamic->smoothing.values,
                                                    expert_of(*output.dynamic, row_), columns);
    }
    const bool plain = !problem_.norm && !problem_.gate;
    if (!last_pass || index == 0) largest_ = source_.make(run, last_pass, plain ? factors : nullptr);
    float* const other = scratch_.smoothed.data();
    if (problem_.norm && output.before_beta && problem_.norm->beta)
      return {{bytes_in(scratch_.smoothed)}, source_.normalize(*problem_.norm, columns, false, other)};
    if (plain || factors == nullptr) return {{bytes_in(scratch_.values)}, largest_};
    return {{bytes_in(scratch_.smoothed)},
            kernels_.rows.load[DataType::float32](bytes_in(scratch_.values), factors, columns.size(), other, {})};
  }

  static bool has_row_scales(const RowOutput& output) {
    return output.dynamic && !output.dynamic->scales.format.grouped();
  }

  // A row's range is found in this many columns, on which its runs are laid in turn.
  static constexpr int64_t kRangeColumns = 128;

  void include(const DynamicScales& dynamic, Smoothed run, Range columns) {
    if (dynamic.rule != ScaleRule::range) {
      row_largest_ = columns.begin == 0 ? run.largest : larger(row_largest_, run.largest);
      return;
    }
    if (columns.begin == 0) scratch_.ranges.reset(kRangeColumns);
    for (int64_t first = 0; first < columns.size(); first += kRangeColumns)
      scratch_.ranges.include(kernels_, run.values.floats() + first, std::min(kRangeColumns, columns.size() - first));
  }

  void settle_row_scale(int index, const DynamicScales& dynamic) {
    const auto [least, most] = dynamic.rule == ScaleRule::range
                                   ? scratch_.ranges.range_of({0, std::min(kRangeColumns, problem_.width)})
                                   : std::array{0.0F, row_largest_};
    found_.at(index) = scale_for_range(dynamic, least, most);
    write_found(dynamic, row_, 0, found_.at(index));
  }

  void measure_long_row(int index) {
    const RowOutput& output = problem_.outputs.at(index);
    if (!output.dynamic || !has_row_scales(output)) return;
    for (int64_t run = 0; run < source_.runs(); ++run)
      include(*output.dynamic, values_for(index, run, false), source_.run(run));
    settle_row_scale(index, *output.dynamic);
  }

  // Writes the scales of a run's groups, and leaves in the scratch what the values are divided or multiplied by.
  void find_group_scales(const DynamicScales& dynamic, Elements values, Range columns, EncodeJob& job) {
    const int64_t depth = dynamic.scales.format.depth;
    const Range groups = dynamic.scales.groups_of(columns);
    float* const scales = scratch_.group_scales.data();
    std::fill_n(scales, round_up(groups.size(), kSizesStep), 0.0F);
    kernels_.rows.widen_sizes(values, columns.size(), depth, scales, {});
    job.scales = scales;
    job.log_sharing = std::countr_zero(static_cast<uint64_t>(depth));
    job.divide = !dynamic.scales.format.exponents();
    if (job.divide) {
      sizes_to_scales(dynamic, {scales, static_cast<size_t>(groups.size())});
      write_floats(kernels_, dynamic.scales.values, row_, groups, scales);
      return;
    }
    // MX scales come in pairs, and one that covers nothing is 0.
    const int64_t padded = round_up(groups.size(), 2);
    dynamic.scales.values.write(
        row_, {groups.begin, groups.begin + padded}, scratch_.mx_codes.data(), [&](std::byte* codes) {
          kernels_.rows.mx_scales(scales, padded, dynamic.top, dynamic.rule == ScaleRule::mx_ceil, codes);
        });
  }

  EncodeJob encoding_for(int index, Smoothed run, Range columns) {
    const RowOutput& output = problem_.outputs.at(index);
    EncodeJob job{run.values, columns.size(), nullptr,         nullptr, EncodeJob::kOneScale,
                  true,       false,          output.rounding, nullptr};
    if (output.fixed) {
      const StaticScales& fixed = *output.fixed;
      auto& [scales, offsets] = scratch_.of_outputs.at(index);
      job.scales = scales.of(kernels_, fixed.scales, row_, columns, false, fixed.squared);
      job.offsets = offsets.of(kernels_, fixed.offsets, row_, columns, false);
      if (fixed.scales.count == 0) job.log_sharing = 0;
      job.divide = fixed.divide;
      job.keep_nan = true;
    } else if (output.dynamic && has_row_scales(output)) {
      if (source_.runs() == 1) {
        include(*output.dynamic, run, columns);
        settle_row_scale(index, *output.dynamic);
      }
      job.scales = &found_.at(index).scale;
      if (output.dynamic->offsets) job.offsets = &found_.at(index).offset;
    } else if (output.dynamic && !columns.empty()) {
      find_group_scales(*output.dynamic, run.values, columns, job);
    }
    return job;
  }

  void write(int index, int64_t run) {
    const Matrix& target = problem_.outputs.at(index).values;
    const Range columns = source_.run(run);
    std::byte* const spare = bytes_in(scratch_.spare.back());
    if (source_.stores_at_once(problem_.outputs.at(index))) {
      if (!columns.empty())
        target.write(row_, columns, spare, [&](std::byte* dense) { source_.store(columns, target, dense); });
      return;
    }
    const Smoothed values = values_for(index, run, true);
    const RowTraffic traffic = source_.while_writing(columns, target);
    const auto fill = [&](std::byte* dense) {
      if (is_layer_float(target.type()))
        return kernels_.rows.store[target.type()](values.values.floats(), nullptr, columns.size(), dense, traffic);
      EncodeJob job = encoding_for(index, values, columns);
      job.codes = dense;
      if (target.type() == DataType::uint8) return encode_as<uint8_t>(job);
      if (target.type() == DataType::int32) return encode_as<int32_t>(job);
      kernels_.rows.encode[target.type()](job, traffic);
    };
    columns.empty() ? fill(nullptr) : target.write(row_, columns, spare, fill);
  }

  const Kernels& kernels_;
  const RowsProblem& problem_;
  RowScratch& scratch_;
  RowStreams streams_{kernels_, problem_};
  RowSource source_{kernels_, problem_, scratch_, streams_};
  int64_t row_ = 0;
  float largest_ = 0;  // of the source's values
  float row_largest_ = 0;
  std::array<ScaleAndOffset, 3> found_{};
};

// Rows without columns still have statistics and scales.
bool writes_for_empty_rows(const RowsProblem& problem) {
  return (problem.norm && problem.norm->rstds) || std::ranges::any_of(problem.outputs, [](const RowOutput& output) {
           return output.dynamic && !output.dynamic->scales.format.grouped();
         });
}

}  // namespace

void transform_rows(Context& context, const RowsProblem& problem) {
  if (problem.rows == 0 || (problem.width == 0 && !writes_for_empty_rows(problem))) return;
  const auto& dynamic = problem.outputs[0].dynamic;
  if (dynamic && dynamic->spans_rows()) return quantize_tall_groups(context, problem);
  context.run_over({0, problem.rows}, bytes_of(DataType::float32, problem.width),
                   [&](Range rows, const Worker& worker) {
                     RowPasses passes(context, problem, worker);
                     for (int64_t row = rows.begin; row < rows.end; ++row) passes.run(row);
                   });
}

}  // namespace qfuse::cpu
