// A view's places are start + sum(index * stride). Counting b's indices backwards from its end turns "a place of a is
// a place of b" into one equation, sum(index * stride) = distance, with a bound on each index. Places are counted in
// half bytes, for the sake of 4-bit types, and an element's own width is one more axis.
#include "core/overlap.h"

#include <numeric>

#include "core/sizes.h"

namespace qfuse {
namespace {

constexpr int kPlaceBits = 4;
// Under a second. A view may claim far more elements than any memory has.
constexpr int64_t kMostSteps = 64 * kMiB;

// The offset of a view's last place.
int64_t last_place(const View& view) {
  int64_t elements = 1;
  for (int axis = 0; axis < view.rank(); ++axis) elements += (view.shape[axis] - 1) * view.strides[axis];
  return elements * (bits_of(view.type) / kPlaceBits) - 1;
}

class Equation {
 public:
  Equation(const View& a, const View& b)
      : steps_left_(std::min(kMiB + product_of(a.shape) + product_of(b.shape), kMostSteps)) {
    for (const View* view : {&a, &b}) {
      const int width = bits_of(view->type) / kPlaceBits;
      add(1, width - 1);
      for (int axis = 0; axis < view->rank(); ++axis) {
        if (view->shape[axis] > 1) add(view->strides[axis] * width, view->shape[axis] - 1);
      }
    }
    std::ranges::sort(terms_, std::ranges::greater(), &Term::stride);
    for (int index = count_; index-- > 0;) {
      Term& term = terms_.at(index);
      const Term& next = terms_.at(index + 1);
      term.reach = term.stride * term.most + next.reach;
      term.divisor = std::gcd(term.stride, next.divisor);
    }
  }

  // The large strides sum to multiples of their divisor. Interleaved rows of any number fall in the gap after one.
  [[nodiscard]] bool lies_in_gap(int64_t distance) const {
    int64_t period = 0;
    for (int index = 0; index < count_; ++index) {
      period = std::gcd(period, terms_.at(index).stride);
      if (distance % period > terms_.at(index + 1).reach) return true;
    }
    return false;
  }

  // Tries the largest strides first, since the others' small reach leaves few indices for them.
  bool has_solution(int64_t distance, int first = 0) {  // NOLINT(misc-no-recursion): once for each term
    if (first == count_) return distance == 0;
    const Term& term = terms_.at(first);
    if (distance % term.divisor != 0) return false;
    const int64_t least = ceil_div(std::max<int64_t>(distance - terms_.at(first + 1).reach, 0), term.stride);
    for (int64_t index = std::min(term.most, distance / term.stride); index >= least; --index) {
      if (--steps_left_ < 0 || has_solution(distance - index * term.stride, first + 1)) return true;
    }
    return false;
  }

 private:
  struct Term {
    int64_t stride = 0;
    int64_t most = 0;     // the largest index
    int64_t reach = 0;    // the largest sum of this term and those after it
    int64_t divisor = 0;  // of all such sums
  };

  void add(int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    int index = 0;
    while (index < count_ && terms_.at(index).stride != stride) ++index;
    terms_.at(index).stride = stride;
    terms_.at(index).most += most;
    count_ = std::max(count_, index + 1);
  }

  std::array<Term, 2 * kMaxRank + 2> terms_{};  // the axes, the widths, and an empty term at the end
  int count_ = 0;
  int64_t steps_left_;
};

}  // namespace

bool overlap(const View& a, const View& b) {
  if (product_of(a.shape) == 0 || product_of(b.shape) == 0) return false;
  const auto bytes_apart =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(b.data) - reinterpret_cast<uintptr_t>(a.data));
  if (bytes_apart > last_place(a) / 2 || bytes_apart < -(last_place(b) / 2)) return false;
  Equation equation(a, b);
  const int64_t distance = 2 * bytes_apart + last_place(b);
  return !equation.lies_in_gap(distance) && equation.has_solution(distance);
}

}  // namespace qfuse
