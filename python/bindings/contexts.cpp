#include "contexts.h"

#include <dlfcn.h>
#include <unistd.h>

namespace qfuse::python {
namespace {

int chosen_threads = 0;
const pid_t kFirstProcess = getpid();

// PyTorch's OpenMP threads spin between its operators, so threads of ours would have to share cores with them.
std::function<void(int, const std::function<void()>&)> torch_team() {
  void* const torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  using Parallel = void(void (*body)(void*), void* argument, unsigned threads, unsigned flags);
  auto* const parallel = reinterpret_cast<Parallel*>(torch == nullptr ? nullptr : dlsym(torch, "GOMP_parallel"));
  // GCC's OpenMP hangs in a forked child.
  if (parallel == nullptr || getpid() != kFirstProcess) return {};
  // Always the whole team: asking for fewer would end the other threads, and PyTorch would start them again.
  return [parallel](int /*threads*/, const std::function<void()>& body) {
    parallel([](void* call) { (*static_cast<std::function<void()>*>(call))(); },
             const_cast<std::function<void()>*>(&body), 0, 0);
  };
}

struct Slot {
  ContextOptions options;
  std::shared_ptr<Context> context;
};

}  // namespace

std::shared_ptr<Context> context_for(nb::handle array, const View& view) {
  thread_local Slot for_numpy;
  thread_local Slot for_torch;
  thread_local Slot for_cuda;
  const bool cuda = view.device.kind == Device::Kind::cuda;
  Slot& slot = cuda ? for_cuda : is_numpy_array(array) ? for_numpy : for_torch;
  ContextOptions options{.threads = chosen_threads, .device = view.device};
  if (cuda) {
    const nb::object stream = nb::module_::import_("torch.cuda").attr("current_stream")(view.device.index);
    options.stream = PyLong_AsVoidPtr(nb::object(stream.attr("cuda_stream")).ptr());
  }
  if (!slot.context || slot.options.threads != options.threads || slot.options.device != options.device ||
      slot.options.stream != options.stream) {
    if (&slot == &for_torch) options.run_on_threads = torch_team();
    slot = {options, std::make_shared<Context>(options)};
  }
  return slot.context;
}

void set_threads(int threads) {
  const Context checked({.threads = threads});
  chosen_threads = threads;
}

int threads() { return Context({.threads = chosen_threads}).threads(); }

}  // namespace qfuse::python
