// An exchange's arithmetic on runs of pieces within one row, each at most kMostRunColumns long.
#pragma once

#include <span>

#include "cpu/epilogue/epilogue.h"

namespace qfuse::ops {

constexpr int64_t kMostRunPieces = cpu::kMostRunColumns / kPieceColumns;

class Codec {
 public:
  Codec(const cpu::Kernels& kernels, const ExchangeProblem& problem, const cpu::EpiloguePlan& plan,
        const Epilogue& epilogue);

  [[nodiscard]] const ExchangeProblem& problem() const { return problem_; }

  // From a rank's product and its addend to the wire.
  void encode(Range columns, const float* product, const std::byte* addend, std::byte* wire) const;
  // From every rank's run to the run of their sum.
  void combine(std::span<const std::byte* const> runs, Range columns, std::byte* wire) const;
  // From the wire to the epilogue.
  void decode(int64_t row, Range columns, const std::byte* wire) const;
  // Each thread calls this after its last decode().
  void finish_decoding() const { plan_.finish_copies(); }

  // These two take several of those steps at once, for data that need not travel in between.
  void combine_to_output(std::span<const std::byte* const> runs, int64_t row, Range columns) const;
  void exchange_alone(int64_t row, Range columns, const float* product, const std::byte* addend) const;

 private:
  [[nodiscard]] bool wire_is_sum() const { return kernels_.decode == nullptr; }

  const ExchangeProblem& problem_;
  const cpu::EpiloguePlan& plan_;
  const Epilogue& epilogue_;
  cpu::CodecKernels kernels_;
};

}  // namespace qfuse::ops
