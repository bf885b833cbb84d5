#include "cann/aclnn/group_scale_rules.h"

#include "cann/chip_profiles.h"

namespace qfuse::cann {
namespace {

// One 16-bit field of groupSize.
struct GroupAxis {
  std::string_view field;
  int64_t wanted;
  int64_t dimension;
  int64_t scales;
};

// The axes are in the order of their fields: k, n, rows.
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

// A transposed x2's scales lie as `stored`, contiguous. They are described as that, or with the first two axes
// exchanged.
View transposed_scales(const Argument& x2_scale, const Dims& stored) {
  const View as_stored{x2_scale.view().data, x2_scale.type(), stored};
  const View exchanged = swapped(as_stored, 0, 1);
  const auto describes = [&](const View& form) {
    return x2_scale.shape() == form.shape && has_strides(x2_scale.view(), form.strides);
  };
  require(describes(as_stored) || describes(exchanged), "x2Scale has shape ", x2_scale.shape(), " and strides ",
          x2_scale.view().strides, ", but beside a transposed x2 must be a contiguous ", stored, ", or ",
          exchanged.shape, " with strides ", exchanged.strides);
  return as_stored;
}

View plain_scales(const Argument& x2_scale, const Dims& stored) {
  require(x2_scale.shape() == stored && is_contiguous(x2_scale.view()), "x2Scale has shape ", x2_scale.shape(),
          " and strides ", x2_scale.view().strides, ", but beside a plain x2 must be a contiguous ", stored);
  return swapped(x2_scale.view(), 0, 1);
}

}  // namespace

void check_block_scales(const Operands& operands, const Argument& x1_scale, const Argument& x2_scale,
                        int64_t group_size, ProductProblem& product) {
  const int64_t k_blocks = ceil_div(operands.k, kBlockSide);
  const int64_t n_blocks = ceil_div(operands.n, kBlockSide);
  const int64_t row_blocks = ceil_div(operands.batch_rows, kBlockSide);
  Dims of_activations = first_of(operands.x1.shape(), operands.x1.rank() - 2);
  of_activations.push_back(row_blocks);
  of_activations.push_back(k_blocks);
  x1_scale.expect_shape({of_activations}, " in block mode, or one dimension in token mode");
  const View of_weights = operands.transposed ? transposed_scales(x2_scale, {n_blocks, k_blocks})
                                              : plain_scales(x2_scale, {k_blocks, n_blocks});
  check_group_size(group_size, "block",
                   {{{"K", kBlockSide, operands.k, k_blocks},
                     {"N", kBlockSide, operands.n, n_blocks},
                     {"M", kBlockSide, operands.batch_rows, row_blocks}}});
  product.activation_groups = {x1_scale.matrix(1), {x1_scale.type(), kBlockSide, kBlockSide}, operands.batch_rows};
  product.weight_groups = {Matrix(of_weights, 1), {x2_scale.type(), kBlockSide, kBlockSide}, operands.n};
}

void check_mx_scales(const Operands& operands, const Argument& x1_scale, const Argument& x2_scale, int64_t group_size,
                     ProductProblem& product) {
  const int64_t k = operands.k;
  require(operands.transposed, "x2 has strides ", operands.x2.view().strides,
          ", but in MX mode must be transposed, with (1, ", k, ")");
  require(operands.x1.type() != DataType::e2m1 || (k % 2 == 0 && ceil_div(k, kMxDepth) % 2 == 0),
          "x1 and x2 have k = ", k, ", but for FP4 both k and its number of 32-element groups must be even");
  const int64_t pairs = ceil_div(k, 2 * kMxDepth);
  const Dims shared_by_batches{operands.batch_rows, pairs, 2};
  x1_scale.expect_shape({{operands.m, pairs, 2}, shared_by_batches}, " in MX mode");
  const bool shared = x1_scale.shape() == shared_by_batches;
  if (!shared && !chip_profile().mx_scales_per_batch) {
    chip_profile().refuse("x1Scale has shape ", x1_scale.shape(), ", but must have ", shared_by_batches);
  }
  const View of_activations = repeated(x1_scale.view(), 0, shared ? operands.m / operands.batch_rows : 1);
  const View of_weights = transposed_scales(x2_scale, {operands.n, pairs, 2});
  check_group_size(
      group_size, "MX",
      {{{"K", kMxDepth, k, 2 * pairs}, {"N", 1, operands.n, operands.n}, {"M", 1, operands.m, operands.m}}});
  product.activation_groups = {Matrix(of_activations, 2), kMxScales};
  product.weight_groups = {Matrix(of_weights, 2), kMxScales};
}

}  // namespace qfuse::cann
