// The fused calls, beside the calls that they stand for.
#include <cmath>
#include <stdexcept>

#include "cases.h"
#include "layer.h"

namespace bench {
namespace {

using qfuse::DataType;
using qfuse::Scheme;

void compare_activation(const Rounds& rounds, qfuse::Context& context, const std::string& format, Scheme scheme) {
  const Shape shape{512, 2048, int64_t{2} * 5632};
  const std::string name = "matmul + SwiGLU + quantize, " + format + " (512, 2048, 2 x 5632)";
  if (!rounds.wants(name)) return;
  const int64_t n = shape.n / 2;
  const Layer layer(context, shape, scheme, scheme);
  const qfuse::Packed weight = qfuse::pack(context, layer.weight.in(layer.weight.memory));
  const qfuse::Quantized x = layer.x.in(layer.x.memory);
  const qfuse::Quantized result = qfuse::allocate(context, {shape.m, n}, scheme);
  const Work bare = repeat([&](int64_t /*turn*/) { qfuse::linear(context, x, weight, layer.output_view()); });
  const Work fused = repeat([&](int64_t /*turn*/) { qfuse::linear_act_quant(context, x, weight, result); });

  layer.check("the bare matmul", bare);
  fused(1);
  std::vector<float> found(shape.m * n);
  qfuse::dequantize(context, result, {found.data(), DataType::float32, {shape.m, n}});
  double errors = 0;
  double sizes = 0;
  for (int64_t index = 0; index < shape.m * n; ++index) {
    const uint16_t* const gate = layer.output.as<uint16_t>() + index / n * shape.n + index % n;
    const double wanted = from_bf16(*gate) / (1 + std::exp(-from_bf16(*gate))) * from_bf16(gate[n]);
    errors += std::pow(found[index] - wanted, 2);
    sizes += wanted * wanted;
  }
  if (!(errors < 0.05 * 0.05 * sizes)) throw std::runtime_error(name + " is wrong");
  rounds.run(name, {{{"packed", fused, 0.95}}, "the bare matmul", {bare}});
}

}  // namespace

void run_fused_cases(const Rounds& rounds, qfuse::Context& context) {
  compare_activation(rounds, context, "int8", Scheme::int8);
  compare_activation(rounds, context, "int8_group", Scheme::int8_group);
}

}  // namespace bench
