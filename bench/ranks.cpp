// Two processes of one thread each, started by mpirun: on one host, or at the two ends of a slow link.
#include <mpi.h>

#include <cmath>
#include <iostream>
#include <span>

#include "onednn.h"

namespace bench {
namespace {

using qfuse::DataType;
using qfuse::Scheme;

qfuse::Communicator join_on_host(int rank) {
  std::array<char, 256> root{};
  qfuse::Communicator::new_root().copy(root.data(), root.size() - 1);
  MPI_Bcast(root.data(), root.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
  return qfuse::Communicator::join(root.data(), rank, 2);
}

void compare_all_reduce(const Rounds& rounds, qfuse::Context& context, qfuse::Communicator& comm,
                        const std::string& size, int count, double target) {
  const std::string name = "all-reduce, fp32, " + size;
  if (!rounds.wants(name)) return;
  const Memory input(4L * count);
  const Memory output(4L * count);
  for (int i = 0; i < count; ++i) input.as<float>()[i] = static_cast<float>(i % 1000 * (comm.rank() + 1));
  const Work own = repeat([&](int64_t /*turn*/) {
    qfuse::all_reduce(context, comm, {input.data(), DataType::float32, {count}},
                      {output.data(), DataType::float32, {count}});
  });
  const Work peer = repeat(
      [&](int64_t /*turn*/) { MPI_Allreduce(input.data(), output.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); });
  for (const Work& work : {own, peer}) {
    std::memset(output.data(), 0xFF, output.bytes());
    work(1);
    for (int i = 0; i < count; ++i) {
      if (output.as<float>()[i] != static_cast<float>(i % 1000 * 3)) throw std::runtime_error(name + " is wrong");
    }
  }
  rounds.run(name, {{{"shared memory", own, target}}, "Open MPI", {peer}});
}

// Both ranks have the same operands, so the sum is twice the product.
Work fused(qfuse::Context& context, const Layer& layer, const qfuse::LinearOptions& options) {
  Work work =
      repeat([&, options, weight = qfuse::pack(context, layer.weight.in(layer.weight.memory))](int64_t /*turn*/) {
        qfuse::linear(context, layer.x.in(layer.x.memory), weight, layer.output_view(), options);
      });
  layer.check("the fused call", work, options.comm != nullptr ? 2 : 1,
              options.exchange == qfuse::Exchange::plain ? 0.03 : 0.4);
  return work;
}

void compare_fused(const Rounds& rounds, qfuse::Context& context, qfuse::Communicator& comm) {
  const Shape shape{1024, 512, 4096};
  const std::string name = "fused, int8 " + shape.name();
  // Without bf16, oneDNN's cast is so slow that it would be all that is timed.
  if (!rounds.wants(name) || usable(PeerType::bf16) != PeerType::bf16) return;
  const Layer layer(context, shape, Scheme::int8, Scheme::int8);
  const int64_t count = shape.m * shape.n;
  const Memory floats(4 * count);
  const PeerType peer = usable(PeerType::int8);
  const std::optional<double> target = peer == PeerType::int8 ? std::optional(1.2) : std::nullopt;
  const Work matmul = onednn_matmul(layer, peer, floats.as<float>());
  const Work cast = onednn_cast(floats, layer.output);
  const Work in_turn = repeat([&](int64_t /*turn*/) {
    matmul(1);
    MPI_Allreduce(MPI_IN_PLACE, floats.data(), static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    cast(1);
  });
  rounds.run(name, {{{"shared memory", fused(context, layer, {.comm = &comm}), target}},
                    name_of(peer) + ", Open MPI, a cast",
                    {in_turn}});
}

void compare_overlap(const Rounds& rounds, qfuse::Context& context, qfuse::Communicator& comm) {
  const std::string name = "link, overlap, int8 (2048, k, 4096)";
  if (!rounds.wants(name)) return;
  // k is chosen so that computing takes as long as 16 MiB do at 1 Gbit/s.
  const Layer trial(context, {2048, 4096, 4096}, Scheme::int8, Scheme::int8);
  const double seconds = rounds.seconds_per_call(fused(context, trial, {}), 4);
  const Layer layer(context, {2048, std::clamp<int64_t>(std::lround(0.14 / seconds * 32), 1, 511) * 128, 4096},
                    Scheme::int8, Scheme::int8);
  const Memory input(layer.output.bytes());
  const Work transfer = repeat([&](int64_t /*turn*/) {
    qfuse::all_reduce(context, comm, {input.data(), DataType::bfloat16, {2048, 4096}}, layer.output_view());
  });
  rounds.run(name, {.subjects = {{"plain", fused(context, layer, {.comm = &comm}), 0.85}},
                    .yardstick_name = "the longer of the two alone",
                    .yardsticks = {fused(context, layer, {}), transfer},
                    .slowest_counts = true});
}

void compare_exchanges(const Rounds& rounds, qfuse::Context& context, qfuse::Communicator& comm,
                       const std::string& place, std::optional<double> target) {
  const Shape shape{1024, 256, 4096};
  const std::string name = place + ", exchanges, int8 " + shape.name();
  if (!rounds.wants(name)) return;
  const Layer layer(context, shape, Scheme::int8, Scheme::int8);
  const Memory steps(4 * shape.n);
  const qfuse::ExchangeScales scales{{steps.data(), DataType::bfloat16, {shape.n}},
                                     {steps.data() + 2 * shape.n, DataType::bfloat16, {shape.n}}};
  fused(context, layer, {});
  qfuse::calibrate(context, std::array{layer.output_view()}, scales, {.comm = &comm});
  rounds.run(
      name,
      {{{"int8", fused(context, layer, {.comm = &comm, .exchange = qfuse::Exchange::int8, .exchange_scales = scales}),
         target},
        {"fp8", fused(context, layer, {.comm = &comm, .exchange = qfuse::Exchange::fp8}), target}},
       "the plain exchange",
       {fused(context, layer, {.comm = &comm})}});
}

void compare_split_rows(const Rounds& rounds, qfuse::Context& context, qfuse::Communicator& comm,
                        const std::string& place, Shape shape, double target) {
  const std::string name = place + ", matmul + all-reduce + norm + quantize, int8 " + shape.name();
  if (!rounds.wants(name)) return;
  const Layer layer(context, shape, Scheme::int8, Scheme::int8);
  const int64_t count = shape.m * shape.n;
  const Memory terms = in_bf16(random_values(count, 4));
  const Memory sums(2 * count);
  const qfuse::View gamma(terms.data(), DataType::bfloat16, {shape.n});
  const qfuse::View residual(terms.data(), DataType::bfloat16, {shape.m, shape.n});
  const auto sum_of = [&](int64_t rows) { return qfuse::View(sums.data(), DataType::bfloat16, {rows, shape.n}); };

  const qfuse::Quantized expected = qfuse::allocate(context, {shape.m, shape.n}, Scheme::int8);
  const Work matmul = fused(context, layer, {.comm = &comm});
  const Work in_turn = repeat([&](int64_t /*turn*/) {
    matmul(1);
    qfuse::add_norm_quant(context, {.x = layer.output_view(), .residual = residual, .gamma = gamma},
                          {.quantized = expected, .sum = sum_of(shape.m)}, {.norm = qfuse::Norm::rms});
  });
  const qfuse::Quantized result = qfuse::allocate(context, {shape.m, shape.n}, Scheme::int8);
  const qfuse::LinearNormInputs inputs{.x = layer.x.in(layer.x.memory),
                                       .weight = qfuse::pack(context, layer.weight.in(layer.weight.memory)),
                                       .gamma = gamma,
                                       .residual = residual};
  const Work split = repeat([&](int64_t /*turn*/) {
    qfuse::linear_add_norm_quant(context, inputs, {result, sum_of(qfuse::own_rows(shape.m, comm.rank(), 2).count)},
                                 {.comm = &comm, .split_rows = true});
  });
  in_turn(1);
  split(1);
  if (std::memcmp(result.codes.data, expected.codes.data, count) != 0) throw std::runtime_error(name + " is wrong");
  rounds.run(name, {{{"rows split", split, target}}, "the two calls in turn", {in_turn}});
}

void run(std::span<char*> arguments) {
  if (arguments.size() != 4) throw std::invalid_argument("usage: mpirun -n 2 bench_ranks host|link FILTER ROUNDS");
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  Rounds rounds(arguments[2], arguments[3]);
  rounds.prints = rank == 0;
  rounds.agree = [](double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
  };
  qfuse::Context context({.threads = 1});
  if (std::string_view(arguments[1]) == "link") {
    auto comm = qfuse::Communicator::from_mpi(MPI_Comm_c2f(MPI_COMM_WORLD));
    compare_overlap(rounds, context, comm);
    compare_exchanges(rounds, context, comm, "link", 1.7);
    compare_split_rows(rounds, context, comm, "link", {1024, 256, 4096}, 1.25);
    return;
  }
  auto comm = join_on_host(rank);
  compare_all_reduce(rounds, context, comm, "8 KiB", 2 << 10, 1.0);
  compare_all_reduce(rounds, context, comm, "8 MiB", 2 << 20, 1.5);
  compare_all_reduce(rounds, context, comm, "64 MiB", 16 << 20, 1.5);
  compare_fused(rounds, context, comm);
  compare_exchanges(rounds, context, comm, "one host", std::nullopt);
  compare_split_rows(rounds, context, comm, "one host", {1024, 512, 4096}, 1.1);
}

}  // namespace
}  // namespace bench

int main(int count, char** words) try {
  MPI_Init(nullptr, nullptr);
  bench::run({words, static_cast<size_t>(count)});
  MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
