// Memory for all contenders alike: on huge pages where the system has them, as qfuse's own large buffers are.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <memory>

namespace bench {

class Memory {
 public:
  explicit Memory(int64_t bytes) : bytes_(bytes) {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t alignment = bytes < kHugePage ? 64 : kHugePage;
    const int64_t size = (bytes / alignment + 1) * alignment;
    data_ = {static_cast<std::byte*>(std::aligned_alloc(alignment, size)), std::free};
    if (alignment == kHugePage) madvise(data_.get(), size, MADV_HUGEPAGE);
    std::memset(data_.get(), 0, size);
  }

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] int64_t bytes() const { return bytes_; }

  template <typename T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data());
  }

  [[nodiscard]] Memory copy() const {
    Memory result(bytes_);
    std::memcpy(result.data(), data(), bytes_);
    return result;
  }

 private:
  int64_t bytes_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace bench
