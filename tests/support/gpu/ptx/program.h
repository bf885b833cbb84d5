// A kernel's PTX, as nvcc wrote it, in a form that the host can run. Only what the kernels use is known; anything else
// throws std::logic_error with the instruction's text.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace support::ptx {

constexpr int kWarpSize = 32;

// One register of each thread in a warp. An instruction reads as many low bits as its type has.
using Register = std::array<uint64_t, kWarpSize>;
// A bit for each thread of a warp.
using Mask = uint32_t;
constexpr Mask kWholeWarp = ~Mask{0};

template <typename Body>
void each_lane(Mask mask, const Body& body) {
  for (; mask != 0; mask &= mask - 1) body(__builtin_ctz(mask));
}

// As in "s32" or "bf16x2".
struct Type {
  Type() = default;
  explicit Type(std::string_view text);

  // The low bits of a register, with their sign if they have one.
  [[nodiscard]] uint64_t extend(uint64_t value) const {
    const int unused = 64 - bits;
    return is_signed ? static_cast<int64_t>(value << unused) >> unused : value << unused >> unused;
  }

  int bits = 64;
  bool is_signed = false;
};

// A thread's frame holds its local memory and the arguments of its calls.
enum class Space : uint8_t { generic, global, shared, arguments, frame };

struct Instruction;
using Compute = void (*)(const Instruction&, Register* registers, Mask);

struct Instruction {
  enum class Kind : uint8_t {
    compute,
    load,           // operands: the address, and the elements
    store,          // the same
    to_generic,     // of an address in `space`
    copy_in_frame,  // `bytes` from `offset` to `target`
    branch,
    call,   // operands: the register for the return address
    leave,  // the same
    exit,
    trap,
    barrier,
    // The rest need several threads of a warp at once. Their last operand names those.
    shuffle,
    largest,
    multiply_matrices,
  };

  Kind kind = Kind::compute;
  Compute compute = nullptr;
  int guard = -1;  // the predicate's register
  bool negated = false;
  bool counts = true;  // false for the further steps of an instruction that takes several here
  Space space = Space::generic;
  Type type;
  Type source_type;
  int64_t offset = 0;
  int64_t target = 0;
  int64_t bytes = 0;
  int operand_count = 0;
  std::array<int, 16> operands{};  // registers, the results first
  std::string_view text;
};

// A kernel, after the functions that it may call.
struct Program {
  std::vector<Instruction> code;
  int64_t start = 0;
  int registers = 0;
  std::map<uint64_t, int> constants;  // each has a register, which nothing writes
  int thread_index = 0;               // the registers of %tid.x, %ntid.x and %ctaid.x
  int block_size = 0;
  int block_index = 0;
  int most_threads = 0;
  int64_t argument_bytes = 0;
  int64_t frame_bytes = 0;
};

std::string demangled(const std::string& name);

// For the kernel whose demangled name holds `name`. The module's text has no comments, and must outlive the program.
Program parse(std::string_view module, std::string_view name);

// For an opcode that works thread by thread, such as "mad.lo.s32". Null for an unknown one.
Compute compute_for(const std::string& opcode);

// mma.sync of shape m16n8, for a whole warp.
void multiply_matrices(const Instruction& instruction, Register* registers);

}  // namespace support::ptx
