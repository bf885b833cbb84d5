#include "cann/data_types.h"

#include <algorithm>

#include "core/text.h"
#include "formats/float16.h"

namespace qfuse::cann {

namespace {

struct KnownType {
  aclDataType code;
  std::string_view name;
  std::optional<DataType> type;
};

constexpr std::array<KnownType, 20> kKnownTypes{{
    {ACL_FLOAT, "FLOAT", DataType::float32},
    {ACL_FLOAT16, "FLOAT16", DataType::float16},
    {ACL_BF16, "BF16", DataType::bfloat16},
    {ACL_INT8, "INT8", DataType::int8},
    {ACL_FLOAT8_E4M3FN, "FLOAT8_E4M3FN", DataType::e4m3},
    {ACL_FLOAT8_E5M2, "FLOAT8_E5M2", DataType::e5m2},
    {ACL_HIFLOAT8, "HIFLOAT8", DataType::hifloat8},
    {ACL_FLOAT4_E2M1, "FLOAT4_E2M1", DataType::e2m1},
    {ACL_FLOAT8_E8M0, "FLOAT8_E8M0", DataType::e8m0},
    {ACL_DOUBLE, "DOUBLE", DataType::float64},
    {ACL_INT16, "INT16", DataType::int16},
    {ACL_INT32, "INT32", DataType::int32},
    {ACL_INT64, "INT64", DataType::int64},
    {ACL_UINT8, "UINT8", DataType::uint8},
    {ACL_UINT16, "UINT16", DataType::uint16},
    {ACL_UINT32, "UINT32", DataType::uint32},
    {ACL_UINT64, "UINT64", DataType::uint64},
    {ACL_BOOL, "BOOL", std::nullopt},
    {ACL_INT4, "INT4", std::nullopt},
    {ACL_FLOAT4_E1M2, "FLOAT4_E1M2", std::nullopt},
}};

const KnownType* find_type(aclDataType code) {
  const auto* found = std::ranges::find(kKnownTypes, code, &KnownType::code);
  return found == kKnownTypes.end() ? nullptr : found;
}

}  // namespace

std::optional<DataType> data_type_of(aclDataType type) {
  const KnownType* known = find_type(type);
  return known == nullptr ? std::nullopt : known->type;
}

aclDataType code_of(DataType type) { return std::ranges::find(kKnownTypes, type, &KnownType::type)->code; }

std::string name_of(aclDataType type) {
  const KnownType* known = find_type(type);
  return known == nullptr ? cat("type number ", static_cast<int>(type)) : cat(known->name);
}

std::string_view name_of(DataType type) { return std::ranges::find(kKnownTypes, type, &KnownType::type)->name; }

std::string names_of(std::span<const DataType> types) {
  std::vector<std::string_view> names;
  for (const DataType type : types) names.push_back(name_of(type));
  return listed_once(names);
}

}  // namespace qfuse::cann

using qfuse::formats::Float16;

size_t aclDataTypeSize(aclDataType dataType) {
  const auto* known = qfuse::cann::find_type(dataType);
  return known == nullptr ? 0 : qfuse::bytes_of(known->type.value_or(qfuse::DataType::uint8));
}

float aclFloat16ToFloat(aclFloat16 value) { return Float16::decode(value); }

aclFloat16 aclFloatToFloat16(float value) {
  return Float16::encode(std::clamp(value, -Float16::kLargest, Float16::kLargest));
}
