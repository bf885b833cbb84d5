// The device on which the operators' tests run. QFUSE_TEST_GPU chooses it, for both doors:
//
//   unset          the CPU
//   sm_80, sm_90   the CUDA back end, on a stand-in for that GPU which runs on the host
//   real           the CUDA back end on GPU 0; without one the program exits with status 77
#pragma once

#include "qfuse/context.h"

namespace support {

class StandIn;

qfuse::Device test_device();
qfuse::Context new_context(int threads = 0);
bool on_real_gpu();
// Null unless the tests run on it.
StandIn* stand_in();

// Whole pages that the host and the device can both use. Except on a real GPU, those on either side are unmapped.
std::shared_ptr<uint8_t> test_pages(int64_t bytes);

}  // namespace support
