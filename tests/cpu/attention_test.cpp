// Attention's driver and kernels.
#include "cpu/attention/attention.h"

#include <cmath>

#include "reference/attention.h"
#include "support/cpus.h"
#include "support/tensors.h"

namespace support {
namespace {

SUITE_ON_EACH_VECTOR_WIDTH(Attention);

enum class Mask { causal, window, holes };

struct AttentionCase {
  int64_t tokens;
  int64_t positions;
  int64_t key_heads;
  int64_t group;
  int64_t size;
  DataType type = DataType::float32;
  Mask mask = Mask::causal;
  float cap = 0;
  Layout layout = Layout::contiguous;
};

constexpr int64_t kSequences = 2;

// With holes, the second sequence's first token sees nothing.
Array visible_positions(const AttentionCase& given, Random& random) {
  Array visible(DataType::uint8, {kSequences, given.tokens, given.positions});
  for (int64_t row = 0; row < visible.rows(); ++row) {
    const int64_t own = given.positions - given.tokens + row % given.tokens;
    for (int64_t position = given.mask == Mask::window ? std::max<int64_t>(own - 20, 0) : 0; position <= own;
         ++position)
      visible.at(row, position) =
          given.mask != Mask::holes || (row != given.tokens && random.between(0, 3) > 0) ? 1 : 0;
  }
  return visible;
}

// Of (sequences, tokens, heads, size).
Array some_heads(const Array& all, qfuse::Range heads) {
  const int64_t size = all.shape[3];
  Array some(all.type, {all.shape[0], all.shape[1], heads.size(), size});
  for (int64_t row = 0; row < some.rows(); ++row) {
    for (int64_t i = 0; i < size; ++i)
      some.at(row, i) = all.at(row / heads.size() * all.shape[2] + heads.begin + row % heads.size(), i);
  }
  return some;
}

Array attend_on(const qfuse::cpu::Kernels& kernels, int threads, const AttentionCase& given,
                const reference::Attention& operands, qfuse::Range own) {
  Tensors tensors;
  const auto cached = [&](const Array& states) {
    const View view = tensors.add(states, given.layout);
    return qfuse::CachedStates{static_cast<std::byte*>(view.data), view.strides[0], view.strides[1], view.strides[2]};
  };
  qfuse::BlockInputs inputs{cached(operands.keys), cached(operands.values), given.positions, {}};
  if (given.mask != Mask::causal) {
    const View mask = tensors.add(operands.visible, given.layout);
    inputs.mask = {static_cast<std::byte*>(mask.data), mask.strides[0], mask.strides[1]};
  }
  const Array queries = some_heads(operands.queries, own);
  const View result = tensors.blank(DataType::float32, queries.shape);
  qfuse::cpu::Context context(kernels, threads);
  qfuse::cpu::attend(context,
                     {{own.size(), given.group, own.begin, given.size, static_cast<float>(operands.scale), given.cap},
                      kSequences,
                      given.tokens,
                      given.type,
                      inputs,
                      static_cast<const float*>(tensors.add(queries).data),
                      own.size() * given.size,
                      static_cast<float*>(result.data)});
  return read(result);
}

TEST_P(Attention, IsWithinItsBoundOnAnyThreads) {
  using enum DataType;
  const std::vector<AttentionCase> cases{{1, 1, 1, 1, 1},
                                         {1, 401, 2, 3, 64},
                                         {1, 197, 1, 19, 24, bfloat16, Mask::holes, 5},
                                         {2, 390, 1, 2, 80, float16, Mask::window},
                                         {1, 33, 1, 1, 256, float32, Mask::holes, 0, Layout::padded},
                                         {45, 45, 2, 3, 32},
                                         {29, 211, 1, 4, 10, bfloat16, Mask::holes, 5, Layout::padded},
                                         {131, 140, 1, 1, 16, float16, Mask::window},
                                         {9, 9, 1, 8, 256, bfloat16}};
  Random random(1);
  for (const AttentionCase& given : cases) {
    SCOPED_TRACE(testing::Message() << given.tokens << " tokens, " << given.positions << " positions");
    const Dims cache{kSequences, given.key_heads, given.positions, given.size};
    const reference::Attention operands{
        random.normal(float32, {kSequences, given.tokens, given.key_heads * given.group, given.size}),
        random.normal(given.type, cache),
        random.normal(given.type, cache),
        visible_positions(given, random),
        static_cast<float>(3 / std::sqrt(given.size)),
        given.cap};
    const qfuse::cpu::Kernels& kernels = kernel_sets()[GetParam()].kernels;
    const int64_t heads = given.key_heads * given.group;
    const Array result = attend_on(kernels, 3, given, operands, {0, heads});
    EXPECT_TRUE(within(result, reference::attend(operands)));
    EXPECT_TRUE(same(attend_on(kernels, 1, given, operands, {0, heads}), result));
    if (given.key_heads == 1) continue;
    // As on a rank whose heads begin and end inside groups.
    for (const qfuse::Range own : {qfuse::Range{1, heads - 2}, {given.group - 1, heads}})
      EXPECT_TRUE(same(attend_on(kernels, 3, given, operands, own), some_heads(result, own)));
  }
}

TEST_P(Attention, NormalizesAndTurnsAHead) {
  Random random(2);
  for (const int64_t half : {1, 21, 32}) {
    const Array head = random.normal(DataType::float32, {2 * half});
    const Array gamma = random.normal(DataType::float32, head.shape);
    const Array cosines = random.normal(DataType::float32, head.shape);
    const Array sines = random.normal(DataType::float32, head.shape);
    Tensors tensors;
    const auto floats = [&](const Array& array) { return static_cast<const float*>(tensors.add(array).data); };
    const View result = tensors.add(head);
    const qfuse::cpu::AttentionKernels& kernels = kernel_sets()[GetParam()].kernels.attention;
    kernels.rms_norm(static_cast<float*>(result.data), head.size(), floats(gamma), 0.25F);
    kernels.turn_halves(static_cast<float*>(result.data), half, floats(cosines), floats(sines));

    const double squares = std::inner_product(head.values.begin(), head.values.end(), head.values.begin(), 0.0);
    const auto normed = [&](int64_t i) {
      return head.values[i] * gamma.values[i] / std::sqrt(squares / static_cast<double>(head.size()) + 0.25);
    };
    reference::Estimates expected;
    for (int64_t i = 0; i < head.size(); ++i) {
      const double own = normed(i) * cosines.values[i];
      const double other = (i < half ? -normed(i + half) : normed(i - half)) * sines.values[i];
      expected.values.push_back(own + other);
      expected.bounds.push_back(static_cast<double>(half + 8) * reference::kRoundingError *
                                (std::abs(own) + std::abs(other)));
    }
    EXPECT_TRUE(within(read(result), expected));
  }
}

}  // namespace
}  // namespace support
