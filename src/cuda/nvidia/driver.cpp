// The driver on the CUDA runtime, and this library's entry.
#include <atomic>
#include <list>
#include <mutex>

#include "cuda/nvidia/blas.h"
#include "cuda/nvidia/launch.h"

namespace qfuse::cuda {
namespace {

// The memory that CUDA graphs own. CUDA tells of a graph's end on a thread that must not call it, so the memory is
// freed later.
class GraphMemory {
 public:
  void give(cudaGraph_t graph, Memory memory) {
    Entry* entry = nullptr;
    {
      const std::lock_guard lock(mutex_);
      entry = &entries_.emplace_back();
      entry->memory = std::move(memory);
    }
    const auto release = [](void* given) { static_cast<Entry*>(given)->released = true; };
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, entry, release, 1, cudaUserObjectNoDestructorSync), "cudaUserObjectCreate");
    check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), "cudaGraphRetainUserObject");
  }

  void free_released() {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([](const Entry& entry) { return entry.released.load(); });
  }

 private:
  struct Entry {
    Memory memory;
    std::atomic<bool> released = false;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;
};

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(int gpu) : gpu_(gpu), event_(nullptr, {gpu}) {
    const OnGpu current(gpu);
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "cudaEventCreate");
    event_.reset(event);
  }

  static cudaEvent_t handle_of(const Event& event) { return static_cast<const CudaEvent&>(event).event_.get(); }

  [[nodiscard]] float milliseconds_since(const Event& start) const override {
    const OnGpu current(gpu_);
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, handle_of(start), event_.get()), "cudaEventElapsedTime");
    return milliseconds;
  }

 private:
  int gpu_;
  OwnedOnGpu<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaQueue final : public Queue {
 public:
  CudaQueue(Driver& driver, GraphMemory& graph_memory, int gpu, std::optional<void*> stream)
      : driver_(driver),
        graph_memory_(graph_memory),
        gpu_(gpu),
        stream_(static_cast<cudaStream_t>(stream.value_or(nullptr))),
        owned_stream_(nullptr, {gpu}) {
    if (stream) return;
    const OnGpu current(gpu);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    owned_stream_.reset(stream_);
  }

  void launch(const Job& job) override {
    const OnGpu current(gpu_);
    cuda::launch(job, stream_);
  }

  void multiply(const Gemm& gemm) override {
    const OnGpu current(gpu_);
    if (!blas_) blas_.emplace(driver_, gpu_, *this);
    blas_->multiply(gemm, stream_);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    const OnGpu current(gpu_);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "cudaMemcpyAsync");
  }

  void fill(void* to, int value, int64_t bytes) override {
    const OnGpu current(gpu_);
    check(cudaMemsetAsync(to, value, bytes, stream_), "cudaMemsetAsync");
  }

  void record(Event& event) override {
    const OnGpu current(gpu_);
    check(cudaEventRecord(CudaEvent::handle_of(event), stream_), "cudaEventRecord");
  }

  void wait(const Event& event) override {
    const OnGpu current(gpu_);
    check(cudaStreamWaitEvent(stream_, CudaEvent::handle_of(event), cudaEventWaitDefault), "cudaStreamWaitEvent");
  }

  void synchronize() override {
    const OnGpu current(gpu_);
    check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  }

  std::optional<uint64_t> capture() override {
    const OnGpu current(gpu_);
    cudaStreamCaptureStatus status{};
    unsigned long long number = 0;
    check(cudaStreamGetCaptureInfo(stream_, &status, &number), "cudaStreamGetCaptureInfo");
    if (status == cudaStreamCaptureStatusInvalidated)
      check(cudaErrorStreamCaptureInvalidated, "capturing a CUDA graph");
    return status == cudaStreamCaptureStatusActive ? std::optional<uint64_t>(number) : std::nullopt;
  }

  void give_to_graph(Memory memory) override {
    const OnGpu current(gpu_);
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, &graph), "cudaStreamGetCaptureInfo");
    graph_memory_.give(graph, std::move(memory));
  }

 private:
  Driver& driver_;
  GraphMemory& graph_memory_;
  int gpu_;
  cudaStream_t stream_;
  OwnedOnGpu<cudaStream_t, cudaStreamDestroy> owned_stream_;
  std::optional<Blas> blas_;  // made for the first product
};

class CudaDriver final : public Driver {
 public:
  int gpu_count() override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0) return count;
    fail(ErrorCode::unavailable, "the CUDA back end found no GPU (", cudaGetErrorName(status), ": ",
         cudaGetErrorString(status), "). It needs an NVIDIA GPU, and a driver for CUDA ", CUDART_VERSION / 1000);
  }

  int capability(int gpu) override {
    int major = 0;
    int minor = 0;
    check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "cudaDeviceGetAttribute");
    check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu), "cudaDeviceGetAttribute");
    return 10 * major + minor;
  }

  // A result of 4096 x 4096, whose totals take 64 MiB.
  int64_t chunk_pieces() override { return int64_t{4096} * 4096 / kPieceColumns; }

  Memory allocate(int gpu, int64_t bytes) override {
    graph_memory_.free_released();
    const OnGpu current(gpu);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "cudaMalloc");
    return {static_cast<std::byte*>(memory), DestroyOn<cudaFree>{gpu}};
  }

  Memory allocate_pinned(int gpu, int64_t bytes) override {
    const OnGpu current(gpu);
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped), "cudaHostAlloc");
    return {static_cast<std::byte*>(memory), DestroyOn<cudaFreeHost>{gpu}};
  }

  MemoryUse memory_use(int gpu) override {
    const OnGpu current(gpu);
    MemoryUse use{};
    check(cudaMemGetInfo(&use.free, &use.total), "cudaMemGetInfo");
    return use;
  }

  Location locate(const void* address) override { return location_of(address); }

  std::unique_ptr<Queue> open_queue(int gpu, std::optional<void*> stream) override {
    return std::make_unique<CudaQueue>(*this, graph_memory_, gpu, stream);
  }

  std::unique_ptr<Event> make_event(int gpu) override { return std::make_unique<CudaEvent>(gpu); }

 private:
  GraphMemory graph_memory_;
};

// Never destroyed, since streams may run while the program exits.
Driver& the_driver() {
  static auto* const kDriver = new CudaDriver;
  return *kDriver;
}

}  // namespace
}  // namespace qfuse::cuda

extern "C" [[gnu::visibility("default")]] const qfuse::cuda::DriverEntry qfuse_cuda_entry = qfuse::cuda::the_driver;
