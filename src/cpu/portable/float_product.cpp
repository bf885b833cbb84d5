#include "cpu/kernels/fp32_dot.h"
#include "cpu/kernels/tile.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

class ScalarLookup {
 public:
  explicit ScalarLookup(const CodeTable& table) : values_(table.bf16.data()) {}

  Bf16Pairs operator()(U32 codes) const {
    Bf16Pairs pairs{};
    unrolled<kLanes>([&](int lane) {
      const auto value = [&](int index) -> uint32_t { return values_[codes[lane] >> (8 * index) & 0xFF]; };
      pairs.even[lane] = value(0) | value(2) << 16;
      pairs.odd[lane] = value(1) | value(3) << 16;
    });
    return pairs;
  }

 private:
  const uint16_t* values_;
};

}  // namespace

void install_float_product(Kernels& kernels) { Tiles<Fp32Dot<ScalarLookup>>::install(kernels.float_product); }

}  // namespace qfuse::cpu::QFUSE_TARGET
