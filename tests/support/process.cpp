#include "support/process.h"

#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

namespace support {
namespace {

int64_t bytes_in_status(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; getline(status, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size())) * 1024;
  }
  throw std::runtime_error("/proc/self/status has no " + field);
}

}  // namespace

int64_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), std::filesystem::directory_iterator());
}

int64_t resident_bytes() { return bytes_in_status("VmRSS:"); }

int64_t peak_resident_bytes() { return bytes_in_status("VmHWM:"); }

void forget_peak() { std::ofstream("/proc/self/clear_refs") << 5; }

}  // namespace support
