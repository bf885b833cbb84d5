// Where the operators run: the CPU's threads or a GPU's stream, with scratch memory. Each C++ Context and each CANN
// stream has one engine, which serves one thread at a time.
//
// A door checks its arguments into a problem, and then takes three steps, which run() puts together:
//
//   plan(problem)          makes the choices that depend only on types, shapes and strides, and sizes the scratch
//   plan.enqueue(problem)  starts the work, on the addresses in that problem
//   wait()                 returns when all that was enqueued is done
//
// The CPU has done the work by the time enqueue() returns, but a caller may not count on that.
#pragma once

#include <array>
#include <new>
#include <span>
#include <type_traits>

#include "backend/backend.h"
#include "comm/communicator.h"
#include "core/error.h"
#include "exchange/collectives.h"
#include "problem/conversions.h"
#include "problem/decoder.h"
#include "problem/local_matmul.h"
#include "problem/rows.h"
#include "qfuse/calibration.h"

namespace qfuse::backend {

// An operator, ready to run on the engine that made it. A plan keeps no tensor's address and owns no memory, so making
// one allocates nothing and copying one is cheap. The engine, and any communicator, must outlive it.
template <typename Problem>
class Plan {
 public:
  // For back ends. `steps(problem)` enqueues the work; it holds their choices, and is kept by value.
  template <typename Steps>
  Plan(Engine& engine, int64_t scratch_bytes, const Steps& steps)
      : engine_(&engine), scratch_bytes_(scratch_bytes), enqueue_([](const std::byte* kept, const Problem& problem) {
          (*std::launder(reinterpret_cast<const Steps*>(kept)))(problem);
        }) {
    static_assert(std::is_trivially_copyable_v<Steps> && sizeof(Steps) <= kStepsBytes && alignof(Steps) <= 8);
    new (steps_.data()) Steps(steps);
  }

  // How much of the engine's scratch memory the work uses.
  [[nodiscard]] int64_t scratch_bytes() const { return scratch_bytes_; }

  // For the problem that was planned, or one that differs from it only in its addresses. The problem may go once this
  // returns, but its tensors must last until the engine's wait(), even if this throws. With a communicator it also
  // waits for the other ranks, and the caller must abandon that communicator if it throws.
  void enqueue(const Problem& problem) const;

 private:
  static constexpr size_t kStepsBytes = 384;

  Engine* engine_;
  int64_t scratch_bytes_;
  void (*enqueue_)(const std::byte* steps, const Problem& problem);
  alignas(8) std::array<std::byte, kStepsBytes> steps_;
};

// A weight in a back end's own layout.
struct PackedWeight {
  std::shared_ptr<void> memory;
  int64_t bytes;
  Weights codes;
  View scales;              // those that are not with the codes
  std::string_view layout;  // as Engine::weight_layout() gave it
};

// Finds the int8 exchange's scales for samples of the partial results, and what they would clip. The communicator is
// optional. Its answers go to the host, so it has no plans.
class Calibrator : public Interface {
 public:
  virtual void choose_scales(const CalibrationProblem& problem, double headroom, comm::Communicator* communicator) = 0;
  virtual Clipping count_clipping(const CalibrationProblem& problem, comm::Communicator* communicator) = 0;
};

class Engine : public Interface {
 public:
  [[nodiscard]] Device device() const { return device_; }
  // The most of the host's threads that later work may use.
  virtual void set_threads(int threads) = 0;
  // An engine for a forked child, which can neither use nor destroy this one. Throws if the device cannot work there.
  [[nodiscard]] virtual std::unique_ptr<Engine> reopen_after_fork() const = 0;

  virtual Plan<NormProblem> plan(const NormProblem& problem) = 0;
  virtual Plan<QuantizeProblem> plan(const QuantizeProblem& problem) = 0;
  virtual Plan<DequantizeProblem> plan(const DequantizeProblem& problem) = 0;
  virtual Plan<ScalePackingProblem> plan(const ScalePackingProblem& problem) = 0;
  virtual Plan<NzConversionProblem> plan(const NzConversionProblem& problem) = 0;
  // Without a communicator the rank is alone.
  virtual Plan<MatmulProblem> plan(const MatmulProblem& problem, comm::Communicator* communicator) = 0;
  virtual Plan<AllReduceProblem> plan(const AllReduceProblem& problem, comm::Communicator& communicator) = 0;
  virtual Plan<exchange::CollectiveProblem> plan(const exchange::CollectiveProblem& problem,
                                                 comm::Communicator& communicator) = 0;

  // A back end may lack these.
  virtual Plan<RowsProblem> plan(const RowsProblem& /*problem*/) { lacks("CANN's norms, activations and quantizers"); }
  virtual Plan<LocalMatmulProblem> plan(const LocalMatmulProblem& /*problem*/) { lacks("CANN's quantized matmul"); }
  virtual Plan<MatmulActivationProblem> plan(const MatmulActivationProblem& /*problem*/) { lacks("linear_act_quant"); }
  virtual Plan<MatmulNormProblem> plan(const MatmulNormProblem& /*problem*/, comm::Communicator* /*communicator*/) {
    lacks("linear_add_norm_quant");
  }
  virtual Plan<HeadProblem> plan(const HeadProblem& /*problem*/) { lacks("a model's native head"); }
  virtual Plan<DecoderProblem> plan(const DecoderProblem& /*problem*/, comm::Communicator* /*communicator*/) {
    lacks("a model's native step");
  }

  // Makes room for a plan's scratch, and keeps it. Plans share that memory, as they run one after the other.
  virtual void reserve(int64_t scratch_bytes) = 0;
  virtual void wait() = 0;

  // Plans, enqueues and waits. It waits even after a failure, as the caller's memory may be gone once it returns.
  // An engine whose caller has asked it not to wait leaves that to the caller.
  template <typename Problem, typename... Group>
  void run(const Problem& problem, Group&&... communicator) {
    try {
      plan(problem, communicator...).enqueue(problem);
    } catch (...) {
      if (waits_) wait();
      throw;
    }
    if (waits_) wait();
  }

  // The rest return when their work, and all that was enqueued before, is done.

  // `product` has only the weight's part filled in, and `scales` is the weight's.
  virtual PackedWeight pack(const ProductProblem& product, const View& scales) = 0;
  // The values of some of the n rows of a packed weight, which `product` describes.
  virtual void unpack(const ProductProblem& /*product*/, bool /*rotated*/, std::span<const int64_t> /*rows*/,
                      const Matrix& /*result*/) {
    refuse("weight is packed on ", device(), ", but only one on the CPU can be dequantized");
  }
  // Names the layout that pack() gives and that plans can read. The text lasts for ever.
  [[nodiscard]] virtual std::string_view weight_layout() const = 0;

  // As in Backend.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill(void* to, int value, int64_t bytes) = 0;
  // The present point in this engine's work. Null where the device's clock is the host's.
  virtual std::unique_ptr<Event> mark_time() = 0;
  // Throws if the device cannot calibrate.
  virtual Calibrator& calibrator() = 0;

 protected:
  explicit Engine(Device device, bool waits = true) : device_(device), waits_(waits) {}

  [[noreturn]] void lacks(std::string_view name) const {
    fail(ErrorCode::unavailable, "the device is ", device_, ", but for ", name, " it must be the CPU");
  }

 private:
  Device device_;
  bool waits_;
};

template <typename Problem>
void Plan<Problem>::enqueue(const Problem& problem) const {
  if (scratch_bytes_ > 0) engine_->reserve(scratch_bytes_);
  enqueue_(steps_.data(), problem);
}

}  // namespace qfuse::backend
