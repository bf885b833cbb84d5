// A product of a few rows, whose time goes to reading the weights. They are read once, as they are packed, and decoded
// in registers. Each block makes a tile of the result on the tensor cores, and its warps take turns along k:
//
//   a piece   16 bytes of one row of weights, and the activations that meet them; one thread's load
//   a step    four neighbouring pieces of each of the tile's rows; one warp's product
//
// The instruction wants a thread's elements scattered along k. But a sum may be taken in any order, so a thread gives
// it the neighbours in its piece instead, on both sides alike.
#pragma once

#include "cuda/kernels/epilogue.h"

namespace qfuse::cuda {

constexpr int64_t piece_elements(DataType weights) { return kWidestAccess * 8 / bits_of(weights); }

struct FewRows {
  static constexpr int kTileRows = 8;
  static constexpr int kTileColumns = 16;
  static constexpr int kWarps = 8;
  static constexpr int kMostThreads = kWarps * kWarpThreads;
  static constexpr int kSumsBytes = kWarps * kTileRows * kTileColumns * 4;
  static constexpr int kTableBytes = 256 * 2;

  // From the chunk's first row on, with pitches in bytes. Rows are padded with zeros to whole pieces.
  struct Side {
    const std::byte* codes;
    int64_t pitch;
    const std::byte* scales;  // optional; E8M0 for MX, and else fp32 for each 128 along k
    int64_t scales_pitch;     // the weights' fp32 scales have a row for each 128 of theirs
  };

  Side activations;
  Side weights;
  uint32_t pieces;
  // With an output, for which is_aligned() holds, the kernel finishes the chunk. Otherwise it stores the totals.
  Partial partial;
  Epilogue epilogue;
  // For MX scales that bf16 cannot take. The flags are OperandJob's, if that has decoded the activations.
  Operands given;
  const uint8_t* extreme_rows;

  [[nodiscard]] constexpr int64_t row_tiles() const { return ceil_div(partial.held.rows.size(), kTileRows); }
  [[nodiscard]] constexpr int64_t blocks() const {
    return row_tiles() * ceil_div(partial.held.columns.size(), kTileColumns);
  }
  [[nodiscard]] constexpr int threads() const { return kMostThreads; }
  [[nodiscard]] constexpr int64_t shared_bytes() const { return kSlotsBytes + kSumsBytes + kTableBytes; }
};

// Weights of any 8-bit float type, which a table in shared memory decodes.
struct AnyFloat8 {};

// `X` is the weights' own format, or Brain.
template <typename X, typename W, bool kMx>
struct FewRowsJob : FewRows {
  static constexpr bool kInteger = std::is_same_v<W, formats::Int8>;
  static constexpr bool kNibbles = std::is_same_v<W, formats::E2M1>;
  static constexpr bool kPlainX = std::is_same_v<X, Brain>;
  static constexpr int kElements = kNibbles ? 32 : 16;
  static constexpr int kStepPieces = 4;
  // So many steps' loads are under way at once.
  static constexpr int kSteps = 64 / kElements;

  using Total = std::conditional_t<kInteger, int32_t, float>;
  using Totals = std::array<Total, 4>;
  using Wide = Stored<16>;
  // A piece as the instruction takes it: four int8 codes or two bf16 values in each.
  using Registers = std::array<uint32_t, kInteger ? 4 : kElements / 2>;

  // A thread reads one of the tile's rows and two of its columns, and gets totals of two rows by those columns. In
  // place of any past the chunk's end it reads the last one again.
  struct Lines {
    uint32_t row;
    std::array<uint32_t, 2> columns;
    std::array<uint32_t, 2> rows_of_totals;
  };

  struct Piece {
    std::array<Wide, 2> weights;
    std::array<Wide, kPlainX ? kElements / kLanes : 1> x;
    std::array<uint32_t, 2> pair_of_scales;  // MX's of the two columns, or fp32 ones of the two rows of totals
    uint32_t other_scale;
  };

  static QFUSE_DEVICE uint32_t* sums() { return reinterpret_cast<uint32_t*>(shared_memory() + kSlotsBytes); }
  static QFUSE_DEVICE uint16_t* table() {
    return reinterpret_cast<uint16_t*>(shared_memory() + kSlotsBytes + kSumsBytes);
  }

  QFUSE_DEVICE void run(int64_t block) const {
    // Without the conversion, plans take the table.
    if constexpr (std::is_same_v<W, formats::E4M3> && !kHasFloat8) {
      QFUSE_TRAP();
    } else {
      make_tile(static_cast<uint32_t>(block));
    }
  }

  QFUSE_DEVICE void make_tile(uint32_t block) const {
    if constexpr (std::is_same_v<W, AnyFloat8>) fill_table();
    const auto tiles = static_cast<uint32_t>(row_tiles());
    const uint32_t first_row = block % tiles * kTileRows;
    const uint32_t first_column = block / tiles * kTileColumns;
    const uint32_t group = thread_index() % kWarpThreads / kStepPieces;
    const uint32_t own_row = thread_index() % kStepPieces * 2;
    const auto row = [&](uint32_t index) {
      return std::min<uint32_t>(first_row + index, partial.held.rows.size() - 1);
    };
    const auto column = [&](uint32_t index) {
      return std::min<uint32_t>(first_column + index, partial.held.columns.size() - 1);
    };
    const Lines lines{row(group), {column(group), column(group + 8)}, {row(own_row), row(own_row + 1)}};

    bool extreme = kMx && extreme_rows != nullptr && extreme_rows[lines.row] != 0;
    const Totals totals = multiply(lines, extreme);
    unrolled<4>([&](int i) {
      const uint32_t row_of_sums = thread_index() / kWarpThreads * kTileRows + own_row + i % 2;
      sums()[row_of_sums * kTileColumns + group + i / 2 * 8] = std::bit_cast<uint32_t>(totals[i]);
    });
    if constexpr (kMx) {
      extreme = largest_in_block(0, extreme ? 1 : 0) != 0;
    } else {
      barrier();
    }
    if (thread_index() < kTileRows * kTileColumns / kLanes) finish_vector(first_row, first_column, extreme);
  }

  QFUSE_DEVICE void fill_table() const {
    static_assert(kMostThreads == 256);
    const float value = with_format(formats::CodeFormats(), given.weights.codes.type(),
                                    []<typename Format>(Format) { return Format::decode(thread_index()); });
    table()[thread_index()] = two_bfloats(value, 0);
    barrier();
  }

  QFUSE_DEVICE Totals multiply(const Lines& lines, bool& extreme) const {
    constexpr uint32_t kTurn = kWarps * kStepPieces;
    Totals totals{};
    QFUSE_ROLLED
    for (uint32_t first = thread_index() / kWarpThreads * kStepPieces; first < pieces; first += kSteps * kTurn) {
      const auto loaded =
          array_of<kSteps>([&](int step) { return load(lines, first + step * kTurn + thread_index() % kStepPieces); });
      unrolled<kSteps>([&](int step) {
        const Piece& piece = loaded[step];
        const Totals of_step = multiply_step(piece, extreme);
        const bool has_block_scales = !kInteger && !kMx && first + step * kTurn < pieces;
        unrolled<4>([&](int i) {
          const float scale = Single::decode(piece.pair_of_scales[i % 2]) * Single::decode(piece.other_scale);
          totals[i] += has_block_scales ? static_cast<Total>(of_step[i] * scale) : of_step[i];
        });
      });
    }
    return totals;
  }

  // A piece past the end is zeros. It is loaded from the last one, so that no branch lies between the loads.
  [[nodiscard]] QFUSE_DEVICE Piece load(const Lines& lines, uint32_t index) const {
    const uint32_t at = std::min(index, pieces - 1);
    const auto codes = [&](const Side& side, uint32_t line, uint32_t part) {
      const Wide wide = reinterpret_cast<const Wide*>(side.codes + line * side.pitch)[part];
      return Wide{array_of<4>([&](int i) { return index < pieces ? wide.words[i] : 0; })};
    };
    const auto scale = [&](const Side& side, uint32_t line) -> uint32_t {
      const std::byte* const scales = side.scales + line * side.scales_pitch;
      if (kMx) return static_cast<uint32_t>(scales[at / (kMxDepth / kElements)]);
      if (kInteger || side.scales == nullptr) return Single::encode(1);
      return reinterpret_cast<const uint32_t*>(scales)[at / (kBlockSide / kElements)];
    };
    Piece piece;
    constexpr int kParts = std::tuple_size_v<decltype(piece.x)>;
    piece.weights = array_of<2>([&](int i) { return codes(weights, lines.columns[i], at); });
    piece.x = array_of<kParts>([&](int i) { return codes(activations, lines.row, at * kParts + i); });
    piece.pair_of_scales = array_of<2>(
        [&](int i) { return kMx ? scale(weights, lines.columns[i]) : scale(activations, lines.rows_of_totals[i]); });
    piece.other_scale = !kMx      ? scale(weights, lines.columns[0] / kBlockSide)
                        : kPlainX ? 0
                                  : scale(activations, lines.row);
    return piece;
  }

  static QFUSE_DEVICE Totals multiply_step(const Piece& piece, bool& extreme) {
    const auto of_codes = [&](const Wide& codes, uint32_t scale) {
      const Registers values = decode(codes);
      if constexpr (!kMx) return values;
      extreme |= is_extreme(codes, scale);
      return times(values, scale);
    };
    const auto w = array_of<2>([&](int i) { return of_codes(piece.weights[i], piece.pair_of_scales[i]); });
    Registers x;
    if constexpr (kPlainX) {
      x = array_of<kElements / 2>([&](int i) {
        const auto& words = piece.x[i / 4].words;
        // In the order of decode().
        return kNibbles ? permuted(words[i % 4 / 2], words[i % 4 / 2 + 2], i % 2 == 0 ? 0x5410 : 0x7632) : words[i % 4];
      });
    } else {
      x = of_codes(piece.x[0], piece.other_scale);
    }
    Totals totals{};
    unrolled<std::tuple_size_v<Registers> / 2>([&](int i) {
      add_product({w[0][2 * i], w[1][2 * i], w[0][2 * i + 1], w[1][2 * i + 1]}, {x[2 * i], x[2 * i + 1]}, totals);
    });
    return totals;
  }

  static QFUSE_DEVICE Registers decode(const Wide& codes) {
    if constexpr (kInteger) {
      return codes.words;
    } else if constexpr (kNibbles) {
      // Each register gets two codes that lie four apart. The product puts a code's sign on a bf16's, and its other
      // bits at the foot of the exponent, which makes 2^-126 times its value.
      const Registers tiny =
          array_of<16>([&](int i) { return (codes.words[i / 4] >> i % 4 * 4 & 0x000F000F) * 0x1040 & 0x81C081C0; });
      return times(tiny, formats::kFloat32Bias + 126);
    } else if constexpr (std::is_same_v<W, AnyFloat8>) {
      const auto value = [&](int i) -> uint32_t { return table()[codes.words[i / 4] >> i % 4 * 8 & 0xFF]; };
      return array_of<8>([&](int i) { return value(2 * i) | value(2 * i + 1) << 16; });
    } else {
      return array_of<8>([&](int i) {
        const auto [low, high] = floats_of_e4m3(codes.words[i / 2] >> i % 2 * 16);
        return two_bfloats(low, high);
      });
    }
  }

  static QFUSE_DEVICE Registers times(const Registers& values, uint32_t exponent) {
    return array_of<std::tuple_size_v<Registers>>(
        [&](int i) { return bfloat_products(values[i], exponent * 0x00800080); });
  }

  // Scales up to 2^40 either way keep the values within 2^56, as OperandJob does. Zeros take any scale but NaN.
  static QFUSE_DEVICE bool is_extreme(const Wide& codes, uint32_t scale) {
    constexpr uint32_t kReach = 40;
    const uint32_t sizes =
        (codes.words[0] | codes.words[1] | codes.words[2] | codes.words[3]) & (kNibbles ? 0x77777777 : 0x7F7F7F7F);
    return (scale == formats::E8M0::kNaN) | ((sizes != 0) & (scale - (formats::kFloat32Bias - kReach) > 2 * kReach));
  }

  QFUSE_DEVICE void finish_vector(uint32_t first_row, uint32_t first_column, bool extreme) const {
    const Chunk& chunk = partial.held;
    const uint32_t offset = thread_index() * kLanes;
    const AlignedPlace at{{chunk.rows.begin + first_row + offset / kTileColumns,
                           chunk.columns.begin + first_column + offset % kTileColumns, kLanes}};
    if (at.row >= chunk.rows.end || at.column >= chunk.columns.end) return;
    if (kMx && extreme) {
      QFUSE_ROLLED
      for (int lane = 0; lane < kLanes && at.column + lane < chunk.columns.end; ++lane)
        sums()[offset + lane] = Single::encode(exact_mx_total(given, at.row, at.column + lane));
    }
    Vector<Total> totals{};
    QFUSE_ROLLED
    for (int warp = 0; warp < (kMx && extreme ? 1 : kWarps); ++warp) {
      const Bits of_warp =
          load_aligned<32>(reinterpret_cast<std::byte*>(sums() + warp * kTileRows * kTileColumns + offset));
      each_lane([&](int i) { totals[i] += std::bit_cast<Total>(of_warp[i]); });
    }
    const Bits bits = vector_of([&](int i) { return std::bit_cast<uint32_t>(totals[i]); });
    if (!epilogue.output) return store_bits<32>(partial.totals, inside_of(chunk, at), bits);
    finish(epilogue, partial.result(epilogue.output.type(), bits, partial.scales_of_columns(at), at), at);
  }
};

}  // namespace qfuse::cuda
