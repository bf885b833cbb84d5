#include "cpu/matmul/kernels/float_dots.h"
#include "cpu/matmul/kernels/group_tiles.h"
#include "cpu/matmul/kernels/integer_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// For cores without the dot-product extension. A product of two bytes fits int16, but the sum of two may not.
struct WideningQuads : WholeSums {
  static constexpr bool kUnsigned = false;

  static U32 add(U32 sum, U32 weights, U32 x) {
    const auto a = as<int8x16_t>(weights);
    const auto b = as<int8x16_t>(x);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    return sum + as<U32>(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b))));
  }
};

class TableLookup {
 public:
  static constexpr int kPairs = 2;

  explicit TableLookup(const CodeTable& table)
      : low_{vld1q_u8_x4(table.low_bytes.data()), vld1q_u8_x4(table.low_bytes.data() + kTableBytes)},
        high_{vld1q_u8_x4(table.high_bytes.data()), vld1q_u8_x4(table.high_bytes.data() + kTableBytes)},
        negative_zero_is_nan_(table.negative_zero_is_nan) {}

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    const U32 sizes = words & 0x7F7F7F7F;
    join_bytes(look_up(low_, sizes), look_up(high_, sizes) ^ (words & 0x80808080), pairs[0], pairs[1]);
    if (negative_zero_is_nan_) make_negative_zero_nan(pairs);
  }

 private:
  static constexpr int kTableBytes = 64;

  // An index past the end of a table leaves its byte as it is.
  static U32 look_up(const uint8x16x4_t (&tables)[2], U32 indices) {
    return as<U32>(
        vqtbx4q_u8(vqtbl4q_u8(tables[0], as<uint8x16_t>(indices)), tables[1], as<uint8x16_t>(indices ^ 0x40404040)));
  }

  uint8x16x4_t low_[2];
  uint8x16x4_t high_[2];
  bool negative_zero_is_nan_;
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  kernels.matmuls.add(Tiles<QuadDot<WideningQuads>>::record());
  kernels.matmuls.add(Tiles<Fp32Dot<TableLookup>>::record());
  kernels.matmuls.add(Tiles<Fp32Dot<NibbleLookup>>::record());
  kernels.matmuls.add(Tiles<NibbleDot<WideningQuads>>::record());
  add_group_kernels<QuadDot<WideningQuads>>(kernels);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
