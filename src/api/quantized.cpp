#include "qfuse/quantized.h"

#include "api/call.h"
#include "api/quantized_argument.h"
#include "core/error.h"
#include "devices/devices.h"

namespace qfuse {
namespace {

using api::Argument;
using api::QuantizedArgument;
using api::Use;

template <typename Problem>
Problem problem_of(const Argument& values, const QuantizedArgument& quantized) {
  return {product_of(without_last(values.shape())), values.shape().back(), values.matrix(1), quantized.matrix()};
}

}  // namespace

Quantized allocate(Context& context, const Dims& shape, Scheme scheme) {
  constexpr std::string_view kName = "the result";
  const Device device = detail::Access::state(context).device();
  expect_countable(kName, shape);
  const Dims scales_shape = api::padded_scales_shape(api::scales_shape(kName, shape, scheme), scheme.granularity);
  const DataType scale_type = facts_of(scheme.granularity)->format.type;
  const int64_t code_bytes = round_up(bytes_of(scheme.type, product_of(shape)), kCacheLine);
  const auto memory = devices::backend_for(device.kind)
                          .allocate(device.index, code_bytes + bytes_of(scale_type, product_of(scales_shape)));
  return {{memory.get(), scheme.type, shape, {}, device},
          {memory.get() + code_bytes, scale_type, scales_shape, {}, device},
          scheme.granularity,
          memory};
}

Quantized quantize(Context& context, const View& values, Scheme scheme) {
  const Argument checked(detail::Access::state(context).device(), values, "values", kLayerFloats);
  Quantized result = allocate(context, checked.shape(), scheme);
  quantize(context, values, result);
  return result;
}

void quantize(Context& context, const View& values, const Quantized& result) {
  api::run_call(context, [&](backend::Engine& engine) {
    const Argument source(engine.device(), values, "values", kLayerFloats);
    const QuantizedArgument target(engine.device(), result, {"result", "result.codes", "result.scales"}, Use::output);
    target.codes.expect_shape({source.shape()}, ", as values has");
    target.expect_apart_from(source);
    if (target.scales.elements() > 0) engine.run(problem_of<QuantizeProblem>(source, target));
  });
}

void dequantize(Context& context, const Quantized& quantized, const View& result) {
  api::run_call(context, [&](backend::Engine& engine) {
    const QuantizedArgument source(engine.device(), quantized, {"quantized", "quantized.codes", "quantized.scales"});
    const Argument target(engine.device(), result, "result", kLayerFloats, "", Use::output);
    target.expect_shape({source.codes.shape()}, ", as quantized.codes has");
    target.expect_apart_from(source.codes);
    target.expect_apart_from(source.scales);
    if (target.elements() > 0) engine.run(problem_of<DequantizeProblem>(target, source));
  });
}

}  // namespace qfuse
