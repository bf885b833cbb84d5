// Which memory a kernel can use. The doors ask first, since a fault would end all GPU work in the process.
#pragma once

#include <optional>
#include <string_view>

namespace qfuse::cuda {

// Nothing for the host's memory, and for pinned or managed memory.
std::optional<int> gpu_holding(const void* address);

// Refuses an argument that `gpu` cannot use, or without it one that no GPU can.
void expect_in_reach(const void* address, std::string_view name, std::optional<int> gpu);

}  // namespace qfuse::cuda
