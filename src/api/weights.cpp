#include "api/weights.h"

#include <vector>

#include "api/call.h"
#include "core/error.h"

namespace qfuse {
namespace api {

CheckedWeight::CheckedWeight(const backend::Engine& engine, const Quantized& weight)
    : shape(weight.codes.shape),
      scheme{weight.codes.type, weight.granularity, weight.ceil_scales, weight.rotated},
      scales(weight.scales),
      has_zero_points(weight.zero_points.has_value()),
      given(std::in_place, engine.device(), weight,
            QuantizedNames{"weight", "weight.codes", "weight.scales", "weight.zero_points"}) {
  given->codes.expect_rank(2, 2, ", (n, k)");
  given->codes.expect_not_empty();
  expect_weight_scheme(scheme);
  const Dims& strides = weight.codes.strides;
  const bool along_k = strides[1] == 1 || shape[1] == 1;
  require(along_k || strides[0] == 1 || shape[0] == 1, "weight.codes has strides ", strides,
          ", but one of them must be 1");
  codes = {bytes_at(weight.codes), scheme.type, Weights::Layout::lines, along_k,
           shape[along_k ? 0 : 1] > 1 ? strides[along_k ? 0 : 1] : 0};
}

CheckedWeight::CheckedWeight(const backend::Engine& engine, const Packed& weight) {
  const detail::PackedState& state = detail::Access::state(weight);
  require(state.device == engine.device(), "weight was packed on ", state.device,
          ", but must be on the context's device, ", engine.device());
  require(state.weight.layout == engine.weight_layout(), "weight was packed for ", state.weight.layout,
          ", but must be for this context's ", engine.weight_layout());
  shape = state.shape;
  scheme = state.scheme;
  codes = state.weight.codes;
  scales = state.weight.scales;
  has_zero_points = state.has_zero_points;
}

void CheckedWeight::describe(ProductProblem& product) const {
  product.n = shape[0];
  product.k = shape[1];
  product.weights = codes;
  if (scheme.granularity == Granularity::tensor) {
    product.column_scales = Matrix(broadcast(scales, product.n), 1);
  } else if (scheme.granularity == Granularity::row) {
    product.column_scales = Matrix(scales, scales.rank());
  } else {
    product.weight_groups = group_scales(scales, shape, scheme.granularity);
  }
  product.weight_groups.format.zero_points = has_zero_points;
  if (given && has_zero_points) product.weight_zero_points = given->zero_point_matrix();
}

}  // namespace api

const detail::PackedState& detail::Access::state(const Packed& packed) {
  return *not_null(packed.state_.get(), "weight, which was moved from,");
}

Dims Packed::shape() const { return detail::Access::state(*this).shape; }
Scheme Packed::scheme() const { return detail::Access::state(*this).scheme; }

int64_t Packed::bytes() const { return detail::Access::state(*this).weight.bytes; }

void dequantize_rows(Context& context, const Packed& weight, std::span<const int64_t> rows, const View& result) {
  api::run_call(context, [&](backend::Engine& engine) {
    const api::CheckedWeight checked(engine, weight);
    ProductProblem product;
    checked.describe(product);
    const api::Argument target(engine.device(), result, "result", kLayerFloats, "", api::Use::output);
    target.expect_shape({{std::ssize(rows), product.k}}, ", the weight's k for each of rows");
    // A copy, which no write to the result can change.
    const std::vector<int64_t> wanted(rows.begin(), rows.end());
    for (const int64_t row : wanted)
      require(row >= 0 && row < product.n, "rows holds ", row, ", but must hold 0 to ", product.n - 1);
    if (!wanted.empty()) engine.unpack(product, checked.scheme.rotated, wanted, target.matrix(1));
  });
}

Packed pack(Context& context, const Quantized& weight) {
  std::shared_ptr<detail::PackedState> state;
  api::run_call(context, [&](backend::Engine& engine) {
    const api::CheckedWeight checked(engine, weight);
    ProductProblem product;
    checked.describe(product);
    state = std::make_shared<detail::PackedState>(detail::PackedState{
        engine.device(), checked.shape, checked.scheme, checked.has_zero_points, engine.pack(product, weight.scales)});
  });
  return detail::Access::packed(state);
}

}  // namespace qfuse
