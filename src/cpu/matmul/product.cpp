#include "cpu/matmul/product.h"

#include <cassert>
#include <cstring>

#include "cpu/elements.h"
#include "cpu/matmul/mx_scales.h"
#include "problem/schemes.h"

namespace qfuse::cpu {
namespace {

// In words. It keeps the rows of a tile's totals out of the same cache sets.
constexpr int64_t kTotalsGap = 16;

// The panels in a strip, where they are narrowest.
constexpr int64_t kMostAheads = 8;

// Sets a thread up for a kernel, for as long as it lives.
class KernelScope {
 public:
  KernelScope(const MatmulKernel& kernel, int64_t rows) : leave_(rows > kernel.few_rows ? kernel.leave : nullptr) {
    if (leave_ != nullptr) kernel.enter();
  }
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;
  ~KernelScope() {
    if (leave_ != nullptr) leave_();
  }

 private:
  void (*leave_)();
};

// More rows would be pushed out of the cache before the last of them were used.
int64_t most_pass_rows(const PackedActivations& activations) { return std::min(activations.most_rows(), 2 * kMaxMc); }

}  // namespace

struct ProductScratch {
  // A tile of partners may start up to a panel early.
  static constexpr int64_t kColumns = kMaxNc + kMaxNr;
  using Totals = ScratchArray<uint32_t, kMaxTileElements + kMaxMc*(kMaxNr + kTotalsGap)>;

  PanelScratch panel;
  ScratchArray<uint32_t, kColumns> bias;
  ScratchArray<float, kColumns> column_scales;
  ScratchArray<float, kMaxMc> row_scales;
  ScratchArray<float, kMaxMc * kMaxNr> group_sums;
  Totals totals;
  Totals partners;
};

// At most mc rows by some columns, on one thread.
class Product::Task {
 public:
  Task(const Product& product, const Blocking& blocking, const Worker& worker, Range rows, Poll poll)
      : product_(product), blocking_(blocking), worker_(worker), rows_(rows), poll_(poll) {
    const Matrix& scales = product.parts_[0].row_scales;
    for (int64_t row = rows.begin; row < rows.end; ++row)
      scratch_.row_scales[row - rows.begin] = scales ? read_float(scales, activations_.source_of(row), 0) : 1;
  }

  void run(Range columns, Sink sink) {
    for (Tile tile = tile_at(columns, blocking_.nc); !tile.columns.empty();) {
      const Tile next = tile_at({round_up(tile.origin + tile.columns.end, kMaxNr), columns.end}, blocking_.nc);
      const Range numbered{tile.origin + tile.columns.begin, tile.origin + tile.columns.end};
      add_up(tile, next, scratch_.totals.data());
      finish(tile, scratch_.totals.data(),
             [&](int64_t row, int64_t at) { sink(row, numbered, as_floats(scratch_.totals.data() + at), worker_); });
      tile = next;
    }
  }

  void run_pairs(Range columns, int64_t distance, PairSink sink) {
    const int64_t early = distance % kMaxNr;
    totals_stride_ += early == 0 ? 0 : kMaxNr;
    for (Tile tile = tile_at(columns, blocking_.nc); !tile.columns.empty();) {
      const Tile partners = tile_at({tile.columns.begin + distance - early, tile.columns.end + distance}, INT32_MAX);
      const Tile next = tile_at({tile.columns.end, columns.end}, blocking_.nc);
      add_up(tile, partners, scratch_.totals.data());
      finish(tile, scratch_.totals.data(), [](int64_t /*row*/, int64_t /*at*/) {});
      add_up(partners, next, scratch_.partners.data());
      finish(partners, scratch_.partners.data(), [&](int64_t row, int64_t at) {
        sink(row, tile.columns, as_floats(scratch_.totals.data() + at),
             as_floats(scratch_.partners.data() + at + early), worker_);
      });
      tile = next;
    }
  }

 private:
  struct Tile {
    const ProductProblem* part = nullptr;
    int64_t origin = 0;  // the number of the part's first column
    Range columns{};     // within the part
  };

  static const float* as_floats(const uint32_t* rescaled) { return reinterpret_cast<const float*>(rescaled); }

  // The first of these columns that lie in one part, and at most `most`.
  [[nodiscard]] Tile tile_at(Range columns, int64_t most) const {
    if (columns.empty()) return {};
    Tile tile{product_.parts_.data()};
    for (; columns.begin >= tile.origin + tile.part->n; ++tile.part) tile.origin += round_up(tile.part->n, kMaxNr);
    tile.columns = Range{columns.begin - tile.origin, std::min(columns.end - tile.origin, tile.part->n)}.slice(0, most);
    return tile;
  }

  [[nodiscard]] WeightPanels weights_of(const Tile& tile) const {
    return {product_.context_.kernels(), kernel_, *tile.part};
  }

  // Adds all of k to a tile's totals, and towards the end fetches the start of the next.
  void add_up(const Tile& tile, const Tile& next, uint32_t* totals) {
    weights_.emplace(weights_of(tile));
    fetch_column_scales(tile);
    const bool long_lines = weights_->order() == WeightOrder::nk && k_ >= 2 * kKiB;
    const bool gemv = rows_.size() <= (long_lines ? kernel_.long_gemv_rows : kernel_.gemv_rows) &&
                      rows_ == activations_.rows() && weights_->suit_gemv();
    const int64_t straight = gemv ? tile.columns.size() / kColumnStep * kColumnStep : 0;
    if (straight > 0) {
      kernel_.gemv({.rows = rows_.size(),
                    .depth = k_,
                    .columns = straight,
                    .x = activations_.at(rows_.begin, 0).codes,
                    .weights = weights_->for_gemv(tile.columns.begin),
                    .totals = {totals, totals_stride_, true}});
      poll();
    }
    add_windows({tile.columns.begin + straight, tile.columns.end}, next, totals + straight);
  }

  // The loops over strips and windows are one here, so that each window knows the next.
  void add_windows(Range columns, const Tile& next, uint32_t* tile_totals) {
    const int64_t per_strip = ceil_div(k_, blocking_.kw);
    const int64_t windows = ceil_div(columns.size(), blocking_.ns) * per_strip;
    const auto strip_at = [&](int64_t index) { return columns.slice(index / per_strip, blocking_.ns); };
    const auto depths_at = [&](int64_t index) { return Range{0, k_}.slice(index % per_strip, blocking_.kw); };
    for (int64_t index = 0; index < windows; ++index) {
      aheads_[0] = Prefetcher();
      last_ahead_ = 0;
      if (index + 1 < windows) {
        prefetch(*weights_, strip_at(index + 1), depths_at(index + 1));
      } else if (!next.columns.empty()) {
        prefetch(weights_of(next), next.columns.slice(0, blocking_.ns), depths_at(0));
      }
      const Range strip = strip_at(index);
      const Range depths = depths_at(index);
      uint32_t* const totals = tile_totals + (strip.begin - columns.begin);
      const int64_t reached = blocking_.whole_windows ? add_in_one_job(strip, depths, totals) : depths.begin;
      add_in_steps(strip, {reached, depths.end}, totals);
    }
  }

  // With few rows, finishing a tile would otherwise wait for them.
  [[gnu::always_inline]] static void fetch_column_scales(const Tile& tile) {
    const Matrix& scales = tile.part->column_scales;
    if (!scales || !scales.dense_rows()) return;
    fetch_now(scales.at(0, tile.columns.begin), bytes_of(scales.type(), tile.columns.size()));
  }

  void prefetch(const WeightPanels& weights, Range strip, Range depths) {
    // Packed panels do not lie evenly apart, so each has a prefetcher of its own.
    const int64_t together = weights.order() == WeightOrder::packed ? nr_ : strip.size();
    const int64_t count = blocking_.prefetch_pace > 0 ? std::min(ceil_div(strip.size(), together), kMostAheads) : 0;
    for (int64_t index = 0; index < count; ++index) {
      aheads_[index] = Prefetcher(weights.runs_of(strip.slice(index, together), depths), blocking_.prefetch_pace);
      last_ahead_ = index;
    }
    // The kernels for groups fetch their scales as they go.
    if (product_.scaling_ == Scaling::mx) weights.fetch_scales(strip, depths);
  }

  // Takes as much of a window as the kernel can read where it is, and returns the depth that it has reached.
  int64_t add_in_one_job(Range panel, Range window, uint32_t* totals) {
    const bool packed = weights_->order() == WeightOrder::packed;
    // The caller's weights have no padding, so their ragged edges are left over.
    const Range depths{window.begin, packed ? window.end : window.end / kBlockSide * kBlockSide};
    if (depths.empty() || (!packed && panel.size() < nr_)) return window.begin;
    Prefetcher idle;
    const PanelCodes codes =
        packed ? weights_->codes(panel, depths, scratch_.panel, idle) : weights_->in_place(panel.begin, depths.begin);
    const PanelJob job = job_for(panel, depths, codes, totals);
    if (has_extreme_scales(job, panel, depths)) return window.begin;
    packed ? kernel_.run(job, idle) : kernel_.multiply_in_place(job);
    poll();
    return depths.end;
  }

  void add_in_steps(Range strip, Range window, uint32_t* totals) {
    for (int64_t step = 0; step * blocking_.kc < window.size(); ++step) {
      const Range depths = window.slice(step, blocking_.kc);
      assert(depths.begin / kernel_.kc == (depths.end - 1) / kernel_.kc);
      for (int64_t index = 0; index * nr_ < strip.size(); ++index) {
        const Range panel = strip.slice(index, nr_);
        Prefetcher& ahead = aheads_[std::min(index, last_ahead_)];
        const PanelJob job =
            job_for(panel, depths, weights_->codes(panel, depths, scratch_.panel, ahead), totals + index * nr_);
        if (has_extreme_scales(job, panel, depths)) {
          multiply_with_extreme_scales(kernel_, job, weight_type_, scratch_.group_sums.data());
        } else {
          kernel_.run(job, ahead);
        }
      }
      poll();
    }
  }

  PanelJob job_for(Range panel, Range depths, PanelCodes codes, uint32_t* totals) {
    return {.rows = rows_.size(),
            .depth = depths.size(),
            .x = activations_.at(rows_.begin, depths.begin),
            .weights = codes,
            .scales = weights_->scales(product_.scaling_, panel, depths, scratch_.panel),
            .totals = {totals, totals_stride_, depths.begin == 0},
            .table = &table_,
            .spare = reinterpret_cast<uint32_t*>(scratch_.panel.spare.data())};
  }

  bool has_extreme_scales(const PanelJob& job, Range panel, Range depths) {
    if (job.scales.scaling != Scaling::mx) return false;
    if (!activations_.scales_are_moderate()) return true;
    if (all_moderate(job.scales.of_columns, job.depth, nr_)) return false;
    // Packing has done this already.
    return weights_->order() == WeightOrder::packed || !weights_->moderate(panel, depths, scratch_.panel.scales.data());
  }

  // Rescales each row in place, and then calls `take(row, offset of its totals)`.
  template <typename Take>
  void finish(const Tile& tile, uint32_t* totals, const Take& take) {
    const ProductProblem& part = *tile.part;
    const int64_t count = tile.columns.size();
    if (part.bias) {
      std::memcpy(scratch_.bias.data(), part.bias.read(0, tile.columns, scratch_.panel.spare.data()),
                  count * kWordBytes);
    } else {
      std::fill_n(scratch_.bias.data(), count, 0);
    }
    if (part.column_scales) {
      read_floats(product_.context_.kernels(), part.column_scales, 0, tile.columns, scratch_.column_scales.data());
    } else {
      std::fill_n(scratch_.column_scales.data(), count, 1.0F);
    }
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      const int64_t at = (row - rows_.begin) * totals_stride_;
      const float row_scale = scratch_.row_scales[row - rows_.begin];
      kernel_.rescale(totals + at, count, activations_.row_offset(row), scratch_.bias.data(),
                      scratch_.column_scales.data(), row_scale);
      take(row, at);
    }
  }

  void poll() const {
    if (worker_.is_caller()) poll_();
  }

  const Product& product_;
  const Blocking& blocking_;
  const Worker& worker_;
  Range rows_;
  Poll poll_;
  const MatmulKernel& kernel_ = product_.kernel_;
  const PackedActivations& activations_ = product_.activations_;
  int64_t k_ = product_.parts_[0].k;
  DataType weight_type_ = product_.parts_[0].weights.type;
  const CodeTable& table_ = code_table(weight_type_);
  std::optional<WeightPanels> weights_;  // of the tile at hand
  int64_t nr_ = kernel_.panel.nr;
  int64_t totals_stride_ = blocking_.nc + kTotalsGap;
  ProductScratch& scratch_ = worker_.scratch<ProductScratch>();
  std::array<Prefetcher, kMostAheads> aheads_;
  int64_t last_ahead_ = 0;
};

const MatmulKernel& kernel_for(const Kernels& kernels, const ProductProblem& problem) {
  return kernels.matmuls.find(problem.activations.type(), problem.activation_groups.format, problem.weights.type,
                              problem.weight_groups.format);
}

const MatmulKernel& kernel_for(const Kernels& kernels, Scheme x, Scheme weight) {
  return kernels.matmuls.find(
      x.type, facts_of(x.granularity)->format, weight.type,
      facts_of(weight.granularity)->format.grouped() ? facts_of(weight.granularity)->format : ScaleFormat{});
}

Product::Product(Context& context, std::span<const ProductProblem> parts, const MatmulKernel& kernel,
                 const RowOrder* order)
    : context_(context),
      parts_(parts),
      kernel_(kernel),
      activations_(context, parts[0], kernel, order),
      scaling_(
          scaling_of(parts[0].activations.type(), parts[0].activation_groups.format, parts[0].weight_groups.format)) {
  assert(std::ranges::all_of(parts, [&](const ProductProblem& part) { return go_together(part, parts[0]); }));
}

int64_t Product::scratch_bytes(Context& context, const ProductProblem& problem, const MatmulKernel& kernel,
                               int64_t rows) {
  const PackedActivations activations(context, problem, kernel);
  return activations.bytes_for(std::min(rows, most_pass_rows(activations)));
}

void Product::compute(Range rows, Range columns, Sink sink, Poll poll) {
  assert(columns.begin % kColumnStep == 0);
  share_out(rows, columns, parts_.size() == 1 ? kColumnStep : kMaxNr, 1, poll,
            [&](Task& task, Range share) { task.run(share, sink); });
}

void Product::compute_pairs(Range rows, int64_t columns, int64_t distance, PairSink sink) {
  share_out(
      rows, {0, columns}, kColumnStep, 2, [] {},
      [&](Task& task, Range share) { task.run_pairs(share, distance, sink); });
}

void Product::share_out(Range all_rows, Range columns, int64_t step, int weights_each, Poll poll,
                        FunctionRef<void(Task&, Range)> body) {
  if (all_rows.empty() || columns.empty()) return;
  const ProductProblem& first = parts_[0];
  const Range steps{0, ceil_div(columns.size(), step)};
  const int64_t pass_rows = even_length(all_rows.size(), most_pass_rows(activations_));
  for (int64_t pass = 0; pass * pass_rows < all_rows.size(); ++pass) {
    const Range rows = all_rows.slice(pass, pass_rows);
    activations_.pack(rows);

    const ProductShape shape{rows.size(), first.k, columns.size(), bits_of(first.weights.type), order_of(first)};
    ProductShape work = shape;
    work.n *= weights_each;
    const int threads = std::min(context_.threads(), threads_worth_using(work));
    const Blocking blocking = choose_blocking(shape, kernel_, this_processor(), threads);

    const int64_t tasks = ceil_div(rows.size(), blocking.mc) * blocking.column_shares;
    context_.run(threads, tasks, [&](int64_t index, const Worker& worker) {
      const Range share = steps.share(index % blocking.column_shares, blocking.column_shares);
      const Range own_rows = rows.slice(index / blocking.column_shares, blocking.mc);
      const KernelScope scope(kernel_, own_rows.size());
      Task task(*this, blocking, worker, own_rows, poll);
      body(task, {columns.begin + share.begin * step, std::min(columns.begin + share.end * step, columns.end)});
    });
  }
}

}  // namespace qfuse::cpu
