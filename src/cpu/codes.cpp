#include "cpu/codes.h"

#include "formats/bfloat16.h"

namespace qfuse::cpu {
namespace {

// What the matmul's kernels take for granted. With sizes in this range, no product or sum of codes is subnormal, and
// no MX group's sum leaves the range that mx_scales.h relies on.
template <typename Format>
consteval bool suits_the_kernels() {
  using namespace formats;
  constexpr float kLeast = Format::kFacts.mx_scales ? 0x1p-16F : 0x1p-22F;
  constexpr bool kFloat8 = kFloat8Types.contains(kTypeOf<Format>);
  for (int code = 0; code < 256; ++code) {
    const float value = Format::decode(code);
    if (magnitude_bits(value) == 0 || magnitude_bits(value) >= kFloat32Infinity) continue;
    const float size = float_of_bits(magnitude_bits(value));
    if (BFloat16::decode(BFloat16::encode(value)) != value || size < kLeast || size >= 0x1p16F) return false;
    if (kFloat8 && Format::decode(code ^ 0x80) != -value) return false;
  }
  return true;
}

template <typename Format>
constexpr CodeTable kCodeTable = [] {
  static_assert(suits_the_kernels<Format>());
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

template <typename Format>
constexpr auto kEncodingTable = [] {
  std::array<uint8_t, size_t{1} << Format::kDecidingBits> codes{};
  for (uint32_t index = 0; index < codes.size(); ++index) {
    codes[index] = Format::encode(formats::float_of_bits(index << (32 - Format::kDecidingBits)));
  }
  return codes;
}();

}  // namespace

const CodeTable& code_table(DataType type) {
  static constexpr CodeTable kUnused{};
  if (is_layer_float(type)) return kUnused;
  return *with_format(formats::CodeFormats(), type, []<typename Format>(Format) { return &kCodeTable<Format>; });
}

const uint8_t* encoding_table(DataType type) {
  return with_format(formats::CodeFormats(), type, []<typename Format>(Format) -> const uint8_t* {
    if constexpr (HasEncodingTable<Format>) return kEncodingTable<Format>.data();
    return nullptr;
  });
}

}  // namespace qfuse::cpu
