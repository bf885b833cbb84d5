// A LineProduct, for an Int8Dot whose sums are integers.
#pragma once

#include "cpu/kernels/activations.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot, int kRows>
[[gnu::flatten, gnu::noinline]] void multiply_lines_by(const LineProduct& job) {
  constexpr int64_t kBlockBytes = kBlockWords<Dot> * kWordBytes;
  // Two chains for each row hide the latency of a multiplication.
  constexpr int64_t kPairBytes = 2 * kVectorBytes;
  const Dot dot(nullptr);
  const int64_t depth = job.depth;
  const int64_t ahead = ceil_div(4 * kKiB, depth) * job.line_stride;
  for (int64_t column = 0; column < job.columns; ++column) {
    const std::byte* const line = job.lines + column * job.line_stride;
    U32 sums[kRows][2]{};
    const auto add = [&](int chain, uint64_t byte, U32 words) {
      const uint32_t* const x =
          job.activations + byte / kBlockBytes * kRows * kBlockSteps + byte % kBlockBytes / kWordBytes;
      U32 weights[Dot::kSteps];
      dot.expand(words ^ (Dot::kWeightOffset * 0x01010101U), weights);
      if (chain * kVectorBytes % kCacheLine == 0) __builtin_prefetch(line + ahead + byte, 0, 2);
      unrolled<Dot::kSteps>([&](int step) {
        unrolled<kRows>([&](int row) {
          sums[row][chain] = Dot::add(sums[row][chain], weights[step],
                                      load_bits<U32>(x + row * kBlockSteps + step * kBlockWords<Dot>));
        });
      });
    };
    int64_t byte = 0;
    for (; byte + kPairBytes <= depth; byte += kPairBytes) {
      unrolled<2>([&](int chain) {
        add(chain, byte + chain * kVectorBytes, load_bits<U32>(line + byte + chain * kVectorBytes));
      });
    }
    for (; byte + kVectorBytes <= depth; byte += kVectorBytes) add(0, byte, load_bits<U32>(line + byte));
    if (byte < depth) {
      U32 words{};
      std::memcpy(&words, line + byte, depth - byte);
      add(0, byte, words);
    }
    unrolled<kRows>(
        [&](int row) { job.totals[row * job.totals_stride + column] = sum_of_lanes(sums[row][0] + sums[row][1]); });
  }
}

template <typename Dot>
void multiply_lines(const LineProduct& job) {
  unrolled<kMostLineRows>([&](auto index) {
    if (job.rows == index + 1) multiply_lines_by<Dot, index + 1>(job);
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
