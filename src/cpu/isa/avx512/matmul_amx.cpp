// Int8 products of many rows, on AMX's tiles.
//
// The VNNI kernel's operands suit the tiles as they are: 16 words of a stream are a tile of unsigned weights, and 16
// words of 16 packed rows are one of activations. So this adds to that kernel's record, and leaves it the few rows.
#include "cpu/isa/x86/amx.h"
#include "cpu/matmul/kernels/dot.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Every tile has this many rows of this many words.
constexpr int64_t kTileSide = 16;

// Tiles 0 to 3 hold the sums of two by two tiles. The rest hold two of each operand.
constexpr int kTileCount = 8;
constexpr int kFirstOfRows = 4;
constexpr int kFirstOfWeights = 6;

struct alignas(kCacheLine) TileConfiguration {
  uint8_t palette = 1;
  uint8_t reserved[15]{};
  uint16_t row_bytes[16]{};
  uint8_t rows[16]{};
};

void configure_tiles() {
  static constexpr TileConfiguration kWholeTiles = [] {
    TileConfiguration configuration;
    for (int tile = 0; tile < kTileCount; ++tile) {
      configuration.row_bytes[tile] = kTileSide * kWordBytes;
      configuration.rows[tile] = kTileSide;
    }
    return configuration;
  }();
  ldtilecfg(&kWholeTiles);
}

// Takes kTall tiles of rows across the panel.
template <int kTall>
[[gnu::flatten]] void multiply_tiles(const PanelJob& job, const uint32_t* x, Totals totals, Prefetcher& ahead) {
  for (int64_t stream = 0; stream < kPanelVectors; stream += 2) {
    const auto for_each_sum = [&](const auto& body) {
      unrolled<2 * kTall>([&](auto tile) {
        body(tile, totals.values + tile / 2 * kTileSide * totals.stride + (stream + tile % 2) * kTileSide);
      });
    };
    for_each_sum([&](auto tile, const uint32_t* place) {
      totals.first ? tilezero<tile>() : tileloadd<tile>(place, totals.stride * kWordBytes);
    });
    // Both operands are padded to whole tiles along k, the activations with zeros.
    for (int64_t word = 0; word * kWordBytes < job.depth; word += kTileSide) {
      ahead.fetch_at_once(kTileSide);
      unrolled<2 * kTall>([&](auto tile) {
        constexpr int kDown = tile / 2;
        constexpr int kAcross = tile % 2;
        if constexpr (kAcross == 0)
          tileloadd<kFirstOfRows + kDown>(x + kDown * kTileSide * kSegmentSteps + word, kSegmentSteps * kWordBytes);
        if constexpr (kDown == 0) {
          tileloadd<kFirstOfWeights + kAcross>(
              job.weights.start + (stream + kAcross) * job.weights.stride + word * kVectorBytes, kVectorBytes);
        }
        tdpbsud<tile, kFirstOfRows + kDown, kFirstOfWeights + kAcross>();
      });
    }
    for_each_sum([&](auto tile, uint32_t* place) { tilestored<tile>(place, totals.stride * kWordBytes); });
  }
}

// A whole tile would reach past the last rows, and a shorter one needs a new configuration. So they go through the
// spare memory, whose further rows give sums that nobody reads.
void multiply_last_rows(const PanelJob& job, int64_t first, Prefetcher& ahead) {
  uint32_t* const x = job.spare;
  uint32_t* const sums = x + kTileSide * kSegmentSteps;
  std::memcpy(x, job.x.codes + first * kSegmentSteps, (job.rows - first) * kSegmentSteps * kWordBytes);
  multiply_tiles<1>(job, x, {sums, kNr, true}, ahead);
  for (int64_t row = first; row < job.rows; ++row) {
    uint32_t* const totals = job.totals.values + row * job.totals.stride;
    for_each_vector(kNr, [&](auto at) {
      const U32 sum = load_bits<U32>(sums + (row - first) * kNr, at);
      store_bits(job.totals.first ? sum : sum + load_bits<U32>(totals, at), totals, at);
    });
  }
}

void multiply_many(const PanelJob& job, Prefetcher& ahead) {
  int64_t row = 0;
  unrolled<2>([&](auto shorter) {
    constexpr int kTall = 2 - shorter;
    for (; row + kTall * kTileSide <= job.rows; row += kTall * kTileSide) {
      multiply_tiles<kTall>(job, job.x.codes + row * kSegmentSteps,
                            {job.totals.values + row * job.totals.stride, job.totals.stride, job.totals.first}, ahead);
    }
  });
  if (row < job.rows) multiply_last_rows(job, row, ahead);
}

}  // namespace

void install_matmuls(Kernels& kernels) {
  MatmulKernel kernel = kernels.matmuls.find(DataType::int8, DataType::int8, Scaling::none);
  kernel.mr = 2 * kTileSide;
  kernel.multiply_many = multiply_many;
  kernel.enter = configure_tiles;
  kernel.leave = tilerelease;
  kernels.matmuls.add(kernel);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
