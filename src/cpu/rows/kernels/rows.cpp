// The passes over a run of one row. Apart from the norm's fused multiply-adds, every step is one correctly rounded
// operation, so all instruction sets give the same bits.
#include "cpu/norm/kernels/steps.h"
#include "cpu/quantize/kernels/encoder.h"
#include "formats/e8m0.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

I32 greater(I32 a, I32 b) { return a > b ? a : b; }
I32 lesser(I32 a, I32 b) { return a < b ? a : b; }

[[gnu::always_inline]] inline void fetch_ahead(const RowTraffic& ahead, int64_t first) {
  ahead.wide_inputs ? fetch_step<DataType::float32>(ahead.traffic, first)
                    : fetch_step<DataType::float16>(ahead.traffic, first);
}

// As in_steps(), and fetches the upcoming runs meanwhile.
template <typename Values, typename TakeStep, typename TakeVector>
void sweep(int64_t count, const RowTraffic& ahead, const Values& values, const TakeStep& take_step,
           const TakeVector& take_vector) {
  in_steps(
      count, values,
      [&](int64_t first, const Step& step) {
        fetch_ahead(ahead, first);
        take_step(first, step);
      },
      take_vector);
}

template <typename Values>
float keep_values(int64_t count, const RowTraffic& ahead, float* kept, const Values& values) {
  LargestMagnitude largest;
  sweep(
      count, ahead, values,
      [&](int64_t first, const Step& step) {
        unrolled<kStepVectors>([&](int part) {
          store_bits(step[part], kept + first + part * kLanes);
          largest.include(step[part]);
        });
      },
      [&](auto at, F32 value) {
        store_bits(value, kept, at);
        largest.include(within(at, value));
      });
  return largest.value();
}

template <DataType kType>
[[gnu::flatten]] float load_run(const std::byte* elements, const float* factors, int64_t count, float* values,
                                RowTraffic ahead) {
  if (factors == nullptr) return keep_values(count, ahead, values, [=](auto at) { return load<kType>(elements, at); });
  return keep_values(count, ahead, values,
                     [=](auto at) { return load<kType>(elements, at) * load_bits<F32>(factors, at); });
}

[[gnu::flatten]] float normalize(const float* x, Normalization by, int64_t count, float* values, RowTraffic ahead) {
  if (by.beta != nullptr)
    return keep_values(count, ahead, values, [=](auto at) { return normalized<DataType::float32>(x, by, at); });
  return keep_values(count, ahead, values, [=](auto at) {
    return multiply_add(load_bits<F32>(x, at) - by.mean, splat(by.factor), splat(by.shift)) *
           load_bits<F32>(by.gamma, at);
  });
}

[[gnu::flatten]] void dequantize(const std::byte* sums, const std::byte* before, const float* column_scales,
                                 float row_scale, const float* after, int64_t count, float* values) {
  for_each_vector(count, [=](auto at) {
    const U32 sum = load_bits<U32>(sums, at) + (before == nullptr ? U32{} : load_bits<U32>(before, at));
    const F32 value = to_float(as<I32>(sum)) * load_bits<F32>(column_scales, at) * row_scale;
    store_bits(after == nullptr ? value : value + load_bits<F32>(after, at), values, at);
  });
}

template <DataType kType>
[[gnu::flatten]] void store_run(const float* values, const float* bias, int64_t count, std::byte* elements,
                                RowTraffic ahead) {
  const Output output(elements, ahead.traffic.past_caches);
  const auto high_half = [](F32 value) {
    if constexpr (kType == DataType::float16) return widen(to_float16(value)) << 16;
    const U32 rounded = as<U32>(value) + 0x7FFF + (as<U32>(value) >> 16 & 1);
    // NOLINTNEXTLINE(misc-redundant-expression): false only for NaN.
    return value == value ? rounded : splat(formats::kFloat32NaN);
  };
  sweep(
      count, ahead,
      [=](auto at) {
        const F32 value = load_bits<F32>(values, at);
        return bias == nullptr ? value : value + load_bits<F32>(bias, at);
      },
      [&](int64_t first, const Step& step) {
        unrolled<kStepVectors * bytes_of(kType) / 4>([&](int part) {
          U32 vector = as<U32>(step[part]);
          if constexpr (kType != DataType::float32)
            vector = high_halves(high_half(step[2 * part]), high_half(step[2 * part + 1]));
          output.put(vector, bytes_of(kType, first) + part * kVectorBytes);
        });
      },
      [=](auto at, F32 value) { store<kType>(value, elements, at); });
}

// Ties to even, for sizes below 2^22.
F32 nearest_whole(F32 value) { return value + 0x1.8p23F - 0x1.8p23F; }

// Keeps a NaN.
F32 limited(F32 value, float least, float most) {
  return value < least ? splat(least) : value > most ? splat(most) : value;
}

// The value of the code that a directed rounding gives. It works on sizes, counted in steps of the format.
template <typename Format>
F32 on_grid(F32 value, CodeRounding rounding) {
  const F32 size = limited(as<F32>(magnitudes(value)), 0, 256);
  F32 step = splat(1.0F);
  if constexpr (formats::kTypeOf<Format> == DataType::e2m1) step = size < 2 ? splat(0.5F) : size < 4 ? step : step * 2;
  const F32 steps = size / step;
  const F32 nearest = nearest_whole(steps);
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
    F32 value = load_bits<F32>(job.values, at);
    value = job.divide ? value / parameter(job.scales) : value * parameter(job.scales);
    if (job.offsets != nullptr) value += parameter(job.offsets);
    if constexpr (kDirected.contains(formats::kTypeOf<Format>)) {
      if (job.rounding != CodeRounding::nearest) [[unlikely]]
        value = on_grid<Format>(value, job.rounding);
    }
    return value;
  });
}

// The code of |value|, in the low byte of a lane. Adding a float whose last place is the format's step there rounds the
// size to whole steps, and that float's own low bits hold the code from which those count.
template <typename Format>
U32 size_codes(F32 value) {
  constexpr int kDropped = Format::kDroppedBits;
  const auto least = as<int32_t>(Format::kSmallestNormal);
  const I32 size = lesser(magnitudes(value), as<I32>(splat(Format::kLargest)));
  const I32 power = greater(size, I32{} + least) & static_cast<int32_t>(formats::kFloat32Infinity);
  const I32 rounder = power + (power >> kDropped) + ((kDropped << formats::kFloat32MantissaBits) - (least >> kDropped));
  return as<U32>(as<F32>(size) + as<F32>(rounder));
}

// For values that are not NaN. Each lane collects a byte from each vector, and those are then put in order.
template <typename Format>
U32 codes_of_step(const Step& step) {
  if constexpr (formats::kTypeOf<Format> == DataType::int8) {
    return round_to_int8(step);
  } else {
    U32 codes = size_codes<Format>(step[0]) & 0xFF;
    unrolled<3>([&](int part) { codes |= size_codes<Format>(step[part + 1]) << (8 * part + 8); });
    codes &= ~formats::kFloat32Sign;
    unrolled<4>([&](int part) { codes |= as<U32>(step[part]) >> (24 - 8 * part) & 0x80U << 8 * part; });
    static constexpr uint8_t kByVector[16]{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const U32 words = shuffle_bytes(codes, repeat_128(kByVector));
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(words, words, (kLane % (kLanes / 4) * 4 + kLane / (kLanes / 4))...);
    }
    (std::make_integer_sequence<int, kLanes>());
  }
}

// Encodes a run's whole steps in a loop without choices, and returns how many elements those have. If some value was
// not finite, it returns 0, and the run must be written again.
template <typename Format, typename Values>
[[gnu::flatten, gnu::noinline]] int64_t encode_steps(const EncodeJob job, const RowTraffic ahead, const Values values) {
  const int64_t count = job.count / (kStepVectors * kLanes) * (kStepVectors * kLanes);
  const Output output(job.codes, ahead.traffic.past_caches);
  F32 total{};
  for (int64_t first = 0; first < count; first += kStepVectors * kLanes) {
    Step step;
    values(first, step);
    fetch_ahead(ahead, first);
    total += (step[0] + step[1]) + (step[2] + step[3]);
    output.put(codes_of_step<Format>(step), first);
  }
  LargestMagnitude largest;
  largest.include(total);
  return largest.value() <= FLT_MAX ? count : 0;
}

// Whether each step has one scale, whose reciprocal can stand in for the division.
bool has_quick_scales(const EncodeJob& job) {
  if (!kFusedMultiplyAdd || job.log_sharing < 6) return false;
  bool quick = true;
  for (int64_t index = 0; index <= (job.count - 1) >> job.log_sharing; ++index)
    quick &= has_quick_quotients(job.scales[index]);
  return quick;
}

template <typename Format>
int64_t encode_usual_steps(const EncodeJob& job, const RowTraffic& ahead) {
  const auto each = [&](const auto& scaled) {
    return encode_steps<Format>(job, ahead, [scaled, values = job.values](int64_t first, Step& step) {
      read_step([&](auto at) { return scaled(load_bits<F32>(values, at), at); }, first, step);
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
  if (!has_quick_scales(job)) return 0;
  // Markstein's step gives the quotient's own bits. In this form it also keeps the sign of a zero.
  return encode_steps<Format>(job, ahead, [=, values = job.values](int64_t first, Step& step) {
    const F32 scale = splat(scales[first >> shift]);
    const F32 reciprocal = splat(1 / scales[first >> shift]);
    read_step(
        [&](auto at) {
          const F32 value = load_bits<F32>(values, at);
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
    if (job.rounding == CodeRounding::nearest) done = encode_usual_steps<Format>(job, ahead);
  }
  if (done < job.count) encode_from<Format>(done, job, ahead);
}

[[gnu::flatten]] void requantize(const float* values, const float* offsets, int64_t count, std::byte* codes) {
  for_each_vector(count, [=](auto at) {
    const F32 whole = nearest_whole(limited(load_bits<F32>(values, at), -256, 255));
    store_bits(round_to_int8(whole + load_bits<F32>(offsets, at)), codes, at);
  });
}

[[gnu::flatten]] void widen_ranges(const float* values, int64_t count, float* lows, float* highs) {
  for_each_vector(count, [=](auto at) {
    const F32 value = load_bits<F32>(values, at);
    const F32 low = load_bits<F32>(lows, at);
    const F32 high = load_bits<F32>(highs, at);
    store_bits(value < low ? value : low, lows, at);
    // A NaN is kept among the highs, where no later comparison replaces it.
    store_bits(nan_lanes(value) != 0 ? value : value > high ? value : high, highs, at);
  });
}

// The sizes of kCount groups, each in kLanes / kCount neighbouring lanes. Halving two vectors at a time takes three
// instructions for each group, where a group by itself would take eight.
template <int kCount>
I32 sizes_of(const float* values, int64_t depth) {
  if constexpr (kCount == 1) {
    I32 sizes = magnitudes(load_bits<F32>(values));
    for (int64_t first = kLanes; first < depth; first += kLanes)
      sizes = greater(sizes, magnitudes(load_bits<F32>(values + first)));
    return sizes;
  } else {
    const I32 a = sizes_of<kCount / 2>(values, depth);
    const I32 b = sizes_of<kCount / 2>(values + kCount / 2 * depth, depth);
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return greater(__builtin_shufflevector(a, b, (2 * kLane)...), __builtin_shufflevector(a, b, (2 * kLane + 1)...));
    }
    (std::make_integer_sequence<int, kLanes>());
  }
}

[[gnu::flatten]] void group_sizes(const float* values, int64_t groups, int64_t depth, float* sizes) {
  for (int64_t group = 0; group < groups; group += kLanes) {
    const float* const first = values + group * depth;
    store_bits(depth == kMxDepth ? sizes_of<kLanes>(first, kMxDepth) : sizes_of<kLanes>(first, depth), sizes + group);
  }
}

[[gnu::flatten]] void mx_scales(float* sizes, int64_t groups, float top, bool ceil, std::byte* scales) {
  using namespace formats;
  constexpr int kShift = kFloat32MantissaBits;
  const int32_t top_exponent = (as<int32_t>(top) >> kShift) - kFloat32Bias;
  for_each_vector(groups, [=](auto at) {
    const F32 size = load_bits<F32>(sizes, at);
    I32 code = greater((as<I32>(size) >> kShift) - top_exponent, I32{});
    if (ceil) {
      const auto quotient = as<U32>(size / top);
      code = quotient > 1U << (kShift - 1) ? as<I32>((quotient + ((1U << kShift) - 1)) >> kShift) : I32{};
    }
    const I32 finite = size <= FLT_MAX;
    store_bits(narrow_to_bytes(finite != 0 ? as<U32>(code) : splat(uint32_t{E8M0::kNaN})), scales, at);
    store_bits(finite != 0 ? as<U32>(2 * kFloat32Bias - code) << kShift : splat(kFloat32NaN), sizes, at);
  });
}

}  // namespace

void install_rows(Kernels& kernels) {
  RowKernels& rows = kernels.rows;
  for_each_float_type([&]<DataType kType>() {
    rows.load[kType] = load_run<kType>;
    rows.store[kType] = store_run<kType>;
  });
  for_each(formats::CodeFormats(), [&]<typename Format>(Format) {
    if constexpr (formats::kTypeOf<Format> != DataType::int4) rows.encode[formats::kTypeOf<Format>] = encode<Format>;
  });
  rows.normalize = normalize;
  rows.dequantize = dequantize;
  rows.requantize = requantize;
  rows.widen_ranges = widen_ranges;
  rows.group_sizes = group_sizes;
  rows.mx_scales = mx_scales;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
