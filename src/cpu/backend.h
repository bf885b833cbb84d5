// The CPU as a back end. backend/ states what each function must do. An engine does its work as it is enqueued, on the
// calling thread and its helpers, so there is never anything to wait for.
#pragma once

#include "backend/engine.h"
#include "cpu/context.h"
#include "cpu/exchange/calibration.h"

namespace qfuse::cpu {

// One device, whose memory is the host's.
class Backend final : public backend::Backend {
 public:
  [[nodiscard]] int device_count() const override { return 1; }
  [[nodiscard]] std::unique_ptr<backend::Engine> open(const backend::EngineOptions& options) const override;

  [[nodiscard]] bool has_own_memory() const override { return false; }
  [[nodiscard]] backend::Memory allocate(int /*index*/, int64_t bytes) const override { return shared_buffer(bytes); }
  [[nodiscard]] backend::Memory allocate_shared(int index, int64_t bytes) const override {
    return allocate(index, bytes);
  }
  [[nodiscard]] backend::MemoryUse memory_use(int index) const override;

  [[nodiscard]] std::optional<int> holder_of(const void* /*address*/) const override { return std::nullopt; }
  void expect_in_reach(const void* /*address*/, std::string_view /*name*/,
                       std::optional<int> /*index*/) const override {}

  void copy(void* to, const void* from, int64_t bytes) const override;
  void fill(void* to, int value, int64_t bytes) const override;
};

class Engine final : public backend::Engine {
 public:
  template <typename Problem>
  using Plan = backend::Plan<Problem>;

  explicit Engine(const Kernels& kernels, ThreadPool::Lender lender = {})
      : backend::Engine(Device{}), context_(kernels, 1, std::move(lender)) {}

  void set_threads(int threads) override { context_.set_threads(threads); }
  [[nodiscard]] std::unique_ptr<backend::Engine> reopen_after_fork() const override;

  Plan<NormProblem> plan(const NormProblem& problem) override;
  Plan<QuantizeProblem> plan(const QuantizeProblem& problem) override;
  Plan<DequantizeProblem> plan(const DequantizeProblem& problem) override;
  Plan<ScalePackingProblem> plan(const ScalePackingProblem& problem) override;
  Plan<NzConversionProblem> plan(const NzConversionProblem& problem) override;
  Plan<RowsProblem> plan(const RowsProblem& problem) override;
  Plan<LocalMatmulProblem> plan(const LocalMatmulProblem& problem) override;
  // These are in plans.cpp.
  Plan<MatmulActivationProblem> plan(const MatmulActivationProblem& problem) override;
  Plan<MatmulNormProblem> plan(const MatmulNormProblem& problem, comm::Communicator* communicator) override;
  Plan<HeadProblem> plan(const HeadProblem& problem) override;
  Plan<DecoderProblem> plan(const DecoderProblem& problem, comm::Communicator* communicator) override;
  Plan<MatmulProblem> plan(const MatmulProblem& problem, comm::Communicator* communicator) override;
  Plan<AllReduceProblem> plan(const AllReduceProblem& problem, comm::Communicator& communicator) override;
  Plan<exchange::CollectiveProblem> plan(const exchange::CollectiveProblem& problem,
                                         comm::Communicator& communicator) override;

  void reserve(int64_t scratch_bytes) override { context_.shared_scratch(scratch_bytes); }
  void wait() override {}

  backend::PackedWeight pack(const ProductProblem& product, const View& scales) override;
  void unpack(const ProductProblem& product, bool rotated, std::span<const int64_t> rows,
              const Matrix& result) override;
  [[nodiscard]] std::string_view weight_layout() const override { return context_.kernels().name; }

  void copy(void* to, const void* from, int64_t bytes) override { Backend().copy(to, from, bytes); }
  void fill(void* to, int value, int64_t bytes) override { Backend().fill(to, value, bytes); }
  std::unique_ptr<backend::Event> mark_time() override { return nullptr; }
  backend::Calibrator& calibrator() override { return calibrator_; }

 private:
  Context context_;
  Calibrator calibrator_{*this, context_.kernels()};
};

}  // namespace qfuse::cpu
