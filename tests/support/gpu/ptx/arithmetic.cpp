// What the instructions compute, after NVIDIA's "Parallel Thread Execution ISA". The small float formats are those of
// the tests' reference.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "reference/numbers.h"
#include "support/gpu/ptx/program.h"

namespace support::ptx {
namespace {

using enum qfuse::DataType;
using qfuse::DataType;
using reference::code_of;
using reference::value_of;

template <typename T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(bits);
  } else {
    return std::bit_cast<T>(static_cast<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>(bits));
  }
}

template <typename T>
uint64_t to_bits(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(value);
  } else {
    return std::bit_cast<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>(value);
  }
}

// One thread's inputs: in the instruction's type, and as they lie in the registers.
template <typename T>
struct Inputs {
  T a, b, c;
  uint64_t raw_a, raw_b, raw_c, raw_d;
  const Instruction& instruction;
};

template <typename T, typename Operation>
void lane_by_lane(const Instruction& instruction, Register* registers, Mask mask) {
  const auto operand = [&](int index) { return registers[instruction.operands[index]].data(); };
  uint64_t* const result = operand(0);
  const uint64_t *const a = operand(1), *const b = operand(2), *const c = operand(3), *const d = operand(4);
  const auto compute = [&](int i) {
    result[i] = to_bits(Operation()(
        Inputs<T>{from_bits<T>(a[i]), from_bits<T>(b[i]), from_bits<T>(c[i]), a[i], b[i], c[i], d[i], instruction}));
  };
  if (mask != kWholeWarp) return each_lane(mask, compute);
  for (int i = 0; i < kWarpSize; ++i) compute(i);
}

std::unordered_map<std::string, Compute> table;

// For the opcode with each of these endings.
template <typename T = uint64_t, typename Operation>
void define(const std::string& opcode, std::initializer_list<const char*> endings, Operation /*operation*/) {
  for (const char* ending : endings) table.emplace(opcode + ending, lane_by_lane<T, Operation>);
}

template <typename T>
void define_comparisons(std::initializer_list<const char*> types) {
  using In = const Inputs<T>&;
  define<T>("setp.eq", types, [](In x) { return x.a == x.b; });
  define<T>("setp.ne", types, [](In x) { return x.a < x.b || x.a > x.b; });
  define<T>("setp.lt", types, [](In x) { return x.a < x.b; });
  define<T>("setp.le", types, [](In x) { return x.a <= x.b; });
  define<T>("setp.gt", types, [](In x) { return x.a > x.b; });
  define<T>("setp.ge", types, [](In x) { return x.a >= x.b; });
}

template <typename T>
void define_integers(std::initializer_list<const char*> types) {
  using In = const Inputs<T>&;
  define_comparisons<T>(types);
  define<T>("min", types, [](In x) { return std::min(x.a, x.b); });
  define<T>("max", types, [](In x) { return std::max(x.a, x.b); });
  define<T>("div", types, [](In x) { return x.b == 0 ? T{} : x.a / x.b; });
  define<T>("rem", types, [](In x) { return x.b == 0 ? T{} : x.a % x.b; });
  define<T>("shr", types, [](In x) {
    const auto count = static_cast<uint32_t>(x.raw_b);
    return count < 8 * sizeof(T) ? x.a >> count : std::is_signed_v<T> ? x.a >> (8 * sizeof(T) - 1) : 0;
  });
  define<T>("mul.hi", types, [](In x) { return static_cast<T>(__uint128_t(x.a) * x.b >> 8 * sizeof(T)); });
  define<T>("mul.wide", types, [](In x) { return to_bits(x.a) * to_bits(x.b); });
  define<T>("mad.wide", types, [](In x) { return to_bits(x.a) * to_bits(x.b) + x.raw_c; });
  define<T>("abs", types, [](In x) { return x.a > 0 ? to_bits(x.a) : -to_bits(x.a); });
  define<T>("bfe", types, [](In x) -> uint64_t {
    const int unused = 64 - static_cast<uint8_t>(x.raw_c);
    const uint64_t field = to_bits(x.a >> static_cast<uint8_t>(x.raw_b)) << unused;
    return std::is_signed_v<T> ? static_cast<int64_t>(field) >> unused : field >> unused;
  });
}

// The low bits of these results depend neither on the sign nor on the inputs' high bits.
void define_bits() {
  using In = const Inputs<uint64_t>&;
  const auto types = {".b16", ".b32", ".b64", ".u16", ".u32", ".u64", ".s16", ".s32", ".s64", ".f32", ".f64", ".pred"};
  const auto integers = {".u16", ".u32", ".u64", ".s16", ".s32", ".s64"};
  define("mov", types, [](In x) { return x.a; });
  define("selp", types, [](In x) { return (x.c & 1) != 0 ? x.a : x.b; });
  define("and", types, [](In x) { return x.a & x.b; });
  define("or", types, [](In x) { return x.a | x.b; });
  define("xor", types, [](In x) { return x.a ^ x.b; });
  define("not", types, [](In x) { return ~x.a; });
  define("shl", types, [](In x) { return static_cast<uint32_t>(x.b) < 64 ? x.a << static_cast<uint32_t>(x.b) : 0; });
  define("add", integers, [](In x) { return x.a + x.b; });
  define("sub", integers, [](In x) { return x.a - x.b; });
  define("neg", integers, [](In x) { return -x.a; });
  define("mul.lo", integers, [](In x) { return x.a * x.b; });
  define("mad.lo", integers, [](In x) { return x.a * x.b + x.c; });
  define("bfi", types, [](In x) {
    const uint64_t field = ~(~uint64_t{0} << static_cast<uint8_t>(x.raw_d)) << static_cast<uint8_t>(x.c);
    return (x.b & ~field) | (x.a << static_cast<uint8_t>(x.c) & field);
  });
  define<uint32_t>("prmt", {".b32"}, [](const Inputs<uint32_t>& x) {
    uint32_t result = 0;
    for (int i = 0; i < 4; ++i) {
      const uint32_t choice = x.c >> 4 * i;
      const uint32_t byte = (uint64_t{x.b} << 32 | x.a) >> 8 * (choice & 7) & 0xFF;
      result |= ((choice & 8) == 0 ? byte : (byte >> 7) * 0xFF) << 8 * i;
    }
    return result;
  });
  for (const std::string to : {"cvt.u8", "cvt.u16", "cvt.u32", "cvt.u64", "cvt.s8", "cvt.s16", "cvt.s32", "cvt.s64"}) {
    define(to, {".u8", ".u16", ".u32", ".u64", ".s8", ".s16", ".s32", ".s64"},
           [](In x) { return x.instruction.type.extend(x.instruction.source_type.extend(x.a)); });
  }
}

template <typename T>
void define_floats(const char* type) {
  using In = const Inputs<T>&;
  define_comparisons<T>({type});
  define<T>("setp.neu", {type}, [](In x) { return x.a != x.b; });
  define<T>("setp.equ", {type}, [](In x) { return !(x.a < x.b || x.a > x.b); });
  define<T>("setp.ltu", {type}, [](In x) { return !(x.a >= x.b); });
  define<T>("setp.leu", {type}, [](In x) { return !(x.a > x.b); });
  define<T>("setp.gtu", {type}, [](In x) { return !(x.a <= x.b); });
  define<T>("setp.geu", {type}, [](In x) { return !(x.a < x.b); });
  define<T>("setp.nan", {type}, [](In x) { return std::isunordered(x.a, x.b); });
  define<T>("setp.num", {type}, [](In x) { return !std::isunordered(x.a, x.b); });
  // Without ".rn" the assembler could fuse two of these, so such forms stay unknown.
  define<T>("add.rn", {type}, [](In x) { return x.a + x.b; });
  define<T>("sub.rn", {type}, [](In x) { return x.a - x.b; });
  define<T>("mul.rn", {type}, [](In x) { return x.a * x.b; });
  define<T>("div.rn", {type}, [](In x) { return x.a / x.b; });
  define<T>("rcp.rn", {type}, [](In x) { return 1 / x.a; });
  define<T>("fma.rn", {type}, [](In x) { return std::fma(x.a, x.b, x.c); });
  define<T>("sqrt.rn", {type}, [](In x) { return std::sqrt(x.a); });
  define<T>("neg", {type}, [](In x) { return -x.a; });
  define<T>("abs", {type}, [](In x) { return std::abs(x.a); });
  define<T>("min", {type}, [](In x) { return std::fmin(x.a, x.b); });
  define<T>("max", {type}, [](In x) { return std::fmax(x.a, x.b); });
  define(std::string("cvt.rn") + type, {".u16", ".u32", ".s16", ".s32", ".s64"}, [](const Inputs<uint64_t>& x) {
    return static_cast<T>(static_cast<int64_t>(x.instruction.source_type.extend(x.a)));
  });
}

// The first input goes to the high half.
template <DataType kType, int kBits>
uint64_t pair_of(double high, double low) {
  const auto code = [](double value) {
    if (std::isnan(value)) return (uint64_t{1} << (kBits - 1)) - 1;
    static const double kLargest = kBits == 8 ? reference::largest_of(kType) : INFINITY;
    return code_of(kType, std::clamp(value, -kLargest, kLargest));
  };
  return code(high) << kBits | code(low);
}

void define_conversions() {
  using In = const Inputs<float>&;
  const auto alone = {""};
  define<float>("cvt.f64.f32", alone, [](In x) { return double{x.a}; });
  define<double>("cvt.rn.f32.f64", alone, [](const Inputs<double>& x) { return static_cast<float>(x.a); });
  define<float>("cvt.rni.s32.f32", alone, [](In x) {
    return std::isnan(x.a) ? 0 : static_cast<int32_t>(std::clamp<double>(std::rint(x.a), INT32_MIN, INT32_MAX));
  });
  define<int32_t>("cvt.pack.sat.s8.s32.b32", alone, [](const Inputs<int32_t>& x) {
    const auto byte = [](int32_t value) { return std::clamp(value, -128, 127) & 0xFF; };
    return x.raw_c << 16 | byte(x.a) << 8 | byte(x.b);
  });
  define<float>("cvt.f32.f16", alone, [](In x) { return static_cast<float>(value_of(float16, x.raw_a & 0xFFFF)); });
  define<float>("cvt.rn.f16x2.f32", alone, [](In x) { return pair_of<float16, 16>(x.a, x.b); });
  define<float>("cvt.rn.bf16x2.f32", alone, [](In x) { return pair_of<bfloat16, 16>(x.a, x.b); });
  define<float>("cvt.rn.satfinite.e4m3x2.f32", alone, [](In x) { return pair_of<e4m3, 8>(x.a, x.b); });
  define<float>("cvt.rn.satfinite.e5m2x2.f32", alone, [](In x) { return pair_of<e5m2, 8>(x.a, x.b); });
  define<float>("cvt.rn.f16x2.e4m3x2", alone, [](In x) {
    return pair_of<float16, 16>(value_of(e4m3, x.raw_a >> 8 & 0xFF), value_of(e4m3, x.raw_a & 0xFF));
  });
  define<float>("fma.rn.bf16x2", alone, [](In x) {
    const auto half = [&](int shift) {
      const auto value = [&](uint64_t bits) { return double{from_bits<float>(bits >> shift << 16)}; };
      return value(x.raw_a) * value(x.raw_b) + value(x.raw_c);
    };
    return pair_of<bfloat16, 16>(half(16), half(0));
  });
  define<float>("max.NaN.f32", alone, [](In x) { return std::isunordered(x.a, x.b) ? NAN : std::max(x.a, x.b); });
  define<float>("max.NaN.xorsign.abs.f32", alone, [](In x) {
    if (std::isunordered(x.a, x.b)) return from_bits<float>(0x7FFFFFFF);
    return std::copysign(std::max(std::abs(x.a), std::abs(x.b)), from_bits<float>(x.raw_a ^ x.raw_b));
  });
}

}  // namespace

Compute compute_for(const std::string& opcode) {
  if (table.empty()) {
    define_integers<int16_t>({".s16"});
    define_integers<int32_t>({".s32"});
    define_integers<int64_t>({".s64"});
    define_integers<uint16_t>({".u16", ".b16"});
    define_integers<uint32_t>({".u32", ".b32"});
    define_integers<uint64_t>({".u64", ".b64"});
    define_bits();
    define_floats<float>(".f32");
    define_floats<double>(".f64");
    define_conversions();
  }
  const auto found = table.find(opcode);
  return found == table.end() ? nullptr : found->second;
}

// The operands are D, A, B and C, in 4, 4, 2 and 4 registers. Four neighbouring threads share a row of A, or a column
// of B, and take turns along k a register at a time.
void multiply_matrices(const Instruction& instruction, Register* registers) {
  const bool integer = instruction.type.is_signed;
  const int per_register = integer ? 4 : 2;
  const auto element = [&](int operand, int group, int k) -> double {
    const uint64_t word = registers[instruction.operands[operand]][4 * group + k / per_register % 4];
    if (integer) return static_cast<int8_t>(word >> 8 * (k % 4));
    return from_bits<float>(word >> 16 * (k % 2) << 16);
  };
  const int depth = 8 * per_register;
  std::array<std::array<double, 32>, 16> a;
  std::array<std::array<double, 32>, 8> b;
  for (int k = 0; k < depth; ++k) {
    const int half = 2 * k / depth;
    for (int row = 0; row < 16; ++row) a[row][k] = element(4 + 2 * half + row / 8, row % 8, k);
    for (int column = 0; column < 8; ++column) b[column][k] = element(8 + half, column, k);
  }
  std::array<Register, 4> results;
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      double sum = 0;
      for (int k = 0; k < depth; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      const uint64_t before = registers[instruction.operands[10 + i]][lane];
      results[i][lane] =
          integer ? before + static_cast<int64_t>(sum) : to_bits(static_cast<float>(sum + from_bits<float>(before)));
    }
  }
  for (int i = 0; i < 4; ++i) registers[instruction.operands[i]] = results[i];
}

}  // namespace support::ptx
