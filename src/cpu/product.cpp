#include "cpu/product.h"

#include <cstring>

#include "cpu/codes.h"
#include "cpu/column_terms.h"
#include "cpu/group_scales.h"

namespace qfuse::cpu {
namespace {

constexpr int64_t kLeastGroupDepth = 32;
// With more rows than this, the tiles alone have time to prefetch all the weights.
constexpr int64_t kMostRowsBoundByMemory = 24;

struct Scratch {
  template <typename T, int64_t kCount>
  struct alignas(kCacheLine) Array : std::array<T, kCount> {};

  Array<uint32_t, kMaxBlockDepth / 4 * kMaxPanelColumns> panel;
  Array<uint32_t, kBlockSteps * kMaxPanelColumns> spare;
  Array<float, kMaxBlockDepth / kLeastGroupDepth * kMaxPanelColumns> group_scales;
  Array<uint32_t, kMostTileColumns> bias;
  Array<float, kMostTileColumns> column_scales;
  Array<uint32_t, kMostTileElements> totals;
  Array<uint32_t, kMostTileRows * kMaxPanelColumns> group_sums;
};

}  // namespace

// Some rows by some columns, on one thread: a tile of totals at a time, and within it a panel at a time.
class Product::Task {
 public:
  Task(const Product& product, const Blocking& blocking, const Worker& worker, Range rows, Poll poll)
      : product_(product), blocking_(blocking), worker_(worker), rows_(rows), poll_(poll) {}

  void run(Range columns, Sink sink) {
    const Range all_depths{0, problem_.k};
    const int64_t windows = ceil_div(problem_.k, blocking_.window_depth);
    const int64_t tiles = ceil_div(columns.size(), blocking_.tile_columns);
    const auto tile_at = [&](int64_t step) { return columns.slice(step / windows, blocking_.tile_columns); };
    const auto window_at = [&](int64_t step) { return all_depths.slice(step % windows, blocking_.window_depth); };

    for (int64_t step = 0; step < tiles * windows; ++step) {
      const bool last = step + 1 == tiles * windows;
      ahead_ = last ? Prefetcher() : product_.weights_.prefetcher(tile_at(step + 1), window_at(step + 1));
      add_window(tile_at(step), window_at(step));
      if (window_at(step).end == problem_.k) finish(tile_at(step), sink);
    }
  }

 private:
  void add_window(Range tile, Range window) {
    for (int64_t block = window.begin / kernels_.block_depth; block * kernels_.block_depth < window.end; ++block) {
      for (int64_t panel = 0; panel * panel_columns_ < tile.size(); ++panel) {
        add_panel(tile.slice(panel, panel_columns_), block, &scratch_.totals[panel * panel_columns_]);
      }
      if (worker_.is_caller()) poll_();
    }
  }

  void add_panel(Range columns, int64_t block, uint32_t* totals) {
    const PackedActivations& activations = product_.activations_;
    const Range depths = Range{0, problem_.k}.slice(block, kernels_.block_depth);
    Prefetcher idle;
    product_.weights_.pack(columns, depths, scratch_.panel.data(), spare_bytes(),
                           rows_.size() <= kMostRowsBoundByMemory ? ahead_ : idle);

    const GroupScales& scales = problem_.group_scales;
    const bool scaled = scales.depth != 0;
    const PanelProduct job{.activations = activations.operands(block, rows_.begin),
                           .panel = scratch_.panel.data(),
                           .table = code_table(problem_.weights.type),
                           .rows = rows_.size(),
                           .quads = ceil_div(depths.size(), 4),
                           .totals = totals,
                           .totals_stride = blocking_.tile_columns,
                           .first = block == 0,
                           .group_quads = (scaled ? scales.depth : kernels_.block_depth) / 4,
                           .row_scales = scaled ? activations.scales(block, rows_.begin) : nullptr,
                           .row_scales_stride = activations.groups_per_block(),
                           .column_scales = scratch_.group_scales.data(),
                           .spare = scratch_.spare.data()};
    const bool moderate = !scaled || read_column_scales(scales, columns, scales.groups_of(depths), panel_columns_,
                                                        scratch_.group_scales.data());
    if (moderate && activations.scales_are_moderate()) {
      kernels_.multiply(job, ahead_);
    } else {
      multiply_with_extreme_scales(job);
    }
  }

  // Sums each group without scales, and then applies them in a wider type.
  void multiply_with_extreme_scales(const PanelProduct& job) {
    PanelProduct unscaled = job;
    unscaled.totals = scratch_.group_sums.data();
    unscaled.totals_stride = panel_columns_;
    unscaled.first = true;
    unscaled.row_scales = nullptr;
    for (int64_t group = 0; group * job.group_quads < job.quads; ++group) {
      const Range quads = Range{0, job.quads}.slice(group, job.group_quads);
      unscaled.activations = job.activations + quads.begin;
      unscaled.panel = job.panel + quads.begin * panel_columns_;
      unscaled.quads = quads.size();
      kernels_.multiply(unscaled, ahead_);
      for (int64_t row = 0; row < job.rows; ++row) {
        uint32_t* const totals = job.totals + row * job.totals_stride;
        if (job.first && group == 0) std::memset(totals, 0, panel_columns_ * sizeof *totals);
        all_kernels_.add_widely_scaled(reinterpret_cast<const float*>(unscaled.totals + row * panel_columns_),
                                       job.column_scales + group * panel_columns_,
                                       job.row_scales[row * job.row_scales_stride + group], panel_columns_,
                                       reinterpret_cast<float*>(totals));
      }
    }
  }

  void finish(Range tile, Sink sink) {
    read_column_terms(problem_, tile, scratch_.bias.data(), scratch_.column_scales.data(), spare_bytes());
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      float row_scale = 1;
      if (problem_.row_scales) std::memcpy(&row_scale, problem_.row_scales.at(row, 0), sizeof row_scale);
      uint32_t* const totals = &scratch_.totals[(row - rows_.begin) * blocking_.tile_columns];
      kernels_.dequantize(totals, tile.size(), product_.activations_.row_offset(row), scratch_.bias.data(),
                          scratch_.column_scales.data(), row_scale);
      sink(row, tile, reinterpret_cast<const float*>(totals));
    }
  }

  std::byte* spare_bytes() { return reinterpret_cast<std::byte*>(scratch_.spare.data()); }

  const Product& product_;
  const Blocking& blocking_;
  const Worker& worker_;
  Range rows_;
  Poll poll_;
  const ProductProblem& problem_ = product_.problem_;
  const ProductKernels& kernels_ = product_.kernels_;
  const Kernels& all_kernels_ = product_.context_.kernels();
  int64_t panel_columns_ = all_kernels_.panel_columns;
  Scratch& scratch_ = worker_.scratch<Scratch>();
  Prefetcher ahead_;
};

Product::Product(Context& context, const ProductProblem& problem)
    : context_(context),
      problem_(problem),
      kernels_(problem.integer() ? context.kernels().int8_product : context.kernels().float_product),
      activations_(context, problem, kernels_),
      weights_(context.kernels(), problem) {}

void Product::compute(Range rows, Range columns, Sink sink, Poll poll) {
  // A taller band would be pushed out of the cache before its last rows were used.
  const int64_t band_rows = even_length(rows.size(), std::min(activations_.most_rows(), 2 * kMostTileRows));
  for (int64_t band = 0; band * band_rows < rows.size(); ++band) {
    compute_band(rows.slice(band, band_rows), columns, sink, poll);
  }
}

void Product::compute_band(Range rows, Range columns, Sink sink, Poll poll) {
  activations_.pack(rows);

  // In multiplications. Reading a weight costs about as much as 16 of them, and finishing an output as 64.
  constexpr double kLeastWork = 2e6;
  const double work = static_cast<double>(columns.size()) * static_cast<double>((rows.size() + 16) * (problem_.k + 64));
  const int threads = context_.threads_for(work, kLeastWork);
  const Blocking blocking =
      choose_blocking(rows.size(), columns.size(), kernels_.block_depth, weights_.runs_along_k(), threads);

  const Range all_pieces{0, ceil_div(columns.size(), kPieceColumns)};
  const int64_t tasks = ceil_div(rows.size(), blocking.tile_rows) * blocking.column_shares;
  context_.run(threads, tasks, [&](int64_t index, const Worker& worker) {
    const Range pieces = all_pieces.share(index % blocking.column_shares, blocking.column_shares);
    const Range share{columns.begin + pieces.begin * kPieceColumns,
                      std::min(columns.begin + pieces.end * kPieceColumns, columns.end)};
    Task(*this, blocking, worker, rows.slice(index / blocking.column_shares, blocking.tile_rows), poll)
        .run(share, sink);
  });
}

}  // namespace qfuse::cpu
