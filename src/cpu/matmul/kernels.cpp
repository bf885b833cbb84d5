#include "cpu/matmul/kernels.h"

#include <bit>
#include <cassert>

#include "core/error.h"

namespace qfuse::cpu {

void MatmulKernels::add(const MatmulKernel& kernel) {
  [[maybe_unused]] const auto power_of_two = [](int64_t value) { return std::has_single_bit<uint64_t>(value); };
  assert(power_of_two(kernel.panel.nr) && kernel.panel.nr <= kMaxNr && kernel.panel.nr % kernel.panel.streams == 0);
  assert(power_of_two(kernel.panel.padding) && kernel.panel.padding <= kCacheLine);
  assert(kernel.kc % kBlockSide == 0 && kMaxKc % kernel.kc == 0 && kBlockSide % kernel.row_packers.padding == 0);
  assert(power_of_two(kernel.row_packers.interleaved) && kernel.mr % kernel.row_packers.interleaved == 0);
  assert((kernel.gemv == nullptr) == (kernel.gemv_rows == 0) && (kernel.enter == nullptr) == (kernel.leave == nullptr));
  kernels_.at(count_) = kernel;
  kernels_[count_++].origin = origin_;
}

const MatmulKernel& MatmulKernels::last_for(TypeSet x, DataType weight, EnumSet<Scaling> scalings) const {
  for (int index = count_; index-- > 0;) {
    const MatmulKernel& kernel = kernels_[index];
    if (kernel.weight_types.contains(weight) && kernel.scalings.meets(scalings) && kernel.x_types.meets(x))
      return kernel;
  }
  fail(ErrorCode::unavailable, "no kernel multiplies ", listed(x), " by ", weight, " weights with these scales");
}

const MatmulKernel& MatmulKernels::find(DataType x, DataType weight, Scaling scaling) const {
  const MatmulKernel& kernel = last_for(x, weight, scaling);
  assert(kernel.panel == find(weight).panel);
  return kernel;
}

const MatmulKernel& MatmulKernels::find(DataType x, const ScaleFormat& x_scales, DataType weight,
                                        const ScaleFormat& weight_scales) const {
  return find(x, weight, scaling_of(x, x_scales, weight_scales));
}

const MatmulKernel& MatmulKernels::find(DataType weight) const {
  return last_for(kCodeTypes | kLayerFloats, weight, {Scaling::none, Scaling::block, Scaling::mx, Scaling::groups});
}

Scaling scaling_of(DataType x, const ScaleFormat& x_scales, const ScaleFormat& weight_scales) {
  if (x == DataType::int8 && x_scales.depth == kMxDepth && weight_scales.rows == 1) return Scaling::groups;
  if (!weight_scales.grouped()) return Scaling::none;
  if (weight_scales.rows % kMaxNr == 0) return Scaling::block;
  if (weight_scales == kMxScales) return Scaling::mx;
  fail(ErrorCode::unavailable, "no kernel takes ", weight_scales.type, " scales for groups of ", weight_scales.rows,
       " x ", weight_scales.depth);
}

}  // namespace qfuse::cpu
