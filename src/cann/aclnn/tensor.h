// What an aclTensor holds. A copy shares the address, so an executor sees it change, and keeps the layout that it was
// planned with.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "aclnn/acl_meta.h"

namespace qfuse::cann {

// As the caller gave it. Nothing here has been checked.
struct Layout {
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset;
  aclDataType type;
  aclFormat format;
  std::vector<int64_t> storage_shape;
};

// Empty for an optional tensor that was not given.
struct Tensor {
  Tensor() = default;
  Tensor(const aclTensor* descriptor);

  explicit operator bool() const { return layout != nullptr; }

  std::shared_ptr<const Layout> layout;
  std::shared_ptr<std::atomic<void*>> address;
};

}  // namespace qfuse::cann

struct aclTensor {
  qfuse::cann::Tensor tensor;
};

struct aclScalar {
  aclDataType type;
  uint64_t bits;
};

struct aclBoolArray {
  std::vector<bool> values;
};

struct aclIntArray {
  std::vector<int64_t> values;
};
