#include "support/fused.h"

#include "support/checks.h"

namespace support {
namespace {

Array some_rows(const Array& whole, qfuse::RowRange rows) {
  Array part(whole.type, {rows.count, whole.columns()});
  std::copy_n(whole.values.begin() + rows.first * whole.columns(), part.size(), part.values.begin());
  return part;
}

}  // namespace

Operands::Operands(qfuse::Context& context, const MatmulCase& given, const Layer& layer, Tensors& tensors) {
  const Layout free = given.free_layout();
  const Layout lines = given.strided ? Layout::padded : Layout::contiguous;
  const qfuse::Quantized codes = tensors.add(layer.x, given.mode.has_4_bits() ? lines : free, free);
  x = codes.codes.type == DataType::bfloat16 ? qfuse::LinearInput(codes.codes) : codes;
  const auto rows = tensors.add(layer.weight, given.layout == WeightLayout::plain ? Layout::transposed : lines, free);
  weight = given.layout == WeightLayout::packed ? qfuse::LinearWeight(pack(context, rows)) : rows;
}

qfuse::Quantized blank_tokens(Tensors& tensors, const Dims& shape, Scheme scheme, Layout layout) {
  const Array scales = reference::Quantized(shape, scheme).scales;
  const bool padded = layout == Layout::scattered && reference::bit_count(scheme.type) == 4;
  return {.codes = tensors.blank(scheme.type, shape, padded ? Layout::padded : layout),
          .scales = tensors.blank(scales.type, scales.shape, layout),
          .granularity = scheme.granularity,
          .ceil_scales = scheme.ceil_scales,
          .rotated = scheme.rotated};
}

void expect_as_two_calls(qfuse::Context& context, const NormCase& given, qfuse::Communicator* comm) {
  const MatmulCase& matmul = given.matmul;
  SCOPED_TRACE(testing::Message() << matmul << ", result " << static_cast<int>(given.scheme.type) << " by "
                                  << static_cast<int>(given.scheme.granularity) << ", residual "
                                  << static_cast<int>(given.residual) << ", split " << given.split_rows);
  const int rank = comm == nullptr ? 0 : comm->rank();
  const Layout free = matmul.free_layout();
  const Dims shape = matmul.output_shape();
  Tensors tensors;
  const Operands operands(context, matmul, matmul.layer(rank), tensors);
  Random random(matmul.seed);
  const Array residual = random.normal(matmul.output, shape);
  const auto per_column = [&] { return tensors.add(random.normal(matmul.output, {matmul.n}), free); };
  qfuse::LinearNormInputs inputs{.x = operands.x, .weight = operands.weight, .gamma = per_column()};
  if (given.norm == qfuse::Norm::layer) inputs.beta = per_column();
  if (matmul.bias) inputs.bias = per_column();
  if (given.residual != Residual::none) inputs.residual = tensors.add(residual, free);
  qfuse::LinearNormOptions options{.norm = given.norm, .comm = comm, .exchange = matmul.exchange};
  if (matmul.exchange == Exchange::int8) {
    const reference::Exchange steps = matmul.reference_exchange();
    options.exchange_scales = {tensors.add(steps.partial_steps), tensors.add(steps.sum_steps)};
  }

  const View output = tensors.blank(matmul.output, shape);
  const qfuse::LinearOptions separate{
      .bias = inputs.bias, .comm = comm, .exchange = options.exchange, .exchange_scales = options.exchange_scales};
  std::visit([&](const auto& x, const auto& weight) { linear(context, x, weight, output, separate); }, operands.x,
             operands.weight);
  const qfuse::Quantized expected = blank_tokens(tensors, shape, given.scheme, Layout::contiguous);
  add_norm_quant(context, {.x = output, .residual = inputs.residual, .gamma = inputs.gamma, .beta = inputs.beta},
                 {.quantized = expected, .sum = output}, {.norm = given.norm});
  Array expected_sum = read(output);

  options.split_rows = given.split_rows;
  if (given.split_rows) {
    const qfuse::RowRange own = qfuse::own_rows(residual.rows(), rank, comm == nullptr ? 1 : comm->size());
    expected_sum = some_rows(expected_sum, own);
    if (given.residual >= Residual::own_rows) inputs.residual = tensors.add(some_rows(residual, own), free);
  }
  const qfuse::Quantized result = blank_tokens(tensors, shape, given.scheme, free);
  const View sum = given.residual == Residual::in_place && inputs.residual
                       ? *inputs.residual
                       : tensors.blank(matmul.output, expected_sum.shape, free);
  linear_add_norm_quant(context, inputs, {result, sum}, options);
  EXPECT_TRUE(same(read(result.codes), read(expected.codes)));
  EXPECT_TRUE(same(read(result.scales), read(expected.scales)));
  EXPECT_TRUE(same(read(sum), expected_sum));
}

}  // namespace support
