#include "support/devices.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/gpus.h"
#include "support/gpu/stand_in.h"

namespace support {
namespace {

std::string_view chosen_gpu() {
  const char* const name = std::getenv("QFUSE_TEST_GPU");
  return name == nullptr ? "" : name;
}

class Gpu : public testing::Environment {
  void SetUp() override {
    if (chosen_gpu().empty()) return;
    ASSERT_TRUE(on_real_gpu() || stand_in() != nullptr)
        << "QFUSE_TEST_GPU must be real, or in a build with QFUSE_CUDA sm_80 or sm_90";
    setenv("QFUSE_BACKEND", "cuda", 1);
    qfuse::cuda::adopt_driver(stand_in());
    constexpr int kSkipped = 77;
    if (!qfuse::cuda::is_available()) std::exit(kSkipped);
  }
};

[[maybe_unused]] const testing::Environment* const kGpu = testing::AddGlobalTestEnvironment(new Gpu);

}  // namespace

StandIn* stand_in() {
#ifdef QFUSE_CUDA_KERNELS
  // Small chunks, of two sizes, so that tests of modest size cross their edges in both directions.
  static StandIn* const kStandIn = chosen_gpu() == "sm_80"   ? new StandIn({80, 1000})
                                   : chosen_gpu() == "sm_90" ? new StandIn({90, 50})
                                                             : nullptr;
  return kStandIn;
#else
  return nullptr;
#endif
}

qfuse::Device test_device() { return {chosen_gpu().empty() ? qfuse::Device::Kind::cpu : qfuse::Device::Kind::cuda}; }

qfuse::Context new_context(int threads) { return qfuse::Context({.threads = threads, .device = test_device()}); }

bool on_real_gpu() { return chosen_gpu() == "real"; }

std::shared_ptr<uint8_t> test_pages(int64_t bytes) {
  if (on_real_gpu()) {
    // Pinned and not managed memory, which can hang a virtual machine's GPU.
    const qfuse::cuda::Memory pinned = qfuse::cuda::driver().allocate_pinned(0, std::max<int64_t>(bytes, 1));
    return std::reinterpret_pointer_cast<uint8_t>(pinned);
  }
  const int64_t page = sysconf(_SC_PAGESIZE);
  void* const start = mmap(nullptr, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  uint8_t* const usable = static_cast<uint8_t*>(start) + page;
  mprotect(usable, bytes, PROT_READ | PROT_WRITE);
  std::shared_ptr<uint8_t> pages(usable, [=](uint8_t* /*usable*/) { munmap(start, bytes + 2 * page); });
  if (stand_in() != nullptr) stand_in()->note(pages, bytes, {qfuse::cuda::Location::Kind::shared});
  return pages;
}

}  // namespace support
