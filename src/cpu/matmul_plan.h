// The CPU's plan for a matmul: one rank's product, any exchange, and the epilogue.
#pragma once

#include "cpu/exchange/steps.h"
#include "cpu/matmul/product.h"

namespace qfuse::cpu {

class MatmulPlan {
 public:
  // Called with each band of whole rows that is finished.
  using TakeBand = FunctionRef<void(Range rows)>;

  MatmulPlan(Context& context, const MatmulProblem& problem, comm::Communicator* communicator);

  [[nodiscard]] int64_t scratch_bytes(const ProductProblem& product) const;

  void operator()(const MatmulProblem& problem) const;

  // For a later step that wants whole rows. In place of the output, `band` holds up to band_rows() of them at a time.
  [[nodiscard]] int64_t band_rows(const ProductProblem& product) const;
  void run_in_bands(const MatmulProblem& problem, const Matrix& band, TakeBand take) const;

  // The parts, for a call that has another schedule.
  [[nodiscard]] const MatmulKernel& kernel() const { return *kernel_; }
  [[nodiscard]] const EpiloguePlan& epilogue() const { return epilogue_; }
  [[nodiscard]] const CodecKernels& codec() const { return codec_; }
  // Each run of a chunk of the product is encoded straight into the transport's slot.
  static void encode(Product& product, const Matrix& addend, const Codec& codec, const Chunk& chunk, std::byte* wire,
                     comm::Call& call);

 private:
  // `aim(rows)` turns the epilogue, which is always the same object, to a band.
  void run(const MatmulProblem& problem, int64_t band_rows, FunctionRef<const Epilogue&(Range rows)> aim,
           TakeBand take) const;
  void run_alone(const MatmulProblem& problem, const Epilogue& epilogue, Range rows) const;

  Context* context_;
  comm::Communicator* communicator_;
  comm::CallDescription call_;
  const MatmulKernel* kernel_;
  EpiloguePlan epilogue_;
  CodecKernels codec_{};
  std::optional<exchange::Schedule> schedule_;  // only with other ranks
};

}  // namespace qfuse::cpu
