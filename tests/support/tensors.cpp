#include "support/tensors.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>

#include "support/devices.h"

namespace support {
namespace {

constexpr uint8_t kFiller = 0xFF;

Dims strides_for(const Dims& shape, Layout layout, DataType type) {
  const int last = shape.size() - 1;
  const bool gaps = layout == Layout::padded || layout == Layout::scattered;
  Dims strides = shape;
  int64_t step = layout == Layout::scattered && reference::bit_count(type) >= 8 ? 2 : 1;
  for (int place = last; place >= 0; --place) {
    const bool exchanged = layout == Layout::transposed && last > 0 && place >= last - 1;
    const int axis = exchanged ? 2 * last - 1 - place : place;
    strides[axis] = step;
    step = step * shape[axis] + (gaps ? 6 : 0);
  }
  return strides;
}

int64_t bytes_spanned(const View& view) {
  int64_t span = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 0) return 0;
    span += (view.shape[axis] - 1) * view.strides[axis];
  }
  return reference::parts_of(span * reference::bit_count(view.type), 8);
}

// Gives the index and the first bit of each of the first `count` elements, in row-major order.
void for_each_element(const View& view, int64_t count, const auto& visit) {
  const int bits = reference::bit_count(view.type);
  const int64_t columns = view.rank() == 0 ? 1 : view.shape.back();
  const int64_t step = view.rank() == 0 ? 0 : view.strides.back();
  for (int64_t first = 0; first < count; first += columns) {
    int64_t offset = 0;
    int64_t rest = first;
    for (int axis = view.rank() - 1; axis >= 0; rest /= view.shape[axis--]) {
      offset += rest % view.shape[axis] * view.strides[axis];
    }
    for (int64_t i = first; i < std::min(count, first + columns); ++i, offset += step) visit(i, offset * bits);
  }
}

// Puts a code in the place of an element, and returns the one that was there.
uint64_t exchange_code(uint8_t* bytes, int64_t bit, int bits, uint64_t code) {
  const uint64_t mask = ~uint64_t{0} >> (64 - bits) << bit % 8;
  const int64_t count = reference::parts_of(bits, 8);
  uint64_t before = 0;
  for (int64_t i = 0; i < count; ++i) before |= uint64_t{bytes[bit / 8 + i]} << 8 * i;
  const uint64_t after = (before & ~mask) | (code << bit % 8 & mask);
  for (int64_t i = 0; i < count; ++i) bytes[bit / 8 + i] = after >> 8 * i;
  return (before & mask) >> bit % 8;
}

bool all_filler(const uint8_t* bytes, int64_t count) { return std::count(bytes, bytes + count, kFiller) == count; }

}  // namespace

View Tensors::blank(DataType type, const Dims& shape, Layout layout) {
  View view(static_cast<void*>(nullptr), type, shape, strides_for(shape, layout, type), test_device());
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t bytes = bytes_spanned(view);
  const int64_t room = reference::parts_of(bytes, page) * page;
  uint8_t* const usable = pages_.emplace_back(test_pages(room)).get();
  std::memset(usable, kFiller, room);
  // Running off the end is the likelier fault, but some tensors watch their start instead.
  view.data = (bytes + pages_.size()) % 5 == 0 ? usable : usable + room - bytes;
  return view;
}

View Tensors::add(const Array& array, Layout layout) {
  const View view = blank(array.type, array.shape, layout);
  write(view, array);
  return view;
}

std::optional<View> Tensors::add(const std::optional<Array>& array, Layout layout) {
  return array ? std::optional(add(*array, layout)) : std::nullopt;
}

qfuse::Quantized Tensors::add(const reference::Quantized& quantized, Layout codes, Layout scales) {
  return {.codes = add(quantized.codes, codes),
          .scales = add(quantized.scales, scales),
          .granularity = quantized.granularity,
          .zero_points = add(quantized.zero_points, scales),
          .ceil_scales = quantized.ceil_scales,
          .rotated = quantized.rotated};
}

void write(const View& view, const Array& array) {
  const int bits = reference::bit_count(view.type);
  for_each_element(view, array.size(), [&](int64_t i, int64_t bit) {
    exchange_code(static_cast<uint8_t*>(view.data), bit, bits, reference::code_of(view.type, array.values[i]));
  });
}

Array read(const View& view) {
  const auto* first = static_cast<const uint8_t*>(view.data);
  std::vector<uint8_t> copy(first, first + bytes_spanned(view));
  Array result(view.type, view.shape);
  const int bits = reference::bit_count(view.type);
  for_each_element(view, result.size(), [&](int64_t i, int64_t bit) {
    result.values[i] = reference::value_of(view.type, exchange_code(copy.data(), bit, bits, ~uint64_t{0}));
  });
  EXPECT_TRUE(all_filler(copy.data(), std::ssize(copy))) << "the gaps between elements were written";
  return result;
}

reference::Quantized read(const qfuse::Quantized& quantized) {
  reference::Quantized result({2, 2},
                              {quantized.codes.type, quantized.granularity, quantized.ceil_scales, quantized.rotated});
  result.codes = read(quantized.codes);
  result.scales = read(quantized.scales);
  result.zero_points = quantized.zero_points ? std::optional(read(*quantized.zero_points)) : std::nullopt;
  return result;
}

bool is_blank(const View& view) { return all_filler(static_cast<const uint8_t*>(view.data), bytes_spanned(view)); }

View with_last_axes_exchanged(View view) {
  std::swap(view.shape[view.rank() - 2], view.shape.back());
  std::swap(view.strides[view.rank() - 2], view.strides.back());
  return view;
}

}  // namespace support
