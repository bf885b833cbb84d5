// Integer products of many rows with smmla, which multiplies two rows of eight codes by two such columns.
//
// It adds to the records of the sdot kernels, and leaves them the few rows. Their panels are put in the instruction's
// order once for each job, and the sums join the totals just as theirs do, so the bits are the same.
#include "cpu/matmul/kernels/group_tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct SignedWeights {
  static constexpr uint32_t kWeightOffset = 0;
};

template <template <typename> typename CodesFor, Scaling kScaling>
class MatrixTiles {
 public:
  static void install(Kernels& kernels, DataType x) {
    MatmulKernel kernel = kernels.matmuls.find(x, Codes::kType, kScaling);
    kernel.mr = kRows;
    kernel.multiply_many = multiply;
    kernels.matmuls.add(kernel);
  }

 private:
  using Codes = CodesFor<SignedWeights>;
  using Rows = GroupRows<1>;
  // For each pair of rows and pair of columns, the sums of the first row and then of the second.
  using Blocks = int32x4_t[2][kNr / 2];

  static constexpr int kRows = 4;
  static constexpr int kGroupOperands = kMxDepth / 8 * kNr / 2;
  static constexpr int64_t kRowWords = kScaling == Scaling::groups ? Rows::kRowWords : kSegmentSteps;

  // A row's group of 32 is two runs of 16 bytes. FP4 activations have their even codes in one, and the odd in the
  // other.
  static constexpr bool kInPlanes = kScaling == Scaling::mx;
  static constexpr int64_t kGroupWords = kScaling == Scaling::groups ? Rows::kGroupWords : kInPlanes ? 4 : 8;
  static constexpr int64_t kSecondRun = kInPlanes ? kSegmentSteps / 2 : 4;

  struct Columns {
    F32 scales[kMaxSegmentGroups][kPanelVectors];
    I32 zero_points[kMaxSegmentGroups][kPanelVectors];
    bool corrects;
  };

  static int64_t groups_in(const PanelJob& job) { return (job.depth + kMxDepth - 1) / kMxDepth; }

  // Into the job's spare memory, as [eight along k][pair of columns].
  [[gnu::flatten]] static void expand_panel(const PanelJob& job, Columns& columns, Prefetcher& ahead) {
    constexpr int kPanelWords = 8 / Codes::kWords;
    ColumnScales<Codes::kType == DataType::e2m1> given(job.scales);
    columns.corrects = kScaling == Scaling::groups && Codes::kType == DataType::int8 && given.have_zero_points();
    for (int64_t group = 0; group < groups_in(job); ++group) {
      if constexpr (kScaling != Scaling::none) given.select(group);
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        U32 added{};
        if constexpr (kScaling != Scaling::none) {
          // FP4 activations are twice their values too.
          columns.scales[group][vector] = given.scales(vector * kLanes) * (kInPlanes ? 0.5F : 1.0F);
          const I32 zero_points = columns.zero_points[group][vector] = given.zero_points(vector * kLanes);
          if constexpr (Codes::kType == DataType::int4)
            added = (as<U32>(-Codes::kOffset - zero_points) & 0xFF) * 0x01010101U;
        }
        const std::byte* const words = job.weights.start + vector * job.weights.stride;
        U32 quads[8];
        unrolled<kPanelWords>([&](int word) {
          U32 bytes[Codes::kWords];
          Codes::split(load_bits<U32>(words + (group * kPanelWords + word) * kVectorBytes), bytes);
          unrolled<Codes::kWords>([&](int half) {
            quads[kInPlanes ? half * kPanelWords + word : word * Codes::kWords + half] =
                as<U32>(as<Octets>(bytes[half]) + as<Octets>(added));
          });
        });
        ahead.fetch();
        unrolled<4>([&](int step) {
          const auto [left, right] = zip<uint32_t>(quads[2 * step], quads[2 * step + 1]);
          uint32_t* const operands = job.spare + (group * kGroupOperands + step * kNr / 2 + 2 * vector) * kLanes;
          store_bits(left, operands);
          store_bits(right, operands + kLanes);
        });
      }
    }
  }

  static void add_group(const uint32_t* const (&rows)[kRows], int64_t group, const uint32_t* operands, Blocks& blocks) {
    operands += group * kGroupOperands * kLanes;
    unrolled<2>([&](int run) {
      const auto codes = [&](int row) { return load_bits<U32>(rows[row] + group * kGroupWords + run * kSecondRun); };
      const Zipped pairs[2]{zip<uint64_t>(codes(0), codes(1)), zip<uint64_t>(codes(2), codes(3))};
      unrolled<kNr>([&](int index) {
        const auto weights = as<int8x16_t>(load_bits<U32>(operands + (run * kNr + index) * kLanes));
        unrolled<2>([&](int pair) {
          int32x4_t& block = blocks[pair][index % (kNr / 2)];
          block = vmmlaq_s32(block, as<int8x16_t>(index < kNr / 2 ? pairs[pair].low : pairs[pair].high), weights);
        });
      });
    });
  }

  // Calls `body(row, vector, sums, totals)` for those of a tile's rows that the job has.
  static void for_each_sum(const PanelJob& job, int64_t first_row, const Blocks& blocks, const auto& body) {
    unrolled<kRows>([&](int row) {
      if (first_row + row >= job.rows) return;
      unrolled<kPanelVectors>([&](int vector) {
        const int32x4_t* const both = &blocks[row / 2][2 * vector];
        const Zipped sums = zip<uint64_t>(as<U32>(both[0]), as<U32>(both[1]));
        body(row, vector, row % 2 == 0 ? sums.low : sums.high,
             job.totals.values + (first_row + row) * job.totals.stride + vector * kLanes);
      });
    });
  }

  [[gnu::flatten, gnu::noinline]] static void multiply_tile(const PanelJob& job, const Columns& columns,
                                                            int64_t first_row, Prefetcher& ahead) {
    // In place of a row past the end it reads the last one again.
    const uint32_t* rows[kRows];
    unrolled<kRows>([&](int row) {
      rows[row] = job.x.codes + (first_row + row < job.rows ? first_row + row : job.rows - 1) * kRowWords;
    });
    Blocks blocks{};
    for (int64_t group = 0; group < groups_in(job); ++group) {
      ahead.fetch_at_once(4 / Codes::kWords);
      add_group(rows, group, job.spare, blocks);
      if constexpr (kScaling != Scaling::none) {
        for_each_sum(job, first_row, blocks, [&](int row, int vector, U32 sums, uint32_t* totals) {
          if (columns.corrects)
            sums += as<U32>(columns.zero_points[group][vector]) * rows[row][group * kGroupWords + Rows::kNegatedSum];
          const F32 scale = columns.scales[group][vector] * job.x.scales[(first_row + row) * kMaxSegmentGroups + group];
          const F32 before = job.totals.first && group == 0 ? F32{} : load_bits<F32>(totals);
          store_bits(multiply_add(to_float(as<I32>(sums)), scale, before), totals);
        });
        unrolled<kNr>([&](int index) { blocks[index % 2][index / 2] = int32x4_t{}; });
      }
    }
    if constexpr (kScaling == Scaling::none) {
      for_each_sum(job, first_row, blocks, [&](int /*row*/, int /*vector*/, U32 sums, uint32_t* totals) {
        store_bits(job.totals.first ? sums : sums + load_bits<U32>(totals), totals);
      });
    }
  }

  static void multiply(const PanelJob& job, Prefetcher& ahead) {
    Columns columns;
    expand_panel(job, columns, ahead);
    for (int64_t row = 0; row < job.rows; row += kRows) multiply_tile(job, columns, row, ahead);
  }
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  MatrixTiles<Int8Codes, Scaling::none>::install(kernels, DataType::int8);
  MatrixTiles<Fp4Codes, Scaling::mx>::install(kernels, DataType::e2m1);
  MatrixTiles<Int8Codes, Scaling::groups>::install(kernels, DataType::int8);
  MatrixTiles<Int4Codes, Scaling::groups>::install(kernels, DataType::int8);
  MatrixTiles<Fp4Codes, Scaling::groups>::install(kernels, DataType::int8);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
