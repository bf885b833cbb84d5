// Moves bytes between ranks, in rounds. In a round each rank fills a slot and posts it, and gets a part of every
// rank's slot, its own too. All ranks post the same rounds, and receive and release them in that same order.
// A rank may post up to kMostOpenRounds before it releases the first, which lets data travel while it computes.
//
// All but the last two functions may throw an Error that names the rank at fault. All but the last are for one thread
// at a time.
#pragma once

#include <array>

#include "core/function_ref.h"
#include "core/settings.h"
#include "core/sizes.h"
#include "qfuse/error.h"

namespace qfuse::comm {

constexpr int kMostOpenRounds = 4;

struct Membership {
  int rank = 0;
  int size = 1;
};

// What each rank sent to this one.
using Inbox = std::array<const std::byte*, kMaxRanks>;
// The bytes of the slot that are meant for a rank. All senders must begin a rank's part at the same offset.
using Parts = FunctionRef<Range(int rank)>;

class Transport {
 public:
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  // Tells the others that this rank has left. It waits for none of them.
  virtual ~Transport() = default;

  [[nodiscard]] int rank() const { return member_.rank; }
  [[nodiscard]] int size() const { return member_.size; }
  // The most that one part may hold. A slot has room for size() such parts.
  [[nodiscard]] int64_t part_bytes() const { return part_bytes_; }

  // The next round's slot.
  virtual std::byte* acquire() = 0;
  virtual void post(Parts parts) = 0;
  // Waits for the oldest round that has not been released. Its bytes last until it is.
  virtual const Inbox& receive() = 0;
  virtual void release() = 0;
  // Keeps data moving and looks for failures. Only for a rank that has more to post, and so needs all the others.
  virtual void poll() = 0;
  // Returns once the rounds posted need nothing more from this rank.
  virtual void flush() = 0;
  // Tells the others of a failure, unless one is known already. Returns the first.
  virtual Error announce(const Error& cause) = 0;
  // Makes the waits and polls of the thread that is using the transport throw. Another thread may call it, once, while
  // nobody announces.
  virtual void interrupt(const Error& cause) noexcept = 0;

 protected:
  Transport(Membership member, int64_t slot_bytes)
      : member_(member), part_bytes_(slot_bytes / member.size / kCacheLine * kCacheLine) {}

 private:
  Membership member_;
  int64_t part_bytes_;
};

}  // namespace qfuse::comm
