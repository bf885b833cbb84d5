#include "cuda/link.h"

#include <unistd.h>

#include <cassert>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <utility>

#include "core/error.h"

namespace qfuse::cuda {
namespace {

// A mailbox is listed for the length of a call. Peers ask for it by a ticket, since an address could be stale.
class Listing {
 public:
  explicit Listing(const std::shared_ptr<Mailbox>& mailbox) {
    const std::lock_guard lock(board().mutex);
    ticket_ = ++board().last_ticket;
    board().mailboxes.emplace(ticket_, mailbox);
  }
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing() {
    const std::lock_guard lock(board().mutex);
    board().mailboxes.erase(ticket_);
  }

  [[nodiscard]] uint64_t ticket() const { return ticket_; }

  static std::shared_ptr<Mailbox> find(uint64_t ticket) {
    const std::lock_guard lock(board().mutex);
    const auto found = board().mailboxes.find(ticket);
    return found == board().mailboxes.end() ? nullptr : found->second;
  }

 private:
  struct Board {
    std::mutex mutex;
    uint64_t last_ticket = 0;
    std::map<uint64_t, std::shared_ptr<Mailbox>> mailboxes;
  };

  // Never destroyed, since streams may run while the program exits.
  static Board& board() {
    static auto* const kBoard = new Board;
    return *kBoard;
  }

  uint64_t ticket_;
};

struct Offer {
  uint64_t process;
  uint64_t ticket;
};

// Process numbers alone repeat between hosts and containers, and a forked child inherits the random part.
uint64_t this_process() {
  static const uint64_t kRandom = std::random_device()();
  return kRandom << 32 | static_cast<uint32_t>(getpid());
}

}  // namespace

void Link::open(Context& context, comm::Call& call, int64_t slot_bytes, std::byte* inbox,
                FunctionRef<void(Link&)> body) {
  // A rank whose earlier work never ends must be late for the meeting, where its peers' wait has a limit.
  context.queue().synchronize();
  Link link(context, call, slot_bytes, inbox);
  const Listing listing(link.own_);
  try {
    context.run([&] {
      link.find_peers(listing.ticket());
      body(link);
    });
  } catch (...) {
    // A slower peer may yet copy from this outbox and succeed, so nothing may overwrite it.
    context.discard_mailbox();
    throw;
  }
}

void Link::find_peers(uint64_t ticket) {
  all_.assign(size(), own_);
  if (size() == 1) return;
  const Offer own{this_process(), ticket};
  std::memcpy(call_.acquire(), &own, sizeof own);
  call_.post_to_all(sizeof own);
  const comm::Inbox& inbox = call_.receive();
  std::vector<Offer> offers(size());
  for (int peer = 0; peer < size(); ++peer) {
    std::memcpy(&offers[peer], inbox[peer], sizeof own);
    if (offers[peer].process == own.process) continue;
    fail(ErrorCode::unavailable, "rank ", peer, " is in another process than rank ", rank(),
         ", but ranks on GPUs must be threads of one process");
  }
  call_.release();
  for (int peer = 0; peer < size(); ++peer) {
    all_[peer] = Listing::find(offers[peer].ticket);
    // Only a peer that has failed has none. It comes to one more meeting at most, and the next ends with its cause.
    while (!all_[peer]) meet();
  }
}

void Link::meet() {
  if (size() == 1) return;
  *call_.acquire() = std::byte{0};
  call_.post_to_all(1);
  call_.receive();
  call_.release();
}

void Link::post(Parts parts) {
  assert(incoming_.empty());
  for (int sender = 0; sender < size(); ++sender) incoming_.push_back(parts(sender, rank()));
}

const comm::Inbox& Link::receive() {
  assert(inbox_ != nullptr);
  int64_t filled = 0;
  trade([&](int sender) {
    std::byte* const place = inbox_ + std::exchange(filled, filled + incoming_[sender].size());
    received_.at(sender) = place;
    return place;
  });
  return received_;
}

// The sizes are those that were posted.
void Link::deliver(int64_t /*bytes*/, Places places) { trade(places); }

// A wait is for an event's latest recording. So each is queued after the meeting that follows that recording, and
// before the meeting that precedes the next one.
void Link::trade(Places places) {
  assert(std::ssize(incoming_) == size());
  queue_.record(*own_->filled);
  meet();
  for (int sender = 0; sender < size(); ++sender) {
    const Range bytes = incoming_[sender];
    std::byte* const to = places(sender);
    if (to == nullptr || bytes.empty()) continue;
    assert(bytes.end <= all_[sender]->bytes);
    queue_.wait(*all_[sender]->filled);
    queue_.copy(to, all_[sender]->outbox.get() + bytes.begin, bytes.size());
  }
  incoming_.clear();
  queue_.record(*own_->taken);
  meet();
  for (const auto& peer : all_) queue_.wait(*peer->taken);
}

}  // namespace qfuse::cuda
