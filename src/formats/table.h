// The one table of element types. Whatever lists types, in kernels, checks, messages or Python, derives from it.
//
// A format for quantized codes is a struct in a file of its own, named in CodeFormats below. It has:
//
//   kFacts           its row of the table
//   kLargest         its largest finite value
//   kTop             optional: the value to which a float scale takes its group's largest, if not kLargest
//   decode(code)     the value of a code
//   encode(value)    the nearest code; it saturates
//
// The CPU's vector quantizers also need a float format to derive from SmallFloat, or else to give kDecidingBits: how
// many of a finite float's top bits decide its code.
#pragma once

#include <array>

#include "formats/e2m1.h"
#include "formats/e4m3.h"
#include "formats/e5m2.h"
#include "formats/enum_set.h"
#include "formats/hifloat8.h"
#include "formats/int4.h"
#include "formats/int8.h"

// For a type that the doors let through nowhere: better to stop than to take it for another.
#ifdef __CUDA_ARCH__
#define QFUSE_TRAP() asm volatile("trap;")
#else
#define QFUSE_TRAP() __builtin_trap()
#endif

namespace qfuse {

using TypeSet = EnumSet<DataType>;

namespace formats {

template <typename... Format>
struct List {};

using CodeFormats = List<Int8, E4M3, E5M2, HiFloat8, E2M1, Int4>;

// A row for each of the code formats, after those for the types that are no codes.
template <typename... Format>
consteval auto table_of(List<Format...> /*formats*/) {
  using enum DataType;
  using enum Kind;
  return std::array{
      Facts{float32, "float32", 32, floating},
      Facts{float16, "float16", 16, floating},
      Facts{bfloat16, "bfloat16", 16, floating},
      Facts{float64, "float64", 64, floating},
      Facts{int16, "int16", 16, signed_integer},
      Facts{int32, "int32", 32, signed_integer},
      Facts{int64, "int64", 64, signed_integer},
      Facts{uint8, "uint8", 8, unsigned_integer},
      Facts{uint16, "uint16", 16, unsigned_integer},
      Facts{uint32, "uint32", 32, unsigned_integer},
      Facts{uint64, "uint64", 64, unsigned_integer},
      Facts{e8m0, "e8m0", 8, floating, "float8_e8m0fnu", true},
      Format::kFacts...,
  };
}

inline constexpr auto kTable = table_of(CodeFormats());

// Null for a value that names no type.
constexpr const Facts* facts_of(DataType type) {
  for (const Facts& row : kTable) {
    if (row.type == type) return &row;
  }
  return nullptr;
}

template <typename Predicate>
consteval TypeSet types_where(Predicate holds) {
  TypeSet types;
  for (const Facts& row : kTable) {
    if (holds(row)) types = types | row.type;
  }
  return types;
}

// Scalars, unlike the table, can be read in GPU code.
template <typename Format>
constexpr DataType kTypeOf = Format::kFacts.type;
template <typename Format>
constexpr int kBitsOf = Format::kFacts.bits;

// Calls `body(Format())` for each code format.
template <typename Body, typename... Format>
[[gnu::always_inline]] constexpr void for_each(List<Format...> /*formats*/, const Body& body) {
  (body(Format()), ...);
}

// Returns `body(Format())` for the format of a type, which must be in the list.
template <typename Body, typename First, typename... Rest>
constexpr auto with_format(List<First, Rest...> /*formats*/, DataType type, const Body& body) {
  if constexpr (sizeof...(Rest) > 0) {
    if (type != kTypeOf<First>) return with_format(List<Rest...>(), type, body);
  } else if (type != kTypeOf<First>) {
    QFUSE_TRAP();
  }
  return body(First());
}

constexpr float largest_of(DataType type) {
  return with_format(CodeFormats(), type, []<typename Format>(Format) { return Format::kLargest; });
}

constexpr float usual_top_of(DataType type) {
  return with_format(CodeFormats(), type, []<typename Format>(Format) {
    if constexpr (requires { Format::kTop; }) {
      return Format::kTop;
    } else {
      return Format::kLargest;
    }
  });
}

}  // namespace formats

// The types of a layer's inputs and outputs, which the vector kernels load and store.
inline constexpr TypeSet kLayerFloats{DataType::float32, DataType::float16, DataType::bfloat16};

// The codes that go with float scales, those that go with E8M0 ones, and all of them.
inline constexpr TypeSet kFloatScaledTypes = formats::types_where([](auto row) { return row.float_scales; });
inline constexpr TypeSet kMxTypes = formats::types_where([](auto row) { return row.mx_scales; });
inline constexpr TypeSet kCodeTypes = kFloatScaledTypes | kMxTypes;

inline constexpr TypeSet kIntegerCodeTypes = formats::types_where(
    [](auto row) { return kCodeTypes.contains(row.type) && row.kind == formats::Kind::signed_integer; });

template <int kBits>
inline constexpr TypeSet kFloatCodeTypes = formats::types_where([](auto row) {
  return kCodeTypes.contains(row.type) && row.kind == formats::Kind::floating && row.bits == kBits;
});
inline constexpr TypeSet kFloat8Types = kFloatCodeTypes<8>;
inline constexpr TypeSet kFloat4Types = kFloatCodeTypes<4>;

}  // namespace qfuse
