// HCCL's plain collectives, on each transport.
#include <cmath>

#include "core/data_type.h"
#include "support/cann.h"
#include "support/launch.h"

namespace support {
namespace {

SUITE_ON_EACH_LAUNCH(Collectives);

// In HcclDataType's order.
constexpr std::array kHcclTypes{DataType::int8,    DataType::int16,  DataType::int32,   DataType::float16,
                                DataType::float32, DataType::int64,  DataType::uint64,  DataType::uint8,
                                DataType::uint16,  DataType::uint32, DataType::float64, DataType::bfloat16};

bool is_float(DataType type) { return qfuse::is_layer_float(type) || type == DataType::float64; }

Array input_of(int rank, DataType type, int64_t count) {
  Random random(rank);
  Array input = is_float(type) ? random.normal(type, {count}, 9) : random.uniform(type, {count}, 0, 127);
  if (is_float(type) && rank == 1) input.values[0] = NAN;
  return input;
}

double combined(double a, double b, HcclReduceOp op) {
  if (op == HCCL_REDUCE_SUM) return a + b;
  if (op == HCCL_REDUCE_PROD) return a * b;
  if (std::isnan(a) || std::isnan(b)) return NAN;
  return op == HCCL_REDUCE_MAX ? std::max(a, b) : std::min(a, b);
}

Array reduced(int ranks, DataType type, int64_t count, HcclReduceOp op) {
  const DataType steps = qfuse::is_layer_float(type) ? DataType::float32 : DataType::float64;
  Array result = input_of(0, type, count);
  for (int rank = 1; rank < ranks; ++rank) {
    std::ranges::transform(result.values, input_of(rank, type, count).values, result.values.begin(),
                           [&](double a, double b) { return reference::rounded(steps, combined(a, b, op)); });
  }
  for (double& value : result.values) {
    value = type == DataType::int8 ? static_cast<int8_t>(std::llrint(value)) : reference::rounded(type, value);
  }
  return result;
}

std::vector<double> share(const Array& array, int index, int64_t count) {
  return {array.values.begin() + index * count, array.values.begin() + (index + 1) * count};
}

void finish(HcclResult queued, const Rank& rank) {
  EXPECT_EQ(queued, HCCL_SUCCESS) << recent_error();
  EXPECT_EQ(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS) << recent_error();
}

TEST_P(Collectives, ReduceEveryTypeInRankOrder) {
  on_ranks(GetParam(), 3, [](const Member& member) {
    const Rank rank(member.join_cann());
    constexpr int64_t kCount = 211;
    for (size_t code = 0; code < kHcclTypes.size(); ++code) {
      for (const HcclReduceOp op : {HCCL_REDUCE_SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MAX, HCCL_REDUCE_MIN}) {
        const DataType type = kHcclTypes.at(code);
        const Array expected = reduced(member.size, type, kCount * member.size, op);
        Tensors tensors;
        const View all = tensors.add(input_of(member.rank, type, expected.size()));
        const View own = tensors.blank(type, {kCount});
        finish(
            HcclReduceScatter(all.data, own.data, kCount, static_cast<HcclDataType>(code), op, rank.comm, rank.stream),
            rank);
        EXPECT_TRUE(same(read(own), share(expected, member.rank, kCount))) << code << ' ' << op;
        finish(HcclAllReduce(all.data, all.data, expected.size(), static_cast<HcclDataType>(code), op, rank.comm,
                             rank.stream),
               rank);
        EXPECT_TRUE(same(read(all), expected)) << code << ' ' << op;
      }
    }
  });
}

TEST_P(Collectives, MoveMoreThanTheBuffersHold) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    const Rank rank(member.join_cann());
    constexpr int64_t kCount = 500003;
    constexpr HcclDataType kType = HCCL_DATA_TYPE_INT64;
    const auto numbers = [](int64_t first, int64_t step, int64_t halves = 1) {
      std::vector<int64_t> values(halves * kCount);
      for (int64_t i = 0; i < halves * kCount; ++i) values[i] = first + i * step;
      return values;
    };
    constexpr int64_t kApart = 1 << 24;
    std::vector<int64_t> sent = numbers(member.rank * kApart, 1, 2);
    std::vector<int64_t> received(2 * kCount);
    const auto holds = [&](int64_t half, const std::vector<int64_t>& expected) {
      return std::equal(expected.begin(), expected.end(), received.begin() + half * kCount);
    };
    finish(HcclAllReduce(sent.data(), received.data(), 2 * kCount, kType, HCCL_REDUCE_SUM, rank.comm, rank.stream),
           rank);
    EXPECT_TRUE(holds(0, numbers(kApart, 2, 2)));
    finish(HcclReduceScatter(sent.data(), received.data(), kCount, kType, HCCL_REDUCE_MAX, rank.comm, rank.stream),
           rank);
    EXPECT_TRUE(holds(0, numbers(kApart + member.rank * kCount, 1)));
    finish(HcclAllGather(sent.data(), received.data(), kCount, kType, rank.comm, rank.stream), rank);
    EXPECT_TRUE(holds(0, numbers(0, 1)) && holds(1, numbers(kApart, 1)));
    finish(HcclAlltoAll(sent.data(), kCount, kType, received.data(), kCount, kType, rank.comm, rank.stream), rank);
    EXPECT_TRUE(holds(0, numbers(member.rank * kCount, 1)) && holds(1, numbers(kApart + member.rank * kCount, 1)));
    finish(HcclBroadcast(sent.data(), 2 * kCount, kType, 1, rank.comm, rank.stream), rank);
    EXPECT_TRUE(sent == numbers(kApart, 1, 2));
    finish(HcclAllReduce(sent.data(), sent.data(), 0, kType, HCCL_REDUCE_SUM, rank.comm, rank.stream), rank);
    finish(HcclBarrier(rank.comm, rank.stream), rank);
  });
}

}  // namespace
}  // namespace support
