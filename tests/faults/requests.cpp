#include "faults/requests.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <new>

using faults::memory_requests;
using faults::thread_requests;

bool faults::Requests::grant() {
  const int64_t number = exempt ? -1 : made++;
  if (number >= first_refused && number <= last_refused) {
    any_refused = true;
    return false;
  }
  ++live;
  return true;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// The linker's --wrap sends the library's calls here.
int __real_posix_memalign(void** memory, size_t alignment, size_t size);
void __real_free(void* memory);
void* __real_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset);
int __real_munmap(void* address, size_t size);

int __wrap_posix_memalign(void** memory, size_t alignment, size_t size) {
  return memory_requests.grant() ? __real_posix_memalign(memory, alignment, size) : ENOMEM;
}

void __wrap_free(void* memory) {
  if (memory != nullptr) --memory_requests.live;
  __real_free(memory);
}

void* __wrap_mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  if (memory_requests.grant()) return __real_mmap(address, size, protection, flags, file, offset);
  errno = ENOMEM;
  return MAP_FAILED;
}

int __wrap_munmap(void* address, size_t size) {
  --memory_requests.live;
  return __real_munmap(address, size);
}

// These two are called from the shared C++ library, which --wrap does not reach.
[[gnu::visibility("default")]] int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                                                  void* (*body)(void*), void* argument) noexcept {
  static auto* const kReal = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return thread_requests.grant() ? kReal(thread, attributes, body, argument) : EAGAIN;
}

[[gnu::visibility("default")]] int pthread_join(pthread_t thread, void** result) {
  static auto* const kReal = reinterpret_cast<decltype(&pthread_join)>(dlsym(RTLD_NEXT, "pthread_join"));
  --thread_requests.live;
  return kReal(thread, result);
}

}  // extern "C"

// The other forms call these.
void* operator new(size_t size, std::align_val_t alignment) {
  void* memory = nullptr;
  if (__wrap_posix_memalign(&memory, std::max(static_cast<size_t>(alignment), sizeof memory), size) != 0)
    throw std::bad_alloc();
  return memory;
}
void* operator new(size_t size) { return operator new (size, std::align_val_t{alignof(std::max_align_t)}); }
void operator delete(void* memory) noexcept { __wrap_free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { __wrap_free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { __wrap_free(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
