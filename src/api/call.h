// What lies behind the native API's classes, and what each of its functions does around its work.
#pragma once

#include <atomic>

#include "backend/engine.h"
#include "comm/communicator.h"
#include "core/forks.h"
#include "core/function_ref.h"
#include "qfuse/linear.h"
#include "qfuse/norm.h"

namespace qfuse::detail {

class ContextState {
 public:
  explicit ContextState(const ContextOptions& options);
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;
  ~ContextState();

  [[nodiscard]] int threads() const;
  [[nodiscard]] Device device() const { return engine_->device(); }

  // For the length of one call. Throws if another is under way.
  backend::Engine& claim();
  void release() { busy_.store(false, std::memory_order_release); }

 private:
  int threads_;
  ProcessMark process_;
  std::atomic<bool> busy_ = false;
  std::unique_ptr<backend::Engine> engine_;
};

struct CommunicatorState {
  std::unique_ptr<comm::Communicator> group;
  std::atomic<bool> busy = false;
};

struct PackedState {
  Device device;
  Dims shape;
  Scheme scheme;
  bool has_zero_points;
  backend::PackedWeight weight;
};

// Each throws for an object that was moved from.
struct Access {
  static ContextState& state(const Context& context);
  static CommunicatorState& state(const Communicator& comm);
  static const PackedState& state(const Packed& packed);

  static Communicator communicator(std::unique_ptr<comm::Communicator> group);
  static Packed packed(std::shared_ptr<const PackedState> state) { return Packed(std::move(state)); }
};

}  // namespace qfuse::detail

namespace qfuse::api {

// Runs `body` with the context to itself and with the default floating-point modes.
void run_call(Context& context, FunctionRef<void(backend::Engine&)> body);

// The same with an optional communicator, which fails on every rank if anything is thrown.
void run_call(Context& context, Communicator* comm, FunctionRef<void(backend::Engine&, comm::Communicator*)> body);

// For the calls that have a norm.
void check_norm_options(const NormOptions& options, NormProblem& problem);

}  // namespace qfuse::api
