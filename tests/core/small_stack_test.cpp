// Native calls on threads with 64 KiB of stack. One that needs more crashes the test.
#include <pthread.h>

#include "qfuse/qfuse.h"
#include "support/checks.h"
#include "support/devices.h"
#include "support/layers.h"

namespace support {
namespace {

class SmallStack : public testing::Test {
 protected:
  using Body = std::function<void(qfuse::Context&, qfuse::Communicator&)>;

  void SetUp() override {
#ifdef QFUSE_SANITIZED
    GTEST_SKIP() << "sanitizers inflate frames";
#endif
  }

  static void on_small_stacks(int size, const Body& body) {
    struct Thread {
      qfuse::Communicator comm;
      const Body& body;
      pthread_t handle{};
    };
    const auto start = [](void* argument) -> void* {
      auto& thread = *static_cast<Thread*>(argument);
      qfuse::Context context = new_context(1);
      thread.body(context, thread.comm);
      return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    ASSERT_EQ(pthread_attr_setstacksize(&attributes, std::max<size_t>(64 << 10, PTHREAD_STACK_MIN)), 0);
    pthread_attr_setguardsize(&attributes, 1 << 20);  // A large frame could step over a single page.
    std::deque<Thread> threads;
    for (qfuse::Communicator& comm : qfuse::Communicator::for_threads(size)) {
      threads.push_back({std::move(comm), body});
      EXPECT_EQ(pthread_create(&threads.back().handle, &attributes, start, &threads.back()), 0);
    }
    for (const Thread& thread : threads) pthread_join(thread.handle, nullptr);
    pthread_attr_destroy(&attributes);
  }
};

TEST_F(SmallStack, HoldsAMatmulInEachModeAndLayout) {
  on_small_stacks(1, [](qfuse::Context& context, qfuse::Communicator& /*comm*/) {
    for (const Mode& mode : modes()) {
      for (const WeightLayout layout : {WeightLayout::transposed, WeightLayout::packed}) {
        for (const int64_t rows : {1, 20}) {
          const MatmulCase given{.mode = mode, .rows = {rows}, .layout = layout, .addend = true, .strided = true};
          EXPECT_TRUE(same(run_native(context, given, given.layer()), given.expected())) << given;
        }
      }
    }
  });
}

// Alone, in one step, and in two rounds.
TEST_F(SmallStack, HoldsEachExchangeWithStridedTerms) {
  for (const auto& [size, rows] : {std::pair{1, 2}, {2, 2}, {2, 300}}) {
    for (const Exchange exchange : {Exchange::plain, Exchange::int8, Exchange::fp8}) {
      on_small_stacks(size, [rows = rows, exchange](qfuse::Context& context, qfuse::Communicator& comm) {
        constexpr int64_t kColumns = 256;
        Tensors tensors;
        const auto filled = [&](DataType type, const Dims& shape, double value) {
          return tensors.add(Array(type, shape, value), Layout::scattered);
        };
        const auto ones = [&](int64_t count) {
          return qfuse::Quantized{tensors.add(Array(DataType::int8, {count, 7}, 1)),
                                  filled(DataType::float32, {count}, 1), qfuse::Granularity::row};
        };
        const View steps = filled(DataType::float32, {kColumns}, 1);
        const auto scales =
            exchange == Exchange::int8 ? std::optional(qfuse::ExchangeScales{steps, steps}) : std::nullopt;
        const View output = filled(DataType::float32, {rows, kColumns}, 2);
        qfuse::linear(context, ones(rows), ones(kColumns), output,
                      {.bias = filled(DataType::float32, {kColumns}, 5),
                       .residual = output,
                       .comm = &comm,
                       .exchange = exchange,
                       .exchange_scales = scales,
                       .partial_addend = filled(DataType::float32, {rows, kColumns}, 7)});
        const int sum = 14 * comm.size() + 7;
        EXPECT_TRUE(same(read(output), Array(DataType::float32, output.shape, sum)));
        qfuse::all_reduce(context, comm, filled(DataType::float32, output.shape, 7), output, {exchange, scales});
        EXPECT_TRUE(same(read(output), Array(DataType::float32, output.shape, 7 * comm.size())));
      });
    }
  }
}

TEST_F(SmallStack, HoldsTheFusedCalls) {
  on_small_stacks(2, [](qfuse::Context& context, qfuse::Communicator& comm) {
    for (const auto& [rows, split_rows] : {std::pair{2, true}, {300, true}, {300, false}}) {
      Tensors tensors;
      const auto filled = [&](const Dims& shape, double value) {
        return tensors.add(Array(DataType::float32, shape, value), Layout::scattered);
      };
      const qfuse::Quantized weight = quantize(context, filled({256, 256}, 1), Scheme::mxfp8);
      const qfuse::Quantized x = quantize(context, filled({rows, 256}, 1), Scheme::mxfp8);
      const qfuse::Quantized inner = allocate(context, {rows, 256}, Scheme::mxfp8);
      const View values = filled({rows, 256}, 0);
      linear_act_quant(context, x, weight, inner, {.activation = qfuse::Activation::relu});
      linear_add_norm_quant(context, {inner, weight, filled({256}, 3)}, {x}, {.comm = &comm, .split_rows = split_rows});
      dequantize(context, x, values);
      EXPECT_TRUE(same(read(values), Array(DataType::float32, values.shape, 3)));
    }
  });
}

TEST_F(SmallStack, HoldsTheOtherCallsAndARefusal) {
  on_small_stacks(2, [](qfuse::Context& context, qfuse::Communicator& comm) {
    Tensors tensors;
    const auto filled = [&](DataType type, const Dims& shape, double value) {
      return tensors.add(Array(type, shape, value), Layout::scattered);
    };
    const View doubles = filled(DataType::float64, {3, 2500}, 3);
    qfuse::all_reduce(context, comm, doubles, doubles);
    EXPECT_TRUE(same(read(doubles), Array(DataType::float64, doubles.shape, 6)));

    const View x = filled(DataType::bfloat16, {3, 256}, 2);
    const View row = filled(DataType::bfloat16, {256}, 4);
    const View result = tensors.blank(DataType::float32, x.shape, Layout::scattered);
    const qfuse::Quantized quantized = qfuse::quantize(context, x, Scheme::mxfp4);
    qfuse::dequantize(context, quantized, result);
    EXPECT_TRUE(same(read(result), Array(DataType::float32, x.shape, 2)));
    qfuse::add_norm_quant(context, {.x = x, .residual = x, .gamma = row, .beta = row}, {.quantized = quantized});
    qfuse::dequantize(context, quantized, result);
    EXPECT_TRUE(same(read(result), Array(DataType::float32, x.shape, 4)));

    const qfuse::ExchangeScales scales{row, filled(DataType::bfloat16, {256}, 0)};
    EXPECT_EQ(qfuse::calibrate(context, std::array{x}, scales, {.comm = &comm}).partials, 2 * 3 * 256);
    EXPECT_TRUE(refuses("output", [&] { qfuse::linear(context, quantized, quantized, result); }));
  });
}

}  // namespace
}  // namespace support
