#include "reference/numbers.h"

#include <bit>
#include <cmath>
#include <map>
#include <optional>

namespace reference {
namespace {

using enum DataType;

struct Minifloat {
  int mantissa_bits;
  int bias;
  uint64_t last_finite;
  bool has_infinity;
};

std::optional<Minifloat> minifloat(DataType type) {
  switch (type) {
    case float32: return {{23, 127, 0x7F7FFFFF, true}};
    case float16: return {{10, 15, 0x7BFF, true}};
    case bfloat16: return {{7, 127, 0x7F7F, true}};
    case e4m3: return {{3, 7, 0x7E, false}};
    case e5m2: return {{2, 15, 0x7B, true}};
    case e2m1: return {{1, 1, 0x7, false}};
    default: return std::nullopt;
  }
}

double size_of(const Minifloat& format, uint64_t code) {
  if (code > format.last_finite) return format.has_infinity && code == format.last_finite + 1 ? INFINITY : NAN;
  const auto exponent = static_cast<int>(code >> format.mantissa_bits);
  const double fraction = std::ldexp(code % (1U << format.mantissa_bits), -format.mantissa_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - format.bias) : std::ldexp(1 + fraction, exponent - format.bias);
}

uint64_t code_of_size(const Minifloat& format, double size, bool saturate) {
  if (std::isinf(size)) return format.last_finite + (format.has_infinity ? 1 : 0);
  const int exponent = std::max(std::ilogb(size), 1 - format.bias);
  const auto steps = static_cast<uint64_t>(std::nearbyint(std::ldexp(size, format.mantissa_bits - exponent)));
  const uint64_t code = (static_cast<uint64_t>(exponent + format.bias - 1) << format.mantissa_bits) + steps;
  return std::min(code, format.last_finite + (saturate ? 0 : 1));
}

double hifloat_size(int code) {
  if (code == 0x6F) return INFINITY;
  if (code < 0x08) return code == 0 ? 0 : std::ldexp(1, code - 23);
  const int exponent_bits = code >= 0x20 ? code / 0x20 + 1 : code / 0x10;
  const int mantissa_bits = std::min(3, 5 - exponent_bits);
  const int field = (code >> mantissa_bits) % (1 << exponent_bits);
  const int hidden_one = (1 << exponent_bits) / 2;
  const int exponent = exponent_bits == 0 ? 0 : (field >= hidden_one ? -1 : 1) * (hidden_one + field % hidden_one);
  return std::ldexp(1 + std::ldexp(code % (1 << mantissa_bits), -mantissa_bits), exponent);
}

uint64_t hifloat_code(double value) {
  static const auto kCodes = [] {
    std::map<double, uint64_t> codes;
    for (int code = 0; code < 0x80; ++code) codes[hifloat_size(code)] = code;
    return codes;
  }();
  if (std::isnan(value)) return 0x80;
  const double size = std::abs(value);
  auto nearest = kCodes.lower_bound(size);
  if (nearest->first != size && size - std::prev(nearest)->first < nearest->first - size) --nearest;
  return nearest->second | (value < 0 && nearest->second != 0 ? 0x80 : 0);
}

bool is_signed_integer(DataType type) {
  return type == int4 || type == int8 || type == int16 || type == int32 || type == int64;
}

}  // namespace

int bit_count(DataType type) {
  static constexpr std::array kBits{32, 16, 16, 64, 8, 16, 32, 64, 8, 16, 32, 64, 8, 8, 8, 4, 8, 4};
  return kBits.at(static_cast<size_t>(type));
}

double value_of(DataType type, uint64_t code) {
  const uint64_t sign = uint64_t{1} << (bit_count(type) - 1);
  const double direction = (code & sign) != 0 ? -1 : 1;
  if (const auto format = minifloat(type)) return direction * size_of(*format, code & ~sign);
  if (type == hifloat8) return code == sign ? NAN : direction * hifloat_size(static_cast<int>(code & ~sign));
  if (type == e8m0) return code == 255 ? NAN : std::ldexp(1, static_cast<int>(code) - 127);
  if (type == float64) return std::bit_cast<double>(code);
  if (is_signed_integer(type)) return static_cast<double>(static_cast<int64_t>((code ^ sign) - sign));
  return static_cast<double>(code);
}

uint64_t code_of(DataType type, double value) {
  const uint64_t sign = uint64_t{1} << (bit_count(type) - 1);
  if (const auto format = minifloat(type)) {
    if (std::isnan(value)) return type == e2m1 ? 0 : sign - 1;
    return code_of_size(*format, std::abs(value), bit_count(type) <= 8) | (std::signbit(value) ? sign : 0);
  }
  if (type == hifloat8) return hifloat_code(value);
  if (type == e8m0) return std::isnan(value) ? 255 : std::ilogb(value) + 127;
  if (type == float64) return std::bit_cast<uint64_t>(value);
  const auto limit = static_cast<double>(sign);
  if (type == int8 || type == int4) value = std::isnan(value) ? 0 : std::clamp(value, -limit, limit - 1);
  return static_cast<uint64_t>(std::llrint(value)) & (2 * sign - 1);
}

double rounded(DataType type, double value) { return value_of(type, code_of(type, value)); }

double largest_of(DataType type) { return rounded(type, 1e9); }

}  // namespace reference
