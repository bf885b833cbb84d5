// The arithmetic of the exchanges. Each step is one correctly rounded operation, so every instruction set agrees.
#include "cpu/isa/small_floats.h"
#include "cpu/kernels.h"
#include "exchange/wire.h"
#include "formats/e4m3.h"
#include "formats/e5m2.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

template <Reduction kReduction>
F32 reduced(F32 a, F32 b) {
  if (kReduction == Reduction::sum) return a + b;
  if (kReduction == Reduction::product) return a * b;
  return ((kReduction == Reduction::max ? a > b : a < b) | nan_lanes(a)) != 0 ? a : b;
}

template <DataType kType, Reduction kReduction>
[[gnu::flatten]] void reduce(const std::byte* const* runs, int ranks, WireScales /*scales*/, int64_t count,
                             std::byte* result) {
  for_each_vector(count, [=](auto at) {
    F32 total = load<kType>(runs[0], at);
    for (int rank = 1; rank < ranks; ++rank) total = reduced<kReduction>(total, load<kType>(runs[rank], at));
    store<kType>(total, result, at);
  });
}

// A rank's y, short of its last rounding.
template <DataType kType, typename Lanes>
F32 partial_result(const float* product, const std::byte* addend, Lanes at) {
  const F32 p = load_bits<F32>(product, at);
  return addend == nullptr ? p : rounded_to<kType>(p) + load<kType>(addend, at);
}

template <DataType kType>
[[gnu::flatten]] void encode_plain(const float* product, const std::byte* addend, WireScales /*scales*/, int64_t count,
                                   std::byte* wire) {
  for_each_vector(count, [=](auto at) { store<kType>(partial_result<kType>(product, addend, at), wire, at); });
}

template <DataType kType>
struct Int8Codec {
  // The chip converts to int8 by way of fp16.
  static Bytes quantized(F32 value) { return round_to_int8(rounded_to<DataType::float16>(value)); }

  [[gnu::flatten]] static void encode(const float* product, const std::byte* addend, WireScales scales, int64_t count,
                                      std::byte* wire) {
    for_each_vector(count, [=](auto at) {
      const F32 y = rounded_to<kType>(partial_result<kType>(product, addend, at));
      store_bits(quantized(y / load<kType>(scales.partial, at)), wire, at);
    });
  }

  [[gnu::flatten]] static void combine(const std::byte* const* runs, int ranks, WireScales scales, int64_t count,
                                       std::byte* result) {
    for_each_vector(count, [=](auto at) {
      F32 total{};
      for (int rank = 0; rank < ranks; ++rank) total += from_int8(load_bits<Bytes>(runs[rank], at));
      store_bits(quantized(total * (load<kType>(scales.partial, at) / load<kType>(scales.sum, at))), result, at);
    });
  }

  [[gnu::flatten]] static void decode(const std::byte* wire, WireScales scales, int64_t count, std::byte* output) {
    for_each_vector(count, [=](auto at) {
      store<kType>(from_int8(load_bits<Bytes>(wire, at)) * load<kType>(scales.sum, at), output, at);
    });
  }
};

// One piece on the FP8 wire, as exchange/wire.h lays it out. Its codes are always finite.
template <typename Format>
struct Fp8Piece {
  static constexpr int64_t kScaleBytes = exchange::kFp8ScaleBytes;

  // Calls `body(first_column, columns, offset_on_the_wire)`.
  template <typename Body>
  static void for_each(int64_t count, const Body& body) {
    for (int64_t first = 0, offset = 0; first < count; first += kPieceColumns, offset += exchange::kFp8PieceBytes) {
      body(first, count - first < kPieceColumns ? count - first : kPieceColumns, offset);
    }
  }

  // `values_at` gives zero for lanes past the end.
  template <typename Values>
  static void write(int64_t count, std::byte* piece, const Values& values_at) {
    F32 values[kPieceColumns / kLanes];
    LargestMagnitude largest;
    for_each_vector(count, [&](auto at) { largest.include(values[at.first / kLanes] = within(at, values_at(at))); });
    const float quotient = largest.value() / Format::kLargest;
    const float scale = quotient == 0 ? 1 : quotient <= __FLT_MAX__ ? quotient : __builtin_nanf("");
    std::memcpy(piece, &scale, kScaleBytes);
    for_each_vector(count, [&](auto at) {
      store_bits(narrow_to_bytes(codes_of<Format>(values[at.first / kLanes] / scale)), piece + kScaleBytes, at);
    });
  }

  template <typename Lanes>
  static F32 read(const std::byte* piece, Lanes at) {
    float scale = 0;
    std::memcpy(&scale, piece, kScaleBytes);
    return values_of<Format>(widen(load_bits<Bytes>(piece + kScaleBytes, at))) * scale;
  }

  [[gnu::flatten]] static void combine(const std::byte* const* runs, int ranks, WireScales /*scales*/, int64_t count,
                                       std::byte* result) {
    for_each(count, [=](int64_t /*first*/, int64_t columns, int64_t offset) {
      write(columns, result + offset, [=](auto at) {
        F32 total = read(runs[0] + offset, at);
        for (int rank = 1; rank < ranks; ++rank) total += read(runs[rank] + offset, at);
        return total;
      });
    });
  }

  template <DataType kType>
  [[gnu::flatten]] static void encode(const float* product, const std::byte* addend, WireScales /*scales*/,
                                      int64_t count, std::byte* wire) {
    for_each(count, [=](int64_t first, int64_t columns, int64_t offset) {
      write(columns, wire + offset, [=](auto at) {
        at.first += first;
        return addend == nullptr ? load_bits<F32>(product, at) : load_bits<F32>(product, at) + load<kType>(addend, at);
      });
    });
  }

  template <DataType kType>
  [[gnu::flatten]] static void decode(const std::byte* wire, WireScales /*scales*/, int64_t count, std::byte* output) {
    for_each(count, [=](int64_t first, int64_t columns, int64_t offset) {
      for_each_vector(columns,
                      [=](auto at) { store<kType>(read(wire + offset, at), output + bytes_of(kType, first), at); });
    });
  }

  template <DataType kType>
  static CodecKernels kernels() {
    return {encode<kType>, combine, decode<kType>};
  }
};

}  // namespace

void install_codecs(Kernels& kernels) {
  for_each_float_type([&]<DataType kType>() {
    const auto codec = [&](ExchangeKind kind) -> CodecKernels& {
      return kernels.codecs[static_cast<int>(kind)][kType];
    };
    codec(ExchangeKind::plain) = {encode_plain<kType>, reduce<kType, Reduction::sum>, nullptr};
    codec(ExchangeKind::int8) = {Int8Codec<kType>::encode, Int8Codec<kType>::combine, Int8Codec<kType>::decode};
    codec(ExchangeKind::e4m3) = Fp8Piece<formats::E4M3>::kernels<kType>();
    codec(ExchangeKind::e5m2) = Fp8Piece<formats::E5M2>::kernels<kType>();
    unrolled<4>([&](auto index) { kernels.reductions[index][kType] = reduce<kType, static_cast<Reduction>(index())>; });
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
