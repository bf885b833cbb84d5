#include "cann/aclnn/operand_rules.h"

#include "formats/nz.h"

namespace qfuse::cann {
namespace {

using enum DataType;

constexpr int64_t kMostRows = INT32_MAX;
constexpr int64_t kMostPlainColumns = UINT16_MAX;

Argument checked_activations(const Tensor& tensor, bool int8_only) {
  const Argument x1 = int8_only ? Argument(tensor, "x1", {int8}, " before V4")
                                : Argument(tensor, "x1", {int8, e4m3, e5m2, hifloat8, e2m1});
  x1.expect_rank(2, 3);
  x1.expect_not_empty();
  if (!is_contiguous(x1.view())) {
    refuse("x1 has strides ", x1.view().strides, ", but must be contiguous, with ", row_major_strides(x1.shape()));
  }
  return x1;
}

Argument checked_weights(const Tensor& tensor, const Argument& x1) {
  const bool mixes = x1.type() == e4m3 || x1.type() == e5m2;
  const Argument x2(tensor, "x2", {mixes ? e4m3 : x1.type(), mixes ? e5m2 : x1.type()}, " to go with x1", Use::weight);
  x2.expect_rank(2, 2);
  x2.expect_not_empty();
  x2.expect_shape({{x1.shape().back(), x2.shape()[1]}}, ", as its first size is x1's last");
  return x2;
}

// NZ memory differs between the two layouts even where k or n is 1, so exactly one must remain.
void settle_nz_layout(Operands& operands) {
  auto& [x1, x2, m, k, n, batch_rows, plain, transposed] = operands;
  require(x2.type() != e2m1, "x2 has format FRACTAL_NZ, but with type FLOAT4_E2M1 must have ND");
  const Dims if_plain = formats::Nz{k, n}.storage_shape();
  const Dims if_transposed = formats::Nz{n, k}.storage_shape();
  const Shapes allowed{plain ? if_plain : if_transposed, transposed ? if_transposed : if_plain};
  plain = plain && std::ranges::equal(x2.storage_shape(), if_plain);
  transposed = transposed && std::ranges::equal(x2.storage_shape(), if_transposed);
  if (!plain && !transposed) {
    refuse("x2 has storage shape (", listed(x2.storage_shape(), ", "), "), but in NZ format must have ",
           listed_once(allowed));
  }
  if (plain && transposed && k * n > 1) {
    transposed = x2.view().strides == Dims{1, k};
    plain = !transposed;
  }
}

}  // namespace

Operands::Operands(const Tensor& activations, const Tensor& weights, bool int8_only)
    : x1(checked_activations(activations, int8_only)),
      x2(checked_weights(weights, x1)),
      m(product_of(without_last(x1.shape()))),
      k(x1.shape().back()),
      n(x2.shape()[1]),
      batch_rows(x1.shape()[x1.rank() - 2]),
      plain(has_strides(x2.view(), {n, 1})),
      transposed(has_strides(x2.view(), {1, k})) {
  require(m <= kMostRows, "x1 has ", m, " rows, but may have at most ", kMostRows);
  require(k <= kMaxDepth, "x1 and x2 have k = ", k, ", but it may be at most ", kMaxDepth);
  require(plain || transposed, "x2 has strides ", x2.view().strides, ", but must be plain, with (", n,
          ", 1), or transposed, with (1, ", k, ")");
  if (x2.nz()) settle_nz_layout(*this);
  require(transposed || n <= kMostPlainColumns, "x2 has n = ", n, ", but unless it is transposed that may be at most ",
          kMostPlainColumns);
}

}  // namespace qfuse::cann
