#include "comm/shm/segment.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace qfuse::comm {

Descriptor Segment::make_file(int ranks) {
  Descriptor file([] { return memfd_create("qfuse", MFD_CLOEXEC); });
  if (!file || ftruncate(file.number(), bytes_for(ranks, kSlotBytes)) != 0) fail_with_errno("make shared memory");
  return file;
}

Segment::Segment(int ranks, int64_t slot_bytes, int file) : ranks_(ranks), slot_bytes_(slot_bytes) {
  const int64_t bytes = bytes_for(ranks, slot_bytes);
  struct stat status {};
  if (file >= 0 && (fstat(file, &status) != 0 || status.st_size != bytes))
    fail(ErrorCode::system, "the shared memory has ", status.st_size, " bytes, but ", ranks, " ranks need ", bytes);
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) fail_with_errno("map the ranks' buffers");
  memory_ = static_cast<std::byte*>(memory);
  madvise(memory, bytes, MADV_DONTFORK);  // A forked child would otherwise keep the memory alive.
}

Segment::~Segment() { munmap(memory_, bytes_for(ranks_, slot_bytes_)); }

}  // namespace qfuse::comm
