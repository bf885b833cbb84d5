// What this copy of the library is, and what it runs on here. The strings last as long as the program.
#pragma once

#include "qfuse/error.h"

namespace qfuse {

// As "major.minor.patch".
[[gnu::visibility("default")]] const char* version() noexcept;

// The kernels in use: an instruction set and its extensions, such as "avx2" or "avx512+vnni+bf16".
// Throws Error if a QFUSE_* setting is bad or asks for an instruction set that this CPU lacks.
[[gnu::visibility("default")]] const char* instruction_set();

}  // namespace qfuse
