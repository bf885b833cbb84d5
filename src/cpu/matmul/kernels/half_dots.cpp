// Every instruction set multiplies fp16 and bf16 in fp32.
#include "cpu/matmul/kernels/half_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

void install_half_matmuls(Kernels& kernels) {
  add_sixteen_bit_kernel<WidenedDot<DataType::float16>>(kernels);
  add_sixteen_bit_kernel<WidenedDot<DataType::bfloat16>>(kernels);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
