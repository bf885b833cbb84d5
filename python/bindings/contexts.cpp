#include "contexts.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace qfuse::python {
namespace {

constexpr int kMostThreads = 1024;

int chosen_threads = 0;
thread_local int own_threads = 0;
bool forked = false;

// 0 for the library's default.
int asked_threads() { return chosen_threads > 0 ? chosen_threads : own_threads; }

[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

// PyTorch's OpenMP threads spin between its operators, so threads of ours would have to share cores with them.
class TorchTeam {
 public:
  // Each thread needs its own, since OpenMP has a thread count for each.
  TorchTeam() {
    // PyTorch gives a new thread the count from torch.set_num_threads only once the thread asks.
    nb::module_::import_("torch").attr("get_num_threads")();
  }

  // For ContextOptions. The team's own size limits a call too.
  [[nodiscard]] int threads() const {
    if (parallel_ == nullptr) return asked_threads();
    if (forked) return std::min(size_(), python::threads());
    return bound_ && chosen_threads == 0 ? std::min(size_(), kMostThreads) : asked_threads();
  }

  [[nodiscard]] std::function<void(int, const std::function<void()>&)> lender() const {
    // GCC's OpenMP hangs in a forked child.
    if (parallel_ == nullptr || forked) return {};
    // Always the whole team: asking for fewer would end the other threads, and PyTorch would start them again.
    return [parallel = parallel_](int /*threads*/, const std::function<void()>& body) {
      parallel([](void* call) { (*static_cast<std::function<void()>*>(call))(); },
               const_cast<std::function<void()>*>(&body), 0, 0);
    };
  }

 private:
  using Parallel = void(void (*body)(void*), void* argument, unsigned threads, unsigned flags);

  template <typename Function>
  static Function* find(const char* name) {
    void* const torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Function*>(torch == nullptr ? nullptr : dlsym(torch, name));
  }

  static bool has_thread_setting() {
    const char* const setting = std::getenv("QFUSE_THREADS");
    return setting != nullptr && *setting != 0;
  }

  Parallel* parallel_ = find<Parallel>("GOMP_parallel");
  int (*size_)() = find<int()>("omp_get_max_threads");
  // OpenMP has bound this thread to one place, so the default, which goes by the thread's affinity, would be too few.
  bool bound_ = parallel_ != nullptr && find<int()>("omp_get_proc_bind")() != 0 && !has_thread_setting();
};

const TorchTeam& torch_team() {
  thread_local const TorchTeam team;
  return team;
}

struct Slot {
  ContextOptions options;
  std::shared_ptr<Context> context;
};

// For PyTorch's current stream. A context's scratch memory is in use until its stream has caught up, so each stream
// has its own.
std::shared_ptr<Context> context_on_gpu(Device device) {
  constexpr size_t kMostStreams = 64;
  thread_local std::vector<Slot> slots;
  const nb::object number = nb::module_::import_("torch._C").attr("_cuda_getCurrentRawStream")(device.index);
  const ContextOptions options{.device = device, .stream = PyLong_AsVoidPtr(number.ptr()), .wait = false};
  for (const Slot& slot : slots) {
    if (slot.options.device == device && slot.options.stream == options.stream) return slot.context;
  }
  if (slots.size() == kMostStreams) slots.erase(slots.begin());
  return slots.emplace_back(Slot{options, std::make_shared<Context>(options)}).context;
}

}  // namespace

std::shared_ptr<Context> context_for(nb::handle array, const View& view) {
  thread_local Slot for_numpy;
  thread_local Slot for_torch;
  if (view.device.kind == Device::Kind::cuda) return context_on_gpu(view.device);
  Slot& slot = is_numpy_array(array) ? for_numpy : for_torch;
  ContextOptions options{.threads = &slot == &for_torch ? torch_team().threads() : asked_threads()};
  if (!slot.context || slot.options.threads != options.threads) {
    if (&slot == &for_torch) options.run_on_threads = torch_team().lender();
    slot = {options, std::make_shared<Context>(options)};
  }
  return slot.context;
}

void set_threads(nb::handle given) {
  const int count = integer_of(given, "threads");
  const Context checked({.threads = count});
  chosen_threads = count;
}

void set_own_threads(int count) { own_threads = count; }

int threads() {
  static const Context kWithTheDefault;
  return asked_threads() > 0 ? asked_threads() : kWithTheDefault.threads();
}

}  // namespace qfuse::python
