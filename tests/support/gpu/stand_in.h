// Two GPUs that exist only on the host. Queued work is put off until something waits for it, so that a missing
// synchronization or event gives a wrong result every time.
#pragma once

#include <map>
#include <mutex>

#include "cuda/driver.h"

namespace support {

class StandIn final : public qfuse::cuda::Driver {
 public:
  StandIn(int capability, int64_t chunk_pieces) : capability_(capability), chunk_pieces_(chunk_pieces) {}

  // Says where some memory is, for as long as it lives. All other memory is the host's.
  void note(const std::shared_ptr<void>& memory, int64_t bytes, qfuse::cuda::Location location);

  int gpu_count() override { return 2; }
  int capability(int /*gpu*/) override { return capability_; }
  int64_t chunk_pieces() override { return chunk_pieces_; }
  qfuse::cuda::Memory allocate(int gpu, int64_t bytes) override;
  qfuse::cuda::Memory allocate_pinned(int gpu, int64_t bytes) override;
  qfuse::cuda::MemoryUse memory_use(int gpu) override;
  qfuse::cuda::Location locate(const void* address) override;
  std::unique_ptr<qfuse::cuda::Queue> open_queue(int gpu, std::optional<void*> stream) override;
  std::unique_ptr<qfuse::cuda::Event> make_event(int gpu) override;

 private:
  struct Noted {
    std::weak_ptr<void> memory;
    int64_t bytes;
    qfuse::cuda::Location location;
  };

  qfuse::cuda::Memory allocate_at(qfuse::cuda::Location location, int64_t bytes);

  int capability_;
  int64_t chunk_pieces_;
  std::mutex mutex_;
  std::map<const void*, Noted, std::greater<>> by_start_;
};

}  // namespace support
