#include "fuzz/cann_block.h"

#include <array>

#include "core/sizes.h"
#include "fuzz/cann_call.h"
#include "support/cann_block.h"

namespace fuzz {
namespace {

using enum DataType;
using qfuse::ceil_div;

template <typename Argument>
auto converted(CannCall& call, const Argument& argument) {
  if constexpr (std::is_same_v<Argument, Operand>) {
    return call.tensor(argument);
  } else if constexpr (std::is_convertible_v<const Argument&, const char*> && !std::is_null_pointer_v<Argument>) {
    return const_cast<char*>(static_cast<const char*>(argument));
  } else {
    return argument;
  }
}

template <typename FirstPhase, typename... Arguments>
void run(Operands& all, FirstPhase* first, CannCall::SecondPhase* second, const Arguments&... arguments) {
  CannCall call(all);
  call.finish(first(converted(call, arguments)..., &call.workspace_size, &call.executor), second);
}

#define RUN(name, ...) run(all, aclnn##name##GetWorkspaceSize, aclnn##name, __VA_ARGS__)

DataType half_float(Input& input) { return input.one_of({bfloat16, float16}); }
DataType any_float(Input& input) { return input.one_of({bfloat16, float16, float32}); }
DataType byte_code(Input& input) { return input.one_of({int8, e4m3, e5m2, hifloat8}); }
int64_t row_width(Input& input) { return input.size(input.rarely() ? 9000 : 200); }
int64_t twice(int64_t size) { return (qfuse::CheckedSize(size) * 2).value(); }

int32_t code_of(Input& input, DataType type) {
  return static_cast<int32_t>(input.usually(type == int8       ? 2
                                            : type == hifloat8 ? 34
                                            : type == e5m2     ? 35
                                            : type == e4m3     ? 36
                                                               : 40));
}

const char* word(Input& input, std::initializer_list<const char*> usual) {
  return input.rarely() ? input.one_of<const char*>({"", nullptr, "floor", "dynamic"}) : input.one_of(usual);
}

void quant_matmul(Input& input) {
  const DataType type = input.one_of({int8, int8, e4m3, e4m3, hifloat8, e2m1});
  const bool integer = type == int8, mx = type == e2m1 || (type == e4m3 && input.flag());
  const bool block = !integer && !mx && input.flag(), tokens = input.flag();
  const bool flip1 = type != e2m1 && input.flag(), flip2 = input.flag();
  const DataType weight_type = mx && input.flag() ? e2m1 : type;
  const int64_t m = input.size(input.rarely() ? 140 : 8), n = twice(input.size(70)), k = twice(input.size(150));
  const Sizes batch = leading_sizes(input, 2), weight_batch = input.flag() ? Sizes{} : batch;
  const auto shape = [](const Sizes& first, int64_t outer, int64_t depth, bool flip, const Sizes& last = {}) {
    return joined(joined(first, flip ? Sizes{depth, outer} : Sizes{outer, depth}), last);
  };
  const DataType result = !integer ? half_float(input) : tokens ? bfloat16 : input.one_of({float16, int8, int32});

  Operands all(input, Operands::Door::cann);
  const Operand& x1 = all.add(type, shape(batch, m, k, flip1));
  Operand& x2 = all.add(weight_type, shape(weight_batch, n, k, !flip2));
  x2.nz = weight_type != e2m1 && input.flag();
  if (x2.nz) x2.storage = joined(weight_batch, {ceil_div(flip2 ? k : n, 32), ceil_div(flip2 ? n : k, 16), 16, 32});
  const Operand& x1_scale = mx      ? all.add(e8m0, shape(batch, m, ceil_div(k, 64), flip1, {2}))
                            : block ? all.add(float32, shape(batch, m, ceil_div(k, 128), flip1))
                                    : all.add_if(tokens, float32, {m});
  const Operand& x2_scale = mx      ? all.add(e8m0, shape(weight_batch, n, ceil_div(k, 64), !flip2, {2}))
                            : block ? all.add(float32, shape(weight_batch, ceil_div(n, 128), ceil_div(k, 128), !flip2))
                                    : all.add(tokens || result == int32 ? float32 : uint64, {input.flag() ? 1 : n});
  const Operand& offset = all.add_if(result == int8 && input.flag(), float32, {n});
  const DataType bias_type = integer && !tokens ? int32 : weight_type != type ? result : float32;
  const Operand& bias =
      all.add_if(!block && input.flag(), bias_type, batch.size() == 1 ? Sizes{batch[0], 1, n} : Sizes{n});
  const Operand& out = all.add(result, joined(batch, {m, n}), Use::output);
  const int64_t groups = input.usually(mx ? 32 : block ? 4303356032 : 0);
  const int64_t version = integer ? input.between(3, 5) : 5;
  if (version == 3 && !tokens) return RUN(QuantMatmulV3, x1, x2, x2_scale, offset, bias, flip1, flip2, out);
  if (version < 5) return RUN(QuantMatmulV4, x1, x2, x2_scale, offset, x1_scale, bias, flip1, flip2, out);
  if (x2.nz)
    return RUN(QuantMatmulWeightNz, x1, x2, x1_scale, x2_scale, nullptr, nullptr, offset, nullptr, bias, flip1, flip2,
               groups, out);
  RUN(QuantMatmulV5, x1, x2, x1_scale, x2_scale, nullptr, nullptr, offset, nullptr, bias, flip1, flip2, groups, out);
}

void fp4_group_matmul(Input& input) {
  const DataType type = half_float(input);
  const int64_t m = input.size(8), n = input.size(70), groups = input.size(5);
  const int64_t k = (qfuse::CheckedSize(groups) * 32).value();
  Operands all(input, Operands::Door::cann);
  const Operand& x1 = all.add(e4m3, {m, k});
  const Operand& x2 = all.add(e2m1, {n, k});
  const Operand& x2_scale = all.add(type, {n, groups});
  const Operand& y_scale = all.add(uint64, {1, n});
  const Operand& out = all.add(type, {m, n}, Use::output);
  RUN(QuantMatmulV5, x1, x2, nullptr, x2_scale, y_scale, nullptr, nullptr, nullptr, nullptr, false, true,
      input.usually(32), out);
}

void float_matmul(Input& input) {
  const DataType type = half_float(input), weight_type = input.one_of({type, type, int8, e4m3});
  const Sizes rows = joined(leading_sizes(input, 1), {input.size(12)});
  const int64_t n = input.size(140), k = input.size(300),
                depth = input.flag() ? 0 : input.usually(32 * input.between(1, 3));
  const Sizes of_scales = depth > 0 ? Sizes{ceil_div(k, depth), n} : Sizes{input.flag() ? 1 : n};
  Operands all(input, Operands::Door::cann);
  const Operand& x1 = all.add(type, joined(rows, {k}));
  Operand& x2 = all.add(weight_type, {k, n});
  if (input.flag()) x2.transpose();
  const Operand& bias = all.add_if(input.flag(), type, {n});
  const Operand& scales = all.add_if(weight_type != type, type, of_scales);
  const Operand& offsets = all.add_if(weight_type == int8 && input.flag(), type, of_scales);
  const Operand& x3 = all.add_if(input.flag(), type, joined(rows, {n}));
  const Operand& out = all.add(type, joined(rows, {n}), Use::output);
  const char* const group = CannCall::group().c_str();
  if (weight_type != type)
    return RUN(WeightQuantMatmulAllReduce, x1, x2, bias, scales, offsets, x3, group, "sum", 0, 1, depth, out);
  if (x3.given) return RUN(MatmulAllReduceV2, x1, x2, bias, x3, group, "sum", 0, 1, out);
  RUN(MatmulAllReduce, x1, x2, bias, group, "sum", 0, 1, out);
}

void dynamic_quant(Input& input) {
  const DataType type = half_float(input), codes = byte_code(input);
  const int64_t version = input.between(1, 4), mode = version > 2 ? input.between(0, 2) : 0;
  const int64_t rows = input.size(9), width = row_width(input), experts = input.size(4);
  const Sizes batch = leading_sizes(input, 3), shape = joined(batch, {rows, width});
  const Sizes found = mode == 1 ? Sizes{1} : joined(batch, {mode == 0 ? rows : width});
  const bool grouped = version > 1 && mode == 0 && input.flag(), symmetric = version == 1 || input.flag();
  Operands all(input, Operands::Door::cann);
  const Operand& x = all.add(type, shape);
  const Operand& smooth =
      all.add_if(grouped || input.flag(), type, grouped ? Sizes{experts, width} : Sizes{mode == 2 ? rows : width});
  const Operand& ends = all.add_if(grouped, int32, {experts});
  const Operand& y = all.add(codes, shape, Use::output);
  const Operand& scale = all.add(float32, found, Use::output);
  const Operand& offset = all.add_if(!symmetric, float32, found, Use::output);
  const char* const name = word(input, {std::array{"pertoken", "pertensor", "perchannel"}.at(mode)});
  const int32_t code = code_of(input, codes);
  if (version == 1) return RUN(DynamicQuant, x, smooth, y, scale);
  if (version == 2) return RUN(DynamicQuantV2, x, smooth, ends, code, y, scale, offset);
  if (version == 3) return RUN(DynamicQuantV3, x, smooth, ends, code, symmetric, name, y, scale, offset);
  RUN(DynamicQuantV4, x, smooth, ends, code, symmetric, name,
      input.flag() ? 15.0F : input.ConsumeFloatingPoint<float>(), y, scale, offset);
}

void group_quant(Input& input) {
  const bool mx = input.flag();
  const DataType codes = mx ? input.one_of({e4m3, e5m2, e2m1}) : byte_code(input);
  const int64_t rows = input.size(input.rarely() ? 140 : 9), width = twice(row_width(input)),
                side = input.one_of({1, 128});
  const Sizes batch = leading_sizes(input, 1);
  Operands all(input, Operands::Door::cann);
  const Operand& x = all.add(any_float(input), joined(batch, {rows, width}));
  const Operand& y = all.add(codes, joined(batch, {rows, width}), Use::output);
  const Operand& scales =
      mx ? all.add(e8m0, joined(batch, {rows, ceil_div(width, 64), 2}), Use::output)
         : all.add(float32, joined(batch, {ceil_div(rows, side), ceil_div(width, 128)}), Use::output);
  const int32_t code = code_of(input, codes);
  if (!mx)
    return RUN(DynamicBlockQuant, x, input.usually_real(0), word(input, {nullptr}), code, input.usually(side),
               input.usually(128), y, scales);
  const char* const rounding = word(input, {"rint", codes == e2m1 ? "round" : nullptr});
  const int64_t axis = input.usually(-1), depth = input.usually(32),
                rule = input.usually(codes != e2m1 && input.flag() ? 1 : 0);
  if (input.flag()) return RUN(DynamicMxQuant, x, axis, rounding, code, depth, rule, y, scales);
  RUN(DynamicMxQuantV2, x, axis, rounding, code, depth, rule, input.usually_real(0), y, scales);
}

void static_quant(Input& input) {
  const int64_t which = input.between(0, 2);
  const DataType type = any_float(input), codes = which == 1 ? int8 : byte_code(input);
  const bool wide = which == 0 && input.flag();
  const Sizes shape = joined(leading_sizes(input, 3), {row_width(input)});
  const auto axis = static_cast<int32_t>(which == 1 ? -1 : -input.between(1, std::ssize(shape)));
  const Sizes count{input.flag() ? 1 : shape[shape.size() + axis]};
  Operands all(input, Operands::Door::cann);
  const Operand& x = all.add(type, shape);
  const Operand& scales = all.add(type, count);
  const Operand& offsets = all.add_if(input.flag(), which == 0 ? input.one_of({int32, int8, uint8}) : type, count);
  const Operand& y = all.add(wide ? int32 : codes, shape, Use::output);
  const int32_t code = wide ? ACL_INT32 : code_of(input, codes);
  const char* const rounding = word(input, {"round", codes == int8 ? "ceil" : "round"});
  if (which == 0) return RUN(Quantize, x, scales, offsets, static_cast<aclDataType>(code & 63), axis, y);
  if (which == 1) return RUN(AscendQuant, x, scales, offsets, input.flag(), rounding, code, y);
  RUN(AscendQuantV3, x, scales, offsets, input.flag(), rounding, code, static_cast<int32_t>(input.usually(axis)), y);
}

// The tensors that most of the norms have.
struct NormOperands {
  NormOperands(Input& input, DataType given_type)
      : type(given_type),
        rows(joined(leading_sizes(input, 3), {input.size(6)})),
        width(twice(row_width(input))),
        shape(joined(rows, {width})),
        epsilon(input.usually_real(1e-6)),
        all(input, Operands::Door::cann),
        x1(all.add(type, shape)),
        x2(all.add(type, shape)),
        gamma(all.add(type, {width})),
        sum(all.add(type, shape, Use::output)) {}

  const Operand& row(bool given, DataType of) { return all.add_if(given, of, {width}); }
  const Operand& output(DataType of) { return all.add(of, shape, Use::output); }
  const Operand& per_row(const Sizes& last) { return all.add(float32, joined(rows, last), Use::output); }

  DataType type;
  Sizes rows;
  int64_t width;
  Sizes shape;
  double epsilon;
  Operands all;
  const Operand &x1, &x2, &gamma, &sum;
};

void float_norm(Input& input) {
  NormOperands n(input, any_float(input));
  Operands& all = n.all;
  const Operand &y = n.output(n.type), &rstd = n.per_row({1});
  const int64_t which = input.between(0, 2);
  if (which == 0) return RUN(RmsNorm, n.x1, n.gamma, n.epsilon, y, rstd);
  if (which == 1) return RUN(AddRmsNorm, n.x1, n.x2, n.gamma, n.epsilon, y, rstd, n.sum);
  RUN(AddLayerNorm, n.x1, n.x2, n.gamma, n.row(true, n.type), n.row(input.flag(), n.type), n.epsilon, input.flag(), y,
      n.per_row({1}), rstd, n.sum);
}

void quantized_norm(Input& input) {
  NormOperands n(input, half_float(input));
  Operands& all = n.all;
  const int64_t which = input.between(0, 5);
  const bool two = input.flag(), flag = input.flag();
  const DataType codes = which == 0 ? input.one_of({e4m3, e2m1}) : which == 1 ? int8 : byte_code(input);
  const Operand &beta = n.row(which == 1 || input.flag(), n.type), &y1 = n.output(codes);
  if (which == 0) {
    return RUN(AddRmsNormDynamicMxQuant, n.x1, n.x2, n.gamma, beta, n.epsilon, input.usually(0), word(input, {"rint"}),
               code_of(input, codes), flag, y1, n.sum,
               all.add(e8m0, joined(n.rows, {ceil_div(n.width, 64), 2}), Use::output), n.per_row({1}));
  }
  const Operand &y2 = n.output(codes), &scales1 = n.row(true, n.type), &scales2 = n.row(two, n.type);
  if (which == 1) {
    return RUN(AddLayerNormQuantV2, n.x1, n.x2, n.gamma, beta, nullptr, scales1, scales2, nullptr, nullptr,
               word(input, {"static", "dynamic"}), n.epsilon, flag, two, y1, y2, n.sum, n.output(n.type), n.per_row({}),
               n.per_row({}));
  }
  if (which == 2)
    return RUN(AddRmsNormQuant, n.x1, n.x2, n.gamma, scales1, scales2, beta, nullptr, -1, n.epsilon, flag, y1, y2,
               n.sum);
  if (which == 3) {
    return RUN(AddRmsNormQuantV2, n.x1, n.x2, n.gamma, scales1, scales2, nullptr, nullptr, beta, -1, n.epsilon, flag,
               y1, y2, n.sum, n.output(n.type));
  }
  const Operand &found1 = n.per_row({}), &found2 = n.per_row({});
  if (which == 4)
    return RUN(AddRmsNormDynamicQuant, n.x1, n.x2, n.gamma, scales1, scales2, n.epsilon, y1, y2, n.sum, found1, found2);
  const std::array wanted{!input.rarely(), two || flag};
  const aclBoolArray* const mask = aclCreateBoolArray(wanted.data(), input.rarely() ? 1 : 2);
  RUN(AddRmsNormDynamicQuantV2, n.x1, n.x2, n.gamma, scales1, scales2, beta, n.epsilon, mask, y1, y2, n.sum, found1,
      found2);
  aclDestroyBoolArray(mask);
}

void swiglu(Input& input) {
  const Sizes rows = joined(leading_sizes(input, 3), {input.size(6)});
  const int64_t half = row_width(input);
  const DataType type = input.one_of({float16, bfloat16, int32});
  Operands all(input, Operands::Door::cann);
  if (type != int32 && input.flag()) {
    const Sizes last = leading_sizes(input, 2);
    return RUN(SwiGlu, all.add(type, joined(joined(rows, {twice(half)}), last)), input.usually(std::ssize(rows)),
               all.add(type, joined(joined(rows, {half}), last), Use::output));
  }
  const bool sums = type == int32, dynamic = input.flag();
  const Operand& x = all.add(type, joined(rows, {twice(half)}));
  const Operand& of_columns = all.add_if(sums, float32, {twice(half)});
  const Operand& of_rows = all.add_if(sums && input.flag(), float32, rows);
  const Operand& bias = all.add_if(sums && input.flag(), input.one_of({int32, float16}), {twice(half)});
  const Operand& scales = all.add_if(input.flag(), float32, {dynamic ? half : 1});
  const Operand& offset = all.add_if(!dynamic && input.flag(), float32, {1});
  RUN(DequantSwigluQuant, x, of_columns, of_rows, bias, scales, offset, nullptr, input.flag(),
      word(input, {dynamic ? "dynamic" : "static"}), all.add(int8, joined(rows, {half}), Use::output),
      all.add(float32, rows, Use::output));
}

void permute(Input& input) {
  const Sizes rows = leading_sizes(input, 3);
  const int64_t width = row_width(input);
  const DataType type = input.one_of({int8, float16, int64});
  Sizes axes{-1};
  for (int64_t axis = 0; axis < std::ssize(rows); ++axis) axes.push_back(input.usually(axis));
  const aclIntArray* const dims = aclCreateIntArray(axes.data(), axes.size());
  Operands all(input, Operands::Door::cann);
  RUN(Permute, all.add(type, joined(rows, {width})), dims, all.add(type, joined({width}, rows), Use::output));
  aclDestroyIntArray(dims);
}

}  // namespace

void block_operator(Input& input) {
  input.one_of({quant_matmul, quant_matmul, fp4_group_matmul, float_matmul, dynamic_quant, group_quant, static_quant,
                float_norm, quantized_norm, swiglu, permute})(input);
}

}  // namespace fuzz
