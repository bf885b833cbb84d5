#include "core/optional_library.h"

#include <gtest/gtest.h>
#include <link.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "qfuse/info.h"
#include "support/process.h"

namespace support {
namespace {

// Counts a library even if it has been unloaded since.
uint64_t libraries_ever_loaded() {
  return dl_iterate_phdr(
      [](dl_phdr_info* first, size_t /*size*/, void* /*unused*/) { return static_cast<int>(first->dlpi_adds); },
      nullptr);
}

// An optional part of this process's own, whose files lie beside the test program.
class OptionalPart : public testing::Test {
 protected:
  ~OptionalPart() override {
    remove(library);
    remove(probe);
  }

  const std::filesystem::path folder = std::filesystem::canonical("/proc/self/exe").parent_path();
  const std::string part = "test" + std::to_string(getpid());
  const std::filesystem::path library = folder / ("libqfuse_" + part + "-" QFUSE_VERSION ".so");
  const std::filesystem::path probe = folder / ("qfuse_" + part + "_probe-" QFUSE_VERSION);
};

TEST(Probing, LoadsNothingAndLeavesNothingOpen) {
  const uint64_t libraries = libraries_ever_loaded();
  const int64_t descriptors = open_descriptors();
  const bool lists_mpi = std::ranges::count(qfuse::transports(), "mpi") == 1;
  qfuse::backends();
  EXPECT_EQ(libraries_ever_loaded(), libraries);
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_EQ(lists_mpi, qfuse::find_entry("mpi", qfuse::Symbols::own) != nullptr);
}

TEST_F(OptionalPart, WouldLoadOnlyIfTheLoaderTakesIt) {
  EXPECT_FALSE(qfuse::would_load(part));
  std::ofstream(library) << "not a library";
  EXPECT_FALSE(qfuse::would_load(part));
  remove(library);
  std::filesystem::create_symlink("/bin/true", library);
  EXPECT_TRUE(qfuse::would_load(part));
}

TEST_F(OptionalPart, PassesAProbeThatPrintsEvenIfChildrenAreIgnored) {
  EXPECT_FALSE(qfuse::passes_probe(part));
  std::filesystem::create_symlink("/bin/true", probe);
  EXPECT_FALSE(qfuse::passes_probe(part));
  remove(probe);
  std::filesystem::create_symlink("/bin/echo", probe);
  const auto usual = std::signal(SIGCHLD, SIG_IGN);
  EXPECT_TRUE(qfuse::passes_probe(part));
  std::signal(SIGCHLD, usual);
}

}  // namespace
}  // namespace support
