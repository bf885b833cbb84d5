// Memory that CUDA moves between the host and a GPU by itself. CMake picks the implementation.
#pragma once

#include <cstdint>
#include <memory>

namespace support {

std::shared_ptr<uint8_t> managed_memory(int64_t bytes);

}  // namespace support
