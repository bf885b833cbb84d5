// Calls that do not wait, and CUDA graphs, as far as the stand-in shows them.
#include "qfuse/qfuse.h"
#include "support/checks.h"
#include "support/devices.h"
#include "support/gpu/stand_in.h"
#include "support/layers.h"

namespace support {
namespace {

// Quantizes some rows and multiplies them by a packed weight.
class QueuedLayer {
 public:
  QueuedLayer(int64_t rows, uint64_t seed) : x_(tensors_.blank(DataType::bfloat16, {rows, kDepth})) {
    qfuse::Context context = new_context();
    packed_ = pack(context, tensors_.add(weight_));
    refill(seed);
  }

  void refill(uint64_t seed) { write(x_, Random(seed).normal(x_.type, x_.shape)); }

  void run(qfuse::Context& context, qfuse::Communicator* comm = nullptr) const {
    quantize(context, x_, codes_);
    linear(context, codes_, *packed_, output_, {.comm = comm});
  }

  [[nodiscard]] bool has_not_run() const { return is_blank(codes_.codes) && is_blank(output_); }
  [[nodiscard]] AssertionResult is_right() const {
    return same(read(output_),
                reference::matmul_all_reduce({{reference::quantize(read(x_), Scheme::int8), weight_}}, {}));
  }

 private:
  static constexpr int64_t kDepth = 40;
  static constexpr int64_t kColumns = 20;

  Tensors tensors_;
  View x_;
  reference::Quantized weight_ = reference::quantize(Random(0).normal(x_.type, {kColumns, kDepth}), Scheme::int8);
  std::optional<qfuse::Packed> packed_;
  qfuse::Quantized codes_{tensors_.blank(DataType::int8, x_.shape), tensors_.blank(DataType::float32, {x_.shape[0]}),
                          qfuse::Granularity::row};
  View output_ = tensors_.blank(DataType::float32, {x_.shape[0], kColumns});
};

class OnGpuQueue : public testing::Test {
 protected:
  void SetUp() override {
    if (stand_in() == nullptr) GTEST_SKIP() << "python/test_gpu_streams.py does this on a real GPU";
  }

  qfuse::Context context_that(bool waits) {
    return qfuse::Context({.device = test_device(), .stream = &stream, .wait = waits});
  }

  HostStream stream;
};

TEST_F(OnGpuQueue, ACallWaitsUnlessToldNotTo) {
  const QueuedLayer layer(3, 1);
  qfuse::Context context({.device = test_device(), .stream = &stream});
  layer.run(context);
  EXPECT_TRUE(layer.is_right());
}

TEST_F(OnGpuQueue, LaterCallsNeitherWaitNorAllocate) {
  auto alone = qfuse::Communicator::for_threads(1);
  for (const int64_t rows : {1, 60}) {
    const std::array<QueuedLayer, 3> layers{{{rows, 1}, {rows, 2}, {rows, 3}}};
    qfuse::Context context = context_that(false);
    layers[0].run(context);
    const int64_t allocations = stand_in()->allocations;
    layers[1].run(context);
    layers[2].run(context, alone.data());
    EXPECT_EQ(stand_in()->allocations, allocations);
    EXPECT_TRUE(layers[1].has_not_run() && layers[2].has_not_run());
    stream.synchronize();
    for (const QueuedLayer& layer : layers) EXPECT_TRUE(layer.is_right());
  }
}

TEST_F(OnGpuQueue, ScratchMemoryGrowsSeldomAndNotUnderQueuedWork) {
  std::deque<QueuedLayer> layers;
  for (int64_t rows = 10; rows < 50; ++rows) layers.emplace_back(rows, rows);
  qfuse::Context context = context_that(false);
  const int64_t allocations = stand_in()->allocations;
  for (const QueuedLayer& layer : layers) layer.run(context);
  EXPECT_LE(stand_in()->allocations, allocations + 4);
  stream.synchronize();
  for (const QueuedLayer& layer : layers) EXPECT_TRUE(layer.is_right());
}

TEST_F(OnGpuQueue, GraphsOwnTheirScratchMemory) {
  const QueuedLayer warm_up(30, 1);
  QueuedLayer small(2, 1);
  QueuedLayer large(30, 1);
  std::vector<HostStream::Graph> graphs;
  {
    qfuse::Context context = context_that(false);
    warm_up.run(context);
    for (int graph = 0; graph < 2; ++graph) {
      stream.begin_capture();
      small.run(context);
      large.run(context);
      graphs.push_back(stream.end_capture());
      EXPECT_EQ(graphs.back().memory.size(), 2);
    }
  }
  EXPECT_TRUE(small.has_not_run() && large.has_not_run());
  for (uint64_t seed = 2; !graphs.empty(); graphs.pop_back(), ++seed) {
    small.refill(seed);
    large.refill(seed);
    stream.replay(graphs.back());
    EXPECT_TRUE(small.is_right());
    EXPECT_TRUE(large.is_right());
  }
}

TEST_F(OnGpuQueue, WhatMustWaitRefusesToBeCaptured) {
  const QueuedLayer layer(2, 1);
  Tensors tensors;
  const View values = tensors.blank(DataType::float32, {4});
  const auto weight = tensors.add(reference::Quantized({4, 4}, Scheme::int8));
  qfuse::Context waiting = context_that(true);
  qfuse::Context queueing = context_that(false);
  auto pair = qfuse::Communicator::for_threads(2);
  stream.begin_capture();
  const auto is_refused = [](const auto& call) { return throws(qfuse::ErrorCode::unavailable, "CUDA graph", call); };
  EXPECT_TRUE(is_refused([&] { pack(queueing, weight); }));
  EXPECT_TRUE(is_refused([&] { all_reduce(queueing, pair[0], values, values); }));
  EXPECT_TRUE(stream.end_capture().tasks.empty());
  stream.begin_capture();
  EXPECT_TRUE(is_refused([&] { layer.run(waiting); }));
  stream.end_capture();
}

}  // namespace
}  // namespace support
