#include "cpu/decoder/decoder.h"

#include <cstring>
#include <memory>

#include "cpu/attention/attention.h"
#include "cpu/decoder/layers.h"
#include "cpu/elements.h"
#include "cpu/fused/matmul_activation.h"
#include "cpu/fused/matmul_norm.h"
#include "cpu/matmul_plan.h"
#include "cpu/norm/norm.h"
#include "cpu/quantize/quantize.h"

namespace qfuse::cpu {
namespace {

// From about here, normalizing only its own rows saves a rank more than the second round costs.
constexpr int64_t kLeastSplitRows = 32;

int64_t all_code_bytes(std::span<const DecoderBlock> blocks) {
  int64_t bytes = 0;
  for (const DecoderBlock& block : blocks) {
    for (const DecoderLinear& layer : block.qkv) bytes += code_bytes(layer);
    for (const DecoderLinear& layer : block.gate_up) bytes += code_bytes(layer);
    bytes += code_bytes(block.output) + code_bytes(block.down);
  }
  return bytes;
}

class DecoderStep {
 public:
  DecoderStep(Context& context, const DecoderProblem& problem, comm::Communicator* communicator)
      : context_(context), problem_(problem), communicator_(communicator) {}

  void run() {
    read_rotations();
    const std::span blocks = problem_.blocks;
    normalize_alone(blocks[0].attention_norm, blocks[0].qkv[0], problem_.hidden, /*adds=*/false);
    for (size_t index = 0; index < blocks.size(); ++index) {
      const DecoderBlock& block = blocks[index];
      read_ahead(block.output);
      project(block);
      attend_to(block, problem_.inputs[index]);
      read_ahead(block.gate_up[0]);
      add_branch(block.output, block.after_attention, block.branch_factor, block.mlp_norm, block.gate_up[0]);
      read_ahead(block.down);
      activate(block);
      if (index + 1 == blocks.size()) return add_last_branch(block);
      const DecoderBlock& next = blocks[index + 1];
      read_ahead(next.qkv[0]);
      add_branch(block.down, block.after_mlp, block.branch_factor, next.attention_norm, next.qkv[0]);
    }
  }

 private:
  // Where a row of `projected_` has each of the three.
  struct Offsets {
    int64_t keys;
    int64_t values;
    int64_t pitch;
  };

  // For the product after the next. Threads never finish a product together, and one alone leaves memory partly idle.
  void read_ahead(const DecoderLinear& layer) {
    if (read_once_ && rows_ <= kMostMemoryBoundRows) context_.read_ahead(layer.weights.data, code_bytes(layer));
  }

  // ---- Descriptions for the operators.

  // A product packs its activations band by band, while the step after it writes the next codes. So there are two
  // rooms.
  const QuantizedMatrix& next_tokens(const DecoderLinear& reader) {
    turn_ = 1 - turn_;
    return tokens_ = room_for_tokens(reader, rows_, token_rooms_.at(turn_));
  }

  // For the latest tokens.
  void describe(const DecoderLinear& layer, ProductProblem& product) const {
    describe_product(layer, rows_, tokens_, read_once_, product);
  }

  // With no address for the output.
  MatmulProblem& describe_sum(const DecoderLinear& layer) {
    MatmulProblem& matmul = summed_.matmul;
    describe(layer, matmul.product);
    matmul.epilogue.bias = layer.bias.matrix();
    matmul.epilogue.output = Matrix::of_rows(nullptr, type_, width_);
    matmul.exchange.reset();
    if (needs_exchange(layer.exchange, ranks_)) {
      matmul.exchange = {.rows = rows_,
                         .columns = width_,
                         .type = type_,
                         .kind = layer.exchange,
                         .partial_scales = layer.partial_scales.matrix(),
                         .sum_scales = layer.sum_scales.matrix()};
    }
    return matmul;
  }

  // With no inputs.
  NormProblem& describe_norm(const DecoderNorm& norm, const DecoderLinear& reader) {
    NormProblem& problem = summed_.norm;
    problem.rows = rows_;
    problem.width = width_;
    problem.gamma = in_hidden_type(norm.gamma, norm.adds_one, gamma_room_);
    problem.beta = in_hidden_type(norm.beta, false, beta_room_);
    problem.epsilon = norm.epsilon;
    problem.subtract_mean = norm.subtract_mean;
    problem.outputs[0].result = next_tokens(reader);
    return problem;
  }

  const float* as_floats(DenseRow row, bool adds_one, int64_t count, Room& room) const {
    if (!row) return nullptr;
    float* const values = room.floats(count);
    kernels_.to_floats[row.type](row.data, count, values);
    if (adds_one) std::for_each_n(values, count, [](float& value) { value += 1; });
    return values;
  }

  Matrix in_hidden_type(DenseRow row, bool adds_one, Room& room) {
    if (!row || (row.type == type_ && !adds_one)) return row.matrix();
    std::byte* const converted = room.bytes(bytes_of(type_, width_));
    kernels_.from_floats[type_](as_floats(row, adds_one, width_, float_rooms_[0]), width_, converted);
    return Matrix::of_rows(converted, type_, 0);
  }

  // ---- Attention.

  // Each becomes [row][cosines, sines].
  void read_rotations() {
    for (const Rotation& rotation : problem_.rotations) {
      float* const angles = angles_.emplace_back().floats(rows_ * 2 * rotation.width);
      for (int64_t row = 0; row < rows_; ++row) {
        read_floats(kernels_, rotation.cosines, row, {0, rotation.width}, angles + 2 * row * rotation.width);
        read_floats(kernels_, rotation.sines, row, {0, rotation.width}, angles + (2 * row + 1) * rotation.width);
      }
    }
  }

  void project(const DecoderBlock& block) {
    const AttentionShape& shape = block.attention;
    std::array<int64_t, 4> starts{};
    for (size_t part = 0; part < block.qkv.size(); ++part) {
      describe(block.qkv[part], parts_.at(part));
      starts.at(part + 1) = starts.at(part) + round_up(block.qkv[part].n, kMaxNr);
    }
    const std::span parts(parts_.data(), block.qkv.size());
    const int64_t pitch = starts.at(parts.size());
    offsets_ = parts.size() == 1
                   ? Offsets{shape.heads * shape.size, (shape.heads + shape.key_heads()) * shape.size, pitch}
                   : Offsets{starts[1], starts[2], pitch};
    projected_ = projected_room_.floats(rows_ * pitch);

    const float* bias = nullptr;
    if (std::ranges::any_of(block.qkv, [](const DecoderLinear& layer) { return static_cast<bool>(layer.bias); })) {
      float* const all = float_rooms_[0].floats(pitch);
      std::fill_n(all, pitch, 0.0F);
      for (size_t part = 0; part < parts.size(); ++part) {
        const DecoderLinear& layer = block.qkv[part];
        if (layer.bias) kernels_.to_floats[layer.bias.type](layer.bias.data, layer.n, all + starts.at(part));
      }
      bias = all;
    }

    const bool merged =
        std::ranges::all_of(parts, [&](const auto& part) { return Product::go_together(part, parts[0]); });
    for (size_t first = 0, count = merged ? parts.size() : 1; first < parts.size(); first += count) {
      const int64_t origin = starts.at(first);
      const auto store = [&](int64_t row, Range columns, const float* values, const Worker& /*worker*/) {
        const int64_t column = origin + columns.begin;
        kernels_.epilogues[DataType::float32].from_product(
            values, nullptr, {bias == nullptr ? nullptr : bias + column, nullptr}, columns.size(),
            reinterpret_cast<std::byte*>(projected_ + row * pitch + column));
      };
      const size_t last = first + count - 1;
      Product(context_, parts.subspan(first, count), kernel_for(kernels_, parts[first]))
          .compute({0, rows_}, {0, starts.at(last) - origin + parts[last].n}, store, [] {});
    }
  }

  // Normalizes and turns the new queries and keys, and appends the keys and values to the cache.
  void prepare_heads(const DecoderBlock& block, const BlockInputs& inputs) {
    const AttentionShape& shape = block.attention;
    const float* const query_gamma =
        as_floats(block.query_norm.gamma, block.query_norm.adds_one, shape.size, float_rooms_[0]);
    const float* const key_gamma =
        as_floats(block.key_norm.gamma, block.key_norm.adds_one, shape.size, float_rooms_[1]);
    const int64_t turned = block.turns ? problem_.rotations[inputs.rotation].width : 0;
    const float* const angles = block.turns ? angles_[inputs.rotation].floats(rows_ * 2 * turned) : nullptr;

    const auto prepare = [&](float* head, int64_t row, const float* gamma, float epsilon) {
      if (gamma != nullptr) kernels_.attention.rms_norm(head, shape.size, gamma, epsilon);
      if (turned > 0)
        kernels_.attention.turn_halves(head, turned / 2, angles + 2 * row * turned, angles + (2 * row + 1) * turned);
    };
    const auto append = [&](const CachedStates& cache, int64_t row, int64_t head, const float* values) {
      const int64_t position = inputs.positions - problem_.tokens + row % problem_.tokens;
      const int64_t offset =
          row / problem_.tokens * cache.sequence_stride + head * cache.head_stride + position * cache.position_stride;
      kernels_.from_floats[type_](values, shape.size, cache.data + bytes_of(type_, offset));
    };
    context_.run_over({0, rows_}, bytes_of(DataType::float32, offsets_.pitch),
                      [&](Range rows, const Worker& /*worker*/) {
                        for (int64_t row = rows.begin; row < rows.end; ++row) {
                          float* const start = projected_ + row * offsets_.pitch;
                          for (int64_t head = 0; head < shape.key_heads(); ++head) {
                            float* const key = start + offsets_.keys + head * shape.size;
                            prepare(key, row, key_gamma, block.key_norm.epsilon);
                            append(inputs.keys, row, head, key);
                            append(inputs.values, row, head, start + offsets_.values + head * shape.size);
                          }
                          for (int64_t head = 0; head < shape.heads; ++head)
                            prepare(start + head * shape.size, row, query_gamma, block.query_norm.epsilon);
                        }
                      });
  }

  void attend_to(const DecoderBlock& block, const BlockInputs& inputs) {
    prepare_heads(block, inputs);
    const int64_t columns = block.output.k;
    float* const attended = branch_room_.floats(rows_ * columns);
    attend(context_,
           {block.attention, problem_.sequences, problem_.tokens, type_, inputs, projected_, offsets_.pitch, attended});
    quantize(context_,
             {rows_, columns, Matrix::of_rows(attended, DataType::float32, columns), next_tokens(block.output)});
  }

  // ---- The MLP, and the sums.

  void activate(const DecoderBlock& block) {
    MatmulActivationProblem problem{std::span(parts_.data(), block.gate_up.size()), block.function, block.gated};
    for (size_t part = 0; part < block.gate_up.size(); ++part) {
      describe(block.gate_up[part], parts_.at(part));
      problem.biases.at(part) = block.gate_up[part].bias.matrix();
    }
    problem.result = next_tokens(block.down);
    matmul_activation(context_, problem);
  }

  // For all rows of `input`, which if it `adds` joins the hidden states first.
  void normalize_alone(const DecoderNorm& norm, const DecoderLinear& reader, const Matrix& input, bool adds) {
    NormProblem& problem = describe_norm(norm, reader);
    problem.x2 = input;
    problem.x1 = problem.sum = adds ? problem_.hidden : Matrix();
    add_norm_quant(context_, problem);
  }

  // Adds a layer's sum to the hidden states, and makes the tokens that `reader` takes.
  void add_branch(const DecoderLinear& layer, const DecoderNorm& after, float factor, const DecoderNorm& norm,
                  const DecoderLinear& reader) {
    if (after.gamma || factor != 1) return normalize_alone(norm, reader, whole_branch(layer, after, factor), true);
    describe_sum(layer);
    NormProblem& problem = describe_norm(norm, reader);
    problem.x2 = summed_.matmul.epilogue.output;
    problem.x1 = problem.sum = problem_.hidden.from_row(own_rows_.begin);
    summed_.split_rows = splits_rows_;
    summed_.has_residual = true;
    matmul_norm(context_, summed_, communicator_);
  }

  // A layer's sum for all rows, after the steps that some models have before the add.
  Matrix whole_branch(const DecoderLinear& layer, const DecoderNorm& after, float factor) {
    MatmulProblem& matmul = describe_sum(layer);
    const Matrix branch = Matrix::of_rows(branch_room_.bytes(bytes_of(type_, rows_ * width_)), type_, width_);
    matmul.epilogue.output = branch;
    MatmulPlan(context_, matmul, communicator_)(matmul);
    if (after.gamma || factor != 1) normalize_in_place(branch, after, factor);
    return branch;
  }

  // To floats, and then times a factor. The norm may be absent.
  void normalize_in_place(const Matrix& states, const DecoderNorm& norm, float factor) {
    const float* const gamma = as_floats(norm.gamma, norm.adds_one, width_, float_rooms_[0]);
    float* const floats = projected_room_.floats(rows_ * width_);
    context_.run_over({0, rows_}, bytes_of(DataType::float32, width_), [&](Range rows, const Worker& /*worker*/) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        float* const values = floats + row * width_;
        read_floats(kernels_, states, row, {0, width_}, values);
        if (gamma != nullptr) kernels_.attention.rms_norm(values, width_, gamma, norm.epsilon);
        std::for_each_n(values, width_, [factor](float& value) { value *= factor; });
        write_floats(kernels_, states, row, {0, width_}, values);
      }
    });
  }

  void add_last_branch(const DecoderBlock& block) {
    const Matrix branch = whole_branch(block.down, block.after_mlp, block.branch_factor);
    if (splits_rows_) gather_hidden();
    std::byte* const hidden = problem_.hidden.data();
    kernels_.epilogues[type_].from_sum(branch.data(), {nullptr, hidden}, rows_ * width_, hidden);
    if (problem_.final_norm.gamma) normalize_in_place(problem_.hidden, problem_.final_norm, 1);
  }

  // Each rank adds zeros to the others' rows, so the sum is exact.
  void gather_hidden() {
    std::byte* const hidden = problem_.hidden.data();
    const int64_t row_bytes = bytes_of(type_, width_);
    std::memset(hidden, 0, own_rows_.begin * row_bytes);
    std::memset(hidden + own_rows_.end * row_bytes, 0, (rows_ - own_rows_.end) * row_bytes);
    all_reduce(context_, dense_all_reduce(type_, Reduction::sum, rows_ * width_, hidden, hidden), *communicator_);
  }

  [[nodiscard]] bool should_split_rows() const {
    const auto needs_whole_rows = [](const DecoderBlock& block) {
      return block.after_attention.gamma || block.after_mlp.gamma || block.branch_factor != 1;
    };
    return ranks_ > 1 && rows_ >= kLeastSplitRows && std::ranges::none_of(problem_.blocks, needs_whole_rows);
  }

  Context& context_;
  const Kernels& kernels_ = context_.kernels();
  const DecoderProblem& problem_;
  comm::Communicator* communicator_;
  int ranks_ = communicator_ == nullptr ? 1 : communicator_->size();
  int64_t rows_ = problem_.sequences * problem_.tokens;
  int64_t width_ = problem_.width;
  DataType type_ = problem_.hidden.type();
  bool read_once_ = outgrows_caches(context_, all_code_bytes(problem_.blocks));
  // Then a rank keeps only its own rows of the hidden states up to date.
  bool splits_rows_ = should_split_rows();
  Range own_rows_ = splits_rows_ ? rows_owned_by(communicator_->rank(), ranks_, rows_) : Range{0, rows_};

  // They serve every block, so they stay in the cache.
  std::array<ProductProblem, 3> parts_;
  MatmulNormProblem summed_;
  QuantizedMatrix tokens_;

  std::array<Room, 2> token_rooms_;
  int turn_ = 0;
  Room projected_room_;
  float* projected_ = nullptr;
  Offsets offsets_{};
  Room branch_room_;
  std::vector<Room> angles_;
  std::array<Room, 2> float_rooms_;
  Room gamma_room_;
  Room beta_room_;
};

}  // namespace

void run_decoder(Context& context, const DecoderProblem& problem, comm::Communicator* communicator) {
  const auto step = std::make_unique<DecoderStep>(context, problem, communicator);  // too large for a small stack
  context.keep_threads_for([&] { step->run(); });
}

}  // namespace qfuse::cpu
