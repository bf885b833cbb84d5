// Tensors in the caller's memory. A view owns nothing, and no function keeps one after it returns.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "qfuse/error.h"

namespace qfuse {

// Later versions may add types.
enum class DataType : uint8_t {
  float32,
  float16,
  bfloat16,
  float64,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  e4m3,      // FP8 E4M3FN
  e5m2,      // FP8 E5M2
  hifloat8,  // Huawei's tapered 8-bit float
  e2m1,      // FP4: two elements to a byte, the even-indexed one in the low half
  e8m0,      // an MX scale: 2^(byte - 127)
  int4,      // -8 to 7 in two's complement, two elements to a byte as in e2m1
};

struct Device {
  enum class Kind : uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  friend bool operator==(Device, Device) = default;
};

// A shape or its strides.
class Dims {
 public:
  static constexpr int kMaxSize = 8;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  [[nodiscard]] constexpr int size() const { return size_; }
  [[nodiscard]] constexpr const int64_t* begin() const { return values_.data(); }
  [[nodiscard]] constexpr const int64_t* end() const { return begin() + size_; }
  constexpr int64_t operator[](int axis) const { return values_[axis]; }
  constexpr int64_t& operator[](int axis) { return values_[axis]; }
  [[nodiscard]] constexpr int64_t back() const { return values_[size_ - 1]; }
  constexpr int64_t& back() { return values_[size_ - 1]; }

  void push_back(int64_t value) {
    if (size_ == kMaxSize) throw Error(ErrorCode::invalid_argument, "a tensor has over 8 dimensions, but may have 8");
    values_[size_++] = value;
  }

  friend bool operator==(const Dims& a, const Dims& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

 private:
  std::array<int64_t, kMaxSize> values_{};
  int size_ = 0;
};

// Shapes and strides count elements, also for 4-bit types. Strides may not be negative, and an output's elements may
// not overlap. Memory needs no alignment. The functions that take a view check it; making one checks nothing.
struct View {
  View() = default;

  // Without strides the view is row-major. A pointer to const makes a view that cannot be an output.
  View(const void* first, DataType element_type, const Dims& sizes, const Dims& steps = {}, Device place = {})
      : data(const_cast<void*>(first)), type(element_type), shape(sizes), strides(steps), device(place) {
    if (steps.size() > 0) return;
    strides = shape;
    uint64_t step = 1;
    for (int axis = shape.size(); axis-- > 0; step *= shape[axis]) strides[axis] = static_cast<int64_t>(step);
  }
  View(void* first, DataType element_type, const Dims& sizes, const Dims& steps = {}, Device place = {})
      : View(static_cast<const void*>(first), element_type, sizes, steps, place) {
    writable = true;
  }

  [[nodiscard]] int rank() const { return shape.size(); }

  void* data = nullptr;
  DataType type = DataType::float32;
  Dims shape;
  Dims strides;
  Device device;
  bool writable = false;
};

}  // namespace qfuse
