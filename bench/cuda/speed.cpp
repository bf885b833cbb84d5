// The CUDA back end beside a device copy and the bare cuBLASLt product. Run it with QFUSE_TEST_GPU=real.
// Each result is compared with the CPU's first. Times include the wait for the GPU, on both sides.
#include <gtest/gtest.h>

#include <cstdio>
#include <random>

#include "core/buffer.h"
#include "core/waiting.h"
#include "cuda/context.h"
#include "qfuse/qfuse.h"
#include "support/devices.h"

namespace {

using namespace qfuse;
using formats::BFloat16;

// Elements on the host, and room for them on the GPU.
struct Twins {
  Twins(DataType type, const Dims& shape)
      : bytes(bytes_of(type, product_of(shape))),
        host(bytes),
        device(cuda::driver().allocate(0, bytes)),
        on_cpu(host.data(), type, shape),
        on_gpu(device.get(), type, shape, {}, support::test_device()) {}

  int64_t bytes;
  Buffer host;
  cuda::Memory device;
  View on_cpu;
  View on_gpu;
};

class Speed : public testing::Test {
 protected:
  Twins random_values(const Dims& shape) {
    Twins values(DataType::bfloat16, shape);
    std::uniform_real_distribution<float> any(-1, 1);
    std::generate_n(static_cast<uint16_t*>(values.on_cpu.data), product_of(shape),
                    [&] { return BFloat16::encode(any(engine)); });
    copy(values.on_gpu.data, values.on_cpu.data, values.bytes);
    return values;
  }

  void copy(void* to, const void* from, int64_t bytes) const {
    bare.run([&] { bare.queue().copy(to, from, bytes); });
  }

  // Between the two sides' elements, which are `Stored`.
  template <typename Stored>
  float largest_gap(const Twins& result, float (*decode)(Stored)) const {
    std::vector<Stored> fetched(product_of(result.on_gpu.shape));
    copy(fetched.data(), result.on_gpu.data, result.bytes);
    float largest = 0;
    for (size_t i = 0; i < fetched.size(); ++i) {
      const float gap = std::abs(decode(fetched[i]) - decode(static_cast<const Stored*>(result.on_cpu.data)[i]));
      largest = std::max(largest, std::isnan(gap) ? INFINITY : gap);
    }
    return largest;
  }

  // Prints the median times of rounds that take turns, and holds their ratio to the target.
  static void compare(const char* name, FunctionRef<void()> own, const char* other, FunctionRef<void()> yardstick,
                      double target) {
    const int rounds = support::on_real_gpu() ? 101 : 1;
    std::array<std::vector<double>, 2> times;
    for (int turn = 0; turn < 2 * rounds; ++turn) {
      const auto start = Clock::now();
      turn % 2 == 0 ? own() : yardstick();
      times.at(turn % 2).push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
    if (!support::on_real_gpu()) return;
    for (auto& each : times) std::ranges::sort(each);
    const double ratio = times[0][rounds / 2] / times[1][rounds / 2];
    std::printf("| %-24s | %8.1f us | %-13s | %8.1f us | %5.2f | at most %.2f |\n", name, times[0][rounds / 2], other,
                times[1][rounds / 2], ratio, target);
    EXPECT_LE(ratio, target) << name;
  }

  void product(const char* name, Scheme scheme, float tolerance) {
    const Twins x = random_values({side, side});
    const Twins w = random_values({side, side});
    const Twins y(DataType::bfloat16, {side, side});
    const Quantized rows = quantize(gpu, x.on_gpu, scheme);
    const Quantized weight = quantize(gpu, w.on_gpu, scheme);
    const auto own = [&] { linear(gpu, rows, weight, y.on_gpu); };
    own();
    linear(cpu, quantize(cpu, x.on_cpu, scheme), quantize(cpu, w.on_cpu, scheme), y.on_cpu);
    ASSERT_LE(largest_gap(y, BFloat16::decode), tolerance);

    const cuda::Memory totals = cuda::driver().allocate(0, bytes_of(DataType::float32, side * side));
    const cuda::Gemm gemm{{bytes_at(rows.codes), scheme.type, side, side},
                          {bytes_at(weight.codes), scheme.type, side, side},
                          side,
                          totals.get()};
    compare(
        name, own, "cuBLASLt", [&] { bare.run([&] { bare.queue().multiply(gemm); }); }, 1.3);
  }

  int64_t side = support::on_real_gpu() ? 4096 : 64;
  std::mt19937 engine{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  Context cpu;
  Context gpu = support::new_context();
  cuda::Context bare{0, nullptr};
};

TEST_F(Speed, Norm) {
  const Dims shape{2 * side, side};
  const Twins x = random_values(shape);
  const Twins residual = random_values(shape);
  const Twins gamma = random_values({side});
  const Twins beta = random_values({side});
  const Twins sum(DataType::bfloat16, shape);
  const Twins codes(DataType::int8, shape);
  const Twins scales(DataType::float32, {shape[0]});
  const auto run = [&](Context& context, View Twins::*on) {
    add_norm_quant(context, {.x = x.*on, .residual = residual.*on, .gamma = gamma.*on, .beta = beta.*on},
                   {.quantized = Quantized{codes.*on, scales.*on, Granularity::row}, .sum = sum.*on});
  };
  run(cpu, &Twins::on_cpu);
  run(gpu, &Twins::on_gpu);
  ASSERT_EQ(largest_gap(sum, BFloat16::decode), 0);
  ASSERT_LE(largest_gap(codes, formats::Int8::decode), 1);

  // A copy moves each of its bytes twice.
  const int64_t half = (x.bytes + residual.bytes + sum.bytes + codes.bytes) / 2;
  const cuda::Memory memory = cuda::driver().allocate(0, 2 * half);
  std::byte* const both = memory.get();
  compare(
      "norm, 8192 x 4096", [&] { run(gpu, &Twins::on_gpu); }, "device copy", [&] { copy(both, both + half, half); },
      1 / 0.8);
}

TEST_F(Speed, Int8) { product("int8, 4096 x 4096 x 4096", Scheme::int8, 0); }

// The sizes of the products average a quarter. The GPU may miss by 2^-8 of their sum, and rounding to bf16 by as much.
TEST_F(Speed, Fp8) {
  if (bare.capability() < 89) GTEST_SKIP() << "this GPU has no FP8 product";
  product("FP8, 4096 x 4096 x 4096", Scheme::fp8_e4m3, static_cast<float>(side) / 4 * 0x1p-7F);
}

}  // namespace
