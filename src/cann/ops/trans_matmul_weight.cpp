// The C calls that size and convert weights in NZ format.
#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "cann/aclnn/argument.h"
#include "cann/aclnn/executor.h"
#include "cann/data_types.h"
#include "cann/runtime/memory.h"
#include "formats/nz.h"

using namespace qfuse;
using namespace qfuse::cann;
using formats::Nz;

namespace {

void calculate_size(const aclIntArray* shape_array, aclDataType given_type, uint64_t* elements) {
  using enum DataType;
  const std::vector<int64_t>& shape = not_null(shape_array, "tensorShape")->values;
  not_null(elements, "weightTensorSize");
  constexpr std::array kTypes{int8, e4m3, e5m2, hifloat8, float16, bfloat16};
  const auto type = data_type_of(given_type);
  if (std::ranges::find(kTypes, type) == kTypes.end())
    refuse("dataType is ", name_of(given_type), ", but must be ", names_of(kTypes));
  require(shape.size() >= 2 && shape.size() <= 6, "tensorShape has ", shape.size(),
          " dimensions, but must have 2 to 6");

  std::vector<int64_t> steps(shape.size(), 1);
  steps.back() = Nz::kStripWidth / bytes_of(*type);
  steps[shape.size() - 2] = Nz::kRowStep;
  CheckedSize size = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    require(shape[axis] > 0, "tensorShape is ", Dims(shape), ", but every size must be above 0");
    size = size * ceil_div(shape[axis], steps[axis]) * steps[axis];
  }
  require(!size.overflowed(), "tensorShape is ", Dims(shape), ", but must have fewer than 2^63 elements");
  *elements = size.value();
}

Invocation plan_conversion(Parameters tensors) {
  using enum DataType;
  const Argument weight(tensors[0], "weight", {int8, e4m3, e5m2, hifloat8});
  weight.expect_rank(2, 2);
  weight.expect_not_empty();
  const Nz nz{weight.shape()[0], weight.shape()[1]};
  check_room(weight.view().data, nz.bytes(), "weight, padded for NZ as aclnnCalculateMatmulWeightSizeV2 says,");
  return {[source = weight.matrix(1), nz](backend::Engine& engine, comm::Communicator* /*communicator*/,
                                          std::byte* workspace) {
            engine.run(NzConversionProblem{source, nz, workspace});
          },
          nz.bytes()};
}

std::shared_ptr<const Layout> converted(Layout layout) {
  const Dims storage = Nz{layout.shape[0], layout.shape[1]}.storage_shape();
  layout.strides = {layout.shape[1], 1};
  layout.format = ACL_FORMAT_FRACTAL_NZ;
  layout.storage_shape.assign(storage.begin(), storage.end());
  return std::make_shared<Layout>(std::move(layout));
}

}  // namespace

aclnnStatus aclnnCalculateMatmulWeightSize(const aclIntArray* tensorShape, uint64_t* weightTensorSize) {
  return aclnn_call(__func__, [&] { calculate_size(tensorShape, ACL_FLOAT16, weightTensorSize); });
}

aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray* tensorShape, aclDataType dataType,
                                             uint64_t* weightTensorSize) {
  return aclnn_call(__func__, [&] { calculate_size(tensorShape, dataType, weightTensorSize); });
}

aclnnStatus aclnnTransMatmulWeightGetWorkspaceSize(aclTensor* weight, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    const FirstPhase phase("aclnnTransMatmulWeight", workspaceSize, executor);
    const Declared declared = as_output(weight, "weight");
    plan_conversion(std::array{Parameter(declared)});  // Checks the shape that is converted next.
    auto layout = converted(*weight->tensor.layout);
    phase.plan({declared}, plan_conversion);
    weight->tensor.layout = std::move(layout);
  });
}
QFUSE_SECOND_PHASE(aclnnTransMatmulWeight)
