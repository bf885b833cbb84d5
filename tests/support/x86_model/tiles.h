// A plain model of one thread's AMX tiles, after Intel's descriptions of the instructions. Where the CPU would raise an
// exception, it throws std::logic_error.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace x86_model {

class TileUnit {
 public:
  // Palette 0 is the state without a configuration. Either way all tiles become zero.
  void configure(const void* configuration) {
    std::array<uint8_t, 64> bytes;
    std::memcpy(bytes.data(), configuration, bytes.size());
    release();
    if (bytes[0] == 0) return;
    expect(bytes[0] == 1, "an unknown palette");
    expect(bytes[1] == 0, "a start row, which only an interrupted instruction has");
    for (int index = 2; index < 64; ++index) {
      const bool of_a_tile = (index >= 16 && index < 32) || (index >= 48 && index < 56);
      expect(of_a_tile || bytes.at(index) == 0, "a reserved byte that is not zero");
    }
    for (int index = 0; index < kTiles; ++index) {
      Tile& tile = tiles_.at(index);
      tile.row_bytes = bytes.at(16 + 2 * index) | bytes.at(17 + 2 * index) << 8;
      tile.rows = bytes.at(48 + index);
      expect(tile.row_bytes <= kRowBytes && tile.rows <= kRows, "a tile that is too large");
      expect((tile.row_bytes == 0) == (tile.rows == 0), "a tile with only one of its sizes");
    }
    configured_ = true;
  }

  void release() { *this = {}; }
  [[nodiscard]] bool configured() const { return configured_; }

  void zero(int index) { in_use(index).data = {}; }

  void load(int index, const void* start, int64_t stride) {
    Tile& tile = of_words(index);
    tile.data = {};
    for (int row = 0; row < tile.rows; ++row)
      std::memcpy(tile.data.at(row).data(), static_cast<const uint8_t*>(start) + row * stride, tile.row_bytes);
  }

  void store(int index, void* start, int64_t stride) {
    const Tile& tile = of_words(index);
    for (int row = 0; row < tile.rows; ++row)
      std::memcpy(static_cast<uint8_t*>(start) + row * stride, tile.data.at(row).data(), tile.row_bytes);
  }

  // Signed bytes on the left, and unsigned ones on the right. The sums wrap.
  [[gnu::noinline]] void multiply(int sums_index, int left_index, int right_index) {
    expect(sums_index != left_index && sums_index != right_index && left_index != right_index, "one tile twice");
    Tile& sums = of_words(sums_index);
    const Tile& left = of_words(left_index);
    const Tile& right = of_words(right_index);
    expect(sums.rows == left.rows && sums.row_bytes == right.row_bytes && left.row_bytes == 4 * right.rows,
           "tiles whose shapes do not match");
    for (int row = 0; row < sums.rows; ++row) {
      for (int byte = 0; byte < sums.row_bytes; byte += 4) {
        uint32_t sum = 0;
        std::memcpy(&sum, &sums.data[row][byte], sizeof sum);
        for (int k = 0; k < left.row_bytes; ++k)
          sum += static_cast<int8_t>(left.data[row][k]) * right.data[k / 4][byte + k % 4];
        std::memcpy(&sums.data[row][byte], &sum, sizeof sum);
      }
    }
  }

 private:
  static constexpr int kTiles = 8;
  static constexpr int kRows = 16;
  static constexpr int kRowBytes = 64;

  struct Tile {
    int rows = 0;
    int row_bytes = 0;
    std::array<std::array<uint8_t, kRowBytes>, kRows> data{};
  };

  static void expect(bool holds, const char* fault) {
    if (!holds) throw std::logic_error(fault);
  }

  Tile& in_use(int index) {
    expect(configured_, "no configuration");
    expect(index < kTiles && tiles_.at(index).rows > 0, "a tile that is not configured");
    return tiles_.at(index);
  }

  Tile& of_words(int index) {
    expect(in_use(index).row_bytes % 4 == 0, "rows that are not whole words");
    return tiles_.at(index);
  }

  std::array<Tile, kTiles> tiles_{};
  bool configured_ = false;
};

inline thread_local TileUnit tile_unit;

}  // namespace x86_model
