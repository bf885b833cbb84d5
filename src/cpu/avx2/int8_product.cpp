#include "cpu/kernels/int16_dot.h"
#include "cpu/kernels/tile.h"

namespace qfuse::cpu::QFUSE_TARGET {

void install_int8_product(Kernels& kernels) { Tiles<Int16Dot>::install(kernels.int8_product); }

}  // namespace qfuse::cpu::QFUSE_TARGET
