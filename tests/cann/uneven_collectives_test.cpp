// The collectives in which the ranks play different parts: reduce, scatter and all-to-all with varied counts.
#include "support/cann.h"

namespace support {
namespace {

using Numbers = std::vector<int32_t>;
using Counts = std::array<uint64_t, 3>;

class UnevenCollectives : public testing::Test {
 protected:
  static constexpr HcclDataType kType = HCCL_DATA_TYPE_INT32;

  static Numbers counting(int64_t first, int64_t count, int step = 1) {
    Numbers values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int32_t>(first + i * step);
    return values;
  }

  void wait() {
    for (const Rank& rank : ranks) EXPECT_EQ(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS) << recent_error();
  }

  std::deque<Rank> ranks = local_ranks(3);
};

TEST_F(UnevenCollectives, OnlyTheRootReceivesASumOrSendsShares) {
  constexpr int64_t kCount = 150001;  // more than a slot holds for each rank
  std::array sent{counting(0, kCount), counting(10, kCount), counting(100, kCount)};
  Numbers sum(kCount);
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(HcclReduce(sent.at(rank).data(), rank == 1 ? sum.data() : nullptr, kCount, kType, HCCL_REDUCE_SUM, 1,
                         ranks[rank].comm, ranks[rank].stream),
              HCCL_SUCCESS);
  }
  wait();
  EXPECT_TRUE(sum == counting(110, kCount, 3));
  EXPECT_TRUE(sent[2] == counting(100, kCount));

  Numbers all = counting(0, 3 * kCount);
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(HcclScatter(rank == 2 ? all.data() : nullptr, sent.at(rank).data(), kCount, kType, 2, ranks[rank].comm,
                          ranks[rank].stream),
              HCCL_SUCCESS);
  }
  wait();
  for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(sent.at(rank) == counting(rank * kCount, kCount));

  const Rank& first = ranks[0];
  EXPECT_TRUE(failed(HcclScatter(nullptr, all.data(), 1, kType, 0, first.comm, first.stream), HCCL_E_PTR, "sendBuf"));
  EXPECT_TRUE(failed(HcclReduce(all.data(), all.data(), 1, kType, HCCL_REDUCE_SUM, 3, first.comm, first.stream),
                     HCCL_E_PARA, "root is 3"));
}

TEST_F(UnevenCollectives, EachPairHasItsOwnCount) {
  constexpr uint64_t kRoom = 70000;  // more than one slice
  const std::array<Counts, 3> counts{{{2, 0, kRoom}, {0, 0, 0}, {5, 1, 3}}};
  const Counts starts{2 * kRoom, 0, kRoom};
  std::array<Numbers, 3> sent;
  std::array<Numbers, 3> received;
  for (size_t rank = 0; rank < 3; ++rank) {
    sent.at(rank) = counting(static_cast<int64_t>(rank) * 1000000, 3 * kRoom);
    received.at(rank).assign(3 * kRoom, -1);
    const Counts coming{counts[0].at(rank), counts[1].at(rank), counts[2].at(rank)};
    EXPECT_EQ(HcclAlltoAllV(rank == 1 ? nullptr : sent.at(rank).data(), counts.at(rank).data(), starts.data(), kType,
                            received.at(rank).data(), coming.data(), starts.data(), kType, ranks[rank].comm,
                            ranks[rank].stream),
              HCCL_SUCCESS)
        << recent_error();
  }
  wait();
  for (size_t to = 0; to < 3; ++to) {
    Numbers wanted(3 * kRoom, -1);
    for (size_t from = 0; from < 3; ++from)
      std::copy_n(&sent.at(from)[starts.at(to)], counts.at(from).at(to), &wanted[starts.at(from)]);
    EXPECT_TRUE(received.at(to) == wanted) << to;
  }
}

TEST_F(UnevenCollectives, CountsThatDisagreeFailEveryRankAndWriteNothing) {
  const Numbers sent(9, 1);
  std::array<Numbers, 3> received{Numbers(9), Numbers(9), Numbers(9)};
  const Counts ones{1, 1, 1};
  const Counts starts{0, 3, 6};
  const auto queue = [&](int rank, const Counts& coming, const Counts& places, const Numbers& source) {
    return HcclAlltoAllV(source.data(), ones.data(), starts.data(), kType, received.at(rank).data(), coming.data(),
                         places.data(), kType, ranks[rank].comm, ranks[rank].stream);
  };
  EXPECT_TRUE(failed(queue(0, ones, {0, 0, 6}, sent), HCCL_E_PARA, "shares for ranks 0 and 1 overlap"));
  EXPECT_TRUE(failed(queue(0, ones, starts, received[0]), HCCL_E_PARA, "overlaps sendBuf's"));
  EXPECT_TRUE(failed(queue(0, {1, ~uint64_t{0}, 1}, starts, sent), HCCL_E_PARA, "recvCounts[1] is"));
  for (int rank = 0; rank < 3; ++rank)
    EXPECT_EQ(queue(rank, rank == 2 ? Counts{1, 2, 1} : ones, starts, sent), HCCL_SUCCESS);
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_NE(aclrtSynchronizeStream(ranks[rank].stream), ACL_SUCCESS);
    EXPECT_TRUE(mentions(recent_error(), "rank 1 has sendCounts[2] = 1, but rank 2 has recvCounts[1] = 2"));
    EXPECT_EQ(received.at(rank), Numbers(9));
  }
}

}  // namespace
}  // namespace support
