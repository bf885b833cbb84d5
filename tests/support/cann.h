// The CANN C API with its handles owned.
#pragma once

#include "acl/acl.h"
#include "aclnn/acl_meta.h"
#include "hccl/hccl.h"
#include "support/checks.h"
#include "support/tensors.h"

namespace support {

// What aclCreateTensor is told. Without a view there is no tensor.
struct Description {
  Description() = default;
  Description(const View& given) : view(given) {}
  Description(const std::optional<View>& given) : view(given) {}

  View* operator->() { return &view.value(); }

  std::optional<View> view;
  int64_t offset = 0;
  aclFormat format = ACL_FORMAT_ND;
  Dims storage;
};

aclDataType acl_type_of(DataType type);

class Descriptor {
 public:
  explicit Descriptor(const Description& description);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { aclDestroyTensor(tensor_); }

  operator aclTensor*() const { return tensor_; }

 private:
  aclTensor* tensor_ = nullptr;
};

// What a first phase gives.
struct Planned {
  aclnnStatus status = 0;
  uint64_t workspace_size = 0;
  aclOpExecutor* executor = nullptr;
};

// Clears it.
std::string recent_error();

// The status is this one, and the thread's error message mentions `part`.
AssertionResult failed(int status, int expected, std::string_view part);
AssertionResult failed(const Planned& planned, int expected, std::string_view part);

// Gives the thread a device, and has a stream on it.
class Stream {
 public:
  Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  operator aclrtStream() const { return stream_; }

  // Runs a second phase with a dirty workspace, and waits for it.
  using SecondPhase = aclnnStatus(void*, uint64_t, aclOpExecutor*, aclrtStream);
  void run(SecondPhase* phase, const Planned& planned) const;

 private:
  aclrtStream stream_ = nullptr;
};

class Rank {
 public:
  explicit Rank(HcclComm handle);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() { HcclCommDestroy(comm); }

  HcclComm comm;
  std::string group;
  Stream stream;
};

// From HcclCommInitAll.
std::deque<Rank> local_ranks(int size);

// Holds a stream's later work back until it is opened: a barrier whose other rank is late.
class Gate {
 public:
  explicit Gate(aclrtStream stream) { HcclBarrier(ranks_[0].comm, stream); }
  void open() { HcclBarrier(ranks_[1].comm, ranks_[1].stream); }
  // The barrier fails instead.
  void break_down() { HcclCommDestroy(ranks_[1].comm); }

 private:
  std::deque<Rank> ranks_ = local_ranks(2);
};

}  // namespace support
