#include "cpu/isa/x86/pair_dots.h"
#include "cpu/matmul/kernels/float_dots.h"
#include "cpu/matmul/kernels/tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct Pairs {
  static U32 multiply(U32 a, U32 b) { return as<U32>(_mm256_madd_epi16(raw(a), raw(b))); }
  static U32 multiply_bytes(U32 a, U32 b) { return as<U32>(_mm256_maddubs_epi16(raw(a), raw(b))); }
};

// vpshufb looks up 16 entries, and gives 0 for a negative index. So with the index lowered by 16 each time, a code
// meets every slice of the table up to its own; each slice is kept as its XOR with the one before, and they cancel.
class ShuffleLookup {
 public:
  static constexpr int kPairs = 2;

  explicit ShuffleLookup(const CodeTable& table) : negative_zero_is_nan_(table.negative_zero_is_nan) {
    unrolled<kSlices>([&](int slice) {
      low_[slice] = difference(table.low_bytes.data(), slice);
      high_[slice] = difference(table.high_bytes.data(), slice);
    });
  }

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    U32 index = words & 0x7F7F7F7F;
    U32 low{};
    U32 high = words & 0x80808080;
    unrolled<kSlices>([&](int slice) {
      low ^= shuffle_bytes(low_[slice], index);
      high ^= shuffle_bytes(high_[slice], index);
      index = as<U32>(_mm256_sub_epi8(raw(index), _mm256_set1_epi8(16)));
      settle(low, high, index);  // Finishes each slice before the next, for want of registers.
    });
    join_bytes(low, high, pairs[0], pairs[1]);
    if (negative_zero_is_nan_) make_negative_zero_nan(pairs);
  }

 private:
  static constexpr int kSlices = 8;

  static U32 difference(const uint8_t* bytes, int64_t slice) {
    return repeat_128(bytes + 16 * slice) ^ (slice == 0 ? U32{} : repeat_128(bytes + 16 * (slice - 1)));
  }

  U32 low_[kSlices];
  U32 high_[kSlices];
  bool negative_zero_is_nan_;
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  kernels.matmuls.add(Tiles<Int16Dot<Pairs>>::record());
  kernels.matmuls.add(Tiles<Fp32Dot<ShuffleLookup>>::record());
  kernels.matmuls.add(Tiles<Fp32Dot<NibbleLookup>>::record());
  kernels.matmuls.add(Tiles<NibbleDot<HalfSums<Pairs>>>::record());
}

}  // namespace qfuse::cpu::QFUSE_TARGET
