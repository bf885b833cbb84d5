#include "cpu/matmul/kernels/float_dots.h"
#include "cpu/matmul/kernels/group_tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Every CPU multiplies fp32 vectors quickly, and a block's sum, at most 2^21, is exact in them.
struct Int8InFp32Dot : Int8Dot {
  using Sum = F32;
  static constexpr int kSteps = 4;

  using Int8Dot::Int8Dot;
  static void expand(U32 words, U32 (&operands)[kSteps]) {
    unrolled<kSteps>([&](int step) { operands[step] = as<U32>(to_float(as<I32>(words << (24 - 8 * step)) >> 24)); });
  }
  static Sum add(Sum sum, U32 weights, U32 x) { return multiply_add(as<F32>(weights), as<F32>(x), sum); }
  static I32 value_of(Sum sum) { return __builtin_convertvector(sum, I32); }
};

template <int kBits>
class ScalarLookup {
 public:
  static constexpr int kPairs = 16 / kBits;

  explicit ScalarLookup(const CodeTable& table) : values_(table.bf16.data()) {}

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    unrolled<kPairs>([&](int pair) {
      const auto at = [&](int lane) {
        const auto value = [&](int code) -> uint32_t { return values_[words[lane] >> (kBits * code) & 0xFF]; };
        return value(pair) | value(pair + kPairs) << 16;
      };
      pairs[pair] = U32{at(0), at(1), at(2), at(3)};
    });
  }

 private:
  const uint16_t* values_;
};

// Without an Fp4Dot, this one takes FP4 x FP4 too.
struct Fp4InFp32Dot : Fp32Dot<ScalarLookup<4>> {
  static constexpr TypeSet kXTypes = kAllXTypes;
  using Fp32Dot::Fp32Dot;
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  kernels.matmuls.add(Tiles<Int8InFp32Dot>::record());
  kernels.matmuls.add(Tiles<Fp32Dot<ScalarLookup<8>>>::record());
  kernels.matmuls.add(Tiles<Fp4InFp32Dot>::record());
  add_group_kernels<Int8InFp32Dot>(kernels);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
