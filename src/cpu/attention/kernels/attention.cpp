// The arithmetic of softmax attention.
#include "cpu/isa/exponential.h"
#include "cpu/kernels.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;

template <int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const SmallProduct& job, int64_t first_row, int64_t column) {
  float* const result = job.result + first_row * job.result_stride + column;
  const int64_t result_stride = job.result_stride;
  const int64_t row_stride = job.left_row_stride;
  const auto for_each = [](const auto& body) {
    unrolled<kRows>([&](int row) { unrolled<kVectors>([&](int vector) { body(row, vector); }); });
  };
  F32 sums[kRows][kVectors]{};
  if (job.factors != nullptr) {
    for_each([&](int row, int vector) {
      sums[row][vector] = load_bits<F32>(result + row * result_stride + vector * kLanes) *
                          load_bits<F32>(job.factors + column + vector * kLanes);
    });
  }
  const float* left = job.left + first_row * row_stride;
  const float* right = job.right + column;
  for (int64_t depth = job.depth; depth > 0; --depth, left += job.left_depth_stride, right += job.right_stride) {
    for_each([&](int row, int vector) {
      sums[row][vector] =
          multiply_add(splat(left[row * row_stride]), load_bits<F32>(right + vector * kLanes), sums[row][vector]);
    });
  }
  for_each([&](int row, int vector) { store_bits(sums[row][vector], result + row * result_stride + vector * kLanes); });
}

template <int kVectors>
void multiply_columns(const SmallProduct& job, int64_t column) {
  int64_t row = 0;
  for (; row + kTileRows <= job.rows; row += kTileRows) multiply_tile<kTileRows, kVectors>(job, row, column);
  unrolled<kTileRows - 1>([&](auto index) {
    if (job.rows - row == index + 1) multiply_tile<index + 1, kVectors>(job, row, column);
  });
}

void multiply(const SmallProduct& job) {
  int64_t column = 0;
  for (; column + kTileVectors * kLanes <= job.columns; column += kTileVectors * kLanes)
    multiply_columns<kTileVectors>(job, column);
  if constexpr (kTileVectors * kLanes > kAttentionStep) {
    for (; column < job.columns; column += kLanes) multiply_columns<1>(job, column);
  }
}

// The sums of neighbouring lanes: those of `a`, and then those of `b`.
F32 pair_sums(F32 a, F32 b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, (2 * kLane)...) + __builtin_shufflevector(a, b, (2 * kLane + 1)...);
  }
  (std::make_integer_sequence<int, kLanes>());
}

// Halves the vectors until lane i holds the sum of all of vector i.
template <int kCount>
F32 sums_of_vectors(const F32* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    return pair_sums(sums_of_vectors<kCount / 2>(vectors), sums_of_vectors<kCount / 2>(vectors + kCount / 2));
  }
}

float total_of(F32 value) {
  for (int lanes = kLanes; lanes > 1; lanes /= 2) value = pair_sums(value, value);
  return value[0];
}

[[gnu::flatten]] void score_few(const FewScores& job) {
  for (int64_t first = 0; first < job.key_count; first += kLanes) {
    const float* keys[kLanes];
    unrolled<kLanes>([&](int lane) {
      keys[lane] = job.keys + (first + lane < job.key_count ? first + lane : first) * job.key_stride;
    });
    for (int64_t query = 0; query < job.query_count; ++query) {
      F32 products[kLanes]{};
      for (int64_t at = 0; at < job.size; at += kLanes) {
        const F32 part = load_bits<F32>(job.queries + query * job.size + at);
        unrolled<kLanes>(
            [&](int lane) { products[lane] = multiply_add(load_bits<F32>(keys[lane] + at), part, products[lane]); });
      }
      store_bits(sums_of_vectors<kLanes>(products), job.scores + query * job.score_stride + first);
    }
  }
}

[[gnu::flatten]] Softmax soften_row(float* scores, int64_t count) {
  F32 lanes = splat(-__FLT_MAX__);
  for (int64_t at = 0; at < count; at += kLanes) {
    const F32 score = load_bits<F32>(scores + at);
    lanes = score > lanes ? score : lanes;
  }
  float largest = lanes[0];
  unrolled<kLanes>([&](int lane) { largest = lanes[lane] > largest ? lanes[lane] : largest; });
  F32 sums{};
  for (int64_t at = 0; at < count; at += kLanes) {
    const F32 weight = exponential(load_bits<F32>(scores + at) - largest);
    store_bits(weight, scores + at);
    sums += weight;
  }
  return {largest, total_of(sums)};
}

[[gnu::flatten]] void soften_block(const SoftmaxBlock& shared) {
  const SoftmaxBlock job = shared;
  for (int64_t column = 0; column < job.columns; column += kLanes) {
    float* const scores = job.scores + column;
    const I32 begins = load_bits<I32>(job.begins + column) - job.first_key;
    const I32 ends = load_bits<I32>(job.ends + column) - job.first_key;
    const F32 before = load_bits<F32>(job.largest + column);
    F32 largest = before;
    for (int32_t key = 0; key < job.keys; ++key) {
      const F32 after_begin = key >= begins ? load_bits<F32>(scores + key * job.columns) : splat(-__builtin_inff());
      const F32 score = key < ends ? after_begin : splat(-__builtin_inff());
      store_bits(score, scores + key * job.columns);
      largest = score > largest ? score : largest;
    }
    const F32 factor = exponential(before - largest);
    F32 sum = load_bits<F32>(job.sums + column) * factor;
    for (int64_t key = 0; key < job.keys; ++key) {
      const F32 weight = exponential(load_bits<F32>(scores + key * job.columns) - largest);
      store_bits(weight, scores + key * job.columns);
      sum += weight;
    }
    store_bits(largest, job.largest + column);
    store_bits(sum, job.sums + column);
    store_bits(factor, job.factors + column);
  }
}

[[gnu::flatten]] void cap_scores(float* scores, int64_t count, float cap) {
  for (int64_t at = 0; at < count; at += kLanes)
    store_bits(cap - 2 * cap / (exponential(load_bits<F32>(scores + at) * (2 / cap)) + 1.0F), scores + at);
}

[[gnu::flatten]] void turn_halves(float* values, int64_t half, const float* cosines, const float* sines) {
  for_each_vector(half, [=](auto at) {
    const F32 lower = load_bits<F32>(values, at);
    const F32 upper = load_bits<F32>(values + half, at);
    store_bits(lower * load_bits<F32>(cosines, at) - upper * load_bits<F32>(sines, at), values, at);
    store_bits(upper * load_bits<F32>(cosines + half, at) + lower * load_bits<F32>(sines + half, at), values + half,
               at);
  });
}

[[gnu::flatten]] void rms_norm(float* values, int64_t count, const float* gamma, float epsilon) {
  F32 squares{};
  for_each_vector(count, [&](auto at) {
    const F32 value = load_bits<F32>(values, at);
    squares = multiply_add(value, value, squares);
  });
  const float factor = 1 / __builtin_sqrtf(total_of(squares) / static_cast<float>(count) + epsilon);
  for_each_vector(
      count, [=](auto at) { store_bits(load_bits<F32>(values, at) * factor * load_bits<F32>(gamma, at), values, at); });
}

}  // namespace

void install_attention(Kernels& kernels) {
  kernels.attention = {multiply, score_few, soften_row, soften_block, cap_scores, turn_halves, rms_norm};
}

}  // namespace qfuse::cpu::QFUSE_TARGET
