// The quantized matmul without an all-reduce: V3 to V5, and WeightNz. The types and ranks of the scales select the
// mode.
#include "aclnnop/aclnn_quant_matmul_v3.h"
#include "aclnnop/aclnn_quant_matmul_v4.h"
#include "aclnnop/aclnn_quant_matmul_v5.h"
#include "aclnnop/aclnn_quant_matmul_weight_nz.h"
#include "cann/aclnn/operator.h"
#include "cann/data_types.h"
#include "cann/ops/batched_matmul.h"
#include "cann/ops/matmul_operands.h"

namespace qfuse::cann {
namespace {

using enum DataType;

enum class QuantMatmulVersion { before_v5, v5, weight_nz };

struct QuantMatmulOptions {
  QuantMatmulVersion version;
  bool transpose_x1;
  bool transpose_x2;
  int64_t group_size = 0;
};

// A row of the vendor's tables of types.
struct TypeCombination {
  TypeSet x1;
  TypeSet x2;
  TypeSet x1_scale;  // empty where it is null
  TypeSet x2_scale;
  TypeSet out;
  TypeSet bias;
};

constexpr TypeSet kFp8{e4m3, e5m2};
constexpr TypeSet kPackedScales{int64, uint64};
constexpr auto kTypeCombinations = std::to_array<TypeCombination>({
    {int8, int8, {}, kPackedScales, {float16, bfloat16, int8}, int32},
    {int8, int8, {}, {float32, bfloat16}, bfloat16, {int32, float32, bfloat16}},
    {int8, int8, {}, {float32, bfloat16}, int32, int32},
    {int8, int8, float32, {float32, bfloat16}, bfloat16, {int32, float32, bfloat16}},
    {int8, int8, float32, float32, float16, {int32, float32, float16}},
    {kFp8, kFp8, {}, kPackedScales, kLayerFloats, float32},
    {kFp8, kFp8, float32, float32, kLayerFloats, float32},
    {hifloat8, hifloat8, {}, kPackedScales, kLayerFloats, float32},
    {hifloat8, hifloat8, float32, float32, kLayerFloats, float32},
    {kFp8, kFp8, e8m0, e8m0, kLayerFloats, float32},
    {e2m1, e2m1, e8m0, e8m0, kLayerFloats, float32},
    {e4m3, e2m1, e8m0, e8m0, float16, float16},
    {e4m3, e2m1, e8m0, e8m0, bfloat16, bfloat16},
    {e4m3, e2m1, {}, float16, float16, {}},
    {e4m3, e2m1, {}, bfloat16, bfloat16, {}},
});

// Checks one tensor after another, each against the combinations that those before it have left.
class TypeMatcher {
 public:
  explicit TypeMatcher(const Given& given) : given_(given) {}

  Argument next(std::string_view name, TypeSet TypeCombination::*column, std::string_view reason) {
    TypeSet allowed;
    for_each_left([&](size_t /*index*/, const TypeCombination& row) { allowed = allowed | row.*column; });
    const Argument argument = name == "x2" ? given_.weight(name, allowed, reason) : given_(name, allowed, reason);
    for_each_left([&](size_t index, const TypeCombination& row) {
      out_.at(index) = argument ? !(row.*column).contains(argument.type()) : (row.*column).size() > 0;
    });
    return argument;
  }

  [[nodiscard]] bool any_left() const { return std::ranges::count(out_, false) > 0; }

 private:
  template <typename Body>
  void for_each_left(const Body& body) {
    for (size_t index = 0; index < out_.size(); ++index) {
      if (!out_.at(index)) body(index, kTypeCombinations.at(index));
    }
  }

  const Given& given_;
  std::array<bool, kTypeCombinations.size()> out_{};
};

class QuantMatmulRules {
 public:
  QuantMatmulRules(const Given& given, const QuantMatmulOptions& options)
      : given_(given), options_(options), types_(given) {
    check_left_out();
    check_types();
    check_operands();
    if (x2_scale_->type() == e8m0) {
      check_mx_scales();
    } else if (x2_->type() == e2m1) {
      check_fp4_group_scales();
    } else if (*x1_scale_ && x1_scale_->rank() > 1) {
      check_block_scales();
    } else {
      check_row_scales();
    }
    require(result_.fp4_scales || !is_given("yScale"),
            "yScale is given, but must be null unless x2 is FLOAT4_E2M1 and x1Scale is null");
    check_terms();
    check_chip();
  }

  [[nodiscard]] const BatchedMatmul& result() const { return result_; }

 private:
  [[nodiscard]] bool before_v5() const { return options_.version == QuantMatmulVersion::before_v5; }

  // torch_npu gives empty tensors for those that it leaves out.
  [[nodiscard]] bool is_given(std::string_view name) const {
    return given_.has(name) && std::ranges::count(given_.tensor(name).layout->shape, 0) == 0;
  }

  void check_left_out() const {
    const auto has_type = [&](std::string_view name, aclDataType type) {
      return given_.tensor(name).layout->type == type;
    };
    for (const std::string_view name : {"x1", "x2"}) {
      if (has_type(name, ACL_INT4) || has_type(name, ACL_INT32)) unsupported(name, " holds INT4 codes");
    }
    for (const std::string_view name : {"x1Offset", "yOffset"})
      require(!is_given(name), name, " is given, but must be null");
  }

  void check_types() {
    if (before_v5()) checked_type(given_.tensor("x1"), "x1", {int8}, " before V5");
    x1_ = types_.next("x1", &TypeCombination::x1, "");
    x2_ = types_.next("x2", &TypeCombination::x2, " to go with x1");
    const std::string_view x1_scale = before_v5() ? "pertokenScale" : "x1Scale";
    x1_scale_ = types_.next(x1_scale, &TypeCombination::x1_scale, " to go with x1 and x2");
    require(types_.any_left(), x1_scale, " is null, but FLOAT4_E2M1 needs it");
    x2_scale_ = types_.next(before_v5() ? "scale" : "x2Scale", &TypeCombination::x2_scale,
                            *x1_scale_ ? " to go with x1, x2 and x1's scales" : " where x1 has no scales");
    out_ = types_.next("out", &TypeCombination::out, " to go with x1 and the scales");
    bias_ = types_.next("bias", &TypeCombination::bias, " to go with x1, the scales and out");
  }

  static View with_axes_exchanged(const View& view, int first, bool exchange) {
    return exchange ? swapped(view, first, first + 1) : view;
  }

  // A byte holds two FP4 codes, so every other step must be whole bytes.
  static void expect_pairs(const Argument& argument, const View& view, int inner_axis) {
    if (argument.type() != e2m1) return;
    for (int axis = 0; axis < view.rank(); ++axis) {
      const bool even =
          axis == inner_axis ? view.shape[axis] % 2 == 0 : view.shape[axis] <= 1 || view.strides[axis] % 2 == 0;
      require(even, argument.name(), " has shape ", argument.shape(), " and strides ", argument.view().strides,
              ", but for FP4 its inner size and its other strides must be even");
    }
  }

  void check_operands() {
    x1_->expect_rank(2, 6);
    x2_->expect_rank(2, 6);
    const View a = with_axes_exchanged(x1_->view(), x1_->rank() - 2, options_.transpose_x1);
    View b = with_axes_exchanged(x2_->view(), x2_->rank() - 2, options_.transpose_x2);
    auto& [m, k, n] = sizes_;
    m = a.shape[a.rank() - 2];
    k = a.shape.back();
    n = b.shape.back();
    require(b.shape[b.rank() - 2] == k, "x2 has shape ", x2_->shape(), ", but with transposeX2 ",
            options_.transpose_x2 ? "true its last" : "false its second last", " size must be x1's k, ", k);
    require(k > 0, "x1 has shape ", x1_->shape(), ", but its k may not be 0");
    require(x1_->type() != int8 || k <= kMaxIntegerDepth, "x1 and x2 have k = ", k, ", but for INT8 it may be at most ",
            kMaxIntegerDepth);
    require(x2_->nz() || options_.version != QuantMatmulVersion::weight_nz,
            "x2 has format ND, but must have FRACTAL_NZ; aclnnTransMatmulWeight converts it");
    result_.weights = checked_layout(*x2_, b);
    if (x1_->type() == e2m1 && a.strides.back() != 1) unsupported("x1 has type FLOAT4_E2M1 and is transposed");
    expect_pairs(*x1_, a, a.rank() - 1);
    expect_pairs(*x2_, b, b.rank() - (result_.weights.transposed ? 2 : 1));

    result_.m = m;
    result_.k = k;
    result_.n = n;
    result_.x1 = {a, 2};
    result_.x2 = {b, 2};
    result_.batches = broadcast_batches();
    out_->expect_shape({joined(result_.batches, {m, n})}, ", the batches of x1 and x2 and then (m, n)");
    result_.out = {out_->view(), 2};
  }

  static Dims joined(Dims first, const Dims& second) {
    for (const int64_t size : second) first.push_back(size);
    return first;
  }

  [[nodiscard]] Dims broadcast_batches() const {
    Dims longer = result_.x1.batch_shape();
    Dims shorter = result_.x2.batch_shape();
    if (longer.size() < shorter.size()) std::swap(longer, shorter);
    for (int axis = 0; axis < shorter.size(); ++axis) {
      int64_t& size = longer[longer.size() - shorter.size() + axis];
      require(size == shorter[axis] || size == 1 || shorter[axis] == 1, "x2 has shape ", x2_->shape(),
              ", but its batches must broadcast with those of x1, which has ", x1_->shape());
      if (size == 1) size = shorter[axis];
    }
    return longer;
  }

  // Scales have their operand's batches, and are transposed with it. `inner` has the rows or columns first.
  static Batched group_scales(const Argument& scales, const Batched& operand, Dims inner, bool k_first,
                              std::string_view reason) {
    if (k_first) std::swap(inner[0], inner[1]);
    const Dims batches = operand.batch_shape();
    scales.expect_shape({joined(batches, inner)}, reason);
    return {with_axes_exchanged(scales.view(), batches.size(), k_first), inner.size()};
  }

  void check_mx_scales() {
    const auto [m, k, n] = sizes_;
    const int64_t pairs = ceil_div(k, 2 * kMxDepth);
    result_.x1_scale = group_scales(*x1_scale_, result_.x1, {m, pairs, 2}, options_.transpose_x1, " in MX mode");
    result_.x2_scale = group_scales(*x2_scale_, result_.x2, {n, pairs, 2}, !options_.transpose_x2, " in MX mode");
    result_.x1_format = result_.x2_format = kMxScales;
    check_group_size(options_.group_size, "MX", {{{"K", kMxDepth, k, 2 * pairs}, {"N", 1, n, n}, {"M", 1, m, m}}});
  }

  // The vendor's T-CG mode.
  void check_fp4_group_scales() {
    const auto [m, k, n] = sizes_;
    const std::string_view mode = " where x2 is FLOAT4_E2M1 and x1Scale is null";
    x1_->expect_rank(2, 2, mode);
    x2_->expect_rank(2, 2, mode);
    require(result_.weights.transposed, "x2 has strides ", x2_->view().strides, ", but must be contiguous along k",
            mode);
    require(k % kMxDepth == 0, "x1 and x2 have k = ", k, ", but it must be a multiple of 32", mode);
    require(given_.has("yScale"), "yScale is null, but must be given", mode);
    const Argument of_columns = given_("yScale", kPackedScales);
    of_columns.expect_shape({{1, n}});
    const int64_t groups = k / kMxDepth;
    result_.fp4_scales = group_scales(*x2_scale_, result_.x2, {n, groups}, !options_.transpose_x2, mode).view;
    result_.x2_scale = {View(of_columns.view().data, of_columns.type(), {n}, {of_columns.view().strides.back()}), 1};
    check_group_size(options_.group_size, "T-CG", {{{"K", kMxDepth, k, groups}, {"N", 1, n, n}, {"M", 1, m, m}}});
  }

  void check_block_scales() {
    const auto [m, k, n] = sizes_;
    if (x1_->type() == int8) unsupported(x1_scale_->name(), " has shape ", x1_scale_->shape(), ", for INT8 in blocks");
    given_.expect_absent("bias", " in block mode");
    const int64_t k_blocks = ceil_div(k, kBlockSide);
    const int64_t n_blocks = ceil_div(n, kBlockSide);
    const int64_t row_scales = x1_scale_->shape()[x1_scale_->rank() - (options_.transpose_x1 ? 1 : 2)];
    const bool by_row = row_scales == m && (m > 1 || options_.group_size >> 32 != kBlockSide);
    const int64_t rows = by_row ? 1 : kBlockSide;
    result_.x1_scale = group_scales(*x1_scale_, result_.x1, {ceil_div(m, rows), k_blocks}, options_.transpose_x1,
                                    " for blocks of 128 x 128, or m in place of its blocks for 1 x 128");
    result_.x2_scale =
        group_scales(*x2_scale_, result_.x2, {n_blocks, k_blocks}, !options_.transpose_x2, " in block mode");
    result_.x1_format = {float32, rows, kBlockSide};
    result_.x2_format = {float32, kBlockSide, kBlockSide};
    check_group_size(options_.group_size, "block",
                     {{{"K", kBlockSide, k, k_blocks}, {"N", kBlockSide, n, n_blocks}, {"M", rows, m, row_scales}}});
  }

  void check_row_scales() {
    const auto [m, k, n] = sizes_;
    require(options_.group_size == 0, "groupSize is ", options_.group_size,
            ", but must be 0 outside block and MX modes");
    x1_scale_->expect_shape({{m}, {x1_->type() == int8 ? m : 1}}, ", which every batch shares");
    x2_scale_->expect_shape({{1}, {n}});
    if (*x1_scale_) result_.x1_scale = {as_row_of(*x1_scale_, m), 1};
    result_.x2_scale = {as_row_of(*x2_scale_, n), 1};
    const bool rows_are_alike = x1_->type() == int8 ? !*x1_scale_ : *x1_scale_ && x1_scale_->elements() == 1;
    result_.packs_scales = rows_are_alike && x2_scale_->type() == float32 && x2_scale_->elements() == 1 &&
                           (!*bias_ || bias_->type() == int32);
  }

  void check_terms() {
    const int64_t n = result_.n;
    const Dims& batches = result_.batches;
    const Dims other = batches.size() == 0 ? Dims{1, n} : batches.size() == 1 ? Dims{batches[0], 1, n} : Dims{n};
    bias_->expect_shape({{n}, other});
    if (*bias_) result_.bias = {bias_->view(), std::min(bias_->rank(), 2)};
    result_.bias_before_scales = bias_->type() == int32 || kPackedScales.contains(x2_scale_->type());

    const std::string_view name = before_v5() ? "offset" : "x2Offset";
    if (out_->type() != int8) given_.expect_absent(name, " unless out is INT8");
    const Argument offsets = given_(name, float32);
    offsets.expect_shape({{1}, {n}});
    if (offsets) result_.offsets = as_row_of(offsets, n);
  }

  void check_chip() const {
    expect_on_chip(*x1_);
    require_on(Chip::ascend950, !x2_->nz() || options_.version != QuantMatmulVersion::v5,
               "x2 has format FRACTAL_NZ, which only aclnnQuantMatmulWeightNz takes");
    require_on(Chip::ascend950, !x2_->nz() || x2_->type() != e5m2, "x2 has type FLOAT8_E5M2, but must have format ND");
    require_on(Chip::ascend910b, out_->type() != bfloat16 || !kPackedScales.contains(x2_scale_->type()),
               "out has type BF16, but with packed scales must have FLOAT16 or INT8");
  }

  const Given& given_;
  const QuantMatmulOptions& options_;
  TypeMatcher types_;
  std::optional<Argument> x1_, x2_, x1_scale_, x2_scale_, out_, bias_;
  std::array<int64_t, 3> sizes_{};
  BatchedMatmul result_;
};

auto quant_matmul_rules(const QuantMatmulOptions& options) {
  return [options](const Given& given) -> Invocation {
    const BatchedMatmul matmul = QuantMatmulRules(given, options).result();
    return {[matmul](backend::Engine& engine, comm::Communicator* /*communicator*/, std::byte* workspace) {
              matmul.run(engine, workspace);
            },
            matmul.workspace_bytes()};
  };
}

// V5 and WeightNz have the same tensors, in this order.
void plan_with_all_tensors(const CpuOperator& call, const std::array<const aclTensor*, 10>& tensors,
                           const QuantMatmulOptions& options) {
  const auto [x1, x2, x1_scale, x2_scale, y_scale, x1_offset, x2_offset, y_offset, bias, out] = tensors;
  call.plan({required(x1, "x1"), required(x2, "x2"), optional(x1_scale, "x1Scale"), required(x2_scale, "x2Scale"),
             optional(y_scale, "yScale"), reserved(x1_offset, "x1Offset"), optional(x2_offset, "x2Offset"),
             reserved(y_offset, "yOffset"), optional(bias, "bias"), as_output(out, "out")},
            quant_matmul_rules(options));
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnQuantMatmulV3GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* scale,
                                               const aclTensor* offset, const aclTensor* bias, bool transposeX1,
                                               bool transposeX2, const aclTensor* out, uint64_t* workspaceSize,
                                               aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x1, "x1"), required(x2, "x2"), required(scale, "scale"), optional(offset, "offset"),
               optional(bias, "bias"), as_output(out, "out")},
              quant_matmul_rules({QuantMatmulVersion::before_v5, transposeX1, transposeX2}));
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulV3)

aclnnStatus aclnnQuantMatmulV4GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* scale,
                                               const aclTensor* offset, const aclTensor* pertokenScale,
                                               const aclTensor* bias, bool transposeX1, bool transposeX2,
                                               const aclTensor* out, uint64_t* workspaceSize,
                                               aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x1, "x1"), required(x2, "x2"), required(scale, "scale"), optional(offset, "offset"),
               optional(pertokenScale, "pertokenScale"), optional(bias, "bias"), as_output(out, "out")},
              quant_matmul_rules({QuantMatmulVersion::before_v5, transposeX1, transposeX2}));
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulV4)

aclnnStatus aclnnQuantMatmulV5GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* x1Scale,
                                               const aclTensor* x2Scale, const aclTensor* yScale,
                                               const aclTensor* x1Offset, const aclTensor* x2Offset,
                                               const aclTensor* yOffset, const aclTensor* bias, bool transposeX1,
                                               bool transposeX2, int64_t groupSize, aclTensor* out,
                                               uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    plan_with_all_tensors(call, {x1, x2, x1Scale, x2Scale, yScale, x1Offset, x2Offset, yOffset, bias, out},
                          {QuantMatmulVersion::v5, transposeX1, transposeX2, groupSize});
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulV5)

aclnnStatus aclnnQuantMatmulWeightNzGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* x1Scale,
                                                     const aclTensor* x2Scale, const aclTensor* yScale,
                                                     const aclTensor* x1Offset, const aclTensor* x2Offset,
                                                     const aclTensor* yOffset, const aclTensor* bias, bool transposeX1,
                                                     bool transposeX2, int64_t groupSize, aclTensor* out,
                                                     uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    plan_with_all_tensors(call, {x1, x2, x1Scale, x2Scale, yScale, x1Offset, x2Offset, yOffset, bias, out},
                          {QuantMatmulVersion::weight_nz, transposeX1, transposeX2, groupSize});
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulWeightNz)
