// An EncodeJob: a quick loop for the usual cases, and a general one for the rest.
#pragma once

#include "cpu/quantize/kernels/encoder.h"
#include "cpu/rows/kernels/sweep.h"

namespace qfuse::cpu::QFUSE_TARGET {

// Keeps a NaN.
inline F32 limited(F32 value, float least, float most) {
  return value < least ? splat(least) : value > most ? splat(most) : value;
}

// The value of the code that a directed rounding gives. It works on sizes, counted in steps of the format.
template <typename Format>
F32 on_grid(F32 value, CodeRounding rounding) {
  const F32 size = limited(as<F32>(magnitudes(value)), 0, 256);
  F32 step = splat(1.0F);
  if constexpr (formats::kTypeOf<Format> == DataType::e2m1) step = size < 2 ? splat(0.5F) : size < 4 ? step : step * 2;
  const F32 steps = size / step;
  const F32 nearest = nearest_integers(steps);
  const F32 below = nearest > steps ? nearest - 1 : nearest;
  I32 up{};
  if (rounding == CodeRounding::away) up = steps - below >= 0.5F;
  if (rounding == CodeRounding::floor) up = steps > below && value < 0;
  if (rounding == CodeRounding::ceil) up = steps > below && value > 0;
  return as<F32>(as<U32>((up != 0 ? below + 1 : below) * step) | (as<U32>(value) & formats::kFloat32Sign));
}

template <typename Vector>
auto concatenated(Vector a, Vector b) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) { return __builtin_shufflevector(a, b, kIndex...); }
  (std::make_integer_sequence<int, 2 * sizeof(Vector)>());
}

template <typename Format, typename Values>
[[gnu::flatten, gnu::noinline]] void write_codes(const EncodeJob job, const RowTraffic ahead, const Values values) {
  constexpr DataType kType = formats::kTypeOf<Format>;
  const Encoder<Format> encoder;
  const Output output(job.codes, ahead.traffic.past_caches);
  const auto numbers = [](F32 value) { return nan_lanes(value) != 0 ? F32{} : value; };
  const auto bytes_for = [&](F32 value) {
    // A table has a code for infinity, where the other formats saturate.
    if constexpr (HasEncodingTable<Format>) value = limited(value, -Format::kLargest, Format::kLargest);
    Bytes bytes = encoder.bytes_for(numbers(value));
    if constexpr (kFloat8Types.contains(kType)) {
      constexpr uint32_t kNaN = Format::encode(formats::float_of_bits(formats::kFloat32NaN));
      if (job.keep_nan) bytes |= narrow_to_bytes(as<U32>(nan_lanes(value)) & kNaN);
    }
    return bytes;
  };
  const auto put_vector = [&](auto at, F32 value) {
    if constexpr (kType == DataType::e2m1) {
      encoder(numbers(value), job.codes, at);
    } else {
      store_bits(bytes_for(value), job.codes, at);
    }
  };
  const auto put_step = [&](int64_t first, const Step& step) {
    if constexpr (kType == DataType::int8) {
      output.put(round_to_int8(step), first);
    } else if constexpr (kType == DataType::e2m1) {
      unrolled<kStepVectors>([&](int part) { put_vector(WholeVector{first + part * kLanes}, step[part]); });
    } else {
      output.put(as<U32>(concatenated(concatenated(bytes_for(step[0]), bytes_for(step[1])),
                                      concatenated(bytes_for(step[2]), bytes_for(step[3])))),
                 first);
    }
  };
  sweep(job.count, ahead, values, put_step, put_vector);
}

template <typename Format>
void encode_from(int64_t start, EncodeJob job, const RowTraffic& ahead) {
  static constexpr TypeSet kDirected{DataType::int8, DataType::e2m1};
  job.count -= start;
  job.codes += start;
  write_codes<Format>(job, ahead, [job, start](auto at) {
    at.first += start;
    const auto parameter = [&](const float* array) {
      return job.log_sharing == 0 ? load_bits<F32>(array, at) : splat(array[at.first >> job.log_sharing]);
    };
    F32 value = with_float_type(job.values.type, [&]<DataType kType>() { return load<kType>(job.values.data, at); });
    value = job.divide ? value / parameter(job.scales) : value * parameter(job.scales);
    if (job.offsets != nullptr) value += parameter(job.offsets);
    if constexpr (kDirected.contains(formats::kTypeOf<Format>)) {
      if (job.rounding != CodeRounding::nearest) [[unlikely]]
        value = on_grid<Format>(value, job.rounding);
    }
    return value;
  });
}

// Adding a float whose last place is the format's step there rounds |value| to whole steps. The sum's lower half then
// counts them, and its upper half has the exponent from which they count. This joins the two, as the code times
// 2^kSpareBits plus a constant.
template <typename Format>
constexpr int kSpareBits = Format::kDroppedBits - 16;

template <typename Format>
I32 shifted_code(F32 value) {
  const I32 size = magnitudes(value);
  const I32 power =
      greater(size, as<I32>(splat(Format::kSmallestNormal))) & static_cast<int32_t>(formats::kFloat32Infinity);
  const F32 sum = multiply_add(as<F32>(power), splat(static_cast<float>(1 << Format::kDroppedBits)), as<F32>(size));
  return multiply_pairs(as<I16>(sum), as<I16>(splat(1U << 16 | 1U << kSpareBits<Format>)));
}

// For values that are not NaN.
template <typename Format>
U32 codes_of_step(const Step& step) {
  if constexpr (formats::kTypeOf<Format> == DataType::int8) {
    return round_to_int8(step);
  } else {
    constexpr int kZero = (formats::bits_of_float(Format::kSmallestNormal) >> Format::kDroppedBits) +
                          (Format::kDroppedBits << Format::kMantissaBits);
    // With this added, packing saturates at the largest code.
    constexpr int kHeadroom = INT8_MAX - Format::kLargestCode;
    const auto sizes = [&](int part) {
      return (pack(shifted_code<Format>(step[part]), shifted_code<Format>(step[part + 1])) >>
              kSpareBits<Format>)+(kHeadroom - kZero);
    };
    const Octets signs = pack(pack(as<I32>(step[0]), as<I32>(step[1])), pack(as<I32>(step[2]), as<I32>(step[3])));
    const auto words = as<U32>((pack(sizes(0), sizes(2)) - kHeadroom) | (signs & 0x80));
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(words, words, (kLane % (kLanes / 4) * 4 + kLane / (kLanes / 4))...);
    }
    (std::make_integer_sequence<int, kLanes>());
  }
}

// Encodes a run's whole steps in a loop without choices, and returns how many elements those have. If some value was
// huge or not finite, it returns 0, and the run must be written again.
template <typename Format, typename Values>
[[gnu::flatten, gnu::noinline]] int64_t encode_steps(const EncodeJob job, const RowTraffic ahead, const Values values) {
  const int64_t count = job.count / (kStepVectors * kLanes) * (kStepVectors * kLanes);
  const Output output(job.codes, ahead.traffic.past_caches);
  F32 total{};
  in_two_stages(count, values, [&](int64_t first, const Step& step) {
    fetch_ahead(ahead, first);
    total = multiply_add(step[0], step[1], multiply_add(step[2], step[3], total));
    output.put(codes_of_step<Format>(step), first);
  });
  LargestMagnitude largest;
  largest.include(total);
  return largest.value() <= FLT_MAX ? count : 0;
}

using Reciprocals = float[kRowRun / kBlockSide];

// Whether each step has one scale, whose reciprocal can stand in for the division.
inline bool find_reciprocals(const EncodeJob& job, Reciprocals& reciprocals) {
  if (!kFusedMultiplyAdd || job.log_sharing < 7) return false;
  const int64_t count = ((job.count - 1) >> job.log_sharing) + 1;
  const float* const scales = job.scales;
  int slow = 0;
  for (int64_t index = 0; index < count; ++index) {
    slow |= static_cast<int>(!has_quick_quotients(scales[index]));
    reciprocals[index] = 1 / scales[index];
  }
  return slow == 0;
}

template <typename Format, DataType kType>
int64_t encode_usual_steps(const EncodeJob& job, const RowTraffic& ahead) {
  const auto each = [&](const auto& scaled) {
    return encode_steps<Format>(job, ahead, [scaled, values = job.values.data](int64_t first, Step& step) {
      read_step([&](auto at) { return scaled(load<kType>(values, at), at); }, first, step);
    });
  };
  const auto plus_offset = [offsets = job.offsets](F32 value, auto at) {
    return offsets == nullptr ? value : value + load_bits<F32>(offsets, at);
  };
  const float* const scales = job.scales;
  const int shift = job.log_sharing;
  if (shift == 0 && job.divide)
    return each([=](F32 value, auto at) { return plus_offset(value / load_bits<F32>(scales, at), at); });
  if (shift == 0) return each([=](F32 value, auto at) { return plus_offset(value * load_bits<F32>(scales, at), at); });
  if (job.offsets != nullptr) return 0;
  if (!job.divide) return each([=](F32 value, auto at) { return value * scales[at.first >> shift]; });
  Reciprocals found;
  if (!find_reciprocals(job, found)) return 0;
  // Markstein's step gives the quotient's own bits. In this form it also keeps the sign of a zero.
  return encode_steps<Format>(job, ahead, [=, &found, values = job.values.data](int64_t first, Step& step) {
    const F32 scale = splat(scales[first >> shift]);
    const F32 reciprocal = splat(found[first >> shift]);
    read_step(
        [&](auto at) {
          const F32 value = load<kType>(values, at);
          const F32 estimate = value * reciprocal;
          return multiply_add(-multiply_add(estimate, scale, -value), reciprocal, estimate);
        },
        first, step);
  });
}

template <typename Format>
void encode(const EncodeJob& job, RowTraffic ahead) {
  int64_t done = 0;
  if constexpr (formats::kBitsOf<Format> == 8 && !HasEncodingTable<Format>) {
    if (job.rounding == CodeRounding::nearest)
      done = with_float_type(job.values.type,
                             [&]<DataType kType>() { return encode_usual_steps<Format, kType>(job, ahead); });
  }
  if (done < job.count) encode_from<Format>(done, job, ahead);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
