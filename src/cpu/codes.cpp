#include "cpu/codes.h"

#include <cstring>

#include "formats/bfloat16.h"
#include "formats/e2m1.h"
#include "formats/e4m3.h"
#include "formats/e5m2.h"
#include "formats/hifloat8.h"

namespace qfuse::cpu {
namespace {

template <typename Format>
constexpr CodeTable kTable = [] {
  CodeTable table{};
  for (size_t code = 0; code < table.bf16.size(); ++code) {
    table.bf16.at(code) = formats::BFloat16::encode(Format::decode(code));
  }
  for (size_t code = 0; code < table.low_bytes.size(); ++code) {
    table.low_bytes.at(code) = table.bf16.at(code) & 0xFF;
    table.high_bytes.at(code) = table.bf16.at(code) >> 8;
  }
  table.negative_zero_is_nan = formats::is_nan(Format::decode(0x80));
  return table;
}();

}  // namespace

const CodeTable* code_table(DataType type) {
  switch (type) {
    case DataType::e4m3: return &kTable<formats::E4M3>;
    case DataType::e5m2: return &kTable<formats::E5M2>;
    case DataType::hifloat8: return &kTable<formats::HiFloat8>;
    case DataType::e2m1: return &kTable<formats::E2M1>;
    default: return nullptr;
  }
}

void stage_codes(const std::byte* __restrict elements, DataType type, int64_t count, int64_t padded,
                 std::byte* __restrict codes) {
  if (type == DataType::e2m1) {
    for (int64_t pair = 0; pair < count / 2; ++pair) {
      codes[2 * pair] = elements[pair] & std::byte{0x0F};
      codes[2 * pair + 1] = elements[pair] >> 4;
    }
  } else {
    std::memcpy(codes, elements, count);
  }
  if (padded > count) std::memset(codes + count, 0, padded - count);
}

}  // namespace qfuse::cpu
