// Rules for the arguments of the plain collectives.
#pragma once

#include "core/error.h"
#include "hccl/hccl.h"
#include "problem/exchange.h"

namespace qfuse::cann {

inline DataType checked_hccl_type(int type, std::string_view name = "dataType") {
  using enum DataType;
  constexpr std::array kTypes{int8,   int16, int32,  float16, float32, int64,
                              uint64, uint8, uint16, uint32,  float64, bfloat16};
  require(type >= 0 && type < std::ssize(kTypes), name, " is ", type, ", but must be an HcclDataType, from 0 to 11");
  return kTypes.at(type);
}

inline Reduction checked_reduction(int op) {
  require(op >= HCCL_REDUCE_SUM && op <= HCCL_REDUCE_MIN, "op is ", op, ", but must be an HcclReduceOp, from 0 to 3");
  return static_cast<Reduction>(op);
}

inline int64_t checked_count(uint64_t count, std::string_view name) {
  constexpr uint64_t kMostCount = uint64_t{1} << 48;
  require(count <= kMostCount, name, " is ", count, ", but must be at most ", kMostCount);
  return static_cast<int64_t>(count);
}

inline DataType checked_type_pair(int sent, int received) {
  const DataType type = checked_hccl_type(sent, "sendType");
  require(checked_hccl_type(received, "recvType") == type, "recvType is ", received, ", but must be sendType, ", sent);
  return type;
}

}  // namespace qfuse::cann
