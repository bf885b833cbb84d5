#include "cpu/matmul/self_check.h"

#include <algorithm>
#include <cassert>
#include <vector>

#include "core/hash.h"

namespace qfuse::cpu {

bool give_the_same_sums(const MatmulKernel& trusted, const MatmulKernel& other) {
  assert(trusted.panel == other.panel && trusted.row_packers.pack_codes == other.row_packers.pack_codes);
  const int64_t rows = 2 * other.mr - 1;
  const int64_t depth = trusted.kc;
  const int64_t nr = trusted.panel.nr;
  // Any bits are valid codes, whatever their order.
  uint64_t state = kEmptyHash;
  const auto any_words = [&](int64_t count) {
    std::vector<uint32_t> words(count);
    std::ranges::generate(words, [&] { return (state = hash_word(state >> 32, state)) >> 24; });
    return words;
  };
  const std::vector<uint32_t> x = any_words(rows * trusted.row_packers.words);
  const std::vector<uint32_t> panel = any_words(nr * depth / kWordBytes);
  std::vector<uint32_t> spare(kMaxKc * kMaxNr / kWordBytes);

  const auto sums_of = [&](const MatmulKernel& kernel) {
    std::vector<uint32_t> totals(rows * nr);
    if (kernel.enter != nullptr) kernel.enter();
    for (const bool first : {true, false}) {
      Prefetcher idle;
      kernel.run({.rows = rows,
                  .depth = depth,
                  .x = {x.data(), nullptr, nullptr, rows},
                  .weights = {reinterpret_cast<const std::byte*>(panel.data()), depth * kernel.panel.stream_columns()},
                  .scales = {Scaling::none, 0, nullptr, nullptr},
                  .totals = {totals.data(), nr, first},
                  .table = &code_table(DataType::int8),
                  .spare = spare.data()},
                 idle);
    }
    if (kernel.leave != nullptr) kernel.leave();
    return totals;
  };
  return sums_of(trusted) == sums_of(other);
}

}  // namespace qfuse::cpu
