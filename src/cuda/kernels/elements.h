// Small jobs with a thread for each element.
#pragma once

#include <type_traits>

#include "cuda/kernels/numbers.h"
#include "problem/conversions.h"

namespace qfuse::cuda {

// Between any two layouts of a type of 8 to 32 bits.
struct CopyJob {
  Matrix source;
  Matrix copy;
  int64_t rows;
  int64_t columns;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(rows * columns); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_item(rows * columns, block, [&](int64_t index) {
      write_element(copy, index / columns, index % columns, read_element(source, index / columns, index % columns));
    });
  }
};

struct PackScalesJob {
  ScalePackingProblem problem;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(problem.count); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_item(problem.count, block, [&](int64_t index) {
      const float offset = problem.offsets ? read_scale(problem.offsets, 0, index) : 0;
      write_element(problem.words, 0, index,
                    formats::PackedScale::encode(read_scale(problem.scales, 0, index), offset, problem.rounding));
    });
  }
};

// A plain collective's reduction, in rank order. Integers wrap, 16-bit floats go through fp32, and NaN prevails.
struct ReduceJob {
  DataType type;
  Reduction reduction;
  int64_t count;
  int ranks;
  const std::byte* received;  // `count` elements from each rank
  int64_t stride;             // from one rank's to the next, in elements
  std::byte* result;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(count); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_item(count, block,
              [&](int64_t index) { write_bytes(result + bytes_of(type, index), bytes_of(type), total_bits(index)); });
  }

  [[nodiscard]] QFUSE_DEVICE uint64_t total_bits(int64_t index) const {
    using formats::BFloat16;
    switch (type) {
      case DataType::float32: return Single::encode(total(index, [](uint64_t bits) { return Single::decode(bits); }));
      case DataType::float16: return Half::encode(total(index, [](uint64_t bits) { return Half::decode(bits); }));
      case DataType::bfloat16:
        return BFloat16::encode(total(index, [](uint64_t bits) { return BFloat16::decode(bits); }));
      case DataType::float64:
        return std::bit_cast<uint64_t>(total(index, [](uint64_t bits) { return std::bit_cast<double>(bits); }));
      case DataType::uint8:
      case DataType::uint16:
      case DataType::uint32:
      case DataType::uint64: return total(index, [](uint64_t bits) { return bits; });
      case DataType::int8:
      case DataType::int16:
      case DataType::int32:
      case DataType::int64: {
        const int unused = 64 - bits_of(type);
        return total(index, [&](uint64_t bits) { return static_cast<int64_t>(bits << unused) >> unused; });
      }
      default: QFUSE_TRAP(); return 0;  // The doors admit no other type.
    }
  }

  template <typename Decode, typename T = std::invoke_result_t<Decode, uint64_t>>
  [[nodiscard]] QFUSE_DEVICE T total(int64_t index, const Decode& decode) const {
    const auto of_rank = [&](int rank) {
      return decode(read_bytes(received + bytes_of(type, rank * stride + index), bytes_of(type)));
    };
    T so_far = of_rank(0);
    for (int rank = 1; rank < ranks; ++rank) so_far = reduced(reduction, so_far, of_rank(rank));
    return so_far;
  }
};

}  // namespace qfuse::cuda
