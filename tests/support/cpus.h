// Runs a test once with each set of kernels that some CPU of this architecture would get. Those that this CPU lacks run
// over a model of their instructions, and have "modelled" in their tests' names.
#pragma once

#include <gtest/gtest.h>

#include "cpu/kernels.h"
#include "support/checks.h"
#include "support/devices.h"
#include "support/layers.h"

namespace support {

struct KernelSet {
  std::string name;
  qfuse::cpu::Kernels kernels;
  bool runs;  // false if this CPU lacks it and this build has no model of it
  std::optional<qfuse::Extension> extension;
};

const std::vector<KernelSet>& kernel_sets();

class OnEachCpu : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // More than most machines have cores, and no divisor of the usual sizes.
  qfuse::Context& context() { return context_; }
  // False if this set is an extension that leaves the mode to a set before it, which has tests of its own.
  static bool has_own_kernel(const Mode& mode);

 private:
  qfuse::Context context_;
};

// The positions of the sets that are no extensions, which override only the matmuls.
std::vector<size_t> plain_kernel_sets();

std::string kernel_set_name(const testing::TestParamInfo<size_t>& info);

}  // namespace support

// NOLINTBEGIN(bugprone-macro-parentheses): it is a name.
#define SUITE_ON_EACH_CPU(Suite)    \
  using Suite = support::OnEachCpu; \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Range(size_t{0}, support::kernel_sets().size()), support::kernel_set_name)
#define SUITE_ON_EACH_VECTOR_WIDTH(Suite) \
  using Suite = support::OnEachCpu;       \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(support::plain_kernel_sets()), support::kernel_set_name)
// NOLINTEND(bugprone-macro-parentheses)
