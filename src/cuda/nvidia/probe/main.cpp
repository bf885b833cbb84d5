// Loads the CUDA library that its argument names, and prints the number of GPUs if there are any. qfuse::backends()
// runs this, so that asking leaves the caller's process without cuBLASLt and without a started CUDA.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <exception>

#include "cuda/driver.h"

int main(int count, char** arguments) try {
  void* const library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : nullptr;
  const void* const entry = library == nullptr ? nullptr : dlsym(library, "qfuse_cuda_entry");
  if (entry == nullptr) return 1;
  dprintf(STDOUT_FILENO, "%d\n", (*static_cast<const qfuse::cuda::DriverEntry*>(entry))().gpu_count());
  // The caller waits for the end, and has no use for CUDA's shutdown.
  _exit(0);
} catch (const std::exception&) {
  return 1;
}
