#include "support/gpu/ptx/grid.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace support::ptx {
namespace {

using Kind = Instruction::Kind;

void expect(bool holds, const char* fault, const Instruction& instruction) {
  if (!holds) throw std::logic_error(std::string(fault) + ", at: " + std::string(instruction.text));
}

// Remembers who last used each byte, and how many barriers had passed.
class SharedMemory {
 public:
  explicit SharedMemory(int64_t size) : words_((size + 15) / 16), uses_(size) {}

  std::byte* start() { return reinterpret_cast<std::byte*>(words_.data()); }
  [[nodiscard]] uint64_t size() const { return uses_.size(); }
  void forget() { std::ranges::fill(uses_, Uses{}); }
  void pass_barrier() { ++phase_; }

  void note(uint64_t offset, int64_t bytes, int thread, const Instruction& instruction) {
    expect(offset + bytes <= size(), "an access past the end of shared memory", instruction);
    const bool writes = instruction.kind == Kind::store;
    for (Uses& uses : std::span(uses_).subspan(offset, bytes)) {
      const auto races_with = [&](Use use) { return use.phase == phase_ && use.thread != thread; };
      expect(!races_with(uses.write) && !(writes && races_with(uses.read)), "a race in shared memory", instruction);
      expect(writes || uses.write.phase > 0, "a race in shared memory, or a read of what nothing writes", instruction);
      (writes ? uses.write : uses.read) = {phase_, !writes && races_with(uses.read) ? kSeveral : thread};
    }
  }

 private:
  static constexpr int kSeveral = -1;
  struct Use {
    int phase = 0;
    int thread = 0;
  };
  struct Uses {
    Use write;
    Use read;
  };

  std::vector<__uint128_t> words_;
  std::vector<Uses> uses_;
  int phase_ = 1;
};

// Threads of a warp that are at one instruction.
struct Path {
  int64_t at;
  Mask mask;
};

struct Warp {
  int first_thread;
  Register* registers;
  std::vector<Path> paths;
};

class Grid {
 public:
  Grid(const Program& program, const Launch& launch)
      : program_(program),
        launch_(launch),
        shared_(launch.shared_bytes),
        frame_bytes_((program.frame_bytes + 15) / 16 * 16) {
    constexpr int64_t kMostSharedBytes = 48 * 1024;
    if (launch.threads <= 0 || launch.threads % kWarpSize != 0 || launch.threads > program.most_threads ||
        launch.shared_bytes > kMostSharedBytes || std::ssize(launch.arguments) != program.argument_bytes)
      throw std::logic_error("a launch's threads, shared memory or arguments do not suit its kernel");
    // Kept, as clearing these megabytes would take longer than most launches do.
    static std::vector<Register> registers;
    static std::vector<__uint128_t> frames;
    const auto grow = [](auto& memory, size_t size) { memory.resize(std::max(memory.size(), size)); };
    grow(registers, static_cast<size_t>(program.registers) * launch.threads / kWarpSize);
    grow(frames, frame_bytes_ / 16 * launch.threads);
    frames_ = reinterpret_cast<std::byte*>(frames.data());
    for (int first = 0; first < launch.threads; first += kWarpSize) {
      Register* const own = &registers[static_cast<size_t>(program.registers) * first / kWarpSize];
      for (const auto& [value, index] : program.constants) own[index].fill(value);
      std::iota(own[program.thread_index].begin(), own[program.thread_index].end(), first);
      own[program.block_size].fill(launch.threads);
      warps_.push_back({first, own, {}});
    }
  }

  // Backwards, so that code which counts on the usual order is found out.
  Counts run() {
    for (int64_t block = launch_.blocks; block-- > 0;) run_block(block);
    return counts_;
  }

 private:
  void run_block(int64_t block) {
    shared_.forget();
    for (Warp& warp : warps_) {
      warp.registers[program_.block_index].fill(block);
      warp.paths = {{program_.start, kWholeWarp}};
    }
    std::vector<int64_t> barriers;
    while (true) {
      for (Warp& warp : warps_) run_to_barrier(warp);
      const auto waiting = std::ranges::find_if(warps_, [](const Warp& warp) { return !warp.paths.empty(); });
      if (waiting == warps_.end()) break;
      const int64_t at = waiting->paths[0].at;
      for (Warp& warp : warps_) {
        expect(program_.code[at].kind == Kind::barrier && warp.paths.size() == 1 && warp.paths[0].at == at &&
                   warp.paths[0].mask == kWholeWarp,
               "threads wait for others that never come", program_.code[at]);
        ++warp.paths[0].at;
      }
      counts_.instructions += launch_.threads;
      const auto number = std::ranges::find(barriers, at) - barriers.begin();
      if (number == std::ssize(barriers)) barriers.push_back(at);
      // A removed barrier orders nothing, so it does not part the accesses on its two sides.
      if (launch_.removed_barrier != number) shared_.pass_barrier();
    }
    counts_.barriers = std::max<int>(counts_.barriers, barriers.size());
  }

  // The path that is furthest behind goes first, which brings them together again.
  void run_to_barrier(Warp& warp) {
    std::vector<Path>& paths = warp.paths;
    while (true) {
      const auto ready = std::ranges::find_if(paths, [&](Path path) { return may_go(warp, path); });
      if (ready == paths.end()) return;
      const Path path = *ready;
      const auto next = paths.erase(ready);
      follow(warp, path, next == paths.end() ? INT64_MAX : next->at);
    }
  }

  [[nodiscard]] bool may_go(const Warp& warp, Path path) const {
    const Instruction& instruction = program_.code[path.at];
    if (instruction.kind <= Kind::barrier) return instruction.kind != Kind::barrier;
    bool all_here = true;
    each_lane(path.mask, [&](int lane) {
      const Mask named = warp.registers[instruction.operands[instruction.operand_count - 1]][lane];
      expect((named >> lane & 1) != 0, "a thread is not in its own mask", instruction);
      all_here = all_here && (named & ~path.mask) == 0;
    });
    return all_here;
  }

  static void join(Warp& warp, Path path) {
    if (path.mask == 0) return;
    const auto place = std::ranges::lower_bound(warp.paths, path.at, {}, &Path::at);
    if (place != warp.paths.end() && place->at == path.at) {
      place->mask |= path.mask;
    } else {
      warp.paths.insert(place, path);
    }
  }

  // Up to the first jump, the next path, or an instruction that must wait.
  void follow(Warp& warp, Path path, int64_t end) {
    Register* const registers = warp.registers;
    do {
      const Instruction& instruction = program_.code[path.at++];
      counts_.instructions += instruction.counts ? kWarpSize : 0;
      Mask mask = path.mask;
      if (instruction.guard >= 0) {
        Mask set = 0;
        for (int lane = 0; lane < kWarpSize; ++lane) set |= (registers[instruction.guard][lane] & 1) << lane;
        mask &= instruction.negated ? ~set : set;
      }
      if (mask == 0) continue;
      if (instruction.kind == Kind::compute) {
        instruction.compute(instruction, registers, mask);
      } else if (jumps(warp, instruction, {path.at, mask})) {
        path.mask &= ~mask;
        break;
      }
    } while (path.at < end && may_go(warp, path));
    join(warp, path);
  }

  // Does the instruction, and tells whether those threads have left for another place than `after`.
  bool jumps(Warp& warp, const Instruction& instruction, Path after) {
    Register& first = warp.registers[instruction.operands[0]];
    switch (instruction.kind) {
      case Kind::call: each_lane(after.mask, [&](int lane) { first[lane] = after.at; }); [[fallthrough]];
      case Kind::branch: join(warp, {instruction.target, after.mask}); return true;
      case Kind::leave:
        each_lane(after.mask, [&](int lane) { join(warp, {static_cast<int64_t>(first[lane]), Mask{1} << lane}); });
        return true;
      case Kind::exit: return true;
      case Kind::load:
      case Kind::store: access(warp, instruction, after.mask); break;
      case Kind::to_generic:
        each_lane(after.mask, [&](int lane) {
          const uint64_t address = warp.registers[instruction.operands[1]][lane];
          first[lane] = reinterpret_cast<uintptr_t>(place(instruction.space, address, warp.first_thread + lane));
        });
        break;
      case Kind::copy_in_frame:
        each_lane(after.mask, [&](int lane) {
          std::byte* const frame = place(Space::frame, 0, warp.first_thread + lane);
          std::memcpy(frame + instruction.target, frame + instruction.offset, instruction.bytes);
        });
        break;
      case Kind::shuffle:
      case Kind::largest: trade(warp.registers, instruction, after.mask); break;
      case Kind::multiply_matrices: multiply_matrices(instruction, warp.registers); break;
      default: expect(false, "a trap", instruction);
    }
    return false;
  }

  // A shuffle may have a predicate after its result. Then come the value, the distance, the width and the mask.
  static void trade(Register* registers, const Instruction& instruction, Mask mask) {
    const bool shuffles = instruction.kind == Kind::shuffle;
    const auto from_end = [&](int count) { return registers[instruction.operands[instruction.operand_count - count]]; };
    const Register values = from_end(shuffles ? 4 : 2);
    const Register named = from_end(1);
    const Register distances = from_end(3);
    each_lane(mask, [&](int lane) {
      const Mask sources = shuffles ? Mask{1} << ((lane ^ distances[lane]) % kWarpSize) : named[lane];
      expect((sources & ~named[lane]) == 0, "a shuffle reads a thread that it does not name", instruction);
      uint32_t result = 0;
      each_lane(sources, [&](int source) { result = std::max<uint32_t>(result, values[source]); });
      registers[instruction.operands[0]][lane] = result;
    });
  }

  std::byte* place(Space space, uint64_t address, int thread) {
    switch (space) {
      case Space::shared: return shared_.start() + static_cast<uint32_t>(address);
      case Space::arguments: return const_cast<std::byte*>(launch_.arguments.data()) + address;
      case Space::frame: return frames_ + thread * frame_bytes_ + address;
      default: return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    }
  }

  void access(const Warp& warp, const Instruction& instruction, Mask mask) {
    switch (instruction.type.bits) {
      case 8: return access<uint8_t>(warp, instruction, mask);
      case 16: return access<uint16_t>(warp, instruction, mask);
      case 32: return access<uint32_t>(warp, instruction, mask);
      default: return access<uint64_t>(warp, instruction, mask);
    }
  }

  template <typename Element>
  void access(const Warp& warp, const Instruction& instruction, Mask mask) {
    const int count = instruction.operand_count - 1;
    const int64_t bytes = count * static_cast<int64_t>(sizeof(Element));
    const Register& addresses = warp.registers[instruction.operands[0]];
    each_lane(mask, [&](int lane) {
      const int thread = warp.first_thread + lane;
      std::byte* const start = place(instruction.space, addresses[lane] + instruction.offset, thread);
      expect((reinterpret_cast<uintptr_t>(start) & (bytes - 1)) == 0, "a misaligned access", instruction);
      const uint64_t offset = reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(shared_.start());
      if (instruction.space == Space::shared || offset < shared_.size())
        shared_.note(offset, bytes, thread, instruction);
      for (int i = 0; i < count; ++i) {
        uint64_t& value = warp.registers[instruction.operands[1 + i]][lane];
        auto element = static_cast<Element>(value);
        if (instruction.kind == Kind::store) {
          std::memcpy(start + i * sizeof element, &element, sizeof element);
        } else {
          std::memcpy(&element, start + i * sizeof element, sizeof element);
          value = instruction.type.is_signed ? uint64_t(std::make_signed_t<Element>(element)) : element;
        }
      }
    });
  }

  const Program& program_;
  const Launch& launch_;
  SharedMemory shared_;
  int64_t frame_bytes_;
  std::byte* frames_;
  std::vector<Warp> warps_;
  Counts counts_;
};

}  // namespace

Counts run(const Program& program, const Launch& launch) { return Grid(program, launch).run(); }

}  // namespace support::ptx
