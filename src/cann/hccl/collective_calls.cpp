// The C calls that queue plain collectives.
#include "cann/handles.h"
#include "cann/hccl/collective_rules.h"
#include "cann/hccl/rank.h"
#include "cann/runtime/devices.h"
#include "cann/runtime/memory.h"
#include "hccl/hccl.h"

using namespace qfuse;
using namespace qfuse::cann;
using comm::Operation;

namespace {

int16_t checked_root(uint32_t root, const comm::Communicator& group) {
  require(std::cmp_less(root, group.size()), "root is ", root, ", but must be from 0 to ", group.size() - 1);
  return static_cast<int16_t>(root);
}

// False too for a handle that names nothing, which queue() then refuses.
bool is_root(HcclComm comm, uint32_t root) {
  const auto rank = Registry<Rank>::get().find(comm);
  return rank && std::cmp_equal(rank->communicator().rank(), root);
}

// A caller's array: one share of the call's count, or a share for each rank.
struct Array {
  const void* data;
  std::string_view name;
  bool share_for_each_rank = false;
};

// Either the two do not meet, or the smaller is this rank's own share of the larger.
void check_arrays(const comm::CallDescription& call, const comm::Communicator& communicator, Array send,
                  Array receive) {
  const int64_t share = bytes_of(call.type, call.columns);
  const auto extent = [&](const Array& array) {
    const auto start = reinterpret_cast<intptr_t>(array.data);
    const Range bytes{start, start + share * (array.share_for_each_rank ? communicator.size() : 1)};
    check_room(array.data, bytes.size(), array.name);
    return bytes;
  };
  const Range sent = extent(send);
  const Range received = extent(receive);
  const auto own_share = [&](Range bytes) {
    return bytes.size() > share ? bytes.slice(communicator.rank(), share) : bytes;
  };
  const bool apart = sent.end <= received.begin || received.end <= sent.begin;
  require(apart || own_share(sent) == own_share(received), send.name, " overlaps ", receive.name,
          ", but they must be apart, or the same, or the smaller must be this rank's share of the larger");
}

template <typename Describe>
HcclResult queue(const char* function, HcclComm comm, aclrtStream stream, Array send, Array receive,
                 const Describe& describe) {
  return hccl_call(function, [&] {
    not_null(comm, "comm");
    for (const Array& array : {send, receive}) {
      if (!array.name.empty()) not_null(array.data, array.name);
    }
    const auto rank = find_rank(comm);
    const comm::CallDescription call = describe(rank->communicator());
    check_arrays(call, rank->communicator(), send, receive);
    const auto* from = static_cast<const std::byte*>(send.data);
    auto* to = static_cast<std::byte*>(const_cast<void*>(receive.data));
    const auto target = find_stream(stream);
    const Device device = target->device();
    for (const Array& array : {send, receive}) {
      if (call.columns > 0) devices::backend_for(device.kind).expect_in_reach(array.data, array.name, device.index);
    }
    rank->queue(*target, [=](backend::Engine& engine, comm::Communicator& communicator) {
      if (call.operation == Operation::all_reduce)
        return engine.run(dense_all_reduce(call.type, call.reduction, call.columns, from, to), communicator);
      engine.run(exchange::CollectiveProblem{call, from, to}, communicator);
    });
  });
}

}  // namespace

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream) {
  return queue(__func__, comm, stream, {}, {},
               [](auto& /*group*/) { return comm::CallDescription{.operation = Operation::barrier}; });
}

HcclResult HcclAllReduce(void* sendBuf, void* recvBuf, uint64_t count, HcclDataType dataType, HcclReduceOp op,
                         HcclComm comm, aclrtStream stream) {
  return queue(__func__, comm, stream, {sendBuf, "sendBuf"}, {recvBuf, "recvBuf"}, [&](auto& /*group*/) {
    return comm::CallDescription{.operation = Operation::all_reduce,
                                 .type = checked_hccl_type(dataType),
                                 .reduction = checked_reduction(op),
                                 .columns = checked_count(count, "count")};
  });
}

HcclResult HcclReduceScatter(void* sendBuf, void* recvBuf, uint64_t recvCount, HcclDataType dataType, HcclReduceOp op,
                             HcclComm comm, aclrtStream stream) {
  return queue(__func__, comm, stream, {sendBuf, "sendBuf", true}, {recvBuf, "recvBuf"}, [&](auto& /*group*/) {
    return comm::CallDescription{.operation = Operation::reduce_scatter,
                                 .type = checked_hccl_type(dataType),
                                 .reduction = checked_reduction(op),
                                 .columns = checked_count(recvCount, "recvCount")};
  });
}

HcclResult HcclAllGather(void* sendBuf, void* recvBuf, uint64_t sendCount, HcclDataType dataType, HcclComm comm,
                         aclrtStream stream) {
  return queue(__func__, comm, stream, {sendBuf, "sendBuf"}, {recvBuf, "recvBuf", true}, [&](auto& /*group*/) {
    return comm::CallDescription{.operation = Operation::all_gather,
                                 .type = checked_hccl_type(dataType),
                                 .columns = checked_count(sendCount, "sendCount")};
  });
}

HcclResult HcclAlltoAll(const void* sendBuf, uint64_t sendCount, HcclDataType sendType, const void* recvBuf,
                        uint64_t recvCount, HcclDataType recvType, HcclComm comm, aclrtStream stream) {
  return queue(__func__, comm, stream, {sendBuf, "sendBuf", true}, {recvBuf, "recvBuf", true}, [&](auto& /*group*/) {
    const DataType type = checked_type_pair(sendType, recvType);
    require(recvCount == sendCount, "recvCount is ", recvCount, ", but must be sendCount, ", sendCount);
    return comm::CallDescription{
        .operation = Operation::all_to_all, .type = type, .columns = checked_count(sendCount, "sendCount")};
  });
}

HcclResult HcclBroadcast(void* buf, uint64_t count, HcclDataType dataType, uint32_t root, HcclComm comm,
                         aclrtStream stream) {
  return queue(__func__, comm, stream, {buf, "buf"}, {buf, "buf"}, [&](const comm::Communicator& group) {
    return comm::CallDescription{.operation = Operation::broadcast,
                                 .type = checked_hccl_type(dataType),
                                 .root = checked_root(root, group),
                                 .columns = checked_count(count, "count")};
  });
}

// In these two, a rank other than the root needs only one of the arrays.

HcclResult HcclReduce(void* sendBuf, void* recvBuf, uint64_t count, HcclDataType dataType, HcclReduceOp op,
                      uint32_t root, HcclComm comm, aclrtStream stream) {
  const Array send{sendBuf, "sendBuf"};
  return queue(__func__, comm, stream, send, is_root(comm, root) ? Array{recvBuf, "recvBuf"} : send,
               [&](const comm::Communicator& group) {
                 return comm::CallDescription{.operation = Operation::reduce,
                                              .type = checked_hccl_type(dataType),
                                              .reduction = checked_reduction(op),
                                              .root = checked_root(root, group),
                                              .columns = checked_count(count, "count")};
               });
}

HcclResult HcclScatter(void* sendBuf, void* recvBuf, uint64_t recvCount, HcclDataType dataType, uint32_t root,
                       HcclComm comm, aclrtStream stream) {
  const Array receive{recvBuf, "recvBuf"};
  return queue(__func__, comm, stream, is_root(comm, root) ? Array{sendBuf, "sendBuf", true} : receive, receive,
               [&](const comm::Communicator& group) {
                 return comm::CallDescription{.operation = Operation::scatter,
                                              .type = checked_hccl_type(dataType),
                                              .root = checked_root(root, group),
                                              .columns = checked_count(recvCount, "recvCount")};
               });
}
