// Quantized tensors: codes, scales, and what one scale covers. An element's value is its code times its scale.
// docs/formats.md describes the number formats and the quantizers' arithmetic.
#pragma once

#include <memory>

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
};

// An element type with a granularity. MX goes with e4m3, e5m2 and e2m1; the others with int8, e4m3, e5m2 and hifloat8.
struct Scheme {
  DataType type;
  Granularity granularity;

  static const Scheme int8, fp8_e4m3, fp8_e5m2, hif8, fp8_block, mxfp8, mxfp4;

  // The scheme for activations that meet weights in this one. Each token gets scales of its own.
  [[nodiscard]] constexpr Scheme for_activations() const {
    if (granularity == Granularity::block_128x128) return {type, Granularity::block_1x128};
    return {type, granularity == Granularity::tensor ? Granularity::row : granularity};
  }

  friend bool operator==(Scheme, Scheme) = default;
};

inline constexpr Scheme Scheme::int8{DataType::int8, Granularity::row};
inline constexpr Scheme Scheme::fp8_e4m3{DataType::e4m3, Granularity::row};
inline constexpr Scheme Scheme::fp8_e5m2{DataType::e5m2, Granularity::row};
inline constexpr Scheme Scheme::hif8{DataType::hifloat8, Granularity::row};
inline constexpr Scheme Scheme::fp8_block{DataType::e4m3, Granularity::block_128x128};
inline constexpr Scheme Scheme::mxfp8{DataType::e4m3, Granularity::mx};
inline constexpr Scheme Scheme::mxfp4{DataType::e2m1, Granularity::mx};

// Fill one in to wrap a checkpoint's arrays, or get one from allocate() or quantize(). Copies share their memory.
struct Quantized {
  // FP4 codes have an even k, a last stride of 1, and otherwise even strides.
  View codes;
  // e8m0 for MX. Otherwise float32, or as an input also float16 or bfloat16.
  View scales;
  Granularity granularity;
  // Keeps the memory alive; empty where the caller does.
  std::shared_ptr<void> owner{};
};

// Row-major codes and scales that own their memory, with no values yet. MX scales are padded.
[[gnu::visibility("default")]] Quantized allocate(Context& context, const Dims& shape, Scheme scheme);

// `values` is float32, float16 or bfloat16. Each scale maps the largest size that it covers to the type's largest
// value, or in MX to its largest power of two. Codes round to nearest and saturate. What a scale covers gets a NaN
// scale and zero codes if it holds a NaN or an infinity.
[[gnu::visibility("default")]] Quantized quantize(Context& context, const View& values, Scheme scheme);
[[gnu::visibility("default")]] void quantize(Context& context, const View& values, const Quantized& result);

// Multiplies in float32 and rounds to `result`'s type: float32, float16 or bfloat16.
[[gnu::visibility("default")]] void dequantize(Context& context, const Quantized& quantized, const View& result);

}  // namespace qfuse
