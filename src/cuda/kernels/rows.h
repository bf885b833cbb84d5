// The norm and the quantizers for aligned rows. A block takes one row and holds it in its registers, so memory is read
// once, in loads that are all under way together. Other rows go to norm.h and quantize.h.
#pragma once

#include <cfloat>

#include "cuda/kernels/norm.h"

namespace qfuse::cuda {

// One thread's share of a row.
constexpr int kShareVectors = 4;
using Share = std::array<Floats, kShareVectors>;

template <typename Body>
QFUSE_DEVICE Share share_of(const Body& vector) {
  return array_of<kShareVectors>(vector);
}

QFUSE_DEVICE Share operator+(const Share& a, const Share& b) {
  return share_of([&](int j) { return a[j] + b[j]; });
}

QFUSE_DEVICE Share operator*(const Share& a, const Share& b) {
  return share_of([&](int j) { return a[j] * b[j]; });
}

QFUSE_DEVICE Share same_everywhere(float value) {
  return share_of([&](int /*j*/) { return splat(value); });
}

constexpr int64_t threads_for_row(int64_t width) {
  return round_up(ceil_div(width, int64_t{kShareVectors} * kLanes), kWarpThreads);
}

// Where a thread's share lies. In place of a vector past the row's end it loads the last one again, which spares a
// branch and changes no largest size.
class SharePlace {
 public:
  QFUSE_DEVICE SharePlace(int64_t row, int64_t width) : row_(row), last_(static_cast<uint32_t>(width) / kLanes - 1) {}

  [[nodiscard]] QFUSE_DEVICE uint32_t vector(int j) const { return thread_index() + j * block_threads(); }
  [[nodiscard]] QFUSE_DEVICE uint32_t last_vector() const { return last_; }
  [[nodiscard]] QFUSE_DEVICE bool owns(int j) const { return vector(j) <= last_; }

  template <typename Element>
  [[nodiscard]] QFUSE_DEVICE Element* row_of(const Matrix& matrix) const {
    return reinterpret_cast<Element*>(matrix.pitched_at<8 * sizeof(Element)>(row_, 0));
  }

  template <typename Format>
  [[nodiscard]] QFUSE_DEVICE Share load(const Matrix& matrix) const {
    return loaded<Format>(vectors_of<kStoredBits<Format>>(matrix, row_));
  }
  // For a matrix of one row.
  template <typename Format>
  [[nodiscard]] QFUSE_DEVICE Share load_columns(const Matrix& matrix) const {
    return loaded<Format>(vectors_of<kStoredBits<Format>>(matrix, 0));
  }

  template <int kBits, typename Vectors>
  QFUSE_DEVICE void store(const Matrix& matrix, const Vectors& stored) const {
    Stored<kBits>* const row = vectors_of<kBits>(matrix, row_);
    unrolled<kShareVectors>([&](int j) {
      if (owns(j)) row[vector(j)] = stored(j);
    });
  }

  template <typename Format>
  QFUSE_DEVICE void store_as(const Matrix& matrix, const Share& values) const {
    store<kStoredBits<Format>>(matrix, [&](int j) { return stored_as<Format>(values[j]); });
  }

  // Over the vectors that the thread owns.
  template <bool kWithValues>
  [[nodiscard]] QFUSE_DEVICE SumsOf<float> sums(const Share& values) const {
    SumsOf<float> sums;
    unrolled<kShareVectors>([&](int j) {
      if (!owns(j)) return;
      if constexpr (kWithValues) sums.values += total_of(values[j]);
      each_lane([&](int i) { sums.squares = ::fmaf(values[j][i], values[j][i], sums.squares); });
    });
    return sums;
  }

 private:
  template <int kBits>
  static QFUSE_DEVICE Stored<kBits>* vectors_of(const Matrix& matrix, int64_t row) {
    return reinterpret_cast<Stored<kBits>*>(pitched_address<kBits>(matrix, {row, 0, kLanes}));
  }

  template <typename Format>
  QFUSE_DEVICE Share loaded(const Stored<kStoredBits<Format>>* row) const {
    return share_of([&](int j) { return values_in<Format>(row[owns(j) ? vector(j) : last_]); });
  }

  int64_t row_;
  uint32_t last_;
};

enum class Quotients : uint8_t { exact, near };

// Divides by a stored scale, or gives zeros if that is 0 or NaN.
class Divider {
 public:
  QFUSE_DEVICE Divider(const ScaleFormat& format, uint32_t stored)
      : scale_(format.exponents() ? formats::E8M0::decode(stored) : formats::float_of_bits(stored)) {}

  // With the correctly rounded reciprocal, one correction gives the correctly rounded quotient (Markstein), provided
  // that the remainder does not underflow. So an extreme scale and its values are first brought nearer to 1.
  template <Quotients kQuotients, size_t kCount>
  QFUSE_DEVICE void divide(std::array<Floats, kCount>& vectors) {
    if (!(scale_ >= 0x1p-60F && scale_ <= 0x1p60F)) {
      const float boost = scale_ < 1 ? 0x1p80F : 0x1p-64F;
      unrolled<kCount>([&](int j) { vectors[j] = scale_ > 0 ? vectors[j] * splat(boost) : Floats{}; });
      scale_ = scale_ > 0 ? scale_ * boost : 1;
    }
    const float reciprocal = 1 / scale_;
    unrolled<kCount>([&](int j) {
      vectors[j] = vector_of([&](int i) {
        const float near = vectors[j][i] * reciprocal;
        // In this order a zero keeps its sign.
        return kQuotients == Quotients::near ? near : ::fmaf(::fmaf(near, scale_, -vectors[j][i]), -reciprocal, near);
      });
    });
  }

 private:
  float scale_;
};

// For the formats that the hardware lacks, whose code is long. The codes come in as few words as hold them.
QFUSE_DEVICE_RARELY Stored<8> encode_slowly(DataType type, Floats values) {
  const Bits codes = encode_codes(type, values);
  return bits_of(type) == 8 ? packed<8>(codes) : Stored<8>{packed<4>(codes).words[0], 0};
}

QFUSE_DEVICE void store_share_codes(const Matrix& codes, const SharePlace& place, const Share& values) {
  if (codes.type() == DataType::int8) return place.store_as<formats::Int8>(codes, values);
  if constexpr (kHasFloat8) {
    if (codes.type() == DataType::e4m3) return place.store_as<formats::E4M3>(codes, values);
    if (codes.type() == DataType::e5m2) return place.store_as<formats::E5M2>(codes, values);
  }
  const auto stored = array_of<kShareVectors>([&](int j) { return encode_slowly(codes.type(), values[j]); });
  if (bits_of(codes.type()) == 8) return place.store<8>(codes, [&](int j) { return stored[j]; });
  place.store<4>(codes, [&](int j) { return Stored<4>{stored[j].words[0]}; });
}

QFUSE_DEVICE float largest_of(const Floats& values, float so_far) {
  each_lane([&](int i) { so_far = larger_size(so_far, values[i]); });
  return so_far;
}

// `scale_for(largest)` is as scale_bits. A row's one scale needs a slot.
template <Quotients kQuotients, typename ScaleFor>
QFUSE_DEVICE void quantize_share(const QuantizedMatrix& result, const SharePlace& place, Share values, int slot,
                                 const ScaleFor& scale_for) {
  const ScaleFormat& format = result.scales.format;
  const auto store_scale = [&](uint32_t group, uint32_t scale) {
    if (format.exponents()) {
      place.row_of<uint8_t>(result.scales.values)[group] = scale;
    } else {
      place.row_of<uint32_t>(result.scales.values)[group] = scale;
    }
  };
  if (format.grouped()) {
    const uint32_t group_threads = static_cast<uint32_t>(format.depth) / kLanes;
    unrolled<kShareVectors>([&](int j) {
      uint32_t largest = formats::magnitude_bits(largest_of(values[j], 0));
      QFUSE_ROLLED
      for (uint32_t bit = 1; bit < group_threads; bit *= 2) largest = std::max(largest, shuffled(largest, bit));
      const uint32_t scale = scale_for(largest);
      if (place.owns(j) && (place.vector(j) & (group_threads - 1)) == 0)
        store_scale(place.vector(j) / group_threads, scale);
      std::array<Floats, 1> vector{values[j]};
      Divider(format, scale).divide<kQuotients>(vector);
      values[j] = vector[0];
    });
    if (result.padded && thread_index() == 0) store_scale(place.last_vector() / group_threads + 1, 0);
  } else {
    float largest = 0;
    unrolled<kShareVectors>([&](int j) { largest = largest_of(values[j], largest); });
    const uint32_t scale = scale_for(largest_in_block(slot, formats::magnitude_bits(largest)));
    if (thread_index() == 0) store_scale(0, scale);
    Divider(format, scale).divide<kQuotients>(values);
  }
  store_share_codes(result.codes, place, values);
}

// Of a result whose scales, if it has any, each cover at most a row.
inline bool suits_shares(const QuantizedMatrix& result) {
  const GroupScales& scales = result.scales;
  return is_aligned(result.codes) &&
         (!scales ||
          (scales.format.rows == 1 &&
           has_whole_elements(scales.values, scales.format.exponents() ? DataType::e8m0 : DataType::float32)));
}

constexpr bool fits_block(int64_t width, int most_threads) {
  return width > 0 && width % kLanes == 0 && threads_for_row(width) <= most_threads;
}

struct RowQuantizeJob {
  static constexpr int kMostThreads = 512;

  QuantizeProblem problem;

  static bool takes(const QuantizeProblem& problem) {
    return fits_block(problem.columns, kMostThreads) && is_aligned(problem.values) && suits_shares(problem.quantized);
  }

  [[nodiscard]] constexpr int64_t blocks() const { return problem.rows; }
  [[nodiscard]] constexpr int threads() const { return static_cast<int>(threads_for_row(problem.columns)); }

  QFUSE_DEVICE void run(int64_t row) const {
    const SharePlace place(row, problem.columns);
    const Share values = with_layer_float(problem.values.type(),
                                          [&]<typename Format>(Format) { return place.load<Format>(problem.values); });
    quantize_share<Quotients::exact>(problem.quantized, place, values, 0,
                                     [&](uint32_t largest) { return scale_bits(problem.quantized, largest); });
  }
};

struct RowNormJob {
  static constexpr int kMostThreads = 512;

  NormProblem problem;

  static bool takes(const NormProblem& problem) {
    const auto suits = [](const NormOutput& output) {
      return are_aligned(output.scales, output.zero_points) && suits_shares(output.result);
    };
    return fits_block(problem.width, kMostThreads) && std::ranges::all_of(problem.outputs, suits) &&
           are_aligned(problem.x1, problem.x2, problem.bias, problem.gamma, problem.beta, problem.sum);
  }

  [[nodiscard]] constexpr int64_t blocks() const { return problem.rows; }
  [[nodiscard]] constexpr int threads() const { return static_cast<int>(threads_for_row(problem.width)); }

  QFUSE_DEVICE void run(int64_t row) const {
    const SharePlace place(row, problem.width);
    const Share normal = normalized(place);
    QFUSE_ROLLED
    for (int index = 0; index < problem.output_count; ++index) {
      const NormOutput& output = problem.outputs[index];
      Share y = with_layer_float(problem.gamma.type(), [&]<typename Format>(Format) {
        const Share gamma = place.load_columns<Format>(problem.gamma);
        if (!problem.beta) return normal * gamma;
        const Share beta = place.load_columns<Format>(problem.beta);
        return share_of(
            [&](int j) { return vector_of([&](int i) { return ::fmaf(normal[j][i], gamma[j][i], beta[j][i]); }); });
      });
      if (output.scales) y = rescaled(y, output, place);
      if (output.quantization != Quantization::dynamic) {
        place.store_as<formats::Int8>(output.result.codes, y);
        continue;
      }
      quantize_share<Quotients::near>(output.result, place, y, 2 + index,
                                      [&](uint32_t largest) { return norm_scale_bits(output.result, largest); });
    }
  }

  [[nodiscard]] QFUSE_DEVICE Share added(const SharePlace& place) const {
    return with_layer_float(problem.x2.type(), [&]<typename Format>(Format) {
      // One expression each, so that no branch lies between the loads.
      const auto load = [&](const Matrix& matrix) { return place.load<Format>(matrix); };
      if (problem.x1 && problem.bias) return load(problem.x2) + load(problem.bias) + load(problem.x1);
      if (problem.x1 || problem.bias) return load(problem.x1 ? problem.x1 : problem.bias) + load(problem.x2);
      return load(problem.x2);
    });
  }

  [[nodiscard]] QFUSE_DEVICE Share normalized(const SharePlace& place) const {
    Share x = added(place);
    const auto count = static_cast<float>(static_cast<int32_t>(problem.width));
    const auto averages = [&](int slot, bool with_values) {
      const SumsOf<float> sums = with_values ? sum_in_block(slot, place.sums<true>(x))
                                             : SumsOf<float>{0, sum_in_block(slot, place.sums<false>(x).squares)};
      return SumsOf<float>{sums.values / count, sums.squares / count};
    };
    SumsOf<float> mean = averages(0, problem.subtract_mean);
    // The sum may replace an input, which all threads have read by that barrier.
    if (problem.sum)
      with_layer_float(problem.sum.type(), [&]<typename Format>(Format) { place.store_as<Format>(problem.sum, x); });
    float variance = mean.squares - mean.values * mean.values;
    // Where the mean dwarfs the spread, it measures again from near the mean. A constant row is then exact.
    if (problem.subtract_mean && !(2 * variance >= mean.squares && mean.squares <= FLT_MAX)) {
      x = x + same_everywhere(-mean.values);
      mean = averages(1, true);
      variance = mean.squares - mean.values * mean.values;
      x = x + same_everywhere(-mean.values);
      mean.values = 0;
    }
    const float factor = 1 / ::sqrtf((variance < 0 ? 0 : variance) + problem.epsilon);
    const float shift = -(mean.values * factor);
    return share_of([&](int j) { return vector_of([&](int i) { return ::fmaf(x[j][i], factor, shift); }); });
  }

  static QFUSE_DEVICE Share rescaled(Share y, const NormOutput& output, const SharePlace& place) {
    const auto load = [&](const Matrix& matrix) {
      return with_layer_float(matrix.type(),
                              [&]<typename Format>(Format) { return place.load_columns<Format>(matrix); });
    };
    const Share scales = load(output.scales);
    y = output.quantization == Quantization::static_divide ? share_of([&](int j) { return y[j] / scales[j]; })
                                                           : y * scales;
    return output.zero_points ? y + load(output.zero_points) : y;
  }
};

}  // namespace qfuse::cuda
