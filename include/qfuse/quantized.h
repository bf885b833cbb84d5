// Quantized tensors: codes, scales, and what one scale covers. An element's value is its code, less any
// zero point, times its scale. docs/formats.md describes the number formats and the quantizers' arithmetic.
#pragma once

#include <memory>
#include <optional>

#include "qfuse/context.h"
#include "qfuse/view.h"

namespace qfuse {

// For codes of shape (..., r, k), with cd(a, b) = ceil(a / b), the scales have the shape shown.
enum class Granularity : uint8_t {
  tensor,         // any shape with one element
  row,            // (..., r) or (..., r, 1)
  block_1x128,    // (..., r, cd(k, 128))
  block_128x128,  // (..., cd(r, 128), cd(k, 128))
  mx,             // (..., r, cd(k, 32)), or padded to an even count as CANN has them; one E8M0 for 32 elements
  block_1x32,     // (..., r, cd(k, 32))
  block_1x64,     // (..., r, cd(k, 64))
};

// An element type with a granularity. MX goes with e4m3, e5m2 and e2m1, and the others with int8, e4m3, e5m2 and
// hifloat8. Int4 goes with row and the three blocks of one row.
struct Scheme {
  DataType type;
  Granularity granularity;
  // As in Quantized.
  bool ceil_scales = false;
  bool rotated = false;

  static const Scheme int8, fp8_e4m3, fp8_e5m2, hif8, fp8_block, mxfp8, mxfp4, mxfp8_ceil, int8_group, int4;

  // The usual scheme for activations that meet weights in this one. Each token gets scales of its own.
  [[nodiscard]] constexpr Scheme for_activations() const {
    using enum Granularity;
    const bool in_groups = granularity == block_1x32 || granularity == block_1x64 || granularity == block_1x128;
    if (type == DataType::int4 || (type == DataType::int8 && in_groups))
      return {DataType::int8, block_1x32, false, rotated};
    const Granularity of_tokens = granularity == block_128x128 ? block_1x128
                                  : granularity == tensor      ? row
                                                               : granularity;
    return {type, of_tokens, ceil_scales, rotated};
  }

  [[nodiscard]] constexpr Scheme with_rotation() const { return {type, granularity, ceil_scales, true}; }

  friend bool operator==(Scheme, Scheme) = default;
};

inline constexpr Scheme Scheme::int8{DataType::int8, Granularity::row};
inline constexpr Scheme Scheme::fp8_e4m3{DataType::e4m3, Granularity::row};
inline constexpr Scheme Scheme::fp8_e5m2{DataType::e5m2, Granularity::row};
inline constexpr Scheme Scheme::hif8{DataType::hifloat8, Granularity::row};
inline constexpr Scheme Scheme::fp8_block{DataType::e4m3, Granularity::block_128x128};
inline constexpr Scheme Scheme::mxfp8{DataType::e4m3, Granularity::mx};
inline constexpr Scheme Scheme::mxfp4{DataType::e2m1, Granularity::mx};
inline constexpr Scheme Scheme::mxfp8_ceil{DataType::e4m3, Granularity::mx, true};
inline constexpr Scheme Scheme::int8_group{DataType::int8, Granularity::block_1x32};
inline constexpr Scheme Scheme::int4{DataType::int4, Granularity::block_1x32};

// Fill one in to wrap a checkpoint's arrays, or get one from allocate() or quantize(). Copies share their memory.
struct Quantized {
  // 4-bit codes have an even k, a last stride of 1, and otherwise even strides.
  View codes;
  // e8m0 for MX. Otherwise the quantizers write float32, or for int4 bfloat16. As an input it may be float32, float16
  // or bfloat16, and for blocks of 128 float8 codes also e8m0.
  View scales;
  Granularity granularity;
  // Keeps the memory alive; empty where the caller does.
  std::shared_ptr<void> owner{};
  // For int8 and int4 codes whose scales each cover a part of one row, or all of it. They are int8, in the codes'
  // range, and have the scales' shape. The int4 quantizer needs them, and the others take none.
  std::optional<View> zero_points{};
  // A quantizer that writes MX scales here rounds them up, so that no code saturates.
  bool ceil_scales = false;
  // The codes stand for the values after each whole 32 along k was multiplied by a normalized Hadamard matrix, which
  // spreads an outlier over its neighbours. Quantizers apply it, and dequantize undoes it. In `linear` it cancels, so
  // both sides must have it, or neither.
  bool rotated = false;
};

// Row-major codes and scales that own their memory, with no values yet. MX scales are padded.
[[gnu::visibility("default")]] Quantized allocate(Context& context, const Dims& shape, Scheme scheme);

struct QuantizeOptions {
  // For float scales, the code to which each takes the largest size that it covers. By default that is the type's
  // largest, or 15 for hifloat8, whose larger values are coarse. For int4 it replaces the search, and zero points are
  // 0.
  std::optional<double> largest{};
};

// `values` is float32, float16 or bfloat16. An MX scale takes the largest size that it covers to the type's largest
// power of two. Int4 searches for the scale and the zero point of each block, and cannot have whole rows. Codes round
// to nearest and saturate. What a scale covers gets a NaN scale and zero codes if it holds a NaN or an infinity.
[[gnu::visibility("default")]] Quantized quantize(Context& context, const View& values, Scheme scheme);
[[gnu::visibility("default")]] void quantize(Context& context, const View& values, const Quantized& result);
[[gnu::visibility("default")]] void quantize(Context& context, const View& values, const Quantized& result,
                                             const QuantizeOptions& options);

// Multiplies in float32 and rounds to `result`'s type: float32, float16 or bfloat16.
[[gnu::visibility("default")]] void dequantize(Context& context, const Quantized& quantized, const View& result);

}  // namespace qfuse
