#include "exchange/collectives.h"

#include <cassert>

namespace qfuse::exchange {

CollectiveSchedule::CollectiveSchedule(const comm::CallDescription& call, int ranks, int64_t most_part_bytes)
    : call_(call),
      ranks_(ranks),
      share_bytes_(bytes_of(call.type, call.columns)),
      slice_bytes_(std::min(share_bytes_, most_part_bytes)) {
  assert(call.operation != comm::Operation::matmul && call.operation != comm::Operation::all_reduce);
  assert(most_part_bytes > 0 && most_part_bytes % bytes_of(call.type) == 0);
}

void CollectiveSchedule::run(Channel& channel, const CollectiveProblem& problem, Reduce reduce) const {
  assert(problem.call == call_ && channel.size() == ranks_);
  if (share_bytes_ == 0) return;
  const auto slice = [&](int64_t index) { return Range{0, share_bytes_}.slice(index, slice_bytes_); };
  const int64_t slices = ceil_div(share_bytes_, slice_bytes_);
  // With overlap, the next slice is posted before each is awaited.
  const int64_t lag = channel.overlaps() ? 1 : 0;
  for (int64_t i = 0; i < slices + lag; ++i) {
    if (i < slices) post(channel, problem.send, slice(i));
    if (i >= lag) take(channel, problem.receive, slice(i - lag), reduce);
  }
}

void CollectiveSchedule::post(Channel& channel, const std::byte* send, Range slice) const {
  const auto sends = [&](int rank) { return !from_root() || rank == call_.root; };
  const int parts = !sends(channel.rank()) ? 0 : part_for_each() ? ranks_ : 1;
  std::byte* const slot = channel.acquire();
  for (int part = 0; part < parts; ++part)
    channel.copy(slot + part * slice.size(), send + part * share_bytes_ + slice.begin, slice.size());
  channel.post([&](int sender, int receiver) {
    const int64_t first = part_for_each() ? receiver * slice.size() : 0;
    return Range{first, first + (sends(sender) ? slice.size() : 0)};
  });
}

void CollectiveSchedule::take(Channel& channel, std::byte* receive, Range slice, Reduce reduce) const {
  if (reduces()) {
    const comm::Inbox& parts = channel.receive();
    if (!is(comm::Operation::reduce) || channel.rank() == call_.root)
      reduce(parts, slice.size() / bytes_of(call_.type), receive + slice.begin);
    return channel.release();
  }
  channel.deliver(slice.size(), [&](int sender) -> std::byte* {
    if (!from_root()) return receive + sender * share_bytes_ + slice.begin;
    return sender == call_.root && (part_for_each() || channel.rank() != call_.root) ? receive + slice.begin : nullptr;
  });
}

}  // namespace qfuse::exchange
