// What the operators of a block refuse. Each has one good call here, and each of its tensors is then spoilt in turn.
#include <map>

#include "core/view.h"
#include "support/cann_block.h"
#include "support/cann_operator.h"
#include "support/environment.h"

namespace support {
namespace {

using enum DataType;

struct TensorSpec {
  std::string name;  // with "?" after it if it may be null
  DataType type;
  Dims shape;
};

// The tensors of a call by name, and the options that some tests change.
struct BlockCall {
  const Description& operator()(const std::string& name) { return tensors[name]; }

  std::map<std::string, Description> tensors{};
  const char* group = nullptr;
  int64_t dst_type = ACL_INT8;
  const char* word = nullptr;  // the operator's mode
  int64_t number = 0;
};

struct BlockOperator {
  std::string name;
  std::vector<TensorSpec> tensors;
  OperatorCall (*call)(BlockCall&);
  BlockCall usual{};
  std::array<int, 2> statuses{161002, 161002};  // for a bad type, and for the rest
};

std::vector<TensorSpec> operator+(std::vector<TensorSpec> a, const std::vector<TensorSpec>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

std::vector<BlockOperator> matmul_operators() {
  using Specs = std::vector<TensorSpec>;
  const Specs product{{"x1", int8, {4, 64}}, {"x2", int8, {64, 6}}, {"bias?", int32, {6}}};
  const Specs v5 = product + Specs{{"x1Scale?", float32, {4}}, {"x2Scale", float32, {6}}, {"out", bfloat16, {4, 6}}};
  const Specs floats{{"x1", float16, {4, 64}}, {"bias?", float16, {6}}, {"output", float16, {4, 6}}};
  return {
      {"QuantMatmulV3", product + Specs{{"scale", uint64, {6}}, {"offset?", float32, {6}}, {"out", int8, {4, 6}}},
       [](BlockCall& t) {
         return ACLNN(QuantMatmulV3, t("x1"), t("x2"), t("scale"), t("offset"), t("bias"), false, false, t("out"));
       }},
      {"QuantMatmulV4",
       product + Specs{{"scale", float32, {6}}, {"pertokenScale?", float32, {4}}, {"out", float16, {4, 6}}},
       [](BlockCall& t) {
         return ACLNN(QuantMatmulV4, t("x1"), t("x2"), t("scale"), t("offset"), t("pertokenScale"), t("bias"), false,
                      false, t("out"));
       }},
      {"QuantMatmulV5", v5,
       [](BlockCall& t) {
         return ACLNN(QuantMatmulV5, t("x1"), t("x2"), t("x1Scale"), t("x2Scale"), t("yScale"), t("x1Offset"),
                      t("x2Offset"), t("yOffset"), t("bias"), false, false, t.number, t("out"));
       }},
      {"QuantMatmulWeightNz", v5,
       [](BlockCall& t) {
         Description x2 = t("x2");
         x2.format = t.number == 0 ? ACL_FORMAT_FRACTAL_NZ : ACL_FORMAT_ND;
         x2.storage = {1, 4, 16, 32};
         return ACLNN(QuantMatmulWeightNz, t("x1"), x2, t("x1Scale"), t("x2Scale"), nullptr, nullptr, nullptr, nullptr,
                      t("bias"), false, false, 0, t("out"));
       }},
      {"MatmulAllReduce",
       floats + Specs{{"x2", float16, {64, 6}}},
       [](BlockCall& t) {
         return ACLNN(MatmulAllReduce, t("x1"), t("x2"), t("bias"), t.group, t.word, 0, 1, t("output"));
       },
       {.word = "sum"}},
      {"MatmulAllReduceV2", floats + Specs{{"x2", float16, {64, 6}}, {"x3?", float16, {4, 6}}},
       [](BlockCall& t) {
         return ACLNN(MatmulAllReduceV2, t("x1"), t("x2"), t("bias"), t("x3"), t.group, "sum", 0, 1, t("output"));
       }},
      {"WeightQuantMatmulAllReduce",
       floats +
           Specs{{"x2", int8, {64, 6}}, {"antiquantScale", float16, {2, 6}}, {"antiquantOffset?", float16, {2, 6}}},
       [](BlockCall& t) {
         return ACLNN(WeightQuantMatmulAllReduce, t("x1"), t("x2"), t("bias"), t("antiquantScale"),
                      t("antiquantOffset"), nullptr, t.group, "sum", 0, 1, t.number, t("output"));
       },
       {.number = 32}},
  };
}

std::vector<BlockOperator> quantizer_operators() {
  using Specs = std::vector<TensorSpec>;
  const TensorSpec x{"x", float16, {4, 64}};
  const Specs dynamic{x, {"smoothScales?", float16, {64}}, {"yOut", int8, {4, 64}}, {"scaleOut", float32, {4}}};
  const Specs mx{x, {"yOut", e4m3, {4, 64}}, {"mxscaleOut", e8m0, {4, 1, 2}}};
  const Specs ascend{x, {"scale", float16, {64}}, {"offset?", float16, {64}}, {"y", int8, {4, 64}}};
  return {
      {"DynamicQuant", dynamic,
       [](BlockCall& t) { return ACLNN(DynamicQuant, t("x"), t("smoothScales"), t("yOut"), t("scaleOut")); }},
      {"DynamicQuantV2", dynamic + Specs{{"offsetOut?", float32, {4}}},
       [](BlockCall& t) {
         return ACLNN(DynamicQuantV2, t("x"), t("smoothScales"), t("groupIndex"), t.dst_type, t("yOut"), t("scaleOut"),
                      t("offsetOut"));
       }},
      {"DynamicQuantV3",
       dynamic + Specs{{"offsetOut", float32, {4}}},
       [](BlockCall& t) {
         return ACLNN(DynamicQuantV3, t("x"), t("smoothScales"), nullptr, t.dst_type, t.number != 0, t.word, t("yOut"),
                      t("scaleOut"), t("offsetOut"));
       },
       {.word = "pertoken"}},
      {"DynamicQuantV4", dynamic,
       [](BlockCall& t) {
         return ACLNN(DynamicQuantV4, t("x"), t("smoothScales"), nullptr, t.dst_type, true, "pertoken",
                      static_cast<float>(t.number), t("yOut"), t("scaleOut"), nullptr);
       }},
      {"DynamicMxQuant",
       mx,
       [](BlockCall& t) {
         return ACLNN(DynamicMxQuant, t("x"), -1, t.word, t.dst_type, t.number, 0, t("yOut"), t("mxscaleOut"));
       },
       {.dst_type = 36, .number = 32}},
      {"DynamicMxQuantV2",
       mx,
       [](BlockCall& t) {
         return ACLNN(DynamicMxQuantV2, t("x"), t.dst_type, nullptr, 36, 32, t.number, 0.0, t("yOut"), t("mxscaleOut"));
       },
       {.dst_type = 1}},
      {"DynamicBlockQuant",
       {x, {"yOut", int8, {4, 64}}, {"scaleOut", float32, {1, 1}}},
       [](BlockCall& t) {
         return ACLNN(DynamicBlockQuant, t("x"), 0.0, t.word, t.dst_type, t.number, 128, t("yOut"), t("scaleOut"));
       },
       {.number = 128}},
      {"Quantize",
       {x, {"scales", float16, {64}}, {"zeroPoints?", int32, {64}}, {"out", int8, {4, 64}}},
       [](BlockCall& t) {
         return ACLNN(Quantize, t("x"), t("scales"), t("zeroPoints"), static_cast<aclDataType>(t.dst_type),
                      static_cast<int32_t>(t.number), t("out"));
       },
       {.number = -1}},
      {"AscendQuant",
       ascend,
       [](BlockCall& t) {
         return ACLNN(AscendQuant, t("x"), t("scale"), t("offset"), false, t.word, ACL_INT8, t("y"));
       },
       {.word = "round"}},
      {"AscendQuantV3",
       ascend,
       [](BlockCall& t) {
         return ACLNN(AscendQuantV3, t("x"), t("scale"), t("offset"), false, "round", ACL_INT8,
                      static_cast<int32_t>(t.number), t("y"));
       },
       {.number = 1}},
      {"SwiGlu",
       {x, {"out", float16, {4, 32}}},
       [](BlockCall& t) { return ACLNN(SwiGlu, t("x"), t.number, t("out")); },
       {.number = -1}},
      {"DequantSwigluQuant",
       {{"x", int32, {4, 64}},
        {"weightScale?", float32, {64}},
        {"activationScale?", float32, {4}},
        {"bias?", int32, {64}},
        {"quantScale?", float32, {32}},
        {"yOut", int8, {4, 32}},
        {"scaleOut", float32, {4}}},
       [](BlockCall& t) {
         return ACLNN(DequantSwigluQuant, t("x"), t("weightScale"), t("activationScale"), t("bias"), t("quantScale"),
                      nullptr, t("groupIndex"), true, t.word, t("yOut"), t("scaleOut"));
       },
       {.word = "dynamic"}},
  };
}

std::vector<BlockOperator> norm_operators() {
  using Specs = std::vector<TensorSpec>;
  const Dims all{4, 64};
  const TensorSpec rstd{"rstdOut", float32, {4, 1}};
  const TensorSpec y{"yOut", float16, all};
  const Specs added{{"x1", float16, all}, {"x2", float16, all}, {"gamma", float16, {64}}, {"xOut", float16, all}};
  const Specs two = added + Specs{{"y1Out", int8, all}, {"y2Out", int8, all}};
  const Specs fixed = two + Specs{{"scales1", float32, {64}},
                                  {"scales2?", float32, {64}},
                                  {"zeroPoints1?", int32, {64}},
                                  {"zeroPoints2?", int32, {64}}};
  const Specs dynamic = two + Specs{{"smoothScale1?", float16, {64}},
                                    {"smoothScale2?", float16, {64}},
                                    {"scale1Out", float32, {4}},
                                    {"scale2Out", float32, {4}}};
  const Specs beta{{"beta?", float16, {64}}};
  return {
      {"RmsNorm",
       {{"x", float16, all}, {"gamma", float16, {64}}, y, rstd},
       [](BlockCall& t) { return ACLNN(RmsNorm, t("x"), t("gamma"), 1e-6, t("yOut"), t("rstdOut")); },
       {},
       {161002, 561002}},
      {"AddRmsNorm", added + Specs{y, {"rstdOut?", float32, {4, 1}}},
       [](BlockCall& t) {
         return ACLNN(AddRmsNorm, t("x1"), t("x2"), t("gamma"), static_cast<double>(t.number), t("yOut"), t("rstdOut"),
                      t("xOut"));
       }},
      {"AddLayerNorm",
       added + Specs{{"beta", float16, {64}}, {"bias?", float16, all}, y, rstd, {"meanOut", float32, {4, 1}}},
       [](BlockCall& t) {
         return ACLNN(AddLayerNorm, t("x1"), t("x2"), t("gamma"), t("beta"), t("bias"), 1e-5, true, t("yOut"),
                      t("meanOut"), t("rstdOut"), t("xOut"));
       },
       {},
       {161002, 561002}},
      {"AddRmsNormQuant", fixed,
       [](BlockCall& t) {
         return ACLNN(AddRmsNormQuant, t("x1"), t("x2"), t("gamma"), t("scales1"), t("scales2"), t("zeroPoints1"),
                      t("zeroPoints2"), -1, 1e-6, true, t("y1Out"), t("y2Out"), t("xOut"));
       }},
      {"AddRmsNormQuantV2", fixed + beta + Specs{{"rmsNormOut?", float16, all}},
       [](BlockCall& t) {
         return ACLNN(AddRmsNormQuantV2, t("x1"), t("x2"), t("gamma"), t("scales1"), t("scales2"), t("zeroPoints1"),
                      t("zeroPoints2"), t("beta"), -1, 1e-6, true, t("y1Out"), t("y2Out"), t("xOut"), t("rmsNormOut"));
       }},
      {"AddRmsNormDynamicQuant", dynamic,
       [](BlockCall& t) {
         return ACLNN(AddRmsNormDynamicQuant, t("x1"), t("x2"), t("gamma"), t("smoothScale1"), t("smoothScale2"), 1e-6,
                      t("y1Out"), t("y2Out"), t("xOut"), t("scale1Out"), t("scale2Out"));
       }},
      {"AddRmsNormDynamicQuantV2", dynamic + beta,
       [](BlockCall& t) {
         return ACLNN(AddRmsNormDynamicQuantV2, t("x1"), t("x2"), t("gamma"), t("smoothScale1"), t("smoothScale2"),
                      t("beta"), 1e-6, nullptr, t("y1Out"), t("y2Out"), t("xOut"), t("scale1Out"), t("scale2Out"));
       }},
      {"AddRmsNormDynamicMxQuant",
       added + beta + Specs{{"yOut", e2m1, all}, {"mxscaleOut", e8m0, {4, 1, 2}}, rstd},
       [](BlockCall& t) {
         return ACLNN(AddRmsNormDynamicMxQuant, t("x1"), t("x2"), t("gamma"), t("beta"), 1e-6, t.number, t.word, 40,
                      true, t("yOut"), t("xOut"), t("mxscaleOut"), t("rstdOut"));
       },
       {},
       {561103, 561103}},
      {"AddLayerNormQuantV2",
       two + Specs{{"beta", float16, {64}},
                   {"scales1?", float16, {64}},
                   {"scales2?", float16, {64}},
                   {"layernormRes", float16, all},
                   {"outScales1Out", float32, {4}},
                   {"outScales2Out", float32, {4}}},
       [](BlockCall& t) {
         return ACLNN(AddLayerNormQuantV2, t("x1"), t("x2"), t("gamma"), t("beta"), nullptr, t("scales1"), t("scales2"),
                      nullptr, nullptr, "dynamic", 1e-5, true, true, t("y1Out"), t("y2Out"), t("xOut"),
                      t("layernormRes"), t("outScales1Out"), t("outScales2Out"));
       }},
  };
}

class BlockRules : public testing::Test {
 protected:
  BlockRules() {
    for (const auto& family : {matmul_operators(), quantizer_operators(), norm_operators()})
      operators_.insert(operators_.end(), family.begin(), family.end());
  }

  // With memory to spare behind each tensor, all of it blank.
  Description blank(DataType type, const Dims& shape) {
    memory_.push_back(tensors_.blank(uint8, {4096}));
    return View(memory_.back().data, type, shape);
  }

  BlockCall good_call(const BlockOperator& op) {
    BlockCall call = op.usual;
    call.group = ranks_[0].group.c_str();
    for (const TensorSpec& spec : op.tensors)
      call.tensors[spec.name.substr(0, spec.name.find('?'))] = blank(spec.type, spec.shape);
    return call;
  }

  AssertionResult refused(
      std::string_view name, std::string_view part, const std::function<void(BlockCall&)>& change = [](BlockCall&) {},
      int status = 161002) {
    const BlockOperator& op = *std::ranges::find(operators_, name, &BlockOperator::name);
    BlockCall call = good_call(op);
    change(call);
    return op.call(call).refused(part, status) << " in " << name;
  }

  void TearDown() override { EXPECT_TRUE(std::ranges::all_of(memory_, is_blank)); }

  std::vector<BlockOperator> operators_;

 private:
  Tensors tensors_;
  std::vector<View> memory_;
  std::deque<Rank> ranks_ = local_ranks(1);
};

TEST_F(BlockRules, EachTensorIsRefusedByNameAndNothingIsWritten) {
  for (const BlockOperator& op : operators_) {
    BlockCall good = good_call(op);
    const Planned planned = op.call(good).planned;
    ASSERT_EQ(planned.status, 0) << recent_error();
    aclDestroyAclOpExecutor(planned.executor);
    for (const TensorSpec& spec : op.tensors) {
      const std::string name = spec.name.substr(0, spec.name.find('?'));
      const auto spoilt = [&](const Description& tensor) {
        BlockCall call = good;
        call.tensors[name] = tensor;
        return op.call(call);
      };
      void* const data = good.tensors[name]->data;
      EXPECT_TRUE(spoilt(View(data, float64, spec.shape)).refused(name + " has type DOUBLE", op.statuses[0]))
          << op.name;
      EXPECT_TRUE(spoilt(View(data, spec.type, {})).refused(name + " has shape ()", op.statuses[1])) << op.name;
      EXPECT_TRUE(spoilt(View(static_cast<void*>(nullptr), spec.type, spec.shape))
                      .refused(name + " has null data", op.statuses[1]))
          << op.name;
      EXPECT_TRUE(name != spec.name || spoilt({}).refused(name, 161001)) << op.name << ' ' << name;
      // The first tensor's size is what the others must match.
      EXPECT_TRUE(spoilt(View(data, spec.type, qfuse::with_last(spec.shape, 14))).refused(" shape ", op.statuses[1]))
          << op.name << ' ' << name;
    }
  }
}

TEST_F(BlockRules, OptionsAreRefusedByName) {
  const auto word = [](const char* value) { return [=](BlockCall& call) { call.word = value; }; };
  const auto number = [](int64_t value) { return [=](BlockCall& call) { call.number = value; }; };
  const auto dst_type = [](int64_t value) { return [=](BlockCall& call) { call.dst_type = value; }; };
  const auto with = [&](const char* name, DataType type, const Dims& shape) {
    return [=, this](BlockCall& call) { call.tensors[name] = blank(type, shape); };
  };
  const auto without = [](const char* name) { return [=](BlockCall& call) { call.tensors.erase(name); }; };
  EXPECT_TRUE(refused("QuantMatmulV5", "groupSize is 32", number(32)));
  EXPECT_TRUE(refused("QuantMatmulV5", "x2Offset is given", with("x2Offset", float32, {6})));
  EXPECT_TRUE(refused("QuantMatmulV5", "yOffset is given", with("yOffset", float32, {6})));
  EXPECT_TRUE(refused("QuantMatmulV5", "bias has type FLOAT16", with("bias", float16, {6})));
  EXPECT_TRUE(refused("QuantMatmulV4", "out has type FLOAT16", without("pertokenScale")));
  EXPECT_TRUE(refused("QuantMatmulV4", "before V5", with("x1", e4m3, {4, 64})));
  EXPECT_TRUE(refused("QuantMatmulWeightNz", "x2 has format ND", number(1)));
  EXPECT_TRUE(refused("MatmulAllReduce", "reduceOp is \"max\"", word("max")));
  EXPECT_TRUE(refused("WeightQuantMatmulAllReduce", "antiquantGroupSize is 64", number(64)));
  EXPECT_TRUE(refused("DynamicQuantV2", "dstType is 7", dst_type(7)));
  EXPECT_TRUE(refused("DynamicQuantV2", "yOut has type INT8", dst_type(36)));
  EXPECT_TRUE(refused("DynamicQuantV2", "smoothScales has shape", with("groupIndex", int32, {2})));
  EXPECT_TRUE(refused("DynamicQuantV3", "quantMode is \"token\"", word("token")));
  EXPECT_TRUE(refused("DynamicQuantV3", "offsetOut is given", number(1)));
  EXPECT_TRUE(refused("DynamicQuantV4", "dstTypeMax is -1", number(-1)));
  EXPECT_TRUE(refused("DynamicMxQuant", "roundMode is \"floor\"", word("floor")));
  EXPECT_TRUE(refused("DynamicBlockQuant", "roundMode is \"round\"", word("round")));
  EXPECT_TRUE(refused("Quantize", "axis is 2", number(2)));
  EXPECT_TRUE(refused("AscendQuant", "roundMode is \"rint\"", word("rint")));
  EXPECT_TRUE(refused("SwiGlu", "dim is -3", number(-3)));
  EXPECT_TRUE(refused("SwiGlu", "must be even", with("x", float16, {4, 65})));
  EXPECT_TRUE(refused("DequantSwigluQuant", "weightScale is null", without("weightScale")));
  EXPECT_TRUE(refused("AddRmsNorm", "epsilon is -1", number(-1)));
  EXPECT_TRUE(refused("AddRmsNormQuant", "zeroPoints2 is given", without("scales2")));
  EXPECT_TRUE(refused("AddRmsNormDynamicQuant", "smoothScale2 is given", without("smoothScale1")));
  EXPECT_TRUE(refused("AddRmsNormDynamicQuant", "y2Out has another type", with("y2Out", e4m3, {4, 64})));
  EXPECT_TRUE(refused("AddRmsNormDynamicMxQuant", "scaleAlg is 1", number(1), 561103));

  const std::string left_out = ", which qfuse does not support";
  EXPECT_TRUE(refused("QuantMatmulV5", "x2 holds INT4 codes" + left_out, with("x2", int32, {8, 6})));
  EXPECT_TRUE(refused("QuantMatmulV5", "yScale is given, but must be null", with("yScale", uint64, {1, 6})));
  EXPECT_TRUE(refused("QuantMatmulV5", "INT8 in blocks" + left_out, with("x1Scale", float32, {4, 1})));
  EXPECT_TRUE(refused("DynamicQuant", "yOut has type INT32" + left_out, with("yOut", int32, {4, 8})));
  EXPECT_TRUE(refused("DynamicMxQuant", "FLOAT4_E1M2" + left_out, dst_type(41)));
  EXPECT_TRUE(refused("DynamicMxQuant", "blocksize is 64, and not 32" + left_out, number(64)));
  EXPECT_TRUE(refused("DynamicMxQuantV2", "axis is 0, and not x's last" + left_out, dst_type(0)));
  EXPECT_TRUE(refused("DynamicMxQuantV2", "scaleAlg is 2" + left_out, number(2)));
  EXPECT_TRUE(refused("DynamicBlockQuant", "rowBlockSize is 64, and not 1 or 128" + left_out, number(64)));
  EXPECT_TRUE(refused("DequantSwigluQuant", "groups" + left_out, with("groupIndex", int64, {1})));
}

TEST_F(BlockRules, AChipRefusesWhatItLacks) {
  const auto as_is = [](BlockCall& /*call*/) {};
  {
    const Setting profile("QFUSE_SOC", "Ascend910B3");
    EXPECT_STREQ(aclrtGetSocName(), "Ascend910B");
    EXPECT_TRUE(refused("DynamicQuantV3", "no such operator under QFUSE_SOC=Ascend910B"));
    EXPECT_TRUE(refused("DynamicMxQuant", "no such operator", as_is, 361001));
    EXPECT_TRUE(refused("DynamicBlockQuant", "rowBlockSize is 128"));
    EXPECT_TRUE(refused("AddLayerNormQuantV2", "quantMode"));
    EXPECT_TRUE(
        refused("DynamicQuant", "yOut has type HIFLOAT8", [](BlockCall& t) { t.tensors["yOut"]->type = hifloat8; }));
  }
  const Setting profile("QFUSE_SOC", "Ascend950PR_9599");
  EXPECT_TRUE(refused("AscendQuant", "no such operator under QFUSE_SOC=Ascend950"));
  EXPECT_TRUE(refused("AscendQuantV3", "axis is 0", [](BlockCall& t) { t.number = 0; }));
  EXPECT_TRUE(refused("DequantSwigluQuant", "quantMode is \"static\"", [](BlockCall& t) { t.word = nullptr; }));
}

TEST_F(BlockRules, AGpuRefusesThemByName) {
  const Setting backend("QFUSE_BACKEND", "cuda");
  for (const BlockOperator& op : operators_)
    EXPECT_TRUE(refused(
        op.name, "no kernels for aclnn" + op.name, [](BlockCall& /*call*/) {}, 561000));
}

}  // namespace
}  // namespace support
