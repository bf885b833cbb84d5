// Two GPUs that exist only on the host. Queued work is put off until something waits for it, so that a missing
// synchronization or event gives a wrong result every time.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "cuda/driver.h"
#include "support/gpu/ptx/grid.h"

namespace support {

struct Work;

// What a cudaStream_t points to here.
class HostStream {
 public:
  struct Graph {
    std::vector<std::function<void()>> tasks;
    std::vector<qfuse::cuda::Memory> memory;
  };

  HostStream();

  void synchronize() const;
  void begin_capture();
  Graph end_capture();
  // Waits for it too.
  void replay(const Graph& graph) const;

  std::shared_ptr<Work> work;
  std::optional<Graph> captured;
  uint64_t captures = 0;
};

class StandIn final : public qfuse::cuda::Driver {
 public:
  struct Options {
    int capability;
    int64_t chunk_pieces;
    bool eager = false;  // work is done at once, and all memory is in reach
  };

  explicit StandIn(const Options& chosen) : options(chosen) {}

  // Says where some memory is, for as long as it lives. All other memory is the host's.
  void note(const std::shared_ptr<void>& memory, int64_t bytes, qfuse::cuda::Location location) {
    const std::lock_guard lock(mutex_);
    std::erase_if(by_start_, [](const auto& entry) { return entry.second.memory.expired(); });
    by_start_.insert_or_assign(memory.get(), Noted{memory, bytes, location});
  }

  int gpu_count() override { return 2; }
  int capability(int /*gpu*/) override { return options.capability; }
  int64_t chunk_pieces() override { return options.chunk_pieces; }
  qfuse::cuda::Memory allocate(int gpu, int64_t bytes) override;
  qfuse::cuda::Memory allocate_pinned(int gpu, int64_t bytes) override;
  qfuse::cuda::MemoryUse memory_use(int gpu) override;
  qfuse::cuda::Location locate(const void* address) override;
  std::unique_ptr<qfuse::cuda::Queue> open_queue(int gpu, std::optional<void*> stream) override;
  std::unique_ptr<qfuse::cuda::Event> make_event(int gpu) override;

  const Options options;
  std::atomic<int64_t> allocations = 0;
  // For tests, while no other thread uses the stand-in.
  std::vector<ptx::Counts> launches;   // of the kernels that have run
  std::optional<int> removed_barrier;  // from every kernel

 private:
  struct Noted {
    std::weak_ptr<void> memory;
    int64_t bytes;
    qfuse::cuda::Location location;
  };

  qfuse::cuda::Memory allocate_at(qfuse::cuda::Location location, int64_t bytes);

  std::mutex mutex_;
  std::map<const void*, Noted, std::greater<>> by_start_;
};

}  // namespace support
