#include "cpu/codes.h"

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

const uint8_t* hifloat8_codes() {
  static constexpr auto kCodes = [] {
    std::array<uint8_t, (size_t{1} << 32 >> kHiFloat8IndexShift)> codes{};
    for (uint32_t index = 0; index < codes.size(); ++index) {
      codes[index] = formats::HiFloat8::encode(formats::float_of_bits(index << kHiFloat8IndexShift));
    }
    return codes;
  }();
  return kCodes.data();
}

}  // namespace qfuse::cpu
