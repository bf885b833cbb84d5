#include "support/layers.h"

#include <cmath>

#include "support/devices.h"

namespace support {
namespace {

using enum DataType;
using enum qfuse::Granularity;

constexpr std::array<Mode, 32> kModes{{
    {"int8 channel", {int8, tensor}, {int8, row}, true},
    {"int8 token", {int8, row}, {int8, row}, true},
    {"int8 token, one weight scale", {int8, row}, {int8, tensor}, true},
    {"e4m3 channel", {e4m3, tensor}, {e4m3, row}, true},
    {"hif8 channel, one weight scale", {hifloat8, tensor}, {hifloat8, tensor}, true},
    {"e4m3 token", {e4m3, row}, {e4m3, row}, true},
    {"e5m2 token", {e5m2, row}, {e5m2, row}, true},
    {"e5m2 x e4m3 token", {e5m2, row}, {e4m3, row}, true},
    {"hif8 token", {hifloat8, row}, {hifloat8, row}, true},
    {"e4m3 block", {e4m3, block_128x128}, {e4m3, block_128x128}, true},
    {"hif8 block", {hifloat8, block_128x128}, {hifloat8, block_128x128}, true},
    {"mxfp8", {e4m3, mx}, {e4m3, mx}, true},
    {"e4m3 x e5m2 mx", {e4m3, mx}, {e5m2, mx}, true},
    {"mxfp4", {e2m1, mx}, {e2m1, mx}, true},
    {"int8 tensor", {int8, tensor}, {int8, tensor}, false},
    {"e4m3 x hif8 tensor", {e4m3, tensor}, {hifloat8, row}, false},
    {"1 x 128 blocks", {e4m3, block_1x128}, {e4m3, block_128x128}, false},
    {"mxfp8 x mxfp4", {e4m3, mx}, {e2m1, mx}, false},
    {"mxfp4 x mxfp8", {e2m1, mx}, {e4m3, mx}, false},
    {"bf16 x e4m3", {bfloat16, tensor}, {e4m3, row}, false},
    {"bf16 x hif8", {bfloat16, tensor}, {hifloat8, tensor}, false},
    {"bf16 x blocks", {bfloat16, tensor}, {e4m3, block_128x128}, false},
    {"bf16 x mxfp8", {bfloat16, tensor}, {e5m2, mx}, false},
    {"bf16 x mxfp4", {bfloat16, tensor}, {e2m1, mx}, false},
    {"int4", Scheme::int8_group, Scheme::int4, false, true},
    {"int4 in 64s, fp16 scales", Scheme::int8_group, {int4, block_1x64}, false, false, float16},
    {"int4 in 128s", Scheme::int8_group, {int4, block_1x128}, false, true},
    {"int4 rows", Scheme::int8_group, {int4, row}, false, true, float32},
    {"int8 groups", Scheme::int8_group, Scheme::int8_group, false},
    {"int8 groups x int8 rows", Scheme::int8_group, Scheme::int8, false},
    {"int8 groups, zero points", Scheme::int8_group, Scheme::int8_group, false, true, bfloat16},
    {"int8 groups x mxfp4", Scheme::int8_group, Scheme::mxfp4, false},
}};

Array random_codes(Random& random, DataType type, const Dims& shape, Values values) {
  if (values == Values::any && type == bfloat16) return random.normal(type, shape);
  // Every float type holds FP4's values.
  Array codes = random.any_codes(values == Values::any || type == int8 || type == int4 ? type : e2m1, shape);
  codes.type = type;
  return codes;
}

// Scales are such that a summable product is near the square root of k.
reference::Quantized random_operand(Random& random, const Dims& shape, Scheme scheme, Values values,
                                    std::optional<DataType> scale_type = {}) {
  reference::Quantized operand(shape, scheme);
  operand.scales.type = scale_type.value_or(operand.scales.type);
  operand.codes = random_codes(random, scheme.type, shape, values);
  Array& scales = operand.scales;
  if (scheme.granularity == mx && values == Values::any) {
    scales = random.powers_of_two(e8m0, scales.shape, -12, 12);
  } else if (scheme.granularity > row && values == Values::summable) {
    scales =
        random.powers_of_two(scales.type, scales.shape, scheme.type == int8 ? -7 : -2, scheme.type == int8 ? -6 : -1);
  } else {
    const double unit = scheme.type == int8 ? 1.0 / 74 : 1.0 / 3;
    scales = random.uniform(scales.type, scales.shape, unit / 2, unit * 1.5);
  }
  const bool padded = scheme.granularity == mx && reference::parts_of(shape.back(), 32) < scales.columns();
  for (int64_t i = 0; padded && i < scales.rows(); ++i) scales.at(i, scales.columns() - 1) = NAN;
  return operand;
}

Dims followed_by(Dims shape, int64_t last) {
  shape.push_back(last);
  return shape;
}

}  // namespace

std::span<const Mode> modes() {
  return {kModes.begin(),
          test_device() == qfuse::Device{} ? kModes.end() : std::ranges::find_if(kModes, &Mode::in_groups)};
}

const Mode& mode_named(std::string_view name) {
  return kModes.at(std::ranges::find(kModes, name, &Mode::name) - kModes.begin());
}

Layer MatmulCase::layer(int rank) const {
  Random random(seed * 1000 + rank);
  Layer result{random_operand(random, followed_by(rows, k), mode.x, values),
               random_operand(random, {n, k}, mode.weight, values, mode.weight_scale_type)};
  result.weight.zero_points.reset();
  if (mode.zero_points) {
    result.weight.zero_points = random.any_codes(mode.weight.type, result.weight.scales.shape);
    result.weight.zero_points->type = int8;
  }
  if (mode.x.granularity == tensor && (mode.in_cann || mode.x.type == bfloat16)) {
    result.x.scales.values = {1};
    // So that they fit each of the types that CANN takes in its channel modes.
    for (double& scale : result.weight.scales.values)
      scale = reference::rounded(bfloat16, scale * (mode.integer() ? 1.0 / 64 : 1));
  }
  if (bias) {
    result.bias = random.uniform(int32, {n}, mode.integer() ? -9999 : -9, mode.integer() ? 9999 : 9);
    result.bias->type = mode.integer() ? int32 : float32;
  }
  if (addend) result.addend = random.normal(output, output_shape());
  return result;
}

reference::Exchange MatmulCase::reference_exchange() const {
  Random random(seed);
  // Narrow enough that some partial results and some sums clip.
  const double step = std::sqrt(k) / 64;
  return {exchange, output, random.uniform(output, {n}, step, 2 * step), random.uniform(output, {n}, step, 4 * step),
          mode.x.type == e5m2 ? e5m2 : e4m3};
}

Array MatmulCase::expected(int ranks) const {
  std::vector<Layer> layers(ranks);
  for (int rank = 0; rank < ranks; ++rank) layers[rank] = layer(rank);
  return reference::matmul_all_reduce(layers, reference_exchange());
}

Dims MatmulCase::output_shape() const { return followed_by(rows, n); }

std::ostream& operator<<(std::ostream& out, const MatmulCase& given) {
  out << given.mode.name << ", rows";
  for (const int64_t size : given.rows) out << ' ' << size;
  return out << ", k " << given.k << ", n " << given.n << ", layout " << static_cast<int>(given.layout) << ", output "
             << static_cast<int>(given.output) << ", exchange " << static_cast<int>(given.exchange) << ", bias "
             << given.bias << ", addend " << given.addend << ", strided " << given.strided << ", seed " << given.seed;
}

Array run_native(qfuse::Context& context, const MatmulCase& given, const Layer& layer, qfuse::Communicator* comm) {
  Tensors tensors;
  const Layout free = given.free_layout();
  const Layout lines = given.strided ? Layout::padded : Layout::contiguous;
  const qfuse::Quantized x = tensors.add(layer.x, free, free);
  const auto weight = tensors.add(layer.weight, given.layout == WeightLayout::plain ? Layout::transposed : lines, free);
  const View output = tensors.blank(given.output, given.output_shape(), free);
  qfuse::LinearOptions options{.comm = comm,
                               .exchange = given.exchange,
                               .accumulator_bias = tensors.add(layer.bias, free),
                               .partial_addend = tensors.add(layer.addend, free)};
  if (given.exchange == Exchange::int8) {
    const reference::Exchange exchange = given.reference_exchange();
    options.exchange_scales = {tensors.add(exchange.partial_steps, free), tensors.add(exchange.sum_steps, free)};
  }
  const auto run = [&](const auto& any_weight) {
    x.codes.type == bfloat16 ? linear(context, x.codes, any_weight, output, options)
                             : linear(context, x, any_weight, output, options);
  };
  given.layout == WeightLayout::packed ? run(pack(context, weight)) : run(weight);
  return read(output);
}

}  // namespace support
