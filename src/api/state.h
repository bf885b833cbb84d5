// What lies behind the native API's classes.
#pragma once

#include <atomic>

#include "comm/communicator.h"
#include "core/forks.h"
#include "cpu/context.h"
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

  // For the length of one call. Throws if another is under way.
  cpu::Context& claim();
  void release() { busy_.store(false, std::memory_order_release); }

 private:
  int threads_;
  ProcessMark process_;
  std::atomic<bool> busy_ = false;
  std::unique_ptr<cpu::Context> cpu_;
};

struct CommunicatorState {
  std::unique_ptr<comm::Communicator> group;
  std::atomic<bool> busy = false;
};

struct PackedState {
  const cpu::Kernels* kernels;
  Dims shape;
  Scheme scheme;
  Buffer memory;
  std::vector<float> scales;  // any but MX scales, row-major
  Dims scales_shape;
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
