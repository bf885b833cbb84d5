// FNV-1a. Ranks compare these hashes, so unlike std::hash it must not depend on how a rank was built.
#pragma once

#include <cstdint>
#include <string_view>

namespace qfuse {

constexpr uint64_t kEmptyHash = 0xCBF29CE484222325;

constexpr uint64_t hash_word(uint64_t word, uint64_t so_far) { return (so_far ^ word) * 0x100000001B3; }

constexpr uint64_t hash_bytes(std::string_view bytes) {
  uint64_t hash = kEmptyHash;
  for (const char byte : bytes) hash = hash_word(static_cast<unsigned char>(byte), hash);
  return hash;
}

}  // namespace qfuse
