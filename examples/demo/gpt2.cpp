#include "gpt2.h"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

namespace {

constexpr int64_t kTokens = 512;

struct Tensor {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

// Eight bytes give the length of a JSON header, which says where in the rest each tensor lies.
class Safetensors {
 public:
  explicit Safetensors(const std::string& path) : file_(path, std::ios::binary) {
    constexpr uint64_t kMostHeaderBytes = 100'000'000;
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(path, error);
    if (error || !file_) throw std::runtime_error("cannot read it" + (error ? ": " + error.message() : ""));
    uint64_t length = 0;
    file_.read(reinterpret_cast<char*>(&length), sizeof length);
    if (!file_ || length > kMostHeaderBytes) throw std::runtime_error("it is not a safetensors file");
    data_start_ = sizeof length + length;
    expect_size(size, data_start_);
    std::string text(length, '\0');
    file_.read(text.data(), std::ssize(text));
    header_ = nlohmann::json::parse(text);
    for (const auto& entry : header_) {
      if (entry.contains("data_offsets")) expect_size(size - data_start_, entry["data_offsets"].at(1));
    }
  }

  // Checkpoints saved with a language-model head have a prefix.
  Tensor read(const std::string& name) {
    const auto entry = header_.value(name, header_.value("transformer." + name, nlohmann::json()));
    if (entry.is_null()) throw std::runtime_error("it has no tensor " + name + ", so it is not a GPT-2 checkpoint");
    if (entry.at("dtype") != "F32")
      throw std::runtime_error(name + " has type " + entry["dtype"].dump() + ", but must have F32");
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    Tensor tensor{entry.at("shape"), std::vector<float>((end - std::min(begin, end)) / sizeof(float))};
    double count = 1;
    for (const int64_t size : tensor.shape) count *= static_cast<double>(std::max<int64_t>(size, 0));
    if (count != static_cast<double>(tensor.values.size()))
      throw std::runtime_error(name + "'s shape does not fit its bytes");
    file_.seekg(static_cast<std::streamoff>(data_start_ + begin));
    file_.read(reinterpret_cast<char*>(tensor.values.data()), std::ssize(tensor.values) * int64_t{sizeof(float)});
    return tensor;
  }

 private:
  static void expect_size(uint64_t has, uint64_t needs) {
    if (has < needs) throw std::runtime_error("it is truncated, by at least " + std::to_string(needs - has) + " bytes");
  }

  std::ifstream file_;
  uint64_t data_start_ = 0;
  nlohmann::json header_;
};

Block block_in(Safetensors file) {
  const Tensor embeddings = file.read("wte.weight");
  const Tensor gamma = file.read("h.0.ln_2.weight");
  const Tensor beta = file.read("h.0.ln_2.bias");
  const Tensor weight = file.read("h.0.mlp.c_fc.weight");
  const int64_t k = std::ssize(gamma.values);
  if (embeddings.shape.size() != 2 || embeddings.shape[0] < 2 || embeddings.shape[1] != k ||
      beta.shape != gamma.shape || weight.shape.size() != 2 || weight.shape[0] != k || weight.values.empty()) {
    throw std::runtime_error("its tensors' shapes do not fit together as GPT-2's do");
  }
  const int64_t m = std::min(kTokens, embeddings.shape[0] / 2);
  const auto rows = embeddings.values.begin();
  return {m,
          k,
          weight.shape[1],
          {rows, rows + m * k},
          {rows + m * k, rows + 2 * m * k},
          gamma.values,
          beta.values,
          weight.values};
}

}  // namespace

Block read_gpt2(const std::string& path) {
  try {
    return block_in(Safetensors(path));
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(path + ": it is not a safetensors file: " + error.what());
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

Block generate_block() {
  constexpr int64_t k = 768, n = 3072;
  std::mt19937 engine(1);
  const auto normal = [&](int64_t count, float mean, float spread) {
    std::vector<float> values(count);
    std::normal_distribution distribution(mean, spread);
    for (float& value : values) value = distribution(engine);
    return values;
  };
  return {kTokens,
          k,
          n,
          normal(kTokens * k, 0, 1),
          normal(kTokens * k, 0, 1),
          normal(k, 1, 0.1F),
          normal(k, 0, 0.1F),
          normal(k * n, 0, 0.02F)};
}
