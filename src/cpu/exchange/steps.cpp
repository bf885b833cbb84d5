#include "cpu/exchange/steps.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "core/error.h"

namespace qfuse::cpu {
namespace {

template <typename T, Reduction kReduction>
void reduce(const std::byte* const* runs, int ranks, WireScales /*scales*/, int64_t count, std::byte* result) {
  constexpr int64_t kBatch = 256;
  std::array<T, kBatch> totals;
  for (int64_t first = 0; first < count; first += kBatch) {
    const int64_t size = std::min(kBatch, count - first);
    std::memcpy(totals.data(), runs[0] + first * sizeof(T), size * sizeof(T));
    for (int rank = 1; rank < ranks; ++rank) {
      const std::byte* const run = runs[rank] + first * sizeof(T);
      for (int64_t i = 0; i < size; ++i) {
        T value;
        std::memcpy(&value, run + i * sizeof(T), sizeof(T));
        totals[i] = reduced(kReduction, totals[i], value);
      }
    }
    std::memcpy(result + first * sizeof(T), totals.data(), size * sizeof(T));
  }
}

template <typename T>
Combine* reduction_of(Reduction reduction) {
  constexpr std::array<Combine*, 4> kKernels{reduce<T, Reduction::sum>, reduce<T, Reduction::product>,
                                             reduce<T, Reduction::max>, reduce<T, Reduction::min>};
  return kKernels.at(static_cast<size_t>(reduction));
}

}  // namespace

Combine* reduction_kernel(const Kernels& kernels, DataType type, Reduction reduction) {
  switch (type) {
    case DataType::float32:
    case DataType::float16:
    case DataType::bfloat16: return kernels.reductions.at(static_cast<size_t>(reduction))[type];
    case DataType::float64: return reduction_of<double>(reduction);
    case DataType::int8: return reduction_of<int8_t>(reduction);
    case DataType::int16: return reduction_of<int16_t>(reduction);
    case DataType::int32: return reduction_of<int32_t>(reduction);
    case DataType::int64: return reduction_of<int64_t>(reduction);
    case DataType::uint8: return reduction_of<uint8_t>(reduction);
    case DataType::uint16: return reduction_of<uint16_t>(reduction);
    case DataType::uint32: return reduction_of<uint32_t>(reduction);
    case DataType::uint64: return reduction_of<uint64_t>(reduction);
    default: refuse("a reduction's type is ", type, ", but must be an integer or a float of at least 16 bits");
  }
}

CodecKernels codec_kernels(const Kernels& kernels, const ExchangeProblem& problem) {
  const bool plain = problem.kind == ExchangeKind::plain;
  assert(plain || (is_layer_float(problem.type) && problem.reduction == Reduction::sum));
  CodecKernels result{};
  if (is_layer_float(problem.type)) result = kernels.codecs.at(static_cast<size_t>(problem.kind))[problem.type];
  if (plain) result.combine = reduction_kernel(kernels, problem.type, problem.reduction);
  return result;
}

// A rank's part of a slot holds whole pieces.
exchange::Schedule schedule_for(const ExchangeProblem& problem, const comm::Communicator& communicator) {
  const int ranks = communicator.size();
  return {problem, ranks, communicator.part_bytes() / exchange::piece_bytes(problem) * ranks};
}

comm::CallDescription with_scales(comm::CallDescription call, const ExchangeProblem& problem) {
  call.scales_hash = exchange::hash_of_scales(problem);
  return call;
}

WireScales Codec::scales_of(Range columns, RunScratch& scratch) const {
  assert(columns.begin % kPieceColumns == 0 && columns.size() <= kMostRunColumns);
  if (problem_.kind != ExchangeKind::int8) return {};
  return {problem_.partial_scales.read(0, columns, scratch.partial_scales.data()),
          problem_.sum_scales.read(0, columns, scratch.sum_scales.data())};
}

void Codec::encode(Range columns, const float* product, const std::byte* addend, std::byte* wire,
                   RunScratch& scratch) const {
  kernels_.encode(product, addend, scales_of(columns, scratch), columns.size(), wire);
}

void Codec::combine(Range columns, Runs runs, std::byte* wire, RunScratch& scratch) const {
  kernels_.combine(runs.data(), static_cast<int>(runs.size()), scales_of(columns, scratch), columns.size(), wire);
}

void Codec::decode(Range columns, const std::byte* wire, std::byte* sum, RunScratch& scratch) const {
  assert(!plain());
  kernels_.decode(wire, scales_of(columns, scratch), columns.size(), sum);
}

void Receiver::decode(int64_t row, Range columns, const std::byte* wire, RunScratch& scratch) const {
  if (codec.plain()) return plan.from_stored_sum(epilogue, row, columns, wire, scratch);
  plan.from_sum(epilogue, row, columns, scratch, [&](std::byte* sum) { codec.decode(columns, wire, sum, scratch); });
}

void Receiver::sum_and_decode(int64_t row, Range columns, Codec::Runs runs, RunScratch& scratch) const {
  if (codec.plain())
    return plan.from_sum(epilogue, row, columns, scratch,
                         [&](std::byte* sum) { codec.combine(columns, runs, sum, scratch); });
  codec.combine(columns, runs, scratch.summed_wire.data(), scratch);
  decode(row, columns, scratch.summed_wire.data(), scratch);
}

// Calls `visit(runs, offset, row, columns, scratch)`, where `offset` is that of the runs within their parts.
template <typename Visit>
void ExchangeSteps::for_each_received_run(const Chunk& chunk, Range pieces, const comm::Inbox& parts,
                                          const Visit& visit) {
  const int ranks = call_.size();
  context_.run_over(pieces, piece_bytes_ * ranks, [&](Range share, const Worker& worker) {
    auto& scratch = worker.sink_scratch<RunScratch>();
    chunk.for_each_run(share, kMostRunPieces, [&](int64_t piece, int64_t row, Range columns) {
      const int64_t offset = (piece - pieces.begin) * piece_bytes_;
      comm::Inbox runs;
      for (int rank = 0; rank < ranks; ++rank) runs[rank] = parts[rank] + offset;
      if (own_values_ != nullptr) runs[call_.rank()] = own_values_->at(row, columns.begin);
      visit(Codec::Runs(runs.data(), ranks), offset, row, columns, scratch);
    });
    receiver_.plan.finish_copies();
  });
}

void ExchangeSteps::sum(const Chunk& chunk, Range pieces, const comm::Inbox& parts, std::byte* wire) {
  for_each_received_run(chunk, pieces, parts,
                        [&](Codec::Runs runs, int64_t offset, int64_t row, Range columns, RunScratch& scratch) {
                          receiver_.codec.combine(columns, runs, wire + offset, scratch);
                          if (own_values_ != nullptr) receiver_.decode(row, columns, wire + offset, scratch);
                        });
}

void ExchangeSteps::decode(const exchange::Ownership& owners, const comm::Inbox& sums) {
  context_.run_over(owners.chunk.pieces(), piece_bytes_, [&](Range share, const Worker& worker) {
    auto& scratch = worker.sink_scratch<RunScratch>();
    for (int owner = 0; owner < owners.ranks; ++owner) {
      if (own_values_ != nullptr && owner == call_.rank()) continue;
      const Range owned = owners.pieces_of(owner);
      const Range common{std::max(owned.begin, share.begin), std::min(owned.end, share.end)};
      owners.chunk.for_each_run(common, kMostRunPieces, [&](int64_t piece, int64_t row, Range columns) {
        receiver_.decode(row, columns, sums[owner] + (piece - owned.begin) * piece_bytes_, scratch);
      });
    }
    receiver_.plan.finish_copies();
  });
}

void ExchangeSteps::sum_and_decode(const Chunk& chunk, const comm::Inbox& parts) {
  for_each_received_run(chunk, chunk.pieces(), parts,
                        [&](Codec::Runs runs, int64_t /*offset*/, int64_t row, Range columns, RunScratch& scratch) {
                          receiver_.sum_and_decode(row, columns, runs, scratch);
                        });
}

void TransportChannel::post(Parts parts) {
  call_.post([&](int receiver) { return parts(rank(), receiver); });
}

void TransportChannel::deliver(int64_t bytes, Places places) {
  const comm::Inbox& parts = receive();
  for (int sender = 0; sender < size(); ++sender) {
    if (std::byte* const place = places(sender)) copy(place, parts[sender], bytes);
  }
  release();
}

void TransportChannel::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  context_.run_over({0, bytes}, 1, [=](Range share, const Worker& /*worker*/) {
    std::memcpy(to + share.begin, from + share.begin, share.size());
  });
}

}  // namespace qfuse::cpu
