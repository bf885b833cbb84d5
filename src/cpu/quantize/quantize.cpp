#include "cpu/quantize/quantize.h"

#include <cstring>
#include <mutex>

#include "cpu/codes.h"
#include "cpu/elements.h"
#include "formats/bfloat16.h"

namespace qfuse::cpu {
namespace {

constexpr int64_t kQuantizedRun = RunQuantizer::kMostColumns;

struct QuantizeScratch {
  ScratchArray<float, kQuantizedRun> values;
  ScratchArray<std::byte, kQuantizedRun> codes;
};

template <typename Body>
void for_each_run(Range rows, Range columns, const Body& body) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t run = 0; run * kQuantizedRun < columns.size(); ++run) body(row, columns.slice(run, kQuantizedRun));
  }
}

// One thread's work on rectangles of a problem.
class Patches {
 public:
  Patches(const Context& context, const QuantizeProblem& problem, const Worker& worker)
      : kernels_(context.kernels()), problem_(problem), scratch_(worker.scratch<QuantizeScratch>()) {}

  float largest(Range rows, Range columns) {
    float result = 0;
    for_each_run(rows, columns, [&](int64_t row, Range run) {
      result = larger(result, kernels_.largest(read(row, run), run.size()));
    });
    return result;
  }

  void encode(Range rows, Range columns, float largest) {
    for_each_run(rows, columns, [&](int64_t row, Range run) { quantizer_.encode(row, run, read(row, run), largest); });
  }

  // An empty run gives the scale, so that one that covers nothing is written too.
  void write_scale(int64_t block, int64_t group, float largest) {
    quantizer_.write_scale(block, group,
                           kernels_.quantizers[problem_.quantized.codes.type()].encode(
                               nullptr, 0, largest, problem_.quantized.top, nullptr));
  }

  void quantize_block(int64_t block) {
    const GroupScales& scales = problem_.quantized.scales;
    const Range all{0, problem_.columns};
    const Range rows = scales.rows_of(block);
    if (scales.format.grouped() && scales.format.rows == 1) {
      for_each_run(rows, all, [&](int64_t row, Range run) {
        quantizer_.encode_groups(row, run, read(row, run), problem_.zero_points);
      });
      return;
    }
    for (int64_t group = 0; group < scales.groups_of(all).end; ++group) {
      const Range columns = scales.format.grouped() ? all.slice(group, scales.format.depth) : all;
      const float size = largest(rows, columns);
      encode(rows, columns, size);
      write_scale(block, group, size);
    }
  }

  void dequantize(int64_t row, Range run) {
    const Matrix& codes = problem_.quantized.codes;
    const GroupScales& scales = problem_.quantized.scales;
    const DataType type = codes.type();
    const CodeTable& table = code_table(type);
    const std::byte* const stored = codes.read(row, run, scratch_.codes.data());
    const int64_t depth = scales.format.grouped() ? scales.format.depth : run.size();
    for (int64_t first = 0, group = scales.groups_of(run).begin; first < run.size(); first += depth, ++group) {
      const float scale = read_float(scales.values, scales.block_of(row), group);
      const float zero_point = scales.format.zero_points
                                   ? formats::Int8::decode(static_cast<uint8_t>(*problem_.zero_points.at(row, group)))
                                   : 0;
      for (int64_t i = first; i < std::min(first + depth, run.size()); ++i) {
        scratch_.values[i] = scale * (formats::BFloat16::decode(table.bf16[code_at(stored, type, i)]) - zero_point);
      }
    }
    if (problem_.quantized.rotated) kernels_.rotate(scratch_.values.data(), run.size());
    write_floats(kernels_, problem_.values, row, run, scratch_.values.data());
  }

 private:
  // A short row is converted once for both passes.
  const float* read(int64_t row, Range run) {
    if (row == held_row_ && run == held_run_) return scratch_.values.data();
    read_floats(kernels_, problem_.values, row, run, scratch_.values.data());
    if (problem_.quantized.rotated) kernels_.rotate(scratch_.values.data(), run.size());
    held_row_ = row;
    held_run_ = run;
    return scratch_.values.data();
  }

  const Kernels& kernels_;
  const QuantizeProblem& problem_;
  QuantizeScratch& scratch_;
  RunQuantizer quantizer_{kernels_, problem_.quantized, problem_.columns, scratch_.codes.data()};
  int64_t held_row_ = -1;
  Range held_run_;
};

// Calls `body(patches, share)` on shares of `count` items, each of `rows_each` rows.
template <typename Body>
void share_out(Context& context, const QuantizeProblem& problem, int64_t count, int64_t rows_each, const Body& body) {
  context.run_over({0, count}, bytes_of(DataType::float32, rows_each * problem.columns),
                   [&](Range share, const Worker& worker) {
                     Patches patches(context, problem, worker);
                     body(patches, share);
                   });
}

void quantize_with_one_scale(Context& context, const QuantizeProblem& problem) {
  const Range columns{0, problem.columns};
  std::mutex mutex;
  float largest = 0;
  share_out(context, problem, problem.rows, 1, [&](Patches& patches, Range rows) {
    const float own = patches.largest(rows, columns);
    const std::lock_guard lock(mutex);
    largest = larger(largest, own);
  });
  share_out(context, problem, problem.rows, 1,
            [&](Patches& patches, Range rows) { patches.encode(rows, columns, largest); });
  share_out(context, problem, 1, 0, [&](Patches& patches, Range /*only*/) { patches.write_scale(0, 0, largest); });
}

}  // namespace

float RunQuantizer::encode(int64_t row, Range columns, const float* values, float largest) const {
  float scale = 0;
  result_.codes.write(row, columns, spare_, [&](std::byte* codes) {
    scale = kernels_.quantizers[result_.codes.type()].encode(values, columns.size(), largest, result_.top, codes);
  });
  return scale;
}

void RunQuantizer::write_scale(int64_t block, int64_t group, float scale) const {
  std::memcpy(result_.scales.values.at(block, group), &scale, sizeof scale);
}

void RunQuantizer::encode_groups(int64_t row, Range columns, const float* values, const Matrix& zero_points) const {
  const GroupScales& scales = result_.scales;
  const Range groups = scales.groups_of(columns);
  const Quantizer& quantizer = kernels_.quantizers[result_.codes.type()];
  const auto encode_with = [&](std::byte* dense_zero_points) {
    std::array<std::byte, bytes_of(DataType::float32, kMostColumns / kMxDepth)> spare_scales;
    scales.values.write(row, groups, spare_scales.data(), [&](std::byte* dense_scales) {
      result_.codes.write(row, columns, spare_, [&](std::byte* codes) {
        (scales.format.exponents() ? quantizer.encode_mx
                                   : quantizer.encode_groups)({values, columns.size(), scales.format.depth, result_.top,
                                                               result_.ceil, codes, dense_scales, dense_zero_points});
      });
    });
  };
  std::array<std::byte, kMostColumns / kMxDepth> spare_zero_points;
  zero_points ? zero_points.write(row, groups, spare_zero_points.data(), encode_with) : encode_with(nullptr);
  if (result_.padded && columns.end == width_) *scales.values.at(row, groups.end) = std::byte{0};
}

void quantize(Context& context, const QuantizeProblem& problem) {
  const GroupScales& scales = problem.quantized.scales;
  if (scales.format.whole_tensor()) return quantize_with_one_scale(context, problem);
  if (problem.rows == 0) return;
  share_out(context, problem, scales.block_of(problem.rows - 1) + 1, scales.format.rows,
            [](Patches& patches, Range blocks) {
              for (int64_t block = blocks.begin; block < blocks.end; ++block) patches.quantize_block(block);
            });
}

void dequantize(Context& context, const QuantizeProblem& problem) {
  share_out(context, problem, problem.rows, 1, [&](Patches& patches, Range rows) {
    for_each_run(rows, {0, problem.columns}, [&](int64_t row, Range run) { patches.dequantize(row, run); });
  });
}

}  // namespace qfuse::cpu
