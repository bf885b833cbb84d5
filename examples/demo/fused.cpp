#include "fused.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <future>

#include "timing.h"

namespace {

struct Timing {
  const char* way;
  double seconds = INFINITY;
  bool same_codes = true;
};

std::array<Timing, 3> time_ways(qfuse::Communicator comm, const Block& block) {
  using qfuse::DataType;
  const int64_t m = block.m, k = block.k, depth = block.n / kRanks;
  qfuse::Context context;
  const qfuse::View shard(&block.weight[comm.rank() * depth], DataType::float32, {k, depth}, {block.n, 1});
  const qfuse::Packed weight = pack(context, quantize(context, shard, qfuse::Scheme::int8));
  // The MLP's inner values: a rank's share of the first projection, through GELU.
  const qfuse::View first_shard(shard.data, DataType::float32, {depth, k}, {1, block.n});
  const qfuse::Quantized inner = allocate(context, {m, depth}, qfuse::Scheme::int8);
  linear_act_quant(context, quantize(context, floats(block.x, {m, k}), qfuse::Scheme::int8),
                   quantize(context, first_shard, qfuse::Scheme::int8), inner, {qfuse::Activation::gelu});

  const qfuse::LinearNormInputs inputs{.x = inner,
                                       .weight = weight,
                                       .gamma = floats(block.gamma, {k}),
                                       .beta = floats(block.beta, {k}),
                                       .residual = floats(block.residual, {m, k})};
  std::vector<float> sums(m * k);
  const auto sum_of = [&](int64_t rows) { return qfuse::View(sums.data(), DataType::float32, {rows, k}); };
  const qfuse::Quantized expected = allocate(context, {m, k}, qfuse::Scheme::int8);
  const qfuse::Quantized result = allocate(context, {m, k}, qfuse::Scheme::int8);

  std::array<Timing, 3> timings{{{"two calls"}, {"one fused call"}, {"fused, rows split"}}};
  for (int run = 0; run < kRuns; ++run) {
    timings[0].seconds = std::min(
        timings[0].seconds, seconds_for([&] {
          linear(context, inner, weight, sum_of(m), {.comm = &comm});
          add_norm_quant(context,
                         {.x = sum_of(m), .residual = inputs.residual, .gamma = inputs.gamma, .beta = inputs.beta},
                         {.quantized = expected, .sum = sum_of(m)});
        }));
    for (const bool split : {false, true}) {
      Timing& timing = timings.at(split ? 2 : 1);
      std::memset(result.codes.data, 0, m * k);
      const double seconds = seconds_for([&] {
        linear_add_norm_quant(context, inputs,
                              {result, sum_of(split ? qfuse::own_rows(m, comm.rank(), kRanks).count : m)},
                              {.norm = qfuse::Norm::layer, .comm = &comm, .split_rows = split});
      });
      timing.seconds = std::min(timing.seconds, seconds);
      timing.same_codes = timing.same_codes && std::memcmp(result.codes.data, expected.codes.data, m * k) == 0;
    }
  }
  return timings;
}

}  // namespace

void report_fused_call(const Block& block) {
  std::printf("\n(%ld, %ld) x (%ld, %ld) in int8 over %d ranks, then add + LayerNorm + quantize\n\n", block.m, block.n,
              block.n, block.k, kRanks);
  auto comms = qfuse::Communicator::for_threads(kRanks);
  auto other = std::async(std::launch::async, time_ways, std::move(comms[1]), std::cref(block));
  const auto timings = time_ways(std::move(comms[0]), block);
  other.get();
  std::printf("%-20s %8s   %s\n", "way", "ms", "codes");
  for (const Timing& timing : timings) {
    const char* const verdict = timing.same_codes ? "the same" : "DIFFERENT";
    std::printf("%-20s %8.2f   %s\n", timing.way, timing.seconds * 1e3, &timing == timings.data() ? "" : verdict);
  }
}
