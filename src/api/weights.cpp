#include "api/weights.h"

#include "api/call.h"
#include "api/state.h"
#include "core/error.h"
#include "cpu/elements.h"
#include "cpu/matmul/weights.h"
#include "cuda/product.h"

namespace qfuse {
namespace api {

CheckedWeight::CheckedWeight(const ops::Processor& processor, const Quantized& weight)
    : shape(weight.codes.shape),
      scheme{weight.codes.type, weight.granularity},
      scales(weight.scales),
      given(std::in_place, processor.device(), weight, QuantizedNames{"weight", "weight.codes", "weight.scales"}) {
  given->codes.expect_rank(2, 2, ", (n, k)");
  given->codes.expect_not_empty();
  require(shape[1] <= kMaxDepth, "weight.codes has shape ", shape, ", but k may be at most ", kMaxDepth);
  expect_weight_scheme(scheme);
  const Dims& strides = weight.codes.strides;
  const bool along_k = strides[1] == 1 || shape[1] == 1;
  require(along_k || strides[0] == 1 || shape[0] == 1, "weight.codes has strides ", strides,
          ", but one of them must be 1");
  codes = {bytes_at(weight.codes), scheme.type, Weights::Layout::lines, along_k,
           shape[along_k ? 0 : 1] > 1 ? strides[along_k ? 0 : 1] : 0};
}

CheckedWeight::CheckedWeight(const ops::Processor& processor, const Packed& weight) {
  const detail::PackedState& state = detail::Access::state(weight);
  require(state.device == processor.device(), "weight was packed on ", state.device,
          ", but must be on the context's device, ", processor.device());
  const cpu::Kernels& kernels = processor.cpu.kernels();
  if (state.kernels != nullptr && state.kernels != &kernels)
    refuse("weight was packed for ", state.kernels->name, ", but must be for this context's ", kernels.name);
  shape = state.shape;
  scheme = state.scheme;
  codes = state.codes;
  scales = state.scales;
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

namespace {

void pack_on_cpu(cpu::Context& cpu, const ProductProblem& product, const View& scales, detail::PackedState& state) {
  struct Parts {
    Buffer codes;
    std::vector<float> scales;
  };
  const int64_t count = product.weight_groups.format == kMxScales ? 0 : product_of(scales.shape);
  const auto parts = std::make_shared<Parts>(Parts{cpu::pack_weights(cpu, product), std::vector<float>(count)});
  if (count > 0) cpu::read_floats(cpu.kernels(), Matrix(scales, scales.rank()), 0, {0, count}, parts->scales.data());
  state.kernels = &cpu.kernels();
  state.codes = {parts->codes.data(), product.weights.type, Weights::Layout::packed};
  state.scales = {parts->scales.data(), DataType::float32, scales.shape};
  state.bytes = parts->codes.size() + bytes_of(DataType::float32, count);
  state.memory = parts;
}

void pack_on_gpu(cuda::Context& gpu, const ProductProblem& product, const View& scales, detail::PackedState& state) {
  const cuda::PackedWeight packed = cuda::pack(gpu, product, scales);
  state.codes = packed.codes;
  state.scales = packed.scales;
  state.bytes = packed.bytes;
  state.memory = packed.memory;
}

}  // namespace

const detail::PackedState& detail::Access::state(const Packed& packed) {
  return *not_null(packed.state_.get(), "weight, which was moved from,");
}

Dims Packed::shape() const { return detail::Access::state(*this).shape; }
Scheme Packed::scheme() const { return detail::Access::state(*this).scheme; }

int64_t Packed::bytes() const { return detail::Access::state(*this).bytes; }

Packed pack(Context& context, const Quantized& weight) {
  std::shared_ptr<detail::PackedState> state;
  api::run_call(context, [&](const ops::Processor& processor) {
    const api::CheckedWeight checked(processor, weight);
    ProductProblem product;
    checked.describe(product);
    state = std::make_shared<detail::PackedState>(
        detail::PackedState{processor.device(), nullptr, checked.shape, checked.scheme});
    processor.gpu == nullptr ? pack_on_cpu(processor.cpu, product, weight.scales, *state)
                             : pack_on_gpu(*processor.gpu, product, weight.scales, *state);
  });
  return detail::Access::packed(state);
}

}  // namespace qfuse
