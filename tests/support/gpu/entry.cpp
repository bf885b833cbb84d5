// The stand-in as the CUDA library, for tests in Python.
#include "support/gpu/stand_in.h"

namespace {

qfuse::cuda::Driver& the_driver() {
  static auto* const kDriver = new support::StandIn({.capability = 90, .chunk_pieces = 300, .eager = true});
  return *kDriver;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const qfuse::cuda::DriverEntry qfuse_cuda_entry = the_driver;
