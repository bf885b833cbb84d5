#include "comm/shm/descriptor.h"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace qfuse::comm {
namespace {

constinit std::mutex open_mutex;

// Never destroyed: a stream's thread may close a descriptor while the program exits.
std::vector<int>& open_numbers() {
  static auto* const numbers = new std::vector<int>;
  return *numbers;
}

void close_in_child() {
  for (const int number : open_numbers()) close(number);
  open_numbers().clear();
  open_mutex.unlock();
}

[[gnu::constructor]] void watch_forks() {
  open_numbers();
  pthread_atfork([] { open_mutex.lock(); }, [] { open_mutex.unlock(); }, close_in_child);
}

}  // namespace

Descriptor::Descriptor(FunctionRef<int()> open) {
  const std::lock_guard lock(open_mutex);
  int& entry = open_numbers().emplace_back();  // First, so that running out of memory leaks nothing.
  entry = number_ = open();
  if (number_ < 0) open_numbers().pop_back();
}

Descriptor::~Descriptor() {
  if (number_ < 0 || process_.inherited()) return;
  const std::lock_guard lock(open_mutex);
  std::erase(open_numbers(), number_);
  close(number_);
}

}  // namespace qfuse::comm
