// Kernels for fp16 and bf16 weights, of which a word holds two, and for 8-bit weights that are decoded to those.
#pragma once

#include "cpu/matmul/kernels/tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <DataType kType>
struct SixteenBitDot : FloatDot {
  static constexpr TypeSet kXTypes = kType;
  static constexpr TypeSet kWeightTypes = kType;
  static constexpr EnumSet<Scaling> kScalings = Scaling::none;
  static constexpr int kCodes = 2;

  explicit SixteenBitDot(const CodeTable& /*table*/) {}
};

// The product of two such values is exact in fp32, unless it leaves fp32's range.
template <DataType kType>
struct WidenedDot : SixteenBitDot<kType> {
  static constexpr int kSteps = 2;

  using SixteenBitDot<kType>::SixteenBitDot;

  static void expand(U32 words, U32 (&operands)[kSteps]) {
    if constexpr (kType == DataType::bfloat16) {
      operands[0] = words << 16;
      operands[1] = words & 0xFFFF0000;
    } else {
      operands[0] = as<U32>(from_float16(narrow_to_halves(words & 0xFFFF)));
      operands[1] = as<U32>(from_float16(narrow_to_halves(words >> 16)));
    }
  }

  static F32 add(F32 sum, U32 weights, U32 x) { return multiply_add(as<F32>(weights), as<F32>(x), sum); }
};

[[gnu::flatten]] inline void pack_pairs_from_kn(const std::byte* values, int64_t stride, int64_t bytes,
                                                uint32_t /*flip*/, std::byte* panel, int64_t stream_stride,
                                                Prefetcher& shared_ahead) {
  Prefetcher ahead = shared_ahead;
  for (int64_t word = 0; word < bytes / kWordBytes; ++word) {
    const std::byte* const line = values + 2 * word * stride;
    unrolled<kPanelVectors>([&](int stream) {
      const WholeVector at{stream * kLanes};
      store_bits(widen(load_bits<Halves>(line, at)) | widen(load_bits<Halves>(line + stride, at)) << 16,
                 panel + stream * stream_stride + word * kVectorBytes);
    });
    unrolled<(kParts + 1) / 2>([&](int) { ahead.fetch(); });
  }
  shared_ahead = ahead;
}

// `value_of(words, index)` gives the index-th code of each word.
template <DataType kType, typename ValueOf>
void decode_words(const DecodeJob job, const ValueOf& value_of) {
  for (int64_t stream = 0; stream < kPanelVectors; ++stream) {
    const F32 scales = load_bits<F32>(job.scales + stream * kLanes);
    const F32 offsets = load_bits<F32>(job.offsets + stream * kLanes);
    const std::byte* const codes = job.codes.start + stream * job.codes.stride;
    std::byte* const panel = job.panel + stream * job.stream_stride;
    for (int64_t word = job.depths.begin / kWordBytes; word * kWordBytes < job.depths.end; ++word) {
      const U32 words = load_bits<U32>(codes + word * kVectorBytes);
      const auto bits = [&](int index) {
        // Padding must stay zero, whatever the offsets and the scales are.
        if (word * kWordBytes + index >= job.depths.end) return U32{};
        const F32 value = (value_of(words, index) + offsets) * scales;
        return kType == DataType::float16 ? widen(to_float16(value)) : to_bfloat16(value);
      };
      unrolled<2>([&](int pair) {
        store_bits(bits(2 * pair) | bits(2 * pair + 1) << 16, panel + (2 * word + pair) * kVectorBytes);
      });
    }
  }
}

template <DataType kType>
[[gnu::flatten]] void decode_panel(const DecodeJob& job) {
  if (job.type == DataType::int8)
    return decode_words<kType>(job,
                               [](U32 words, int index) { return to_float(as<I32>(words << (24 - 8 * index)) >> 24); });
  decode_words<kType>(job, [values = job.table->bf16.data()](U32 words, int index) {
    U32 bits{};
    unrolled<kLanes>([&](int lane) { bits[lane] = values[words[lane] >> (8 * index) & 0xFF]; });
    return as<F32>(bits << 16);
  });
}

template <typename Dot>
void add_sixteen_bit_kernel(Kernels& kernels) {
  MatmulKernel kernel = Tiles<Dot>::record();
  kernel.decoder = {kernel.panel_packers, decode_panel<*Dot::kWeightTypes.begin()>};
  kernel.panel_packers.from_kn = pack_pairs_from_kn;
  kernels.matmuls.add(kernel);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
