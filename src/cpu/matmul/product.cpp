#include "cpu/matmul/product.h"

#include <cstring>

#include "cpu/codes.h"
#include "cpu/elements.h"
#include "cpu/matmul/mx_scales.h"

namespace qfuse::cpu {
namespace {

// Keeps the rows of a tile's totals out of the same cache sets.
constexpr int64_t kTotalsGap = 16;

const ProductKernels& kernels_of(const Kernels& kernels, const ProductProblem& problem) {
  if (problem.integer()) return kernels.int8_product;
  if (problem.weights.type != DataType::e2m1) return kernels.float8_product;
  return problem.activations.type() == DataType::e2m1 ? kernels.fp4_product : kernels.fp4_weight_product;
}

}  // namespace

struct ProductScratch {
  template <typename T, int64_t kCount>
  struct alignas(kCacheLine) Array : std::array<T, kCount> {};

  Array<uint32_t, kBlockSteps * kMaxPanelColumns> panel;
  Array<uint32_t, kBlockSteps * kMaxPanelColumns> spare;
  Array<uint32_t, kMostWindowDepth / kMxDepth / kWordBytes * kMaxPanelColumns> exponents;
  Array<float, kMostWindowDepth / kBlockSide> block_scales;
  Array<uint32_t, kMostTileColumns> bias;
  Array<float, kMostTileColumns> column_scales;
  Array<uint32_t, kMostTileElements + kMostTileRows * kTotalsGap> totals;
  Array<float, kMostTileRows * kMaxPanelColumns> group_sums;
};

// Some rows by some columns, on one thread.
class Product::Task {
 public:
  Task(const Product& product, const Blocking& blocking, const Worker& worker, Range rows, Poll poll)
      : product_(product), blocking_(blocking), worker_(worker), rows_(rows), poll_(poll) {
    const GroupScales& groups = problem_.weight_groups;
    job_.table = code_table(problem_.weights.type);
    job_.band_stride = weights_.band_stride();
    job_.rows = rows.size();
    job_.totals_stride = blocking.tile_columns + kTotalsGap;
    job_.scaling = groups.depth == 0 ? Scaling::none : groups.mx() ? Scaling::mx : Scaling::block;
    job_.group_words = words_in(groups.depth);
    job_.block_scales = scratch_.block_scales.data();
    job_.exponents = scratch_.exponents.data();
    job_.spare = scratch_.spare.data();
  }

  void run(Range columns, Sink sink) {
    const bool direct = product_.kernels_.multiply_directly != nullptr && weights_.can_be_read_directly() &&
                        rows_.size() <= kMostDirectRows && product_.activations_.rows() == rows_;
    const int64_t cut = columns.begin + (direct ? columns.size() / kPieceColumns * kPieceColumns : 0);
    run_directly({columns.begin, cut}, sink);
    run_by_panels({cut, columns.end}, sink);
  }

 private:
  void run_directly(Range columns, Sink sink) {
    product_.activations_.aim(job_, rows_.begin, 0);
    DirectProduct job{};
    job.activations = job_.activations;
    job.rows = job_.rows;
    job.depth = problem_.k;
    job.totals = scratch_.totals.data();
    job.totals_stride = job_.totals_stride;
    for (int64_t index = 0; index * blocking_.tile_columns < columns.size(); ++index) {
      const Range tile = columns.slice(index, blocking_.tile_columns);
      job.columns = tile.size();
      weights_.aim(job, tile.begin);
      product_.kernels_.multiply_directly(job);
      finish(tile, sink);
      if (worker_.is_caller()) poll_();
    }
  }

  void run_by_panels(Range columns, Sink sink) {
    const int64_t windows = ceil_div(problem_.k, blocking_.window_depth);
    const int64_t steps = ceil_div(columns.size(), blocking_.strip_columns) * windows;
    const auto strip_at = [&](int64_t step) { return columns.slice(step / windows, blocking_.strip_columns); };
    const auto window_at = [&](int64_t step) {
      return Range{0, problem_.k}.slice(step % windows, blocking_.window_depth);
    };
    for (int64_t step = 0; step < steps; ++step) {
      ahead_ = Prefetcher();
      if (step + 1 < steps) {
        if (blocking_.pace > 0)
          ahead_ = Prefetcher(weights_.runs_of(strip_at(step + 1), window_at(step + 1)), blocking_.pace);
        weights_.fetch_exponents(strip_at(step + 1), window_at(step + 1));
      }
      const Range strip = strip_at(step);
      const Range window = window_at(step);
      const Range tile = columns.slice((strip.begin - columns.begin) / blocking_.tile_columns, blocking_.tile_columns);
      uint32_t* const totals = &scratch_.totals[strip.begin - tile.begin];
      const int64_t reached = blocking_.whole_windows ? add_at_once(strip, window, totals) : window.begin;
      add_by_slabs(strip, {reached, window.end}, totals);
      if (window.end == problem_.k && strip.end == tile.end) finish(tile, sink);
    }
  }

  [[nodiscard]] int64_t words_in(int64_t depth) const {
    return ceil_div(bytes_of(problem_.weights.type, depth), kWordBytes);
  }

  // For a strip of one panel. Returns the depth that it has reached.
  int64_t add_at_once(Range strip, Range window, uint32_t* totals) {
    const bool packed = weights_.is_packed();
    // Lines have no padding, so their ragged edges are left over.
    const Range depths{window.begin, packed ? window.end : window.end / kBlockSide * kBlockSide};
    if (depths.empty() || (!packed && strip.size() < panel_columns_) || !aim_scales(strip, depths)) return window.begin;
    aim_activations(depths);
    job_.totals = totals;
    if (packed) {
      job_.panel = weights_.codes(strip, depths, nullptr, nullptr, ahead_);
      product_.kernels_.multiply(job_, ahead_);
    } else {
      weights_.aim(job_, strip.begin, depths.begin);
      product_.kernels_.multiply_lines(job_);
    }
    if (worker_.is_caller()) poll_();
    return depths.end;
  }

  void add_by_slabs(Range strip, Range window, uint32_t* totals) {
    for (int64_t slab = 0; slab * blocking_.slab_depth < window.size(); ++slab) {
      const Range depths = window.slice(slab, blocking_.slab_depth);
      aim_activations(depths);
      for (int64_t panel = 0; panel * panel_columns_ < strip.size(); ++panel) {
        job_.totals = totals + panel * panel_columns_;
        add_panel(strip.slice(panel, panel_columns_), depths);
      }
      if (worker_.is_caller()) poll_();
    }
  }

  void add_panel(Range columns, Range depths) {
    job_.panel = weights_.codes(columns, depths, scratch_.panel.data(), spare_bytes(), ahead_);
    if (aim_scales(columns, depths)) return product_.kernels_.multiply(job_, ahead_);
    multiply_with_extreme_scales(product_.kernels_, job_, panel_columns_, scratch_.group_sums.data());
  }

  void aim_activations(Range depths) {
    product_.activations_.aim(job_, rows_.begin, depths.begin);
    job_.words = words_in(depths.size());
    job_.first = depths.begin == 0;
  }

  // Returns whether the scales are moderate.
  bool aim_scales(Range columns, Range depths) {
    const GroupScales& scales = problem_.weight_groups;
    if (job_.scaling == Scaling::block) {
      // A panel lies within one block of columns.
      read_floats(kernels_, scales.values, columns.begin / kBlockSide, scales.groups_of(depths),
                  scratch_.block_scales.data());
    }
    if (job_.scaling != Scaling::mx) return true;
    job_.exponents = weights_.exponents(columns, depths, scratch_.exponents.data());
    const int64_t words = ceil_div(depths.size(), kWordBytes * kMxDepth) * panel_columns_;
    return product_.activations_.scales_are_moderate() && all_moderate(job_.exponents, words);
  }

  void finish(Range tile, Sink sink) {
    if (problem_.bias) {
      std::memcpy(scratch_.bias.data(), problem_.bias.read(0, tile, spare_bytes()), tile.size() * kWordBytes);
    } else {
      std::fill_n(scratch_.bias.data(), tile.size(), 0);
    }
    if (problem_.column_scales) {
      read_floats(kernels_, problem_.column_scales, 0, tile, scratch_.column_scales.data());
    } else {
      std::fill_n(scratch_.column_scales.data(), tile.size(), 1.0F);
    }
    Rescale* const rescale = problem_.integer() ? kernels_.rescale_integers : kernels_.rescale_floats;
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      uint32_t* const totals = &scratch_.totals[(row - rows_.begin) * job_.totals_stride];
      rescale(totals, tile.size(), product_.activations_.row_offset(row), scratch_.bias.data(),
              scratch_.column_scales.data(), problem_.row_scales ? read_float(problem_.row_scales, row, 0) : 1);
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
  const WeightPanels& weights_ = product_.weights_;
  const Kernels& kernels_ = product_.context_.kernels();
  int64_t panel_columns_ = kernels_.panel_columns;
  ProductScratch& scratch_ = worker_.scratch<ProductScratch>();
  PanelProduct job_{};
  Prefetcher ahead_;
};

Product::Product(Context& context, const ProductProblem& problem)
    : context_(context),
      problem_(problem),
      kernels_(kernels_of(context.kernels(), problem)),
      activations_(context, problem, kernels_),
      weights_(context.kernels(), problem) {}

void Product::compute(Range rows, Range columns, Sink sink, Poll poll) {
  if (rows.empty() || columns.empty()) return;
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
  const Blocking blocking = choose_blocking({.rows = rows.size(),
                                             .columns = columns.size(),
                                             .block_depth = kernels_.block_depth,
                                             .few_rows = kernels_.few_rows,
                                             .panel_columns = context_.kernels().panel_columns,
                                             .weight_bits = bits_of(problem_.weights.type),
                                             .packed = weights_.is_packed(),
                                             .in_lines = weights_.is_in_lines() && kernels_.multiply_lines != nullptr,
                                             .runs_along_k = weights_.runs_along_k()},
                                            threads);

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
