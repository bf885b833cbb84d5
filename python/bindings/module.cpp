// The native API for the Python package, which allocates the results and documents the calls.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "contexts.h"
#include "decoder.h"
#include "executors.h"
#include "gil.h"
#include "qfuse/qfuse.h"
#include "ranks.h"
#include "tables.h"
#include "tensors.h"

namespace qfuse::python {
namespace {

// Any object, None too.
using Any = nb::handle;

// Calls `work(context)` without the GIL, on the context that suits this array.
template <typename Work>
auto compute(Any array, const View& view, const Work& work) {
  const auto context = context_for(array, view);
  const WithoutGil others_may_run;
  return work(*context);
}

bool is_array(Any object) { return is_numpy_array(object) || is_torch_tensor(object); }

nb::object codes_in(Any parts) { return nb::cast<nb::tuple>(parts)[0]; }

std::optional<ExchangeScales> exchange_scales_of(Any partial, Any sum) {
  if (partial.is_none() && sum.is_none()) return std::nullopt;
  return ExchangeScales{view_of(partial, "exchange_scales.partial"), view_of(sum, "exchange_scales.sum")};
}

void run_quantize(Any values, Any result, Any largest) {
  expect_untraced(values);
  const View source = view_of(values, "values");
  const Quantized target = quantized_of(result, "result.codes", "result.scales");
  QuantizeOptions options;
  if (!largest.is_none()) options.largest = real_of(largest, "largest");
  compute(values, source, [&](Context& context) { quantize(context, source, target, options); });
}

void run_dequantize(Any parts, Any result) {
  expect_untraced(result);
  const Quantized source = quantized_of(parts, "codes", "scales");
  const View target = view_of(result, "result");
  compute(result, target, [&](Context& context) { dequantize(context, source, target); });
}

void run_look_up(const Packed& weight, const std::vector<int64_t>& rows, Any result) {
  expect_untraced(result);
  const View target = view_of(result, "result");
  compute(result, target, [&](Context& context) { dequantize_rows(context, weight, rows, target); });
}

Packed run_pack(Any parts) {
  const Quantized weight = quantized_of(parts, "weight.codes", "weight.scales");
  return compute(codes_in(parts), weight.codes, [&](Context& context) { return pack(context, weight); });
}

void run_linear(Any x, Any weight, Any output, Any bias, Any residual, Any comm, uint8_t exchange, Any partial_scales,
                Any sum_scales, Any accumulator_bias, Any partial_addend) {
  expect_untraced(output);
  const auto group = communicator_of(comm);
  const View target = view_to_write(output, "out");
  const LinearOptions options{.bias = view_or_none(bias, "bias"),
                              .residual = view_or_none(residual, "residual"),
                              .comm = group.get(),
                              .exchange = static_cast<Exchange>(exchange),
                              .exchange_scales = exchange_scales_of(partial_scales, sum_scales),
                              .accumulator_bias = view_or_none(accumulator_bias, "accumulator_bias"),
                              .partial_addend = view_or_none(partial_addend, "partial_addend")};
  const auto with = [&](const auto& activations) {
    const auto run = [&](const auto& weights) {
      compute(output, target, [&](Context& context) { linear(context, activations, weights, target, options); });
    };
    nb::isinstance<Packed>(weight) ? run(nb::cast<const Packed&>(weight))
                                   : run(quantized_of(weight, "weight.codes", "weight.scales"));
  };
  nb::isinstance<nb::tuple>(x) ? with(quantized_of(x, "x.codes", "x.scales")) : with(view_of(x, "x"));
}

// `result` is a quantized tensor's parts, or with static scales the codes.
void run_norm(Any x, Any residual, Any gamma, Any beta, Any bias, Any smoothing, Any result, Any scales,
              Any zero_points, Any sum, uint8_t norm, Any epsilon) {
  expect_untraced(x);
  const NormOptions options{static_cast<Norm>(norm), real_of(epsilon, "epsilon")};
  const NormInputs inputs{view_of(x, "x"),
                          view_or_none(residual, "residual"),
                          view_of(gamma, "gamma"),
                          view_or_none(beta, "beta"),
                          view_or_none(bias, "bias"),
                          view_or_none(smoothing, "smoothing")};
  NormOutputs outputs{.sum = view_or_none(sum, "sum")};
  if (nb::isinstance<nb::tuple>(result)) {
    outputs.quantized = quantized_of(result, "quantized.codes", "quantized.scales");
  } else {
    outputs.static_quantized = {view_of(result, "codes"), view_of(scales, "scales"),
                                view_or_none(zero_points, "zero_points")};
  }
  compute(x, inputs.x, [&](Context& context) { add_norm_quant(context, inputs, outputs, options); });
}

LinearInput linear_input_of(Any x) {
  if (nb::isinstance<nb::tuple>(x)) return quantized_of(x, "x.codes", "x.scales");
  return view_of(x, "x");
}

LinearWeight linear_weight_of(Any weight) {
  if (nb::isinstance<Packed>(weight)) return nb::cast<const Packed&>(weight);
  return quantized_of(weight, "weight.codes", "weight.scales");
}

void run_linear_act(Any x, Any weight, Any result, uint8_t activation, Any bias) {
  expect_untraced(codes_in(result));
  const LinearInput input = linear_input_of(x);
  const LinearWeight weights = linear_weight_of(weight);
  const Quantized target = quantized_of(result, "result.codes", "result.scales");
  const LinearActOptions options{static_cast<Activation>(activation), view_or_none(bias, "bias")};
  compute(codes_in(result), target.codes,
          [&](Context& context) { linear_act_quant(context, input, weights, target, options); });
}

void run_linear_norm(Any x, Any weight, Any gamma, Any beta, Any residual, Any bias, Any result, Any sum, uint8_t norm,
                     Any epsilon, Any comm, uint8_t exchange, Any partial_scales, Any sum_scales, bool split_rows) {
  expect_untraced(sum);
  const auto group = communicator_of(comm);
  const LinearNormInputs inputs{
      linear_input_of(x),         linear_weight_of(weight),           view_of(gamma, "gamma"),
      view_or_none(beta, "beta"), view_or_none(residual, "residual"), view_or_none(bias, "bias")};
  const LinearNormOutputs outputs{quantized_of(result, "quantized.codes", "quantized.scales"), view_of(sum, "sum")};
  const LinearNormOptions options{.norm = static_cast<Norm>(norm),
                                  .epsilon = real_of(epsilon, "epsilon"),
                                  .comm = group.get(),
                                  .exchange = static_cast<Exchange>(exchange),
                                  .exchange_scales = exchange_scales_of(partial_scales, sum_scales),
                                  .split_rows = split_rows};
  compute(sum, outputs.quantized.codes,
          [&](Context& context) { linear_add_norm_quant(context, inputs, outputs, options); });
}

auto rows_of_rank(Any rows, int rank, int ranks) {
  int64_t count = 0;
  if (!nb::try_cast(rows, count)) refuse_kind("rows", rows, "an integer");
  const RowRange own = own_rows(count, rank, ranks);
  return std::tuple(own.first, own.first + own.count);
}

void run_all_reduce(Any comm, Any input, Any output, uint8_t exchange, Any partial_scales, Any sum_scales) {
  expect_untraced(output);
  const auto group = communicator_of(comm);
  const View source = view_of(input, "x");
  const View target = view_to_write(output, "out");
  const AllReduceOptions options{static_cast<Exchange>(exchange), exchange_scales_of(partial_scales, sum_scales)};
  compute(input, source, [&](Context& context) { all_reduce(context, *group, source, target, options); });
}

// With a headroom it writes the scales first.
auto run_calibration(const nb::tuple& partials, Any partial_scales, Any sum_scales, Any comm, Any headroom) {
  expect_untraced(partial_scales);
  const auto group = communicator_of(comm);
  std::vector<View> views;
  for (const Any partial : partials) views.push_back(view_of(partial, "partials"));
  const ExchangeScales scales{view_of(partial_scales, "scales.partial"), view_of(sum_scales, "scales.sum")};
  const bool only_count = headroom.is_none();
  const CalibrationOptions options{only_count ? 1 : nb::cast<double>(headroom), group.get()};
  const Clipping counts = compute(partial_scales, scales.partial, [&](Context& context) {
    return only_count ? count_clipping(context, views, scales, options.comm)
                      : calibrate(context, views, scales, options);
  });
  return std::tuple(counts.partials, counts.clipped_partials, counts.sums, counts.clipped_sums);
}

const char* exception_for(ErrorCode code) {
  using enum ErrorCode;
  if (code == null_argument || code == invalid_argument) return "ArgumentError";
  return code == peer_lost || code == timeout || code == ranks_disagree ? "RankError" : "Error";
}

void raise_as_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::bytes message(error.what());
    nb::object raised;
    sleep_if_ended_in([&] {
      raised = nb::module_::import_("qfuse._errors")
                   .attr(exception_for(error.code()))(message.attr("decode")("utf-8", "replace"));
    });
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

NB_MODULE(_native, module) {
  import_numpy();
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_as_python);

  nb::class_<Packed>(module, "Packed").def("bytes", &Packed::bytes);
  define_tables(module);
  define_ranks(module);
  define_decoder(module);
  define_executors(module);

  define(module, "is_array", is_array);
  define(module, "is_plain_tensor", is_plain_tensor);
  module.def("empty_numpy", empty_numpy);
  module.def("empty_tensor", empty_tensor);
  define(module, "mark_written", mark_written);
  define(module, "quantize", run_quantize);
  define(module, "dequantize", run_dequantize);
  module.def("look_up", run_look_up);
  define(module, "pack", run_pack);
  define(module, "linear", run_linear);
  define(module, "add_norm_quant", run_norm);
  define(module, "linear_act_quant", run_linear_act);
  define(module, "linear_add_norm_quant", run_linear_norm);
  define(module, "own_rows", rows_of_rank);
  define(module, "all_reduce", run_all_reduce);
  define(module, "calibrate", run_calibration);

  define(module, "set_threads", set_threads);
  module.def("set_own_threads", set_own_threads);
  module.def("threads", threads);
  module.def("version", version);
  module.def("instruction_set", instruction_set);
  module.def("matmul_kernels", [] {
    nb::dict all;
    for (const KernelInUse& one : matmul_kernels()) all[one.scheme.c_str()] = one.kernel_set;
    return all;
  });
  module.def("transports", transports, nb::call_guard<WithoutGil>());
  module.def("backends", backends, nb::call_guard<WithoutGil>());
}

}  // namespace qfuse::python
