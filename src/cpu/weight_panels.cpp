#include "cpu/weight_panels.h"

#include <cstring>

#include "cpu/codes.h"
#include "formats/nz.h"

namespace qfuse::cpu {

using formats::Nz;

WeightPanels::Window WeightPanels::window(Range columns, Range depths) const {
  if (problem_.weights.transposed) return {columns, depths, problem_.n, problem_.k};
  return {depths, columns, problem_.k, problem_.n};
}

const std::byte* WeightPanels::start_of(const Window& window) const {
  const Weights& weights = problem_.weights;
  if (weights.nz) {
    return weights.data + Nz{window.line_count, window.line_length}.offset(window.lines.begin, window.elements.begin);
  }
  return weights.data + bytes_of(weights.type, window.lines.begin * window.line_length + window.elements.begin);
}

void WeightPanels::pack(Range columns, Range depths, uint32_t* panel, std::byte* spare, Prefetcher& ahead) const {
  const Weights& weights = problem_.weights;
  const Window part = window(columns, depths);
  const int64_t width = kernels_.panel_columns;
  const int64_t depth = round_up(depths.size(), width);
  PackPanel* const pack_panel = weights.transposed ? kernels_.pack_transposed : kernels_.pack_plain;

  if (!weights.nz && bits_of(weights.type) == 8 && columns.size() == width && depths.size() == depth) {
    pack_panel(start_of(part), part.line_length, depth, panel, ahead);
    return;
  }
  const int64_t line_length = weights.transposed ? depth : width;
  stage(part, weights.transposed ? width : depth, line_length, spare);
  pack_panel(spare, line_length, depth, panel, ahead);
}

void WeightPanels::stage(const Window& window, int64_t lines, int64_t line_length, std::byte* codes) const {
  const Weights& weights = problem_.weights;
  const std::byte* const start = start_of(window);
  const int64_t count = window.elements.size();
  if (window.lines.size() < lines || count < line_length) std::memset(codes, 0, lines * line_length);

  if (!weights.nz) {
    const int64_t stride = bytes_of(weights.type, window.line_length);
    for (int64_t line = 0; line < window.lines.size(); ++line) {
      stage_codes(start + line * stride, weights.type, count, count, codes + line * line_length);
    }
    return;
  }
  // A panel narrower than a strip lies within one, and any other starts where a strip does.
  const int64_t strip_bytes = Nz{window.line_count, window.line_length}.strip_bytes();
  for (int64_t first = 0; first < count; first += Nz::kStripWidth) {
    const std::byte* const strip = start + first / Nz::kStripWidth * strip_bytes;
    const auto copy_lines = [&](int64_t bytes) {
      for (int64_t line = 0; line < window.lines.size(); ++line) {
        std::memcpy(codes + line * line_length + first, strip + line * Nz::kStripWidth, bytes);
      }
    };
    if (count - first >= Nz::kStripWidth) {
      copy_lines(Nz::kStripWidth);
    } else {
      copy_lines(count - first);
    }
  }
}

Prefetcher WeightPanels::prefetcher(Range columns, Range depths) const {
  const Weights& weights = problem_.weights;
  const Window part = window(columns, depths);
  if (weights.nz) {
    return {start_of(part), part.lines.size() * Nz::kStripWidth, ceil_div(part.elements.size(), Nz::kStripWidth),
            Nz{part.line_count, part.line_length}.strip_bytes()};
  }
  return {start_of(part), bytes_of(weights.type, part.elements.size()), part.lines.size(),
          bytes_of(weights.type, part.line_length)};
}

}  // namespace qfuse::cpu
