// The largest sizes among layer floats, found without converting them.
#pragma once

#include "cpu/rows/kernels/sweep.h"

namespace qfuse::cpu::QFUSE_TARGET {

// Sizes order as their bits do, so those of 16-bit floats are compared as they are, twice as many at a time.
template <DataType kType>
struct Sizes {
  static constexpr bool kWide = kType == DataType::float32;
  static constexpr int64_t kInVector = kVectorBytes / bytes_of(kType);

  static I32 at(const std::byte* place) { return load_bits<I32>(place) & (kWide ? 0x7FFFFFFF : 0x7FFF7FFF); }
  static I32 larger(I32 a, I32 b) { return kWide ? greater(a, b) : as<I32>(greater(as<I16>(a), as<I16>(b))); }

  // The largest in each lane.
  static F32 as_floats(I32 sizes) {
    if constexpr (kWide) return as<F32>(sizes);
    const auto bits = as<U32>(greater(sizes >> 16, sizes & 0xFFFF));
    return kType == DataType::float16 ? from_float16(narrow_to_halves(bits)) : as<F32>(bits << 16);
  }

  // Those of kCount groups, each in kLanes / kCount neighbouring lanes. Halving two vectors at a time takes three
  // instructions for each group, where a group by itself would take eight.
  template <int kCount, int64_t kDepth>
  static I32 of_groups(const std::byte* start) {
    if constexpr (kCount == 1) {
      I32 sizes = at(start);
      for (int64_t part = 1; part < kDepth / kInVector; ++part) sizes = larger(sizes, at(start + part * kVectorBytes));
      return sizes;
    } else {
      const I32 a = of_groups<kCount / 2, kDepth>(start);
      const I32 b = of_groups<kCount / 2, kDepth>(start + bytes_of(kType, kCount / 2 * kDepth));
      return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
        return larger(__builtin_shufflevector(a, b, (2 * kLane)...), __builtin_shufflevector(a, b, (2 * kLane + 1)...));
      }
      (std::make_integer_sequence<int, kLanes>());
    }
  }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
