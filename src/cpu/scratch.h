// A thread's scratch memory. It is one allocation, so AddressSanitizer has to be told where each array in it ends.
#pragma once

#include <array>
#include <new>

#include "core/buffer.h"
#include "core/sizes.h"

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define QFUSE_ADDRESS_SANITIZER
#endif
#endif
#if defined(QFUSE_ADDRESS_SANITIZER) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) (static_cast<void>(start), static_cast<void>(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) (static_cast<void>(start), static_cast<void>(bytes))
#endif

namespace qfuse::cpu {

// Under the sanitizer, any access to these bytes is an error until expose() has covered them.
inline void forbid(const void* start, int64_t bytes) { ASAN_POISON_MEMORY_REGION(start, bytes); }

// Allows the first `bytes` of a buffer, and forbids the rest.
inline std::byte* expose(const Buffer& buffer, int64_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(buffer.data(), bytes);
  forbid(buffer.data() + bytes, buffer.size() - bytes);
  return buffer.data();
}

// Memory that grows to the largest size asked of it. Growing discards the contents.
class Room {
 public:
  std::byte* bytes(int64_t count) {
    buffer_.reserve(count);
    return expose(buffer_, count);
  }
  float* floats(int64_t count) { return reinterpret_cast<float*>(bytes(count * int64_t{sizeof(float)})); }

 private:
  Buffer buffer_;
};

// An array without initial values. The gap after it also keeps like arrays out of the same cache sets.
template <typename T, int64_t kCount, int kGapLines = 1>
class alignas(kCacheLine) ScratchArray : public std::array<T, kCount> {
 public:
  ScratchArray() { forbid(&gap_, sizeof gap_); }

 private:
  std::array<std::byte, kGapLines * kCacheLine> gap_;
};

// The thread that runs a task.
class Worker {
 public:
  explicit Worker(bool is_caller) : is_caller_(is_caller) {}

  [[nodiscard]] bool is_caller() const { return is_caller_; }

  // This thread's own memory, without initial values. It lasts until the thread's next call of this.
  template <typename Scratch>
  [[nodiscard]] Scratch& scratch() const {
    static_assert(sizeof(Scratch) <= kScratchBytes && std::is_trivially_destructible_v<Scratch>);
    return *new (expose(scratch_, sizeof(Scratch))) Scratch;
  }

  // The same, for what takes a task's results while that task still needs its scratch.
  template <typename Scratch>
  [[nodiscard]] Scratch& sink_scratch() const {
    static_assert(sizeof(Scratch) <= kSinkScratchBytes && std::is_trivially_destructible_v<Scratch>);
    return *new (expose(sink_scratch_, sizeof(Scratch))) Scratch;
  }

 private:
  static constexpr int64_t kScratchBytes = 1280 * kKiB;
  static constexpr int64_t kSinkScratchBytes = 128 * kKiB;

  bool is_caller_;
  Buffer scratch_{kScratchBytes};
  Buffer sink_scratch_{kSinkScratchBytes};
};

}  // namespace qfuse::cpu
