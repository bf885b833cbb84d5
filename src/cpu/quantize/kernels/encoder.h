// From vectors of fp32 values to the codes of a format.
#pragma once

#include "cpu/codes.h"
#include "cpu/isa/small_floats.h"
#include "cpu/quantize/kernels/int4.h"

namespace qfuse::cpu::QFUSE_TARGET {

// Stores a vector of finite values as codes.
template <typename Format>
class Encoder {
 public:
  void operator()(F32 value, std::byte* codes, auto at) const {
    if constexpr (formats::kBitsOf<Format> == 8) {
      store_bits(bytes_for(value), codes, at);
    } else {
      using Pairs [[gnu::vector_size(kLanes)]] = uint16_t;
      using Joined [[gnu::vector_size(kLanes / 2)]] = uint8_t;
      const auto pairs = as<Pairs>(bytes_for(value));
      const Joined joined = __builtin_convertvector(pairs | pairs >> 4, Joined);
      std::memcpy(codes + at.first / 2, &joined, at.count / 2);
    }
  }

  // One code in each byte.
  [[nodiscard]] Bytes bytes_for(F32 value) const {
    if constexpr (formats::kTypeOf<Format> == DataType::int8) {
      return round_to_int8(value);
    } else if constexpr (formats::kTypeOf<Format> == DataType::int4) {
      return round_to_int8(clamped(value, splat(Format::kLeast), splat(Format::kLargest))) & 0xF;
    } else if constexpr (HasEncodingTable<Format>) {
      uint32_t indices[kLanes];
      store_bits(as<U32>(value) >> (32 - Format::kDecidingBits), indices);
      uint8_t codes[kLanes];
      unrolled<kLanes>([&](int lane) { codes[lane] = table_[indices[lane]]; });
      return load_bits<Bytes>(codes);
    } else {
      return narrow_to_bytes(codes_of<Format>(value));
    }
  }

 private:
  const uint8_t* table_ = HasEncodingTable<Format> ? encoding_table(formats::kTypeOf<Format>) : nullptr;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
