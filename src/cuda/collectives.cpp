// The plain collectives. Each is one trade for every slice of the bytes that one rank gets from one.
#include "cuda/link.h"
#include "cuda/operators.h"

namespace qfuse::cuda {

void run_collective(Context& context, comm::Call& call, const comm::CallDescription& description, const std::byte* send,
                    std::byte* receive) {
  using enum comm::Operation;
  const int64_t bytes = bytes_of(description.type, description.columns);
  if (bytes == 0) return;
  const comm::Operation operation = description.operation;
  const bool reduces = operation == all_reduce || operation == reduce_scatter;
  const int parts = operation == reduce_scatter || operation == all_to_all ? call.size() : 1;
  const bool sends = operation != broadcast || call.rank() == description.root;
  const int64_t length = std::min(
      bytes, bytes_of(DataType::float32, ceil_div(context.driver().chunk_pieces(), call.size()) * kPieceColumns));

  Link::open(context, &call, parts * length, [&](Link& link) {
    Queue& queue = context.queue();
    std::byte* const inbox = reduces ? context.scratch(Scratch::inbox, link.size() * length) : nullptr;
    for (int64_t first = 0; first < bytes; first += length) {
      const int64_t size = std::min(length, bytes - first);
      for (int part = 0; sends && part < parts; ++part)
        queue.copy(link.outbox() + part * size, send + part * bytes + first, size);
      const Range own = Range{0, parts * size}.slice(link.rank() % parts, size);
      link.trade([&](int sender) {
        if (operation == broadcast) return sender == description.root ? Transfer{own, receive + first} : Transfer{};
        return Transfer{own, reduces ? inbox + sender * size : receive + sender * bytes + first};
      });
      if (!reduces) continue;
      queue.launch(ReduceJob{description.type, description.reduction, size / bytes_of(description.type), link.size(),
                             inbox, receive + first});
    }
  });
}

}  // namespace qfuse::cuda
