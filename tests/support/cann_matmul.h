// A matmul problem as the arguments of CANN's calls.
#pragma once

#include "support/cann.h"
#include "support/layers.h"

namespace support {

struct MatmulCall {
  MatmulCall(const MatmulCase& given, const Layer& layer, const Rank& rank);
  MatmulCall(const MatmulCase& given, const Rank& rank) : MatmulCall(given, given.layer(), rank) {}

  [[nodiscard]] Planned plan() const;
  // Both phases.
  void queue(aclrtStream stream) const;
  // The same, and then the output.
  [[nodiscard]] Array run(aclrtStream stream) const;

  Tensors tensors;
  Description x1, x2, bias, x3, x1_scale, x2_scale, comm_scale1, comm_scale2, output;
  const char* group;
  const char* reduce_op = "sum";
  const char* comm_mode = "ai_cpu";
  int64_t comm_turn = 0;
  int64_t stream_mode = 1;
  int64_t group_size = 0;
  int64_t comm_quant_mode = 0;
  int version = 4;
};

inline constexpr int64_t kBlockGroupSize = 549764202624;
inline constexpr int64_t kMxGroupSize = 4295032864;

// A (rows, columns) matrix in NZ format.
Array to_nz(const Array& matrix);

// Queues the call for all ranks from this one thread, and gives their outputs.
std::vector<Array> run_cann(const MatmulCase& given, int ranks);

}  // namespace support
