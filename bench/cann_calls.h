// What the cases need to call the CANN API on one rank.
#pragma once

#include <array>
#include <memory>
#include <stdexcept>

#include "acl/acl.h"
#include "aclnn/acl_meta.h"
#include "hccl/hccl.h"
#include "qfuse/qfuse.h"
#include "rounds.h"

namespace bench {

using Tensor = std::shared_ptr<aclTensor>;
using Sizes = std::vector<int64_t>;

inline void check(int status) {
  if (status != 0) throw std::runtime_error(aclGetRecentErrMsg());
}

struct CannRank {
  CannRank() {
    int32_t device = 0;
    HcclComm comm = nullptr;
    check(aclrtSetDevice(device));
    check(aclrtCreateStream(&stream));
    check(HcclCommInitAll(1, &device, &comm));
    check(HcclGetCommName(comm, group.data()));
  }

  aclrtStream stream = nullptr;
  std::array<char, 128> group{};
};

inline const CannRank& cann_rank() {
  static const CannRank kRank;
  return kRank;
}

inline aclDataType acl_type(qfuse::DataType type) {
  switch (type) {
    case qfuse::DataType::int8: return ACL_INT8;
    case qfuse::DataType::int32: return ACL_INT32;
    case qfuse::DataType::e4m3: return ACL_FLOAT8_E4M3FN;
    case qfuse::DataType::e5m2: return ACL_FLOAT8_E5M2;
    case qfuse::DataType::hifloat8: return ACL_HIFLOAT8;
    case qfuse::DataType::e2m1: return ACL_FLOAT4_E2M1;
    case qfuse::DataType::e8m0: return ACL_FLOAT8_E8M0;
    case qfuse::DataType::bfloat16: return ACL_BF16;
    default: return ACL_FLOAT;
  }
}

inline Tensor tensor(const qfuse::View& view, const Sizes& nz_storage = {}) {
  const qfuse::Dims storage = nz_storage.empty() ? view.shape : qfuse::Dims(nz_storage);
  return {aclCreateTensor(view.shape.begin(), view.rank(), acl_type(view.type), view.strides.begin(), 0,
                          nz_storage.empty() ? ACL_FORMAT_ND : ACL_FORMAT_FRACTAL_NZ, storage.begin(), storage.size(),
                          view.data),
          aclDestroyTensor};
}

using FirstPhase = std::function<aclnnStatus(uint64_t* workspace, aclOpExecutor** executor)>;
using SecondPhase = aclnnStatus(void*, uint64_t, aclOpExecutor*, aclrtStream);

// Both phases in every call, for an operator that needs no workspace. Calls are queued a thousand at a time.
inline Work queued(FirstPhase first, SecondPhase* second) {
  return [first = std::move(first), second, stream = cann_rank().stream](int64_t calls) {
    while (calls-- > 0) {
      uint64_t workspace = 0;
      aclOpExecutor* executor = nullptr;
      check(first(&workspace, &executor));
      check(second(nullptr, workspace, executor, stream));
      if (calls % 1000 == 0) check(aclrtSynchronizeStream(stream));
    }
  };
}

}  // namespace bench
