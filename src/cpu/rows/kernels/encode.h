// An EncodeJob: a quick loop for the usual cases, and a general one for the rest.
#pragma once

#include "cpu/quantize/kernels/encoder.h"
#include "cpu/rows/kernels/sizes.h"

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
I32 shifted_code(F32 positive) {
  const auto size = as<I32>(positive);
  const I32 power =
      greater(size, as<I32>(splat(Format::kSmallestNormal))) & static_cast<int32_t>(formats::kFloat32Infinity);
  const F32 sum = multiply_add(as<F32>(power), splat(static_cast<float>(1 << Format::kDroppedBits)), as<F32>(size));
  return multiply_pairs(as<I16>(sum), as<I16>(splat(1U << 16 | 1U << kSpareBits<Format>)));
}

// The codes of sizes that are not NaN, with the top bits of `signs`. Both are in the order that packing leaves: each 16
// bytes hold four codes from each vector.
template <typename Format>
U32 packed_codes(const Step& sizes, Octets signs) {
  constexpr int kZero = (formats::bits_of_float(Format::kSmallestNormal) >> Format::kDroppedBits) +
                        (Format::kDroppedBits << Format::kMantissaBits);
  // With this added, packing saturates at the largest code.
  constexpr int kHeadroom = INT8_MAX - Format::kLargestCode;
  const auto pair = [&](int part) {
    const I16 shifted = pack(shifted_code<Format>(sizes[part]), shifted_code<Format>(sizes[part + 1]));
    return (shifted >> kSpareBits<Format>)+(kHeadroom - kZero);
  };
  return as<U32>((pack(pair(0), pair(2)) - kHeadroom) | (signs & 0x80));
}

// Puts the packed words of so many vectors in order.
template <int kVectors>
U32 in_order(U32 words) {
  constexpr int kEach = kLanes / kVectors;
  constexpr int kTogether = 4 / kVectors;
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(words, words,
                                   (kLane % kEach / kTogether * 4 + kLane / kEach * kTogether + kLane % kTogether)...);
  }
  (std::make_integer_sequence<int, kLanes>());
}

// For values that are not NaN.
template <typename Format>
U32 codes_of_step(const Step& step) {
  if constexpr (formats::kTypeOf<Format> == DataType::int8) {
    return round_to_int8(step);
  } else {
    Step sizes;
    unrolled<kStepVectors>([&](int part) { sizes[part] = as<F32>(magnitudes(step[part])); });
    const Octets signs = pack(pack(as<I32>(step[0]), as<I32>(step[1])), pack(as<I32>(step[2]), as<I32>(step[3])));
    return in_order<kStepVectors>(packed_codes<Format>(sizes, signs));
  }
}

// Encodes a step of a run in two stages. `scaled(value, at)` gives what is rounded.
template <typename Format, DataType kType>
struct AnySteps {
  static void start(const std::byte* run, int64_t first, const auto& scaled, Step& step) {
    read_step([&](auto at) { return scaled(load<kType>(run, at), at); }, first, step);
  }
  static U32 finish(const std::byte* /*run*/, int64_t /*first*/, const Step& step) {
    return codes_of_step<Format>(step);
  }
};

// The same from bf16 to FP8, for positive scales that each cover whole vectors of bf16. Sizes and signs are then taken
// twice as many at a time, and packing undoes the order in which zip() widens.
template <typename Format>
struct Bfloat16Steps {
  static void start(const std::byte* run, int64_t first, const auto& scaled, Step& step) {
    unrolled<2>([&](int half) {
      const WholeVector at{first + 2 * half * kLanes};
      const auto [low, high] = zip<uint16_t>(U32{}, as<U32>(Sizes<DataType::bfloat16>::at(run + 2 * at.first)));
      step[2 * half] = scaled(as<F32>(low), at);
      step[2 * half + 1] = scaled(as<F32>(high), at);
    });
  }
  static U32 finish(const std::byte* run, int64_t first, const Step& sizes) {
    const std::byte* const values = run + 2 * first;
    const Octets signs = pack(load_bits<I16>(values), load_bits<I16>(values + kVectorBytes));
    return in_order<2>(packed_codes<Format>(sizes, signs));
  }
};

// The quicker of the two for such scales.
template <typename Format, DataType kType>
using SharedScaleSteps = std::conditional_t<kType == DataType::bfloat16 && formats::kTypeOf<Format> != DataType::int8,
                                            Bfloat16Steps<Format>, AnySteps<Format, kType>>;

// Encodes a run's whole steps in a loop without choices, and returns how many elements those have. If some value was
// huge or not finite, it returns 0, and the run must be written again.
template <typename Steps, typename Scaled>
[[gnu::flatten, gnu::noinline]] int64_t encode_steps(const EncodeJob job, const RowTraffic ahead, const Scaled scaled) {
  const int64_t count = job.count / (kStepVectors * kLanes) * (kStepVectors * kLanes);
  const Output output(job.codes, ahead.traffic.past_caches);
  F32 total{};
  in_two_stages(
      count, [&](int64_t first, Step& step) { Steps::start(job.values.data, first, scaled, step); },
      [&](int64_t first, const Step& step) {
        total = multiply_add(step[0], step[1], multiply_add(step[2], step[3], total));
        fetch_ahead(ahead, first);
        output.put(Steps::finish(job.values.data, first, step), first);
      });
  LargestMagnitude largest;
  largest.include(total);
  return largest.value() <= FLT_MAX ? count : 0;
}

inline bool has_positive_scales(const EncodeJob& job) {
  uint32_t bits = 0;
  for (int64_t index = 0; index <= (job.count - 1) >> job.log_sharing; ++index) bits |= as<uint32_t>(job.scales[index]);
  return (bits & formats::kFloat32Sign) == 0;
}

// For a scale that has_quick_quotients. Markstein's step gives the quotient's own bits, and in this form it also keeps
// the sign of a zero.
inline F32 quotient_of(F32 value, float scale, float reciprocal) {
  const F32 estimate = value * reciprocal;
  return multiply_add(-multiply_add(estimate, splat(scale), -value), splat(reciprocal), estimate);
}

using Reciprocals = float[kRowRun / kBlockSide];

// Whether they can stand in for the divisions.
inline bool find_reciprocals(const float* scales, int64_t count, Reciprocals& reciprocals) {
  int slow = 0;
  for (int64_t index = 0; index < count; ++index) {
    slow |= static_cast<int>(!has_quick_quotients(scales[index]));
    reciprocals[index] = 1 / scales[index];
  }
  return kFusedMultiplyAdd && slow == 0;
}

template <typename Format, DataType kType>
int64_t encode_usual_steps(const EncodeJob& job, const RowTraffic& ahead) {
  const auto each = [&](const auto& scaled) { return encode_steps<AnySteps<Format, kType>>(job, ahead, scaled); };
  const auto shared = [&](const auto& scaled) {
    return encode_steps<SharedScaleSteps<Format, kType>>(job, ahead, scaled);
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
  if (!job.divide) {
    const auto product = [=](F32 value, auto at) { return value * scales[at.first >> shift]; };
    return has_positive_scales(job) ? shared(product) : each(product);
  }
  Reciprocals found;
  if (shift < 7 || !find_reciprocals(scales, ((job.count - 1) >> shift) + 1, found)) return 0;
  return shared([=, &found](F32 value, auto at) {
    // By the step's start, so that its vectors share the loads.
    const int64_t index = (at.first & -(kStepVectors * kLanes)) >> shift;
    return quotient_of(value, scales[index], found[index]);
  });
}

template <typename Format>
constexpr bool kEncodesSteps = formats::kBitsOf<Format> == 8 && !HasEncodingTable<Format>;

template <typename Format>
void encode(const EncodeJob& job, RowTraffic ahead) {
  int64_t done = 0;
  if constexpr (kEncodesSteps<Format>) {
    if (job.rounding == CodeRounding::nearest)
      done = with_float_type(job.values.type,
                             [&]<DataType kType>() { return encode_usual_steps<Format, kType>(job, ahead); });
  }
  if (done < job.count) encode_from<Format>(done, job, ahead);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
