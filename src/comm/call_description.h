// What all ranks must agree on in a collective call. They compare these before any of them uses another's data.
#pragma once

#include <type_traits>

#include "problem/exchange.h"

namespace qfuse::comm {

enum class Operation : uint8_t {
  matmul,
  all_reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  broadcast,
  barrier,
  matmul_norm,
  reduce,
  scatter
};

// Where each rank normalizes its own rows and sends their codes to the others.
struct NormDescription {
  uint32_t epsilon_bits = 0;
  uint16_t group_depth = 0;
  DataType codes = DataType::int8;
  DataType scales = DataType::float32;
  bool rounds_up = false;
  bool rotated = false;
  bool subtracts_mean = false;
  bool has_residual = false;
  uint32_t unused = 0;

  friend bool operator==(const NormDescription&, const NormDescription&) = default;
};

struct CallDescription {
  Operation operation = Operation::barrier;
  DataType type = DataType::uint8;
  ExchangeKind exchange = ExchangeKind::plain;
  Reduction reduction = Reduction::sum;
  int16_t root = 0;
  int16_t on_gpu = 0;  // 1 if the data goes from GPU to GPU, and not through the transport
  int64_t rows = 1;
  int64_t columns = 0;  // the count of a plain collective
  uint64_t scales_hash = 0;
  NormDescription norm{};
  uint64_t sequence = 0;  // filled in by the communicator

  friend bool operator==(const CallDescription&, const CallDescription&) = default;
};

static_assert(std::has_unique_object_representations_v<CallDescription>, "it travels as bytes");

void append(std::string& text, const CallDescription& call);

}  // namespace qfuse::comm
