// The tensors of one call. They start valid, some are then spoilt, and each gets memory beside an unmapped page.
#pragma once

#include <deque>
#include <vector>

#include "fuzz/input.h"
#include "qfuse/view.h"

namespace fuzz {

using qfuse::DataType;
using Sizes = std::vector<int64_t>;

enum class Use { input, output };

struct Operand {
  void transpose() { strides = {1, shape[0]}; }
  // Puts gaps between the elements.
  void scatter();

  // In elements, or -1 if a number is negative or beyond what any call may accept.
  [[nodiscard]] int64_t span() const;
  [[nodiscard]] int64_t elements() const;

  DataType type;
  Sizes shape;
  Sizes strides;
  Use use;
  bool given = true;
  bool has_data = true;
  int misalignment = 0;
  size_t slot = 0;  // two that have the same one overlap
  void* data = nullptr;

  // These three are CANN's alone.
  int64_t offset = 0;
  bool nz = false;
  Sizes storage{};
};

Sizes joined(Sizes first, const Sizes& second);
// Up to `most` small dimensions.
Sizes leading_sizes(Input& input, int most);

class Operands {
 public:
  enum class Door { native, cann };

  Operands(Input& input, Door door) : input_(input), door_(door) {}

  // A contiguous one.
  Operand& add(DataType type, const Sizes& shape, Use use = Use::input);
  Operand& add_if(bool given, DataType type, const Sizes& shape, Use use = Use::input);

  // Spoils some and places all. False if the call might be valid, but needs more memory or time than there is.
  [[nodiscard]] bool prepare();

  void expect_inputs_unchanged() const { expect_unchanged(false); }
  void expect_all_unchanged() const { expect_unchanged(true); }

 private:
  void spoil(Operand& operand);
  void expect_unchanged(bool outputs_too) const;

  struct Placed {
    size_t slot;
    int64_t start;
    int64_t bytes;
  };

  Input& input_;
  Door door_;
  std::deque<Operand> operands_;
  std::vector<Placed> placed_;
};

}  // namespace fuzz
