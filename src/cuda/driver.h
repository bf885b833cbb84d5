// All that the back end asks of CUDA and cuBLASLt. nvidia/ implements it, in a library that is loaded on demand; the
// tests have a stand-in that runs on the host. Failures throw Error, or std::bad_alloc.
#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"
#include "cuda/kernels/jobs.h"

namespace qfuse::cuda {

using backend::Event;
using backend::Interface;
using backend::Memory;
using backend::MemoryUse;

// Of all memory that a driver gives.
constexpr int64_t kAllocationAlignment = 256;

// Rows that are contiguous along k.
struct Lines {
  const std::byte* data;
  DataType type;
  int64_t rows;
  int64_t pitch;  // in elements
};

// totals[i][j] is the sum of activations[i][x] * weights[j][x] for x below `depth`, with any scales. plan.h has the
// rules.
struct Gemm {
  enum class Scales : uint8_t {
    none,
    rows,  // one for each row of either side
    // One for each 128 along k: of one row of activations as [block][row], and of 128 rows of weights as [rows][block]
    // with the blocks padded to a multiple of 4.
    blocks,
  };

  Lines activations;
  Lines weights;
  int64_t depth;
  std::byte* totals;
  DataType totals_type;  // int32 for int8, and else fp32, or for FP8 any layer float
  int64_t totals_pitch;
  Scales scales = Scales::none;  // in fp32
  const std::byte* activation_scales = nullptr;
  const std::byte* weight_scales = nullptr;
};

// A stream. All but synchronize() may return before their work has begun. One thread at a time may call them.
class Queue : public Interface {
 public:
  virtual void launch(const Job& job) = 0;
  virtual void multiply(const Gemm& gemm) = 0;
  // Between any two kinds of memory.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill(void* to, int value, int64_t bytes) = 0;
  // For an event of this queue's GPU.
  virtual void record(Event& event) = 0;
  // Later work waits for the event's latest recording so far, on any GPU.
  virtual void wait(const Event& event) = 0;
  virtual void synchronize() = 0;

  // While the stream's work goes into a CUDA graph, a number that no other capture has.
  virtual std::optional<uint64_t> capture() = 0;
  // Keeps the memory for as long as that graph lasts.
  virtual void give_to_graph(Memory memory) = 0;
};

struct Location {
  enum class Kind : uint8_t {
    host,    // out of a GPU's reach
    shared,  // pinned or managed: the host and every GPU can use it
    gpu,
  };
  Kind kind;
  int gpu = 0;
};

// Any thread may call these. None changes the thread's current CUDA device.
class Driver : public Interface {
 public:
  // At least 1. Throws if there is none.
  virtual int gpu_count() = 0;
  // As 80 for 8.0.
  virtual int capability(int gpu) = 0;
  // The most pieces of a result that are worked on at a time, which bounds the scratch memory.
  virtual int64_t chunk_pieces() = 0;

  // Freeing memory waits for the work that is queued on its GPU.
  virtual Memory allocate(int gpu, int64_t bytes) = 0;
  virtual Memory allocate_pinned(int gpu, int64_t bytes) = 0;
  virtual MemoryUse memory_use(int gpu) = 0;
  virtual Location locate(const void* address) = 0;

  // On the caller's cudaStream_t, or without one on a new stream that waits for no other.
  virtual std::unique_ptr<Queue> open_queue(int gpu, std::optional<void*> stream) = 0;
  virtual std::unique_ptr<Event> make_event(int gpu) = 0;
};

// The library exports one of these as qfuse_cuda_entry.
using DriverEntry = Driver& (*)();

}  // namespace qfuse::cuda
