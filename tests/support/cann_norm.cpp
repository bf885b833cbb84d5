#include "support/cann_norm.h"

#include "aclnnop/aclnn_add_layer_norm_quant.h"

namespace support {

reference::NormInputs random_norm_inputs(Random& random, DataType type, const Dims& shape, int gamma_rank) {
  const Dims row(std::span(shape.end() - gamma_rank, shape.end()));
  return {.x = random.normal(type, shape),
          .residual = random.uniform(type, shape, -1, 5),
          .gamma = random.normal(type, row),
          .beta = random.normal(type, row)};
}

NormCall::NormCall(const reference::NormInputs& inputs, const char* mode, Layout layout)
    : x1(tensors.add(inputs.residual, layout)),
      x2(tensors.add(inputs.x, layout)),
      gamma(tensors.add(inputs.gamma, layout)),
      beta(tensors.add(inputs.beta, layout)),
      bias(tensors.add(inputs.bias, layout)),
      sum(tensors.blank(inputs.x.type, inputs.x.shape, layout)),
      quant_mode(mode),
      epsilon(inputs.epsilon) {
  const Dims& shape = inputs.x.shape;
  for (Description& each : codes) each = tensors.blank(DataType::int8, shape, layout);
  for (Description& each : row_scales)
    each = tensors.blank(DataType::float32, Dims(std::span(shape.begin(), shape.end() - 1)), layout);
}

Planned NormCall::plan() const {
  using D = Descriptor;
  Planned planned;
  planned.status = aclnnAddLayerNormQuantGetWorkspaceSize(
      D(x1), D(x2), D(gamma), D(beta), D(bias), D(scales[0]), D(scales[1]), D(zero_points[0]), D(zero_points[1]),
      quant_mode, epsilon, additional_output, divide, D(codes[0]), D(codes[1]), D(sum), D(row_scales[0]),
      D(row_scales[1]), &planned.workspace_size, &planned.executor);
  return planned;
}

void NormCall::run() const { Stream().run(aclnnAddLayerNormQuant, plan()); }

}  // namespace support
