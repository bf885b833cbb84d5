#include "cpu/matmul/column_words.h"

#include <cassert>
#include <cstring>

#include "cpu/elements.h"

namespace qfuse::cpu {
namespace {

void gather_widened(const Kernels& kernels, int64_t nr, const Matrix& values, Range columns, Range groups,
                    uint32_t* words) {
  assert(groups.size() <= kMaxSegmentGroups);
  std::array<float, kMaxSegmentGroups> line{};
  std::fill_n(words, groups.size() * nr, 0);
  for (int64_t i = 0; i < columns.size(); ++i) {
    read_floats(kernels, values, columns.begin + i, groups, line.data());
    for (int64_t group = 0; group < groups.size(); ++group)
      words[group * nr + i] = std::bit_cast<uint32_t>(line[group]);
  }
}

}  // namespace

void gather_words(const Kernels& kernels, const MatmulKernel& kernel, const Matrix& values, Range columns, Range groups,
                  uint32_t filler, uint32_t* words) {
  const int64_t nr = kernel.panel.nr;
  if (type_in_words(values.type()) != values.type()) return gather_widened(kernels, nr, values, columns, groups, words);
  const int64_t size = bytes_of(values.type());
  const int64_t per_word = kWordBytes / size;
  const int64_t stride = columns.size() > 1 ? values.at(columns.begin + 1, 0) - values.at(columns.begin, 0) : 0;
  const bool regular = columns.size() == nr && values.dense_rows();

  // Whole squares, then whole words, then single values.
  auto* const transpose = kernel.panel_packers.transpose_words;
  int64_t word = regular && transpose != nullptr ? groups.size() * size / nr * nr / kWordBytes : 0;
  if (word > 0) transpose(values.at(columns.begin, groups.begin), stride, word, words);
  for (words += word * nr; word * per_word < groups.size(); ++word, words += nr) {
    const Range some = groups.slice(word, per_word);
    if (regular && some.size() == per_word) {
      const std::byte* const first = values.at(columns.begin, some.begin);
      for (int64_t i = 0; i < nr; ++i) std::memcpy(words + i, first + i * stride, kWordBytes);
      continue;
    }
    std::fill_n(words, nr, filler);
    // CANN's MX scales for [k][n] weights lie in pairs, column after column.
    if (size == 1 && some.size() == 4 && values.at(0, some.begin + 1) == values.at(0, some.begin) + 1 &&
        values.at(0, some.begin + 3) == values.at(0, some.begin + 2) + 1) {
      const std::byte* const low = values.at(columns.begin, some.begin);
      const std::byte* const high = values.at(columns.begin, some.begin + 2);
      for (int64_t i = 0; i < columns.size(); ++i) {
        std::memcpy(words + i, low + i * stride, 2);
        std::memcpy(reinterpret_cast<std::byte*>(words + i) + 2, high + i * stride, 2);
      }
      continue;
    }
    for (int64_t group = 0; group < some.size(); ++group) {
      const std::byte* const first = values.at(columns.begin, some.begin + group);
      for (int64_t i = 0; i < columns.size(); ++i)
        std::copy_n(first + i * stride, size, reinterpret_cast<std::byte*>(words + i) + group * size);
    }
  }
}

void narrow_words(const uint32_t* bytes, int64_t groups, int64_t nr, int bits, uint32_t* words) {
  std::fill_n(words, ceil_div(groups * bits, kWordBits) * nr, 0);
  for (int64_t group = 0; group < groups; ++group) {
    const uint32_t* const from = bytes + group / kWordBytes * nr;
    uint32_t* const to = words + group * bits / kWordBits * nr;
    for (int64_t i = 0; i < nr; ++i)
      to[i] |= (from[i] >> group % kWordBytes * 8 & ((1U << bits) - 1)) << group * bits % kWordBits;
  }
}

}  // namespace qfuse::cpu
