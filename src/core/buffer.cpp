#include "core/buffer.h"

#include <sys/mman.h>

#include <new>

#include "core/sizes.h"

namespace qfuse {

Buffer::Buffer(int64_t size) : size_(size) {
  constexpr int64_t kHugePage = 2 * kMiB;
  const bool huge = size >= kHugePage;
  void* memory = nullptr;
  if (size < 0 || posix_memalign(&memory, huge ? kHugePage : kCacheLine, size) != 0) throw std::bad_alloc();
  data_.reset(static_cast<std::byte*>(memory));
  if (huge) madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);  // Only a hint: failure costs speed alone.
}

void Buffer::reserve(int64_t size) {
  if (size <= size_) return;
  *this = Buffer();  // Free first, so that the old and the new never count against the peak together.
  *this = Buffer(size);
}

std::shared_ptr<std::byte> shared_buffer(int64_t size) {
  const auto buffer = std::make_shared<Buffer>(size);
  return {buffer, buffer->data()};
}

}  // namespace qfuse
