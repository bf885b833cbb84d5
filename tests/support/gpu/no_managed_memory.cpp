#include <stdexcept>

#include "support/gpu/managed_memory.h"

namespace support {

std::shared_ptr<uint8_t> managed_memory(int64_t /*bytes*/) {
  throw std::logic_error("the tests were built without QFUSE_CUDA");
}

}  // namespace support
