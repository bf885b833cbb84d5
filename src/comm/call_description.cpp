#include "comm/call_description.h"

#include <array>
#include <bit>

#include "core/text.h"

namespace qfuse::comm {
namespace {

std::string described(const NormDescription& norm) {
  return cat(norm.has_residual ? ", with" : ", without", " a residual, through ",
             norm.subtracts_mean ? "a layer" : "an rms", " norm with epsilon ", std::bit_cast<float>(norm.epsilon_bits),
             " to ", norm.rotated ? "rotated " : "", norm.codes, " codes with ", norm.scales, " scales",
             norm.rounds_up ? ", rounded up," : "", " for each ",
             norm.group_depth == 0 ? "row" : cat(norm.group_depth));
}

}  // namespace

void append(std::string& text, const CallDescription& call) {
  using enum Operation;
  constexpr std::array kNames{"matmul + all-reduce",
                              "all-reduce",
                              "reduce-scatter",
                              "all-gather",
                              "all-to-all",
                              "broadcast",
                              "barrier",
                              "matmul + all-reduce + norm by rows",
                              "reduce",
                              "scatter"};
  text += cat("call ", call.sequence, ", ", kNames.at(static_cast<size_t>(call.operation)));
  if (call.operation == matmul || call.operation == matmul_norm || call.rows != 1 ||
      call.exchange != ExchangeKind::plain) {
    text += cat(" of ", call.rows, " x ", call.columns, " ", call.type, " with the ", call.exchange, " exchange");
  } else if (call.operation != barrier) {
    text += cat(" of ", call.columns, " ", call.type);
  }
  if (call.exchange == ExchangeKind::int8) text += cat(" and communication scales that hash to ", call.scales_hash);
  if (call.operation == all_reduce || call.operation == reduce_scatter || call.operation == reduce)
    text += cat(" by ", call.reduction);
  if (call.operation == broadcast || call.operation == scatter) text += cat(" from root ", call.root);
  if (call.operation == reduce) text += cat(" to root ", call.root);
  if (call.operation == matmul_norm) text += described(call.norm);
  if (call.on_gpu != 0) text += ", on a GPU";
}

}  // namespace qfuse::comm
