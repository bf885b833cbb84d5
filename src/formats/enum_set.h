// A set of an enum's values, for tables that say which types go with which.
#pragma once

#include <cstdint>

namespace qfuse {

// The values must be below 64. Any other, such as a caller's bad cast, is in no set. The members are always inlined,
// since each build of the kernels calls them.
template <typename Enum>
class EnumSet {
 public:
  class Iterator {
   public:
    constexpr explicit Iterator(uint64_t rest) : rest_(rest) {}
    constexpr Enum operator*() const { return static_cast<Enum>(__builtin_ctzll(rest_)); }
    constexpr void operator++() { rest_ &= rest_ - 1; }
    friend constexpr bool operator==(Iterator, Iterator) = default;

   private:
    uint64_t rest_;
  };

  constexpr EnumSet() = default;
  template <typename... More>
  [[gnu::always_inline]] constexpr EnumSet(Enum first, More... more) : bits_((bit(first) | ... | bit(more))) {}

  [[nodiscard, gnu::always_inline]] constexpr bool contains(Enum value) const { return (bits_ & bit(value)) != 0; }
  [[nodiscard]] constexpr bool meets(EnumSet other) const { return (bits_ & other.bits_) != 0; }
  [[nodiscard]] constexpr int size() const { return __builtin_popcountll(bits_); }
  [[nodiscard]] constexpr Iterator begin() const { return Iterator(bits_); }
  [[nodiscard]] constexpr Iterator end() const { return Iterator(0); }

  [[gnu::always_inline]] friend constexpr EnumSet operator|(EnumSet a, EnumSet b) {
    a.bits_ |= b.bits_;
    return a;
  }

 private:
  [[gnu::always_inline]] static constexpr uint64_t bit(Enum value) {
    return static_cast<unsigned>(value) < 64 ? uint64_t{1} << static_cast<unsigned>(value) : 0;
  }

  uint64_t bits_ = 0;
};

}  // namespace qfuse
