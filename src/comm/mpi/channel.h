// A private copy of an MPI communicator, on which each rank says one last word: that it has failed, or has left.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/failures.h"
#include "comm/mpi/calls.h"

namespace qfuse::comm {

class Channel {
 public:
  static constexpr int kDataTag = 0;

  // Closing waits for nobody. MPI's communicator is freed later, once no message for it can still be on its way.
  struct Close {
    void operator()(Channel* channel) const noexcept;
  };
  using Owner = std::unique_ptr<Channel, Close>;

  static Owner open(MPI_Comm parent, const Patience& patience);
  // Whether any group of this process has failed.
  static bool any_failed() noexcept;

  [[nodiscard]] MPI_Comm comm() const { return comm_; }
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }
  // Whether a rank failed, or this peer left, without having finished its part in a round.
  [[nodiscard]] bool failed_before(int64_t round) const { return rounds_at_failure_ <= round; }
  [[nodiscard]] bool left_before(int peer, int64_t round) const { return rounds_at_leaving_[peer] <= round; }

  // Takes in what the others have said.
  void listen();
  // Only the first call has an effect.
  void say_last_word(int64_t rounds_finished, const Error* cause) noexcept;

 private:
  struct LastWord {
    int64_t rounds_finished;
    int64_t failed;
    FailureRecord failure;
  };

  explicit Channel(Membership member) : member_(member), rounds_at_leaving_(member.size, INT64_MAX) {}
  static void free_finished();

  Membership member_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::optional<LastWord> own_word_;
  int words_heard_ = 0;
  std::vector<int64_t> rounds_at_leaving_;
  int64_t rounds_at_failure_ = INT64_MAX;
  std::optional<Error> failure_;
  Channel* next_closed_ = nullptr;
};

}  // namespace qfuse::comm
