// Dynamic scales that cover several rows: one for the tensor, for each column of a batch, or for each block. A patch of
// rows and columns is read twice, first for each column's range and then for the codes.
#include <bit>
#include <mutex>

#include "cpu/elements.h"
#include "cpu/quantize/quantize.h"
#include "cpu/rows/row_runs.h"

namespace qfuse::cpu {
namespace {

struct Patch {
  int64_t block;
  Range rows;
  Range columns;
};

struct PatchScratch {
  RowRun values;
  RowRun spare;
  RowRun codes;
  RowRun scales;
  RowRun offsets;
  ScratchArray<float, kPatchColumns / kBlockSide + kSizesStep> block_sizes;  // a tail may start at any of them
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

  // With the scales that use() gave.
  void encode(Range rows, Range columns) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      encode_row(row, columns, 0, 0, row + rows.size(), columns.begin);
  }

  void quantize_by_columns(const Patch& patch) {
    const ColumnRanges& ranges = measure(patch.rows, patch.columns);
    for (int64_t index = 0; index < patch.columns.size(); ++index) {
      const Range group{index, index + 1};
      const auto [least, most] = ranges.range_of(group);
      const ScaleAndOffset found = scale_for_range(dynamic_, least, most);
      write_found(dynamic_, patch.block, patch.columns.begin + index, found);
      use(group, found);
    }
    encode(patch.rows, patch.columns);
  }

  // Measures the rows of one patch while encoding those of the one before, so that memory is busy throughout. Either
  // may be empty. A block's scale needs only its largest size, which is cheaper to find than each column's range.
  void advance_by_blocks(const Patch& measured, const Patch& next) {
    float* const sizes = scratch_.block_sizes.data();
    if (!measured.rows.empty()) {
      const Range groups = dynamic_.scales.groups_of(measured.columns);
      std::copy_n(sizes, groups.size(), scratch_.scales.data());
      sizes_to_scales(dynamic_, {scratch_.scales.data(), static_cast<size_t>(groups.size())});
      write_floats(kernels_, dynamic_.scales.values, measured.block, groups, scratch_.scales.data());
    }
    const bool alike = next.rows.size() == measured.rows.size() && next.columns.size() == measured.columns.size();
    const int64_t encoded = encode_whole_blocks(measured, alike ? next : measured);
    const int64_t known = alike ? encoded : 0;
    std::fill(sizes + known, sizes + scratch_.block_sizes.size(), 0.0F);
    const Range to_encode{measured.columns.begin + encoded * kBlockSide, measured.columns.end};
    const Range to_measure{next.columns.begin + known * kBlockSide, next.columns.end};
    for (int64_t index = 0; index < std::max(measured.rows.size(), next.rows.size()); ++index) {
      const int64_t row = next.rows.begin + index;
      const bool encodes = index < measured.rows.size() && !to_encode.empty();
      if (index < next.rows.size() && !to_measure.empty()) {
        kernels_.rows.widen_sizes(read(row, to_measure), to_measure.size(), kBlockSide, sizes + known,
                                  encodes ? RowTraffic{} : streams_.fetching_all(row + 2, to_measure.begin));
      }
      if (encodes)
        encode_row(measured.rows.begin + index, to_encode, encoded, kLogBlockSide, row + 1, next.columns.begin);
    }
  }

 private:
  static constexpr int kLogBlockSide = std::countr_zero(static_cast<uint64_t>(kBlockSide));

  // In one loop, if the layouts and the scales allow it. Returns how many blocks it has encoded, and measured in
  // `next`.
  int64_t encode_whole_blocks(const Patch& patch, const Patch& next) {
    const Matrix& input = problem_.input;
    const Matrix& codes = problem_.outputs[0].values;
    const auto kernel = kernels_.rows.encode_patch[codes.type()];
    const int64_t blocks = patch.columns.size() / kBlockSide;
    if (kernel == nullptr || blocks == 0 || !input.pitched() || !codes.pitched() || dynamic_.smoothing) return 0;
    const bool done = kernel({.values = {input.at(patch.rows.begin, patch.columns.begin), input.type()},
                              .next = input.at(next.rows.begin, next.columns.begin),
                              .pitch = input.pitch() * bytes_of(input.type()),
                              .rows = patch.rows.size(),
                              .blocks = blocks,
                              .scales = scratch_.scales.data(),
                              .sizes = scratch_.block_sizes.data(),
                              .codes = codes.at(patch.rows.begin, patch.columns.begin),
                              .codes_pitch = codes.pitch(),
                              .past_caches = streams_.stores_past_caches(codes)});
    return done ? blocks : 0;
  }

  // It takes long enough to fetch both this patch's next rows, from a farther cache, and a run that is new.
  void encode_row(int64_t row, Range columns, int64_t first_scale, int log_sharing, int64_t new_row,
                  int64_t new_column) {
    const Matrix& codes = problem_.outputs[0].values;
    RowTraffic traffic = streams_.fetching_all(row + 2, columns.begin, codes);
    if (traffic.traffic.upcoming[0] != nullptr && new_row < problem_.rows) {
      traffic.traffic.upcoming[1] = problem_.input.at(new_row, new_column);
      traffic.every_line = true;
    }
    const Elements values = read(row, columns);
    codes.write(row, columns, bytes_in(scratch_.codes), [&](std::byte* dense) {
      kernels_.rows.encode[codes.type()](
          {values, columns.size(), &scratch_.scales[first_scale], dynamic_.offsets ? scratch_.offsets.data() : nullptr,
           log_sharing, true, false, CodeRounding::nearest, dense},
          traffic);
    });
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
  const Range patches{0, blocks * ceil_div(problem.width, kPatchColumns)};
  // Down the rows first, so that the patch which encoding fetches is the next.
  const auto patch_at = [&](int64_t index) {
    const int64_t block = index % blocks;
    return Patch{block, scales.rows_of(block), Range{0, problem.width}.slice(index / blocks, kPatchColumns)};
  };
  // Nothing has fetched a share's first patch, so each thread gets one share.
  const int64_t shares = std::min<int64_t>(patches.size(), context.threads());
  context.run_over({0, shares}, patch_bytes * (patches.size() / shares), [&](Range own, const Worker& worker) {
    PatchPasses passes(context, problem, dynamic, worker);
    const Range mine{patches.share(own.begin, shares).begin, patches.share(own.end - 1, shares).end};
    if (scales.format.depth != kBlockSide) {
      for (int64_t index = mine.begin; index < mine.end; ++index) passes.quantize_by_columns(patch_at(index));
      return;
    }
    const Patch none{0, {problem.rows, problem.rows}, {}};
    for (int64_t index = mine.begin; index <= mine.end; ++index)
      passes.advance_by_blocks(index > mine.begin ? patch_at(index - 1) : none,
                               index < mine.end ? patch_at(index) : none);
  });
}

}  // namespace qfuse::cpu
