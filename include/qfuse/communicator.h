// Groups of 1 to 64 ranks, and the sums between them. docs/ranks.md and docs/failures.md say more.
//
// All ranks must make the same calls in the same order. Nothing waits for ever: a peer that dies, stalls beyond
// HCCL_EXEC_TIMEOUT or makes another call gives an Error that names it. Any call that throws, even for a bad
// argument, fails the communicator on every rank; make a new one to go on.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/context.h"
#include "qfuse/view.h"

namespace qfuse {
namespace detail {
struct CommunicatorState;
}  // namespace detail

struct CommunicatorOptions {
  // Called on the waiting thread about ten times a second while it waits for a peer. Throwing from it ends the
  // wait, and the call throws the same.
  std::function<void()> while_waiting{};
};

// One rank's place in a group. It serves only the process that made it, and one call at a time: a second is refused,
// which fails the group. Destroying it waits for nobody, and disturbs only peers that still need this rank.
class [[gnu::visibility("default")]] Communicator {
 public:
  // All the ranks of a group at once, one for each thread.
  static std::vector<Communicator> for_threads(int size, const CommunicatorOptions& options = {});

  // For processes on one host: one makes a root and hands the text to the others, and then each joins. Joining waits
  // for all, up to HCCL_CONNECT_TIMEOUT.
  static std::string new_root();
  static Communicator join(std::string_view root, int rank, int size, const CommunicatorOptions& options = {});

  // For many hosts. `handle` is MPI_Comm_c2f(comm), so that this header needs no MPI. Every rank of that communicator
  // must call this. The caller initialises and finalises MPI, which must be the one that qfuse was built with.
  static Communicator from_mpi(int handle, const CommunicatorOptions& options = {});

  Communicator(Communicator && other) noexcept;
  Communicator& operator=(Communicator&& other) noexcept;
  ~Communicator();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;

  // Fails the group on every rank, for a call that this rank will not make after all. Any thread may call it, even
  // during a call, which then stops waiting and throws.
  void abandon(std::string_view reason);

 private:
  friend struct detail::Access;
  explicit Communicator(std::unique_ptr<detail::CommunicatorState> state);
  std::unique_ptr<detail::CommunicatorState> state_;
};

// How partial results travel; docs/matmul_all_reduce.md has the arithmetic. Every rank gets the same bits. The
// low-bit exchanges lose accuracy, and pay only where a slow link is the bottleneck.
enum class Exchange : uint8_t {
  plain,  // in the output's type
  int8,   // with fixed ExchangeScales
  fp8,    // with a scale for each 128 columns of a row; E4M3FN, unless a linear's activations are E5M2
};

// The int8 exchange's steps for each column, before the sum and after it. They have the output's type and the shape
// (n), and are the same on all ranks. qfuse/calibration.h finds them.
struct ExchangeScales {
  View partial;
  View sum;
};

struct AllReduceOptions {
  Exchange exchange = Exchange::plain;
  std::optional<ExchangeScales> exchange_scales{};
};

// Adds the ranks' inputs in rank order. `output` has `input`'s type and shape, and may be the same view. The low-bit
// exchanges take float32, float16 and bfloat16; the plain one also float64, and integers, which wrap.
[[gnu::visibility("default")]] void all_reduce(Context& context, Communicator& comm, const View& input,
                                               const View& output, const AllReduceOptions& options = {});

}  // namespace qfuse
