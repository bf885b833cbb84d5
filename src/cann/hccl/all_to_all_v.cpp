// HcclAlltoAllV, made of the plain collectives. The ranks first gather each other's counts, so that all of them find a
// disagreement and know the longest share. The shares then travel a slice at a time, padded to the longest.
#include <cstring>

#include "cann/hccl/collective_rules.h"
#include "cann/hccl/rank.h"
#include "cann/runtime/devices.h"
#include "cann/runtime/memory.h"

using namespace qfuse;
using namespace qfuse::cann;

namespace {

// One of a call's two arrays.
struct VariedShares {
  VariedShares(const void* buffer, const void* given_counts, const void* given_starts, DataType type, int ranks,
               const std::array<std::string_view, 3>& names)
      : data(static_cast<std::byte*>(const_cast<void*>(buffer))), name(names[0]), counts(ranks), bytes(ranks) {
    const auto element = [](const void* array, int rank, std::string_view array_name) {
      uint64_t value = 0;
      std::memcpy(&value, static_cast<const std::byte*>(not_null(array, array_name)) + rank * sizeof value,
                  sizeof value);
      return checked_count(value, cat(array_name, "[", rank, "]"));
    };
    for (int rank = 0; rank < ranks; ++rank) {
      counts[rank] = element(given_counts, rank, names[1]);
      const int64_t start = element(given_starts, rank, names[2]);
      if (counts[rank] == 0) continue;
      bytes[rank] = {bytes_of(type, start), bytes_of(type, start + counts[rank])};
      check_room(not_null(data, name), bytes[rank].end, name);
    }
  }

  [[nodiscard]] bool meets(int rank, const VariedShares& other, int other_rank) const {
    const int64_t gap = reinterpret_cast<intptr_t>(other.data) - reinterpret_cast<intptr_t>(data);
    const Range own = bytes[rank];
    const Range others = other.bytes[other_rank];
    return !own.empty() && !others.empty() && own.begin < gap + others.end && gap + others.begin < own.end;
  }

  std::byte* data;
  std::string_view name;
  std::vector<int64_t> counts;
  std::vector<Range> bytes;
};

backend::Memory staging_memory(backend::Engine& engine, int64_t bytes) {
  return devices::backend_for(engine.device().kind).allocate(engine.device().index, bytes);
}

// Returns the largest count of all ranks.
int64_t agree_on_counts(backend::Engine& engine, comm::Communicator& communicator, const VariedShares& sent,
                        const VariedShares& received) {
  const int64_t ranks = communicator.size();
  std::vector<int64_t> all(2 * ranks * ranks);
  const int64_t share = bytes_of(DataType::int64, 2 * ranks);
  const backend::Memory gathered = staging_memory(engine, share * ranks);
  std::byte* const own = gathered.get() + communicator.rank() * share;
  engine.copy(own, sent.counts.data(), share / 2);
  engine.copy(own + share / 2, received.counts.data(), share / 2);
  const comm::CallDescription call{
      .operation = comm::Operation::all_gather, .type = DataType::int64, .columns = 2 * ranks};
  engine.run(exchange::CollectiveProblem{call, own, gathered.get()}, communicator);
  engine.copy(all.data(), gathered.get(), share * ranks);
  for (int64_t from = 0; from < ranks; ++from) {
    for (int64_t to = 0; to < ranks; ++to) {
      const int64_t offered = all[2 * ranks * from + to];
      const int64_t expected = all[2 * ranks * to + ranks + from];
      if (offered != expected) {
        fail(ErrorCode::ranks_disagree, "rank ", from, " has sendCounts[", to, "] = ", offered, ", but rank ", to,
             " has recvCounts[", from, "] = ", expected);
      }
    }
  }
  return std::ranges::max(all);
}

void exchange_varied(backend::Engine& engine, comm::Communicator& communicator, DataType type, const VariedShares& sent,
                     const VariedShares& received) {
  constexpr int64_t kSliceBytes = 256 * kKiB;
  const int ranks = communicator.size();
  const int64_t longest = bytes_of(type, agree_on_counts(engine, communicator, sent, received));
  if (longest == 0) return;
  const int64_t slice = std::min(longest, kSliceBytes);
  const backend::Memory staged = staging_memory(engine, ranks * slice);
  engine.fill(staged.get(), 0, ranks * slice);
  const comm::CallDescription call{
      .operation = comm::Operation::all_to_all, .type = type, .columns = slice / bytes_of(type)};
  for (int64_t index = 0; index * slice < longest; ++index) {
    for (int rank = 0; rank < ranks; ++rank) {
      const Range part = sent.bytes[rank].slice(index, slice);
      if (!part.empty()) engine.copy(staged.get() + rank * slice, sent.data + part.begin, part.size());
    }
    engine.run(exchange::CollectiveProblem{call, staged.get(), staged.get()}, communicator);
    for (int rank = 0; rank < ranks; ++rank) {
      const Range part = received.bytes[rank].slice(index, slice);
      if (!part.empty()) engine.copy(received.data + part.begin, staged.get() + rank * slice, part.size());
    }
  }
}

}  // namespace

HcclResult HcclAlltoAllV(const void* sendBuf, const void* sendCounts, const void* sdispls, HcclDataType sendType,
                         const void* recvBuf, const void* recvCounts, const void* rdispls, HcclDataType recvType,
                         HcclComm comm, aclrtStream stream) {
  return hccl_call(__func__, [&] {
    const auto rank = find_rank(comm);
    const int ranks = rank->communicator().size();
    const DataType type = checked_type_pair(sendType, recvType);
    const VariedShares sent(sendBuf, sendCounts, sdispls, type, ranks, {"sendBuf", "sendCounts", "sdispls"});
    const VariedShares received(recvBuf, recvCounts, rdispls, type, ranks, {"recvBuf", "recvCounts", "rdispls"});
    const auto target = find_stream(stream);
    const Device device = target->device();
    for (int to = 0; to < ranks; ++to) {
      for (int other = 0; other < ranks; ++other) {
        require(!received.meets(to, sent, other), "recvBuf's share for rank ", to, " overlaps sendBuf's for rank ",
                other, ", but they must be apart");
        require(other == to || !received.meets(to, received, other), "recvBuf's shares for ranks ", to, " and ", other,
                " overlap, but they must be apart");
      }
      for (const VariedShares* shares : {&sent, &received}) {
        if (shares->counts[to] > 0)
          devices::backend_for(device.kind).expect_in_reach(shares->data, shares->name, device.index);
      }
    }
    rank->queue(*target, [=](backend::Engine& engine, comm::Communicator& communicator) {
      exchange_varied(engine, communicator, type, sent, received);
    });
  });
}
