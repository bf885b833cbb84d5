#include "fuzz/operands.h"

#include <sys/mman.h>

#include <cstring>
#include <random>

#include "core/data_type.h"
#include "core/sizes.h"
#include "fuzz/verdicts.h"

namespace fuzz {
namespace {

using qfuse::CheckedSize;

constexpr int64_t kSlotBytes = qfuse::kMiB;
constexpr int64_t kSlots = 16;
constexpr int64_t kMostElementsRun = 1 << 17;

// The kernels are built without sanitizers, so unmapped pages between the slots watch them.
std::byte* slot_memory(size_t slot) {
  static std::byte* const kStart = [] {
    void* const start = mmap(nullptr, (2 * kSlots + 1) * kSlotBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(start != MAP_FAILED, "there is memory for the tensors");
    std::byte* const first = static_cast<std::byte*>(start) + kSlotBytes;
    for (int64_t each = 0; each < kSlots; ++each)
      mprotect(first + 2 * each * kSlotBytes, kSlotBytes, PROT_READ | PROT_WRITE);
    return first;
  }();
  return kStart + 2 * slot * kSlotBytes;
}

// What a slot holds before a call.
const std::byte* noise(size_t slot) {
  static const std::vector<uint64_t> kWords = [] {
    std::vector<uint64_t> words(kSlotBytes / sizeof(uint64_t) + kSlots);
    std::ranges::generate(words, std::mt19937_64());
    return words;
  }();
  return reinterpret_cast<const std::byte*>(&kWords[slot]);
}

int64_t if_plausible(CheckedSize size) {
  return size.overflowed() || size.value() > int64_t{1} << 56 ? -1 : size.value();
}

bool any_negative(const Sizes& sizes) {
  return std::ranges::any_of(sizes, [](int64_t size) { return size < 0; });
}

CheckedSize product_of(const Sizes& sizes) {
  CheckedSize product = 1;
  for (const int64_t size : sizes) product = product * size;
  return product;
}

Sizes strides_of(const Sizes& shape, uint64_t step) {
  Sizes strides(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; step *= shape[axis]) strides[axis] = static_cast<int64_t>(step);
  return strides;
}

}  // namespace

void Operand::scatter() { strides = strides_of(shape, 3); }

int64_t Operand::elements() const { return any_negative(shape) ? -1 : if_plausible(product_of(shape)); }

int64_t Operand::span() const {
  if (elements() <= 0) return elements();
  if (any_negative(strides) || offset < 0) return -1;
  if (nz) return any_negative(storage) ? -1 : if_plausible(product_of(storage) + offset);
  CheckedSize end = CheckedSize(offset) + 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) end = end + CheckedSize(shape[axis] - 1) * strides[axis];
  return if_plausible(end);
}

Sizes joined(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Sizes leading_sizes(Input& input, int most) {
  Sizes sizes(input.between(0, most));
  for (int64_t& size : sizes) size = input.size(3);
  return sizes;
}

Operand& Operands::add(DataType type, const Sizes& shape, Use use) {
  return operands_.emplace_back(
      Operand{.type = type, .shape = shape, .strides = strides_of(shape, 1), .use = use, .slot = operands_.size()});
}

Operand& Operands::add_if(bool given, DataType type, const Sizes& shape, Use use) {
  Operand& operand = add(type, shape, use);
  operand.given = given;
  return operand;
}

void Operands::spoil(Operand& operand) {
  Sizes& shape = operand.shape;
  const auto set_one_of = [&](Sizes& sizes) {
    if (!sizes.empty()) sizes[input_.between(0, std::ssize(sizes) - 1)] = input_.edge();
  };
  const auto axis = input_.between(0, std::ssize(shape));
  const bool cann = door_ == Door::cann;
  switch (input_.between(0, cann ? 14 : 10)) {
    case 0: operand.scatter(); break;
    case 1: operand.misalignment = static_cast<int>(input_.between(1, 7)); break;
    case 2: set_one_of(operand.strides); break;
    case 3: set_one_of(shape); break;
    case 4: operand.type = static_cast<DataType>(input_.between(0, 20)); break;
    case 5: operand.given = !operand.given; break;
    case 6: operand.has_data = false; break;
    case 7: operand.slot = input_.between(0, std::ssize(operands_) - 1); break;
    case 8:
      shape.insert(shape.begin() + axis, input_.usually(1));
      operand.strides.insert(operand.strides.begin() + axis, input_.edge());
      break;
    case 9:
      shape.resize(axis);
      operand.strides = strides_of(shape, 1);
      break;
    case 10: std::ranges::reverse(operand.strides); break;
    case 11: operand.offset = input_.edge(); break;
    case 12: operand.nz = !operand.nz; break;
    case 13: set_one_of(operand.storage); break;
    default: operand.storage.push_back(input_.edge());
  }
}

bool Operands::prepare() {
  for (int64_t changes = input_.between(0, 3); changes > 0; --changes)
    spoil(operands_[input_.between(0, std::ssize(operands_) - 1)]);
  const bool at_start = input_.flag();
  bool runnable = true;
  for (Operand& operand : operands_) {
    int64_t bytes = qfuse::bytes_of(operand.type, std::max<int64_t>(operand.span(), 0));
    if (bytes + operand.misalignment > kSlotBytes || operand.elements() > kMostElementsRun) {
      runnable = runnable && !operand.given;
      bytes = 0;
    }
    const int64_t start = at_start ? operand.misalignment : kSlotBytes - bytes - operand.misalignment;
    std::byte* const data = slot_memory(operand.slot) + start;
    std::memcpy(data, noise(operand.slot) + start, bytes);
    operand.data = operand.has_data ? data : nullptr;
    placed_.push_back({operand.slot, start, bytes});
  }
  return runnable;
}

void Operands::expect_unchanged(bool outputs_too) const {
  for (const Placed& placed : placed_) {
    const auto writes_there = [&](const Operand& each) { return each.use == Use::output && each.slot == placed.slot; };
    if (!outputs_too && std::ranges::any_of(operands_, writes_there)) continue;
    expect(std::memcmp(slot_memory(placed.slot) + placed.start, noise(placed.slot) + placed.start, placed.bytes) == 0,
           outputs_too ? "a refused call writes nothing" : "a call writes only its outputs");
  }
}

}  // namespace fuzz
