// CUDA's GPUs as a back end. backend/ states what each function must do. An engine queues kernels on one stream.
#pragma once

#include "backend/engine.h"
#include "cuda/context.h"

namespace qfuse::cuda {

// The driver is loaded by the first function that needs it.
class Backend final : public backend::Backend {
 public:
  [[nodiscard]] int device_count() const override { return driver().gpu_count(); }
  [[nodiscard]] std::unique_ptr<backend::Engine> open(const backend::EngineOptions& options) const override;

  [[nodiscard]] bool has_own_memory() const override { return true; }
  [[nodiscard]] Memory allocate(int index, int64_t bytes) const override;
  [[nodiscard]] Memory allocate_shared(int index, int64_t bytes) const override;
  [[nodiscard]] MemoryUse memory_use(int index) const override { return driver().memory_use(index); }

  [[nodiscard]] std::optional<int> holder_of(const void* address) const override;
  void expect_in_reach(const void* address, std::string_view name, std::optional<int> index) const override;

  void copy(void* to, const void* from, int64_t bytes) const override;
  void fill(void* to, int value, int64_t bytes) const override;
};

class Engine final : public backend::Engine {
 public:
  template <typename Problem>
  using Plan = backend::Plan<Problem>;

  explicit Engine(const backend::EngineOptions& options)
      : backend::Engine(options.device, options.wait), context_(options.device.index, options.stream) {}

  void set_threads(int /*threads*/) override {}
  [[nodiscard]] std::unique_ptr<backend::Engine> reopen_after_fork() const override;

  Plan<NormProblem> plan(const NormProblem& problem) override;
  Plan<QuantizeProblem> plan(const QuantizeProblem& problem) override;
  Plan<DequantizeProblem> plan(const DequantizeProblem& problem) override;
  Plan<ScalePackingProblem> plan(const ScalePackingProblem& problem) override;
  Plan<NzConversionProblem> plan(const NzConversionProblem& problem) override;
  // These three are in exchanges.cpp.
  Plan<MatmulProblem> plan(const MatmulProblem& problem, comm::Communicator* communicator) override;
  Plan<AllReduceProblem> plan(const AllReduceProblem& problem, comm::Communicator& communicator) override;
  Plan<exchange::CollectiveProblem> plan(const exchange::CollectiveProblem& problem,
                                         comm::Communicator& communicator) override;

  void reserve(int64_t scratch_bytes) override { context_.reserve(scratch_bytes); }
  void wait() override { context_.wait(); }

  backend::PackedWeight pack(const ProductProblem& product, const View& scales) override;
  [[nodiscard]] std::string_view weight_layout() const override { return "cuBLASLt"; }

  void copy(void* to, const void* from, int64_t bytes) override;
  void fill(void* to, int value, int64_t bytes) override;
  std::unique_ptr<Event> mark_time() override;
  backend::Calibrator& calibrator() override;

 private:
  // For an operator that is one kernel, whose only argument is the problem.
  template <typename Kind, typename Problem>
  Plan<Problem> plan_job();

  Context context_;
};

}  // namespace qfuse::cuda
