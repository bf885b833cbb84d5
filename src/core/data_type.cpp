#include "core/data_type.h"

namespace qfuse {
namespace {

const char* name_of(DataType type) {
  switch (type) {
    case DataType::float32: return "FLOAT";
    case DataType::float16: return "FLOAT16";
    case DataType::bfloat16: return "BF16";
    case DataType::float64: return "DOUBLE";
    case DataType::int8: return "INT8";
    case DataType::int16: return "INT16";
    case DataType::int32: return "INT32";
    case DataType::int64: return "INT64";
    case DataType::uint8: return "UINT8";
    case DataType::uint16: return "UINT16";
    case DataType::uint32: return "UINT32";
    case DataType::uint64: return "UINT64";
    case DataType::e4m3: return "FLOAT8_E4M3FN";
    case DataType::e5m2: return "FLOAT8_E5M2";
    case DataType::hifloat8: return "HIFLOAT8";
    case DataType::e2m1: return "FLOAT4_E2M1";
    case DataType::e8m0: return "FLOAT8_E8M0";
  }
  return "an unknown type";
}

}  // namespace

void append(std::string& text, DataType type) { text += name_of(type); }

}  // namespace qfuse
