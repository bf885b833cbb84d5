// CANN's first phases, and the second phases of what they accept.
#include <array>

#include "aclnnop/aclnn_add_layer_norm_quant.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v2.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v3.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v4.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v5.h"
#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "aclnnop/aclnn_trans_quant_param_v2.h"
#include "aclnnop/aclnn_trans_quant_param_v3.h"
#include "core/sizes.h"
#include "fuzz/cann_block.h"
#include "fuzz/cann_call.h"

namespace fuzz {
namespace {

using enum DataType;
using qfuse::ceil_div;

enum class Mode { channel, token, block, mx };

Sizes nz_storage(int64_t rows, int64_t columns) { return {ceil_div(columns, 32), ceil_div(rows, 16), 16, 32}; }

void matmul(Input& input) {
  const DataType type = input.one_of({int8, int8, e4m3, e4m3, e5m2, hifloat8, e2m1});
  const bool integer = type == int8;
  const Mode mode = type == e2m1 ? Mode::mx
                                 : static_cast<Mode>(input.between(0, integer            ? 1
                                                                      : type == hifloat8 ? 2
                                                                                         : 3));
  const bool mx = mode == Mode::mx, block = mode == Mode::block;
  const Sizes batch = leading_sizes(input, 1);
  const int64_t rows = input.size(input.flag() ? 140 : 8), n = input.size(200);
  const int64_t k = type == e2m1 ? input.usually(64 * input.between(1, 4) - 2 * input.between(0, 15)) : input.size(256);
  const int64_t m = (qfuse::CheckedSize(rows) * (batch.empty() ? 1 : batch[0])).value();
  const bool transposed = mx || input.flag(), low_bits = input.flag();
  const DataType result = integer ? input.one_of({bfloat16, float16}) : input.one_of({bfloat16, float16, float32});

  Operands all(input, Operands::Door::cann);
  const Operand& x1 = all.add(type, joined(batch, {rows, k}));
  Operand& x2 = all.add(type, {k, n});
  if (transposed) x2.transpose();
  x2.nz = type != e2m1 && input.flag();
  if (x2.nz) x2.storage = transposed ? nz_storage(n, k) : nz_storage(k, n);
  const Operand& bias = all.add_if(!block && input.flag(), integer ? int32 : float32, {n});
  const Operand& x3 = all.add_if(input.flag(), result, joined(batch, {rows, n}));
  const int64_t k_blocks = ceil_div(k, 128), n_blocks = ceil_div(n, 128);
  const Operand& x1_scale = mx      ? all.add(e8m0, {input.flag() ? rows : m, ceil_div(k, 64), 2})
                            : block ? all.add(float32, joined(batch, {ceil_div(rows, 128), k_blocks}))
                                    : all.add_if(mode == Mode::token, float32, {m});
  const DataType column_type = integer && input.flag() ? bfloat16 : mode == Mode::token ? float32 : uint64;
  const Operand& x2_scale = mx ? all.add(e8m0, {n, ceil_div(k, 64), 2})
                            : block
                                ? all.add(float32, transposed ? Sizes{n_blocks, k_blocks} : Sizes{k_blocks, n_blocks})
                                : all.add(column_type, {input.flag() ? 1 : n});
  const Operand& steps1 = all.add_if(integer && low_bits, result, {n});
  const Operand& steps2 = all.add_if(integer && low_bits, result, {n});
  const Operand& output = all.add(result, joined(batch, {rows, n}), Use::output);

  const int64_t version = input.rarely() || integer ? input.between(1, 5) : input.between(4, 5);
  const int64_t groups = input.usually(mx ? 4295032864 : block ? 549764202624 : 0);
  const int64_t fp8 = input.usually(low_bits && mode == Mode::token && (type == e4m3 || type == e5m2) ? 1 : 0);
  const bool odd_options = input.rarely();
  const int64_t turn = odd_options ? input.usually(0) : 0, streams = odd_options ? input.usually(1) : 1;
  const std::string name = CannCall::group() + (odd_options ? input.ConsumeRandomLengthString(3) : "");
  const char* const group = name.c_str();
  const char* const sum = odd_options ? input.one_of<const char*>({"sum", "max", nullptr}) : "sum";

  CannCall call(all);
  aclTensor *a = call.tensor(x1), *b = call.tensor(x2), *c = call.tensor(bias), *d = call.tensor(x3),
            *a_scale = call.tensor(x1_scale), *b_scale = call.tensor(x2_scale), *s1 = call.tensor(steps1),
            *s2 = call.tensor(steps2), *out = call.tensor(output);
  uint64_t* const size = &call.workspace_size;
  aclOpExecutor** const executor = &call.executor;
  if (version == 1) {
    call.finish(
        aclnnQuantMatmulAllReduceGetWorkspaceSize(a, b, c, d, b_scale, group, sum, turn, streams, out, size, executor),
        aclnnQuantMatmulAllReduce);
  } else if (version == 2) {
    call.finish(aclnnQuantMatmulAllReduceV2GetWorkspaceSize(a, b, c, d, b_scale, a_scale, group, sum, turn, streams,
                                                            out, size, executor),
                aclnnQuantMatmulAllReduceV2);
  } else if (version == 3) {
    call.finish(aclnnQuantMatmulAllReduceV3GetWorkspaceSize(a, b, c, d, b_scale, a_scale, s1, s2, group, sum, turn,
                                                            streams, out, size, executor),
                aclnnQuantMatmulAllReduceV3);
  } else if (version == 4) {
    call.finish(aclnnQuantMatmulAllReduceV4GetWorkspaceSize(a, b, c, d, a_scale, b_scale, s1, s2, group, sum, turn,
                                                            streams, groups, fp8, out, size, executor),
                aclnnQuantMatmulAllReduceV4);
  } else {
    const char* const engine = input.one_of<const char*>({"ai_cpu", "ccu", nullptr, "aiv"});
    call.finish(aclnnQuantMatmulAllReduceV5GetWorkspaceSize(a, b, c, d, a_scale, b_scale, s1, s2, group, sum, engine,
                                                            turn, streams, groups, fp8, out, size, executor),
                aclnnQuantMatmulAllReduceV5);
  }
}

void norm(Input& input) {
  const bool dynamic = input.flag(), second = input.flag(), shifted = !dynamic && input.flag();
  const DataType type = dynamic ? input.one_of({bfloat16, float16}) : input.one_of({bfloat16, float16, float32});
  const DataType scale_type = dynamic || input.flag() ? type : float32;
  const Sizes rows = joined(leading_sizes(input, 4), dynamic ? Sizes{input.size(20)} : Sizes{});
  const Sizes row = joined(leading_sizes(input, dynamic ? 0 : 3), {input.size(input.flag() ? 9000 : 200)});
  const Sizes shape = joined(rows, row);

  Operands all(input, Operands::Door::cann);
  const std::array operands{&all.add(type, shape),
                            &all.add(type, shape),
                            &all.add(type, row),
                            &all.add(type, row),
                            &all.add_if(input.flag(), type, second ? row : shape),
                            &all.add_if(!dynamic || second || input.flag(), scale_type, row),
                            &all.add_if(second, scale_type, row),
                            &all.add_if(shifted, scale_type, row),
                            &all.add_if(shifted && second, scale_type, row),
                            &all.add(int8, shape, Use::output),
                            &all.add(int8, shape, Use::output),
                            &all.add(type, shape, Use::output),
                            &all.add(float32, rows, Use::output),
                            &all.add(float32, rows, Use::output)};
  const char* const mode = input.rarely() ? input.one_of<const char*>({"", nullptr}) : dynamic ? "dynamic" : "static";
  const double epsilon = input.usually_real(1e-5);
  const bool write_sum = input.flag(), divide = input.flag();

  CannCall call(all);
  const auto t = [&](size_t index) { return call.tensor(*operands.at(index)); };
  call.finish(aclnnAddLayerNormQuantGetWorkspaceSize(t(0), t(1), t(2), t(3), t(4), t(5), t(6), t(7), t(8), mode,
                                                     epsilon, write_sum, divide, t(9), t(10), t(11), t(12), t(13),
                                                     &call.workspace_size, &call.executor),
              aclnnAddLayerNormQuant);
}

void pack_scales(Input& input) {
  const int64_t n = input.size(300);
  Operands all(input, Operands::Door::cann);
  const Operand& scale = all.add(float32, {n});
  const Operand& offset = all.add_if(input.flag(), float32, {1, n});
  const Operand& out = all.add(input.one_of({uint64, int64}), {n}, Use::output);
  CannCall call(all);
  aclTensor *s = call.tensor(scale), *o = call.tensor(offset), *packed = call.tensor(out);
  if (input.flag()) {
    call.finish(aclnnTransQuantParamV2GetWorkspaceSize(s, o, packed, &call.workspace_size, &call.executor),
                aclnnTransQuantParamV2);
  } else {
    call.finish(
        aclnnTransQuantParamV3GetWorkspaceSize(s, o, input.usually(1), packed, &call.workspace_size, &call.executor),
        aclnnTransQuantParamV3);
  }
}

void size_for_nz(Input& input) {
  const Sizes shape = joined(leading_sizes(input, 6), {input.size(300), input.size(300)});
  const auto type =
      static_cast<aclDataType>(input.rarely() ? input.between(-1, 63) : input.one_of({ACL_INT8, ACL_BF16}));
  const aclIntArray* const array = aclCreateIntArray(shape.data(), shape.size());
  uint64_t elements = 0;
  const aclnnStatus status = input.flag() ? aclnnCalculateMatmulWeightSize(array, &elements)
                                          : aclnnCalculateMatmulWeightSizeV2(array, type, &elements);
  aclDestroyIntArray(array);
  expect((status == 0) == (elements > 0 && elements % 256 == 0), "a size is given just on success, in whole blocks");
  count(status == 0 ? Verdict::ran : Verdict::refused);
}

// The result is larger than the view, which only the size of an aclrtMalloc block can show.
void convert_to_nz(Input& input) {
  Operands all(input, Operands::Door::cann);
  Operand& weight = all.add(input.one_of({int8, e4m3, hifloat8}), {input.size(100), input.size(100)}, Use::output);
  if (input.flag()) weight.transpose();
  CannCall call(all);
  void* block = nullptr;
  expect(aclrtMalloc(&block, input.between(1, 1 << 15), ACL_MEM_MALLOC_HUGE_FIRST) == 0, "there is memory");
  weight.data = block;
  call.finish(aclnnTransMatmulWeightGetWorkspaceSize(call.tensor(weight), &call.workspace_size, &call.executor),
              aclnnTransMatmulWeight);
  aclrtFree(block);
}

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace fuzz;
  Input input(data, size);
  if (input.flag()) {
    block_operator(input);
  } else {
    input.one_of({matmul, matmul, matmul, matmul, norm, norm, norm, pack_scales, size_for_nz, convert_to_nz})(input);
  }
  return 0;
}
