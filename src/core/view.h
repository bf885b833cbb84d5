// Questions about shapes and views, and other views of the same memory.
#pragma once

#include <cstddef>
#include <string>

#include "core/data_type.h"
#include "qfuse/view.h"

namespace qfuse {

constexpr int kMaxRank = Dims::kMaxSize;

inline Dims first_of(const Dims& dims, int count) { return Dims(std::span(dims.begin(), count)); }
inline Dims last_of(const Dims& dims, int count) { return Dims(std::span(dims.end() - count, count)); }
inline Dims without_last(const Dims& dims) { return first_of(dims, dims.size() - 1); }

inline Dims with_last(Dims dims, int64_t value) {
  dims.back() = value;
  return dims;
}

int64_t product_of(const Dims& dims);

Dims row_major_strides(const Dims& shape);

void append(std::string& text, const Dims& dims);
void append(std::string& text, Device device);

inline std::byte* bytes_at(const View& view) { return static_cast<std::byte*>(view.data); }

// The stride of a dimension of size 1 is never used, so it matches anything.
bool has_strides(const View& view, const Dims& wanted);
bool is_contiguous(const View& view);

// The same memory with two axes exchanged.
View swapped(View view, int axis, int other);

// The same elements, repeated `count` times along a new axis at position `axis`.
View repeated(View view, int axis, int64_t count);

// A view of one element as a row that repeats it.
inline View broadcast(const View& single, int64_t count) { return {single.data, single.type, {count}, {0}}; }

}  // namespace qfuse
