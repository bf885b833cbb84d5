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
    const bool dynamic = quantMode != nullptr && std::string_view(quantMode) == "dynamic";
    const auto tensors = {as_input(not_null(x1, "x1"), "xOut"),
                          as_input(not_null(x2, "x2"), "xOut"),
                          as_input(not_null(gamma, "gamma")),
                          as_input(not_null(beta, "beta")),
                          as_input(bias),
                          as_input(scales1),
                          as_input(scales2),
                          as_input(zeroPoints1),
                          as_input(zeroPoints2),
                          as_output(y1Out, "y1Out"),
                          as_output(y2Out, "y2Out", scales2 != nullptr),
                          as_output(xOut, "xOut", additionalOutput),
                          as_output(outScales1Out, "outScales1Out", dynamic),
                          as_output(outScales2Out, "outScales2Out", dynamic && scales2 != nullptr)};
    const NormOptions options{checked_mode(not_null(quantMode, "quantMode"), divMode), epsilon, additionalOutput};
    if (!chip_profile().add_layer_norm_quant) chip_profile().refuse("there is no such operator");

    phase.plan(tensors, [options](Parameters t) {
      return invocation_for(check_norm(
          {t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9], t[10], t[11], t[12], t[13]}, options));
    });
  });
}

aclnnStatus aclnnAddLayerNormQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                   aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
