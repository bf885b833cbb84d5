// Float8 products for CPUs that have VBMI but no bf16 instructions, such as Ice Lake.
#include "cpu/isa/avx512/byte_lookup.h"
#include "cpu/matmul/kernels/tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {

void install_matmuls(Kernels& kernels) { kernels.matmuls.add(Tiles<Fp32Dot<ByteLookup>>::record()); }

}  // namespace qfuse::cpu::QFUSE_TARGET
