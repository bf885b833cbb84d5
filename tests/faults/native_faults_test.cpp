// Whole programs on the native API, short of memory or threads at every point.
#include <gtest/gtest.h>

#include "devices/devices.h"
#include "faults/requests.h"
#include "faults/shortage.h"
#include "qfuse/detail/decoder.h"
#include "qfuse/qfuse.h"
#include "support/environment.h"

namespace faults {
namespace {

using qfuse::Communicator;
using qfuse::DataType;
using qfuse::Scheme;
using qfuse::View;

// Any other exception than the two that the API promises fails the test.
template <typename Body>
bool throws(const Body& body) {
  try {
    body();
    return false;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (const qfuse::Error&) {
    return true;
  }
}

template <typename Rank>
bool throws_on_either_rank(const Rank& rank) {
  bool second = false;
  const auto run_second = [&] { second = throws([&] { rank(1); }); };
  std::jthread thread = start_thread(std::ref(run_second));
  const bool first = throws([&] { rank(0); });
  thread.join();
  return first || second;
}

// A norm, a layer and the fused calls on ones, with enough work for a second thread.
class LayerRank {
 public:
  void run(Communicator& comm) {
    std::optional<qfuse::Context> context;
    std::optional<qfuse::Packed> weight;
    std::optional<qfuse::Quantized> x;
    std::optional<qfuse::Quantized> next;
    try {
      context.emplace(qfuse::ContextOptions{.threads = 2});
      weight = pack(*context, quantize(*context, ones({kColumns, kDepth}), Scheme::mxfp8));
      x = allocate(*context, {kRows, kDepth}, Scheme::mxfp8);
      add_norm_quant(*context, {.x = ones({kRows, kDepth}), .gamma = ones({kDepth}), .beta = ones({kDepth})},
                     {.quantized = x});
      next = allocate(*context, {kRows, kColumns}, Scheme::int8);
      linear_act_quant(*context, *x, *weight, *next, {.activation = qfuse::Activation::relu});
    } catch (const std::exception& error) {
      comm.abandon(error.what());
      throw;
    }
    const View output(output_.data(), DataType::float32, {kRows, kColumns});
    const qfuse::ExchangeScales steps{{steps_[0].data(), DataType::float32, {kColumns}},
                                      {steps_[1].data(), DataType::float32, {kColumns}}};
    linear(*context, *x, *weight, output, {.comm = &comm, .exchange = qfuse::Exchange::fp8});
    calibrate(*context, {&output, 1}, steps, {.comm = &comm});
    all_reduce(*context, comm, output, output, {qfuse::Exchange::int8, steps});
    EXPECT_NEAR(output_.back(), 4 * kDepth, 1);
    linear_add_norm_quant(*context, {*x, *weight, ones({kColumns})}, {*next}, {.comm = &comm, .split_rows = true});
    EXPECT_NEAR(static_cast<const float*>(next->scales.data)[kRows - 1], 1.0 / 127, 1e-6);
  }

 private:
  static constexpr int64_t kRows = 32, kDepth = 1024, kColumns = 32;

  [[nodiscard]] View ones(const qfuse::Dims& shape) const { return {ones_.data(), DataType::float32, shape}; }

  std::vector<float> ones_ = std::vector<float>(kRows * kDepth, 1);
  std::array<float, kRows * kColumns> output_{};
  std::array<std::array<float, kColumns>, 2> steps_{};
};

// The calls of a model's step, with one block in int4 whose weights are all ones.
class ModelRank {
 public:
  void run(Communicator& comm) {
    try {
      step(comm);
    } catch (const std::exception& error) {
      comm.abandon(error.what());
      throw;
    }
  }

 private:
  static constexpr int64_t kTokens = 3, kWidth = 32;

  [[nodiscard]] View ones(const qfuse::Dims& shape) const { return {ones_.data(), DataType::float32, shape}; }

  void step(Communicator& comm) {
    using namespace qfuse::detail;
    qfuse::Context context({.threads = 1});
    const LinearLayer layer{pack(context, quantize(context, ones({kWidth, kWidth}), Scheme::int4)), Scheme::int8_group};
    const NormLayer norm{ones({kWidth}), {}, {.norm = qfuse::Norm::rms}};
    const BlockLayers block{
        norm, {layer, layer, layer},     {}, {}, layer, {}, norm, {layer, layer}, layer, {}, kWidth, 1, 0, 1, 0,
        true, qfuse::Activation::swiglu, 1};
    const Decoder decoder(context, {&block, 1}, norm, DataType::float32);

    std::array<std::array<float, kTokens * kWidth>, 4> rooms{};
    const auto room = [&](int index, const qfuse::Dims& shape) {
      return View(rooms.at(index).data(), DataType::float32, shape);
    };
    const std::array<int64_t, kTokens> tokens{5, 0, 9};
    dequantize_rows(context, layer.weight, tokens, room(0, {kTokens, kWidth}));
    const BlockStep caches{room(1, {1, 1, kTokens, kWidth}), room(2, {1, 1, kTokens, kWidth}), -1, 0};
    const std::array rotation{ones({1, kTokens, kWidth}), ones({1, kTokens, kWidth})};
    decoder.run(context, {room(0, {1, kTokens, kWidth}), {&caches, 1}, {}, rotation, &comm});
    run_head(context, {room(0, {kTokens, kWidth}), layer, View(tokens.data(), DataType::int64, {1}), ones({1, kWidth}),
                       room(3, {kTokens, kWidth})});
    EXPECT_NEAR(rooms[3].back(), kWidth, 0.5);
  }

  std::vector<float> ones_ = std::vector<float>(kWidth * kWidth, 1);
};

template <typename Rank = LayerRank>
void try_native_program(Shortage shortage) {
  std::array<Rank, 2> ranks;
  fail_each_request(shortage, [&] {
    // Both ranks keep their places to the end, so one that fails must tell the other.
    std::vector<Communicator> comms;
    return throws([&] { comms = Communicator::for_threads(2); }) ||
           throws_on_either_rank([&](int rank) { ranks.at(rank).run(comms[rank]); });
  });
}

TEST(NativeFaults, AnyOneAllocationMayFail) { try_native_program(Shortage::memory_once); }
TEST(NativeFaults, MemoryMayRunOutForGood) { try_native_program(Shortage::memory_lasting); }
TEST(NativeFaults, AnyThreadMayFailToStart) { try_native_program(Shortage::thread); }
TEST(NativeFaults, AnyAllocationOfAModelMayFail) { try_native_program<ModelRank>(Shortage::memory_once); }
TEST(NativeFaults, AModelMayRunOutOfMemoryForGood) { try_native_program<ModelRank>(Shortage::memory_lasting); }

TEST(NativeFaults, AMatmulNeedsNoMemoryButThePlansScratch) {
  constexpr int64_t kRows = 9, kDepth = 300, kColumns = 40;
  const std::vector<int8_t> ones(kColumns * kDepth, 1);
  std::array<float, kRows * kColumns> output{};
  qfuse::MatmulProblem problem;
  problem.product.m = kRows;
  problem.product.k = kDepth;
  problem.product.n = kColumns;
  problem.product.activations = {View(ones.data(), DataType::int8, {kRows, kDepth}), 1};
  problem.product.weights = {reinterpret_cast<const std::byte*>(ones.data()), DataType::int8,
                             qfuse::Weights::Layout::lines, true, kDepth};
  problem.epilogue.output = {View(output.data(), DataType::float32, {kRows, kColumns}), 1};
  const auto engine = qfuse::devices::backend_for(qfuse::Device::Kind::cpu).open({});

  const int64_t before = memory_requests.made;
  const auto plan = engine->plan(problem, nullptr);
  const int64_t planned = memory_requests.made;
  engine->reserve(plan.scratch_bytes());
  const int64_t reserved = memory_requests.made;
  plan.enqueue(problem);
  engine->wait();
  const int64_t finished = memory_requests.made;
  EXPECT_EQ(planned, before);
  EXPECT_EQ(reserved, planned + 1);
  EXPECT_EQ(finished, reserved);
  EXPECT_EQ(output.back(), kDepth);
}

TEST(NativeFaults, AnyAllocationOfAMeetingMayFail) {
  // The other rank waits for one that failed until this is over. On a busy machine a sound meeting may miss it too.
  const support::Variable timeout("HCCL_CONNECT_TIMEOUT", "0.02");
  const std::string root = Communicator::new_root();
  fail_each_request(Shortage::memory_once, [&] {
    constexpr int kMostTries = 500;
    for (int tries = 0; tries < kMostTries && !shortage_has_struck(); ++tries) {
      if (!throws_on_either_rank([&](int rank) { Communicator::join(root, rank, 2); })) return false;
    }
    return true;
  });
}

}  // namespace
}  // namespace faults
