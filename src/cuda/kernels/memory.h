// Vectors of elements' bits, to and from memory: in one wide access where the layout allows, and else byte by byte.
#pragma once

#include <array>

#include "cuda/kernels/team.h"

namespace qfuse::cuda {

template <typename T>
using Vector = std::array<T, kLanes>;
using Bits = Vector<uint32_t>;

template <typename Body, int... kIndex>
QFUSE_DEVICE void unrolled(const Body& body, std::integer_sequence<int, kIndex...> /*indices*/) {
  (body(kIndex), ...);
}

// Calls body(i) for each i below kCount. Unrolled for certain, since an array that is indexed at run time cannot stay
// in registers.
template <int kCount, typename Body>
QFUSE_DEVICE void unrolled(const Body& body) {
  unrolled(body, std::make_integer_sequence<int, kCount>());
}

template <int kCount, typename Element>
QFUSE_DEVICE auto array_of(const Element& element) {
  std::array<decltype(element(0)), kCount> result;
  unrolled<kCount>([&](int i) { result[i] = element(i); });
  return result;
}

template <typename Body>
QFUSE_DEVICE void each_lane(const Body& body) {
  unrolled<kLanes>(body);
}

template <typename Lane>
QFUSE_DEVICE auto vector_of(const Lane& lane) {
  return array_of<kLanes>(lane);
}

constexpr int kWidestAccess = 16;

// A vector as it lies in memory. It takes as many bytes as an element has bits.
template <int kBits>
struct __attribute__((may_alias, aligned(kBits < kWidestAccess ? kBits : kWidestAccess))) Stored {
  static constexpr int kPerWord = 32 / kBits;
  std::array<uint32_t, kLanes / kPerWord> words;
};

template <int kBits>
QFUSE_DEVICE Bits unpacked(Stored<kBits> stored) {
  constexpr int kPerWord = Stored<kBits>::kPerWord;
  return vector_of([&](int i) { return stored.words[i / kPerWord] >> (i % kPerWord * kBits) & ~0U >> (32 - kBits); });
}

template <int kBits>
QFUSE_DEVICE Stored<kBits> packed(const Bits& bits) {
  constexpr int kPerWord = Stored<kBits>::kPerWord;
  Stored<kBits> stored{};
  each_lane([&](int i) { stored.words[i / kPerWord] |= bits[i] << (i % kPerWord * kBits); });
  return stored;
}

template <int kBits>
QFUSE_DEVICE Bits load_aligned(const std::byte* address) {
  return unpacked(*reinterpret_cast<const Stored<kBits>*>(address));
}

template <int kBits>
QFUSE_DEVICE void store_aligned(std::byte* address, const Bits& bits) {
  *reinterpret_cast<Stored<kBits>*>(address) = packed<kBits>(bits);
}

// These two need no alignment.
QFUSE_DEVICE uint64_t read_bytes(const std::byte* address, int64_t count) {
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; ++i) bits |= static_cast<uint64_t>(address[i]) << (8 * i);
  return bits;
}

QFUSE_DEVICE void write_bytes(std::byte* address, int64_t count, uint64_t bits) {
  for (int64_t i = 0; i < count; ++i) address[i] = static_cast<std::byte>(bits >> (8 * i));
}

// Of a 64-bit element, the low half.
QFUSE_DEVICE_RARELY uint32_t read_element(const Matrix& matrix, int64_t row, int64_t column) {
  if (bits_of(matrix.type()) >= 8) return read_bytes(matrix.at(row, column), bytes_of(matrix.type()));
  return read_bytes(matrix.at(row, column - column % 2), 1) >> (column % 2 * 4) & 0xF;
}

// With 4-bit codes it writes a pair.
QFUSE_DEVICE_RARELY void write_element(const Matrix& matrix, int64_t row, int64_t column, uint64_t bits) {
  write_bytes(matrix.at(row, column), bytes_of(matrix.type()), bits);
}

template <int kBits>
QFUSE_DEVICE std::byte* pitched_address(const Matrix& matrix, Place at) {
  return matrix.pitched_at<kBits>(at.row, at.column);
}

// Null unless one access will do.
template <int kBits>
QFUSE_DEVICE std::byte* aligned_address(const Matrix& matrix, Place at) {
  if (!matrix.pitched() || at.count != kLanes) return nullptr;
  std::byte* const address = pitched_address<kBits>(matrix, at);
  return reinterpret_cast<uintptr_t>(address) % alignof(Stored<kBits>) == 0 ? address : nullptr;
}

// `kBits` is the size of the matrix's elements. Lanes past the end are 0.
template <int kBits>
QFUSE_DEVICE Bits load_bits(const Matrix& matrix, Place at) {
  if (const std::byte* address = aligned_address<kBits>(matrix, at)) return load_aligned<kBits>(address);
  Bits bits{};
  // Each element enters at the top and moves down, which keeps the loop rolled and the vector in registers.
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t next = lane < at.count ? read_element(matrix, at.row, at.column + lane) : 0;
    bits = vector_of([&](int i) { return i + 1 < kLanes ? bits[(i + 1) % kLanes] : next; });
  }
  return bits;
}

template <int kBits>
QFUSE_DEVICE void store_bits(const Matrix& matrix, Place at, Bits bits) {
  if (std::byte* address = aligned_address<kBits>(matrix, at)) return store_aligned<kBits>(address, bits);
  constexpr int kStep = kBits < 8 ? 2 : 1;
  for (int lane = 0; lane < at.count; lane += kStep) {
    write_element(matrix, at.row, at.column + lane, kBits < 8 ? bits[0] | bits[1] << 4 : bits[0]);
    bits = vector_of([&](int i) { return bits[(i + kStep) % kLanes]; });
  }
}

// True if one access will do for every whole vector. An absent matrix passes.
inline bool is_aligned(const Matrix& matrix) {
  return !matrix || (matrix.pitched() && matrix.pitch() % kLanes == 0 &&
                     reinterpret_cast<uintptr_t>(matrix.data()) % kWidestAccess == 0);
}

bool are_aligned(const auto&... matrices) { return (is_aligned(matrices) && ...); }

// True if its elements can be read one by one as this type. An absent matrix passes.
inline bool has_whole_elements(const Matrix& matrix, DataType type) {
  return !matrix || (matrix.type() == type && matrix.pitched() &&
                     reinterpret_cast<uintptr_t>(matrix.data()) % bytes_of(type) == 0);
}

// A whole vector of a matrix for which is_aligned() holds. Code that knows this needs far fewer registers.
struct AlignedPlace : Place {};

template <int kBits>
QFUSE_DEVICE Bits load_bits(const Matrix& matrix, AlignedPlace at) {
  return load_aligned<kBits>(pitched_address<kBits>(matrix, at));
}

template <int kBits>
QFUSE_DEVICE void store_bits(const Matrix& matrix, AlignedPlace at, const Bits& bits) {
  store_aligned<kBits>(pitched_address<kBits>(matrix, at), bits);
}

}  // namespace qfuse::cuda
