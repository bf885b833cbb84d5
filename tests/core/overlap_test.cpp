#include "core/overlap.h"

#include <gtest/gtest.h>

#include <set>

#include "support/random.h"

namespace support {
namespace {

using qfuse::View;

std::set<int64_t> half_bytes_of(const View& view, const std::byte* origin) {
  const int width = reference::bit_count(view.type) / 4;
  std::set<int64_t> places;
  for (int64_t element = 0; element < qfuse::product_of(view.shape); ++element) {
    int64_t offset = 0;
    int64_t rest = element;
    for (int axis = 0; axis < view.rank(); rest /= view.shape[axis++])
      offset += rest % view.shape[axis] * view.strides[axis];
    for (int part = 0; part < width; ++part)
      places.insert(2 * (qfuse::bytes_at(view) - origin) + offset * width + part);
  }
  return places;
}

TEST(Overlap, AgreesWithListingEveryPlace) {
  using enum DataType;
  Random random(1);
  std::array<std::byte, 128> memory{};
  const auto any_view = [&] {
    View view(&memory.at(random.between(0, 127)), std::array{e2m1, int8, float16, float32}.at(random.between(0, 3)),
              {});
    for (int64_t axes = random.between(0, 3); axes > 0; --axes) {
      view.shape.push_back(random.between(0, 5));
      view.strides.push_back(random.between(0, 24));
    }
    return view;
  };
  std::array<int, 2> answers{};
  for (int round = 0; round < 20000; ++round) {
    const View a = any_view();
    const View b = any_view();
    const auto of_a = half_bytes_of(a, memory.data());
    const bool expected =
        std::ranges::any_of(half_bytes_of(b, memory.data()), [&](int64_t place) { return of_a.contains(place); });
    ASSERT_EQ(qfuse::overlap(a, b), expected) << "round " << round;
    ++answers.at(expected ? 1 : 0);
  }
  EXPECT_GT(std::ranges::min(answers), 1000);
}

TEST(Overlap, SeesThatHugeViewsOnlyInterleave) {
  std::array<float, 16> memory{};
  const auto columns = [&](int first, int64_t pitch) {
    return View(&memory.at(first), DataType::float32, {1 << 20, 1 << 20, 8}, {pitch << 20, pitch, 1});
  };
  EXPECT_FALSE(qfuse::overlap(columns(0, 16), columns(8, 16)));
  EXPECT_TRUE(qfuse::overlap(columns(0, 16), columns(7, 16)));
  EXPECT_TRUE(qfuse::overlap(columns(0, 16), columns(8, 17)));
}

TEST(Overlap, SeesThatRowsOfDifferentPitchesOnlyInterleave) {
  std::array<std::byte, 8> memory{};
  const View bytes(&memory.at(0), DataType::int8, {1L << 43}, {3});
  EXPECT_FALSE(qfuse::overlap(bytes, View(&memory.at(1), DataType::float16, {1L << 42}, {3})));
  EXPECT_TRUE(qfuse::overlap(bytes, View(&memory.at(2), DataType::float16, {1L << 42}, {3})));
}

// They would first meet just after their ends, but to prove that the search would try 2^29 indices.
TEST(Overlap, GivesUpOnViewsLargerThanAnyMemory) {
  std::array<std::byte, 8> memory{};
  EXPECT_TRUE(qfuse::overlap(View(&memory.at(0), DataType::int8, {1L << 29}, {(1L << 30) + 1}),
                             View(&memory.at(1), DataType::int8, {1L << 29}, {(1L << 30) + 3})));
}

}  // namespace
}  // namespace support
