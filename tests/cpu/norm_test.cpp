// The kernels of add + norm + quantize.
#include <cmath>
#include <cstring>

#include "qfuse/norm.h"
#include "support/cann_norm.h"
#include "support/cpus.h"

namespace support {
namespace {

SUITE_ON_EACH_VECTOR_WIDTH(Norm);

using qfuse::Scheme;

void expect_static(Random& random, const reference::NormInputs& inputs, DataType scale_type, int outputs,
                   bool zero_points, bool divide, Layout layout = Layout::contiguous) {
  NormCall call(inputs, "static", layout);
  call.divide = divide;
  std::vector<reference::Estimates> expected;
  for (int i = 0; i < outputs; ++i) {
    const Array scales = random.uniform(scale_type, inputs.gamma.shape, divide ? 0.01 : 20, divide ? 0.05 : 100);
    const auto points = zero_points ? std::optional(random.normal(scale_type, inputs.gamma.shape, 9)) : std::nullopt;
    call.scales.at(i) = call.tensors.add(scales, layout);
    call.zero_points.at(i) = call.tensors.add(points, layout);
    expected.push_back(rescale(normalize(inputs), scales, points, divide));
  }
  call.run();
  for (int i = 0; i < outputs; ++i) EXPECT_TRUE(within(read(*call.codes.at(i).view), expected[i])) << "output " << i;
  EXPECT_TRUE(same(read(*call.sum.view), sum(inputs, inputs.x.type)));
  EXPECT_TRUE(outputs == 2 || is_blank(*call.codes[1].view));
  EXPECT_TRUE(is_blank(*call.row_scales[0].view) && is_blank(*call.row_scales[1].view));
}

reference::Quantized dynamic_output(const NormCall& call, int index) {
  return read({*call.codes.at(index).view, *call.row_scales.at(index).view, qfuse::Granularity::row});
}

reference::Quantized run_native(qfuse::Context& context, const reference::NormInputs& inputs, Scheme scheme,
                                Layout layout = Layout::contiguous) {
  Tensors tensors;
  const auto result = tensors.add(reference::Quantized(inputs.x.shape, scheme), layout, layout);
  add_norm_quant(context,
                 {tensors.add(inputs.x, layout), tensors.add(inputs.residual), tensors.add(inputs.gamma),
                  tensors.add(inputs.beta), tensors.add(inputs.bias)},
                 {.quantized = result}, {inputs.rms ? qfuse::Norm::rms : qfuse::Norm::layer, inputs.epsilon});
  return read(result);
}

TEST_P(Norm, StaticTakesEveryTypeAndOptionalInput) {
  Random random(1);
  for (const DataType type : {DataType::float32, DataType::float16, DataType::bfloat16}) {
    for (int choice = 0; choice < 16; ++choice) {
      SCOPED_TRACE(choice);
      auto inputs = random_norm_inputs(random, type, {3, random.between(1, 300)});
      if (choice % 3 > 0) inputs.bias = random.normal(type, choice % 3 == 1 ? inputs.gamma.shape : inputs.x.shape);
      expect_static(random, inputs, (choice & 1) != 0 ? type : DataType::float32, choice / 8 + 1, (choice & 2) != 0,
                    (choice & 4) != 0);
    }
  }
}

TEST_P(Norm, StaticTakesOneToEightDimensionsInAnyLayout) {
  Random random(2);
  Dims shape;
  for (const int64_t size : {5, 3, 1, 2, 3, 2, 1, 7}) {
    shape.push_back(size);
    for (const Layout layout : {Layout::contiguous, Layout::padded, Layout::scattered, Layout::transposed}) {
      const auto inputs =
          random_norm_inputs(random, DataType::float16, shape, static_cast<int>(random.between(1, shape.size())));
      expect_static(random, inputs, DataType::float32, 2, true, true, layout);
    }
  }
}

TEST_P(Norm, DynamicTakesEveryTypeAndOptionalInput) {
  Random random(3);
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    for (const int64_t width : {1, 15, 64, 129, 1000, 4096, 40001}) {
      const auto inputs = random_norm_inputs(random, type, {2, 2, width});
      NormCall call(inputs, "dynamic", width % 2 == 0 ? Layout::contiguous : Layout::scattered);
      std::vector expected{normalize(inputs), normalize(inputs)};
      const int64_t smoothed = width % 3;
      for (int i = 0; i < smoothed; ++i) {
        const Array scales = random.normal(type, {width});
        call.scales.at(i) = call.tensors.add(scales);
        expected[i] = rescale(expected[i], scales, std::nullopt, false);
      }
      call.additional_output = false;
      call.run();
      EXPECT_TRUE(quantized_from(dynamic_output(call, 0), expected[0])) << width;
      EXPECT_TRUE(smoothed == 2 ? quantized_from(dynamic_output(call, 1), expected[1]) : is_blank(*call.codes[1].view))
          << width;
      EXPECT_TRUE(is_blank(*call.sum.view));
    }
  }
}

TEST_P(Norm, RotatesBeforeItQuantizes) {
  Random random(9);
  for (const Scheme scheme : {Scheme::int8, Scheme::int8_group, Scheme::fp8_e4m3, Scheme::mxfp4}) {
    for (const int64_t width : {96, 390, 16500}) {
      const auto inputs = random_norm_inputs(random, DataType::bfloat16, {5, width});
      const reference::Estimates plain = normalize(inputs);
      Array values(DataType::float32, inputs.x.shape);
      values.values = plain.values;
      reference::Estimates rotated{reference::rotate(values).values, plain.bounds};
      // A rotated value gathers the errors of its 32, and seven roundings both here and in the kernel.
      for (int64_t i = 0; i < values.size(); ++i) {
        if (i % width >= width / 32 * 32) continue;
        const int64_t first = i - i % width % 32;
        rotated.bounds[i] = 0;
        for (int64_t j = first; j < first + 32; ++j)
          rotated.bounds[i] +=
              (plain.bounds[j] + 14 * reference::kRoundingError * std::abs(plain.values[j])) / std::sqrt(32);
      }
      EXPECT_TRUE(quantized_from(run_native(context(), inputs, scheme.with_rotation()), rotated)) << width;
    }
  }
}

TEST_P(Norm, GivesEverySchemeWithEitherNorm) {
  Random random(4);
  for (const Scheme weights : {Scheme::int8, Scheme::fp8_e4m3, Scheme::fp8_e5m2, Scheme::hif8, Scheme::fp8_block,
                               Scheme::mxfp8, Scheme::mxfp4, Scheme::mxfp8_ceil, Scheme::int4}) {
    for (const DataType type : {DataType::float32, DataType::float16, DataType::bfloat16}) {
      for (const int64_t width : {2, 96, 390, 16500}) {
        auto inputs = random_norm_inputs(random, type, {2, width});
        inputs.rms = random.between(0, 1) == 1;
        if (random.between(0, 1) == 1) inputs.residual.reset();
        if (random.between(0, 1) == 1) inputs.beta.reset();
        const Layout layout = width == 390 ? Layout::scattered : Layout::contiguous;
        EXPECT_TRUE(quantized_from(run_native(context(), inputs, weights.for_activations(), layout), normalize(inputs)))
            << width;
      }
    }
  }
}

// A GPU has a kernel of its own for these.
TEST_P(Norm, AlignedRowsTakeEveryInput) {
  Random random(9);
  for (const DataType type : {DataType::float32, DataType::float16, DataType::bfloat16}) {
    for (const int64_t width : {16, 1200, 10240}) {
      auto inputs = random_norm_inputs(random, type, {3, width});
      EXPECT_TRUE(quantized_from(run_native(context(), inputs, Scheme::mxfp4), normalize(inputs))) << width;
      inputs.bias = random.normal(type, width == 16 ? inputs.x.shape : inputs.gamma.shape);
      expect_static(random, inputs, DataType::float32, 2, true, width == 1200);
    }
  }
}

TEST_P(Norm, TheVarianceDoesNotCancel) {
  const Array zeros(DataType::float32, {4});
  NormCall call(
      {array_of(DataType::float32, {4}, {40000, 40001, 40002, 40003}), zeros, Array(DataType::float32, {4}, 1), zeros},
      "static");
  call.scales[0] = call.tensors.add(Array(DataType::float32, {4}, 0.0125));
  call.run();
  EXPECT_TRUE(same(read(*call.codes[0].view), {-107, -36, 36, 107}));
}

TEST_P(Norm, ALongRowFarFromZeroStaysAccurate) {
  Random random(5);
  auto inputs = random_norm_inputs(random, DataType::float32, {1, 300, 701}, 2);
  inputs.residual = Array(DataType::float32, inputs.x.shape, 30000);
  inputs.x.values[0] = -900;
  expect_static(random, inputs, DataType::float32, 1, false, true);
}

TEST_P(Norm, AConstantOrBadRowHarmsNoOther) {
  Random random(6);
  auto inputs = random_norm_inputs(random, DataType::bfloat16, {4, 77});
  inputs.beta = Array(DataType::bfloat16, {77});
  std::fill_n(&inputs.x.at(1, 0), 77, 0.30078125);
  std::fill_n(&inputs.residual->at(1, 0), 77, 3);
  inputs.x.at(2, 76) = INFINITY;
  const NormCall call(inputs, "dynamic");
  call.run();
  const auto result = dynamic_output(call, 0);
  EXPECT_EQ(result.scales.values[1], 0);
  EXPECT_TRUE(std::isnan(result.scales.values[2]));
  EXPECT_TRUE(quantized_from(result, normalize(inputs)));
}

TEST_P(Norm, StaticCodesRoundTiesToEvenAndClamp) {
  const Array zeros(DataType::float32, {7});
  NormCall call({zeros, zeros, zeros, array_of(DataType::float32, {7}, {1.5, 4.5, -7.5, 1e20, -INFINITY, NAN, 382.5})},
                "static");
  call.scales[0] = call.tensors.add(Array(DataType::float32, {7}, 3));
  call.run();
  EXPECT_TRUE(same(read(*call.codes[0].view), {0, 2, -2, 127, -128, 0, 127}));
}

TEST_P(Norm, TheSumMayReplaceEitherInput) {
  Random random(7);
  for (const int64_t width : {100, 40000}) {
    const auto inputs = random_norm_inputs(random, DataType::bfloat16, {3, width});
    for (const auto input : {&NormCall::x1, &NormCall::x2}) {
      NormCall call(inputs, "dynamic");
      call.sum = call.*input;
      call.run();
      EXPECT_TRUE(same(read(*call.sum.view), sum(inputs, DataType::bfloat16)));
      EXPECT_TRUE(quantized_from(dynamic_output(call, 0), normalize(inputs)));
    }
  }
}

// Outputs this large are stored past the caches, which only aligned addresses allow.
TEST_P(Norm, LargeOutputsMayHaveUnalignedRows) {
  constexpr int64_t kRows = 3200, kWidth = 1001;
  Random random(9);
  const auto inputs = random_norm_inputs(random, DataType::float32, {1, kWidth});
  const Array scales(DataType::float32, {kWidth}, 0.03);
  NormCall call(inputs, "static");
  call.scales[0] = call.tensors.add(scales);
  for (Description* input : {&call.x1, &call.x2})
    *input = View((*input)->data, DataType::float32, {kRows, kWidth}, {0, 1});
  call.sum = call.tensors.blank(DataType::float32, {kRows, kWidth});
  call.codes[0] = call.tensors.blank(DataType::int8, {kRows, kWidth});
  call.run();
  const auto repeated_row = [&](const View& output) {
    const int64_t row_bytes = kWidth * reference::bit_count(output.type) / 8;
    const auto* const first = static_cast<const std::byte*>(output.data);
    EXPECT_EQ(std::memcmp(first, first + row_bytes, (kRows - 1) * row_bytes), 0);
    return read(View(output.data, output.type, {1, kWidth}));
  };
  EXPECT_TRUE(same(repeated_row(*call.sum.view), sum(inputs, DataType::float32)));
  EXPECT_TRUE(within(repeated_row(*call.codes[0].view), rescale(normalize(inputs), scales, std::nullopt, true)));
}

// A kernel may work on three rows at once.
TEST_P(Norm, EachRowOfABatchGetsTheBitsThatItWouldAlone) {
  constexpr int64_t kRows = 9;
  constexpr int64_t kWidth = 150;
  Random random(9);
  for (const bool rms : {false, true}) {
    auto inputs = random_norm_inputs(random, DataType::bfloat16, {kRows, kWidth});
    inputs.rms = rms;
    inputs.bias = inputs.beta = std::nullopt;
    for (Array* input : {&inputs.x, &*inputs.residual}) std::fill_n(&input->at(2, 0), kWidth, 0);
    std::fill_n(&inputs.x.at(4, 0), kWidth, 4096);
    inputs.x.at(6, kWidth - 1) = INFINITY;
    const auto all = run_native(context(), inputs, Scheme::int8);
    EXPECT_TRUE(quantized_from(all, normalize(inputs)));
    for (int64_t row = 0; row < kRows; ++row) {
      const auto row_of = [&](const Array& array) {
        return std::vector(array.values.begin() + row * kWidth, array.values.begin() + (row + 1) * kWidth);
      };
      auto alone = inputs;
      for (Array* input : {&alone.x, &*alone.residual}) *input = array_of(input->type, {1, kWidth}, row_of(*input));
      const auto result = run_native(context(), alone, Scheme::int8);
      EXPECT_TRUE(same(result.codes, row_of(all.codes))) << row;
      EXPECT_TRUE(same(result.scales, {all.scales.values[row]})) << row;
    }
  }
}

TEST_P(Norm, ARowsBitsDependOnNeitherBatchNorThreads) {
  Random random(8);
  qfuse::Context one_thread = new_context(1);
  for (const auto [rows, width] : {std::array{301, 500}, {2, 100000}}) {
    auto inputs = random_norm_inputs(random, DataType::bfloat16, {rows, width});
    const auto all = run_native(context(), inputs, Scheme::int8);
    EXPECT_TRUE(quantized_from(all, normalize(inputs)));
    for (Array* input : {&inputs.x, &*inputs.residual}) *input = array_of(input->type, {1, width}, input->values);
    const auto first = run_native(one_thread, inputs, Scheme::int8);
    EXPECT_TRUE(same(first.codes, {all.codes.values.begin(), all.codes.values.begin() + width}));
    EXPECT_EQ(first.scales.values[0], all.scales.values[0]);
  }
}

}  // namespace
}  // namespace support
