#include "cann/runtime/memory.h"

#include "cann/handles.h"
#include "cann/runtime/devices.h"
#include "core/sizes.h"

namespace qfuse::cann {
namespace {

struct Block {
  std::shared_ptr<std::byte> memory;
  int64_t size;
};

struct Blocks {
  std::mutex mutex;
  std::map<const void*, Block, std::greater<>> by_start;
};

enum class Side : uint8_t { device, host };

// The vendor documents the padding, and its own examples overrun small blocks by more than that.
int64_t padded_size(int64_t size) {
  constexpr int64_t kUnit = 32;
  constexpr int64_t kLeast = 256;
  const bool hopeless = size < 0 || size > INT64_MAX / 2;
  return hopeless ? size : std::max(round_up(size, kUnit) + kUnit, kLeast);
}

void allocate(void** result, size_t size, std::string_view name, Side side) {
  not_null(result, name);
  require(size > 0, "size is 0, but must be at least 1");
  const Device place = current_context()->place;
  const backend::Backend& owner = devices::backend_for(place.kind);
  Block block{nullptr, static_cast<int64_t>(size)};
  if (side == Side::device) block.size = padded_size(block.size);
  try {
    block.memory =
        side == Side::device ? owner.allocate(place.index, block.size) : owner.allocate_shared(place.index, block.size);
  } catch (const std::bad_alloc&) {
    throw RuntimeError(ACL_ERROR_RT_MEMORY_ALLOCATION, "size is ", size, ", which is more than the ",
                       owner.has_own_memory() && side == Side::device ? "GPU" : "host", " has to give");
  }
  auto& blocks = process_wide<Blocks>();
  const std::lock_guard lock(blocks.mutex);
  blocks.by_start.emplace(block.memory.get(), block);
  *result = block.memory.get();
}

void release(void* start, std::string_view name) {
  auto& blocks = process_wide<Blocks>();
  std::unique_lock lock(blocks.mutex);
  const auto found = blocks.by_start.find(not_null(start, name));
  if (found == blocks.by_start.end()) {
    throw RuntimeError(ACL_ERROR_RT_PARAM_INVALID, name, " was freed already, or is not what an aclrtMalloc call gave");
  }
  const std::shared_ptr<std::byte> block = found->second.memory;
  lock.unlock();
  // Queued work may still use the block, so each busy stream keeps it until that work is over.
  for (const auto& [handle, owned] : Registry<OwnedStream>::get().all()) {
    if (!owned->stream.idle()) owned->stream.push({.run = [block](backend::Engine& /*engine*/) {}});
  }
  lock.lock();
  blocks.by_start.erase(start);  // Last, so that after a failure the block is still there for that work.
}

// Says whether the bytes lie in a block.
bool check_bytes(const void* address, size_t count, std::string_view name) {
  const auto room = room_in_block(not_null(address, name));
  if (room && count > static_cast<size_t>(*room)) {
    throw RuntimeError(ACL_ERROR_RT_PARAM_INVALID, "count is ", count, ", but the block at ", name, " has only ", *room,
                       " bytes left");
  }
  return room.has_value();
}

bool check_destination(void* address, std::string_view name, size_t most, std::string_view most_name, size_t count) {
  not_null(address, name);
  if (count > most)
    throw RuntimeError(ACL_ERROR_RT_PARAM_INVALID, "count is ", count, ", but ", most_name, " is only ", most);
  return check_bytes(address, count, name);
}

bool check_copy(void* to, size_t most, const void* from, size_t count, int kind) {
  if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_DEFAULT) {
    throw RuntimeError(ACL_ERROR_RT_PARAM_INVALID, "kind is ", kind, ", but must be an aclrtMemcpyKind, from 0 to 4");
  }
  const bool from_block = check_bytes(from, count, "src");
  return check_destination(to, "dst", most, "destMax", count) && from_block;
}

// Other memory than blocks may be gone once the call returns, so work on it is awaited.
void queue_bytes(aclrtStream handle, bool only_blocks, std::function<void(backend::Engine&)> work) {
  const auto stream = find_stream(handle);
  Task task{.run = std::move(work)};
  if (only_blocks) {
    stream->push(std::move(task));
    return;
  }
  std::exception_ptr dropped;
  task.drop = [&](const std::exception& /*cause*/) { dropped = std::current_exception(); };
  stream->wait_for(stream->push(std::move(task)));
  if (dropped) std::rethrow_exception(dropped);
}

}  // namespace

std::optional<int64_t> room_in_block(const void* address) {
  auto& blocks = process_wide<Blocks>();
  const std::lock_guard lock(blocks.mutex);
  const auto found = blocks.by_start.lower_bound(address);
  if (found == blocks.by_start.end()) return std::nullopt;
  const int64_t room =
      found->second.size - (reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(found->first));
  // The host's allocator keeps a header between blocks, so there an address just at the end cannot be anybody else's.
  return room > 0 || (room == 0 && !chosen_backend().has_own_memory()) ? std::optional(room) : std::nullopt;
}

void check_room(const void* address, int64_t bytes, std::string_view name) {
  const int64_t room = room_in_block(address).value_or(bytes);
  require(bytes <= room, name, " spans ", bytes, " bytes, but its aclrtMalloc block has only ", room,
          " from that address");
}

}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclError aclrtGetMemInfo(aclrtMemAttr /*attr*/, size_t* free, size_t* total) {
  return acl_call(__func__, [&] {
    not_null(free, "free");
    not_null(total, "total");
    // Where all devices share the host's memory, the answer needs no context.
    const Device place = chosen_backend().has_own_memory() ? current_context()->place : Device{};
    const backend::MemoryUse use = devices::backend_for(place.kind).memory_use(place.index);
    *total = use.total;
    *free = use.free;
  });
}

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return acl_call(__func__, [&] { allocate(devPtr, size, "devPtr", Side::device); });
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  return acl_call(__func__, [&] { allocate(hostPtr, size, "hostPtr", Side::host); });
}

aclError aclrtFree(void* devPtr) {
  return acl_call(__func__, [&] { release(devPtr, "devPtr"); });
}

aclError aclrtFreeHost(void* hostPtr) {
  return acl_call(__func__, [&] { release(hostPtr, "hostPtr"); });
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind) {
  return acl_call(__func__, [&] {
    if (count == 0) return;
    check_copy(dst, destMax, src, count, kind);
    chosen_backend().copy(dst, src, static_cast<int64_t>(count));
  });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind,
                          aclrtStream stream) {
  return acl_call(__func__, [&] {
    if (count == 0) return;
    queue_bytes(stream, check_copy(dst, destMax, src, count, kind),
                [=](backend::Engine& engine) { engine.copy(dst, src, static_cast<int64_t>(count)); });
  });
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  return acl_call(__func__, [&] {
    if (count == 0) return;
    check_destination(devPtr, "devPtr", maxCount, "maxCount", count);
    chosen_backend().fill(devPtr, value, static_cast<int64_t>(count));
  });
}

aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count, aclrtStream stream) {
  return acl_call(__func__, [&] {
    if (count == 0) return;
    check_destination(devPtr, "devPtr", maxCount, "maxCount", count);
    queue_bytes(stream, true,
                [=](backend::Engine& engine) { engine.fill(devPtr, value, static_cast<int64_t>(count)); });
  });
}
