#include "ops/collectives.h"

#include <cstring>

#include "cpu/exchange/reductions.h"
#include "ops/all_reduce.h"

namespace qfuse::ops {
namespace {

using comm::Inbox;

class Collective {
 public:
  Collective(cpu::Context& context, comm::Call& call, const comm::CallDescription& description, const std::byte* send,
             std::byte* receive)
      : context_(context), call_(call), description_(description), send_(send), receive_(receive) {}

  void run() {
    if (bytes_ == 0) return;
    switch (description_.operation) {
      case comm::Operation::all_reduce: return all_reduce();
      case comm::Operation::reduce_scatter: return reduce_scatter();
      case comm::Operation::all_gather: return all_gather();
      case comm::Operation::all_to_all: return all_to_all();
      case comm::Operation::broadcast: return broadcast();
      default: return;  // Matching the calls is all that a barrier needs.
    }
  }

 private:
  void all_reduce() {
    ops::all_reduce(context_, call_,
                    dense_all_reduce(type_, description_.reduction, description_.columns, send_, receive_));
  }

  void reduce_scatter() {
    cpu::Combine* const reduce = cpu::reduction_kernel(context_.kernels(), type_, description_.reduction);
    in_slices([&](Range slice) { post_a_part_for_each(slice); },
              [&](Range slice, const Inbox& parts) {
                reduce(parts.data(), call_.size(), {}, slice.size() / bytes_of(type_), receive_ + slice.begin);
              });
  }

  void all_gather() {
    in_slices([&](Range slice) { post_one_part(slice); },
              [&](Range slice, const Inbox& parts) { keep_all(slice, parts); });
  }

  void all_to_all() {
    in_slices([&](Range slice) { post_a_part_for_each(slice); },
              [&](Range slice, const Inbox& parts) { keep_all(slice, parts); });
  }

  void broadcast() {
    const bool is_root = call_.rank() == description_.root;
    in_slices([&](Range slice) { post_one_part(is_root ? slice : Range{}); },
              [&](Range slice, const Inbox& parts) {
                if (!is_root) copy(receive_ + slice.begin, parts[description_.root], slice.size());
              });
  }

  // A round for each slice of the bytes that one rank gets from one. The next is posted before each is awaited.
  void in_slices(FunctionRef<void(Range)> post, FunctionRef<void(Range, const Inbox&)> take) {
    const auto slice = [&](int64_t index) { return Range{0, bytes_}.slice(index, call_.part_bytes()); };
    const int64_t slices = ceil_div(bytes_, call_.part_bytes());
    post(slice(0));
    for (int64_t index = 0; index < slices; ++index) {
      if (index + 1 < slices) post(slice(index + 1));
      take(slice(index), call_.receive());
      call_.release();
    }
  }

  void post_one_part(Range slice) {
    copy(call_.acquire(), send_ + slice.begin, slice.size());
    call_.post_to_all(slice.size());
  }

  void post_a_part_for_each(Range slice) {
    std::byte* const slot = call_.acquire();
    for (int rank = 0; rank < call_.size(); ++rank) {
      copy(slot + rank * slice.size(), send_ + rank * bytes_ + slice.begin, slice.size());
    }
    call_.post([&](int rank) { return Range{rank * slice.size(), (rank + 1) * slice.size()}; });
  }

  void keep_all(Range slice, const Inbox& parts) {
    for (int rank = 0; rank < call_.size(); ++rank)
      copy(receive_ + rank * bytes_ + slice.begin, parts[rank], slice.size());
  }

  void copy(std::byte* to, const std::byte* from, int64_t bytes) {
    context_.run_over({0, bytes}, 1, [=](Range share, const cpu::Worker& /*worker*/) {
      std::memcpy(to + share.begin, from + share.begin, share.size());
    });
  }

  cpu::Context& context_;
  comm::Call& call_;
  const comm::CallDescription& description_;
  const std::byte* send_;
  std::byte* receive_;
  DataType type_ = description_.type;
  int64_t bytes_ = bytes_of(type_, description_.columns);
};

}  // namespace

void run_collective(cpu::Context& context, comm::Communicator& communicator, const comm::CallDescription& call,
                    const std::byte* send, std::byte* receive) {
  communicator.run(call, [&](comm::Call& rounds) { Collective(context, rounds, call, send, receive).run(); });
}

}  // namespace qfuse::ops
