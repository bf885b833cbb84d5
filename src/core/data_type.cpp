#include "core/data_type.h"

namespace qfuse {
namespace {

const char* name_of(DataType type) {
  switch (type) {
    case DataType::float32: return "float32";
    case DataType::float16: return "float16";
    case DataType::bfloat16: return "bfloat16";
    case DataType::float64: return "float64";
    case DataType::int8: return "int8";
    case DataType::int16: return "int16";
    case DataType::int32: return "int32";
    case DataType::int64: return "int64";
    case DataType::uint8: return "uint8";
    case DataType::uint16: return "uint16";
    case DataType::uint32: return "uint32";
    case DataType::uint64: return "uint64";
    case DataType::e4m3: return "e4m3";
    case DataType::e5m2: return "e5m2";
    case DataType::hifloat8: return "hifloat8";
    case DataType::e2m1: return "e2m1";
    case DataType::e8m0: return "e8m0";
  }
  return "an unknown type";
}

}  // namespace

void append(std::string& text, DataType type) { text += name_of(type); }

}  // namespace qfuse
