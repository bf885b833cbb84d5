#include "devices/devices.h"

#include "cpu/backend.h"
#include "cpu/kernel_table.h"
#include "cpu/matmul/product.h"
#include "cuda/backend.h"

namespace qfuse::devices {
namespace {

// Never destroyed, since streams may run while the program exits.
template <typename Backend>
union Lasting {
  constexpr Lasting() : backend() {}
  ~Lasting() {}

  Backend backend;
};

constinit const Lasting<cpu::Backend> kCpu;
constinit const Lasting<cuda::Backend> kCuda;

}  // namespace

// The CPU's back end refuses, by name, to open a kind of device that nobody knows.
const backend::Backend& backend_for(Device::Kind kind) {
  if (kind == Device::Kind::cuda) return kCuda.backend;
  return kCpu.backend;
}

std::vector<std::string> available_backends() {
  if (cuda::is_available()) return {"cpu", "cuda"};
  return {"cpu"};
}

std::string instruction_set() { return cpu::kernels_in_force().name; }

std::string kernel_for(Scheme weight) {
  const auto [isa, extension] = cpu::kernel_for(cpu::kernels_in_force(), weight.for_activations(), weight).origin;
  return extension ? cat(isa, "+", *extension) : cat(isa);
}

void prepare(const Settings& chosen) {
  std::ignore = backend_for(chosen.backend).device_count();
  cpu::adopt_kernels(cpu::kernels_for(chosen.kernels));
}

}  // namespace qfuse::devices
