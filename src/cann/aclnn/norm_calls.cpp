// The C calls of add + LayerNorm + quantize.
#include "aclnnop/aclnn_add_layer_norm_quant.h"
#include "cann/aclnn/executor.h"
#include "cann/aclnn/norm_rules.h"
#include "cann/chip_profiles.h"

using namespace qfuse;
using namespace qfuse::cann;

namespace {

Quantization checked_mode(std::string_view mode, bool divide) {
  if (mode == "dynamic") return Quantization::dynamic;
  require(mode == "static", "quantMode is ", Quoted{mode}, R"(, but must be "static" or "dynamic")");
  return divide ? Quantization::static_divide : Quantization::static_multiply;
}

}  // namespace

aclnnStatus aclnnAddLayerNormQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                                   const aclTensor* beta, const aclTensor* bias,
                                                   const aclTensor* scales1, const aclTensor* scales2,
                                                   const aclTensor* zeroPoints1, const aclTensor* zeroPoints2,
                                                   const char* quantMode, double epsilon, bool additionalOutput,
                                                   bool divMode, aclTensor* y1Out, aclTensor* y2Out, aclTensor* xOut,
                                                   aclTensor* outScales1Out, aclTensor* outScales2Out,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    const FirstPhase phase("aclnnAddLayerNormQuant", workspaceSize, executor);
    const std::initializer_list<const aclTensor*> tensors{not_null(x1, "x1"),
                                                          not_null(x2, "x2"),
                                                          not_null(gamma, "gamma"),
                                                          not_null(beta, "beta"),
                                                          bias,
                                                          scales1,
                                                          scales2,
                                                          zeroPoints1,
                                                          zeroPoints2,
                                                          not_null(y1Out, "y1Out"),
                                                          not_null(y2Out, "y2Out"),
                                                          not_null(xOut, "xOut"),
                                                          not_null(outScales1Out, "outScales1Out"),
                                                          not_null(outScales2Out, "outScales2Out")};
    const NormOptions options{checked_mode(not_null(quantMode, "quantMode"), divMode), epsilon, additionalOutput};
    if (!chip_profile().add_layer_norm_quant) chip_profile().refuse("there is no such operator");

    phase.plan(tensors, [options](std::span<const Tensor> t) {
      const auto problem = std::make_shared<const NormProblem>(check_norm(
          {t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9], t[10], t[11], t[12], t[13]}, options));
      return local_plan([problem](backend::Engine& engine, std::byte* /*workspace*/) { engine.run(*problem); });
    });
  });
}

aclnnStatus aclnnAddLayerNormQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                   aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
