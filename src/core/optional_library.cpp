#include "core/optional_library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <vector>

#include "core/error.h"

namespace qfuse {
namespace {

// Found when the library loads, since the program may change its working folder later.
const std::filesystem::path kOwnFolder = [] {
  Dl_info own{};
  dladdr(&kOwnFolder, &own);
  std::error_code ignored;
  return std::filesystem::canonical(own.dli_fname, ignored).parent_path();
}();

std::string library_of(std::string_view part) { return kOwnFolder / cat("libqfuse_", part, "-" QFUSE_VERSION ".so"); }

// Makes a child find what this process would, which includes the libraries that it has already. A program's own
// copies, such as PyTorch's cuBLASLt, were loaded after the system's libraries, so later folders come first.
std::string library_path() {
  std::vector<std::string> folders;
  dl_iterate_phdr(
      [](dl_phdr_info* loaded, size_t /*size*/, void* found) {
        auto& list = *static_cast<std::vector<std::string>*>(found);
        const std::string folder = std::filesystem::path(loaded->dlpi_name).parent_path();
        if (!folder.empty() && std::ranges::count(list, folder) == 0) list.push_back(folder);
        return 0;
      },
      &folders);
  const char* const given = std::getenv("LD_LIBRARY_PATH");
  std::string path = given == nullptr ? "" : given;
  while (!folders.empty()) {
    path += (path.empty() ? "" : ":") + folders.back();
    folders.pop_back();
  }
  return path;
}

// Gives the dynamic loader two arguments in a child process, and tells whether anything was printed. The exit status
// would not do, since a program that ignores SIGCHLD or reaps all its children loses it.
bool loader_prints(const std::string& first, const std::string& second) {
  constexpr int kPatienceMs = 60'000;  // a driver that has not answered by then is of no use
  Dl_info loader{};
  dladdr(reinterpret_cast<void*>(_r_debug.r_ldbase), &loader);  // NOLINT(performance-no-int-to-ptr)
  const std::string path = library_path();
  const std::array<const char*, 6> arguments{loader.dli_fname, "--library-path", path.c_str(),
                                             first.c_str(),    second.c_str(),   nullptr};

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("make a pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int refusal =
      posix_spawn(&child, arguments[0], &actions, nullptr, const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  pollfd output{.fd = ends[0], .events = POLLIN, .revents = 0};
  if (refusal == 0) {
    if (TEMP_FAILURE_RETRY(poll(&output, 1, kPatienceMs)) == 0) kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  }
  close(ends[0]);
  if (refusal != 0) fail(ErrorCode::system, "could not start a process: ", std::generic_category().message(refusal));
  return (output.revents & POLLIN) != 0;
}

}  // namespace

bool would_load(std::string_view part) {
  const std::string library = library_of(part);
  return access(library.c_str(), F_OK) == 0 && loader_prints("--list", library);
}

bool passes_probe(std::string_view part) {
  const std::string probe = kOwnFolder / cat("qfuse_", part, "_probe-" QFUSE_VERSION);
  return access(probe.c_str(), F_OK) == 0 && loader_prints(probe, library_of(part));
}

const void* find_entry(std::string_view part, Symbols symbols) {
  const std::string file = library_of(part);
  void* const library = dlopen(file.c_str(), RTLD_NOW | (symbols == Symbols::shared ? RTLD_GLOBAL : RTLD_LOCAL));
  return library == nullptr ? nullptr : dlsym(library, cat("qfuse_", part, "_entry").c_str());
}

}  // namespace qfuse
