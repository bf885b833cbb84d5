#include "cpu/attention/attention.h"

#include <cfloat>
#include <cmath>
#include <cstring>

#include "cpu/elements.h"

namespace qfuse::cpu {
namespace {

// Keys are taken in blocks, which stay in the first-level cache while all of a task's queries meet them.
constexpr int64_t kBlockKeys = 96;
constexpr int64_t kTileQueries = 64;
// A decoding step has too few queries to occupy the threads, so its tasks are also cut along the keys.
constexpr int64_t kTaskKeys = 2 * kBlockKeys;
constexpr int64_t kFewQueries = 16;

struct AttentionScratch {
  ScratchArray<float, kTileQueries * kMostHeadSize> queries;
  ScratchArray<float, kTileQueries * kMostHeadSize> results;
  ScratchArray<float, kTileQueries * kBlockKeys> scores;
  ScratchArray<float, kTaskKeys * kMostHeadSize> states;
};

// The positions that a token sees lie in this range. If the mask is there, it hides some of them.
struct Sight {
  Range positions;
  const std::byte* holes = nullptr;
};

// The keys and values of one key head of one sequence, and the queries that share them.
class KeyHead {
 public:
  struct Floats {
    const float* start;
    int64_t stride;
  };

  KeyHead(const Kernels& kernels, const AttentionProblem& problem, int64_t index)
      : kernels_(kernels),
        problem_(problem),
        sequence_(index / problem.shape.key_heads()),
        head_(index % problem.shape.key_heads()) {}

  [[nodiscard]] int64_t group() const { return members_.size(); }
  [[nodiscard]] int64_t padded_size() const { return round_up(size_, kAttentionStep); }

  [[nodiscard]] const float* query(int64_t token, int64_t member) const {
    return problem_.queries + row_of(token) * problem_.query_pitch + (members_.begin + member) * size_;
  }
  [[nodiscard]] float* result(int64_t token, int64_t member) const {
    return problem_.result + (row_of(token) * problem_.shape.heads + members_.begin + member) * size_;
  }

  // Of these positions.
  [[nodiscard]] Sight sight(int64_t token, Range some) const {
    const AttentionMask& mask = problem_.inputs.mask;
    if (mask.data == nullptr)
      return {{some.begin, std::min(some.end, problem_.inputs.positions - problem_.tokens + token + 1)}};
    const std::byte* const row = mask.data + sequence_ * mask.sequence_stride + token * mask.token_stride;
    const auto* const first = static_cast<const std::byte*>(std::memchr(row + some.begin, 1, some.size()));
    if (first == nullptr) return {};
    const auto* const last = static_cast<const std::byte*>(memrchr(row + some.begin, 1, some.size()));
    return {{first - row, last + 1 - row}, std::memchr(first, 0, last - first) == nullptr ? nullptr : row};
  }

  [[gnu::always_inline]] void fetch(const CachedStates& states, Range positions) const {
    if (states.position_stride == size_)
      fetch_now(at(states, positions.begin), bytes_of(problem_.cache_type, positions.size() * size_));
  }

  // In fp32, each padded with zeros to padded_size(). They are in the cache's own memory where that suits.
  Floats read(const CachedStates& states, Range positions, float* spare) const {
    const DataType type = problem_.cache_type;
    const int64_t stride = states.position_stride;
    const std::byte* const start = at(states, positions.begin);
    const bool whole_vectors = size_ == padded_size();
    if (type == DataType::float32 && whole_vectors) return {reinterpret_cast<const float*>(start), stride};
    if (stride == size_ && whole_vectors) {
      kernels_.to_floats[type](start, positions.size() * size_, spare);
      return {spare, size_};
    }
    for (int64_t index = 0; index < positions.size(); ++index) {
      float* const copy = spare + index * padded_size();
      kernels_.to_floats[type](start + bytes_of(type, index * stride), size_, copy);
      std::fill(copy + size_, copy + padded_size(), 0.0F);
    }
    return {spare, padded_size()};
  }

 private:
  [[nodiscard]] const std::byte* at(const CachedStates& states, int64_t position) const {
    return states.data + bytes_of(problem_.cache_type, sequence_ * states.sequence_stride + head_ * states.head_stride +
                                                           position * states.position_stride);
  }
  [[nodiscard]] int64_t row_of(int64_t token) const { return sequence_ * problem_.tokens + token; }

  const Kernels& kernels_;
  const AttentionProblem& problem_;
  int64_t size_ = problem_.shape.size;
  int64_t sequence_;
  int64_t head_;
  Range members_ = problem_.shape.members_of(head_);
};

// `scores` has one for each of these positions, `stride` apart.
void hide_holes(const Sight& sight, Range positions, float* scores, int64_t stride) {
  if (sight.holes == nullptr) return;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    if (sight.holes[position] == std::byte{0}) scores[(position - positions.begin) * stride] = -INFINITY;
  }
}

// For a prompt, as FlashAttention does it. A vector's lanes are queries, so the softmax needs no sums across lanes.
class ManyQueries {
 public:
  // A query's number is its token's times the group's size, plus its place in the group.
  ManyQueries(const Kernels& kernels, const AttentionProblem& problem, const KeyHead& head, Range queries,
              const Worker& worker)
      : kernels_(kernels.attention),
        problem_(problem),
        head_(head),
        queries_(queries),
        scratch_(worker.scratch<AttentionScratch>()) {}

  void run() {
    const Range seen = gather_queries();
    largest_.fill(-FLT_MAX);
    std::fill_n(scratch_.results.data(), size_ * columns_, 0.0F);
    for (int64_t block = 0; block * kBlockKeys < seen.size(); ++block) include(seen.slice(block, kBlockKeys));
    for (int64_t column = 0; column < queries_.size(); ++column) {
      const int64_t query = queries_.begin + column;
      float* const result = head_.result(query / head_.group(), query % head_.group());
      const float factor = sums_[column] == 0 ? 0 : 1 / sums_[column];
      for (int64_t i = 0; i < size_; ++i) result[i] = scratch_.results[i * columns_ + column] * factor;
    }
  }

 private:
  // Returns the positions that any of them sees.
  Range gather_queries() {
    if (queries_.size() < columns_) std::fill_n(scratch_.queries.data(), size_ * columns_, 0.0F);
    Range seen{INT32_MAX, 0};
    for (int64_t column = 0; column < queries_.size(); ++column) {
      const int64_t token = (queries_.begin + column) / head_.group();
      const int64_t member = (queries_.begin + column) % head_.group();
      const float* const query = head_.query(token, member);
      const float scale = problem_.shape.scale;
      for (int64_t i = 0; i < size_; ++i) scratch_.queries[i * columns_ + column] = query[i] * scale;
      sights_[column] =
          column > 0 && member > 0 ? sights_[column - 1] : head_.sight(token, {0, problem_.inputs.positions});
      const Range own = sights_[column].positions;
      begins_[column] = static_cast<int32_t>(own.begin);
      ends_[column] = static_cast<int32_t>(own.end);
      if (!own.empty()) seen = {std::min(seen.begin, own.begin), std::max(seen.end, own.end)};
    }
    return seen;
  }

  void include(Range positions) {
    float* const scores = scratch_.scores.data();
    const KeyHead::Floats keys = head_.read(problem_.inputs.keys, positions, scratch_.states.data());
    kernels_.multiply({.rows = positions.size(),
                       .depth = size_,
                       .columns = columns_,
                       .left = keys.start,
                       .left_row_stride = keys.stride,
                       .left_depth_stride = 1,
                       .right = scratch_.queries.data(),
                       .right_stride = columns_,
                       .result = scores,
                       .result_stride = columns_,
                       .factors = nullptr});
    if (problem_.shape.cap != 0) kernels_.cap(scores, positions.size() * columns_, problem_.shape.cap);
    for (int64_t column = 0; column < queries_.size(); ++column)
      hide_holes(sights_[column], positions, scores + column, columns_);
    std::array<float, kTileQueries> factors;
    kernels_.soften_block({scores, positions.size(), columns_, static_cast<int32_t>(positions.begin), begins_.data(),
                           ends_.data(), largest_.data(), sums_.data(), factors.data()});
    const KeyHead::Floats values = head_.read(problem_.inputs.values, positions, scratch_.states.data());
    kernels_.multiply({.rows = size_,
                       .depth = positions.size(),
                       .columns = columns_,
                       .left = values.start,
                       .left_row_stride = 1,
                       .left_depth_stride = values.stride,
                       .right = scores,
                       .right_stride = columns_,
                       .result = scratch_.results.data(),
                       .result_stride = columns_,
                       .factors = factors.data()});
  }

  const AttentionKernels& kernels_;
  const AttentionProblem& problem_;
  const KeyHead& head_;
  Range queries_;
  AttentionScratch& scratch_;
  int64_t size_ = problem_.shape.size;
  int64_t columns_ = round_up(queries_.size(), kAttentionStep);
  std::array<Sight, kTileQueries> sights_;
  std::array<int32_t, kTileQueries> begins_{};
  std::array<int32_t, kTileQueries> ends_{};
  std::array<float, kTileQueries> largest_{};
  std::array<float, kTileQueries> sums_{};
};

void attend_with_many_queries(Context& context, const AttentionProblem& problem) {
  const int64_t heads = problem.sequences * problem.shape.key_heads();
  const int64_t tiles = ceil_div(problem.tokens * problem.shape.most_members(), kTileQueries);
  context.run(context.threads(), heads * tiles, [&](int64_t index, const Worker& worker) {
    const KeyHead head(context.kernels(), problem, index / tiles);
    // Later tokens see more keys, and starting with the long tasks evens out the threads.
    const int64_t tile = tiles - 1 - index % tiles;
    const Range queries{0, problem.tokens * head.group()};
    if (tile * kTileQueries < queries.size())
      ManyQueries(context.kernels(), problem, head, queries.slice(tile, kTileQueries), worker).run();
  });
}

// For decoding, where the time goes to reading the cache. A task takes one token's queries for one key head through a
// stretch of the keys, and leaves a part of each query's result to be joined with the other stretches'.
class FewQueries {
 public:
  FewQueries(Context& context, const AttentionProblem& problem) : context_(context), problem_(problem) {}

  void run() {
    const int64_t head_tokens = problem_.sequences * problem_.shape.key_heads() * problem_.tokens;
    parts_ = reinterpret_cast<float*>(context_.intermediate_scratch(
        bytes_of(DataType::float32, head_tokens * stretches_ * most_members_ * part_size_)));
    context_.run(context_.threads(), head_tokens * stretches_, [&](int64_t index, const Worker& worker) {
      auto& scratch = worker.scratch<AttentionScratch>();
      const int64_t group = group_of(index / stretches_);
      for (int64_t first = 0; first < group; first += kFewQueries)
        attend_stretch(index / stretches_, index % stretches_, Range{first, group}.slice(0, kFewQueries), scratch);
    });
    context_.run_over({0, head_tokens}, bytes_of(DataType::float32, stretches_ * most_members_ * part_size_),
                      [&](Range share, const Worker& /*worker*/) {
                        for (int64_t index = share.begin; index < share.end; ++index) {
                          for (int64_t member = 0; member < group_of(index); ++member) join(index, member);
                        }
                      });
  }

 private:
  [[nodiscard]] int64_t group_of(int64_t head_token) const {
    return KeyHead(context_.kernels(), problem_, head_token / problem_.tokens).group();
  }

  // A part is the weighted sum of the values, and then its Softmax.
  [[nodiscard]] float* part(int64_t head_token, int64_t stretch, int64_t member) const {
    return parts_ + ((head_token * stretches_ + stretch) * most_members_ + member) * part_size_;
  }
  [[nodiscard]] Softmax& softmax_of(float* part) const { return *reinterpret_cast<Softmax*>(part + padded_size_); }

  void attend_stretch(int64_t head_token, int64_t stretch, Range members, AttentionScratch& scratch) const {
    const AttentionKernels& kernels = context_.kernels().attention;
    const KeyHead head(context_.kernels(), problem_, head_token / problem_.tokens);
    const int64_t token = head_token % problem_.tokens;
    const Sight sight = head.sight(token, Range{0, problem_.inputs.positions}.slice(stretch, kTaskKeys));
    const Range positions = sight.positions;
    if (positions.empty()) {
      for (int64_t member = members.begin; member < members.end; ++member)
        softmax_of(part(head_token, stretch, member)) = {-FLT_MAX, 0};
      return;
    }
    head.fetch(problem_.inputs.keys, positions);
    head.fetch(problem_.inputs.values, positions);
    for (int64_t member = 0; member < members.size(); ++member) {
      const float* const query = head.query(token, members.begin + member);
      float* const scaled = scratch.queries.data() + member * padded_size_;
      std::transform(query, query + size_, scaled,
                     [scale = problem_.shape.scale](float value) { return value * scale; });
      std::fill(scaled + size_, scaled + padded_size_, 0.0F);
    }
    const KeyHead::Floats keys = head.read(problem_.inputs.keys, positions, scratch.states.data());
    kernels.score_few({scratch.queries.data(), members.size(), keys.start, positions.size(), keys.stride, padded_size_,
                       scratch.scores.data(), kTaskKeys});
    const int64_t count = round_up(positions.size(), kAttentionStep);
    for (int64_t member = 0; member < members.size(); ++member) {
      float* const scores = scratch.scores.data() + member * kTaskKeys;
      if (problem_.shape.cap != 0) kernels.cap(scores, count, problem_.shape.cap);
      hide_holes(sight, positions, scores, 1);
      std::fill(scores + positions.size(), scores + count, -INFINITY);
      softmax_of(part(head_token, stretch, members.begin + member)) = kernels.soften_row(scores, count);
    }
    const KeyHead::Floats values = head.read(problem_.inputs.values, positions, scratch.states.data());
    kernels.multiply({.rows = members.size(),
                      .depth = positions.size(),
                      .columns = padded_size_,
                      .left = scratch.scores.data(),
                      .left_row_stride = kTaskKeys,
                      .left_depth_stride = 1,
                      .right = values.start,
                      .right_stride = values.stride,
                      .result = part(head_token, stretch, members.begin),
                      .result_stride = part_size_,
                      .factors = nullptr});
  }

  void join(int64_t head_token, int64_t member) const {
    const KeyHead head(context_.kernels(), problem_, head_token / problem_.tokens);
    float* const result = head.result(head_token % problem_.tokens, member);
    float largest = -FLT_MAX;
    for (int64_t stretch = 0; stretch < stretches_; ++stretch)
      largest = std::max(largest, softmax_of(part(head_token, stretch, member)).largest);
    const int64_t size = size_;
    std::fill_n(result, size, 0.0F);
    float sum = 0;
    for (int64_t stretch = 0; stretch < stretches_; ++stretch) {
      float* const values = part(head_token, stretch, member);
      const Softmax own = softmax_of(values);
      if (own.sum == 0) continue;
      const float weight = own.largest == largest ? 1 : std::exp(own.largest - largest);
      sum += weight * own.sum;
      for (int64_t i = 0; i < size; ++i) result[i] += weight * values[i];
    }
    const float factor = sum == 0 ? 0 : 1 / sum;
    for (int64_t i = 0; i < size; ++i) result[i] *= factor;
  }

  Context& context_;
  const AttentionProblem& problem_;
  int64_t size_ = problem_.shape.size;
  int64_t padded_size_ = round_up(size_, kAttentionStep);
  int64_t part_size_ = padded_size_ + kAttentionStep;
  int64_t most_members_ = problem_.shape.most_members();
  int64_t stretches_ = ceil_div(problem_.inputs.positions, kTaskKeys);
  float* parts_ = nullptr;
};

}  // namespace

void attend(Context& context, const AttentionProblem& problem) {
  const int64_t queries = problem.tokens * problem.shape.most_members();
  if (problem.tokens == 1 || queries < kAttentionStep / 2) return FewQueries(context, problem).run();
  attend_with_many_queries(context, problem);
}

}  // namespace qfuse::cpu
