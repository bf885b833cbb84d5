// The CANN operators that stand around the matmul + all-reduce in a block.
#include <algorithm>
#include <set>

#include "aclnnop/aclnn_add_layer_norm.h"
#include "aclnnop/aclnn_add_layer_norm_quant_v2.h"
#include "aclnnop/aclnn_add_rms_norm.h"
#include "aclnnop/aclnn_add_rms_norm_dynamic_mx_quant.h"
#include "aclnnop/aclnn_add_rms_norm_dynamic_quant.h"
#include "aclnnop/aclnn_add_rms_norm_quant.h"
#include "aclnnop/aclnn_ascend_quant_v3.h"
#include "aclnnop/aclnn_dequant_swiglu_quant.h"
#include "aclnnop/aclnn_dynamic_block_quant.h"
#include "aclnnop/aclnn_dynamic_mx_quant.h"
#include "aclnnop/aclnn_dynamic_quant.h"
#include "aclnnop/aclnn_quantize.h"
#include "aclnnop/aclnn_rms_norm.h"
#include "aclnnop/aclnn_swi_glu.h"
#include "cann_calls.h"
#include "cann_layer.h"
#include "cases.h"
#include "ceilings.h"
#include "onednn.h"

namespace bench {
namespace {

using qfuse::Scheme;
using enum qfuse::DataType;

constexpr int64_t kCount = kSide * kSide;

void compare_matmuls(const Rounds& rounds, qfuse::Context& context, int64_t rows) {
  const Shape shape{rows, kSide, kSide};
  for (const auto& [format, scheme] : {std::pair{"int8 ", Scheme::int8}, {"mxfp8 ", Scheme::mxfp8}}) {
    const std::string name = "CANN, " + (format + shape.name());
    if (!rounds.wants(name)) continue;
    const Layer layer(context, shape, scheme, scheme);
    rounds.run(name, {{{"QuantMatmulV5", cann_local_matmul(layer), 1.0}}, "matmul + all-reduce", {cann_matmul(layer)}});
  }
  const std::string name = "CANN, bf16 " + shape.name();
  if (rows < 128 || !rounds.wants(name)) return;
  const Layer layer(context, shape, Scheme::int8, Scheme::int8);
  const Work transposed = cann_bf16_matmul(layer, WeightLayout::transposed);
  const Work plain = cann_bf16_matmul(layer, WeightLayout::plain);
  // Where oneDNN only emulates bf16, its fp32 is the harder peer.
  for (const PeerType peer : std::set{usable(PeerType::bf16), PeerType::fp32}) {
    rounds.run(
        name,
        {{{"transposed", transposed, 0.85}, {"plain", plain, 0.85}}, name_of(peer), {onednn_matmul(layer, peer)}});
  }
}

// Each operator is held to loops that read and write its large arrays, and do nothing else.
class ElementwiseCases {
 public:
  static constexpr std::array kNames{"CANN, quantizers (4096, 4096)", "CANN, norms (4096, 4096)",
                                     "CANN, SwiGLU (4096, 4096)"};

  explicit ElementwiseCases(const Rounds& rounds) : rounds_(rounds) {}

  void run_quantizers() {
    const auto block = [&](int64_t rows) {
      return call(aclnnDynamicBlockQuantGetWorkspaceSize, aclnnDynamicBlockQuant, x1_, 0.0, nullptr, ACL_FLOAT8_E4M3FN,
                  rows, 128, fp8_, of(found_, float32, {kSide / rows, kSide / 128}));
    };
    compare(kNames[0], {x_}, {codes_},
            {{"DynamicQuant, int8",
              call(aclnnDynamicQuantGetWorkspaceSize, aclnnDynamicQuant, x1_, nullptr, int8_, row_scales_)},
             {"DynamicQuant, FP8",
              call(aclnnDynamicQuantGetWorkspaceSize, aclnnDynamicQuant, x1_, nullptr, fp8_, row_scales_)},
             {"DynamicMxQuant, FP8", call(aclnnDynamicMxQuantGetWorkspaceSize, aclnnDynamicMxQuant, x1_, -1, nullptr,
                                          ACL_FLOAT8_E4M3FN, 32, 0, fp8_, mx_scales_)},
             {"DynamicBlockQuant, FP8, 1 x 128", block(1)},
             {"DynamicBlockQuant, FP8, 128 x 128", block(128)},
             {"Quantize, int8",
              call(aclnnQuantizeGetWorkspaceSize, aclnnQuantize, x1_, scales_, nullptr, ACL_INT8, 1, int8_)},
             {"AscendQuantV3, int8", call(aclnnAscendQuantV3GetWorkspaceSize, aclnnAscendQuantV3, x1_, scales_, nullptr,
                                          false, "round", ACL_INT8, -1, int8_)}});
  }

  void run_norms() {
    const Tensor x2 = of(residual_, bfloat16);
    const Tensor y = of(result_, bfloat16);
    const Tensor sum = of(sum_, bfloat16);
    const Tensor gamma = of(in_bf16(random_values(kSide, 3)), bfloat16, {kSide});
    const Tensor rstd = of(found_, float32, {kSide, 1});
    const Tensor mean = of(Memory(4 * kSide), float32, {kSide, 1});
    const double epsilon = 1e-6;
    compare(kNames[1], {x_}, {result_},
            {{"RmsNorm", call(aclnnRmsNormGetWorkspaceSize, aclnnRmsNorm, x1_, gamma, epsilon, y, rstd)}});
    compare(
        kNames[1], {x_, residual_}, {sum_, result_},
        {{"AddRmsNorm", call(aclnnAddRmsNormGetWorkspaceSize, aclnnAddRmsNorm, x1_, x2, gamma, epsilon, y, rstd, sum)},
         {"AddLayerNorm", call(aclnnAddLayerNormGetWorkspaceSize, aclnnAddLayerNorm, x1_, x2, gamma, gamma, nullptr,
                               epsilon, true, y, mean, rstd, sum)}});
    compare(kNames[1], {x_, residual_}, {sum_, codes_},
            {{"AddRmsNormQuant, int8", call(aclnnAddRmsNormQuantGetWorkspaceSize, aclnnAddRmsNormQuant, x1_, x2, gamma,
                                            scales_, nullptr, nullptr, nullptr, -1, epsilon, true, int8_, int8_, sum)},
             {"AddRmsNormDynamicQuant, int8",
              call(aclnnAddRmsNormDynamicQuantGetWorkspaceSize, aclnnAddRmsNormDynamicQuant, x1_, x2, gamma, nullptr,
                   nullptr, epsilon, int8_, int8_, sum, row_scales_, row_scales_)},
             {"AddRmsNormDynamicMxQuant, FP8",
              call(aclnnAddRmsNormDynamicMxQuantGetWorkspaceSize, aclnnAddRmsNormDynamicMxQuant, x1_, x2, gamma,
                   nullptr, epsilon, 0, nullptr, ACL_FLOAT8_E4M3FN, false, fp8_, sum, mx_scales_, nullptr)}});
    compare(
        kNames[1], {x_, residual_}, {sum_, result_, codes_},
        {{"AddLayerNormQuantV2, int8", call(aclnnAddLayerNormQuantV2GetWorkspaceSize, aclnnAddLayerNormQuantV2, x1_, x2,
                                            gamma, gamma, nullptr, nullptr, nullptr, nullptr, nullptr, "dynamic",
                                            epsilon, true, true, int8_, int8_, sum, y, row_scales_, row_scales_)}});
  }

  void run_swiglu() {
    const qfuse::Dims halved{kSide, kSide / 2};
    compare(kNames[2], {x_}, {codes_},
            {{"SwiGlu", call(aclnnSwiGluGetWorkspaceSize, aclnnSwiGlu, x1_, -1, of(codes_, bfloat16, halved))}});
    const Memory sums(4 * kCount);
    const Memory codes(kCount / 2);
    const Memory scales(4 * kSide);
    std::transform(x_.as<uint16_t>(), x_.as<uint16_t>() + kCount, sums.as<int32_t>(),
                   [](uint16_t value) { return static_cast<int32_t>(from_bf16(value) * 4096); });
    std::fill_n(scales.as<float>(), kSide, 1.0F / 64);
    const Tensor factors = of(scales, float32, {kSide});
    compare(kNames[2], {sums}, {codes},
            {{"DequantSwigluQuant, int32 to int8",
              call(aclnnDequantSwigluQuantGetWorkspaceSize, aclnnDequantSwigluQuant, of(sums, int32), factors, factors,
                   nullptr, nullptr, nullptr, nullptr, true, const_cast<char*>("dynamic"), of(codes, int8, halved),
                   row_scales_)}});
  }

 private:
  Tensor of(const Memory& memory, qfuse::DataType type, const qfuse::Dims& shape = {kSide, kSide}) {
    return tensor({kept_.emplace_back(memory).data(), type, shape});
  }

  static aclTensor* plain(const Tensor& argument) { return argument.get(); }
  static auto plain(const auto& argument) { return argument; }

  static Work call(auto* first, SecondPhase* second, auto... arguments) {
    return queued(
        [=](uint64_t* workspace, aclOpExecutor** executor) { return first(plain(arguments)..., workspace, executor); },
        second);
  }

  void compare(const char* name, const std::vector<Memory>& inputs, const std::vector<Memory>& outputs,
               std::vector<Subject> subjects) const {
    for (Subject& subject : subjects) subject.target = 0.6;
    rounds_.run(name, against_ceiling(std::move(subjects), "a move loop", move_loops(inputs, outputs)));
  }

  const Rounds& rounds_;
  std::vector<Memory> kept_;
  Memory x_ = in_bf16(random_values(kCount, 1));
  Memory residual_ = in_bf16(random_values(kCount, 2));
  Memory sum_{2 * kCount};
  Memory result_{2 * kCount};
  Memory codes_{kCount};
  Memory found_{kCount / 32};
  Tensor x1_ = of(x_, bfloat16);
  Tensor int8_ = of(codes_, int8);
  Tensor fp8_ = of(codes_, e4m3);
  Tensor scales_ = of(in_bf16(std::vector(kSide, 0.125F)), bfloat16, {kSide});
  Tensor row_scales_ = of(found_, float32, {kSide});
  Tensor mx_scales_ = of(found_, e8m0, {kSide, kSide / 64, 2});
};

}  // namespace

void run_cann_cases(const Rounds& rounds, qfuse::Context& context) {
  for (const int64_t rows : {1, 128, 1024}) compare_matmuls(rounds, context, rows);
  const auto& names = ElementwiseCases::kNames;
  if (std::ranges::none_of(names, [&](const char* name) { return rounds.wants(name); })) return;
  ElementwiseCases cases(rounds);
  if (rounds.wants(names[0])) cases.run_quantizers();
  if (rounds.wants(names[1])) cases.run_norms();
  if (rounds.wants(names[2])) cases.run_swiglu();
}

}  // namespace bench
