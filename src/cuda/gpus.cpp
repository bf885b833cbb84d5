#include "cuda/gpus.h"

#include <dlfcn.h>

#include <atomic>

#include "core/error.h"
#include "core/optional_library.h"

namespace qfuse::cuda {
namespace {

constinit std::atomic<Driver*> driver_in_force{nullptr};

Driver& load_driver() {
  const void* const entry = find_entry("cuda", Symbols::own);
  if (entry == nullptr) {
    fail(ErrorCode::unavailable, "the CUDA back end is not available (", dlerror(),
         "). It needs an NVIDIA GPU, and a qfuse that was built where CUDA 13's nvcc is on the PATH");
  }
  Driver& loaded = (*static_cast<const DriverEntry*>(entry))();
  loaded.gpu_count();
  return loaded;
}

}  // namespace

Driver& driver() {
  if (driver_in_force == nullptr) driver_in_force = &load_driver();
  return *driver_in_force;
}

bool is_available() { return driver_in_force != nullptr || passes_probe("cuda"); }

void adopt_driver(Driver* replacement) { driver_in_force = replacement; }

}  // namespace qfuse::cuda
