// The element functions against the reference. tests/python/test_formats.py compares with other implementations.
#include <cmath>

#include "formats/bfloat16.h"
#include "formats/e2m1.h"
#include "formats/e4m3.h"
#include "formats/e5m2.h"
#include "formats/e8m0.h"
#include "formats/float16.h"
#include "formats/hifloat8.h"
#include "formats/int4.h"
#include "support/checks.h"

namespace support {
namespace {

namespace formats = qfuse::formats;
using qfuse::DataType;

template <typename Format>
void check_decoding(DataType type) {
  reference::Array actual(DataType::float32, {1 << reference::bit_count(type)});
  std::vector<double> expected;
  for (int code = 0; code < actual.size(); ++code) {
    actual.values[code] = Format::decode(code);
    expected.push_back(reference::value_of(type, code));
  }
  EXPECT_TRUE(same(actual, expected));
}

// Every value and every tie of these formats has at most 11 mantissa bits. Their neighbours are tried too.
template <typename Format>
void check_encoding(DataType type) {
  for (uint32_t top = 0; top < 1U << 20; ++top) {
    for (const uint32_t bits : {(top << 12) - 1, top << 12, (top << 12) + 1}) {
      const auto value = std::bit_cast<float>(bits);
      const double expected = reference::rounded(type, value);
      const double actual = reference::value_of(type, Format::encode(value));
      if (actual != expected && !(std::isnan(actual) && std::isnan(expected))) FAIL() << value << " gave " << actual;
    }
  }
}

template <typename Format>
void check_format(DataType type) {
  check_decoding<Format>(type);
  check_encoding<Format>(type);
}

TEST(Formats, Float16) { check_format<formats::Float16>(DataType::float16); }
TEST(Formats, BFloat16) { check_format<formats::BFloat16>(DataType::bfloat16); }
TEST(Formats, E4M3) { check_format<formats::E4M3>(DataType::e4m3); }
TEST(Formats, E5M2) { check_format<formats::E5M2>(DataType::e5m2); }
TEST(Formats, HiFloat8) { check_format<formats::HiFloat8>(DataType::hifloat8); }
TEST(Formats, E2M1) { check_format<formats::E2M1>(DataType::e2m1); }
TEST(Formats, Int4) { check_format<formats::Int4>(DataType::int4); }
TEST(Formats, E8M0) { check_decoding<formats::E8M0>(DataType::e8m0); }

TEST(Formats, Fp8OverflowSaturates) {
  for (const float value : {448.0F, 464.0F, 465.0F, 1000.0F}) {
    EXPECT_EQ(formats::E4M3::decode(formats::E4M3::encode(value)), 448);
    EXPECT_EQ(formats::E4M3::decode(formats::E4M3::encode(-value)), -448);
  }
}

TEST(Formats, HiFloat8RoundsTiesAwayFromZero) {
  const std::initializer_list<std::pair<float, int>> examples{{1.0625F, 0x09},  {-1.0625F, 0x89}, {15.5F, 0x40},
                                                              {17.9F, 0x40},    {18, 0x41},       {240, 0x60},
                                                              {0x1p-23F, 0x01}, {0x1.Fp-24F, 0},  {-0.0F, 0}};
  for (const auto& [value, code] : examples) EXPECT_EQ(formats::HiFloat8::encode(value), code) << value;
}

}  // namespace
}  // namespace support
