#include "cann/data_types.h"

#include <algorithm>

#include "core/text.h"
#include "formats/float16.h"

namespace qfuse::cann {

std::optional<DataType> data_type_of(aclDataType type) {
  switch (type) {
    case ACL_FLOAT: return DataType::float32;
    case ACL_FLOAT16: return DataType::float16;
    case ACL_BF16: return DataType::bfloat16;
    case ACL_DOUBLE: return DataType::float64;
    case ACL_INT8: return DataType::int8;
    case ACL_INT16: return DataType::int16;
    case ACL_INT32: return DataType::int32;
    case ACL_INT64: return DataType::int64;
    case ACL_UINT8: return DataType::uint8;
    case ACL_UINT16: return DataType::uint16;
    case ACL_UINT32: return DataType::uint32;
    case ACL_UINT64: return DataType::uint64;
    case ACL_FLOAT8_E4M3FN: return DataType::e4m3;
    case ACL_FLOAT8_E5M2: return DataType::e5m2;
    case ACL_HIFLOAT8: return DataType::hifloat8;
    case ACL_FLOAT4_E2M1: return DataType::e2m1;
    case ACL_FLOAT8_E8M0: return DataType::e8m0;
    default: return std::nullopt;
  }
}

std::string name_of(aclDataType type) {
  if (const auto known = data_type_of(type)) return cat(*known);
  if (type == ACL_BOOL) return "BOOL";
  if (type == ACL_INT4) return "INT4";
  if (type == ACL_FLOAT4_E1M2) return "FLOAT4_E1M2";
  return cat("type number ", static_cast<int>(type));
}

}  // namespace qfuse::cann

using qfuse::formats::Float16;

size_t aclDataTypeSize(aclDataType dataType) {
  if (const auto known = qfuse::cann::data_type_of(dataType)) return qfuse::bytes_of(*known);
  return dataType == ACL_BOOL || dataType == ACL_INT4 || dataType == ACL_FLOAT4_E1M2 ? 1 : 0;
}

float aclFloat16ToFloat(aclFloat16 value) { return Float16::decode(value); }

aclFloat16 aclFloatToFloat16(float value) {
  return Float16::encode(std::clamp(value, -Float16::kLargest, Float16::kLargest));
}
