// A quantized linear layer, summed over ranks if there are any. docs/matmul_all_reduce.md has the arithmetic.
//
//   output = sum over ranks of (x * weight^T) + bias + residual
//
// x is (..., k), the weight is (n, k), and the output is (..., n) in float32, float16 or bfloat16. k may differ between
// ranks, and there may be no rows. On the CPU a row's bits depend on no other row. docs/formats.md lists which
// activations go with which weights.
//
// A weight's codes have a stride of 1 along k, or if they have 8 bits along n. x and the output may have any strides.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "qfuse/communicator.h"
#include "qfuse/quantized.h"

namespace qfuse {
namespace detail {
struct PackedState;
}  // namespace detail

// A copy of a weight, laid out for this machine's kernels. It is faster and gives the same bits. It owns its memory,
// never changes, and may serve many contexts at once. Copies share that memory. It cannot be saved.
class [[gnu::visibility("default")]] Packed {
 public:
  [[nodiscard]] Dims shape() const;
  [[nodiscard]] Scheme scheme() const;
  // The memory that it holds.
  [[nodiscard]] int64_t bytes() const;

 private:
  friend struct detail::Access;
  explicit Packed(std::shared_ptr<const detail::PackedState> state) : state_(std::move(state)) {}
  std::shared_ptr<const detail::PackedState> state_;
};

[[gnu::visibility("default")]] Packed pack(Context& context, const Quantized& weight);

// Looks up rows of an (n, k) weight, as embeddings are, on the CPU only. `result` is (rows.size(), k), and gets the
// bits that dequantizing the weight before it was packed gives.
[[gnu::visibility("default")]] void dequantize_rows(Context& context, const Packed& weight,
                                                    std::span<const int64_t> rows, const View& result);

struct LinearOptions {
  // These two count once: each rank adds its own after the sum, which is by then rounded to the output's type.
  std::optional<View> bias{};      // (n); float32, float16 or bfloat16
  std::optional<View> residual{};  // like the output, which may be the same view

  Communicator* comm = nullptr;
  // Without a communicator the steps of an exchange are still taken, as on one rank.
  Exchange exchange = Exchange::plain;
  std::optional<ExchangeScales> exchange_scales{};

  // CANN's bias and x3. These are inside the sum, so a value given on R ranks counts R times.
  std::optional<View> accumulator_bias{};  // (n); added before row scales; int32 for int8 by rows, else float32
  std::optional<View> partial_addend{};    // like the output, which may be the same view
};

[[gnu::visibility("default")]] void linear(Context& context, const Quantized& x, const Quantized& weight,
                                           const View& output, const LinearOptions& options = {});
[[gnu::visibility("default")]] void linear(Context& context, const Quantized& x, const Packed& weight,
                                           const View& output, const LinearOptions& options = {});

// For bfloat16 activations, whose subnormal values and products may count as zero.
[[gnu::visibility("default")]] void linear(Context& context, const View& x, const Quantized& weight, const View& output,
                                           const LinearOptions& options = {});
[[gnu::visibility("default")]] void linear(Context& context, const View& x, const Packed& weight, const View& output,
                                           const LinearOptions& options = {});

}  // namespace qfuse
