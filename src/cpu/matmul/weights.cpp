#include "cpu/matmul/weights.h"

#include <cassert>
#include <cstring>

#include "cpu/elements.h"
#include "cpu/matmul/mx_scales.h"
#include "formats/nz.h"

namespace qfuse::cpu {
namespace {

using formats::Nz;

constexpr auto kUnitScales = [] {
  std::array<uint32_t, kMaxNr> words{};
  words.fill(std::bit_cast<uint32_t>(1.0F));
  return words;
}();

DataType stored_type(const ProductProblem& problem) {
  return problem.weight_codes.scales ? problem.weight_codes.type : problem.weights.type;
}

int64_t line_stride_of(const ProductProblem& problem) {
  const Weights& weights = problem.weights;
  if (weights.layout == Weights::Layout::nz) return Nz{weights.transposed ? problem.n : problem.k, 0}.strip_bytes();
  return bytes_of(stored_type(problem), weights.line_stride);
}

// Streams that lay a power of two apart would crowd the same cache sets and memory banks. Short ones are not worth a
// gap.
int64_t stream_stride_for(int64_t stream_bytes) {
  return stream_bytes % kKiB == 0 && stream_bytes >= 16 * kKiB ? stream_bytes + 5 * kCacheLine : stream_bytes;
}

}  // namespace

WeightOrder order_of(const ProductProblem& problem) {
  const Weights& weights = problem.weights;
  if (weights.layout == Weights::Layout::packed) return WeightOrder::packed;
  // NZ cuts the last axis into strips, so that its long runs follow the first.
  if (weights.layout == Weights::Layout::nz) return weights.transposed ? WeightOrder::kn : WeightOrder::nk_strips;
  if (!weights.transposed) return WeightOrder::kn;
  return problem.weight_codes.scales ? WeightOrder::nk_strips : WeightOrder::nk;
}

Buffer pack_weights(Context& context, const ProductProblem& problem) {
  const Kernels& kernels = context.kernels();
  const WeightPanels source(kernels, kernels.matmuls.find(problem.weights.type), problem);
  const int64_t nr = source.layout_.nr;
  const int64_t panels = ceil_div(problem.n, nr);
  const ScaleFormat& format = problem.weight_groups.format;
  Buffer packed(source.zero_points_offset(format.zero_points ? panels * nr : 0, 0));
  const auto words_at = [&](int64_t offset) { return reinterpret_cast<uint32_t*>(packed.data() + offset); };

  context.run_over({0, panels}, nr * problem.k, [&](Range share, const Worker& worker) {
    auto& scratch = worker.scratch<PanelScratch>();
    Prefetcher idle;
    for (int64_t panel = share.begin; panel < share.end; ++panel) {
      const Range columns = Range{0, problem.n}.slice(panel, nr);
      for (int64_t step = 0; step * kMaxKc < problem.k; ++step) {
        const Range depths = Range{0, problem.k}.slice(step, kMaxKc);
        source.make_panel(columns, depths, packed.data() + source.codes_offset(columns.begin, depths.begin),
                          source.packed_stream_stride_, scratch.spare.data(), idle);
        if (has_column_groups(format)) {
          uint32_t* const scales = words_at(source.scales_offset(columns.begin, depths.begin));
          source.make_scales(columns, depths, scales);
          if (format.exponents()) source.moderate(columns, depths, scales);
        }
        if (!format.zero_points) continue;
        source.make_zero_points(columns, depths, scratch.zero_points.data());
        narrow_words(scratch.zero_points.data(), problem.weight_groups.groups_of(depths).size(), nr,
                     source.packed_zero_point_bits(), words_at(source.zero_points_offset(columns.begin, depths.begin)));
      }
    }
  });
  return packed;
}

WeightPanels::WeightPanels(const Kernels& kernels, const MatmulKernel& kernel, const ProductProblem& problem)
    : kernels_(kernels),
      kernel_(kernel),
      problem_(problem),
      weights_(problem.weights),
      stored_(stored_type(problem)),
      order_(order_of(problem)),
      line_stride_(line_stride_of(problem)),
      packed_column_bytes_(round_up(bytes_of(weights_.type, problem.k), layout_.padding)),
      packed_stream_stride_(stream_stride_for(codes_offset(round_up(problem.n, layout_.nr), 0))) {}

PanelCodes WeightPanels::codes(Range columns, Range depths, PanelScratch& scratch, Prefetcher& ahead) const {
  assert(columns.begin % layout_.nr == 0 && columns.size() <= layout_.nr && depths.begin % kBlockSide == 0);
  if (is_packed()) {
    return {weights_.data + codes_offset(columns.begin, depths.begin), packed_stream_stride_,
            weights_.read_once && this_processor().reads_past_caches};
  }
  assert(bytes_of(weights_.type, depths.size()) <= kMaxKc);
  const int64_t stream_stride = kMaxKc * layout_.stream_columns();
  if (problem_.weight_codes.scales) {
    decode_panel(columns, depths, scratch, ahead);
  } else {
    make_panel(columns, depths, scratch.codes.data(), stream_stride, scratch.spare.data(), ahead);
  }
  return {scratch.codes.data(), stream_stride};
}

PanelScales WeightPanels::scales(Scaling scaling, Range columns, Range depths, PanelScratch& scratch) const {
  assert(depths.size() <= (scaling == Scaling::groups && !is_packed() ? kMaxKc : kMaxKw));
  const ScaleFormat& format = groups_.format;
  PanelScales scales{scaling, format.depth, scratch.block_scales.data(), scratch.scales.data()};
  if (scaling == Scaling::none) return scales;
  if (scaling == Scaling::block) {
    read_floats(kernels_, groups_.values, columns.begin / kBlockSide, groups_.groups_of(depths),
                scratch.block_scales.data());
    return scales;
  }

  // A job's first scale starts a word with Scaling::mx, but need not otherwise.
  const int64_t origin = is_packed() && scaling == Scaling::groups ? 0 : depths.begin;
  if (!format.grouped()) {
    scales.of_columns = kUnitScales.data();
  } else if (is_packed()) {
    scales.of_columns = packed_words(scales_offset(columns.begin, origin));
  } else {
    make_scales(columns, depths, scratch.scales.data());
  }
  if (format.zero_points) {
    if (!is_packed()) make_zero_points(columns, depths, scratch.zero_points.data());
    scales.zero_points = is_packed() ? packed_words(zero_points_offset(columns.begin, 0)) : scratch.zero_points.data();
    if (is_packed()) scales.zero_point_bits = packed_zero_point_bits();
  }
  scales.in_halves = format.type == DataType::bfloat16;
  scales.log_sharing = format.grouped() ? std::countr_zero(static_cast<uint64_t>(format.depth / kMxDepth)) : 63;
  scales.first = (depths.begin - origin) / kMxDepth;
  return scales;
}

bool WeightPanels::moderate(Range columns, Range depths, uint32_t* exponents) const {
  if (all_moderate(exponents, depths.size(), layout_.nr)) return true;
  bool all = true;
  for (int64_t index = 0; index * kMxDepth < depths.size(); ++index) {
    const Range group = depths.slice(index, kMxDepth);
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      uint32_t* const word = exponents + index / kWordBytes * layout_.nr + (column - columns.begin);
      uint8_t& scale = reinterpret_cast<uint8_t*>(word)[index % kWordBytes];
      if (is_moderate(scale)) continue;
      const Patch patch = patch_of({column, column + 1}, group);
      std::array<std::byte, kMxDepth> codes{};
      if (pairs_columns()) {
        gather_nibbles({column, column + 1}, group, 0, codes.data());
      } else {
        copy_padded(patch, patch.lines.size(), patch.bytes.size(), codes.data());
      }
      if (scales_nothing(scale, codes.data(), weights_.type, {0, group.size()})) {
        scale = kUnitExponent;
      } else {
        all = false;
      }
    }
  }
  return all;
}

PanelCodes WeightPanels::in_place(int64_t column, int64_t depth) const {
  assert(order_ == WeightOrder::nk);
  return {start_of(patch_of({column, column}, {depth, depth})), line_stride_};
}

bool WeightPanels::suit_gemv() const {
  return order_ == WeightOrder::nk || (!is_packed() && !weights_.transposed && problem_.k % kWordBytes == 0);
}

GemvJob::Weights WeightPanels::for_gemv(int64_t column) const {
  return {.start = start_of(patch_of({column, column}, {})),
          .along_k = weights_.transposed,
          .line_stride = is_nz() ? Nz::kStripWidth : line_stride_,
          .strip_stride = is_nz() ? line_stride_ : Nz::kStripWidth};
}

Runs WeightPanels::runs_of(Range columns, Range depths) const {
  if (is_packed()) {
    assert(columns.size() <= layout_.nr);
    return {weights_.data + codes_offset(columns.begin, depths.begin), codes_offset(0, depths.size()), layout_.streams,
            packed_stream_stride_};
  }
  const Patch patch = patch_of(columns, depths);
  if (!is_nz()) return {start_of(patch), patch.bytes.size(), patch.lines.size(), line_stride_};
  return {start_of(patch), patch.lines.size() * Nz::kStripWidth, ceil_div(patch.bytes.size(), Nz::kStripWidth),
          line_stride_};
}

void WeightPanels::fetch_scales(Range columns, Range depths) const {
  const int64_t together = is_packed() ? layout_.nr : 1;
  const Range groups = groups_.groups_of(depths);
  for (int64_t column = columns.begin; column < columns.end; column += together) {
    const std::byte* const start =
        is_packed() ? weights_.data + scales_offset(column, depths.begin) : groups_.values.at(column, groups.begin);
    for (int64_t byte = 0; byte < groups.size() * together; byte += kCacheLine) fetch_into_l2(start + byte);
  }
}

int64_t WeightPanels::codes_offset(int64_t column, int64_t depth) const {
  return column / layout_.streams * packed_column_bytes_ + bytes_of(weights_.type, depth) * layout_.stream_columns();
}

int64_t WeightPanels::scales_offset(int64_t column, int64_t depth) const {
  const int64_t start = layout_.streams * packed_stream_stride_;
  if (!has_column_groups(groups_.format)) return start;
  const auto words_to = [&](int64_t end) {
    return words_for(groups_.format.type, ceil_div(end, groups_.format.depth));
  };
  return start + (column * words_to(problem_.k) + words_to(depth) * layout_.nr) * kWordBytes;
}

int64_t WeightPanels::zero_points_offset(int64_t column, int64_t depth) const {
  const auto words_to = [&](int64_t group) { return ceil_div(group * packed_zero_point_bits(), kWordBits); };
  const int64_t words = column * words_to(groups_.groups_of({0, problem_.k}).end) +
                        words_to(groups_.groups_of({depth, depth}).begin) * layout_.nr;
  return scales_offset(round_up(problem_.n, layout_.nr), 0) + words * kWordBytes;
}

WeightPanels::Patch WeightPanels::patch_of(Range columns, Range depths) const {
  const auto bytes = [&](Range elements) {
    return Range{elements.begin * bits_of(stored_) / 8, bytes_of(stored_, elements.end)};
  };
  return weights_.transposed ? Patch{columns, bytes(depths)} : Patch{depths, bytes(columns)};
}

const std::byte* WeightPanels::start_of(const Patch& patch) const {
  const int64_t line = patch.lines.begin;
  const int64_t byte = patch.bytes.begin;
  if (!is_nz()) return weights_.data + line * line_stride_ + byte;
  return weights_.data + byte / Nz::kStripWidth * line_stride_ + line * Nz::kStripWidth + byte % Nz::kStripWidth;
}

// A packer takes only whole panels, so one at a ragged edge is padded first.
void WeightPanels::make_panel(Range columns, Range depths, std::byte* panel, int64_t stream_stride, std::byte* spare,
                              Prefetcher& ahead) const {
  const PanelPackers& packers = problem_.weight_codes.scales ? kernel_.decoder.packers : kernel_.panel_packers;
  const int64_t bytes = bytes_of(stored_, depths.size());
  const int64_t padded = round_up(bytes, layout_.padding);
  if (pairs_columns()) {
    std::memset(spare, 0, layout_.nr * padded);
    gather_nibbles(columns, depths, padded, spare);
    return packers.from_nk(spare, padded, padded, layout_.flip, panel, stream_stride, ahead);
  }
  PackPanel* const pack = weights_.transposed ? packers.from_nk : packers.from_kn;
  const Patch patch = patch_of(columns, depths);
  PackPanel* const direct = !is_nz()                                        ? pack
                            : !weights_.transposed && bits_of(stored_) == 8 ? packers.from_strips
                                                                            : nullptr;
  if (direct != nullptr && columns.size() == layout_.nr && bytes == padded)
    return direct(start_of(patch), line_stride_, padded, layout_.flip, panel, stream_stride, ahead);
  const int64_t line_bytes = weights_.transposed ? padded : bytes_of(stored_, layout_.nr);
  copy_padded(patch, weights_.transposed ? layout_.nr : padded / bytes_of(stored_), line_bytes, spare);
  pack(spare, line_bytes, padded, layout_.flip, panel, stream_stride, ahead);
}

// The codes are half as large as the weights, so their panel and their padded copy share the spare memory.
void WeightPanels::decode_panel(Range columns, Range depths, PanelScratch& scratch, Prefetcher& ahead) const {
  const WeightCodes& stored = problem_.weight_codes;
  const int64_t stream_stride = kMaxKc * layout_.stream_columns();
  std::byte* const codes = scratch.spare.data();
  make_panel(columns, depths, codes, stream_stride / 2, codes + kMaxKc * kMaxNr / 2, ahead);
  std::array<float, kMaxNr> scales{};
  std::array<float, kMaxNr> offsets{};
  for (int64_t first = depths.begin; first < depths.end;) {
    const int64_t group = first / stored.depth;
    const int64_t end = std::min((group + 1) * stored.depth, depths.end);
    read_floats(kernels_, stored.scales, group, columns, scales.data());
    if (stored.offsets) read_floats(kernels_, stored.offsets, group, columns, offsets.data());
    kernel_.decoder.decode({{codes, stream_stride / 2},
                            stored.type,
                            &code_table(stored.type),
                            {first - depths.begin, end - depths.begin},
                            scales.data(),
                            offsets.data(),
                            scratch.codes.data(),
                            stream_stride});
    first = end;
  }
}

// Into lines of zeros, one for each column.
void WeightPanels::gather_nibbles(Range columns, Range depths, int64_t line_bytes, std::byte* lines) const {
  for (int64_t depth = 0; depth < depths.size(); ++depth) {
    const std::byte* const source = weights_.data + (depths.begin + depth) * line_stride_;
    for (int64_t i = 0; i < columns.size(); ++i)
      lines[i * line_bytes + depth / 2] |= std::byte{code_at(source, stored_, columns.begin + i)} << 4 * (depth % 2);
  }
}

void WeightPanels::copy_padded(const Patch& patch, int64_t lines, int64_t line_bytes, std::byte* copy) const {
  const std::byte* const start = start_of(patch);
  const int64_t count = patch.bytes.size();
  if (patch.lines.size() < lines || count < line_bytes) std::memset(copy, 0, lines * line_bytes);
  if (!is_nz()) {
    for (int64_t line = 0; line < patch.lines.size(); ++line)
      std::memcpy(copy + line * line_bytes, start + line * line_stride_, count);
    return;
  }
  assert(patch.bytes.begin % Nz::kStripWidth == 0 || patch.bytes.begin % Nz::kStripWidth + count <= Nz::kStripWidth);
  for (int64_t first = 0; first < count; first += Nz::kStripWidth) {
    const std::byte* const strip = start + first / Nz::kStripWidth * line_stride_;
    const auto copy_lines = [=, size = patch.lines.size()](int64_t bytes) {
      for (int64_t line = 0; line < size; ++line)
        std::memcpy(copy + line * line_bytes + first, strip + line * Nz::kStripWidth, bytes);
    };
    // With a constant size, the copy is a move or two.
    if (count - first >= Nz::kStripWidth) {
      copy_lines(Nz::kStripWidth);
    } else {
      copy_lines(count - first);
    }
  }
}

void WeightPanels::make_scales(Range columns, Range depths, uint32_t* words) const {
  const uint32_t filler = groups_.format.exponents() ? kUnitWord : 0;
  gather_words(kernels_, kernel_, groups_.values, columns, groups_.groups_of(depths), filler, words);
}

void WeightPanels::make_zero_points(Range columns, Range depths, uint32_t* words) const {
  gather_words(kernels_, kernel_, problem_.weight_zero_points, columns, groups_.groups_of(depths), 0, words);
}

}  // namespace qfuse::cpu
