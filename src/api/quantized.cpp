#include "qfuse/quantized.h"

#include "api/call.h"
#include "api/quantized_argument.h"
#include "core/error.h"
#include "cpu/quantize.h"

namespace qfuse {
namespace {

using api::Argument;
using api::QuantizedArgument;
using api::Use;

QuantizeProblem problem_of(const Argument& values, const QuantizedArgument& quantized) {
  return {product_of(without_last(values.shape())), values.shape().back(), values.matrix(1), quantized.matrix()};
}

Quantized allocated(std::string_view name, const Dims& shape, Scheme scheme) {
  expect_countable(name, shape);
  Dims scales_shape = api::scales_shape(name, shape, scheme);
  const bool mx = scheme.granularity == Granularity::mx;
  if (mx) scales_shape.back() = round_up(scales_shape.back(), 2);
  const DataType scale_type = mx ? DataType::e8m0 : DataType::float32;
  const int64_t code_bytes = round_up(bytes_of(scheme.type, product_of(shape)), kCacheLine);
  const auto memory = std::make_shared<Buffer>(code_bytes + bytes_of(scale_type, product_of(scales_shape)));
  return {{memory->data(), scheme.type, shape},
          {memory->data() + code_bytes, scale_type, scales_shape},
          scheme.granularity,
          memory};
}

}  // namespace

Quantized allocate(Context& /*context*/, const Dims& shape, Scheme scheme) {
  return allocated("the result", shape, scheme);
}

Quantized quantize(Context& context, const View& values, Scheme scheme) {
  const Argument checked(values, "values", api::kLayerFloats);
  Quantized result = allocated("the result", checked.shape(), scheme);
  quantize(context, values, result);
  return result;
}

void quantize(Context& context, const View& values, const Quantized& result) {
  api::run_call(context, [&](cpu::Context& cpu) {
    const Argument source(values, "values", api::kLayerFloats);
    const QuantizedArgument target(result, {"result", "result.codes", "result.scales"}, Use::output);
    target.codes.expect_shape({source.shape()}, ", as values has");
    target.expect_apart_from(source);
    if (target.scales.elements() > 0) cpu::quantize(cpu, problem_of(source, target));
  });
}

void dequantize(Context& context, const Quantized& quantized, const View& result) {
  api::run_call(context, [&](cpu::Context& cpu) {
    const QuantizedArgument source(quantized, {"quantized", "quantized.codes", "quantized.scales"});
    const Argument target(result, "result", api::kLayerFloats, "", Use::output);
    target.expect_shape({source.codes.shape()}, ", as quantized.codes has");
    target.expect_apart_from(source.codes);
    target.expect_apart_from(source.scales);
    if (target.elements() > 0) cpu::dequantize(cpu, problem_of(target, source));
  });
}

}  // namespace qfuse
