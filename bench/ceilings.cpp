#include "ceilings.h"

#include <omp.h>

#include "qfuse/info.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define WIDEST_VECTORS gnu::target_clones("avx512f", "avx2", "default")
#else
#define WIDEST_VECTORS gnu::noinline
#endif

namespace bench {
namespace {

using Line [[gnu::vector_size(64)]] = uint64_t;

[[WIDEST_VECTORS]] uint64_t read_lines(const Line* lines, int64_t count, int64_t streams, int64_t ahead) {
  // An odd length keeps the streams out of each other's cache sets.
  const int64_t length = (count / streams - 1) | 1;
  Line folded{};
  for (int64_t line = 0; line < length; ++line) {
    for (int64_t stream = 0; stream < streams; ++stream) {
      if (ahead > 0) __builtin_prefetch(lines + stream * length + line + ahead, 0, 2);
      folded ^= lines[stream * length + line];
    }
  }
  return folded[0] ^ folded[7];
}

template <typename Store>
[[gnu::always_inline]] inline void move_lines(const Line* first, const Line* second, Line* sum, Line* codes,
                                              int64_t pairs, Store store) {
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const Line low = first[2 * pair] + second[2 * pair];
    const Line high = first[2 * pair + 1] + second[2 * pair + 1];
    store(sum + 2 * pair, low);
    store(sum + 2 * pair + 1, high);
    store(codes + pair, low ^ high);
  }
}

[[WIDEST_VECTORS]] void move_plainly(const Line* first, const Line* second, Line* sum, Line* codes, int64_t pairs) {
  move_lines(first, second, sum, codes, pairs, [](Line* place, const Line& value) { *place = value; });
}

#if defined(__x86_64__)
[[WIDEST_VECTORS]] void move_streaming(const Line* first, const Line* second, Line* sum, Line* codes, int64_t pairs) {
  move_lines(first, second, sum, codes, pairs, [](Line* place, const Line& value) {
    for (int part = 0; part < 4; ++part)
      _mm_stream_si128(reinterpret_cast<__m128i*>(place) + part, reinterpret_cast<const __m128i*>(&value)[part]);
  });
  _mm_sfence();
}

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
      share_out(buffer.bytes() / 64, [&](int64_t first, int64_t count) {
        const uint64_t folded = read_lines(buffer.as<Line>() + first, count, way.first, way.second);
        asm volatile("" : : "r"(folded));
      });
    }));
  }
  return loops;
}

std::vector<Work> move_loops(const Memory& first, const Memory& second, const Memory& sum, const Memory& codes,
                             int64_t count) {
  const auto loop = [&](auto* move) {
    return repeat([=](int64_t /*turn*/) {
      share_out(count / 64, [&](int64_t pair, int64_t pairs) {
        move(first.as<Line>() + 2 * pair, second.as<Line>() + 2 * pair, sum.as<Line>() + 2 * pair,
             codes.as<Line>() + pair, pairs);
      });
    });
  };
#if defined(__x86_64__)
  return {loop(move_plainly), loop(move_streaming)};
#else
  return {loop(move_plainly)};
#endif
}

Work multiply_loop([[maybe_unused]] bool integer, [[maybe_unused]] int64_t multiplications) {
#if defined(__x86_64__)
  const std::string kernels = qfuse::instruction_set();
  if (kernels.starts_with(integer ? "avx512+vnni" : "avx512")) {
    const Instruction instruction = integer ? kInt8 : kernels.ends_with("bf16") ? kBf16 : kFp32;
    return repeat([=](int64_t /*turn*/) {
      share_out(multiplications / instruction / kChains,
                [=](int64_t /*first*/, int64_t turns) { multiply_registers(instruction, turns); });
    });
  }
#endif
  return {};
}

}  // namespace bench
