#include <cmath>
#include <stdexcept>

#include "cases.h"
#include "ceilings.h"
#include "onednn.h"

namespace bench {
namespace {

using qfuse::DataType;
using qfuse::View;

constexpr int64_t kWidth = 4096;

std::vector<float> exact_in_bf16(std::vector<float> values) {
  for (float& value : values) value = from_bf16(to_bf16(value));
  return values;
}

NormOperands random_operands(int64_t rows) {
  const int64_t count = rows * kWidth;
  return {rows,
          kWidth,
          in_bf16(random_values(count, 1)),
          in_bf16(random_values(count, 2)),
          Memory(2 * count),
          Memory(count),
          exact_in_bf16(random_values(kWidth, 3)),
          exact_in_bf16(random_values(kWidth, 4)),
          0.125F};
}

// Throws unless the last row's codes, times `scale` as it is after the work, are within one and a half steps of y.
Work checked(const NormOperands& operands, const float& scale, Work work) {
  std::memset(operands.codes.data(), 0, operands.codes.bytes());
  work(1);
  const int64_t first = (operands.rows - 1) * kWidth;
  const auto x = [&](int64_t i) -> double {
    return from_bf16(operands.x.as<uint16_t>()[first + i]) + from_bf16(operands.residual.as<uint16_t>()[first + i]);
  };
  double mean = 0;
  double variance = 0;
  for (int64_t i = 0; i < kWidth; ++i) mean += x(i) / kWidth;
  for (int64_t i = 0; i < kWidth; ++i) variance += (x(i) - mean) * (x(i) - mean) / kWidth;
  for (int64_t i = 0; i < kWidth; ++i) {
    const double y = (x(i) - mean) / std::sqrt(variance + 1e-5) * operands.gamma[i] + operands.beta[i];
    if (!(std::abs(y / scale - operands.codes.as<int8_t>()[first + i]) < 1.5))
      throw std::runtime_error("a norm's codes are wrong");
  }
  return work;
}

Work fused_norm(qfuse::Context& context, const NormOperands& operands, bool dynamic) {
  const qfuse::Dims shape{operands.rows, kWidth};
  const Memory gamma = in_bf16(operands.gamma);
  const Memory beta = in_bf16(operands.beta);
  const Memory scales = dynamic ? Memory(4 * operands.rows) : in_bf16(std::vector(kWidth, operands.scale));
  const auto bf16 = [](const Memory& memory, const qfuse::Dims& sizes) {
    return View(memory.data(), DataType::bfloat16, sizes);
  };
  const qfuse::NormInputs inputs{.x = bf16(operands.x, shape),
                                 .residual = bf16(operands.residual, shape),
                                 .gamma = bf16(gamma, {kWidth}),
                                 .beta = bf16(beta, {kWidth})};
  qfuse::NormOutputs outputs{.sum = bf16(operands.sum, shape)};
  const View codes(operands.codes.data(), DataType::int8, shape);
  if (dynamic) {
    outputs.quantized = {codes, {scales.data(), DataType::float32, {operands.rows}}, qfuse::Granularity::row};
  } else {
    outputs.static_quantized = {codes, bf16(scales, {kWidth})};
  }
  return checked(operands, dynamic ? scales.as<float>()[operands.rows - 1] : operands.scale,
                 repeat([&context, inputs, outputs, kept = std::array{gamma, beta, scales}](int64_t /*turn*/) {
                   qfuse::add_norm_quant(context, inputs, outputs);
                 }));
}

}  // namespace

void run_norm_cases(const Rounds& rounds, qfuse::Context& context) {
  for (const int64_t rows : {128, 4096}) {
    const std::string name = "norm (" + std::to_string(rows) + ", 4096)";
    if (!rounds.wants(name)) continue;
    NormOperands operands = random_operands(rows);
    const auto only_for = [&](int64_t wanted, double target) {
      return rows == wanted ? std::optional(target) : std::nullopt;
    };
    const Work dynamic = fused_norm(context, operands, true);
    const PeerType peer = usable(PeerType::bf16);
    // The targets are for a peer that moves as many bytes.
    const auto against_peer = [&](int64_t wanted, double target) {
      return peer == PeerType::bf16 ? only_for(wanted, target) : std::nullopt;
    };
    rounds.run(name, {{{"static", fused_norm(context, operands, false), against_peer(128, 1.3)},
                       {"dynamic", dynamic, against_peer(4096, 2.0)}},
                      name_of(peer),
                      {checked(operands, operands.scale, onednn_norm(operands, peer))}});
    rounds.run(name,
               against_ceiling({{"dynamic", dynamic, only_for(4096, 0.8)}}, "a move loop",
                               move_loops(operands.x, operands.residual, operands.sum, operands.codes, rows * kWidth)));
  }
}

}  // namespace bench
