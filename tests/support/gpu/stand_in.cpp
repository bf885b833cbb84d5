#include "support/gpu/stand_in.h"

#include <sys/mman.h>

#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <stdexcept>
#include <utility>

#include "support/gpu/host_work.h"

namespace support {

struct Work {
  void run_until(int64_t position) {
    while (finished < position) {
      const std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      ++finished;
      task();
    }
  }
  [[nodiscard]] int64_t end() const { return finished + std::ssize(tasks); }

  std::deque<std::function<void()>> tasks;
  int64_t finished = 0;
};

namespace {

using namespace qfuse::cuda;

constexpr int64_t kMemoryBytes = int64_t{1} << 32;

// One for all streams, since a wait runs another's work.
std::mutex work_mutex;
std::vector<std::weak_ptr<Work>> all_work;

// As cudaFree does, it waits for all streams. The addresses are not used again, so work that still has one faults.
void free_after_all_work(std::byte* start, int64_t bytes) {
  const std::lock_guard lock(work_mutex);
  for (const auto& each : all_work) {
    if (const auto work = each.lock()) work->run_until(work->end());
  }
  mprotect(start, bytes, PROT_NONE);
  madvise(start, bytes, MADV_DONTNEED);
}

struct HostEvent final : Event {
  explicit HostEvent(int owner) : gpu(owner) {}

  [[nodiscard]] float milliseconds_since(const Event& start) const override {
    const auto& other = static_cast<const HostEvent&>(start);
    if (other.gpu != gpu) throw std::logic_error("events of two GPUs have no time between them");
    return std::chrono::duration<float, std::milli>(time - other.time).count();
  }

  int gpu;
  std::shared_ptr<Work> work;
  int64_t position = 0;
  std::chrono::steady_clock::time_point time;
};

class HostQueue final : public Queue {
 public:
  HostQueue(StandIn& driver, int gpu, HostStream* given)
      : driver_(&driver), gpu_(gpu), stream_(given == nullptr ? own_ : *given) {}

  void launch(const Job& job) override {
    push([job, driver = driver_] {
      driver->launches.push_back(run_on_host(job, driver->options.capability, driver->removed_barrier));
    });
  }
  void multiply(const Gemm& gemm) override {
    push([gemm, capability = driver_->options.capability] { multiply_on_host(gemm, capability); });
  }
  void copy(void* to, const void* from, int64_t bytes) override {
    push([=] { std::memcpy(to, from, bytes); });
  }
  void fill(void* to, int value, int64_t bytes) override {
    push([=] { std::memset(to, value, bytes); });
  }

  void record(Event& event) override {
    auto& recorded = static_cast<HostEvent&>(event);
    if (recorded.gpu != gpu_) throw std::logic_error("an event must be recorded on its own GPU");
    const std::lock_guard lock(work_mutex);
    recorded.work = work_;
    recorded.position = work_->end();
    recorded.time = std::chrono::steady_clock::now();
  }

  void wait(const Event& event) override {
    const auto& awaited = static_cast<const HostEvent&>(event);
    if (awaited.work) push([work = awaited.work, position = awaited.position] { work->run_until(position); });
  }

  void synchronize() override { stream_.synchronize(); }

  std::optional<uint64_t> capture() override {
    return stream_.captured ? std::optional(stream_.captures) : std::nullopt;
  }
  void give_to_graph(Memory memory) override { stream_.captured.value().memory.push_back(std::move(memory)); }

 private:
  void push(std::function<void()> task) {
    if (stream_.captured) return stream_.captured->tasks.push_back(std::move(task));
    const std::lock_guard lock(work_mutex);
    work_->tasks.push_back(std::move(task));
    if (driver_->options.eager) work_->run_until(work_->end());
  }

  StandIn* driver_;
  int gpu_;
  HostStream own_;
  HostStream& stream_;
  std::shared_ptr<Work> work_ = stream_.work;
};

}  // namespace

HostStream::HostStream() : work(std::make_shared<Work>()) {
  const std::lock_guard lock(work_mutex);
  std::erase_if(all_work, [](const auto& each) { return each.expired(); });
  all_work.push_back(work);
}

void HostStream::synchronize() const {
  if (captured) throw std::logic_error("a stream cannot be waited for while it is captured");
  const std::lock_guard lock(work_mutex);
  work->run_until(work->end());
}

void HostStream::begin_capture() {
  captured = Graph{};
  ++captures;
}

HostStream::Graph HostStream::end_capture() { return std::exchange(captured, std::nullopt).value(); }

void HostStream::replay(const Graph& graph) const {
  synchronize();
  const std::lock_guard lock(work_mutex);
  for (const auto& task : graph.tasks) task();
}

Memory StandIn::allocate_at(Location location, int64_t bytes) {
  if (bytes > kMemoryBytes) throw std::bad_alloc();
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  ++allocations;
  Memory memory(static_cast<std::byte*>(std::memset(start, 0xFF, bytes)),
                [bytes](std::byte* given) { free_after_all_work(given, bytes); });
  note(memory, bytes, location);
  return memory;
}

Memory StandIn::allocate(int gpu, int64_t bytes) { return allocate_at({Location::Kind::gpu, gpu}, bytes); }

Memory StandIn::allocate_pinned(int /*gpu*/, int64_t bytes) { return allocate_at({Location::Kind::shared}, bytes); }

MemoryUse StandIn::memory_use(int /*gpu*/) { return {kMemoryBytes / 2, kMemoryBytes}; }

Location StandIn::locate(const void* address) {
  const std::lock_guard lock(mutex_);
  const auto found = by_start_.lower_bound(address);
  const bool inside = found != by_start_.end() && !found->second.memory.expired() &&
                      address < static_cast<const std::byte*>(found->first) + found->second.bytes;
  return inside ? found->second.location : Location{options.eager ? Location::Kind::shared : Location::Kind::host};
}

std::unique_ptr<Queue> StandIn::open_queue(int gpu, std::optional<void*> stream) {
  return std::make_unique<HostQueue>(*this, gpu, static_cast<HostStream*>(stream.value_or(nullptr)));
}

std::unique_ptr<Event> StandIn::make_event(int gpu) { return std::make_unique<HostEvent>(gpu); }

}  // namespace support
