// A Llama MLP on two ranks, in CANN calls alone, in int8 and in MXFP8:
//
//   add + RMS norm + quantize -> gate and up -> SwiGLU -> quantize -> down + all-reduce
//
// Each rank has half of the inner columns. The program fails unless every rank's result is near that of plain floats.
#include <aclnn/opdev/fp16_t.h>
#include <aclnnop/aclnn_add_rms_norm_dynamic_mx_quant.h>
#include <aclnnop/aclnn_add_rms_norm_dynamic_quant.h>
#include <aclnnop/aclnn_dynamic_mx_quant.h>
#include <aclnnop/aclnn_dynamic_quant.h>
#include <aclnnop/aclnn_quant_matmul_all_reduce_v4.h>
#include <aclnnop/aclnn_quant_matmul_v5.h>
#include <aclnnop/aclnn_swi_glu.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

namespace {

using Shape = std::vector<int64_t>;
using Halves = std::vector<op::fp16_t>;

constexpr int kRanks = 2;
constexpr int64_t kTokens = 16, kHidden = 256, kInner = 768, kShare = kInner / kRanks;
constexpr double kEpsilon = 1e-6;

void check(int status) {
  if (status == 0) return;
  std::fprintf(stderr, "status %d: %s\n", status, aclGetRecentErrMsg());
  std::_Exit(1);
}

// The weights are (outputs, inputs), as PyTorch has them.
struct Model {
  Halves x, residual, gamma, gate, up, down;
};

Model random_model() {
  std::mt19937 engine(1);
  const auto normal = [&](int64_t count, float mean, float spread) {
    std::normal_distribution<float> draw(mean, spread);
    Halves values;
    while (count-- > 0) values.emplace_back(draw(engine));
    return values;
  };
  const int64_t weights = kInner * kHidden;
  return {normal(kTokens * kHidden, 0, 1), normal(kTokens * kHidden, 0, 1), normal(kHidden, 1, 0.1F),
          normal(weights, 0, 0.06F),       normal(weights, 0, 0.06F),       normal(weights, 0, 0.04F)};
}

std::vector<double> in_floats(const Model& model) {
  const auto dot = [](const std::vector<double>& values, const Halves& weight, size_t row) {
    double sum = 0;
    for (size_t i = 0; i < values.size(); ++i) sum += values[i] * static_cast<float>(weight[row * values.size() + i]);
    return sum;
  };
  std::vector<double> result;
  for (int64_t token = 0; token < kTokens; ++token) {
    std::vector<double> normed(kHidden), inner(kInner);
    double squares = 0;
    for (int64_t i = 0; i < kHidden; ++i) {
      normed[i] =
          static_cast<float>(model.x[token * kHidden + i]) + static_cast<float>(model.residual[token * kHidden + i]);
      squares += normed[i] * normed[i];
    }
    for (int64_t i = 0; i < kHidden; ++i)
      normed[i] *= static_cast<float>(model.gamma[i]) / std::sqrt(squares / kHidden + kEpsilon);
    for (int64_t i = 0; i < kInner; ++i) {
      const double gate = dot(normed, model.gate, i);
      inner[i] = gate / (1 + std::exp(-gate)) * dot(normed, model.up, i);
    }
    for (int64_t i = 0; i < kHidden; ++i) result.push_back(dot(inner, model.down, i));
  }
  return result;
}

struct Tensor {
  operator aclTensor*() const { return descriptor; }

  aclTensor* descriptor;
  void* data;
  Shape shape;
  aclDataType type;
};

struct Quantized {
  Tensor codes, scales;
};

// One rank's stream, and the memory that it has allocated.
class Device {
 public:
  explicit Device(int index) : index_(index) {
    check(aclrtSetDevice(index));
    check(aclrtCreateStream(&stream_));
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() {
    for (aclTensor* descriptor : descriptors_) check(aclDestroyTensor(descriptor));
    for (void* block : blocks_) check(aclrtFree(block));
    check(aclrtDestroyStream(stream_));
    check(aclrtResetDevice(index_));
  }

  Tensor empty(const Shape& shape, aclDataType type) {
    size_t bytes = aclDataTypeSize(type);
    for (const int64_t size : shape) bytes *= size;
    return describe(allocate(bytes), shape, type, nullptr);
  }

  Tensor upload(const Halves& values, const Shape& shape) {
    Tensor tensor = empty(shape, ACL_FLOAT16);
    check(aclrtMemcpy(tensor.data, 2 * values.size(), values.data(), 2 * values.size(), ACL_MEMCPY_HOST_TO_DEVICE));
    return tensor;
  }

  Halves download(const Tensor& matrix) {
    Halves values(matrix.shape[0] * matrix.shape[1]);
    check(aclrtSynchronizeStream(stream_));
    check(aclrtMemcpy(values.data(), 2 * values.size(), matrix.data, 2 * values.size(), ACL_MEMCPY_DEVICE_TO_HOST));
    return values;
  }

  Tensor transposed(const Tensor& matrix) {
    const Shape strides{1, matrix.shape[1]};
    return describe(matrix.data, {matrix.shape[1], matrix.shape[0]}, matrix.type, strides.data());
  }

  // Both phases of an operator.
  template <typename FirstPhase, typename SecondPhase, typename... Arguments>
  void run(FirstPhase first, SecondPhase second, Arguments... arguments) {
    uint64_t workspace_size = 0;
    aclOpExecutor* executor = nullptr;
    check(first(arguments..., &workspace_size, &executor));
    check(second(workspace_size > 0 ? allocate(workspace_size) : nullptr, workspace_size, executor, stream_));
  }

 private:
  void* allocate(size_t bytes) {
    blocks_.emplace_back();
    check(aclrtMalloc(&blocks_.back(), bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    return blocks_.back();
  }

  Tensor describe(void* data, const Shape& shape, aclDataType type, const int64_t* strides) {
    descriptors_.push_back(
        aclCreateTensor(shape.data(), shape.size(), type, strides, 0, ACL_FORMAT_ND, shape.data(), shape.size(), data));
    return {descriptors_.back(), data, shape, type};
  }

  int index_;
  aclrtStream stream_ = nullptr;
  std::vector<void*> blocks_;
  std::vector<aclTensor*> descriptors_;
};

#define OPERATOR(name) name##GetWorkspaceSize, name

Quantized room_for(Device& device, const Shape& shape, bool mx) {
  if (mx) return {device.empty(shape, ACL_FLOAT8_E4M3FN), device.empty({shape[0], shape[1] / 64, 2}, ACL_FLOAT8_E8M0)};
  return {device.empty(shape, ACL_INT8), device.empty({shape[0]}, ACL_FLOAT)};
}

Quantized quantize(Device& device, const Tensor& x, bool mx) {
  Quantized result = room_for(device, x.shape, mx);
  if (mx) {
    device.run(OPERATOR(aclnnDynamicMxQuant), x, -1, nullptr, ACL_FLOAT8_E4M3FN, 32, 1, result.codes, result.scales);
  } else {
    device.run(OPERATOR(aclnnDynamicQuant), x, nullptr, result.codes, result.scales);
  }
  return result;
}

Quantized add_and_normalize(Device& device, const Model& model, bool mx) {
  const Shape shape{kTokens, kHidden};
  const Tensor x = device.upload(model.x, shape), residual = device.upload(model.residual, shape);
  const Tensor gamma = device.upload(model.gamma, {kHidden});
  Quantized result = room_for(device, shape, mx);
  // The sum replaces the residual.
  if (mx) {
    std::string rounding = "rint";
    device.run(OPERATOR(aclnnAddRmsNormDynamicMxQuant), x, residual, gamma, nullptr, kEpsilon, 1, &rounding.front(),
               ACL_FLOAT8_E4M3FN, false, result.codes, residual, result.scales, nullptr);
  } else {
    const Quantized unused = room_for(device, {1}, false);
    device.run(OPERATOR(aclnnAddRmsNormDynamicQuant), x, residual, gamma, nullptr, nullptr, kEpsilon, result.codes,
               unused.codes, residual, result.scales, unused.scales);
  }
  return result;
}

Halves run_rank(const Model& model, int rank, HcclComm comm, bool mx) {
  Device device(rank);
  // This rank's rows of gate and then of up, and the same columns of down.
  Halves gate_up_share, down_share;
  for (const Halves* weight : {&model.gate, &model.up}) {
    const auto first = weight->begin() + rank * kShare * kHidden;
    gate_up_share.insert(gate_up_share.end(), first, first + kShare * kHidden);
  }
  for (int64_t row = 0; row < kHidden; ++row) {
    const auto first = model.down.begin() + row * kInner + rank * kShare;
    down_share.insert(down_share.end(), first, first + kShare);
  }
  const Quantized gate_up = quantize(device, device.upload(gate_up_share, {2 * kShare, kHidden}), mx);
  const Quantized down = quantize(device, device.upload(down_share, {kHidden, kShare}), mx);

  // M = 1, N = 1 and K = 32, in fields of 16 bits.
  const int64_t group_size = mx ? int64_t{1} << 32 | 1 << 16 | 32 : 0;
  std::string group(128, '\0');
  check(HcclGetCommName(comm, &group.front()));

  const Quantized normed = add_and_normalize(device, model, mx);
  const Tensor both = device.empty({kTokens, 2 * kShare}, ACL_FLOAT16);
  device.run(OPERATOR(aclnnQuantMatmulV5), normed.codes, gate_up.codes, normed.scales, gate_up.scales, nullptr, nullptr,
             nullptr, nullptr, nullptr, false, true, group_size, both);
  const Tensor activated = device.empty({kTokens, kShare}, ACL_FLOAT16);
  device.run(OPERATOR(aclnnSwiGlu), both, -1, activated);
  const Quantized inner = quantize(device, activated, mx);
  const Tensor y = device.empty({kTokens, kHidden}, ACL_FLOAT16);
  device.run(OPERATOR(aclnnQuantMatmulAllReduceV4), inner.codes, device.transposed(down.codes), nullptr, nullptr,
             inner.scales, down.scales, nullptr, nullptr, group.c_str(), "sum", 0, 1, group_size, 0, y);
  return device.download(y);
}

double relative_error(const Halves& got, const std::vector<double>& wanted) {
  double error = 0, size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(static_cast<float>(got[i]) - wanted[i], 2);
    size += wanted[i] * wanted[i];
  }
  return std::sqrt(error / size);
}

}  // namespace

int main() {
  const Model model = random_model();
  const std::vector<double> wanted = in_floats(model);
  std::array<int32_t, kRanks> devices{{0, 1}};
  std::array<HcclComm, kRanks> comms{};
  check(aclInit(nullptr));
  check(HcclCommInitAll(kRanks, devices.data(), comms.data()));

  bool near = true;
  for (const bool mx : {false, true}) {
    std::array<Halves, kRanks> results;
    std::vector<std::thread> threads;
    threads.reserve(kRanks);
    for (const int rank : devices)
      threads.emplace_back([&, rank] { results.at(rank) = run_rank(model, rank, comms.at(rank), mx); });
    for (std::thread& thread : threads) thread.join();
    for (const int rank : devices) {
      const double error = relative_error(results.at(rank), wanted);
      std::printf("%s, rank %d: %.1f%% from floats\n", mx ? "MXFP8" : "int8", rank, 100 * error);
      near = near && error < (mx ? 0.1 : 0.04);
    }
  }

  for (HcclComm comm : comms) check(HcclCommDestroy(comm));
  check(aclFinalize());
  return near ? 0 : 1;
}
