// The plain collectives other than all-reduce, on dense arrays and on every back end. Each is one round for every slice
// of the bytes that one rank gets from one. An all-reduce is an AllReduceProblem, and follows schedule.h.
#pragma once

#include "comm/call_description.h"
#include "exchange/channel.h"

namespace qfuse::exchange {

// The arrays may be the same where they have one size, and otherwise the smaller may be this rank's share of the
// larger. A broadcast uses the same array for both.
struct CollectiveProblem {
  comm::CallDescription call;  // `columns` is the count that one rank gets from one rank
  const std::byte* send;
  std::byte* receive;
};

// It keeps no address.
class CollectiveSchedule {
 public:
  // A back end's arithmetic: reduces `count` elements of each part, in rank order.
  using Reduce = FunctionRef<void(const comm::Inbox& parts, int64_t count, std::byte* result)>;

  // A slot has room for a part of `most_part_bytes` for each rank. That is a whole number of elements of any type.
  CollectiveSchedule(const comm::CallDescription& call, int ranks, int64_t most_part_bytes);

  // The most that a rank posts in a round. It is 0 if there are no rounds: matching the calls is all a barrier needs.
  [[nodiscard]] int64_t slot_bytes() const { return (part_for_each() ? ranks_ : 1) * slice_bytes_; }
  // The most that it gets from Channel::receive().
  [[nodiscard]] int64_t inbox_bytes() const { return reduces() ? ranks_ * slice_bytes_ : 0; }
  [[nodiscard]] bool reduces() const { return is({comm::Operation::reduce_scatter, comm::Operation::reduce}); }

  void run(Channel& channel, const CollectiveProblem& problem, Reduce reduce) const;

 private:
  [[nodiscard]] bool is(EnumSet<comm::Operation> operations) const { return operations.contains(call_.operation); }
  [[nodiscard]] bool part_for_each() const {
    return is({comm::Operation::reduce_scatter, comm::Operation::all_to_all, comm::Operation::scatter});
  }
  [[nodiscard]] bool from_root() const { return is({comm::Operation::broadcast, comm::Operation::scatter}); }

  void post(Channel& channel, const std::byte* send, Range slice) const;
  void take(Channel& channel, std::byte* receive, Range slice, Reduce reduce) const;

  comm::CallDescription call_;
  int ranks_;
  int64_t share_bytes_;  // from one rank to one
  int64_t slice_bytes_;
};

}  // namespace qfuse::exchange
