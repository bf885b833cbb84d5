// An exchange's arithmetic on runs of pieces within one row, each at most kMostRunColumns long.
#pragma once

#include <span>

#include "cpu/kernels.h"
#include "cpu/matmul/blocking.h"

namespace qfuse::ops {

constexpr int64_t kMostRunColumns = cpu::kMostTileColumns;
constexpr int64_t kMostRunPieces = kMostRunColumns / kPieceColumns;

class Codec {
 public:
  Codec(const cpu::Kernels& kernels, const ExchangeProblem& problem);

  [[nodiscard]] const ExchangeProblem& problem() const { return problem_; }

  // From a rank's product and its addend to the wire.
  void encode(int64_t row, Range columns, const float* product, std::byte* wire) const;
  // From every rank's run to the run of their sum.
  void combine(std::span<const std::byte* const> runs, Range columns, std::byte* wire) const;
  // From the wire to the output.
  void decode(int64_t row, Range columns, const std::byte* wire) const;
  // Each thread calls this after its last decode().
  void finish_decoding() const;

  // These two take several of those steps at once, for data that need not travel in between.
  void combine_to_output(std::span<const std::byte* const> runs, int64_t row, Range columns) const;
  void exchange_alone(int64_t row, Range columns, const float* product) const;

 private:
  // Calls `fill` with a dense place for a run of the ranks' sum, and makes the output from it.
  template <typename Fill>
  void write_sum(int64_t row, Range columns, const Fill& fill) const;

  [[nodiscard]] bool wire_is_output() const { return kernels_.decode == nullptr; }

  const cpu::Kernels& all_kernels_;
  const ExchangeProblem& problem_;
  cpu::CodecKernels kernels_;
  bool past_caches_;  // how decode() writes
};

}  // namespace qfuse::ops
