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
  return {product_of(without_last(values.shape())), values.shape().back(), values.matrix(1), quantized.matrix(),
          quantized.zero_point_matrix()};
}

float checked_top(double largest, const QuantizedArgument& result) {
  require(!facts_of(result.granularity)->format.exponents(),
          "largest is given, but only float scales take it, not MX's");
  const float most = formats::largest_of(result.codes.type());
  require(largest >= 1 && largest <= most, "largest is ", largest, ", but for ", result.codes.type(),
          " must be from 1 to ", static_cast<double>(most));
  return static_cast<float>(largest);
}

}  // namespace

Quantized allocate(Context& context, const Dims& shape, Scheme scheme) {
  constexpr std::string_view kName = "the result";
  const Device device = detail::Access::state(context).device();
  expect_countable(kName, shape);
  const Dims scales_shape = api::padded_scales_shape(api::scales_shape(kName, shape, scheme), scheme.granularity);
  const DataType scale_type = facts_of(scheme.granularity)->written_scale_type(scheme.type);
  const int64_t code_bytes = round_up(bytes_of(scheme.type, product_of(shape)), kCacheLine);
  const int64_t scale_bytes = bytes_of(scale_type, product_of(scales_shape));
  const bool zero_points = finds_zero_points(scheme.type);
  const auto memory =
      devices::backend_for(device.kind)
          .allocate(device.index, code_bytes + scale_bytes + (zero_points ? product_of(scales_shape) : 0));
  Quantized result{.codes = {memory.get(), scheme.type, shape, {}, device},
                   .scales = {memory.get() + code_bytes, scale_type, scales_shape, {}, device},
                   .granularity = scheme.granularity,
                   .owner = memory,
                   .ceil_scales = scheme.ceil_scales,
                   .rotated = scheme.rotated};
  if (zero_points)
    result.zero_points = View(memory.get() + code_bytes + scale_bytes, DataType::int8, scales_shape, {}, device);
  return result;
}

Quantized quantize(Context& context, const View& values, Scheme scheme) {
  const Argument checked(detail::Access::state(context).device(), values, "values", kLayerFloats);
  Quantized result = allocate(context, checked.shape(), scheme);
  quantize(context, values, result);
  return result;
}

void quantize(Context& context, const View& values, const Quantized& result) { quantize(context, values, result, {}); }

void quantize(Context& context, const View& values, const Quantized& result, const QuantizeOptions& options) {
  api::run_call(context, [&](backend::Engine& engine) {
    const Argument source(engine.device(), values, "values", kLayerFloats);
    const QuantizedArgument target(engine.device(), result,
                                   {"result", "result.codes", "result.scales", "result.zero_points"}, Use::output);
    target.codes.expect_shape({source.shape()}, ", as values has");
    target.expect_apart_from(source);
    auto problem = problem_of<QuantizeProblem>(source, target);
    if (options.largest) problem.quantized.top = checked_top(*options.largest, target);
    if (target.scales.elements() > 0) engine.run(problem);
  });
}

void dequantize(Context& context, const Quantized& quantized, const View& result) {
  api::run_call(context, [&](backend::Engine& engine) {
    const QuantizedArgument source(engine.device(), quantized,
                                   {"quantized", "quantized.codes", "quantized.scales", "quantized.zero_points"});
    const Argument target(engine.device(), result, "result", kLayerFloats, "", Use::output);
    target.expect_shape({source.codes.shape()}, ", as quantized.codes has");
    target.expect_apart_from(source.codes);
    target.expect_apart_from(source.scales);
    target.expect_apart_from(source.zero_points);
    if (target.elements() > 0) engine.run(problem_of<DequantizeProblem>(target, source));
  });
}

}  // namespace qfuse
