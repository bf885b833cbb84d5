// What this copy of the library is, and what it can do here.
#pragma once

#include <string>
#include <vector>

namespace qfuse {

// As "major.minor.patch".
[[gnu::visibility("default")]] std::string version();

// The kernels in use: an instruction set and its extensions, such as "avx2" or "avx512+vnni".
// Throws Error if a QFUSE_* setting is bad or asks for an instruction set that this CPU lacks.
[[gnu::visibility("default")]] std::string instruction_set();

struct KernelInUse {
  std::string scheme;      // such as "int8"
  std::string kernel_set;  // such as "avx512+amx"
};

// For each named scheme, the set of kernels that multiplies it. Throws as instruction_set() does.
[[gnu::visibility("default")]] std::vector<KernelInUse> matmul_kernels();

// The next two load nothing into this process, where MPI or CUDA could take the place of the program's own copy. They
// try in a child process, which can take a second, and throw Error if none can be started.

// "shm", and "mpi" if its library would load.
[[gnu::visibility("default")]] std::vector<std::string> transports();

// The kinds of device that can run the operators here: "cpu", and "cuda" if its library would load and find a GPU.
[[gnu::visibility("default")]] std::vector<std::string> backends();

}  // namespace qfuse
