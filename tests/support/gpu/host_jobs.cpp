#include <bit>
#include <stdexcept>
#include <vector>

#include "support/gpu/host_work.h"

namespace support {
namespace {

using namespace qfuse::cuda;

// One thread plays them all. It goes backwards, so that code which counts on the usual order is found out.
class HostTeam {
 public:
  HostTeam(int threads, Floats* cache) : threads_(threads), cache_(cache) {}

  void each(int64_t count, const auto& body) const {
    while (count-- > 0) body(count);
  }

  void split(int threads, int64_t count, const auto& body) const {
    meet();
    if (threads != kBlockThreads && (threads > 32 || !std::has_single_bit(static_cast<unsigned>(threads))))
      throw std::logic_error("a team must be a block, or an even part of a warp");
    each(count, [&](int64_t index) { body(HostTeam(threads, cache_), index); });
  }

  [[nodiscard]] uint32_t largest(int64_t count, const auto& bits) const {
    uint32_t result = 0;
    each(count, [&](int64_t index) { result = std::max(result, bits(index)); });
    return result;
  }

  [[nodiscard]] Sums sum(int64_t count, const auto& sums) const {
    meet();
    Sums result;
    each(count, [&](int64_t index) { result = result + sums(index); });
    return result;
  }

  void meet() const {
    if (threads_ != kBlockThreads) throw std::logic_error("only a whole block may make this call");
  }

  [[nodiscard]] Floats* cache() const { return cache_; }

 private:
  int threads_;
  Floats* cache_;
};

}  // namespace

void run_on_host(const Job& job) {
  std::visit(
      [](const auto& kind) {
        for (int64_t block = kind.blocks(); block-- > 0;) {
          std::vector<Floats> cache(cached_vectors(kind), splat(NAN));
          kind.run(block, HostTeam(kBlockThreads, cache.data()));
        }
      },
      job);
}

}  // namespace support
