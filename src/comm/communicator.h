// One rank's place in a group. It matches each call with the others', and after a failure it stays failed.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "comm/call_description.h"
#include "comm/transport.h"
#include "core/cores.h"
#include "core/forks.h"

namespace qfuse::comm {

// The reason to give for a throw that has no what().
constexpr std::string_view kUnknownException = "it threw something other than a std::exception";

// The rounds of one collective call. Its description travels ahead of the data, so comparing costs no extra wait.
class Call {
 public:
  Call(Transport& transport, const CallDescription& description);

  [[nodiscard]] int rank() const { return transport_.rank(); }
  [[nodiscard]] int size() const { return transport_.size(); }

  // As in Transport.
  std::byte* acquire() { return transport_.acquire(); }
  void post(Parts parts) { transport_.post(parts); }
  const Inbox& receive();
  void release() { transport_.release(); }
  void poll() { transport_.poll(); }

  // Sends the same first bytes of the slot to every rank.
  void post_to_all(int64_t bytes);
  void finish();

 private:
  void match();

  Transport& transport_;
  bool matched_ = false;
};

class Communicator {
 public:
  Communicator(std::unique_ptr<Transport> transport, Neighbours neighbours);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] int rank() const { return transport_->rank(); }
  [[nodiscard]] int size() const { return transport_->size(); }
  [[nodiscard]] int64_t part_bytes() const { return transport_->part_bytes(); }

  // For one thread at a time. Whatever `body` throws fails the communicator on every rank.
  void run(CallDescription description, FunctionRef<void(Call&)> body);
  // For a call that this rank will never make, so that the others do not wait for it. Any thread may call it, and a
  // call under way then stops waiting. It works without memory.
  void abandon(std::string_view reason, std::string_view detail = {});

  // The first cause. Any thread may ask.
  [[nodiscard]] std::optional<Error> failure() const;

 private:
  [[nodiscard]] Error giving_up(std::string_view reason, std::string_view detail = {}) const;
  void begin_call();
  void end_call(const std::optional<Error>& failure);
  // Needs the lock, and no call under way.
  void announce(const Error& cause);

  ProcessMark process_;
  std::unique_ptr<Transport> transport_;
  CoreSharing sharing_;
  Error out_of_memory_;  // made ahead, since copying it needs none
  uint64_t calls_ = 0;

  mutable std::mutex mutex_;           // guards the rest
  bool in_call_ = false;               // then the transport belongs to the calling thread
  std::optional<Error> interruption_;  // from abandon(), for the call under way to announce when it ends
  std::optional<Error> failure_;
};

}  // namespace qfuse::comm
