#include "cpu/matmul/weight_panels.h"

#include <cstring>

#include "cpu/matmul/mx_scales.h"
#include "formats/nz.h"

namespace qfuse::cpu {
namespace {

using formats::Nz;

// The elements that a word of MX scales covers.
constexpr int64_t kExponentWordDepth = kWordBytes * kMxDepth;

int64_t stride_of(const ProductProblem& problem, int64_t panel_columns) {
  const Weights& weights = problem.weights;
  switch (weights.layout) {
    case Weights::Layout::lines: return bytes_of(weights.type, weights.line_stride);
    case Weights::Layout::nz: return Nz{weights.transposed ? problem.n : problem.k, 0}.strip_bytes();
    default: break;
  }
  // Bands that lay a power of two apart would crowd the same cache sets and memory banks.
  const int64_t bytes = round_up(bytes_of(weights.type, problem.k), panel_columns);
  return bytes % kKiB == 0 ? bytes + 20 : bytes;
}

}  // namespace

Buffer pack_weights(Context& context, const ProductProblem& problem) {
  const int64_t width = context.kernels().panel_columns;
  const int64_t panels = ceil_div(problem.n, width);
  const bool mx = problem.weight_groups.mx();
  ProductProblem packed_problem = problem;
  packed_problem.weights.layout = Weights::Layout::packed;
  const WeightPanels source(context.kernels(), problem);
  const WeightPanels target(context.kernels(), packed_problem);
  Buffer packed(target.exponents_offset(mx ? panels * width : 0, 0));

  const auto at = [&](int64_t offset) { return reinterpret_cast<uint32_t*>(packed.data() + offset); };
  context.run_over({0, panels}, width * problem.k, [&](Range share, const Worker& worker) {
    auto& spare = worker.scratch<std::array<std::byte, kMaxBlockDepth * kMaxPanelColumns>>();
    Prefetcher idle;
    for (int64_t panel = share.begin; panel < share.end; ++panel) {
      const Range columns = Range{0, problem.n}.slice(panel, width);
      for (int64_t block = 0; block * kMaxBlockDepth < problem.k; ++block) {
        const Range depths = Range{0, problem.k}.slice(block, kMaxBlockDepth);
        source.make_panel(columns, depths, at(target.codes_offset(columns.begin, depths.begin)), target.band_stride(),
                          spare.data(), idle);
        if (mx) source.exponents(columns, depths, at(target.exponents_offset(columns.begin, depths.begin)));
      }
    }
  });
  return packed;
}

WeightPanels::WeightPanels(const Kernels& kernels, const ProductProblem& problem)
    : kernels_(kernels),
      problem_(problem),
      weights_(problem.weights),
      width_(kernels.panel_columns),
      pack_(weights_.transposed ? kernels.pack_transposed : kernels.pack_plain),
      flip_(problem.integer() ? kernels.int8_product.weight_flip : 0),
      stride_(stride_of(problem, width_)) {}

int64_t WeightPanels::codes_offset(int64_t column, int64_t depth) const {
  return column * stride_ + bytes_of(weights_.type, depth) * (width_ / kPanelBands);
}

int64_t WeightPanels::band_stride() const {
  return (is_packed() ? stride_ / kWordBytes : kBlockSteps) * (width_ / kPanelBands);
}

void WeightPanels::aim(PanelProduct& job, int64_t column, int64_t depth) const {
  job.lines = start_of(window({column, column}, {depth, depth}));
  job.line_stride = stride_;
}

bool WeightPanels::can_be_read_directly() const {
  return is_in_lines() || (!is_packed() && !weights_.transposed && problem_.k % kWordBytes == 0);
}

void WeightPanels::aim(DirectProduct& job, int64_t column) const {
  job.weights = start_of(window({column, column}, {}));
  job.transposed = weights_.transposed;
  job.line_stride = is_nz() ? Nz::kStripWidth : stride_;
  job.strip_stride = is_nz() ? stride_ : Nz::kStripWidth;
}

int64_t WeightPanels::exponents_offset(int64_t column, int64_t depth) const {
  const int64_t words = column * ceil_div(problem_.k, kExponentWordDepth) + depth / kExponentWordDepth * width_;
  return round_up(problem_.n, width_) * stride_ + words * kWordBytes;
}

WeightPanels::Window WeightPanels::window(Range columns, Range depths) const {
  if (!weights_.transposed) return {depths, columns};
  return {columns, {bytes_of(weights_.type, depths.begin), bytes_of(weights_.type, depths.end)}};
}

const std::byte* WeightPanels::start_of(const Window& window) const {
  const int64_t line = window.lines.begin;
  const int64_t byte = window.bytes.begin;
  if (!is_nz()) return weights_.data + line * stride_ + byte;
  return weights_.data + byte / Nz::kStripWidth * stride_ + line * Nz::kStripWidth + byte % Nz::kStripWidth;
}

const uint32_t* WeightPanels::codes(Range columns, Range depths, uint32_t* panel, std::byte* spare,
                                    Prefetcher& ahead) const {
  if (is_packed()) return reinterpret_cast<const uint32_t*>(weights_.data + codes_offset(columns.begin, depths.begin));
  make_panel(columns, depths, panel, band_stride(), spare, ahead);
  return panel;
}

void WeightPanels::make_panel(Range columns, Range depths, uint32_t* panel, int64_t band_stride, std::byte* spare,
                              Prefetcher& ahead) const {
  const Window part = window(columns, depths);
  const int64_t bytes = bytes_of(weights_.type, depths.size());
  const int64_t padded = round_up(bytes, width_);
  if (!is_nz() && columns.size() == width_ && bytes == padded) {
    pack_(start_of(part), stride_, padded, flip_, panel, band_stride, ahead);
  } else {
    const int64_t line_bytes = weights_.transposed ? padded : width_;
    stage(part, weights_.transposed ? width_ : padded, line_bytes, spare);
    pack_(spare, line_bytes, padded, flip_, panel, band_stride, ahead);
  }
}

const uint32_t* WeightPanels::exponents(Range columns, Range depths, uint32_t* panel) const {
  if (is_packed())
    return reinterpret_cast<const uint32_t*>(weights_.data + exponents_offset(columns.begin, depths.begin));
  gather_exponents(kernels_, problem_.weight_groups.values, columns, problem_.weight_groups.groups_of(depths), panel);
  return panel;
}

// Copies a window to dense lines, padded with zeros.
void WeightPanels::stage(const Window& window, int64_t lines, int64_t line_bytes, std::byte* codes) const {
  const std::byte* const start = start_of(window);
  const int64_t count = window.bytes.size();
  if (window.lines.size() < lines || count < line_bytes) std::memset(codes, 0, lines * line_bytes);
  if (!is_nz()) {
    for (int64_t line = 0; line < window.lines.size(); ++line)
      std::memcpy(codes + line * line_bytes, start + line * stride_, count);
    return;
  }
  // A panel narrower than a strip lies within one, and any other starts where a strip does.
  for (int64_t first = 0; first < count; first += Nz::kStripWidth) {
    const std::byte* const strip = start + first / Nz::kStripWidth * stride_;
    const auto copy_lines = [=, size = window.lines.size()](int64_t bytes) {
      for (int64_t line = 0; line < size; ++line)
        std::memcpy(codes + line * line_bytes + first, strip + line * Nz::kStripWidth, bytes);
    };
    if (count - first >= Nz::kStripWidth) {
      copy_lines(Nz::kStripWidth);
    } else {
      copy_lines(count - first);
    }
  }
}

Runs WeightPanels::runs_of(Range columns, Range depths) const {
  if (is_packed()) {
    return {weights_.data + codes_offset(columns.begin, depths.begin), codes_offset(0, depths.size()),
            ceil_div(columns.size(), width_) * kPanelBands, band_stride() * kWordBytes};
  }
  const Window part = window(columns, depths);
  if (is_nz())
    return {start_of(part), part.lines.size() * Nz::kStripWidth, ceil_div(part.bytes.size(), Nz::kStripWidth), stride_};
  return {start_of(part), part.bytes.size(), part.lines.size(), stride_};
}

void WeightPanels::fetch_exponents(Range columns, Range depths) const {
  const GroupScales& scales = problem_.weight_groups;
  if (!scales.mx()) return;
  const int64_t together = is_packed() ? width_ : 1;
  const Range groups = scales.groups_of(depths);
  for (int64_t column = columns.begin; column < columns.end; column += together) {
    const std::byte* const start =
        is_packed() ? weights_.data + exponents_offset(column, depths.begin) : scales.values.at(column, groups.begin);
    for (int64_t byte = 0; byte < groups.size() * together; byte += kCacheLine) __builtin_prefetch(start + byte, 0, 2);
  }
}

}  // namespace qfuse::cpu
