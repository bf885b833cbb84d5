#include "api/exchange_rules.h"

#include "core/error.h"

namespace qfuse::api {

ExchangeProblem check_exchange(const Argument& output, Exchange exchange, const std::optional<ExchangeScales>& scales,
                               ExchangeKind fp8) {
  return check_exchange(output.view(), exchange, scales, fp8,
                        [&](const Argument& steps) { output.expect_apart_from(steps); });
}

ExchangeProblem check_exchange(const View& sum, Exchange exchange, const std::optional<ExchangeScales>& scales,
                               ExchangeKind fp8, FunctionRef<void(const Argument&)> expect_apart) {
  require(exchange <= Exchange::fp8, "exchange is ", static_cast<int>(exchange), ", but must be plain, int8 or fp8");
  const bool int8 = exchange == Exchange::int8;
  require(scales.has_value() == int8,
          int8 ? "exchange_scales is absent, but the int8 exchange needs it; calibrate finds them"
               : "exchange_scales is given, but only the int8 exchange takes it");
  ExchangeProblem problem{.rows = product_of(without_last(sum.shape)),
                          .columns = sum.shape.back(),
                          .type = sum.type,
                          .kind = int8                        ? ExchangeKind::int8
                                  : exchange == Exchange::fp8 ? fp8
                                                              : ExchangeKind::plain};
  const auto checked = [&](const View& view, std::string_view name) {
    const Argument steps(sum.device, view, name, {sum.type}, ", as output has");
    steps.expect_shape({{problem.columns}}, ", one for each column of output");
    expect_apart(steps);
    return steps.matrix(1);
  };
  if (scales) {
    problem.partial_scales = checked(scales->partial, "exchange_scales.partial");
    problem.sum_scales = checked(scales->sum, "exchange_scales.sum");
  }
  return problem;
}

}  // namespace qfuse::api
