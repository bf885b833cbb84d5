#include "support/cann.h"

#include "support/environment.h"

namespace support {

aclDataType acl_type_of(DataType type) {
  constexpr std::array kTypes{ACL_FLOAT,       ACL_FLOAT16,    ACL_BF16,          ACL_DOUBLE,      ACL_INT8,
                              ACL_INT16,       ACL_INT32,      ACL_INT64,         ACL_UINT8,       ACL_UINT16,
                              ACL_UINT32,      ACL_UINT64,     ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2, ACL_HIFLOAT8,
                              ACL_FLOAT4_E2M1, ACL_FLOAT8_E8M0};
  return kTypes.at(static_cast<size_t>(type));
}

Descriptor::Descriptor(const Description& description) {
  if (!description.view) return;
  const View& view = *description.view;
  const Dims& storage = description.storage.size() > 0 ? description.storage : view.shape;
  tensor_ = aclCreateTensor(view.shape.begin(), view.rank(), acl_type_of(view.type), view.strides.begin(),
                            description.offset, description.format, storage.begin(), storage.size(), view.data);
}

std::string recent_error() {
  const char* const message = aclGetRecentErrMsg();
  return message == nullptr ? "" : message;
}

AssertionResult failed(int status, int expected, std::string_view part) {
  if (status == expected) return mentions(recent_error(), part);
  return testing::AssertionFailure() << "the status is " << status << ", not " << expected << " for \"" << part
                                     << "\": " << recent_error();
}

AssertionResult failed(const Planned& planned, int expected, std::string_view part) {
  if (planned.executor != nullptr) return testing::AssertionFailure() << "an executor came despite \"" << part << '"';
  return failed(planned.status, expected, part);
}

Stream::Stream() {
  EXPECT_EQ(aclrtSetDevice(0), ACL_SUCCESS);
  EXPECT_EQ(aclrtCreateStream(&stream_), ACL_SUCCESS);
}

Stream::~Stream() {
  aclrtDestroyStream(stream_);
  aclrtResetDevice(0);
}

void Stream::run(SecondPhase* phase, const Planned& planned) const {
  ASSERT_EQ(planned.status, 0) << recent_error();
  Tensors tensors;
  const View workspace = tensors.blank(DataType::uint8, {static_cast<int64_t>(planned.workspace_size)});
  ASSERT_EQ(phase(workspace.data, planned.workspace_size, planned.executor, stream_), 0) << recent_error();
  ASSERT_EQ(aclrtSynchronizeStream(stream_), ACL_SUCCESS) << recent_error();
}

Rank::Rank(HcclComm handle) : comm(handle) {
  std::array<char, 128> name{};
  EXPECT_EQ(HcclGetCommName(comm, name.data()), HCCL_SUCCESS);
  group = name.data();
}

std::deque<Rank> local_ranks(int size) {
  const Setting enough("QFUSE_DEVICES", "64");
  std::vector<int32_t> devices(size);
  std::iota(devices.begin(), devices.end(), 0);
  std::vector<HcclComm> comms(size);
  EXPECT_EQ(HcclCommInitAll(size, devices.data(), comms.data()), HCCL_SUCCESS) << recent_error();
  return {comms.begin(), comms.end()};
}

}  // namespace support
