// Arrays laid out in memory that touches an unmapped page, so that a stray access faults.
#pragma once

#include <deque>
#include <memory>

#include "reference/quantized.h"
#include "support/random.h"

namespace support {

using qfuse::View;

enum class Layout {
  contiguous,
  padded,      // gaps between rows
  scattered,   // gaps between elements too
  transposed,  // contiguous once the last two axes are exchanged
};

// Owns the memory of the views that it gives. Every byte that holds no element is 0xFF, a NaN in most types.
class Tensors {
 public:
  View add(const Array& array, Layout layout = Layout::contiguous);
  std::optional<View> add(const std::optional<Array>& array, Layout layout = Layout::contiguous);
  qfuse::Quantized add(const reference::Quantized& quantized, Layout codes = Layout::contiguous,
                       Layout scales = Layout::contiguous);

  // All 0xFF.
  View blank(DataType type, const Dims& shape, Layout layout = Layout::contiguous);

 private:
  std::deque<std::shared_ptr<uint8_t>> pages_;
};

void write(const View& view, const Array& array);

// For a view as Tensors gave it. Fails the test if something wrote into the gaps between its elements.
Array read(const View& view);
reference::Quantized read(const qfuse::Quantized& quantized);

bool is_blank(const View& view);

View with_last_axes_exchanged(View view);

}  // namespace support
