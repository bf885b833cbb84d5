// The inputs of one LayerNorm and the projection after it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Block {
  int64_t m, k, n;
  std::vector<float> x, residual;  // (m, k)
  std::vector<float> gamma, beta;  // (k)
  std::vector<float> weight;       // (k, n), as GPT-2 stores it
};

// Token embeddings, and the first block's ln_2 and mlp.c_fc. Throws std::runtime_error for a file that lacks them.
Block read_gpt2(const std::string& path);

// Random values in GPT-2's shapes.
Block generate_block();
