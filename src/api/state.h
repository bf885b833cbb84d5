// What lies behind the native API's classes.
#pragma once

#include <atomic>

#include "comm/communicator.h"
#include "core/forks.h"
#include "ops/processor.h"
#include "problem/matmul.h"
#include "qfuse/linear.h"

namespace qfuse::detail {

class ContextState {
 public:
  explicit ContextState(const ContextOptions& options);
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;
  ~ContextState();

  [[nodiscard]] int threads() const;
  [[nodiscard]] Device device() const { return device_; }

  // For the length of one call. Throws if another is under way.
  ops::Processor claim();
  void release() { busy_.store(false, std::memory_order_release); }

 private:
  int threads_;
  Device device_;
  ProcessMark process_;
  std::atomic<bool> busy_ = false;
  std::unique_ptr<cpu::Context> cpu_;
  std::unique_ptr<cuda::Context> gpu_;  // null on the CPU
};

struct CommunicatorState {
  std::unique_ptr<comm::Communicator> group;
  std::atomic<bool> busy = false;
};

struct PackedState {
  Device device;
  const cpu::Kernels* kernels;  // null on a GPU
  Dims shape;
  Scheme scheme;
  Weights codes{};
  View scales{};  // those that are not with the codes
  int64_t bytes = 0;
  std::shared_ptr<void> memory{};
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
