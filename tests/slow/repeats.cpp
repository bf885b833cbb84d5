#include "slow/repeats.h"

#include <cstring>

#include "core/view.h"
#include "support/process.h"

namespace support {
namespace {

int64_t bytes_in(const View& view) { return qfuse::bytes_of(view.type, qfuse::product_of(view.shape)); }

}  // namespace

View blank_like(Tensors& tensors, const View& small, int64_t length) {
  Dims shape = small.shape;
  shape[0] = length;
  return tensors.blank(small.type, shape);
}

View repeated_to(Tensors& tensors, const View& small, int64_t length) {
  const View large = blank_like(tensors, small, length);
  for (int64_t at = 0, step = bytes_in(small), end = bytes_in(large); at < end; at += step)
    std::memcpy(bytes_at(large) + at, small.data, std::min(step, end - at));
  return large;
}

AssertionResult repeats(const View& large, const View& small) {
  for (int64_t at = 0, step = bytes_in(small), end = bytes_in(large); at < end; at += step) {
    if (std::memcmp(bytes_at(large) + at, small.data, std::min(step, end - at)) != 0)
      return testing::AssertionFailure() << "the repeat at byte " << at << " of " << end << " differs";
  }
  return testing::AssertionSuccess();
}

int64_t expect_tall_matmul(const MatmulCase& given, int64_t rows, const Rank& rank) {
  uint32_t id = 0, size = 0;
  HcclGetRankId(rank.comm, &id);
  HcclGetRankSize(rank.comm, &size);
  MatmulCall call(given, given.layer(static_cast<int>(id)), rank);
  EXPECT_TRUE(same(call.run(rank.stream), given.expected(static_cast<int>(size)))) << given;
  const View small = *call.output.view;
  call.x1 = repeated_to(call.tensors, *call.x1.view, rows);
  call.x1_scale = repeated_to(call.tensors, *call.x1_scale.view, rows);
  call.output = blank_like(call.tensors, small, rows);
  forget_peak();
  const int64_t before = resident_bytes();
  call.queue(rank.stream);
  EXPECT_EQ(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS) << recent_error();
  EXPECT_TRUE(repeats(*call.output.view, small)) << given;
  return peak_resident_bytes() - before;
}

}  // namespace support
