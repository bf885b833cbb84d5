// Makes a program's allocations or thread creations fail, each in its turn.
#pragma once

#include <functional>
#include <thread>

namespace faults {

enum class Shortage {
  memory_once,     // operator new, posix_memalign and mmap
  memory_lasting,  // the same, and every later one too
  thread,
};

// Runs the program with its first request failing, then its second, and so on to its last. The program says whether it
// met an error. It must just when a request failed, and must leave no memory, thread or descriptor behind.
void fail_each_request(Shortage shortage, const std::function<bool()>& program);

bool shortage_has_struck();
// No more requests fail in this run.
void end_shortage();

// For the test's own threads, whose start never fails.
std::jthread start_thread(const std::function<void()>& body);

}  // namespace faults
