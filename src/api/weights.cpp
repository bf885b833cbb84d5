#include "api/weights.h"

#include "api/call.h"
#include "api/state.h"
#include "core/error.h"
#include "cpu/elements.h"
#include "cpu/weight_panels.h"

namespace qfuse {
namespace api {

CheckedWeight::CheckedWeight(const Quantized& weight)
    : shape(weight.codes.shape),
      scheme{weight.codes.type, weight.granularity},
      scales(weight.scales),
      given(std::in_place, weight, QuantizedNames{"weight", "weight.codes", "weight.scales"}) {
  given->codes.expect_rank(2, 2, ", (n, k)");
  given->codes.expect_not_empty();
  require(shape[1] <= kMaxDepth, "weight.codes has shape ", shape, ", but k may be at most ", kMaxDepth);
  require(scheme.granularity != Granularity::block_1x128 &&
              (scheme.type != DataType::int8 || scheme.granularity <= Granularity::row),
          "weight has granularity ", scheme.granularity, ", but must have ",
          scheme.type == DataType::int8 ? "tensor or row for int8" : "tensor, row, block_128x128 or mx");
  const Dims& strides = weight.codes.strides;
  const bool along_k = strides[1] == 1 || shape[1] == 1;
  require(along_k || strides[0] == 1 || shape[0] == 1, "weight.codes has strides ", strides,
          ", but one of them must be 1");
  codes = {bytes_at(weight.codes), scheme.type, Weights::Layout::lines, along_k,
           shape[along_k ? 0 : 1] > 1 ? strides[along_k ? 0 : 1] : 0};
}

CheckedWeight::CheckedWeight(const Packed& weight, const cpu::Kernels& kernels) {
  const detail::PackedState& state = detail::Access::state(weight);
  require(state.kernels == &kernels, "weight was packed for ", state.kernels->name, ", but must be for this context's ",
          kernels.name);
  shape = state.shape;
  scheme = state.scheme;
  codes = {state.memory.data(), scheme.type, Weights::Layout::packed};
  scales = {state.scales.data(), DataType::float32, state.scales_shape};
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
}

}  // namespace api

const detail::PackedState& detail::Access::state(const Packed& packed) {
  return *not_null(packed.state_.get(), "weight, which was moved from,");
}

Dims Packed::shape() const { return detail::Access::state(*this).shape; }
Scheme Packed::scheme() const { return detail::Access::state(*this).scheme; }

int64_t Packed::bytes() const {
  const detail::PackedState& state = detail::Access::state(*this);
  return state.memory.size() + bytes_of(DataType::float32, std::ssize(state.scales));
}

Packed pack(Context& context, const Quantized& weight) {
  std::shared_ptr<detail::PackedState> state;
  api::run_call(context, [&](cpu::Context& cpu) {
    const api::CheckedWeight checked(weight);
    ProductProblem product;
    checked.describe(product);
    state = std::make_shared<detail::PackedState>(detail::PackedState{
        &cpu.kernels(), checked.shape, checked.scheme, cpu::pack_weights(cpu, product), {}, weight.scales.shape});
    if (product.weight_groups.mx()) return;
    state->scales.resize(product_of(weight.scales.shape));
    cpu::read_floats(cpu.kernels(), Matrix(weight.scales, weight.scales.rank()), 0, {0, std::ssize(state->scales)},
                     state->scales.data());
  });
  return detail::Access::packed(state);
}

}  // namespace qfuse
