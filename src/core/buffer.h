// Owned memory, aligned to a cache line, and on huge pages where it is large and the system has them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace qfuse {

class Buffer {
 public:
  Buffer() = default;
  // The bytes are not initialised. Throws std::bad_alloc.
  explicit Buffer(int64_t size);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] int64_t size() const { return size_; }

  // Makes room for `size` bytes. Growing discards the contents.
  void reserve(int64_t size);

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  std::unique_ptr<std::byte, Free> data_;
  int64_t size_ = 0;
};

// A new Buffer's bytes, which keep it alive.
std::shared_ptr<std::byte> shared_buffer(int64_t size);

}  // namespace qfuse
