// The passes over a run of one row. Apart from the norm's fused multiply-adds, every step is one correctly rounded
// operation, so all instruction sets give the same bits.
#include "cpu/isa/exponential.h"
#include "cpu/rows/kernels/patch.h"
#include "formats/e8m0.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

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

// Returns `take(values)`.
auto with_normalized(const float* x, Normalization by, const auto& take) {
  if (by.beta != nullptr) return take([=](auto at) { return normalized<DataType::float32>(x, by, at); });
  return take([=](auto at) {
    return multiply_add(load_bits<F32>(x, at) - by.mean, splat(by.factor), splat(by.shift)) *
           load_bits<F32>(by.gamma, at);
  });
}

[[gnu::flatten]] float normalize(const float* x, Normalization by, int64_t count, float* values, RowTraffic ahead) {
  return with_normalized(x, by, [&](const auto& made) { return keep_values(count, ahead, values, made); });
}

template <DataType kType>
auto gated(const GateJob& job) {
  const float row_scale = job.row_scale;
  const auto values_of = [=](GateJob::Half half) {
    return [=](auto at) {
      if constexpr (kType == DataType::int32) {
        const U32 sum =
            load_bits<U32>(half.elements, at) + (half.before == nullptr ? U32{} : load_bits<U32>(half.before, at));
        const F32 value = to_float(as<I32>(sum)) * load_bits<F32>(half.column_scales, at) * row_scale;
        return half.after == nullptr ? value : value + load_bits<F32>(half.after, at);
      } else {
        return load<kType>(half.elements, at);
      }
    };
  };
  const auto start = [first = values_of(job.halves[0])](auto at) { return silu_exponent(first(at)); };
  const auto middle = [](F32 exponent) { return silu_divisor(exponent); };
  const auto finish = [first = values_of(job.halves[0]), second = values_of(job.halves[1])](auto at, F32 divisor) {
    return first(at) / divisor * second(at);
  };
  return Staged<decltype(start), decltype(middle), decltype(finish)>{start, middle, finish};
}

[[gnu::flatten]] float gate(const GateJob& job, float* values, RowTraffic ahead) {
  const auto keep = [&]<DataType kType>() { return keep_values(job.count, ahead, values, gated<kType>(job)); };
  return job.type == DataType::int32 ? keep.operator()<DataType::int32>() : with_float_type(job.type, keep);
}

template <DataType kType, typename Values>
void store_values(int64_t count, const RowTraffic& ahead, std::byte* elements, const Values& values) {
  const Output output(elements, ahead.traffic.past_caches);
  const auto high_half = [](F32 value) {
    if constexpr (kType == DataType::float16) return widen(to_float16(value)) << 16;
    const U32 rounded = as<U32>(value) + 0x7FFF + (as<U32>(value) >> 16 & 1);
    // NOLINTNEXTLINE(misc-redundant-expression): false only for NaN.
    return value == value ? rounded : splat(formats::kFloat32NaN);
  };
  sweep(
      count, ahead, values,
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

template <DataType kType>
[[gnu::flatten]] void store_run(const float* values, const float* bias, int64_t count, std::byte* elements,
                                RowTraffic ahead) {
  store_values<kType>(count, ahead, elements, [=](auto at) {
    const F32 value = load_bits<F32>(values, at);
    return bias == nullptr ? value : value + load_bits<F32>(bias, at);
  });
}

template <DataType kType>
[[gnu::flatten]] void store_normalized(const float* x, Normalization by, int64_t count, std::byte* elements,
                                       RowTraffic ahead) {
  with_normalized(x, by, [&](const auto& made) { store_values<kType>(count, ahead, elements, made); });
}

template <DataType kType>
[[gnu::flatten]] void store_gated(const GateJob& job, std::byte* elements, RowTraffic ahead) {
  store_values<kType>(job.count, ahead, elements, gated<kType>(job));
}

[[gnu::flatten]] void requantize(const float* values, const float* offsets, int64_t count, std::byte* codes) {
  for_each_vector(count, [=](auto at) {
    const F32 whole = nearest_integers(limited(load_bits<F32>(values, at), -256, 255));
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

[[gnu::flatten]] float largest_of(Elements run, int64_t count) {
  return with_float_type(run.type, [&]<DataType kType>() {
    using Of = Sizes<kType>;
    I32 sizes[kStepVectors * kLanes / Of::kInVector]{};
    int64_t first = 0;
    for (; first + kStepVectors * kLanes <= count; first += kStepVectors * kLanes) {
      unrolled<kStepVectors * kLanes / Of::kInVector>([&](int part) {
        sizes[part] = Of::larger(sizes[part], Of::at(run.data + bytes_of(kType, first) + part * kVectorBytes));
      });
    }
    LargestMagnitude largest;
    for (const I32 part : sizes) largest.include(Of::as_floats(part));
    for_each_vector(count - first,
                    [&](auto at) { largest.include(load<kType>(run.data + bytes_of(kType, first), at)); });
    return largest.value();
  });
}

template <DataType kType, int64_t kDepth>
[[gnu::flatten, gnu::noinline]] void widen_sizes_of(const std::byte* run, int64_t count, float* sizes,
                                                    RowTraffic ahead) {
  constexpr int64_t kBatch = kLanes * kDepth;
  std::byte padded[bytes_of(kType, kBatch)];
  for (int64_t first = 0; first < count; first += kBatch, sizes += kLanes) {
    const std::byte* batch = run + bytes_of(kType, first);
    if (first + kBatch > count) {
      std::memset(padded, 0, sizeof padded);
      batch = static_cast<std::byte*>(std::memcpy(padded, batch, bytes_of(kType, count - first)));
    }
    if (ahead.traffic.upcoming[0] != nullptr) {
      for (int64_t step = first; step < first + kBatch && step < count; step += kStepVectors * kLanes)
        fetch_ahead(ahead, step);
    }
    const F32 found = Sizes<kType>::as_floats(Sizes<kType>::template of_groups<kLanes, kDepth>(batch));
    store_bits(greater(as<I32>(found), load_bits<I32>(sizes)), sizes);
  }
}

void widen_sizes(Elements run, int64_t count, int64_t depth, float* sizes, RowTraffic ahead) {
  with_float_type(run.type, [&]<DataType kType>() {
    (depth == kMxDepth ? widen_sizes_of<kType, kMxDepth> : widen_sizes_of<kType, kBlockSide>)(run.data, count, sizes,
                                                                                              ahead);
  });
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
    rows.store_normalized[kType] = store_normalized<kType>;
    rows.store_gated[kType] = store_gated<kType>;
  });
  for_each(formats::CodeFormats(), [&]<typename Format>(Format) {
    if constexpr (formats::kTypeOf<Format> != DataType::int4) rows.encode[formats::kTypeOf<Format>] = encode<Format>;
    if constexpr (kEncodesSteps<Format> && kFusedMultiplyAdd)
      rows.encode_patch[formats::kTypeOf<Format>] = encode_patch<Format>;
  });
  rows.normalize = normalize;
  rows.gate = gate;
  rows.largest = largest_of;
  rows.requantize = requantize;
  rows.widen_ranges = widen_ranges;
  rows.widen_sizes = widen_sizes;
  rows.mx_scales = mx_scales;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
