#include "cpu/kernels/fp32_dot.h"
#include "cpu/kernels/tile.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// vpshufb looks up 16 entries, and gives 0 for a negative index. So with the index lowered by 16 each time, a code
// meets every slice of the table up to its own; each slice is kept as its XOR with the one before, and they cancel.
class ShuffleLookup {
 public:
  explicit ShuffleLookup(const CodeTable& table) : negative_zero_is_nan_(table.negative_zero_is_nan) {
    unrolled<kSlices>([&](int slice) {
      low_[slice] = difference(table.low_bytes.data(), slice);
      high_[slice] = difference(table.high_bytes.data(), slice);
    });
  }

  Bf16Pairs operator()(U32 codes) const {
    __m256i index = raw(codes & 0x7F7F7F7F);
    U32 low{};
    U32 high = codes & 0x80808080;
    unrolled<kSlices>([&](int slice) {
      low ^= as<U32>(_mm256_shuffle_epi8(raw(low_[slice]), index));
      high ^= as<U32>(_mm256_shuffle_epi8(raw(high_[slice]), index));
      index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
      asm("" : "+x"(low), "+x"(high), "+x"(index));  // Finishes each slice before the next, for want of registers.
    });
    return negative_zero_is_nan_ ? with_nan_for_negative_zero(join_bytes(low, high)) : join_bytes(low, high);
  }

 private:
  static constexpr int kSlices = 8;

  static U32 difference(const uint8_t* bytes, int64_t slice) {
    const auto entries = [&](int64_t index) {
      return as<U32>(_mm256_broadcastsi128_si256(_mm_load_si128(reinterpret_cast<const __m128i*>(bytes) + index)));
    };
    return slice == 0 ? entries(0) : entries(slice) ^ entries(slice - 1);
  }

  U32 low_[kSlices];
  U32 high_[kSlices];
  bool negative_zero_is_nan_;
};

}  // namespace

void install_float_product(Kernels& kernels) { Tiles<Fp32Dot<ShuffleLookup>>::install(kernels.float_product); }

}  // namespace qfuse::cpu::QFUSE_TARGET
