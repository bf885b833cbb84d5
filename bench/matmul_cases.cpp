#include "cann_layer.h"
#include "cases.h"
#include "ceilings.h"
#include "onednn.h"

namespace bench {
namespace {

using qfuse::Scheme;

constexpr std::nullopt_t kNone = std::nullopt;

struct Targets {
  std::optional<double> packed, as_given;
};

struct Format {
  const char* name;
  Scheme scheme;
  Targets one_row, few_rows, many_rows;
};

constexpr Format kInt8{"int8", Scheme::int8, {0.92, 0.85}, {1.1, 0.9}, {0.98, 0.9}};
constexpr Format float8(const char* name, Scheme scheme) {
  return {name, scheme, {0.88, 0.7}, {1.0, 0.85}, {0.92, 0.85}};
}
constexpr Format kE4m3 = float8("fp8_e4m3", Scheme::fp8_e4m3);
constexpr Format kBlock = float8("fp8_block", Scheme::fp8_block);
constexpr Format kMxfp8 = float8("mxfp8", Scheme::mxfp8);
constexpr Format kMxfp4{"mxfp4", Scheme::mxfp4, {0.8, 0.6}, {}, {1.25, 1.1}};
constexpr std::array kFormats{kInt8,  kE4m3, float8("fp8_e5m2", Scheme::fp8_e5m2), float8("hif8", Scheme::hif8), kBlock,
                              kMxfp8, kMxfp4};

// The CANN API has 128 x 128 blocks on both sides, so the activations have the weights' scheme.
Layer layer_of(qfuse::Context& context, Shape shape, Scheme scheme) { return {context, shape, scheme, scheme}; }

std::vector<qfuse::Packed> pack_copies(qfuse::Context& context, const Layer& layer) {
  std::vector<qfuse::Packed> weights;
  weights.reserve(layer.weight_copies.size());
  for (const Memory& copy : layer.weight_copies) weights.push_back(qfuse::pack(context, layer.weight.in(copy)));
  return weights;
}

Work packed_matmul(qfuse::Context& context, const Layer& layer) {
  Work work = repeat([&context, weights = pack_copies(context, layer), x = layer.x.in(layer.x.memory),
                      output = layer.output_view()](int64_t turn) {
    qfuse::linear(context, x, weights[turn % weights.size()], output);
  });
  layer.check("the native API", work);
  return work;
}

void compare_with_peer(const Rounds& rounds, qfuse::Context& context, const Format& format, Shape shape,
                       Targets targets) {
  const std::string name = std::string(format.name) + " " + shape.name();
  if (!rounds.wants(name)) return;
  const Layer layer = layer_of(context, shape, format.scheme);
  const bool int8 = format.scheme == Scheme::int8;
  const Work packed = packed_matmul(context, layer);
  const Work as_given = cann_matmul(layer);
  const auto subjects = [&](Targets wanted) {
    return std::vector<Subject>{{"packed", packed, wanted.packed}, {"as given", as_given, wanted.as_given}};
  };
  const PeerType peer = usable(int8 ? PeerType::int8 : PeerType::bf16);
  const Targets against_peer = shape.m > 1 ? targets : int8 ? Targets{} : Targets{1.0, 1.0};
  Comparison comparison{
      subjects(peer == PeerType::fp32 ? Targets{} : against_peer), name_of(peer), {onednn_matmul(layer, peer)}};
  if (shape.m > 1) comparison.ceiling = multiply_loop(int8 || format.scheme == Scheme::mxfp4, shape.multiplications());
  rounds.run(name, comparison);
  if (shape.m == 1)
    rounds.run(name, against_ceiling(subjects(targets), "a read loop", read_loops(layer.weight_copies)));
}

// On a CPU without bf16 instructions oneDNN emulates them, and its fp32 is the stronger peer.
void compare_with_fp32(const Rounds& rounds, qfuse::Context& context, const Format& format, const std::string& prefix,
                       int64_t rows, std::optional<double> target) {
  const Shape shape{rows, kSide, kSide};
  const std::string name = prefix + format.name + " " + shape.name();
  if (!rounds.wants(name)) return;
  const Layer layer = layer_of(context, shape, format.scheme);
  rounds.run(name, {{{"packed", packed_matmul(context, layer), target}, {"as given", cann_matmul(layer), target}},
                    name_of(PeerType::fp32),
                    {onednn_matmul(layer, PeerType::fp32)}});
}

void compare_layouts(const Rounds& rounds, qfuse::Context& context, const Format& format, int64_t rows) {
  const Shape shape{rows, kSide, kSide};
  const std::string name = std::string("layouts, ") + format.name + " " + shape.name();
  if (!rounds.wants(name)) return;
  const Layer layer = layer_of(context, shape, format.scheme);
  rounds.run(name, {{{"plain", cann_matmul(layer, WeightLayout::plain), 0.7},
                     {"NZ", cann_matmul(layer, WeightLayout::nz), 0.7}},
                    "a transposed x2",
                    {cann_matmul(layer)}});
}

// The yardstick's times are scaled to the subject's number of multiplications.
void compare_shapes(const Rounds& rounds, qfuse::Context& context, const std::string& kind, Shape shape, Shape base,
                    double target) {
  const std::string name = kind + ", int8 " + shape.name();
  if (!rounds.wants(name)) return;
  const Layer layer = layer_of(context, shape, Scheme::int8);
  const Layer base_layer = layer_of(context, base, Scheme::int8);
  const double factor = static_cast<double>(shape.multiplications()) / static_cast<double>(base.multiplications());
  for (const bool packed : {true, false}) {
    const auto work = [&](const Layer& of) { return packed ? packed_matmul(context, of) : cann_matmul(of); };
    Comparison comparison{
        {{packed ? "packed" : "as given", work(layer), target}}, base.name() + ", per operation", {work(base_layer)}};
    comparison.yardstick_factor = factor;
    rounds.run(name, comparison);
  }
}

// A kernel changes its ways at some row counts, and no user should be able to tell.
void compare_row_counts(const Rounds& rounds, qfuse::Context& context, const std::string& prefix) {
  constexpr int64_t kMostRows = 9;
  const auto name_for = [&](int64_t rows) { return prefix + "one more row, int8 " + Shape{rows, kSide, kSide}.name(); };
  std::optional<Layer> layer;
  std::vector<qfuse::Packed> weights;
  for (int64_t rows = 3; rows <= kMostRows; ++rows) {
    if (!rounds.wants(name_for(rows))) continue;
    if (!layer)
      weights = pack_copies(context, layer.emplace(layer_of(context, {kMostRows, kSide, kSide}, Scheme::int8)));
    const auto work = [&](int64_t count) {
      qfuse::Quantized x = layer->x.in(layer->x.memory);
      qfuse::View output = layer->output_view();
      x.codes.shape[0] = x.scales.shape[0] = output.shape[0] = count;
      return repeat(
          [&, x, output](int64_t turn) { qfuse::linear(context, x, weights[turn % weights.size()], output); });
    };
    rounds.run(name_for(rows), {{{"packed", work(rows), 1 / 1.35}}, "one row fewer", {work(rows - 1)}});
  }
}

// Quantizers give MX groups of zeros the smallest scale, which is one that the kernels could not take as it is.
void compare_zero_groups(const Rounds& rounds, qfuse::Context& context, const Format& format, int64_t rows) {
  const Shape shape{rows, kSide, kSide};
  const std::string name = std::string("2% zero groups, ") + format.name + " " + shape.name();
  if (!rounds.wants(name)) return;
  const Layer dense = layer_of(context, shape, format.scheme);
  Layer sparse = layer_of(context, shape, format.scheme);
  std::vector<float>& values = sparse.weight.values;
  for (size_t first = 0; first < values.size(); first += size_t{49} * 32) std::fill_n(&values[first], 32, 0);
  const qfuse::View floats(values.data(), qfuse::DataType::float32, {shape.n, shape.k});
  for (const Memory& copy : sparse.weight_copies) qfuse::quantize(context, floats, sparse.weight.in(copy));
  rounds.run(name,
             {{{"packed", packed_matmul(context, sparse), 0.95}}, "the dense weight", {packed_matmul(context, dense)}});
}

void compare_small_calls(const Rounds& rounds, qfuse::Context& context) {
  const Shape shape{32, 64, 128};
  const std::string name = "small call, int8 " + shape.name();
  if (!rounds.wants(name)) return;
  const Layer layer = layer_of(context, shape, Scheme::int8);
  const PeerType peer = usable(PeerType::int8);
  const std::optional<double> target = peer == PeerType::int8 ? std::optional(0.3) : kNone;
  rounds.run(name, {{{"packed", packed_matmul(context, layer)}, {"as given", cann_matmul(layer), target}},
                    name_of(peer),
                    {onednn_matmul(layer, peer)}});
}

}  // namespace

void run_matmul_cases(const Rounds& rounds, qfuse::Context& context) {
  for (const Format& format : kFormats) {
    compare_with_peer(rounds, context, format, {1, kSide, kSide}, format.one_row);
    compare_with_peer(rounds, context, format, {16, kSide, kSide}, format.few_rows);
    for (const int64_t rows : {128, 1024})
      compare_with_peer(rounds, context, format, {rows, kSide, kSide}, format.many_rows);
  }
  for (const Format& format : {kE4m3, kMxfp8}) {
    for (const int64_t rows : {1, 1024}) compare_with_fp32(rounds, context, format, "", rows, kNone);
  }
  for (const Shape shape : {Shape{512, 7168, 4096}, {256, 1536, 8192}, {1, 14336, 4096}}) {
    for (const Format& format : {kInt8, kBlock, kMxfp4}) compare_with_peer(rounds, context, format, shape, {});
  }
  for (const Format& format : {kInt8, kE4m3}) {
    for (const int64_t rows : {1, 16, 128, 1024}) compare_layouts(rounds, context, format, rows);
  }
  compare_shapes(rounds, context, "ragged", {255, 4000, 4097}, {256, kSide, kSide}, 0.85);
  compare_shapes(rounds, context, "ten times the rows", {5120, kSide, kSide}, {512, kSide, kSide}, 10.0 / 11);
  compare_small_calls(rounds, context);
  for (const int64_t rows : {2, 4}) compare_with_peer(rounds, context, kInt8, {rows, kSide, kSide}, {1.0, kNone});
  compare_row_counts(rounds, context, "");
  for (const Format& format : {kMxfp8, kMxfp4}) {
    for (const int64_t rows : {1, 128}) compare_zero_groups(rounds, context, format, rows);
  }
}

void run_avx2_cases(const Rounds& rounds, qfuse::Context& context) {
  compare_with_fp32(rounds, context, kInt8, "AVX2 on both sides, ", 128, 1.5);
  for (const Format& format : {kE4m3, kMxfp4})
    compare_with_fp32(rounds, context, format, "AVX2 on both sides, ", 128, kNone);
  compare_row_counts(rounds, context, "AVX2, ");
  for (const Format& format : kFormats) {
    const Shape shape{1, kSide, kSide};
    const std::string name = std::string("AVX2, ") + format.name + " " + shape.name();
    if (format.scheme == Scheme::int8 || format.scheme == Scheme::mxfp4 || !rounds.wants(name)) continue;
    const Layer layer = layer_of(context, shape, format.scheme);
    const Subject packed{"packed", packed_matmul(context, layer), format.scheme == Scheme::hif8 ? 0.4 : 0.8};
    rounds.run(name, against_ceiling({packed}, "a read loop", read_loops(layer.weight_copies)));
  }
}

}  // namespace bench
