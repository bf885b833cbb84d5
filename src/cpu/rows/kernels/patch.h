// A PatchJob. All its rows share their scales, and its sizes are known, so the loop needs no checks.
#pragma once

#include "cpu/rows/kernels/encode.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Format, DataType kType>
[[gnu::flatten, gnu::noinline]] void encode_and_measure(const PatchJob job, const Reciprocals& reciprocals) {
  using Steps = SharedScaleSteps<Format, kType>;
  using Of = Sizes<kType>;
  constexpr int64_t kStep = kStepVectors * kLanes;
  I32 sizes[kPatchColumns / kBlockSide]{};
  for (int64_t row = 0; row < job.rows; ++row) {
    const std::byte* const values = job.values.data + row * job.pitch;
    const std::byte* const next = job.next + row * job.pitch;
    const Output output(job.codes + row * job.codes_pitch, job.past_caches);
    for (int64_t block = 0; block < job.blocks; ++block) {
      const auto quotient = [scale = job.scales[block], reciprocal = reciprocals[block]](F32 value, auto /*at*/) {
        return quotient_of(value, scale, reciprocal);
      };
      I32 largest = sizes[block];
#pragma GCC unroll 2
      for (int64_t part = 0; part < kBlockSide / kStep; ++part) {
        const int64_t first = block * kBlockSide + part * kStep;
        const int64_t byte = bytes_of(kType, first);
        // This patch has gone to the last cache since it was measured.
        for (int64_t line = 0; line < bytes_of(kType, kStep); line += kCacheLine) {
          fetch_into_l2(values + 2 * job.pitch + byte + line);
          fetch_into_l2(next + job.pitch + byte + line);
        }
        unrolled<kStep / Of::kInVector>(
            [&](int vector) { largest = Of::larger(largest, Of::at(next + byte + vector * kVectorBytes)); });
        Step step;
        Steps::start(values, first, quotient, step);
        output.put(Steps::finish(values, first, step), first);
      }
      sizes[block] = largest;
    }
  }
  for (int64_t block = 0; block < job.blocks; ++block) {
    LargestMagnitude largest;
    largest.include(Of::as_floats(sizes[block]));
    job.sizes[block] = largest.value();
  }
}

template <typename Format>
bool encode_patch(const PatchJob& job) {
  // Far beyond every format's range, and far within what the steps can round.
  constexpr float kLargestQuotient = 0x1p30F;
  Reciprocals reciprocals;
  if (!find_reciprocals(job.scales, job.blocks, reciprocals)) return false;
  for (int64_t block = 0; block < job.blocks; ++block) {
    if (!(job.sizes[block] <= kLargestQuotient * job.scales[block])) return false;
  }
  with_float_type(job.values.type, [&]<DataType kType>() { encode_and_measure<Format, kType>(job, reciprocals); });
  return true;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
