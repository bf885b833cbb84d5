// Dynamic scales that cover several rows: one for the tensor, for each column of a batch, or for each block. A patch of
// rows and columns is read twice, first for each column's range and then for the codes.
#include <bit>
#include <mutex>

#include "cpu/elements.h"
#include "cpu/quantize/quantize.h"
#include "cpu/rows/row_runs.h"

namespace qfuse::cpu {
namespace {

// With 128 rows, a patch stays in the caches between its passes, and its runs are long enough for memory.
constexpr int64_t kPatchColumns = 4096;

struct PatchScratch {
  RowRun values;
  RowRun spare;
  RowRun codes;
  RowRun scales;
  RowRun offsets;
  ParameterRun smoothing;
  ColumnRanges ranges;
};

class PatchPasses {
 public:
  PatchPasses(const Context& context, const RowsProblem& problem, const DynamicScales& dynamic, const Worker& worker)
      : kernels_(context.kernels()), problem_(problem), dynamic_(dynamic), scratch_(worker.scratch<PatchScratch>()) {}

  const ColumnRanges& measure(Range rows, Range columns) {
    scratch_.ranges.reset(columns.size());
    for (int64_t row = rows.begin; row < rows.end; ++row)
      scratch_.ranges.include(kernels_, load(row, columns), columns.size());
    return scratch_.ranges;
  }

  // Gives these of a patch's columns their scale.
  void use(Range columns, ScaleAndOffset found) {
    std::fill_n(&scratch_.scales[columns.begin], columns.size(), found.scale);
    std::fill_n(&scratch_.offsets[columns.begin], columns.size(), found.offset);
  }

  // With the scales that use() gave, unless `log_sharing` says that neighbours share one.
  void encode(Range rows, Range columns, int log_sharing = 0) {
    const Matrix& codes = problem_.outputs[0].values;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Elements values = read(row, columns);
      codes.write(row, columns, bytes_in(scratch_.codes), [&](std::byte* dense) {
        kernels_.rows.encode[codes.type()](
            {values, columns.size(), scratch_.scales.data(), dynamic_.offsets ? scratch_.offsets.data() : nullptr,
             log_sharing, true, false, CodeRounding::nearest, dense},
            while_encoding(row, rows.size(), columns));
      });
    }
  }

  void quantize(int64_t block, Range columns) {
    const Range rows = dynamic_.scales.rows_of(block);
    if (dynamic_.scales.format.depth == kBlockSide) return quantize_blocks(block, rows, columns);
    const ColumnRanges& ranges = measure(rows, columns);
    for (int64_t index = 0; index < columns.size(); ++index) {
      const Range group{index, index + 1};
      const auto [least, most] = ranges.range_of(group);
      const ScaleAndOffset found = scale_for_range(dynamic_, least, most);
      write_found(dynamic_, block, columns.begin + index, found);
      use(group, found);
    }
    encode(rows, columns);
  }

 private:
  // Encoding takes long enough to fetch both this patch's next rows, from a farther cache, and the next patch.
  [[nodiscard]] RowTraffic while_encoding(int64_t row, int64_t patch_rows, Range columns) const {
    RowTraffic traffic = streams_.fetching_all(row + 2, columns.begin, problem_.outputs[0].values);
    if (traffic.traffic.upcoming[0] != nullptr && row + patch_rows < problem_.rows) {
      traffic.traffic.upcoming[1] = problem_.input.at(row + patch_rows, columns.begin);
      traffic.every_line = true;
    }
    return traffic;
  }

  // A block's scale needs only its largest size, which is cheaper to find than each column's range.
  void quantize_blocks(int64_t block, Range rows, Range columns) {
    const int64_t count = ceil_div(columns.size(), kBlockSide);
    float* const sizes = scratch_.scales.data();
    std::fill_n(sizes, round_up(count, kSizesStep), 0.0F);
    for (int64_t row = rows.begin; row < rows.end; ++row)
      kernels_.rows.widen_sizes(read(row, columns), columns.size(), kBlockSide, sizes,
                                streams_.fetching_all(row + 2, columns.begin));
    sizes_to_scales(dynamic_, {sizes, static_cast<size_t>(count)});
    write_floats(kernels_, dynamic_.scales.values, block, dynamic_.scales.groups_of(columns), sizes);
    encode(rows, columns, std::countr_zero(static_cast<uint64_t>(kBlockSide)));
  }

  Elements read(int64_t row, Range columns) {
    if (!dynamic_.smoothing)
      return {problem_.input.read(row, columns, bytes_in(scratch_.spare)), problem_.input.type()};
    load(row, columns);
    return {bytes_in(scratch_.values)};
  }

  const float* load(int64_t row, Range columns) {
    const Matrix& input = problem_.input;
    kernels_.rows.load[input.type()](input.read(row, columns, bytes_in(scratch_.spare)),
                                     scratch_.smoothing.of(kernels_, dynamic_.smoothing, row, columns, true),
                                     columns.size(), scratch_.values.data(),
                                     streams_.fetching_all(row + 2, columns.begin));
    return scratch_.values.data();
  }

  const Kernels& kernels_;
  const RowsProblem& problem_;
  const DynamicScales& dynamic_;
  PatchScratch& scratch_;
  RowStreams streams_{kernels_, problem_};
};

void quantize_whole_tensor(Context& context, const RowsProblem& problem, const DynamicScales& dynamic) {
  const auto for_each_patch = [&](const auto& body) {
    context.run_over({0, problem.rows}, bytes_of(DataType::float32, problem.width),
                     [&](Range rows, const Worker& worker) {
                       PatchPasses passes(context, problem, dynamic, worker);
                       for (int64_t run = 0; run * kRowRun < problem.width; ++run)
                         body(passes, rows, Range{0, problem.width}.slice(run, kRowRun));
                     });
  };
  std::mutex mutex;
  float least = INFINITY;
  float most = -INFINITY;
  for_each_patch([&](PatchPasses& passes, Range rows, Range columns) {
    const auto [low, high] = passes.measure(rows, columns).range_of({0, columns.size()});
    const std::lock_guard lock(mutex);
    least = std::min(least, low);
    most = std::isnan(high) ? high : std::max(most, high);
  });
  const ScaleAndOffset found = scale_for_range(dynamic, least, most);
  write_found(dynamic, 0, 0, found);
  for_each_patch([&](PatchPasses& passes, Range rows, Range columns) {
    passes.use({0, columns.size()}, found);
    passes.encode(rows, columns);
  });
}

}  // namespace

void quantize_tall_groups(Context& context, const RowsProblem& problem) {
  const DynamicScales& dynamic = problem.outputs[0].dynamic.value();  // NOLINT(bugprone-unchecked-optional-access)
  const GroupScales& scales = dynamic.scales;
  if (scales.format.whole_tensor()) return quantize_whole_tensor(context, problem, dynamic);
  const int64_t blocks = scales.block_of(problem.rows - 1) + 1;
  const int64_t patch_bytes = bytes_of(DataType::float32, scales.format.rows * std::min(problem.width, kPatchColumns));
  // Down the rows first, so that the patch which encode() fetches is the next.
  context.run_over({0, blocks * ceil_div(problem.width, kPatchColumns)}, patch_bytes,
                   [&](Range patches, const Worker& worker) {
                     PatchPasses passes(context, problem, dynamic, worker);
                     for (int64_t patch = patches.begin; patch < patches.end; ++patch)
                       passes.quantize(patch % blocks, Range{0, problem.width}.slice(patch / blocks, kPatchColumns));
                   });
}

}  // namespace qfuse::cpu
