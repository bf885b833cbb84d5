// Arithmetic on sizes and index ranges.
#pragma once

#include <cstdint>

namespace qfuse {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return value / divisor + (value % divisor > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// A size that remembers whether any step on the way to it overflowed.
class CheckedSize {
 public:
  constexpr CheckedSize(int64_t value) : value_(value) {}

  friend constexpr CheckedSize operator+(CheckedSize a, CheckedSize b) {
    a.overflowed_ |= __builtin_add_overflow(a.value_, b.value_, &a.value_) || b.overflowed_;
    return a;
  }
  friend constexpr CheckedSize operator*(CheckedSize a, CheckedSize b) {
    a.overflowed_ |= __builtin_mul_overflow(a.value_, b.value_, &a.value_) || b.overflowed_;
    return a;
  }

  [[nodiscard]] constexpr bool overflowed() const { return overflowed_; }
  [[nodiscard]] constexpr int64_t value() const { return value_; }

 private:
  int64_t value_;
  bool overflowed_ = false;
};

// The indices from `begin` up to, but not including, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] constexpr int64_t size() const { return end - begin; }
  [[nodiscard]] constexpr bool empty() const { return end <= begin; }

  // Slice number `index`, when cut into slices of `length`. The last may be short.
  [[nodiscard]] constexpr Range slice(int64_t index, int64_t length) const {
    const int64_t first = begin + index * length;
    return {first, end - first < length ? end : first + length};
  }

  // Share number `index`, when cut into `count` shares whose sizes differ by at most one.
  [[nodiscard]] constexpr Range share(int64_t index, int64_t count) const {
    const int64_t least = size() / count;
    const int64_t longer = size() % count;
    const int64_t first = begin + index * least + (index < longer ? index : longer);
    return {first, first + least + (index < longer ? 1 : 0)};
  }

  friend constexpr bool operator==(Range, Range) = default;
};

// The slice length, a multiple of `step`, that cuts `total` evenly into as few slices as a length of `most` would.
constexpr int64_t even_length(int64_t total, int64_t most, int64_t step = 1) {
  return round_up(ceil_div(total, ceil_div(total, most)), step);
}

}  // namespace qfuse
