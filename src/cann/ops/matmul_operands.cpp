#include "cann/ops/matmul_operands.h"

#include "cann/aclnn/operator.h"
#include "cann/data_types.h"
#include "formats/nz.h"

namespace qfuse::cann {

Weights checked_layout(const Argument& x2, View& view) {
  const int batch_rank = view.rank() - 2;
  const int64_t k = view.shape[batch_rank];
  const int64_t n = view.shape.back();
  // The stride of a dimension of size 1 says nothing. FP4 needs its true inner axis, which has pairs.
  const bool transposed = k == 1 ? n > 1 && view.strides.back() != 1 : view.strides[batch_rank] == 1;
  require(transposed || n <= 1 || view.strides.back() == 1, "x2 has strides ", x2.view().strides,
          ", but one of its last two must be 1");
  const int64_t lines = transposed ? n : k;
  const int64_t length = transposed ? k : n;
  const int64_t line_stride = lines == 1 ? length : view.strides[transposed ? batch_rank + 1 : batch_rank];
  if (!x2.nz()) return {bytes_at(view), x2.type(), Weights::Layout::lines, transposed, line_stride};

  if (bits_of(x2.type()) != 8) unsupported("x2 has type ", name_of(x2.type()), " in NZ format");
  require(k > 1 && n > 1, "x2 has shape ", x2.shape(), ", but in NZ format both k and n must be above 1");
  const formats::Nz nz{lines, length};
  Dims storage = first_of(view.shape, batch_rank);
  const Dims batch_strides = row_major_strides(storage);
  for (const int64_t size : nz.storage_shape()) storage.push_back(size);
  if (!std::ranges::equal(x2.storage_shape(), storage))
    refuse("x2 has storage shape (", listed(x2.storage_shape(), ", "), "), but in NZ format must have ", storage);
  for (int axis = 0; axis < batch_rank; ++axis) view.strides[axis] = batch_strides[axis] * nz.bytes();
  return {bytes_at(view), x2.type(), Weights::Layout::nz, transposed, length};
}

void check_group_size(int64_t given, std::string_view mode, const std::array<GroupAxis, 3>& axes) {
  constexpr int kFieldBits = 16;
  const int64_t wanted = axes[0].wanted | axes[1].wanted << kFieldBits | axes[2].wanted << 2 * kFieldBits;
  const auto refuse_because = [&](const auto&... why) {
    refuse("groupSize is ", given, ", ", why..., "; in ", mode, " mode pass ", wanted,
           ", which is K = ", axes[0].wanted, ", N = ", axes[1].wanted, ", M = ", axes[2].wanted);
  };
  auto fields = static_cast<uint64_t>(given);
  for (const GroupAxis& axis : axes) {
    const auto field = static_cast<uint16_t>(fields);
    fields >>= kFieldBits;
    if (field != 0 && field != axis.wanted) refuse_because("whose ", axis.field, " is ", field);
    if (field == 0 && axis.dimension != axis.wanted * axis.scales) {
      refuse_because("so its ", axis.field, " is inferred as ", axis.dimension, " / ", axis.scales, ", which is not ",
                     axis.wanted);
    }
  }
  if (fields != 0) refuse_because("which has bits above its three fields");
}

}  // namespace qfuse::cann
