// What an HcclComm names: a communicator whose calls run in the order of queueing, on whichever streams they are.
#pragma once

#include "cann/runtime/stream.h"
#include "comm/communicator.h"
#include "hccl/hccl_types.h"

namespace qfuse::cann {

// Queued work shares ownership, so the rank leaves its group only once its handle is destroyed and that work is over.
class Rank : public std::enable_shared_from_this<Rank> {
 public:
  using Work = std::function<void(backend::Engine&, comm::Communicator&)>;

  explicit Rank(std::unique_ptr<comm::Communicator> communicator) : communicator_(std::move(communicator)) {}

  [[nodiscard]] const comm::Communicator& communicator() const { return *communicator_; }

  void queue(Stream& stream, Work work);

 private:
  void run(const Work& work, backend::Engine& engine);
  void in_turn(uint64_t turn, FunctionRef<void()> body);

  std::unique_ptr<comm::Communicator> communicator_;
  std::mutex queue_mutex_;
  uint64_t turns_given_ = 0;
  std::atomic<uint64_t> turns_over_{0};
  Signal turn_ended_;
};

std::shared_ptr<Rank> find_rank(HcclComm handle);
std::string group_name(HcclComm handle);
// Null if the name is no live handle's.
std::shared_ptr<Rank> rank_named(std::string_view group);

}  // namespace qfuse::cann
