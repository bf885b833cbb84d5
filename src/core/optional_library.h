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

// A library cannot be unloaded reliably, and whoever later asks for one of the same name gets it. So these two find
// out in a child process, and leave this one as it was.

// Whether the part's library and all that it depends on are there.
bool would_load(std::string_view part);

// Runs qfuse_PART_probe-VERSION from the same folder on the part's library. The program passes by printing something.
bool passes_probe(std::string_view part);

}  // namespace qfuse
