// The blocks that aclrtMalloc and aclrtMallocHost gave.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace qfuse::cann {

// The bytes from `address` to the end of its block. Nothing for other memory, whose extent is unknown.
std::optional<int64_t> room_in_block(const void* address);

// Refuses an argument that starts in a block and runs past its end.
void check_room(const void* address, int64_t bytes, std::string_view name);

}  // namespace qfuse::cann
