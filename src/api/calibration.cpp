#include "qfuse/calibration.h"

#include <cmath>

#include "api/argument.h"
#include "api/call.h"
#include "core/error.h"

namespace qfuse {
namespace {

using api::Argument;

constexpr Device kCpu;

CalibrationProblem check(std::span<const View> partials, const ExchangeScales& scales, api::Use use) {
  require(!partials.empty() && partials.size() <= kMaxRanks, "partials has ", partials.size(),
          " views, but must have from 1 to ", kMaxRanks);
  const Argument first(kCpu, partials[0], "partials[0]", kLayerFloats);
  first.expect_rank(1, kMaxRank);
  first.expect_not_empty();
  constexpr std::string_view kAsFirst = ", as partials[0] has";
  const Argument partial_steps(kCpu, scales.partial, "scales.partial", {first.type()}, kAsFirst, use);
  const Argument sum_steps(kCpu, scales.sum, "scales.sum", {first.type()}, kAsFirst, use);
  CalibrationProblem problem{product_of(without_last(first.shape())), first.shape().back(), {}, {}, {}};
  for (const Argument* steps : {&partial_steps, &sum_steps})
    steps->expect_shape({{problem.columns}}, ", one for each column");
  problem.partial_scales = partial_steps.matrix(1);
  problem.sum_scales = sum_steps.matrix(1);
  for (size_t index = 0; index < partials.size(); ++index) {
    const std::string name = cat("partials[", index, "]");
    const Argument partial(kCpu, partials[index], name, {first.type()}, kAsFirst);
    partial.expect_shape({first.shape()}, kAsFirst);
    problem.partials.push_back(partial.matrix(1));
    if (use == api::Use::input) continue;
    partial_steps.expect_apart_from(partial);
    sum_steps.expect_apart_from(partial);
  }
  if (use == api::Use::output) sum_steps.expect_apart_from(partial_steps);
  return problem;
}

}  // namespace

Clipping calibrate(Context& context, std::span<const View> partials, const ExchangeScales& scales,
                   const CalibrationOptions& options) {
  Clipping clipping;
  api::run_call(context, options.comm, [&](backend::Engine& engine, comm::Communicator* group) {
    backend::Calibrator& calibrator = engine.calibrator();
    require(options.headroom > 0 && std::isfinite(options.headroom), "headroom is ", options.headroom,
            ", but must be a finite number above 0");
    const CalibrationProblem problem = check(partials, scales, api::Use::output);
    calibrator.choose_scales(problem, options.headroom, group);
    clipping = calibrator.count_clipping(problem, group);
  });
  return clipping;
}

Clipping count_clipping(Context& context, std::span<const View> partials, const ExchangeScales& scales,
                        Communicator* comm) {
  Clipping clipping;
  api::run_call(context, comm, [&](backend::Engine& engine, comm::Communicator* group) {
    backend::Calibrator& calibrator = engine.calibrator();
    clipping = calibrator.count_clipping(check(partials, scales, api::Use::input), group);
  });
  return clipping;
}

}  // namespace qfuse
