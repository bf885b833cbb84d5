#include "core/optional_library.h"

#include <dlfcn.h>

#include <filesystem>

#include "core/text.h"

namespace qfuse {
namespace {

// Found when the library loads, since the program may change its working folder later.
const std::filesystem::path kOwnFolder = [] {
  Dl_info own{};
  dladdr(&kOwnFolder, &own);
  std::error_code ignored;
  return std::filesystem::canonical(own.dli_fname, ignored).parent_path();
}();

}  // namespace

const void* find_entry(std::string_view part, Symbols symbols) {
  const std::filesystem::path file = kOwnFolder / cat("libqfuse_", part, "-" QFUSE_VERSION ".so");
  void* const library = dlopen(file.c_str(), RTLD_NOW | (symbols == Symbols::shared ? RTLD_GLOBAL : RTLD_LOCAL));
  return library == nullptr ? nullptr : dlsym(library, cat("qfuse_", part, "_entry").c_str());
}

}  // namespace qfuse
