#include "ceilings.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "qfuse/info.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace bench {
namespace {

constexpr int kLineBytes = 64;

using Vector16 [[gnu::vector_size(16)]] = long long;

#if defined(__x86_64__)
using Vector32 [[gnu::vector_size(32)]] = long long;
using Vector64 [[gnu::vector_size(64)]] = long long;

[[gnu::target("avx512f"), gnu::flatten]] void on_avx512(const auto& loop) { loop.template operator()<Vector64>(); }
[[gnu::target("avx2"), gnu::flatten]] void on_avx2(const auto& loop) { loop.template operator()<Vector32>(); }

[[gnu::target("avx512f")]] void stream(Vector64* place, const Vector64& value) { _mm512_stream_si512(place, value); }
[[gnu::target("avx2")]] void stream(Vector32* place, const Vector32& value) { _mm256_stream_si256(place, value); }
void stream(Vector16* place, const Vector16& value) { _mm_stream_si128(place, value); }
#endif

// Runs `loop<Vector>()`, compiled for the CPU's widest registers. A vector that is wider than they are would be kept on
// the stack, and the loop would measure that.
void in_widest_vectors(const auto& loop) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return on_avx512(loop);
  if (__builtin_cpu_supports("avx2")) return on_avx2(loop);
#endif
  loop.template operator()<Vector16>();
}

// Reads `count` cache lines as several runs at once, and prefetches `ahead` lines in each.
template <typename Vector>
void read_lines(const std::byte* lines, int64_t count, int64_t runs, int64_t ahead) {
  constexpr size_t kParts = kLineBytes / sizeof(Vector);
  // An odd length keeps the runs out of each other's cache sets.
  const int64_t length = (count / runs - 1) | 1;
  Vector folded{};
  for (int64_t line = 0; line < length; ++line) {
    for (int64_t run = 0; run < runs; ++run) {
      const auto* const parts = reinterpret_cast<const Vector*>(lines) + (run * length + line) * kParts;
      if (ahead > 0) __builtin_prefetch(parts + ahead * kParts, 0, 2);
      Vector whole_line = parts[0];
      for (size_t part = 1; part < kParts; ++part) whole_line |= parts[part];
      folded ^= whole_line;
    }
  }
  [[maybe_unused]] const volatile Vector kept = folded;
}

struct Arrays {
  Memory first, second, sum, codes;
};

// Makes `count` cache lines of codes from line `start` on. The other arrays have two lines for each.
template <typename Vector>
void move_lines(const Arrays& arrays, int64_t start, int64_t count, const auto& store) {
  constexpr int64_t kParts = kLineBytes / sizeof(Vector);
  const auto* const first = reinterpret_cast<const Vector*>(arrays.first.data());
  const auto* const second = reinterpret_cast<const Vector*>(arrays.second.data());
  auto* const sum = reinterpret_cast<Vector*>(arrays.sum.data());
  auto* const codes = reinterpret_cast<Vector*>(arrays.codes.data());
  for (int64_t index = start * kParts; index < (start + count) * kParts; ++index) {
    const Vector low = first[2 * index] | second[2 * index];
    const Vector high = first[2 * index + 1] | second[2 * index + 1];
    store(sum + 2 * index, low);
    store(sum + 2 * index + 1, high);
    store(codes + index, low ^ high);
  }
}

struct Lines {
  std::byte* start;
  int64_t per_step;
};

// In each step, reads a few cache lines of every input, and writes a few of every output.
template <typename Vector>
void move_steps(std::span<const Lines> inputs, std::span<const Lines> outputs, int64_t start, int64_t count,
                const auto& store) {
  constexpr int64_t kParts = kLineBytes / sizeof(Vector);
  const auto for_each_vector = [](std::span<const Lines> arrays, int64_t step, const auto& body) {
    for (const Lines lines : arrays) {
      auto* line = reinterpret_cast<Vector*>(lines.start) + step * lines.per_step * kParts;
      for (int64_t left = lines.per_step; left > 0; --left, line += kParts) {
        for (int64_t part = 0; part < kParts; ++part) body(line + part);
      }
    }
  };
  for (int64_t step = start; step < start + count; ++step) {
    Vector value{};
    for_each_vector(inputs, step, [&](const Vector* place) { value |= *place; });
    for_each_vector(outputs, step, [&](Vector* place) { store(place, value); });
  }
}

// `loop(store)` gives the work for one way of storing.
std::vector<Work> with_each_store(const auto& loop) {
  std::vector<Work> loops{loop([](auto* place, const auto& value) { *place = value; })};
#if defined(__x86_64__)
  loops.push_back(loop([](auto* place, const auto& value) { stream(place, value); }));
#endif
  return loops;
}

#if defined(__x86_64__)
constexpr int64_t kChains = 16;

#define EACH_CHAIN(instruction) \
  ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" instruction " %1, %0, %%zmm\\sum\n.endr"
#define CHAINS                                                                                                        \
  "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", \
      "xmm14", "xmm15"

// Each is the multiplications in one instruction.
enum Instruction { kInt8 = 64, kBf16 = 32, kFp32 = 16 };

[[gnu::target("avx512f")]] void multiply_registers(Instruction instruction, int64_t turns) {
  const __m512i operand = _mm512_set1_epi32(0x3F813E93);
  for (int64_t turn = 0; turn < turns; ++turn) {
    switch (instruction) {
      case kInt8: asm volatile(EACH_CHAIN("vpdpbusd") : : "v"(operand), "v"(operand) : CHAINS); break;
      case kBf16: asm volatile(EACH_CHAIN("vdpbf16ps") : : "v"(operand), "v"(operand) : CHAINS); break;
      case kFp32: asm volatile(EACH_CHAIN("vfmadd231ps") : : "v"(operand), "v"(operand) : CHAINS); break;
    }
  }
}
#endif

// Calls `body(first, count)` on each thread's share of some items.
template <typename Body>
void share_out(int64_t items, const Body& body) {
#pragma omp parallel
  {
    const int64_t count = items / omp_get_num_threads();
    body(omp_get_thread_num() * count, count);
  }
}

}  // namespace

std::vector<Work> read_loops(const std::vector<Memory>& buffers) {
  std::vector<Work> loops;
  for (const std::pair<int, int>& way : {std::pair{1, 64}, {2, 32}, {4, 0}, {4, 16}}) {
    loops.push_back(repeat([=](int64_t turn) {
      const Memory& buffer = buffers[turn % buffers.size()];
      share_out(buffer.bytes() / kLineBytes, [&](int64_t first, int64_t count) {
        in_widest_vectors([&]<typename Vector>() {
          read_lines<Vector>(buffer.data() + first * kLineBytes, count, way.first, way.second);
        });
      });
    }));
  }
  return loops;
}

std::vector<Work> move_loops(const Memory& first, const Memory& second, const Memory& sum, const Memory& codes,
                             int64_t count) {
  return with_each_store([&](auto store) {
    return repeat([=, arrays = Arrays{first, second, sum, codes}](int64_t /*turn*/) {
      share_out(count / kLineBytes, [&](int64_t start, int64_t lines) {
        in_widest_vectors([&]<typename Vector>() { move_lines<Vector>(arrays, start, lines, store); });
        std::atomic_thread_fence(std::memory_order_seq_cst);  // waits for streaming stores too
      });
    });
  });
}

std::vector<Work> move_loops(const std::vector<Memory>& inputs, const std::vector<Memory>& outputs) {
  const auto shortest = [](const std::vector<Memory>& arrays) {
    return std::ranges::min(arrays, {}, &Memory::bytes).bytes();
  };
  const int64_t steps = std::min(shortest(inputs), shortest(outputs)) / kLineBytes;
  const auto lines_of = [&](const std::vector<Memory>& arrays) {
    std::vector<Lines> lines;
    lines.reserve(arrays.size());
    for (const Memory& array : arrays) lines.push_back({array.data(), array.bytes() / kLineBytes / steps});
    return lines;
  };
  return with_each_store([&](auto store) {
    return repeat([=, kept = std::array{inputs, outputs}, read = lines_of(inputs),
                   written = lines_of(outputs)](int64_t /*turn*/) {
      share_out(steps, [&](int64_t start, int64_t count) {
        in_widest_vectors([&]<typename Vector>() { move_steps<Vector>(read, written, start, count, store); });
        std::atomic_thread_fence(std::memory_order_seq_cst);
      });
    });
  });
}

Work multiply_loop([[maybe_unused]] bool integer, [[maybe_unused]] int64_t multiplications) {
#if defined(__x86_64__)
  const std::string kernels = qfuse::instruction_set();
  if (kernels.starts_with(integer ? "avx512+vnni" : "avx512") && !(integer && kernels.ends_with("amx"))) {
    const Instruction instruction = integer ? kInt8 : kernels.find("bf16") != std::string::npos ? kBf16 : kFp32;
    return repeat([=](int64_t /*turn*/) {
      share_out(multiplications / instruction / kChains,
                [=](int64_t /*first*/, int64_t turns) { multiply_registers(instruction, turns); });
    });
  }
#endif
  return {};
}

}  // namespace bench
