// Runs a test once with each set of kernels that a CPU with some of this one's features would get.
#pragma once

#include <gtest/gtest.h>

#include "cpu/kernels.h"
#include "support/devices.h"

namespace support {

const std::vector<qfuse::cpu::Kernels>& kernel_sets();

class OnEachCpu : public testing::TestWithParam<size_t> {
 protected:
  OnEachCpu();
  ~OnEachCpu() override;

  // More than most machines have cores, and no divisor of the usual sizes.
  qfuse::Context& context() { return context_; }

 private:
  qfuse::Context context_;
};

std::string kernel_set_name(const testing::TestParamInfo<size_t>& info);

}  // namespace support

// NOLINTBEGIN(bugprone-macro-parentheses): it is a name.
#define SUITE_ON_EACH_CPU(Suite)    \
  using Suite = support::OnEachCpu; \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Range(size_t{0}, support::kernel_sets().size()), support::kernel_set_name)
// NOLINTEND(bugprone-macro-parentheses)
