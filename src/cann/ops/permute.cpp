// A copy with the axes in another order. Programs use it once, to transpose a weight before they convert it to NZ.
#include <cstring>

#include "aclnnop/aclnn_permute.h"
#include "cann/ops/code_rules.h"

namespace qfuse::cann {
namespace {

using enum DataType;

void copy_elements(const Matrix& from, const Matrix& to, int64_t rows, int64_t width) {
  constexpr int64_t kRun = 256;
  std::array<std::byte, kRun * sizeof(int64_t)> gathered{};
  std::array<std::byte, kRun * sizeof(int64_t)> scattered{};
  for (int64_t run = 0; rows > 0 && run * kRun < width; ++run) {
    const Range columns = Range{0, width}.slice(run, kRun);
    for (int64_t row = 0; row < rows; ++row) {
      to.write(row, columns, scattered.data(), [&](std::byte* dense) {
        std::memcpy(dense, from.read(row, columns, gathered.data()), bytes_of(to.type(), columns.size()));
      });
    }
  }
}

auto permute_rules(const std::vector<int64_t>& dims) {
  return [dims](const Given& given) -> Invocation {
    const Argument self = given("self", kLayerFloats | kByteCodes | TypeSet{e8m0, uint8, int32, int64, uint64});
    self.expect_rank(1, kMaxRank);
    require(std::ssize(dims) == self.rank(), "dims has ", dims.size(), " values, but self has shape ", self.shape());
    View permuted = self.view();
    std::array<bool, kMaxRank> taken{};
    for (int index = 0; index < self.rank(); ++index) {
      const int axis = checked_axis(cat("dims[", index, "]"), dims[index], self);
      require(!std::exchange(taken.at(axis), true), "dims has axis ", axis, " twice, but must have each once");
      permuted.shape[index] = self.shape()[axis];
      permuted.strides[index] = self.view().strides[axis];
    }
    const Argument out = given("out", self.type(), ", as self has");
    out.expect_shape({permuted.shape}, ", self's in the order of dims");
    return {[from = Matrix(permuted, 1), to = out.matrix(1), shape = permuted.shape](
                backend::Engine& /*engine*/, comm::Communicator* /*communicator*/, std::byte* /*workspace*/) {
      copy_elements(from, to, product_of(without_last(shape)), shape.back());
    }};
  };
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnPermuteGetWorkspaceSize(const aclTensor* self, const aclIntArray* dims, aclTensor* out,
                                         uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(self, "self"), as_output(out, "out")}, permute_rules(not_null(dims, "dims")->values));
  });
}
QFUSE_SECOND_PHASE(aclnnPermute)
