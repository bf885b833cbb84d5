#include "faults/shortage.h"

#include <gtest/gtest.h>

#include "faults/requests.h"
#include "support/process.h"

namespace faults {
namespace {

std::array<int64_t, 3> live_memory_threads_descriptors() {
  const int64_t descriptors = support::open_descriptors();
  return {memory_requests.live, thread_requests.live, descriptors};
}

}  // namespace

void fail_each_request(Shortage shortage, const std::function<bool()>& program) {
  Requests& requests = shortage == Shortage::thread ? thread_requests : memory_requests;
  ASSERT_FALSE(program());  // Also makes what the process keeps for good.
  for (int64_t number = 0;; ++number) {
    const auto before = live_memory_threads_descriptors();
    requests.made = 0;
    requests.last_refused = shortage == Shortage::memory_lasting ? INT64_MAX : number;
    requests.first_refused = number;
    const bool met_error = program();
    end_shortage();
    const bool refused = requests.any_refused.exchange(false);
    ASSERT_EQ(live_memory_threads_descriptors(), before) << "request " << number;
    ASSERT_EQ(met_error, refused) << "request " << number;
    if (!refused) {
      EXPECT_GT(number, 1) << "the program's requests are not seen";
      testing::Test::RecordProperty("requests", static_cast<int>(number));
      return;
    }
  }
}

bool shortage_has_struck() { return memory_requests.any_refused || thread_requests.any_refused; }

void end_shortage() { memory_requests.first_refused = thread_requests.first_refused = INT64_MAX; }

std::jthread start_thread(const std::function<void()>& body) {
  exempt = true;
  std::jthread thread(body);
  exempt = false;
  return thread;
}

}  // namespace faults
