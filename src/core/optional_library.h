// The parts of qfuse that need MPI or CUDA are libraries of their own, so that the rest runs where those are absent.
#pragma once

#include <cstdint>
#include <string_view>

namespace qfuse {

// Whether libraries that are loaded later see this one's symbols, and those of its dependencies.
enum class Symbols : uint8_t { own, shared };

// Loads libqfuse_PART-VERSION.so from the folder of the file that holds this code, for good, and gives the address of
// its qfuse_PART_entry. After a null result, dlerror() says why.
const void* find_entry(std::string_view part, Symbols symbols);

}  // namespace qfuse
