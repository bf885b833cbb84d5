#include "comm/mpi/channel.h"

#include <atomic>
#include <utility>

namespace qfuse::comm {
namespace {

constexpr int kLastWordTag = 1;

constinit std::atomic<bool> failure_seen{false};
constinit std::atomic<Channel*> closed_channels{nullptr};

}  // namespace

Channel::Owner Channel::open(MPI_Comm parent, const Patience& patience) {
  free_finished();
  // Not owned until MPI has finished with it: a copy that never completes may still write to it.
  auto* const channel = new Channel(membership_in(parent));
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Comm_idup(parent, &channel->comm_, &request), "MPI_Comm_idup");
  if (!wait_polling([&] { return is_complete(request); }, patience)) {
    failure_seen = true;
    fail(ErrorCode::timeout, "not all MPI ranks joined within HCCL_CONNECT_TIMEOUT, ", patience.timeout().count(),
         " s");
  }
  MPI_Comm_set_errhandler(channel->comm_, MPI_ERRORS_RETURN);
  return Owner(channel);
}

bool Channel::any_failed() noexcept {
  try {
    free_finished();  // A rank that took no part in the failed call hears of it only now.
  } catch (const std::exception&) {
    return true;
  }
  return failure_seen;
}

void Channel::listen() {
  while (true) {
    int waiting = 0;
    MPI_Status status;
    check(MPI_Iprobe(MPI_ANY_SOURCE, kLastWordTag, comm_, &waiting, &status), "MPI_Iprobe");
    if (waiting == 0) return;
    LastWord word{};
    check(MPI_Recv(&word, sizeof word, MPI_BYTE, status.MPI_SOURCE, kLastWordTag, comm_, MPI_STATUS_IGNORE),
          "MPI_Recv");
    ++words_heard_;
    if (word.failed == 0) {
      rounds_at_leaving_[status.MPI_SOURCE] = word.rounds_finished;
    } else {
      rounds_at_failure_ = std::min(rounds_at_failure_, word.rounds_finished);
      if (!failure_) failure_ = word.failure.error();
      failure_seen = true;
    }
  }
}

void Channel::say_last_word(int64_t rounds_finished, const Error* cause) noexcept {
  if (own_word_) return;
  own_word_ =
      cause == nullptr ? LastWord{rounds_finished, 0, {}} : LastWord{rounds_finished, 1, FailureRecord::of(*cause)};
  if (cause != nullptr) {
    failure_ = *cause;
    failure_seen = true;
  }
  for (int peer = 0; peer < member_.size && !mpi_is_finalized(); ++peer) {
    if (peer == member_.rank) continue;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(&*own_word_, sizeof(LastWord), MPI_BYTE, peer, kLastWordTag, comm_, &request);
    if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  }
}

void Channel::Close::operator()(Channel* channel) const noexcept {
  channel->next_closed_ = closed_channels;
  while (!closed_channels.compare_exchange_weak(channel->next_closed_, channel)) continue;
}

// MPI reuses a freed communicator's number, and a late message would then reach its successor. After a failure
// nobody can tell what is still on its way, so such a channel is kept.
void Channel::free_finished() {
  for (Channel* rest = closed_channels.exchange(nullptr); rest != nullptr;) {
    Channel* const channel = std::exchange(rest, rest->next_closed_);
    channel->listen();
    if (channel->failure_ || channel->words_heard_ < channel->member_.size - 1) {
      Close()(channel);
    } else {
      MPI_Comm_free(&channel->comm_);
      delete channel;
    }
  }
}

}  // namespace qfuse::comm
