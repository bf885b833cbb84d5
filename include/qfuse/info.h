// What this copy of the library is, and what it can do here.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace qfuse {

// As "major.minor.patch".
[[gnu::visibility("default")]] std::string version();

// The kernels in use: an instruction set and its extensions, such as "avx2" or "avx512+vnni".
// Throws Error if a QFUSE_* setting is bad or asks for an instruction set that this CPU lacks.
[[gnu::visibility("default")]] std::string instruction_set();

// For each named scheme, its name and the origin of its matmul kernel, such as "int8" and "avx512+amx". Throws
// likewise.
[[gnu::visibility("default")]] std::vector<std::pair<std::string, std::string>> matmul_kernels();

// The next two load nothing into this process, where MPI or CUDA could take the place of the program's own copy. They
// try in a child process, which can take a second, and throw Error if none can be started.

// "shm", and "mpi" if its library would load.
[[gnu::visibility("default")]] std::vector<std::string> transports();

// The kinds of device that can run the operators here: "cpu", and "cuda" if its library would load and find a GPU.
[[gnu::visibility("default")]] std::vector<std::string> backends();

}  // namespace qfuse
