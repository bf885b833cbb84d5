#include "cpu/exchange/reductions.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace qfuse::cpu {
namespace {

template <typename T, Reduction kReduction>
void reduce(const std::byte* const* runs, int ranks, WireScales /*scales*/, int64_t count, std::byte* result) {
  constexpr int64_t kBatch = 256;
  std::array<T, kBatch> totals;
  for (int64_t first = 0; first < count; first += kBatch) {
    const int64_t size = std::min(kBatch, count - first);
    std::memcpy(totals.data(), runs[0] + first * sizeof(T), size * sizeof(T));
    for (int rank = 1; rank < ranks; ++rank) {
      const std::byte* const run = runs[rank] + first * sizeof(T);
      for (int64_t i = 0; i < size; ++i) {
        T value;
        std::memcpy(&value, run + i * sizeof(T), sizeof(T));
        totals[i] = reduced(kReduction, totals[i], value);
      }
    }
    std::memcpy(result + first * sizeof(T), totals.data(), size * sizeof(T));
  }
}

template <typename T>
Combine* kernel_for(Reduction reduction) {
  constexpr std::array<Combine*, 4> kKernels{reduce<T, Reduction::sum>, reduce<T, Reduction::product>,
                                             reduce<T, Reduction::max>, reduce<T, Reduction::min>};
  return kKernels.at(static_cast<size_t>(reduction));
}

}  // namespace

Combine* reduction_kernel(const Kernels& kernels, DataType type, Reduction reduction) {
  switch (type) {
    case DataType::float32:
    case DataType::float16:
    case DataType::bfloat16: return kernels.reductions.at(static_cast<size_t>(reduction))[type];
    case DataType::float64: return kernel_for<double>(reduction);
    case DataType::int8: return kernel_for<int8_t>(reduction);
    case DataType::int16: return kernel_for<int16_t>(reduction);
    case DataType::int32: return kernel_for<int32_t>(reduction);
    case DataType::int64: return kernel_for<int64_t>(reduction);
    case DataType::uint8: return kernel_for<uint8_t>(reduction);
    case DataType::uint16: return kernel_for<uint16_t>(reduction);
    case DataType::uint32: return kernel_for<uint32_t>(reduction);
    case DataType::uint64: return kernel_for<uint64_t>(reduction);
    default: refuse("a reduction's type is ", type, ", but must be an integer or a float of at least 16 bits");
  }
}

}  // namespace qfuse::cpu
