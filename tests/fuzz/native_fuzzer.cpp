// The native API's functions.
#include <functional>

#include "core/sizes.h"
#include "fuzz/operands.h"
#include "fuzz/verdicts.h"
#include "qfuse/qfuse.h"

namespace fuzz {
namespace {

using enum DataType;
using qfuse::ceil_div;
using qfuse::Context;
using qfuse::Dims;
using qfuse::Exchange;
using qfuse::Granularity;
using qfuse::Scheme;
using qfuse::View;

View view_of(const Operand& operand) {
  if (!operand.given) return {};
  View view(operand.data, operand.type, Dims(operand.shape), Dims(operand.strides));
  view.writable = operand.use == Use::output;
  return view;
}

std::optional<View> if_given(const Operand& operand) {
  return operand.given ? std::optional(view_of(operand)) : std::nullopt;
}

DataType float_type(Input& input) { return input.one_of({bfloat16, float16, float32}); }

Scheme any_scheme(Input& input) {
  if (input.rarely())
    return {static_cast<DataType>(input.between(0, 20)), static_cast<Granularity>(input.between(0, 7))};
  const Scheme scheme = input.one_of(
      {Scheme::int8, Scheme::fp8_e4m3, Scheme::fp8_e5m2, Scheme::hif8, Scheme::fp8_block, Scheme::mxfp8, Scheme::mxfp4,
       Scheme{int8, Granularity::tensor}, Scheme{e4m3, Granularity::tensor}, Scheme::mxfp8_ceil, Scheme::int8_group,
       Scheme::int4, Scheme{int4, Granularity::block_1x128}, Scheme{int8, Granularity::block_1x64}});
  return input.flag() ? scheme.with_rotation() : scheme;
}

bool has_4_bits(Scheme scheme) { return scheme.type == e2m1 || scheme.type == int4; }

int64_t depth_for(Input& input, Scheme scheme) {
  return input.usually(input.between(1, 200) * (has_4_bits(scheme) ? 2 : 1));
}

struct QuantizedOperand {
  QuantizedOperand(Operands& all, const Sizes& shape, Scheme given, Use use = Use::input, bool with_zero_points = false)
      : scheme(given),
        codes(all.add(scheme.type, shape, use)),
        scales(all.add(scheme.granularity == Granularity::mx ? e8m0
                       : scheme.type == int4                 ? bfloat16
                                                             : float32,
                       scales_shape(shape), use)),
        zero_points(all.add_if(with_zero_points || (use == Use::output && scheme.type == int4), int8,
                               scales_shape(shape), use)) {}

  [[nodiscard]] Sizes scales_shape(Sizes shape) const {
    using enum Granularity;
    if (scheme.granularity == tensor) return {1};
    const bool short_groups = scheme.granularity == mx || scheme.granularity == block_1x32;
    shape.back() = scheme.granularity == row ? 1
                                             : ceil_div(shape.back(), short_groups                       ? 32
                                                                      : scheme.granularity == block_1x64 ? 64
                                                                                                         : 128);
    if (scheme.granularity == block_128x128) shape.end()[-2] = ceil_div(shape.end()[-2], 128);
    return shape;
  }
  [[nodiscard]] qfuse::Quantized view() const {
    return {view_of(codes),        view_of(scales),    scheme.granularity, nullptr,
            if_given(zero_points), scheme.ceil_scales, scheme.rotated};
  }

  Scheme scheme;
  Operand& codes;
  Operand& scales;
  Operand& zero_points;
};

void run(Operands& all, const std::function<void()>& call) {
  if (!all.prepare()) return count(Verdict::too_large);
  try {
    call();
  } catch (const qfuse::Error& error) {
    expect(error.code() <= qfuse::ErrorCode::invalid_argument, "a refusal blames an argument", error.what());
    all.expect_all_unchanged();
    return count(Verdict::refused);
  }
  all.expect_inputs_unchanged();
  count(Verdict::ran);
}

void linear(Input& input, Operands& all, Context& context) {
  const Scheme scheme = any_scheme(input);
  const Sizes rows = joined(leading_sizes(input, 2), {input.size(input.flag() ? 140 : 8)});
  const int64_t k = depth_for(input, scheme), n = input.size(200);
  const bool plain_x = scheme.for_activations().type != int8 && !scheme.rotated && input.flag(), packed = input.flag();
  const DataType result = float_type(input);
  const auto exchange = static_cast<Exchange>(input.usually(input.between(0, 2)));
  const QuantizedOperand x(all, joined(rows, {k}),
                           plain_x ? Scheme{bfloat16, Granularity::row} : scheme.for_activations());
  const QuantizedOperand weight(all, {n, k}, scheme, Use::input,
                                scheme.type == int8 && scheme.granularity == Granularity::block_1x32 && input.flag());
  if (!has_4_bits(scheme) && input.flag()) weight.codes.transpose();
  const Operand& output = all.add(result, joined(rows, {n}), Use::output);
  const Operand& bias = all.add_if(input.flag(), float32, {n});
  const Operand& residual = all.add_if(input.flag(), result, output.shape);
  const Operand& inner_bias =
      all.add_if(input.flag(), scheme.type == int8 && scheme.granularity <= Granularity::row ? int32 : float32, {n});
  const Operand& addend = all.add_if(input.flag(), result, output.shape);
  const Operand& steps = all.add_if(exchange == Exchange::int8, result, {n});
  run(all, [&] {
    qfuse::LinearOptions options{.bias = if_given(bias),
                                 .residual = if_given(residual),
                                 .exchange = exchange,
                                 .accumulator_bias = if_given(inner_bias),
                                 .partial_addend = if_given(addend)};
    if (steps.given) options.exchange_scales = {view_of(steps), view_of(steps)};
    const auto with = [&](const auto& any_weight) {
      plain_x ? linear(context, view_of(x.codes), any_weight, view_of(output), options)
              : linear(context, x.view(), any_weight, view_of(output), options);
    };
    packed ? with(pack(context, weight.view())) : with(weight.view());
  });
}

void norm(Input& input, Operands& all, Context& context) {
  const Scheme scheme = any_scheme(input).for_activations();
  const DataType type = float_type(input);
  const bool dynamic = input.flag(), fixed = !dynamic || input.flag(), multiply = input.flag();
  const Sizes row = joined(leading_sizes(input, dynamic ? 0 : 3), {depth_for(input, scheme)});
  const Sizes shape = joined(joined(leading_sizes(input, 3), {input.size(20)}), row);
  const Operand &x = all.add(type, shape), &residual = all.add_if(input.flag(), type, shape),
                &gamma = all.add(type, row), &beta = all.add_if(input.flag(), type, row),
                &bias = all.add_if(input.flag(), type, multiply ? row : shape),
                &smoothing = all.add_if(dynamic && input.flag(), type, row),
                &scales = all.add(float32, input.flag() ? row : Sizes{1}),
                &zero_points = all.add_if(input.flag(), float32, row), &codes = all.add(int8, shape, Use::output),
                &sum = all.add(type, shape, Use::output);
  const QuantizedOperand result(all, shape, scheme, Use::output);
  const qfuse::NormOptions options{static_cast<qfuse::Norm>(input.usually(input.between(0, 1))),
                                   input.usually_real(1e-5)};
  run(all, [&] {
    qfuse::NormOutputs outputs{.sum = if_given(sum)};
    if (dynamic) outputs.quantized = result.view();
    if (fixed) outputs.static_quantized = {view_of(codes), view_of(scales), if_given(zero_points), multiply};
    add_norm_quant(
        context, {view_of(x), if_given(residual), view_of(gamma), if_given(beta), if_given(bias), if_given(smoothing)},
        outputs, options);
  });
}

void fused(Input& input, Operands& all, Context& context) {
  const Scheme scheme = any_scheme(input), next = any_scheme(input).for_activations();
  const Sizes rows = joined(leading_sizes(input, 2), {input.size(input.flag() ? 140 : 8)});
  const int64_t k = depth_for(input, scheme), n = depth_for(input, next);
  const bool normalizes = input.flag(), packed = input.flag(), split_rows = input.flag();
  const auto activation = static_cast<qfuse::Activation>(input.usually(input.between(0, 6)));
  const bool gated = !normalizes && activation <= qfuse::Activation::geglu_tanh && n > 0 && n < 1 << 30;
  const DataType type = float_type(input);
  const QuantizedOperand x(all, joined(rows, {k}), scheme.for_activations());
  const QuantizedOperand weight(all, {gated ? 2 * n : n, k}, scheme);
  const QuantizedOperand result(all, joined(rows, {n}), next, Use::output);
  const Operand &bias = all.add_if(input.flag(), float32, {gated ? 2 * n : n}), &gamma = all.add(type, {n}),
                &beta = all.add_if(input.flag(), type, {n}),
                &residual = all.add_if(input.flag(), type, joined(rows, {n})),
                &sum = all.add(type, joined(rows, {n}), Use::output);
  run(all, [&] {
    const auto weights = packed ? qfuse::LinearWeight(pack(context, weight.view())) : weight.view();
    if (!normalizes) return linear_act_quant(context, x.view(), weights, result.view(), {activation, if_given(bias)});
    linear_add_norm_quant(context,
                          {x.view(), weights, view_of(gamma), if_given(beta), if_given(residual), if_given(bias)},
                          {result.view(), if_given(sum)}, {.split_rows = split_rows});
  });
}

void convert(Input& input, Operands& all, Context& context) {
  const Scheme scheme = any_scheme(input);
  const Sizes shape = joined(leading_sizes(input, 6), {input.size(140), depth_for(input, scheme)});
  const bool backwards = input.flag(), allocating = input.flag();
  const Operand& values = all.add(float_type(input), shape, backwards ? Use::output : Use::input);
  const QuantizedOperand quantized(all, shape, scheme, backwards ? Use::input : Use::output);
  qfuse::QuantizeOptions options;
  if (input.flag()) options.largest = input.usually_real(6);
  run(all, [&] {
    if (backwards) return dequantize(context, quantized.view(), view_of(values));
    if (!allocating) return quantize(context, view_of(values), quantized.view(), options);
    quantize(context, view_of(values), scheme);
  });
}

void look_up(Input& input, Operands& all, Context& context) {
  const Scheme scheme = any_scheme(input);
  const int64_t n = input.size(140), k = depth_for(input, scheme);
  const QuantizedOperand table(all, {n, k}, scheme, Use::input, scheme.type == int4 && input.flag());
  std::vector<int64_t> rows(input.between(0, 5));
  for (int64_t& row : rows) row = input.usually(input.between(0, 3));
  const Operand& result = all.add(float_type(input), {std::ssize(rows), k}, Use::output);
  run(all, [&] { dequantize_rows(context, pack(context, table.view()), rows, view_of(result)); });
}

void exchange(Input& input, Operands& all, Context& context) {
  const DataType type = input.flag() ? static_cast<DataType>(input.between(0, 11)) : float_type(input);
  const int64_t n = input.size(300);
  const Sizes shape = joined(leading_sizes(input, 7), {n});
  const auto kind = static_cast<Exchange>(input.usually(input.between(0, 2)));
  const bool calibrating = input.flag();
  const Use steps_use = calibrating ? Use::output : Use::input;
  const Operand &first = all.add(type, shape), &second = all.add(type, shape, calibrating ? Use::input : Use::output),
                &partial_steps = all.add(type, {n}, steps_use), &sum_steps = all.add(type, {n}, steps_use);
  const double headroom = input.usually_real(1);
  run(all, [&] {
    const qfuse::ExchangeScales steps{view_of(partial_steps), view_of(sum_steps)};
    if (calibrating) {
      calibrate(context, std::array{view_of(first), view_of(second)}, steps, {.headroom = headroom});
      return;
    }
    all_reduce(context, qfuse::Communicator::for_threads(1)[0], view_of(first), view_of(second),
               {kind, kind == Exchange::int8 ? std::optional(steps) : std::nullopt});
  });
}

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static qfuse::Context context({.threads = 2});
  fuzz::Input input(data, size);
  fuzz::Operands all(input, fuzz::Operands::Door::native);
  input.one_of({fuzz::linear, fuzz::linear, fuzz::fused, fuzz::norm, fuzz::convert, fuzz::look_up, fuzz::exchange})(
      input, all, context);
  return 0;
}
